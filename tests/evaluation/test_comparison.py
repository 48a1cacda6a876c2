"""Whole evaluations against scikit-learn and SciPy, and ways to fool a gate."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats
from sklearn import metrics as reference

import scorer
from scorer.errors import GateError
from scorer.model.loaded import Model

THREE = ("good", "bad", "meh")
TAGS = {"good": ["a", "b"], "bad": ["c"], "meh": []}
NUMBERS = {"good": 4.5, "bad": 1.5, "meh": 3.0}


def fitted(table, text="text", label="label", **settings):
    return scorer.fit(table, text=text, label=label, settings={"search": False, **settings})


def rows_of(data, count, meanings=None, seed=0, noise=0.0):
    """Return columns in which `copy` repeats `text`, and some labels are drawn at random."""
    table = data.invent(count, THREE, seed).to_pydict()
    random = np.random.default_rng(seed)
    labels = [str(random.choice(THREE)) if random.random() < noise else y for y in table["label"]]
    labels = [meanings[label] for label in labels] if meanings else labels
    return {"text": table["text"], "copy": list(table["text"]), "label": labels}


@pytest.fixture(scope="module")
def pair(data):
    """Give two models that are alike, except that the first reads `copy` and the second `text`."""
    models = {}

    def train(meanings):
        if str(meanings) not in models:
            rows = rows_of(data, 300, meanings)
            models[str(meanings)] = fitted(rows, "copy"), fitted(rows)
        return models[str(meanings)]

    return train


def stopped(*arguments, **options):
    with pytest.raises(GateError) as caught:
        scorer.evaluate(*arguments, **options)
    return str(caught.value), caught.value.summary["baseline"]


@pytest.mark.parametrize("min_confidence", [0, 0.9])
def test_single_label_figures_equal_scikit_learn(trained, data, min_confidence):
    """The rows have blanks, a label that neither model saw, and ties. The baseline lacks `meh`."""
    rows = rows_of(data, 150, seed=1, noise=0.3)
    rows["text"][:24] = [None, " ", *["the film"] * 22]
    rows["label"][30:33] = ["odd"] * 3
    truth = np.array(rows["label"])
    new, old = scorer.load(trained(labels=THREE)), scorer.load(trained())
    figures = scorer.evaluate(new, rows, baseline=old, min_confidence=min_confidence)
    for side, model in (("old", old), ("new", new)):
        found = model.score(rows, min_confidence=min_confidence, probabilities=True).to_pydict()
        predicted = np.array([label or "" for label in found["prediction"]])
        labels = sorted({*truth, *predicted} - {""})
        f1 = reference.f1_score(truth, predicted, labels=labels, average=None)
        compared = figures["baseline"]["figures"]
        assert compared["accuracy"][side] == reference.accuracy_score(truth, predicted)
        assert compared["macro_f1"][side] == pytest.approx(f1.mean())
        assert [figures["baseline"]["classes"][name][side] for name in labels] == pytest.approx(f1)

    right, answered = int((truth == predicted).sum()), int((predicted != "").sum())
    assert (figures["coverage"], figures["answered_accuracy"]) == (answered / 150, right / answered)
    wilson = stats.binomtest(right, answered).proportion_ci(method="wilson")
    assert figures["intervals"]["answered_accuracy"] == pytest.approx(wilson, abs=1e-4)
    cases = [(truth[2:] == name, found[f"prob_{name}"][2:]) for name in THREE]
    for name, area in (("roc_auc", "roc_auc_score"), ("pr_auc", "average_precision_score")):
        expected = np.mean([getattr(reference, area)(*case) for case in cases])
        assert figures[name] == pytest.approx(expected)


@pytest.mark.kernels
def test_multi_label_figures_equal_scikit_learn(pair, data):
    _, model = pair(TAGS)
    rows = rows_of(data, 150, TAGS, seed=1, noise=0.3)
    rows["text"][:3] = [None] * 3
    unknown = [f"new {number}" for number in range(7)]  # These fill a second byte of bits.
    rows["label"][2], rows["label"][5] = [], ["a", *unknown]
    found = model.score(rows, probabilities=True).to_pydict()
    truth, given = (
        np.array([[tag in (tags or ()) for tag in [*"abc", *unknown]] for tags in lists])
        for lists in (rows["label"], found["prediction"])
    )
    figures = scorer.evaluate(model, rows, baseline=model)
    for average in ("micro", "macro"):
        expected = pytest.approx(reference.f1_score(truth, given, average=average))
        assert figures[f"{average}_f1"] == expected
        assert figures["baseline"]["figures"][f"{average}_f1"]["old"] == expected
    assert figures["exact_match"] == (truth == given)[3:].all(axis=1).sum() / 150
    probabilities = np.transpose([found[f"prob_{tag}"][3:] for tag in "abc"])
    expected = reference.average_precision_score(truth[3:, :3], probabilities)
    assert figures["pr_auc"] == pytest.approx(expected)


def test_regression_figures_equal_scipy(pair, data):
    _, model = pair(NUMBERS)
    rows = rows_of(data, 150, NUMBERS, seed=1, noise=0.3)
    rows["text"][:20] = [None, *["the film"] * 19]
    sides = rows["label"][1:], model.score(rows)["prediction"].to_pylist()[1:]
    figures = scorer.evaluate(model, rows)
    expected = {
        "pearson": stats.pearsonr(*sides).statistic,
        "spearman": stats.spearmanr(*sides).statistic,
        "r2": reference.r2_score(*sides),
        "mae": reference.mean_absolute_error(*sides),
        "rmse": reference.root_mean_squared_error(*sides),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("meanings", "figure"), [(NUMBERS, "r2"), (TAGS, "micro_f1")])
def test_a_model_gains_nothing_by_giving_hard_rows_no_prediction(pair, data, meanings, figure):
    new, old = pair(meanings)
    rows = rows_of(data, 90, meanings, seed=2)
    for row in range(0, 27, 3):
        rows["label"][row], rows["copy"][row] = meanings["bad"], None
    assert scorer.evaluate(new, rows)[figure] > scorer.evaluate(old, rows)[figure] + 0.05

    said, baseline = stopped(new, rows, baseline=old, max_drop=0.05, html="page.html")
    assert "10.00% of the rows have a prediction only from the baseline" in said
    assert "10.00% of the rows" in Path("page.html").read_text()
    assert (baseline["rows"], baseline["lost"], baseline["worse"]) == (81, 9, 9)
    assert baseline["figures"][figure]["change"] == pytest.approx(0, abs=1e-6)
    assert scorer.evaluate(old, rows, baseline=new, max_drop=1e-6)["baseline"]["better"] == 9


@pytest.mark.parametrize("meanings", [NUMBERS, TAGS])
def test_models_that_answer_different_rows_cannot_pass_the_gate(pair, data, meanings):
    new, old = pair(meanings)
    rows = rows_of(data, 12, meanings)
    rows["text"][:6], rows["copy"][6:] = [None] * 6, [None] * 6
    assert "has no value" in stopped(new, rows, baseline=old, max_drop=1)[0]


def test_a_worse_model_cannot_pass_by_abstaining_less(pair, data):
    new, old = pair(None)
    rows = rows_of(data, 90, seed=3)
    rows["copy"][:9] = rows["copy"][1:10]  # The new model gets these wrong.

    class Diffident(Model):
        def scores(self, columns, *options):
            found = old.scores(columns)
            return found._replace(probabilities=0.2 + 0.4 * found.probabilities)

    options = {"baseline": Diffident(old.file), "min_confidence": 0.7, "max_drop": 0.05}
    said, baseline = stopped(new, rows, **options)
    assert baseline["figures"]["accuracy"]["change"] > 0.8
    assert "without abstaining fell from 1.0000 to 0.9000" in said


def test_a_model_that_lacks_one_of_the_baseline_s_label_columns_misses_it(data):
    def marked(rows):
        return rows | {name: [int(label == name) for label in rows["label"]] for name in THREE}

    training, rows = marked(rows_of(data, 300)), marked(rows_of(data, 90, seed=4))
    new, old = fitted(training, label=THREE[:2]), fitted(training, label=THREE)
    _, baseline = stopped(new, rows, baseline=old, max_drop=0.1)
    assert baseline["figures"]["micro_f1"]["change"] == pytest.approx(-0.2, abs=0.02)
    with pytest.raises(scorer.ScoreError, match="No column stands for the model's labels 'meh'"):
        scorer.evaluate(new, rows, label=THREE[:2], baseline=old)


def test_a_class_of_the_baseline_is_not_taken_for_a_missing_label(data):
    meanings = {"good": "1", "bad": "0", "meh": "none"}
    training = rows_of(data, 300, meanings)
    new, old = fitted(training), fitted(training, check_labels=False)
    _, baseline = stopped(new, rows_of(data, 90, meanings, seed=4), baseline=old, max_drop=0.1)
    assert baseline["worse"] == 30


def test_a_baseline_gets_named_columns_in_its_own_order(trained, monkeypatch):
    model, read = scorer.load(trained(pairs=True)), []
    scores = Model.scores

    def recorded(self, columns, *options):
        read.append([len(column[0].as_py()) for column in columns])
        return scores(self, columns, *options)

    monkeypatch.setattr(Model, "scores", recorded)
    rows = {"first": ["a"], "second": ["bb"], "label": ["same"]}
    scorer.evaluate(model, rows, text=["second", "first"], baseline=model)
    assert read == [[1, 2], [2, 1]]  # The baseline comes first.


def test_a_threshold_for_a_label_that_the_baseline_lacks_names_the_baseline(trained):
    rows = pa.table({"text": ["plain"], "label": ["meh"]})
    with pytest.raises(scorer.ScoreError, match=r"The baseline .* names the label 'meh'"):
        scorer.evaluate(trained(labels=THREE), rows, baseline=trained(), thresholds={"meh": 0.2})


def seeming(data, kinds, meanings=None):
    """Return rows from pairs of what a text seems to be about and its label, with their counts."""
    texts = [text for (seems, _), n in kinds.items() for text in data.invent(n, [seems])["text"]]
    labels = [label for (_, label), count in kinds.items() for _ in range(count)]
    labels = [meanings[label] for label in labels] if meanings else labels
    return {"text": [text.as_py() for text in texts], "label": labels}


@pytest.mark.parametrize("meanings", [None, {name: [name] for name in THREE}])
def test_losing_a_rare_class_fails_the_gate_at_the_same_accuracy(data, meanings):
    training = {("good", "good"): 100, ("bad", "bad"): 100}
    old = fitted(seeming(data, training | {("meh", "meh"): 100}, meanings))
    new = fitted(seeming(data, training | {("meh", "good"): 100}, meanings))
    rows = seeming(data, training | {("meh", "meh"): 5, ("meh", "good"): 5}, meanings)
    said, baseline = stopped(new, rows, baseline=old, max_drop=0.01)
    assert baseline["figures"][baseline["gated"][0]]["change"] == 0
    assert said.startswith("Macro F1 fell")


@pytest.mark.parametrize("meanings", [None, TAGS, NUMBERS])
def test_a_model_that_is_no_better_than_a_constant_is_reported(pair, data, meanings, caplog):
    _, model = pair(meanings)
    rows = rows_of(data, 150, meanings, seed=7)
    assert model.manifest.validation["constant"]["beaten"]
    assert scorer.evaluate(model, rows)["constant"]["beaten"]
    assert "no better" not in caplog.text
    figures = scorer.evaluate(model, rows_of(data, 150, meanings, 7, noise=1), html="page.html")
    assert not figures["constant"]["beaten"]
    assert "no better than that of always answering" in caplog.text
    assert all(words in Path("page.html").read_text() for words in ("no better", "Always answer"))


def test_abstaining_does_not_make_a_model_no_better_than_a_constant(pair, data):
    figures = scorer.evaluate(pair(None)[1], rows_of(data, 90, seed=7), min_confidence=1)
    assert figures["accuracy"] < figures["constant"]["value"]
    assert figures["constant"]["beaten"]


@pytest.mark.parametrize("meanings", [None, TAGS, NUMBERS])
def test_rows_that_the_model_cut_are_counted(score, data, meanings):
    rows = rows_of(data, 60, meanings)
    settings = {"search": False, "max_length": 8}
    scorer.fit(rows, "short.onnx", text="text", label="label", settings=settings)
    rows["text"] = [" ".join(rows["text"])] * 2 + ["great film"] * 58
    pq.write_table(pa.table(rows), "in.parquet")
    assert scorer.evaluate("short.onnx", rows)["truncated"] == 2
    assert "cut short: 2." in score("eval", "in.parquet", "-m", "short.onnx").out


def test_a_cascade_is_evaluated_and_described_as_it_was_loaded(score, trained, data):
    strong, rows = trained(labels=THREE), rows_of(data, 90, seed=8)
    noisy = rows_of(data, 30, noise=0.5)
    scorer.fit(noisy, "weak.onnx", text="text", label="label", settings={"search": False})
    model = scorer.load("weak.onnx", escalate=strong, below=0.3)
    right = np.equal(model.score(rows["text"])["prediction"].to_pylist(), rows["label"])
    figures = scorer.evaluate(model, rows)
    assert (figures["accuracy"], figures["cascade"]["below"]) == (right.mean(), 0.3)
    recommended = scorer.evaluate(model, rows, below="recommended")
    assert recommended["accuracy"] > figures["accuracy"]
    facts = scorer.describe(model)
    assert (facts["below"], facts["escalate"]) == (0.3, scorer.describe(strong))
    pq.write_table(pa.table(rows), "in.parquet")
    printed = score("eval", "in.parquet", "-m", "weak.onnx", "--escalate", strong, "--json").json
    assert printed["cascade"]["below"] == recommended["cascade"]["below"]
