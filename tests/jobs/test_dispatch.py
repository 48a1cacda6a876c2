from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.compute.progress import FileMeter
from scorer.jobs import dispatch


def test_the_bar_moves_inside_a_batch(monkeypatch, data, trained):
    model = trained("--recipe=reviews-rnn epochs=1")  # A batch takes it several calls of the graph.
    shown = []

    @contextmanager
    def bar(*_):
        yield lambda share, remark, resumed: shown.append((share, remark))

    monkeypatch.setattr(dispatch, "progress_bar", bar)
    texts = [" ".join(data.invent(30, seed=row)["text"].to_pylist()) for row in range(500)]
    pq.write_table(pa.table({"text": texts}), "in.parquet", compression="none")
    batches = []
    read = FileMeter.read
    monkeypatch.setattr(FileMeter, "read", lambda *values: batches.append(read(*values)))
    scorer.run("in.parquet", "out.parquet", model=model, progress=True, threads=1)
    shares = [round(share, 6) for share, _ in shown]
    assert shares == sorted(shares)
    assert len(set(shares)) > len(batches)
    assert shown[-1] == (pytest.approx(1), "500 rows")
