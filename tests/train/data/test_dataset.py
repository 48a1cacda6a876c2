import random

import pyarrow as pa
import pytest

from scorer.labelled.frames import as_data
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.recipes.recipe import Recipe

CHANCE = random.Random(0)
TEXTS = [" ".join("".join(CHANCE.choices("abcdefg", k=5)) for _ in range(4)) for _ in range(300)]
LABELS = ["x", "y"] * 150


def loaded(columns, validation=None, **settings):
    sources = Sources(
        data=as_data(columns),
        text=[name for name in columns if name.startswith("text")],
        label="label",
        validation=validation and as_data(validation),
        group="user" if "user" in columns else None,
    )
    return load_dataset(sources, Recipe(**settings))


def texts_of(rows, column=0):
    return rows.plain_texts()[column].cast(pa.string()).to_pylist()


def assert_apart(dataset, key):
    for training, validation in dataset.splits:
        assert len(validation)
        assert not set(map(key, texts_of(training))) & set(map(key, texts_of(validation)))


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize(
    "copy",
    [
        str.upper,
        lambda text: text.replace(" ", "\u00a0 \n"),
        lambda text: f"\u200d\u201c{text}!\u201d",
        lambda text: " ".join(reversed(text.split())),
    ],
)
def test_copies_stay_on_one_side(copy, refit):
    originals = {copy(text): text for text in TEXTS}
    dataset = loaded({"text": [*TEXTS, *originals], "label": LABELS * 2}, refit=refit)
    assert_apart(dataset, lambda text: originals.get(text, text))


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("users", [900, 40, 3])
@pytest.mark.parametrize("copies", ["all", "one common text"])
def test_neither_a_group_nor_a_text_is_on_both_sides(copies, users, refit):
    chance = random.Random(1)
    texts = TEXTS * 3 if copies == "all" else [*TEXTS, *["thanks"] * 100]
    user_of_row = [chance.randrange(users) for _ in texts]
    # The marks tell each row's user, and do not keep texts from being copies.
    marked = [text + "." * user for text, user in zip(texts, user_of_row, strict=True)]
    columns = {"text": marked, "label": (LABELS * 3)[: len(texts)], "user": user_of_row}
    dataset = loaded(columns, refit=refit)
    assert_apart(dataset, lambda text: text.rstrip("."))
    assert_apart(dataset, lambda text: text.count("."))
    assert len(dataset.everything) == len(texts)


def test_validation_rows_that_are_trained_on_are_left_out(caplog):
    validation = {"text": [text.title() for text in TEXTS[150:]], "label": LABELS[150:]}
    [split] = loaded({"text": TEXTS[:200], "label": LABELS[:200]}, validation).splits
    assert (len(split.training), texts_of(split.validation)) == (200, validation["text"][50:])
    assert "50 of 150 rows are also in the training data" in caplog.text


def test_a_validation_file_of_training_rows_gives_way_to_a_split(caplog):
    columns = {"text": TEXTS, "label": LABELS}
    assert_apart(loaded(columns, columns), str)
    assert "a split of the training rows is used" in caplog.text


def test_validation_pairs_that_share_one_text_are_kept_and_counted(caplog):
    training = {"text1": TEXTS[:100], "text2": TEXTS[100:200], "label": LABELS[:100]}
    validation = training | {"text2": [*TEXTS[100:110], *TEXTS[210:]]}
    assert len(loaded(training, validation).splits[0].validation) == 90
    assert "in 90 rows, one of the texts is also in the training data" in caplog.text


@pytest.mark.parametrize("labels", [("x", "y"), (["x"], ["x", "y"]), (0.5, 2.0)])
def test_texts_with_conflicting_labels_are_counted(labels, caplog):
    first, second = labels
    texts = [*TEXTS, *(text.upper() for text in TEXTS[:7]), *TEXTS[:9], TEXTS[10] + "?"]
    later = [second, first] * 3 + [second] + [first, second] * 4 + [first, second]
    loaded({"text": texts, "label": [first, second] * 150 + later})
    assert "conflicting labels in different rows: 7." in caplog.text
