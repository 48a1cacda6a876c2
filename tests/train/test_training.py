from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import scorer
from scorer.errors import ScoreError
from scorer.labelled.frames import as_data
from scorer.labelled.splitting import split_rows
from scorer.text.inputs import Inputs
from scorer.train.calibration import temperature_scaling
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.preparation import plan_training
from scorer.train.loop import best_epoch
from scorer.train.networks.additive import additive_scores, plain_scores
from scorer.train.options import TrainOptions
from scorer.train.recipes.recipe import Recipe, load_settings, make_recipe
from scorer.train.training import train, train_checkpoint

TRAIN = ["--text", "text", "--label", "label", "-o", "model.onnx"]
SMALL = {"model": "sequence", "embedding": 8, "hidden": 8, "learning_rate": 0.02}


def sources(table, **options):
    pq.write_table(table, "train.parquet")
    return Sources(data="train.parquet", **{"text": ["text"], "label": "label"} | options)


def fitted(table, settings=(), **options):
    settings = dict(settings)
    if "model" not in settings:
        settings["search"] = False
    dataset = load_dataset(sources(table, **options), make_recipe(settings))
    return train(plan_training(dataset, settings), torch.device("cpu"))


def probabilities(checkpoint, *columns):
    inputs = Inputs(checkpoint.manifest.tokenizer, [pa.array(column) for column in columns])
    return checkpoint.classifier.probabilities(inputs).numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": "adam", "batch_size": 32, "learning_rate": 0.01, "loss": "cross_entropy"},
        {"model": "multihot", "optimizer": "rmsprop", "learning_rate": 0.02},
        SMALL | {"cell": "lstm", "attention": "self", "bidirectional": True, "adversarial": 1},
    ],
)
def test_models_learn_and_a_seed_repeats_them(data, settings):
    table, fresh = (
        data.invent(300, ("good", "bad", "meh")),
        data.invent(90, ("bad", "good", "meh"), 1),
    )
    first, again, other = (
        probabilities(
            fitted(table, settings | {"epochs": 6, "seed": seed}), fresh["text"].to_pylist()
        )
        for seed in (0, 0, 1)
    )
    assert (first.argmax(1) == np.arange(90) % 3).mean() > 0.95
    assert np.array_equal(first, again)
    if settings:  # L-BFGS on every row draws nothing at random.
        assert not np.array_equal(first, other)


def test_hundreds_of_classes():
    rows = [(f"about topic{k} no. {n}", k) for k in range(200) for n in range(4)]
    table = pa.table(dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)))
    found = probabilities(fitted(table), [f"Topic{k}?" for k in range(200)])
    assert found.argmax(1).tolist() == list(range(200))


def test_a_handful_of_rows_is_enough(score):
    Path("in.csv").write_text(
        "text,label\nlove it,1\nlove this,1\nhate it,0\nhate this,0\n,1\nx,\n"
    )
    done = score("train", "in.csv", *TRAIN)
    assert "left out for no text: 1" in done.err
    assert "left out for no label: 1" in done.err
    found = scorer.load("model.onnx").score(["love", "hate"])["prediction"]
    assert (found.to_pylist(), found.type) == ([1, 0], pa.int64())


@pytest.mark.parametrize(
    ("typed", "values", "kind"),
    [
        (["Pos", "pos ", "pos", "pos", "NEG"], ["NEG", "pos"], "string"),
        (pa.array([3, 10], pa.int8()), [3, 10], "int8"),
        ([True, False], [False, True], "bool"),
        ([0.5, 1.0, float("nan")], [0.5, 1.0], "double"),
        (["1", "2"], ["1", "2"], "string"),
        (pa.array(["b", "a"]).dictionary_encode(), ["a", "b"], "string"),
    ],
)
def test_labels_keep_their_values_and_type(data, typed, values, kind):
    column = pa.concat_arrays([pa.array(typed)] * 30)[:60]
    table = data.invent(60).set_column(2, "label", column)
    labels = load_dataset(sources(table), Recipe(task="single")).labels
    assert (labels.array.to_pylist(), labels.type) == (values, kind)


@pytest.mark.parametrize(
    ("typed", "values"),
    [("1 1.0 1.000 2 10", [1, 2, 10]), ("007 7 1.1 1.10", ["007", "1.1", "1.10", "7"])],
)
def test_labels_in_a_csv_are_numbers_only_if_nothing_is_lost(typed, values):
    rows = [f"text {n},{label}" for n, label in enumerate(typed.split() * 5)]
    Path("in.csv").write_text("\n".join(["text,label", *rows]))
    found = load_dataset(Sources(data="in.csv", text=["text"], label="label"), Recipe())
    assert found.labels.values == values


def test_a_folder_for_each_label_serves_train_and_eval(score, data):
    for row in data.invent(60).to_pylist():
        Path("in", row["label"]).mkdir(parents=True, exist_ok=True)
        Path("in", row["label"], f"{row['id']}.txt").write_text(row["text"], "utf-8-sig")
    Path("in/good/.DS_Store").write_bytes(b"\xff")
    Path("in/README").write_text("not a row")
    assert score("train", "in", "-o", "model.onnx", "--json").json["training"]["rows"] == 60
    assert score("eval", "in", "-m", "model.onnx", "--json").json["accuracy"] == 1


def test_validation_words_stay_out_and_no_training_text_is_stored(score, data):
    private = "quentin zabriskie owes marguerite seventeen doubloons"
    extra = pa.table({"id": [0, 0], "text": [private] * 2, "label": ["bad"] * 2})
    pq.write_table(pa.concat_tables([data.invent(80), extra]), "train.parquet")
    Path("held.csv").write_text("text,label\n" + "xylophone superb,good\nxylophone awful,bad\n" * 3)
    report = score("train", "train.parquet", *TRAIN, "--validation", "held.csv", "--json").json
    assert (report["training"]["rows"], report["validation"]["rows"]) == (82, 6)
    for stored in (Path("model.onnx").read_bytes(), Path("model.pt").read_bytes()):
        assert b"superb" in stored
        assert b"xylophone" not in stored
        assert b"zabriskie owes marguerite" not in stored


@pytest.mark.parametrize("options", [{"class_weights": {"bad": 30}}, {"weight": "weight"}])
def test_weights_tip_a_text_that_both_classes_share(options):
    labels = ["good", "good", "bad"] * 40
    table = pa.table({"text": [f"same {n}" for n in range(120)], "label": labels})
    table = table.append_column("weight", pa.array([1, 1, 30] * 40))
    assert probabilities(fitted(table), ["same"]).argmax() == 1
    weighted = fitted(table, options) if "weight" not in options else fitted(table, **options)
    assert probabilities(weighted, ["same"]).argmax() == 0


def test_training_stops_early_on_noise_and_keeps_the_best_epoch(data):
    noise = pa.array(np.random.default_rng(0).choice(["a", "b"], 300))
    settings = SMALL | {"epochs": 90, "batch_size": 16}
    manifest = fitted(data.invent(300).set_column(2, "label", noise), settings).manifest
    history, kept = manifest.training["history"], manifest.training["best_epoch"]
    assert kept + make_recipe(settings).patience <= len(history) < 40
    assert kept == best_epoch(history)
    assert manifest.validation["accuracy"] == pytest.approx(
        history[kept - 1]["validation_accuracy"]
    )


def test_calibration_recovers_the_true_inverse_temperature():
    torch.manual_seed(0)
    scores = torch.randn(20_000, 3)
    classes = torch.multinomial((2.5 * scores).softmax(1), 1)[:, 0].numpy()
    calibration, _ = temperature_scaling(scores, classes, np.ones(20_000, np.float32))
    assert calibration.inverse_temperature == pytest.approx(2.5, rel=0.05)


def test_the_split_is_stratified_and_keeps_groups_whole():
    classes, groups = np.repeat([0, 1, 2], [900, 99, 1]), np.arange(1000) // 3
    training, held = split_rows(classes, groups[:, None], 0.1, 0)
    assert sorted([*training, *held]) == list(range(1000))
    assert np.bincount(classes[held], minlength=3).tolist() == [90, 9, 0]
    assert not set(groups[training]) & set(groups[held])


@pytest.mark.parametrize("tangle", ["topics", "all"])
def test_a_split_of_pairs_shares_neither_text(tangle):
    first, second = np.random.default_rng(0).integers(200, size=(2, 8000))
    classes = (first // 5 == second // 5) if tangle == "topics" else (first + second) % 2
    links = np.stack([first, second + 200], 1)
    training, held = split_rows(classes.astype(int), links, 0.1, 0)
    assert not set(links[training].ravel()) & set(links[held].ravel())
    assert (set(classes[held]), len(held) > 50, len(training) > 3000) == ({0, 1}, True, True)


def test_the_pair_recipe_suits_a_subject_and_body_of_which_one_may_be_blank(data):
    table = data.invent(300)
    texts = table["text"].to_pylist()
    table = table.append_column(
        "subject", pa.array([t if n % 3 else None for n, t in enumerate(texts)])
    )
    table = table.append_column("body", pa.array(["" if n % 3 else t for n, t in enumerate(texts)]))
    checkpoint = fitted(table, load_settings("pair"), text=["subject", "body"])
    found = probabilities(checkpoint, ["superb", "", "awful", ""], ["", "superb", "", "awful"])
    assert found.argmax(1).tolist() == [1, 1, 0, 0]


def test_the_fused_attention_kernel_equals_the_formula():
    torch.manual_seed(0)
    inputs = [(3 * torch.randn(*s)).requires_grad_() for s in ((3, 4, 21), (3, 4, 21), (4,))]
    lengths = torch.tensor([21, 1, 9], dtype=torch.int32)
    inside = torch.arange(21) < lengths[:, None]
    weights = torch.randn(3, 21, 21) * inside[:, None] * inside[:, :, None]
    fused, plain = additive_scores(*inputs, lengths) * weights, plain_scores(*inputs) * weights
    gradients = [torch.autograd.grad(result.sum(), inputs) for result in (fused, plain)]
    torch.testing.assert_close([fused, *gradients[0]], [plain, *gradients[1]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a"] * 200, "at least two classes"), (range(200), "too many"), ([None] * 200, "No row")],
)
def test_labels_that_cannot_be_classes_are_refused(data, labels, message):
    with pytest.raises(ScoreError, match=message):
        fitted(data.invent(200).set_column(2, "label", pa.array(labels)))


def test_only_a_checkpoint_of_ours_is_replaced(score, data):
    pq.write_table(data.invent(40), "in.parquet")
    for _ in range(2):
        score("train", "in.parquet", *TRAIN)
    torch.save({"mine": torch.ones(1)}, "model.pt")
    assert "not one of score's" in score("train", "in.parquet", *TRAIN, code=1).err


def test_a_model_that_learns_nothing_is_called_no_better(data, caplog):
    options = TrainOptions(text=["text"], label=["label"], settings={"search": False})
    table = data.invent(300)
    train_checkpoint(as_data(table), options)
    assert "no better" not in caplog.text
    noise = pa.array(np.random.default_rng(0).choice(["a", "b"], 300, p=[0.85, 0.15]))
    train_checkpoint(as_data(table.set_column(2, "label", noise)), options)
    assert "no better" in caplog.text
