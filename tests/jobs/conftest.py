from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scorer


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


@pytest.fixture
def write():
    """Write a CSV file with a row for each id."""

    def write(name, *ids, text="a great film", extra=""):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("id,text\n" + "".join(f"{n},{text}\n" for n in ids) + extra)

    return write


@pytest.fixture
def ids():
    """List the ids in an output folder of CSV files."""

    def ids(folder="out"):
        files = Path(folder).rglob("[!.]*.csv")
        rows = [row for file in files for row in file.read_text().splitlines()[1:]]
        return sorted(int(row.split(",")[0]) for row in rows)

    return ids


@pytest.fixture
def run(in_scratch_folder, sentiment, write):
    """Call `scorer.run`, by default on two days of CSV files with the ids 1, 2 and 3."""

    def run(source="in", output="out", **options):
        return scorer.run(source, output, **{"model": sentiment, "threads": 1, **options})

    write("in/dt=1/a.csv", 1, 2)
    write("in/dt=2/a.csv", 3)
    return run
