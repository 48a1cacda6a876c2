"""Abstention, target accuracy, intervals, training rows and baselines."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.errors import GateError
from scorer.evaluation.intervals import intervals_around, paired_interval, wilson_interval
from scorer.evaluation.tradeoffs import Coverage

QUICK = {"text": "text", "label": "label", "settings": {"search": False}}
THREE = ("good", "bad", "meh")


def relabelled(table, meanings):
    labels = [meanings[label] for label in table["label"].to_pylist()]
    return table.set_column(2, "label", pa.array(labels))


def test_abstaining_reports_coverage_and_the_accuracy_of_the_answers(trained):
    texts = ["superb lovely", "awful boring", "great charming", "the film", None]
    frame = {"text": texts, "label": ["good", "bad", "bad", "good", "good"]}
    threshold = scorer.load(trained()).score(texts)["confidence"][3].as_py() + 0.001
    figures = scorer.evaluate(trained(), frame, min_confidence=threshold)
    assert (figures["accuracy"], figures["coverage"]) == (2 / 5, 3 / 5)
    assert figures["answered_accuracy"] == 2 / 3
    assert figures["intervals"]["answered_accuracy"] == pytest.approx([0.2077, 0.9385], abs=1e-4)


def test_a_target_holds_on_fresh_rows_and_is_not_claimed_from_a_few():
    random = np.random.default_rng(0)
    thresholds = []
    for _ in range(30):
        confidence = random.uniform(0.5, 1, 3000).astype(np.float32)
        is_right = random.random(3000) < confidence
        found = Coverage.of(confidence, np.ones(3000, bool), is_right, np.zeros(3000, bool)).target(
            0.9
        )
        assert found["accuracy"] == is_right[confidence >= found["min_confidence"]].mean()
        thresholds.append(found["min_confidence"])
    # The true accuracy is 0.9 from a threshold of 0.8.
    assert np.quantile(thresholds, 0.1) > 0.8 and max(thresholds) < 0.9
    few = Coverage.of(
        np.ones(10, np.float32), np.ones(10, bool), np.ones(10, bool), np.zeros(10, bool)
    )
    assert few.target(0.9)["min_confidence"] is None


def test_the_threshold_for_a_target_gives_what_it_promised(score, trained, data):
    unsure = pa.table({"id": range(40), "text": ["the film"] * 40, "label": ["good", "bad"] * 20})
    pq.write_table(pa.concat_tables([data.invent(200, seed=4), unsure]), "in.parquet")
    command = "eval", "in.parquet", "-m", trained()
    target = score(*command, "--target-accuracy=95%", "--json").json["target"]
    applied = score(*command, "--min-confidence", target["min_confidence"], "--json").json
    assert (target["accuracy"], target["coverage"]) == (1, 200 / 240)
    assert (applied["answered_accuracy"], applied["coverage"]) == (1, 200 / 240)
    assert "no --min-confidence that safely" in score(*command, "--target-accuracy=0.999").out


def test_a_sampled_interval_is_as_wide_as_all_the_rows_make_it():
    is_right = np.random.default_rng(1).random(200_000) < 0.8

    def measure(rows):
        return {"share": is_right[rows].mean()}

    found = intervals_around({"share": 0.8}, measure, len(is_right), {}, 5000)["share"]
    assert np.ptp(found) == pytest.approx(np.ptp(wilson_interval(0.8, len(is_right))), rel=0.5)
    assert paired_interval(16, 8, 86) == pytest.approx([-0.019, 0.201], abs=1e-3)


def test_training_rows_are_recognized_in_any_order_and_format(score, trained, data):
    training, fresh = data.invent(300), data.invent(300, seed=9)
    part = training.take(np.random.default_rng(0).permutation(300)[:60])
    shouted = [f" {text.upper()}\r\n" for text in part["text"].to_pylist()]
    pyarrow.csv.write_csv(part.set_column(1, "text", pa.array(shouted)), "part.csv")
    found = score("eval", "part.csv", "-m", trained(), "--json", "--html=page.html")
    assert found.json["training_overlap"] > 0.85
    assert "was trained on about" in found.err and "trained on" in Path("page.html").read_text()

    mixed = scorer.evaluate(trained(), pa.concat_tables([training, fresh]))
    assert mixed["training_overlap"] == pytest.approx(0.5, abs=0.12)
    assert scorer.evaluate(trained(), fresh)["training_overlap"] == 0
    assert scorer.evaluate(trained(), training[:1])["training_overlap"] == 0
    assert len(json.dumps(scorer.load(trained()).manifest.training["fingerprint"])) < 500


def test_a_worse_model_is_shown_by_class_and_row_and_stopped(score, trained, data):
    """The model that never saw `meh` loses exactly those rows."""
    table = data.invent(90, THREE, seed=5)
    unlabelled = pa.table({"id": [0], "text": ["plain"], "label": pa.nulls(1, pa.string())})
    pq.write_table(pa.concat_tables([unlabelled, table]), "in.parquet")
    two, three = trained(), trained(labels=THREE)
    command = "eval", "in.parquet", "-m", two, "--baseline", three
    stopped = score(*command, "--max-drop=0.3", "--json", "--html=page.html", code=3)
    baseline = stopped.json["baseline"]
    accuracy = baseline["figures"]["accuracy"]
    assert (accuracy["old"], accuracy["new"]) == (1, 60 / 90)
    assert accuracy["interval"] == pytest.approx([-0.424, -0.228], abs=1e-3)
    assert next(iter(baseline["classes"].items())) == (
        "meh",
        {"old": 1, "new": 0, "change": -1, "support": 30},
    )
    assert (baseline["worse"], baseline["better"]) == (30, 0)
    assert [row["row"] for row in baseline["flipped"]["worse"]] == list(range(3, 91, 3))
    assert "fell from 1.0000 to 0.6667" in stopped.err
    assert "Rows that got worse" in Path("page.html").read_text()
    assert "0 rows got better and 30 got worse" in score(*command, "--max-drop=0.5").out
    score("eval", "in.parquet", "-m", three, "--baseline", two, "--max-drop=0")


def test_a_baseline_reads_its_own_column(trained, data):
    table = data.invent(200, seed=6).rename_columns(["id", "body", "label"])
    old = scorer.fit(table, **QUICK | {"text": "body"})
    table = table.append_column("text", pa.array(["superb"] * 200))
    figures = scorer.evaluate(trained(), table, baseline=old)["baseline"]["figures"]
    assert (figures["accuracy"]["old"], figures["accuracy"]["new"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("right", "wrong", "figure"),
    [
        ([["a", "b"], ["c"], []], [["a"], ["b", "c"], []], "micro_f1"),
        ([4.5, 1.5, 3.0], [9.5, 3.5, 6.5], "r2"),
    ],
)
def test_other_tasks_have_intervals_and_a_gate(trained, data, right, wrong, figure):
    old, new = (
        scorer.fit(
            relabelled(data.invent(300, THREE), dict(zip(THREE, labels, strict=True))), **QUICK
        )
        for labels in (right, wrong)
    )
    table = relabelled(data.invent(90, THREE, seed=7), dict(zip(THREE, right, strict=True)))
    with pytest.raises(GateError, match="more than `max_drop=") as caught:
        scorer.evaluate(new, table, baseline=old, max_drop=0.1, html="page.html")
    figures = caught.value.summary
    low, high = figures["intervals"][figure]
    change = figures["baseline"]["figures"][figure]
    assert low < figures[figure] < high < 0.9 < change["old"]
    assert change["interval"][0] < change["change"] < change["interval"][1] < 0
    assert figures["baseline"]["worse"] >= 58
    with pytest.raises(scorer.ScoreError, match="`target_accuracy` has no meaning"):
        scorer.evaluate(new, table, target_accuracy=0.9)
    with pytest.raises(scorer.ScoreError, match="one of the same kind"):
        scorer.evaluate(new, table, baseline=trained())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_drop": 0.1}, "add `baseline`"),
        ({"target_accuracy": 1}, "above 0 and below 1"),
        ({"target_accuracy": 0.9, "min_confidence": 0.5}, "only one of them"),
        ({"encoding": "cp1252"}, "`encoding` describes a text file"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(sentiment, data, options, message):
    with pytest.raises(scorer.ScoreError, match=message):
        scorer.evaluate(sentiment, data.invent(4), label="label", **options)


def test_a_target_says_what_becomes_of_texts_that_have_no_class(score, trained, data):
    model, known, other = trained(), data.invent(400, seed=9), data.invent(20, ["meh"])
    pq.write_table(known, "known.parquet")
    pq.write_table(other, "other.parquet")
    options = "-m", model, "--target-accuracy=0.95"
    assert "assumes that every text has" in score("eval", "known.parquet", *options).err

    command = "eval", "known.parquet", "other.parquet", *options
    done = score(*command, "--json")
    threshold = done.json["target"]["min_confidence"]
    results = scorer.load(model).score(other, min_confidence=threshold)
    answered = 20 - results["prediction"].null_count
    assert (done.json["unknown_label_rows"], done.json["unknown_label_answered"]) == (20, 20)
    assert done.json["target"]["unknown_label_answered"] == answered < 20
    assert "assumes" not in done.err
    assert f"answers {answered} of the 20 rows with an unknown label" in score(*command).out
