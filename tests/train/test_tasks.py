"""Multi-label models and regressions, from their labels to every command."""

import json
import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score

import scorer
from scorer.cli import main
from scorer.labelled.splitting import Split
from scorer.model.labels import Labels
from scorer.model.schema import TaskSettings
from scorer.model.tasks import TASKS
from scorer.text.inputs import Inputs
from scorer.train.calibration import platt_scaling
from scorer.train.checkpoint import load_checkpoint
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.preparation import plan_training
from scorer.train.networks.losses import binary_hinge
from scorer.train.recipes.recipe import load_settings, make_recipe
from scorer.train.tasks import TASK_NAMES
from scorer.train.tasks.multilabel import MultiLabelTraining, choose_thresholds
from scorer.train.tasks.table import TRAINING_TASKS
from scorer.train.training import train

CUES = {"bug": "crash", "docs": "manual", "ui": "button"}
FILLER = "the a it was and this very with we of that".split()  # noqa: SIM905
OFFSET = 1e9


def invent(rows, seed=0):
    """Each cue brings its tag, and adds a thousandth or two to a large number."""
    chance, texts, tags = random.Random(seed), [], []
    for _ in range(rows):
        tags.append([tag for tag in CUES if chance.random() < 0.35])
        words = chance.choices(FILLER, k=5) + [CUES[tag] for tag in tags[-1]]
        texts.append(" ".join(chance.sample(words, len(words))))
    numbers = [OFFSET + 0.002 * ("ui" in row) - 0.001 * ("bug" in row) for row in tags]
    return pa.table({"text": texts, "tags": tags, "number": numbers})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    pq.write_table(invent(400), folder / "in.parquet")
    for label in ("tags", "number"):
        options = ["--text=text", f"--label={label}", "--set=validation_share=0.3"]
        paths = [str(folder / "in.parquet"), "-o", str(folder / f"{label}.onnx")]
        assert main(["train", *paths, *options, "--set=refit=false"]) == 0
    return folder / "tags.onnx", folder / "number.onnx"


def prepared(table, label, settings, text=("text",)):
    pq.write_table(table, "in.parquet")
    return load_dataset(Sources(data="in.parquet", text=text, label=label), make_recipe(settings))


def fitted(data, settings):
    return train(plan_training(data, settings), torch.device("cpu"))


def test_a_list_is_likeliest_first_and_empty_differs_from_null(models):
    model = scorer.load(models[0])
    texts = ["the crash of a button", "it was this", None]
    both, none, blank = model.score(texts, probabilities=True).to_pylist()
    assert sorted(both["prediction"]) == ["bug", "ui"]
    assert both["confidence"] == [both[f"prob_{tag}"] for tag in both["prediction"]]
    assert both["confidence"] == sorted(both["confidence"], reverse=True)
    assert (none["prediction"], none["confidence"]) == ([], [])
    assert set(blank.values()) == {None}
    assert model.score(texts, thresholds={"docs": 0})["prediction"][1].as_py() == ["docs"]
    assert model.score([]).schema.field("prediction").type == pa.list_(pa.string())


def test_a_large_offset_costs_a_regression_no_digits(models):
    found = scorer.load(models[1]).score(["the button was a it", "the crash was a it", ""])
    assert found.column_names == ["prediction"]
    high, low, blank = found["prediction"].to_pylist()
    assert [high - OFFSET, low - OFFSET] == pytest.approx([0.002, -0.001], abs=4e-4)
    assert blank is None


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "xlsx"])
def test_a_run_of_both_models_writes_every_format(score, models, kind):
    table = pa.table({"text": ["a crash of the manual", "it was this", None]})
    pq.write_table(table, "in.parquet")
    both = ["-m", models[0], "-m", models[1]]
    summary = score("run", "in.parquet", *both, "-o", f"out.{kind}", "--json").json
    assert (summary["scored"], summary["classes"]) == (2, {"bug": 1, "docs": 1, "ui": 0})
    if kind == "parquet":
        rows = pq.read_table("out.parquet").to_pylist()
    elif kind == "jsonl":
        rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    else:
        read = pd.read_csv if kind == "csv" else lambda name: pd.read_excel(name, engine="calamine")
        frame = read(f"out.{kind}").reindex(range(3))
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        for row in rows:
            row["tags_prediction"] = json.loads(row["tags_prediction"] or "null")
    tags, numbers = (scorer.load(path).score(table)["prediction"].to_pylist() for path in models)
    assert [row["tags_prediction"] for row in rows] == tags
    assert [row["number_prediction"] for row in rows] == pytest.approx(numbers, abs=1e-6)


def test_multi_label_figures_equal_scikit_learns(score, models):
    table = invent(80, seed=1)
    tags = table["tags"].to_pylist()
    tags[:20] = tags[20:40]
    pq.write_table(table.set_column(1, "tags", [[*tags[:-1], None]]), "in.parquet")
    figures = score("eval", "in.parquet", "-m", models[0], "--json", "--html=r.html").json
    found = scorer.load(models[0]).score(table[:-1], probabilities=True).to_pydict()
    truth, given = (
        [[tag in row for tag in CUES] for row in rows] for rows in (tags[:-1], found["prediction"])
    )
    assert (figures["rows"], figures["unlabelled"]) == (79, 1)
    for average in ("micro", "macro"):
        assert figures[f"{average}_f1"] == pytest.approx(f1_score(truth, given, average=average))
    probabilities = np.transpose([found[f"prob_{tag}"] for tag in CUES])
    assert figures["roc_auc"] == pytest.approx(roc_auc_score(truth, probabilities))
    assert figures["exact_match"] == pytest.approx(np.equal(truth, given).all(1).mean())
    assert "Most confident mistakes" in Path("r.html").read_text()
    assert "Micro F1" in score("eval", "in.parquet", "-m", models[0]).out


def test_regression_figures_equal_those_of_pandas(score, models):
    table = invent(60, seed=1)
    pq.write_table(table, "in.parquet")
    figures = score("eval", "in.parquet", "-m", models[1], "--json", "--html=r.html").json
    truth = table["number"].to_pandas() - OFFSET
    found = scorer.load(models[1]).score(table)["prediction"].to_pandas() - OFFSET
    for method in ("pearson", "spearman"):
        assert figures[method] == pytest.approx(truth.corr(found, method))
    assert figures["mae"] == pytest.approx((truth - found).abs().mean())
    assert figures["rmse"] == pytest.approx((truth - found).pow(2).mean() ** 0.5)
    assert "Prediction against truth" in Path("r.html").read_text()


def test_explanations_and_descriptions_name_what_the_task_has(score, models):
    text = "the crash of a button"
    [row] = score("predict", text, "-m", models[0], "--explain", "--json").json
    strongest = {item["label"]: item["word"] for item in reversed(row["explanation"])}
    assert strongest == {"bug": "crash", "ui": "button"}
    assert "log odds of ui" in score("predict", text, "-m", models[0], "--explain").out
    assert "button  +0.00" in score("predict", text, "-m", models[1], "--explain").out
    assert list(score("info", models[0], "--json").json["thresholds"]) == list(CUES)
    assert "validation.rmse" in score("info", models[1]).out


def test_the_drift_gate_passes_usual_rows_and_stops_lopsided_ones(score, models):
    table = invent(600, seed=2)
    pq.write_table(table, "usual.parquet")
    pq.write_table(table.filter([row == ["ui"] for row in table["tags"].to_pylist()]), "ui.parquet")
    for model, measure in zip(models, ["class mix", "mean prediction"], strict=True):
        options = ["-m", model, "--max-drift=0.1", "--overwrite"]
        score("run", "usual.parquet", *options)
        assert score("run", "usual.parquet", *options, "--json").json["files"]["gated"] == 0
        assert measure in score("run", "ui.parquet", *options, code=3).err


def test_options_without_a_meaning_say_so(score, models):
    for option in ("--top=2", "--min-confidence=0.5", f"--escalate={models[0]}"):
        assert "for a multi-label" in score("predict", "a", "-m", models[0], option, code=2).err
    for option in ("--probabilities", "--threshold=a=0.5"):
        assert "for a regression" in score("predict", "a", "-m", models[1], option, code=2).err
    pq.write_table(invent(40), "in.parquet")
    training = ["train", "in.parquet", "--text=text", "--label=number", "-o", "m.onnx"]
    for option in ("--set=class_weights=balanced", "--set=loss=cross_entropy", "--label=tags"):
        assert "no meaning" in score(*training, "--task=regression", option, code=2).err


def test_a_checkpoint_keeps_the_calibration(models):
    for path in models:
        manifest, classifier = load_checkpoint(path.with_suffix(".pt"))
        texts = [pa.array(["the crash of a button"])]
        expected = classifier.probabilities(Inputs(manifest.tokenizer, texts)).numpy()
        assert scorer.load(path).scores(texts).probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("label", ["tags", "number"])
@pytest.mark.parametrize(
    "settings",
    [
        load_settings("pair") | {"refit": False},
        {"model": "multihot", "ensemble": 2, "learning_rate": 0.02, "epochs": 8},
        {"model": "sequence", "embedding": 8, "hidden": 8, "learning_rate": 0.03, "epochs": 8},
    ],
)
def test_every_family_learns_each_task_from_two_columns(label, settings):
    table = invent(400).append_column("other", invent(400, seed=1)["text"])
    checkpoint = fitted(prepared(table, label, settings, ["text", "other"]), settings)
    assert checkpoint.manifest.validation["micro_f1" if label == "tags" else "pearson"] > 0.85


def test_a_regression_on_pairs_learns_from_their_overlap():
    chance, rows = random.Random(0), []
    for _ in range(300):
        words = ["".join(chance.choices("abcdefghij", k=7)) for _ in range(12)]
        shared = chance.randint(0, 6)
        second = words[:shared] + words[6 + shared :]
        rows.append({"a": " ".join(words[:6]), "b": " ".join(second), "y": shared * 1e-6})
    settings = {"refit": False, "validation_share": 0.3}
    manifest = fitted(prepared(pa.Table.from_pylist(rows), "y", settings, "ab"), settings).manifest
    assert manifest.training["chosen"].startswith("overlap")
    assert manifest.validation["rmse"] < 3e-7


@pytest.mark.parametrize("loss", ["squared_hinge", "cross_entropy"])
@pytest.mark.parametrize("label", ["tags", "crashes"])
def test_soft_targets_train_as_labels_do(label, loss):
    table = invent(200)
    table = table.append_column("crashes", [["bug" in row for row in table["tags"].to_pylist()]])
    settings = {"search": False, "refit": False, "loss": loss, "class_weights": 0.5}
    data = prepared(table, label, settings)

    def softened(rows):
        hard = data.task.soft(rows.targets)
        return replace(rows, targets=(0.1 + 0.8 * hard).astype(np.float32))

    splits = [Split(softened(training), held) for training, held in data.splits]
    data = replace(data, everything=softened(data.everything), splits=splits)
    assert fitted(data, settings).manifest.validation["macro_f1"] > 0.9


def test_the_hinge_has_the_gradient_of_its_formula():
    torch.manual_seed(0)
    scores, targets = (2 * torch.randn(9, 2)).requires_grad_(), torch.rand(9, 2)
    if_true = torch.tensor([1.0, 3.0]) * targets * (1 - scores).relu().square()
    plain = (if_true + (1 - targets) * (1 + scores).relu().square()).sum()
    fused = binary_hinge(scores, targets, [1.0, 3.0]).sum()
    assert torch.allclose(fused, plain)
    assert torch.allclose(*(torch.autograd.grad(loss, scores)[0] for loss in (fused, plain)))


def test_platt_scaling_recovers_each_labels_line():
    torch.manual_seed(0)
    scores = torch.randn(30_000, 2)
    truth = torch.bernoulli((scores * torch.tensor([2, 3]) + torch.tensor([-3, -1])).sigmoid())
    calibration, _ = platt_scaling(scores, truth.numpy(), np.ones(30_000, np.float32))
    assert calibration.inverse_temperature.tolist() == pytest.approx([2, 3], abs=0.15)
    assert calibration.intercept.tolist() == pytest.approx([-3, -1], abs=0.15)


def test_one_row_does_not_drag_a_rare_labels_threshold_to_it():
    found = []
    for probability in (0.01, 0.95):
        probabilities, truth = np.zeros((200, 2)), np.zeros((200, 2), bool)
        probabilities[:100, 0], truth[20:120, 0] = 0.8, True
        probabilities[0, 1], truth[0, 1] = probability, True
        found.append(choose_thresholds(probabilities, truth, np.ones(200))[1])
    assert 0.2 < found[0] < found[1] < 0.45


def test_every_table_of_tasks_has_the_same_names():
    assert list(TASK_NAMES) == list(TASKS) == list(TRAINING_TASKS)


def test_a_student_takes_its_teacher_s_thresholds_and_label_columns():
    labels = Labels(["a", "b"], "string")
    settings = TaskSettings(thresholds=[0.2, 0.45], label_columns=["a", "b"])
    teacher = SimpleNamespace(labels=labels, scoring_task=TASKS["multilabel"](labels, settings))
    outputs = np.array([[0.3, 0.3], [0.1, 0.48]], np.float32)
    task = MultiLabelTraining.of_model(teacher, outputs)
    verdicts = task.verdicts(outputs, outputs, np.ones(2, int))
    assert [verdicts.label(0), verdicts.label(1)] == [["a"], ["b"]]
    assert task.task_settings(outputs, outputs, np.ones(2, int))["label_columns"] == ["a", "b"]


def test_a_sample_of_the_unlikely_pairs_gives_the_calibration_of_them_all(monkeypatch):
    torch.manual_seed(1)  # With the sample's own seed, the scores would depend on the draws.
    scores = torch.randn(1000, 100)
    truth = (torch.rand_like(scores) < (2 * scores - 6).sigmoid()).numpy()
    expected, _ = platt_scaling(scores, truth, np.ones(1000, np.float32))
    monkeypatch.setattr("scorer.train.calibration.POOLED_PAIRS", 10_000)
    found, _ = platt_scaling(scores, truth, np.ones(1000, np.float32))
    assert found.intercept.numpy() == pytest.approx(expected.intercept.numpy(), abs=0.1)
