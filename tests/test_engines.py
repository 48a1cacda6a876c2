"""Run the code of docs/engines.md as it stands there."""

import re
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer


@pytest.fixture
def page(data):
    return (data.root / "docs" / "engines.md").read_text()


@pytest.mark.parametrize("engine", ["DuckDB", "Polars"])
def test_an_engine_gives_the_results_of_a_run(engine, page, data):
    texts = [None, "", *data.invent(5000)["text"].to_pylist(), None]
    table = pa.table({"id": range(len(texts)), "text": texts})
    pq.write_table(table, "reviews.parquet", row_group_size=3000)
    scorer.run("reviews.parquet", "run.parquet", keep=["id"])

    names = {}
    exec(re.search(rf"## {engine}\s+```python(.*?)```", page, re.DOTALL)[1], names)
    found, expected = names["scored"].to_pydict(), pq.read_table("run.parquet").to_pydict()
    assert found.pop("confidence") == pytest.approx(expected.pop("confidence"), abs=1e-5)
    assert found == expected


def test_engines_read_an_output_folder_with_its_partition_keys(page, data):
    for day in (1, 2):
        Path(f"in/day={day}").mkdir(parents=True)
        pq.write_table(data.invent(day), f"in/day={day}/part.parquet")
    scorer.run("in", "scored", model="sentiment")

    calls = dict(re.findall(r"\| (\w+) \| `(.*)` \|", page))
    for frame in (duckdb.sql(calls["DuckDB"]).pl(), eval(calls["Polars"], {"pl": pl}).collect()):
        assert sorted(frame["day"]) == [1, 2, 2]
        assert frame["prediction"].null_count() == 0
