import pyarrow as pa
import pytest
import tqdm

from scorer.compute import progress


def test_the_time_left_leaves_out_what_was_resumed(monkeypatch):
    remarks, now = [], [0]
    monkeypatch.setattr(progress, "has_terminal", lambda: True)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(tqdm.tqdm, "set_postfix_str", lambda _, text, refresh: remarks.append(text))
    with progress.progress_bar("Scoring") as show:
        show(0.5, "50 rows", resumed=0.5)
        now[0] = 10
        show(0.75, "75 rows", resumed=0.5)
    assert remarks == ["50 rows", "75 rows, 00:10 left"]


def test_a_model_reports_its_rows_in_several_steps(sentiment, data):
    texts = pa.array(data.invent(300)["text"].to_pylist() * 100)
    steps = []
    sentiment.scores([texts], advance=steps.append)
    assert len(steps) > 1
    assert sum(steps) == pytest.approx(len(texts))
