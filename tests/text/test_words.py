import json
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.text import words as module
from scorer.text.sentences import Windows
from scorer.text.urls import URL, without_urls
from scorer.text.words import WordEncoder
from scorer.train.data.vocabulary import build_words
from scorer.train.recipes.recipe import make_recipe

pytestmark = pytest.mark.kernels

TRAINING = "The dogs ran. It isn't well-known, running in 1999 is fun! See http://x.org/a now."


def encoder_for(**settings):
    recipe = make_recipe({"model": "sequence", "min_count": 1, **settings})
    built = build_words(pa.array([TRAINING] * 3), recipe, 0)
    return WordEncoder.from_json(json.loads(json.dumps(built.to_json())))


def read(encoder, text, max_length=99):
    encoded = encoder.encode(pa.array(["the", text, None]), max_length)
    names = ["_", *encoder.words, "?"]
    return " ".join(names[at] for at in encoded.ids[encoded.offsets[1] : encoded.offsets[2]])


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "The cats isn’t fun!", "the ? isn't fun !"),
        ({"unknown": "drop"}, "The cats ran", "the ran"),
        ({"unknown": "drop"}, "cats", "_"),
        ({"punctuation": "split"}, "“It” isn't well-known; no", "it isn't well known ?"),
        (
            {"punctuation": "delete", "kept_punctuation": "."},
            "Isn't well-known.",
            "isnt wellknown .",
        ),
        ({"letters_only": True}, "fun 1999 b2b dogs's ! 👍 cats", "fun dogs ?"),
        ({"remove_urls": True}, "see HTTPS://y.com/the?a=1 www.z.io now", "see now"),
        ({"stem": True}, "dogs dog runs running cats", "dog dog run run ?"),
        ({"model": "multihot"}, "fun the fun the", "fun the"),
        ({"vocabulary_size": 4}, "the fun/.", "? ? / ."),
        ({"min_count": 4}, "the fun.", "? ? ."),
        (
            {"sentences": 2, "sentence_length": 2},
            "The dogs ran! It is fun! See now.",
            "the dogs it is",
        ),
    ],
)
def test_text_options_survive_storage(settings, text, expected):
    assert read(encoder_for(**settings), text) == expected


@pytest.mark.parametrize(("end", "expected"), [("end", "the dogs"), ("start", "ran now")])
def test_either_end_can_be_truncated(end, expected):
    encoder = encoder_for(truncate=end)
    assert read(encoder, "the dogs ran now", 2) == expected
    encoded = encoder.encode(pa.array(["the dogs", "the dogs ran"]), 2)
    assert (encoded.cut.tolist(), encoded.words.tolist()) == ([False, True], [2, 3])


def test_text_that_the_rules_empty_is_not_blank():
    encoder = encoder_for(punctuation="delete", remove_urls=True, sentences=1)
    encoded = encoder.encode(pa.array(["!!!", "http://a.b", " \u00a0", None]), 9)
    assert encoded.blank.tolist() == [False, False, True, True]


def test_only_new_words_are_stemmed_and_their_cache_is_bounded(monkeypatch):
    encoder, stemmed = encoder_for(stem=True), []
    real = module._stemmer()
    spy = type("Spy", (), {"stem": lambda _, word: stemmed.append(word) or real.stem(word)})
    monkeypatch.setattr(module, "_stemmer", spy)
    monkeypatch.setattr(module, "CACHE_WORDS", 5)
    assert read(encoder, "dogs running runs runs") == read(encoder, "dogs running runs runs")
    assert stemmed == ["runs"]
    read(encoder, "a b c d e f g h i j k l")
    assert len(encoder._resolved) <= 5


@given(
    st.lists(
        st.lists(
            st.sampled_from(["http", "HTTPS", "://", "wW", "w.", " ", "\n", "h", "é", "\x1a"])
        ).map("".join)
    )
)
def test_the_link_remover_equals_its_pattern(texts):
    expected = [re.sub(URL, " ", text) for text in texts]
    assert without_urls(pa.array([*texts, None], pa.string())).to_pylist() == [*expected, ""]


@given(
    st.lists(
        st.sampled_from(
            ["Dr", "no", "end", "A", "12", "The", ".", ". ", '." ', "? ", " ", "\n", "..", "-"]
        ),
        max_size=30,
    )
)
def test_sentences_are_those_of_plain_punkt(parts):
    from nltk.tokenize.punkt import PunktSentenceTokenizer

    text, windows = "".join(parts), Windows(99, 9, ["dr"], [["no", "end"]], ["the"], {"the": 32})
    expected = PunktSentenceTokenizer(windows.parameters).tokenize(text)
    assert windows.sentences(pa.array([text]))[0].to_pylist() == expected
