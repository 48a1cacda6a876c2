"""The cnn recipe. Its graphs are in export/test_tracing.py, and its tasks in test_matrix.py."""

import random
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import scorer
from scorer.compute.arrays import from_strings
from scorer.labelled.frames import as_data
from scorer.model.labels import Labels
from scorer.text.inputs import Inputs
from scorer.train import search
from scorer.train.blending import choose_balance
from scorer.train.data import word_sources
from scorer.train.options import TrainOptions
from scorer.train.tasks.single import SingleLabelTraining
from scorer.train.training import train_checkpoint

# No row has the last word of either list.
PRAISE, BLAME = ["fine", "nice", "superb", "lovely"], ["poor", "dull", "awful", "ghastly"]
FILLER = ["it", "was", "the", "film", "plot", "and", "so", "very"]
ONLY_WORDS = {"search": False, "max_phrase": 1}  # With these the n-grams cannot learn negation.
SMALL = ONLY_WORDS | {
    "filters": 16,
    "learning_rate": 0.03,
    "batch_size": 16,
    "epochs": 8,
    "dropout": 0.0,
}


def reviews(count, seed):
    """A `not` turns the opinion around."""
    chance, texts, labels = random.Random(seed), [], []
    for _ in range(count):
        is_praise, is_negated = chance.random() < 0.5, chance.random() < 0.4
        opinion = ["not"] * is_negated + [chance.choice((PRAISE if is_praise else BLAME)[:3])]
        texts.append(" ".join(chance.choices(FILLER, k=4) + opinion + chance.choices(FILLER, k=2)))
        labels.append("pos" if is_praise != is_negated else "neg")
    return pa.table({"text": texts, "label": labels})


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnn")
    words = [*FILLER, "not", *PRAISE, *BLAME]
    vectors = np.random.default_rng(0).normal(size=(len(words), 6))
    vectors[-8:] = np.repeat(vectors[-2:], 4, axis=0)  # Words of one opinion share a vector.
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, vectors, strict=True)]
    (folder / "vectors.txt").write_text("\n".join(lines))
    scorer.fit(
        reviews(600, 0),
        folder / "model.onnx",
        text="text",
        label="label",
        recipe="cnn",
        vectors=folder / "vectors.txt",
        settings=SMALL | {"excerpt": 80, "refit": False, "validation_share": 0.3},
    )
    return folder / "model.onnx"


def test_it_reads_negation_of_words_that_no_row_has(model_file):
    texts = [
        f"it was {words} and so" for words in ("lovely", "not lovely", "ghastly", "not ghastly")
    ]
    predictions = scorer.load(model_file).score(texts)["prediction"].to_pylist()
    assert predictions == ["pos", "neg", "neg", "pos"]


def test_the_file_records_the_balance_and_needs_format_3(model_file, score):
    facts = score("info", model_file, "--json").json
    assert (facts["recipe"]["model"], facts["recipe"]["base"]) == ("cnn", "")
    assert facts["training"]["network_share"] > 0.3
    assert facts["validation"]["accuracy"] > 0.95 > facts["training"]["ngrams_accuracy"]
    assert scorer.load(model_file).manifest.format_version == 3


def test_the_network_reads_the_ends_of_a_long_text_which_is_not_called_cut(model_file):
    inputs = Inputs(scorer.load(model_file).manifest.tokenizer, [from_strings(["so " * 500])])
    assert 20 < inputs.embedded.words[0] < 30 and inputs.words[0] == 500
    assert not inputs.cut.any()


def test_a_batch_holds_few_rows_that_have_very_many_ngrams(model_file):
    tokenizer = scorer.load(model_file).manifest.tokenizer
    inputs = Inputs(tokenizer, [reviews(50, 1)["text"].chunk(0)])
    inputs.lengths[0][:5] = 10**4
    batches = list(inputs.batches(np.arange(50), 500))
    assert sorted(np.concatenate(batches)) == list(range(50))
    assert max(len(rows) * inputs.lengths[0][rows].max() for rows in batches) < 2 * 10**4


def test_the_commands_that_inspect_a_model_work_or_refuse(model_file, score):
    explained = score("predict", "it was not awful", "-m", model_file, "--explain", "--json").json
    assert '"word": "not"' in str(explained).replace("'", '"')
    assert "no word vectors to show" in score("embeddings", model_file, "--word=fine", code=1).err
    pq.write_table(reviews(50, 1), "rows.parquet")
    assert score("eval", "rows.parquet", "-m", model_file, "--json").json["accuracy"] == 1
    audit = ["audit", "rows.parquet", "--text=text", "--label=label", "-o", "audit.csv"]
    assert "cannot use a cnn" in score(*audit, "--set=model=cnn", code=2).err


def test_a_model_without_vectors_is_refused_and_an_idle_base_is_named(score):
    pq.write_table(reviews(50, 1), "rows.parquet")
    Path("other.txt").write_text("unrelated 1 2 3\n")
    train = ["train", "rows.parquet", "--text=text", "--label=label", "-o", "model.onnx"]
    assert "needs word vectors" in score(*train, "--set=model=cnn", code=2).err
    done = score(*train, "--recipe=cnn", "--set=base=x", "--vectors=other.txt", code=1)
    assert "'base' does nothing with --vectors" in done.err
    assert "a vector for none of the training words" in done.err


@pytest.mark.parametrize(("ngram_signal", "network_signal"), [(1, 0), (0, 1), (1, 1)])
def test_the_balance_follows_what_each_part_knows(ngram_signal, network_signal):
    chance = np.random.default_rng(0)
    targets, weights = chance.integers(0, 3, 2000), np.ones(2000, np.float32)
    task = SingleLabelTraining(Labels(["a", "b", "c"], "string"))

    def scores(signal, scale):
        noisy = signal * np.eye(3)[targets] + chance.normal(size=(2000, 3))
        return torch.from_numpy(scale * noisy).float()

    parts = scores(ngram_signal, 0.2), scores(network_signal, 5)
    _, balance = choose_balance(task, *parts, targets, weights)
    of_ngrams, of_network = 0.2 * balance[0], 5 * balance[1]
    expected = network_signal / (ngram_signal + network_signal)
    assert of_network / (of_ngrams + of_network) == pytest.approx(expected, abs=0.1)


def test_an_encoder_embeds_an_emoji_by_its_name(monkeypatch):
    monkeypatch.setattr(word_sources, "_entries", lambda encoder: ["word"])
    monkeypatch.setattr(word_sources, "embed_texts", lambda _, texts, device: texts.to_pylist())
    entries, embed = word_sources.from_encoder(None, "cpu")
    assert {"word", "👍", "didn't"} < set(entries)
    assert embed(from_strings(["👍", "word", "!"])) == ["thumbs up sign", "word", "!"]


def small_cnn(vectors, **settings):
    settings = {"filters": 4, "epochs": 1} | settings
    columns = {"text": "text", "label": "label"}
    return columns | {"recipe": "cnn", "vectors": vectors, "settings": settings}


def test_both_parts_are_validated_on_all_rows_when_the_search_takes_a_sample(
    model_file, monkeypatch
):
    monkeypatch.setattr(search, "SEARCH_ROWS", 500)
    keywords = small_cnn(model_file.with_name("vectors.txt"), validation_share=0.6, max_phrase=1)
    options = TrainOptions.from_keywords(keywords)
    checkpoint, _ = train_checkpoint(as_data(reviews(1000, 0)), options)
    assert checkpoint.manifest.validation["rows"] > 500


def test_a_model_is_as_private_as_its_word_vectors(model_file):
    with zipfile.ZipFile("private.zip", "w") as archive:
        archive.write(model_file.with_name("vectors.txt"), "vectors.txt")
    Path("private.zip").chmod(0o600)
    keywords = small_cnn("private.zip:vectors.txt", search=False, refit=False)
    scorer.fit(reviews(60, 0), "m.onnx", **keywords)
    assert [Path(name).stat().st_mode & 0o777 for name in ("m.onnx", "m.pt")] == [0o600] * 2


def test_texts_without_a_common_word_do_not_blame_the_vectors(model_file):
    keywords = small_cnn(model_file.with_name("vectors.txt"), min_count=500)
    with pytest.raises(scorer.ScoreError, match="lower min_count"):
        scorer.fit(reviews(60, 0), **keywords)
