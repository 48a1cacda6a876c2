import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tqdm

from scorer.compute import progress
from scorer.compute.progress import FileMeter, Meter


def test_the_time_left_leaves_out_what_was_resumed(monkeypatch):
    remarks, now = [], [0]
    monkeypatch.setattr(progress, "has_terminal", lambda: True)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(tqdm.tqdm, "set_postfix_str", lambda _, text, refresh: remarks.append(text))
    with progress.progress_bar("Scoring") as show:
        show(0.5, "50 rows", resumed=0.5)
        now[0] = 10
        show(0.75, "75 rows", resumed=0.5)
    assert remarks == ["50 rows", "75 rows, 0:00:10 left"]


def test_a_log_gets_a_line_now_and_then(monkeypatch, caplog):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with caplog.at_level("INFO", "scorer"), progress.progress_bar("Scoring") as show:
        for now[0] in range(1, 201):
            show(now[0] / 4000, f"{now[0]} rows")
    assert caplog.messages[0] == "Scoring: 0% after 0:00:10, 10 rows, 1:06:30 left"
    assert [int(line.split()[4]) for line in caplog.messages] == [10, 20, 40, 80, 140, 200]


def test_a_long_run_without_a_terminal_prints_its_progress(monkeypatch, score, data):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    pq.write_table(data.invent(10), "in.parquet")
    done = score("run", "in.parquet", "--json")
    assert done.err.startswith("Scoring: ")
    assert "\r" not in done.err
    assert done.json["rows"] == 10


def test_a_model_reports_its_rows_in_several_steps(sentiment, data):
    texts = pa.array(data.invent(300)["text"].to_pylist() * 100)
    steps = []
    sentiment.scores([texts], advance=steps.append)
    assert len(steps) > 1
    assert sum(steps) == pytest.approx(len(texts))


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
