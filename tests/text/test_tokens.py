import re
import unicodedata
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.text import ngrams
from scorer.text.characters import LETTER, MARK, SPACE, current_characters, fold, kind_of
from scorer.text.encoded import Encoded
from scorer.text.folding import MAX_BYTES
from scorer.text.index import Index
from scorer.text.ngrams import NgramEncoder, character_ngram_keys, word_ngram_keys
from scorer.text.tokens import SHARED_BYTES, SharedTokens, split

pytestmark = pytest.mark.kernels

TRICKY = "aAb'’ \u00a0\n\u0301\u0323\u0345ßİﷺ酒がｶﾞ한👍🏽\u200d\ufe0f.ก้-1"
TEXTS = st.lists(st.one_of(st.none(), st.text(max_size=25), st.text(TRICKY, max_size=25)))


def plain_tokens(text):
    folded = unicodedata.normalize("NFD", "".join(map(fold, text or "")))
    kinds = {LETTER: "w", MARK: "m", SPACE: " "}
    shape = "".join(c if c == "'" else kinds.get(kind_of(c), "s") for c in folded)
    return [folded[slice(*m.span())] for m in re.finditer(r"w[wm]*('w[wm]*)*|[s']m*", shape)]


def scrambled(character):
    return (ord(character) + 2**21) * 0x9E3779B97F4A7C15 % 2**64


def plain_key(token):
    key = 0
    for character in token:
        key = (key << 1 | key >> 63) % 2**64 ^ scrambled(character)
    return key


def plain_runs(items, factor, longest):
    items, keys = [0xD6E8FEB86659FD93, *items, 0xD6E8FEB86659FD93], []
    for size in range(2, longest + 1):
        for start in range(len(items) - size + 1):
            run = items[start : start + size]
            keys.append(sum(x * factor**k for k, x in enumerate(reversed(run))) % 2**64)
    return keys


def plain_phrases(words, longest):
    return plain_runs(map(plain_key, words), 0xFF51AFD7ED558CCD, longest) if words else []


def plain_pieces(word, longest):
    return plain_runs(map(scrambled, word), 0xC4CEB9FE1A85EC53, longest) * (1 < len(word) <= 40)


def words_of(texts):
    tokens = split(texts, current_characters())
    bounds = zip(tokens.offsets, tokens.offsets[1:], strict=False)
    return [[tokens.spell(at) for at in range(start, stop)] for start, stop in bounds]


@given(TEXTS, st.sampled_from([pa.string(), pa.large_string()]))
def test_compiled_tokenizer_equals_the_plain_one(texts, kind):
    array, expected = pa.array(["skipped", *texts], kind)[1:], list(map(plain_tokens, texts))
    assert words_of(array) == expected
    keys = [plain_key(word) for words in expected for word in words]
    assert split(array, current_characters()).keys.tolist() == keys


def test_every_code_point_is_tokenized_as_the_plain_one_says():
    points = [p for p in range(0x30000) if not 0xD800 <= p < 0xE000] + [0xE0001, 0x10FFFF]
    texts = ["".join(f"a{chr(p)}b" for p in points[at : at + 999]) for at in range(0, 200_000, 999)]
    expected = [plain_key(word) for text in texts for word in plain_tokens(text)]
    assert split(pa.array(texts), current_characters()).keys.tolist() == expected


@given(st.lists(st.binary(max_size=12)))
def test_invalid_bytes_read_as_spaces(texts):
    expected = [plain_tokens(text.decode(errors="replace")) for text in texts]
    assert words_of(pa.array(texts, pa.binary())) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Isn’t it “GREAT”?", 'isn\'t it " great " ?'),
        ("'quoted' rock'n'roll", "' quoted ' rock'n'roll"),
        ("no\u00a0break\u200bspace soft\u00adhyphen \ufeffmark", "no break space softhyphen mark"),
        ("Straße ΟΔΟΣ οδος İyi", "strasse οδοσ οδοσ iyi"),
        ("ＦＵＬＬ ﬁne ½", "full fine 1 ⁄ 2"),
        ("房间good很好。", "房 间 good 很 好 。"),
        ("ｶﾞラスです", "ガ ラ ス で す"),
        ("nice👍🏽❤️", "nice 👍 🏽 ❤"),
        ("हिन्दी भाषा 한국어", "हिन्दी भाषा 한국어"),
        ("Vie\u0302\u0323t Vie\u0323\u0302t Việt", "việt việt việt"),
    ],
)
def test_scripts_and_spellings(text, expected):
    [words] = words_of(pa.array([text]))
    assert unicodedata.normalize("NFC", " ".join(words)) == expected


@pytest.mark.parametrize(
    "spellings",
    [
        ["arıza iade", "ARIZA İADE", "ARIZA IADE", "ARIZA İADE".lower(), "Arıza I\u0307ade"],
        ["كتاب مدرسة", "كِتَابٌ مَدْرَسَة", "كتـــاب مدرّسة"],
        ["احمد الان", "أحمد الآن", "ا\u0654حمد ٱلان"],
        ["שלום עולם", "שָׁלוֹם עוֹלָם"],
    ],
)
def test_capitals_and_optional_marks_do_not_change_a_word(spellings):
    plain, *others = words_of(pa.array(spellings))
    assert len(plain) == 2
    assert others == [plain] * len(others)


def test_a_deleted_character_takes_its_marks_with_it():
    tokens = split(pa.array(["x \u2260 y", "e\u0301=a"]), current_characters(), "=")
    assert [tokens.spell(at) for at in range(len(tokens.keys))] == ["x", "y", "e\u0301a"]


def test_text_that_grows_when_folded_is_whole():
    assert words_of(pa.array(["ﷺ " * 2000, "end"])) == [plain_tokens("ﷺ") * 2000, ["end"]]


def test_a_huge_text_is_cut_at_either_end():
    texts = pa.array(["first" + " " * MAX_BYTES + "last", "short"])
    for keep_end, word in ((False, "first"), (True, "last")):
        tokens = split(texts, current_characters(), keep_end=keep_end)
        assert (tokens.spell(0), tokens.cut.tolist()) == (word, [True, False])


@given(st.sets(st.integers(0, 2**32), max_size=300))
def test_index_finds_its_keys_and_no_others(numbers):
    keys = np.array([plain_key(str(number)) for number in sorted(numbers)], np.uint64)
    half = len(keys) // 2
    assert Index(keys[:half]).find(keys).tolist() == [
        *range(1, half + 1),
        *[0] * (len(keys) - half),
    ]


@given(st.lists(st.text("ab c'", max_size=20), max_size=8), st.integers(1, 4), st.integers(1, 5))
def test_ngram_encoder_equals_the_plain_one(texts, max_phrase, max_piece):
    characters, words = current_characters(), ["a", "ab", "c"]
    known = split(pa.array(["a ab c a bb", "c abc"]), characters)
    phrases = np.unique(word_ngram_keys(known, max_phrase)[0])
    pieces = np.unique(character_ngram_keys(known, np.arange(len(known.keys)), max_piece)[0])
    keys = [*map(plain_key, words), *phrases.tolist(), *pieces.tolist()]
    encoder = NgramEncoder(characters, words, phrases, pieces, max_phrase, max_piece)
    encoded = encoder.encode(pa.array(texts * 40, pa.string()), 9)
    for row, text in enumerate(texts * 40):
        tokens = plain_tokens(text)
        found = [plain_key(token) for token in tokens]
        found += [
            k for token in tokens if token not in words for k in plain_pieces(token, max_piece)
        ]
        found += plain_phrases(tokens, max_phrase)
        ids = list(dict.fromkeys(keys.index(key) + 1 for key in found if key in keys))
        assert encoded.ids[encoded.offsets[row] : encoded.offsets[row + 1]].tolist() == ids[:9]
        assert (encoded.cut[row], encoded.blank[row]) == (len(ids) > 9, not tokens)


@given(TEXTS, st.sampled_from([4, 32, 2**16]), st.sampled_from([0, 2]))
def test_texts_that_are_split_already_get_the_same_ids(texts, room, lead):
    characters, column = current_characters(), pa.array(texts, pa.string())
    tokens = split(column, characters)
    phrases = np.unique(word_ngram_keys(tokens, 2)[0])[::2]
    pieces = np.unique(character_ngram_keys(tokens, np.arange(len(tokens.keys)), 3)[0])
    encoder = NgramEncoder(characters, ["a"], phrases, pieces, 2, 3, lead)
    with patch.object(ngrams, "BLOCK_CHARACTERS", room):
        given_tokens = encoder.encode(column, 20, tokens)
    for found, expected in zip(given_tokens, encoder.encode(column, 20), strict=True):
        assert np.array_equal(found, expected)


def test_shared_tokens_are_kept_for_equal_texts_and_only_up_to_a_limit():
    shared, characters = SharedTokens(), current_characters()
    tokens = shared.of(pa.array(["a b", "c"]), characters)
    assert shared.of(pa.array(["a b", "c"]), characters) is tokens
    assert shared.of(pa.array(["a", "b c"]), characters).offsets.tolist() == [0, 1, 3]
    assert shared.of(pa.array(["a b", "c"]), replace(characters)) is not tokens
    assert shared.of(pa.array(["x" * SHARED_BYTES]), characters) is None


@pytest.mark.parametrize("lead", [0, 3])
def test_ngram_ids_do_not_depend_on_the_room_that_the_encoder_starts_with(
    sentiment, monkeypatch, lead
):
    encoder = replace(sentiment.manifest.tokenizer.streams[0].encoder, lead=lead)
    texts = [
        "\ufdfa" * 300,
        "good",
        None,
        "! " * 900,
        "ab zq qz " * 90,
        "x" * (MAX_BYTES + 1),
        "end",
    ]
    alone = Encoded.join([encoder.encode(pa.array([text], pa.string()), 999) for text in texts])
    monkeypatch.setattr(ngrams, "BLOCK_CHARACTERS", 8)
    for tokens in (None, split(pa.array(texts), encoder.characters)):
        together = replace(encoder).encode(pa.array(texts), 999, tokens)
        for found, expected in zip(together, alone, strict=True):
            assert np.array_equal(found, expected)
    assert alone.words.tolist() == [min(n, lead or n) for n in (901, 1, 0, 900, 270, 1, 1)]
