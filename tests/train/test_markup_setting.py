"""With markup=strip, marked-up rows must train and score exactly as their plain texts do."""

import numpy as np
import pyarrow as pa
import pytest

import scorer
from scorer.labelled.fingerprint import training_overlap

STRIP = {"markup": "strip"}
QUICK = {"search": False, "epochs": 1}
LABELS = {
    "single": lambda label: label,
    "multilabel": lambda label: [label, "any"] if label == "good" else [label],
    "regression": lambda label: 0.5 + (label == "good"),
}


def marked_up(text):
    return f'<p class="note">**{text[:2]}<b>{text[2:]}</b>**&nbsp;\x1b[0m</p>'


def with_markup(table):
    columns = table.to_pydict()
    for name in {"text", "title"} & set(columns):
        columns[name] = list(map(marked_up, columns[name]))
    return pa.table(columns)


def outputs(model, table):
    columns = [table[name].combine_chunks() for name in model.manifest.columns]
    return model.scores(columns).probabilities


@pytest.mark.parametrize(
    ("task", "text", "settings"),
    [
        ("single", ["text"], QUICK),
        ("multilabel", ["title", "text"], QUICK | {"columns": "shared"}),
        ("regression", ["title", "text"], {"model": "multihot", "epochs": 1}),
    ],
)
def test_marked_up_rows_train_the_model_that_plain_rows_do(data, task, text, settings):
    rows = data.invent(120).to_pydict()
    rows["title"] = [text[:20].strip() for text in reversed(rows["text"])]
    rows["label"] = list(map(LABELS[task], rows["label"]))
    plain = pa.table(rows)
    options = {"text": text, "label": "label", "task": task}
    expected = scorer.fit(plain, settings=settings, **options)
    found = scorer.fit(with_markup(plain), settings=settings | STRIP, **options)

    np.testing.assert_allclose(outputs(found, with_markup(plain)), outputs(expected, plain), 1e-4)
    assert found.manifest.to_json()["format_version"] == 3
    assert "markup" not in expected.manifest.tokenizer.to_json()


def test_a_row_of_nothing_but_markup_has_no_text(data):
    rows = data.invent(60).to_pydict()
    rows["text"][0] = "<br/> <!-- none -->"
    model = scorer.fit(pa.table(rows), text="text", label="label", settings=QUICK | STRIP)
    assert model.manifest.training["no_text"] == 1
    assert model.scores([pa.array(rows["text"][:2])]).blank.tolist() == [True, False]


def test_training_rows_are_recognized_through_their_markup(trained, data):
    file = scorer.load(trained("markup=strip")).file
    texts = with_markup(data.invent(300))["text"].combine_chunks()
    assert training_overlap(file, [texts]) > 0.9


def test_an_explanation_lists_the_words_that_are_shown(score, trained):
    model = trained("markup=strip")
    found = score("predict", "-m", model, "--explain", "--json", "A <i>su</i>perb **caf&eacute;**")
    expected = score("predict", "-m", model, "--explain", "--json", "A superb café")
    assert found.json[0]["explanation"] == expected.json[0]["explanation"]


def test_a_student_sees_unlabelled_rows_without_their_markup(trained, data):
    texts = data.invent(200, seed=1).select(["text"])
    options = {"text": "text", "teacher": trained()}
    expected = scorer.fit(texts, settings=QUICK, **options)
    found = scorer.fit(with_markup(texts), settings=QUICK | STRIP, **options)
    np.testing.assert_allclose(outputs(found, with_markup(texts)), outputs(expected, texts), 1e-4)


def test_an_audit_judges_the_shown_text_and_returns_the_text_as_it_was(data):
    plain = data.invent(60)
    options = {"text": "text", "label": "label"}
    expected = scorer.audit(plain, settings=QUICK, **options)
    found = scorer.audit(with_markup(plain), settings=QUICK | STRIP, **options)
    assert found.equals(with_markup(expected).cast(found.schema))
