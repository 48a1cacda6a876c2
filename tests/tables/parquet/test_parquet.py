import datetime
import json
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.tables.formats import open_reader
from scorer.tables.reader import BATCH_BYTES, ReadOptions

TEXTS = ["A great film", None, "A terrible film"] * 20
MOMENT = datetime.datetime(2027, 1, 2, 3, 4, 5)


def rich_table():
    columns = {
        "nested": [{"a": [1, 2], "b": {"c": "x"}}, None, {"a": [], "b": None}],
        "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "price": pa.array([Decimal("1.10"), None, Decimal("-3.00")], pa.decimal128(9, 2)),
        "when": pa.array([MOMENT, None, MOMENT], pa.timestamp("ns", "Asia/Tokyo")),
        "nothing": pa.nulls(3),
        "kind": pa.array(["x", "y", None]).dictionary_encode(),
        "raw": [b"\xff\x00", None, b""],
        "a.b": pa.array([1, 2, 2**64 - 1], pa.uint64()),
    }
    return pa.concat_tables([pa.table(columns)] * 20).append_column("text", pa.array(TEXTS))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"row_group_size": 3, "compression": "zstd", "write_page_index": True},
        {"data_page_version": "2.0", "use_dictionary": False, "write_page_checksum": True},
    ],
)
def test_columns_pass_through_unchanged_for_every_reader(score, sentiment, either_writer, settings):
    pq.write_table(rich_table(), "in.parquet", **settings)
    score("run", "in.parquet", "--probabilities")
    before, after = pq.read_table("in.parquet"), pq.read_table("in.scored.parquet")
    expected = sentiment.score(TEXTS, probabilities=True)
    assert after.select(before.column_names).schema == before.schema
    assert after.select(before.column_names).to_pylist() == before.to_pylist()
    results = after.drop_columns(before.column_names).to_pandas()
    pd.testing.assert_frame_equal(results, expected.to_pandas(), atol=1e-5)
    assert json.loads(after.schema.metadata[b"score.model"])["sha256"] == sentiment.file.sha256
    labels = expected["prediction"].to_pylist()
    assert pl.read_parquet("in.scored.parquet")["prediction"].to_list() == labels
    query = "select count(*), sum(price) from 'in.scored.parquet' where prediction = 'neg'"
    assert duckdb.sql(query).fetchall() == [(20, -60)]


@pytest.mark.parametrize("tool", ["duckdb", "polars", "pandas"])
def test_files_of_other_writers(score, data, tool):
    source = data.invent(9000)
    if tool == "duckdb":
        duckdb.sql("copy source to 'in.parquet' (row_group_size 2048)")
    elif tool == "polars":
        pl.from_arrow(source).write_parquet("in.parquet", row_group_size=2048)
    else:
        source.to_pandas().set_index("id").iloc[::-1].to_parquet("in.parquet")
    score("run", "in.parquet")
    after = pd.read_parquet("in.scored.parquet").drop(columns=["prediction", "confidence"])
    pd.testing.assert_frame_equal(after, pd.read_parquet("in.parquet"))


def test_keep_reorders_and_leaves_no_trace_of_other_columns(score, either_writer):
    table = rich_table().append_column("secret", pa.array(["hunter2"] * 60))
    pq.write_table(table, "in.parquet", compression="none", row_group_size=25)
    score("run", "in.parquet", "--keep", "price", "--keep", "Nested", "--keep", "price")
    after = pq.read_table("in.scored.parquet")
    assert after.column_names == ["price", "nested", "prediction", "confidence"]
    assert after.select([0, 1]).to_pylist() == table.select(["price", "nested"]).to_pylist()
    assert b"hunter2" not in Path("in.scored.parquet").read_bytes()


@pytest.mark.parametrize(
    "texts",
    [
        pa.array(TEXTS).dictionary_encode(),
        pa.array(TEXTS, pa.large_string()),
        pa.array(TEXTS, pa.string_view()),
        pa.array(TEXTS, pa.binary()),
        pa.array([t and t.encode() + b"\xff\xc3" for t in TEXTS]).view(pa.string()),
    ],
)
def test_every_kind_of_string_scores_alike(score, sentiment, either_writer, texts):
    pq.write_table(pa.table({"body": texts}), "in.parquet")
    score("run", "in.parquet")
    after = pq.read_table("in.scored.parquet")
    assert after["body"].type == texts.type
    assert after.drop_columns("body") == sentiment.score(TEXTS)


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out.jsonl.gz", "out.xlsx"])
def test_a_file_with_no_rows_gives_one_with_none(score, output):
    pq.write_table(pa.table({"text": pa.array([], pa.string())}), "in.parquet")
    assert score("run", "in.parquet", "-o", output, "--json").json["rows"] == 0
    if output != "out.xlsx":
        assert score("run", output, "-o", "again.parquet", "--prefix=_", "--json").json["rows"] == 0


def test_empty_row_groups_and_a_stale_spark_schema(score):
    key = b"org.apache.spark.sql.parquet.row.metadata"
    table = pa.table({"text": TEXTS}, metadata={key: b"{}", b"owner": b"us"})
    with pq.ParquetWriter("in.parquet", table.schema) as writer:
        for part in (table[:0], table, table[:0], table):
            writer.write_table(part)
    score("run", "in.parquet")
    after = pq.ParquetFile("in.scored.parquet")
    assert after.read()["text"].to_pylist() == TEXTS * 2
    assert set(after.metadata.metadata) == {b"ARROW:schema", b"owner", b"score.model"}


def test_unusable_files_get_a_clear_error(score):
    pq.write_table(rich_table(), "in.parquet")
    assert "has any text" in score("run", "in.parquet", "--text", "nothing", code=1).err
    assert "not text" in score("run", "in.parquet", "--text", "nested", code=1).err
    assert "'raw'" in score("run", "in.parquet", "-o", "out.csv", code=1).err
    Path("in.parquet").write_bytes(Path("in.parquet").read_bytes()[:-20])
    assert "cannot be read as Parquet" in score("run", "in.parquet", code=1).err


def test_batches_stay_small_when_tiny_rows_give_way_to_huge_repeated_ones():
    indices = pa.array([0] * 5000 + [1] * 300)
    column = pa.DictionaryArray.from_arrays(indices, ["tiny", "huge " * 100_000])
    pq.write_table(pa.table({"text": column}), "in.parquet", store_schema=False)
    with open_reader("in.parquet", ReadOptions()) as reader:
        tables = (chunk().table for chunk in reader.chunks(reader.schema))
        rows, sizes = zip(*((len(table), table.nbytes) for table in tables), strict=True)
    assert (sum(rows), max(sizes) <= 2 * BATCH_BYTES) == (5300, True)


def test_a_far_date_from_spark_survives(score):
    table = pa.table({"text": ["fine"], "until": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    score("run", "in.parquet", "-o", "out.csv")
    assert "9999-12-31 00:00:00" in Path("out.csv").read_text()
    score("run", "in.parquet")
    assert duckdb.sql("select year(until) from 'in.scored.parquet'").fetchall() == [(9999,)]


def test_pandas_reads_a_result_whose_name_a_dropped_column_had(score):
    frame = pd.DataFrame({"text": ["fine"], "confidence": pd.array([1], "Int64")})
    frame.to_parquet("in.parquet")
    score("run", "in.parquet", "--keep", "text")
    assert 0.5 < pd.read_parquet("in.scored.parquet").confidence[0] < 1


def test_pandas_reads_the_categories_of_many_row_groups(score, either_writer):
    towns = [f"town {number}" for number in range(300)]
    frames = [
        pd.DataFrame({"text": "fine", "town": pd.Categorical(towns[start : start + 100])})
        for start in (0, 100, 200)
    ]
    tables = list(map(pa.Table.from_pandas, frames))
    with pq.ParquetWriter("in.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    score("run", "in.parquet")
    found = pd.read_parquet("in.scored.parquet").town
    assert (found.dtype, list(found)) == ("category", towns)


@pytest.mark.parametrize("group_rows", [1, 2])
def test_columns_of_one_name_are_numbered(score, group_rows):
    table = pa.table([["a", "b"], [1, 2], ["fine", "bad"]], ["tag", "tag", "text"])
    pq.write_table(table, "in.parquet", row_group_size=group_rows)
    score("run", "in.parquet")
    found = pq.read_table("in.scored.parquet", columns=["tag_1", "tag_2"])
    assert found.to_pydict() == {"tag_1": ["a", "b"], "tag_2": [1, 2]}
