from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scorer
from scorer.model.scorers import Cascade, OneModel
from scorer.text.language import SAMPLED_WORDS, Language
from scorer.text.tokens import split

pytestmark = pytest.mark.kernels

UNREADABLE = [
    "这家酒店的房间非常安静。",
    "Фильм был очень скучным.",
    "La habitación estaba muy sucia y no volveremos.",
    "Das Essen war leider kalt.",
    "Nous avons passé une très bonne soirée.",
    "2007-01-02",
    "Mon, 3 May 2004 10:30 GMT",
    "12.5",
    "$ 1,200",
    "ORDER-1999",
    "550e8400-e29b-41d4-a716-446655440000",
    " https://example.com/great/wonderful-film\n",
    "www.great.com",
    "love@example.com",
    "?!",
    "10/10/2020",
    "12/25",
    "很好:)",
]
READABLE = [
    "Bad.",
    "ok",
    "Great!!!",
    "5 stars",
    "👍",
    "👎🏽",
    "10/10",
    " 4.5 / 5!!. ",
    ":-(",
    "<p>:/</p>",
    "Loved it 😍😍😍😍😍😍😍😍 ❤️❤️",
    "The crème brûlée was wonderful.",
    "Terrible service, see https://example.com/x1",
    "The qzxv was awful. " * 2000,
]


def test_the_built_in_model_answers_only_what_it_can_read(sentiment):
    scores = sentiment.scores([pa.array([*UNREADABLE, *READABLE, " "])])
    expected = [True] * len(UNREADABLE) + [False] * (len(READABLE) + 1)
    assert scores.unreadable.tolist() == expected
    assert not scores.blank[:-1].any()
    assert not scores.probabilities[scores.unreadable].any()
    for row in sentiment.score(UNREADABLE, probabilities=True).to_pylist():
        assert set(row.values()) == {None}
    assert sentiment.manifest.to_json()["format_version"] == 3


@pytest.mark.parametrize("verdict", ["", "123456789", "a b", "ok!", "ok.", "é"])
def test_a_verdict_that_no_text_could_match_is_refused(verdict):
    stored = Language(np.zeros(1, np.int8), [verdict]).to_json()
    with pytest.raises(ValueError, match="verdicts"):
        Language.from_json(stored, 0)


def test_a_cascade_sends_unreadable_rows_to_the_second_model(trained):
    second = trained()
    first = scorer.load().file
    theirs = scorer.load(second).file
    theirs = replace(theirs, manifest=replace(theirs.manifest, labels=first.manifest.labels))
    cascade = scorer.Model(Cascade(first, OneModel(theirs), 0.0))
    rows = cascade.score(["A wonderful film.", UNREADABLE[0]]).to_pydict()
    assert rows["answered_by"] == ["sentiment", "model.onnx"]
    assert None not in rows["confidence"]


@given(st.lists(st.sampled_from(["the", "film", "de", "que", "zzqq", "7", ",", "ok", "中"])))
def test_the_compiled_rule_equals_the_plain_one(sentiment, words):
    encoder = sentiment.manifest.tokenizer.streams[0].encoder
    texts = pa.array([", " + " ".join(words) + " ,"])
    evidence = encoder.language.evidence.astype(int)
    ids = encoder.index.find(split(texts, encoder.characters).keys)
    known = ids[ids > 0]
    mean = np.mean(evidence[list(dict.fromkeys(known))[:SAMPLED_WORDS]])
    total = mean * len(known) + evidence[0] * (len(ids) - len(known))
    assert encoder.encode(texts, 999).unreadable.tolist() == [total < 1e-9]
