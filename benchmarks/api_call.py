"""Time `model.score` on a file's rows in memory: api_call.py MODEL FILE.parquet COLUMN...

It prints the seconds for a list, a pandas frame and an Arrow table, with the model already loaded.
"""

import statistics
import sys
import time

import pyarrow.parquet as pq

import scorer


def seconds(model: scorer.Model, data: object, names: list[str]) -> float:
    times: list[float] = []
    while sum(times) < 0.5:
        started = time.perf_counter()
        model.score(data, names)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main(name: str, path: str, *names: str) -> None:
    model, table = scorer.load(name, "cpu"), pq.read_table(path)
    model.score(table[:2], names)
    columns = [table[name].to_pylist() for name in names]
    listed = columns[0] if len(names) == 1 else list(zip(*columns, strict=True))
    tables = (seconds(model, data, list(names)) for data in (table.to_pandas(), table))
    print(seconds(model, listed, []), *tables)


if __name__ == "__main__":
    main(*sys.argv[1:])
