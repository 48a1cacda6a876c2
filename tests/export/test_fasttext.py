"""Imported fastText models, against fastText itself."""

import pickle
import random
import struct
import subprocess
import sys
from pathlib import Path

import fasttext
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.export import fasttext as conversion
from scorer.export.fasttext_file import read_fasttext
from scorer.model import graph
from scorer.model.embedding_bags import without_embedding_bags

NGRAMS = {"minn": 1, "maxn": 4, "wordNgrams": 3, "bucket": 3001}
# Each model's number of labels, its settings for training, and any for quantizing.
MODELS = {
    "two-labels": (2, {"wordNgrams": 2, "bucket": 1009}, None),
    "words-only": (3, {}, None),
    "softmax": (12, NGRAMS | {"minn": 2}, None),
    "hs": (12, NGRAMS | {"loss": "hs"}, None),
    "hs-of-two": (2, {"loss": "hs", "minCount": 3}, None),
    "ova": (3, NGRAMS | {"loss": "ova"}, None),
    "ns": (12, {"loss": "ns", "label": "@"}, None),
    "quantized": (3, NGRAMS, {"dsub": 2}),
    "pruned": (12, NGRAMS | {"loss": "hs"}, {"dsub": 3, "cutoff": 700, "qnorm": True}),
    "quantized-outputs": (260, NGRAMS | {"loss": "ova"}, {"qnorm": True, "qout": True}),
}
ODD_PARTS = [
    *" \t\n\r\v\f\0\u00a0\u3000<>éЗ房👍",
    *["</s>", " </s> ", "__label__", " __label__c1 ", "@c1", " @c1 ", ".i", "w1", " w2 ", "x" * 50],
]


def sentence(chance, label):
    words = [f"w{label}", f"é{label % 5}房", f"n{chance.randrange(400)}"]
    return " ".join(chance.choices(words, k=chance.randint(1, 8)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Train one of `MODELS` with fastText, once, and return its file."""
    folder, chance = tmp_path_factory.mktemp("fasttext"), random.Random(0)

    def train(name):
        path = folder / f"{name}.bin"
        if path.exists():
            return path
        classes, settings, quantizing = MODELS[name]
        labels = [*range(classes), *chance.choices(range(classes), range(1, classes + 1), k=400)]
        prefix = settings.get("label", "__label__")
        lines = [f"{prefix}c{label} {sentence(chance, label)}\n" for label in labels]
        (folder / "rows.txt").write_text("".join(lines), encoding="utf-8")
        # On fewer than 11 threads, fastText leaves part of its matrix uninitialized.
        options = {"dim": 5, "epoch": 3, "lr": 0.5, "thread": 12, "verbose": 0} | settings
        model = fasttext.train_supervised(str(folder / "rows.txt"), **options)
        if quantizing:
            model.quantize(**quantizing)
        model.save_model(str(path))
        return path

    return train


def texts_to_try():
    chance = random.Random(1)
    ordinary = [sentence(chance, label) for label in range(40)]
    odd = ["".join(chance.choices(ODD_PARTS, k=chance.randint(1, 9))) for _ in range(300)]
    long = " ".join(f"w{at % 3} new{at}" for at in range(9000))
    return [*ordinary, *odd, long, "short"]


def fasttext_probabilities(path, texts, names):
    """A label that fastText leaves out has a probability below its threshold of 1e-5."""
    model = fasttext.load_model(str(path))
    rows = []
    for text in texts:
        found = model.f.predict(text.replace("\n", " ") + "\n", -1, 0.0, "strict")
        by_name = {label.removeprefix("__label__"): p for p, label in found}
        rows.append([by_name.get(name, 0) for name in names] if found else None)
    return rows


@pytest.mark.kernels
@pytest.mark.parametrize("name", MODELS)
def test_an_imported_model_gives_fasttext_s_probabilities(original, name):
    manifest = scorer.export_model(original(name), "m.onnx")
    has_sigmoids = MODELS[name][1].get("loss") in ("ova", "ns")
    assert (manifest.task == "multilabel", manifest.format_version) == (has_sigmoids, 3)
    texts, names = texts_to_try(), manifest.labels.names
    table = scorer.load("m.onnx").score(texts, probabilities=True)
    found = zip(*(table[f"prob_{name}"].to_pylist() for name in names), strict=True)
    expected = fasttext_probabilities(original(name), texts, names)
    # fastText's sigmoid is a table with steps of 1/32, whose slope is at most a quarter.
    tolerance = 1 / 128 + 2e-5 if has_sigmoids else 1e-4
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        if theirs is None or not text.strip(" \t\n\r\v\f\0"):
            assert ours[0] is None, text
        else:
            assert ours == pytest.approx(theirs, abs=tolerance), text[:100]


def test_the_matrices_are_multiplied_only_if_that_makes_them_smaller(original):
    for name, columns in {"two-labels": 1, "ova": 3, "softmax": 5}.items():
        size = scorer.export_model(original(name), "m.onnx").tokenizer.streams[0].encoder.size
        table = scorer.model.file.stored_weights(scorer.load("m.onnx").file, "table")
        assert len(table) == 4 * size * columns


def test_a_large_table_is_read_in_place_with_the_same_results(original, monkeypatch):
    scorer.export_model(original("softmax"), "m.onnx")
    expected = scorer.load("m.onnx").score(texts_to_try(), probabilities=True)
    monkeypatch.setattr(graph, "LARGE_TABLE_BYTES", 0)
    content = Path("m.onnx").read_bytes()
    rest, [bag] = without_embedding_bags(content)
    assert len(rest) < 2000 and np.shares_memory(bag.table, np.frombuffer(content, "u1"))
    model = scorer.load("m.onnx")
    table = np.frombuffer(scorer.model.file.stored_weights(model.file, "table"), "u1")
    assert table.ctypes.data % 64 == 0
    assert model.score(texts_to_try(), probabilities=True) == expected
    assert pickle.loads(pickle.dumps(model)).score(texts_to_try(), probabilities=True) == expected


def test_version_11_has_no_character_ngrams(original):
    content = bytearray(original("softmax").read_bytes())
    struct.pack_into("<i", content, 4, 11)
    Path("old.bin").write_bytes(content)
    names = scorer.export_model("old.bin", "m.onnx").labels.names
    [expected] = fasttext_probabilities("old.bin", ["w1 unknown"], names)
    [row] = scorer.load("m.onnx").score(["w1 unknown"], probabilities=True).to_pylist()
    assert [row[f"prob_{name}"] for name in names] == pytest.approx(expected, abs=1e-4)


def test_importing_needs_neither_fasttext_nor_pytorch(original):
    script = (
        "import sys; sys.modules.update(torch=None, fasttext=None, onnxscript=None, onnx_ir=None); "
        f"import scorer; scorer.export_model({str(original('pruned'))!r}, 'm.onnx'); "
        "print(scorer.load('m.onnx').score(['w11 w11'])['prediction'][0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("c")


def test_every_command_takes_an_imported_model(original, score):
    score("export", original("words-only"), "-o", "ft.onnx", "--text", "body")
    score("export", original("ova"), "-o", "tags.onnx", "--labels", "c0=x,c1=y,c2=z")
    chance, labels = random.Random(2), [0, 1, 2] * 40
    rows = {"body": [sentence(chance, k) for k in labels], "label": [f"c{k}" for k in labels]}
    pq.write_table(pa.table(rows), "in.parquet")
    predictions = scorer.load("ft.onnx").score(rows["body"])["prediction"].to_pylist()
    accuracy = np.mean(np.equal(predictions, rows["label"]))
    report = score("eval", "in.parquet", "-m", "ft.onnx", "--html", "r.html", "--json").json
    assert report["accuracy"] == pytest.approx(accuracy)
    assert "words (last bar" in Path("r.html").read_text(encoding="utf-8")
    assert "w1" in score("predict", "w1 n3", "-m", "ft.onnx", "--explain").out
    assert "fasttext" in score("info", "ft.onnx").out
    assert "no word vectors" in score("embeddings", "ft.onnx", "--word", "w1", code=1).err

    several = ["-m", "ft.onnx", "-m", "tags.onnx", "--text", "body"]
    score("run", "in.parquet", *several, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["ft_prediction"].to_pylist() == predictions
    student = ["--text", "body", "--teacher", "ft.onnx", "--set", "search=false"]
    score("train", "in.parquet", *student, "-o", "student.onnx")
    cascade = scorer.load("student.onnx", escalate="ft.onnx", below=1)
    assert cascade.score(rows["body"])["prediction"].to_pylist() == predictions


def test_only_the_built_in_model_s_unreadable_rows_are_blamed_on_their_language(original, score):
    # Without `</s>`, fastText has no row to average for a text of unknown words.
    Path("m.bin").write_bytes(original("words-only").read_bytes().replace(b"</s>\0", b"<xs>\0"))
    scorer.export_model("m.bin", "m.onnx")
    Path("some.csv").write_text("text\nw1\nзззз\ngood\n", encoding="utf-8")
    Path("none.csv").write_text("text\nзззз\n", encoding="utf-8")
    summary = score("run", "some.csv", "-m", "m.onnx", "-m", "sentiment").out
    assert "[m] Too few words that the model knows, so no prediction: 2" in summary
    assert "[sentiment] Not English" in summary
    assert "knows too few" in score("run", "none.csv", "-m", "m.onnx", code=1).err


def test_renaming_cannot_swap_labels_that_are_ordered_by_frequency(score):
    for name, good_rows in (("sorted.bin", 20), ("unsorted.bin", 40)):
        Path("rows.txt").write_text("__label__10 good\n" * good_rows + "__label__9 bad\n" * 30)
        model = fasttext.train_supervised("rows.txt", dim=4, epoch=20, lr=1, thread=12, verbose=0)
        model.save_model(name)

    def predictions(name, labels):
        scorer.export_model(name, "m.onnx", labels=labels)
        return scorer.load("m.onnx").score(["bad", "good"])["prediction"].to_pylist()

    assert predictions("sorted.bin", ["<=50K", ">50K"]) == ["<=50K", ">50K"]
    assert predictions("sorted.bin", {10: "pos", 9: "neg"}) == ["neg", "pos"]
    assert predictions("unsorted.bin", ["9=neg", "__label__10=pos"]) == ["neg", "pos"]
    assert predictions("unsorted.bin", "9=neg") == ["neg", "10"]
    for labels in ("neg,pos", "9=neg,pos", "9=neg,9=pos", "8=neg", "9=10", "9="):
        refusal = score("export", "unsorted.bin", "-o", "m.onnx", "--labels", labels, code=2)
        assert "--labels" in refusal.err


@pytest.mark.parametrize("name", ["two-labels", "softmax", "pruned", "ova"])
def test_the_graph_stays_on_cuda(original, cuda_placement, name):
    scorer.export_model(original(name), "m.onnx")
    done = subprocess.run([*cuda_placement, "m.onnx"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_cannot_be_imported_gets_one_sentence(original, score, monkeypatch):
    content = original("softmax").read_bytes()
    skipgram, newer = bytearray(content), bytearray(content)
    struct.pack_into("<i", skipgram, 36, 2)
    struct.pack_into("<i", newer, 4, 13)
    monkeypatch.setattr(conversion, "MAX_FILE_BYTES", 10_000)
    for name, (data, cause) in {
        "skipgram.bin": (skipgram, "word vectors"),
        "words.vec": (b"2 2\na 0.1 0.2\nb 0.3 0.4\n", "word vectors"),
        "newer.bin": (newer, "version 13"),
        "cut.bin": (content[:-1], "cut short"),
        "page.ftz": (b"<html>", "does not start as"),
        "empty.bin": (b"", "does not start as"),
        "large.bin": (content, "at most 2"),
    }.items():
        Path(name).write_bytes(data)
        [message] = score("export", name, "-o", "m.onnx", code=1).err.splitlines()
        assert name in message and cause in message
    assert "--precision" in score("export", name, "-o", "m.onnx", "--precision=int8", code=2).err
    assert "score export" in score("predict", "a", "-m", name, code=1).err
    assert not Path("m.onnx").exists()


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["hs", "pruned", "quantized-outputs"])
def test_a_damaged_file_is_refused_or_gives_a_usable_encoder(original, name):
    whole, chance, refused = original(name).read_bytes(), random.Random(3), 0
    # Sizes are stored in the header, and just before each matrix and quantizer.
    sizes = [at for at in range(len(whole) - 8) if whole[at : at + 4] == struct.pack("<i", 5)]
    for _ in range(150):
        content = bytearray(whole)
        near_a_size = chance.choice(sizes) + chance.randint(-12, 12)
        at = chance.choice([chance.randrange(100), near_a_size, chance.randrange(len(whole))])
        values = [-1, 0, 1, 2**31 - 1, -(2**31), chance.randrange(2**16)]
        content[at : at + 4] = struct.pack("<i", chance.choice(values))
        Path("bad.bin").write_bytes(content[: chance.choice([at, None, None, None])])
        try:
            with Path("bad.bin").open("rb") as file:
                _, manifest = conversion.convert(read_fasttext(file, "bad.bin"), "bad.bin", [], [])
        except scorer.ScoreError:
            refused += 1
            continue
        encoder = manifest.tokenizer.streams[0].encoder
        assert encoder.encode(pa.array(["w1 é2房 unknown"]), 100).ids.max(initial=0) < encoder.size
    assert 30 < refused < 150
