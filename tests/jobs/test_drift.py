"""A fair sample does not drift, and a changed one does."""

import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.jobs.drift import measure_drift
from scorer.model.labels import Labels

FILLER = [f"{start}a{end}" for start in "bcdfgkl" for end in "mnprst"]
MEANINGS = {
    "single": {"a": "a", "b": "b", "c": "c"},
    "multilabel": {"a": ["a"], "b": ["a", "b"], "c": ["c"]},
    "regression": {"a": 0.5, "b": 2.5, "c": 4.5},
}


def manifest_of(model, class_rows, accuracy=1.0, rated_rows=None):
    """Describe a model that has these classes. With `rated_rows`, it predicts them as often."""
    rows, settings = int(sum(class_rows)), {}
    if rated_rows is not None:
        rates = np.divide(rated_rows, sum(rated_rows)).tolist()
        settings = {"label_rates": rates, "rated_rows": int(sum(rated_rows))}
    training = {"rows": rows, "class_rows": list(map(int, class_rows)), "mean_words": 100.0}
    return replace(
        model.manifest,
        labels=Labels(list(range(len(class_rows))), "int64"),
        training=model.manifest.training | training,
        validation={"rows": rows // 10, "accuracy": accuracy},
        task_settings=settings,
    )


@pytest.mark.parametrize("rows", [5, 50, 5000])
@pytest.mark.parametrize("classes", [2, 60])
def test_two_random_samples_hardly_differ_beyond_chance(sentiment, rows, classes):
    chance = np.random.default_rng(0)
    class_rows = 10_000 // np.arange(1, classes + 1)
    shares, beyond = class_rows / class_rows.sum(), 0
    for _ in range(200):
        manifest = manifest_of(sentiment, class_rows, rated_rows=chance.multinomial(300, shares))
        tally = chance.multinomial(rows, shares).tolist()
        words = int(chance.exponential(100, rows).sum())
        measures = measure_drift(manifest, rows, words, 0, tally)
        beyond += any(measure.beyond_chance for measure in measures.values())
    assert beyond <= 10


def test_a_large_file_keeps_nearly_all_of_its_drift(sentiment):
    manifest = manifest_of(sentiment, [50_000, 50_000], rated_rows=[5000, 5000])
    found = measure_drift(manifest, 10_000, 500_000, 0, [9000, 1000])
    assert found["class_mix"][2:] == pytest.approx((0.4, 0.382), abs=0.001)
    assert found["mean_words"][2:] == pytest.approx((0.5, 0.484), abs=0.001)


def test_a_file_that_records_no_predictions_is_allowed_its_error_rate(sentiment):
    manifest = manifest_of(sentiment, [60_000, 40_000], accuracy=0.8)
    within, beyond = (
        measure_drift(manifest, 10_000, 10**6, 0, tally)["class_mix"]
        for tally in ([8000, 2000], [1000, 9000])
    )
    assert (within.drift, within.beyond_chance) == pytest.approx((0.2, 0))
    assert (beyond.drift, beyond.beyond_chance) == pytest.approx((0.5, 0.286), abs=0.001)


def weak_rows(count, task, seed, shares=(60, 25, 15), hinted=0.3):
    """Return rows of unequal classes, of which only some have a word that shows the class."""
    chance = random.Random(seed)
    classes = chance.choices("abc", shares, k=count)
    texts = [
        " ".join(chance.sample(FILLER, 5))
        + (f" hint{name}" if chance.random() < hinted else " plain")
        for name in classes
    ]
    return pa.table({"text": texts, "label": [MEANINGS[task][name] for name in classes]})


def fitted(rows, output=None, **options):
    return scorer.fit(rows, output, text="text", settings={"search": False}, threads=1, **options)


def drift_of(model, rows, **options):
    pq.write_table(rows, "in.parquet")
    summary = scorer.run("in.parquet", "out.parquet", model=model, overwrite=True, **options)
    return max(measure["beyond_chance"] for measure in summary.drift.values())


@pytest.mark.parametrize("task", MEANINGS)
def test_a_weak_model_shows_drift_only_when_the_rows_change(task):
    model = fitted(weak_rows(2000, task, 0), label="label", task=task)
    assert drift_of(model, weak_rows(4000, task, 1)) < 0.01
    assert drift_of(model, weak_rows(4000, task, 1, (5, 5, 90), hinted=0.9)) > 0.3


def test_thresholds_a_second_model_and_a_teacher_cause_no_drift():
    rows, fresh = weak_rows(2000, "single", 0), weak_rows(4000, "single", 1)
    model = fitted(rows, "teacher.onnx", label="label")
    assert drift_of(model, fresh, thresholds={"b": 0.1}) < 0.01
    assert drift_of(model, fresh, min_confidence=0.8) < 0.01
    other = fitted(weak_rows(500, "single", 2, (10, 10, 80)), label="label")
    assert drift_of(model, fresh, escalate=other, below=0.8) < 0.01
    student = fitted(rows.select(["text"]), teacher="teacher.onnx")
    assert drift_of(student, fresh) < 0.01
