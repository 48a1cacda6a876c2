"""Write a table of `id` and `text` in each form that `score run` reads."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq


class Container(NamedTuple):
    name: str
    write: Callable[[pa.Table, Path], None]
    text: str = "text"


def _csv(table: pa.Table, path: Path) -> None:
    with pa.output_stream(path) as stream:  # The extension chooses any compression.
        pyarrow.csv.write_csv(table, stream)


def _zipped(table: pa.Table, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(path.stem, table.to_pandas().to_csv(index=False))


def _json(table: pa.Table, path: Path) -> None:
    table.to_pandas().to_json(path, orient="records", lines=path.suffix == ".jsonl")


def _nested(table: pa.Table, path: Path) -> None:
    write = pq.write_table if path.suffix == ".parquet" else _json
    write(pa.table({"review": table.to_struct_array()}), path)


def _lines(table: pa.Table, path: Path) -> None:
    path.write_text("".join(f"{text}\n" for text in table["text"].to_pylist()), encoding="utf-8")


def _workbook(table: pa.Table, path: Path) -> None:
    table.to_pandas().to_excel(path, index=False, engine="xlsxwriter")


def _small_groups(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, row_group_size=1000)


def _partitioned(table: pa.Table, path: Path) -> None:
    parts = table.append_column("part", pc.bit_wise_and(table["id"], 31))
    pq.write_to_dataset(parts, path, partition_cols=["part"])


def _delta(table: pa.Table, path: Path) -> None:
    from deltalake import write_deltalake

    for batch in table.to_batches(len(table) // 8):
        write_deltalake(path, batch, mode="append")


CONTAINERS = {
    "Parquet": Container("rows.parquet", pq.write_table),
    "Parquet, in row groups of 1,000": Container("groups.parquet", _small_groups),
    "Parquet, a nested field": Container("nested.parquet", _nested, "review.text"),
    "Parquet, 32 partitions": Container("partitioned", _partitioned),
    "A Delta table": Container("delta", _delta),
    "CSV": Container("rows.csv", _csv),
    "CSV, gzip": Container("rows.csv.gz", _csv),
    "CSV, zip": Container("rows.csv.zip", _zipped),
    "Lines of text": Container("rows.txt", _lines, "column1"),
    "JSON Lines": Container("rows.jsonl", _json),
    "JSON Lines, a nested field": Container("nested.jsonl", _nested, "review.text"),
    "A JSON array": Container("rows.json", _json),
    "A workbook": Container("rows.xlsx", _workbook),
}
