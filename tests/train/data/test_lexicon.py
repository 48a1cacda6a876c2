import numpy as np
import pyarrow as pa
import pytest
import torch

from scorer.labelled.frames import Frame
from scorer.text.inputs import Inputs
from scorer.train import training
from scorer.train.checkpoint import load_checkpoint, save_checkpoint
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.lexicon import build_lexicon
from scorer.train.data.preparation import plan_training
from scorer.train.data.vocabulary import Corpus
from scorer.train.recipes.recipe import make_recipe

# The rows have only the first two words of each class.
WORDS = {
    "animal": ["cat", "dog", "goat"],
    "colour": ["red", "green", "ochre"],
    "tool": ["hammer", "drill", "lathe"],
}
UNSEEN = [words[2] for words in WORDS.values()]
TEXTS = [f"{word} {n}" for words in WORDS.values() for word in words[:2] for n in range(10)]
LABELS = np.repeat(list(WORDS), 20)


def embed(words):
    rows = [[word in kind for kind in WORDS.values()] for word in words.to_pylist()]
    return np.array(rows, np.float32)


def lexicon_of(entries):
    return build_lexicon(Corpus(pa.array(TEXTS), 1), entries, embed)


def trained(lexicon, columns=1, **settings):
    names = [f"text{k}" for k in range(columns)]
    table = Frame(pa.table(dict.fromkeys(names, TEXTS) | {"label": LABELS}))
    settings |= {"search": False, "columns": "shared"}
    data = load_dataset(Sources(data=table, text=names, label=["label"]), make_recipe(settings))
    return training.train(plan_training(data, settings, lexicon=lexicon), torch.device("cpu"))


def test_only_whole_words_in_the_alphabet_of_the_texts_are_added():
    entries = ["[CLS]", "##ing", "Goat", "goat", "12", "коза", "quiz", "lathe", ""]
    assert lexicon_of(entries).public_words == ["goat", "lathe"]


def test_texts_without_a_repeated_word_have_no_lexicon():
    assert build_lexicon(Corpus(pa.array(["cat", "dog"]), 1), UNSEEN, embed) is None


@pytest.mark.parametrize("columns", [1, 2])
def test_a_word_that_no_row_has_is_known_by_its_like(tmp_path, columns):
    save_checkpoint(trained(lexicon_of(UNSEEN), columns), tmp_path / "model.pt")
    manifest, classifier = load_checkpoint(tmp_path / "model.pt")
    found = classifier.probabilities(Inputs(manifest.tokenizer, [pa.array(UNSEEN)] * columns))
    assert found.diagonal().min() > 0.8


def test_the_added_words_keep_within_the_vocabulary_size():
    manifest, _ = trained(lexicon_of(UNSEEN), vocabulary_size=12)
    assert manifest.tokenizer.streams[0].encoder.size == 12
