"""A file that fails or trips a gate is reported, and does not stop the others."""

import pytest

import scorer
from scorer.jobs import worker


def test_any_error_fails_only_its_file(run, ids, monkeypatch):
    real = worker.open_reader
    monkeypatch.setattr(
        worker, "open_reader", lambda s, *a: 1 / 0 if "1" in str(s.place) else real(s, *a)
    )
    with pytest.raises(scorer.ScoreError, match="ZeroDivisionError") as caught:
        run()
    assert (caught.value.summary.files["failed"], ids()) == (1, [3])


def test_unreadable_rows_are_counted_and_gated(run, write, sentiment, monkeypatch):
    real = sentiment.scores

    def scores(texts):
        found = real(texts)
        return found._replace(unreadable=found.words == 1)

    monkeypatch.setattr(sentiment, "scores", scores)
    write("in/dt=2/a.csv", 3, text="zzz")
    summary = run()
    assert (summary.unscored["unreadable"], summary.text_columns) == (1, ["text"])
    with pytest.raises(scorer.ScoreError, match="over `max_unscored"):
        run(max_unscored=0.5)
    with pytest.raises(scorer.ScoreError, match=r"only English.*`text`"):
        run("in/dt=2/a.csv", "one.csv")


def test_malformed_rows_count_against_the_gate_when_skipped_too(run, write):
    write("in/dt=1/a.csv", 1, extra="2,too,many\n")
    for _ in range(2):
        with pytest.raises(scorer.ScoreError, match=r"50\.00% of rows are malformed"):
            run(bad_rows="bad.txt", max_unscored=0.4)
        run(bad_rows="bad.txt", max_unscored=0.5)
