from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.compute.progress import FileMeter, Meter
from scorer.jobs import dispatch


def test_files_weigh_by_their_sizes_and_resumed_rows_are_told_apart():
    shown = []
    meter = Meter(lambda *values: shown.append(values), total_size=1000)
    FileMeter(meter, 200).finish(rows=10, resumed_rows=0)
    large = FileMeter(meter, 800)
    large.read(100, share=0.5)
    large.advance(50, is_resumed=True)
    large.advance(25)
    large.finish(rows=160, resumed_rows=40)
    assert shown == [
        (0.2, "10 rows", 0),
        (0.4, "60 rows", 0.2),
        (0.5, "85 rows", 0.2),
        (1, "170 rows", 0.2),
    ]


def test_the_bar_moves_inside_a_batch(monkeypatch, data):
    shown = []

    @contextmanager
    def bar(*_):
        yield lambda share, remark, resumed: shown.append((share, remark))

    monkeypatch.setattr(dispatch, "progress_bar", bar)
    monkeypatch.setattr(dispatch, "has_terminal", lambda: True)
    texts = [" ".join(data.invent(30, seed=row)["text"].to_pylist()) for row in range(500)]
    pq.write_table(pa.table({"text": texts}), "in.parquet", compression="none")
    batches = []
    read = FileMeter.read
    monkeypatch.setattr(FileMeter, "read", lambda *values: batches.append(read(*values)))
    scorer.run("in.parquet", "out.parquet", progress=True, threads=1)
    shares = [round(share, 6) for share, _ in shown]
    assert shares == sorted(shares)
    assert len(set(shares)) > len(batches)
    assert shown[-1] == (pytest.approx(1), "500 rows")
