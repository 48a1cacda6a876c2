from pathlib import Path

import pyarrow.parquet as pq
import pytest


@pytest.fixture
def tree(in_scratch_folder, data):
    """Two days of Parquet files, among things that are not data."""
    for seed, name in enumerate(("dt=1/a", "dt=1/b", "dt=2/a")):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(data.invent(10 + seed, seed=seed), f"in/{name}.parquet")
    Path("in/_temporary").mkdir()
    for name in ("_SUCCESS", ".a.parquet", "_temporary/c.parquet", "dt=1/a.scored.parquet"):
        Path("in", name).write_text("not data")


@pytest.fixture
def nightly(score):
    def run(*options, source="in", code=0):
        model = () if "-m" in options else ("-m", "sentiment")
        return score("run", source, *model, "-o", "out", "--json", *options, code=code)

    return run
