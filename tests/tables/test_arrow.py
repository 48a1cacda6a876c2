import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions

TABLE = pa.table(
    {
        "id": range(6),
        "text": ["A great film", None, "A terrible film"] * 2,
        "tags": [["a"], [], None] * 2,
    },
    metadata={"owner": "us"},
)
PREDICTIONS = ["pos", None, "neg"] * 2


def write(name, table=TABLE, new_writer=pa.ipc.new_stream):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with new_writer(name, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def save_to_disk(folder):
    """Write what `save_to_disk` does, and the cache that a later `map` leaves there."""
    shard = "data-00000-of-00001.arrow"
    write(f"{folder}/{shard}")
    write(f"{folder}/cache-0123.arrow")
    Path(folder, "dataset_info.json").write_text('{"citation": ""}')
    Path(folder, "state.json").write_text(json.dumps({"_data_files": [{"filename": shard}]}))


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_both_formats_are_scored_to_parquet(score, new_writer):
    write("in.arrow", new_writer=new_writer)
    score("run", "in.arrow")
    found = pq.read_table("in.scored.parquet")
    assert found.select(TABLE.column_names).to_pydict() == TABLE.to_pydict()
    assert found["prediction"].to_pylist() == PREDICTIONS
    with open_reader("in.arrow", ReadOptions()) as reader:
        assert reader.metadata == {b"owner": b"us"}
        assert [len(chunk().table) for chunk in reader.chunks(reader.schema, rows=4)] == [4, 2]
    assert "read but not written" in score("run", "in.arrow", "-o", "out.arrow", code=2).err


@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
def test_the_views_and_categories_of_polars_are_read(score, output):
    frame = pl.from_arrow(TABLE).with_columns(kind=pl.col("text").cast(pl.Categorical))
    frame.write_ipc("in.feather", compression="zstd")
    score("run", "in.feather", "-o", output, "--text", "text")
    found = pd.read_csv(output) if output == "out.csv" else pd.read_parquet(output)
    assert (
        list(found.kind.dropna())
        == list(found.text.dropna())
        == frame["text"].drop_nulls().to_list()
    )


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_damaged_file_is_refused(score, new_writer):
    write("in.arrow", new_writer=new_writer)
    content = Path("in.arrow").read_bytes()
    offsets = pa.array([0, 12, 12], pa.int32()).buffers()[1].to_pybytes()
    for damaged in (content[:-30], content.replace(offsets, offsets[:4] + b"\x7f" + offsets[5:])):
        Path("in.arrow").write_bytes(damaged)
        assert "cannot be read as Arrow" in score("run", "in.arrow", code=1).err


def test_a_type_that_parquet_lacks_is_refused(score):
    spans = pa.array([(1, 2, 3)] * 6, pa.month_day_nano_interval())
    write("in.arrow", TABLE.append_column("span", spans))
    assert "--keep" in score("run", "in.arrow", code=1).err


def test_a_saved_data_set_has_only_the_rows_of_its_shards(score):
    for split in ("train", "test"):
        save_to_disk(f"saved/{split}")
    Path("saved/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert "left out" not in score("run", "saved", "-o", "out", "-m", "sentiment").err
    for split in ("train", "test"):
        assert pq.read_table(f"out/{split}")["prediction"].to_pylist() == PREDICTIONS
    Path("saved/test/data-00000-of-00001.arrow").unlink()
    assert "cannot be found" in score("run", "saved", "-o", "out", "-m", "sentiment", code=1).err
