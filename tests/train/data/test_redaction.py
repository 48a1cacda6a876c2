import json

import numpy as np
import pyarrow as pa
import pytest

from scorer.labelled.splitting import Rows
from scorer.train.data.redaction import redacted
from scorer.train.data.vocabulary import Corpora, build_tokenizer
from scorer.train.recipes.recipe import load_settings, make_recipe

SECRETS = [
    "483920",
    "٤٨٣٩٢٠",
    "４８３９２０",
    "483\u00ad920",
    "5500 0055 5555 5559",
    "5500-005555-55559",
    "+33 6 12 34 56 78",
    "415) 555-0134",
    "078.05.1120",
    "一三八零零一三八",
    "hunter42x",
    "sk_live_Zq8xWv3TnB",
    "550e8400-e29b-41d4-a716-446655440000",
    "QWER-7TYU-IOP3-ASDF",
]
NAMES = [first + second for first in "abcdefgh" for second in "stuvwxyz"]


def words_left(texts):
    return [text.split() for text in redacted(pa.array(texts)).to_pylist()]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_taken_out(secret):
    assert words_left([f"use {secret} now", None, "so"]) == [["use", "now"], [], ["so"]]


def test_ordinary_words_and_numbers_stay():
    texts = pa.array(["A 10-year-old's mp3, 21st-century covid-19 in 1999 is 7/10 @user $12,500"])
    assert redacted(texts) == texts


def test_the_words_around_a_number_stay_in_a_script_without_spaces():
    assert words_left(["电话13812345678请回"]) == [["电话", "请回"]]


def test_bytes_that_are_not_text_do_not_hide_a_secret():
    texts = pa.array([b"\xff\x00 483920 \xc3"]).view(pa.string())
    assert redacted(texts).view(pa.large_binary())[0].as_py().split() == [b"\xff", b"\xc3"]


@pytest.mark.parametrize(("rows", "left"), [(49, ["error"]), (50, ["error", "500123"])])
def test_a_code_stays_once_fifty_different_texts_have_it(rows, left):
    texts = [f"error 500123 {row}" for row in range(rows)]
    assert words_left(texts * 3) == [left] * rows * 3


@pytest.mark.parametrize(
    ("secret", "texts"),
    [
        (
            "483920",
            [f"{'My PIN'.swapcase() if n % 2 else 'my pin'} {{}}{' !' * n}" for n in range(60)],
        ),
        ("4155550134", [f"Ticket {n}: call me on {{}} today" for n in range(60)]),
        ("annquill", [f"Reminder {n} for {{}}@zeta.org" for n in range(60)]),
        ("4929173355018862", [f"{name} wrote: my card {{}} was charged" for name in NAMES]),
    ],
)
def test_near_copies_of_a_text_do_not_make_its_secret_common(secret, texts):
    assert secret not in str(words_left([text.format(secret) for text in texts]))


@pytest.mark.parametrize("recipe", ["default", "pair", "fnc-bilstm"])
def test_a_text_with_many_partners_is_one_text(recipe):
    columns = [pa.array(NAMES), pa.array(["my pin 483920 was refused"] * len(NAMES))]
    rows = Rows.of(columns, np.zeros(len(NAMES)), np.ones(len(NAMES)))
    corpora = Corpora(rows)
    tokenizer = build_tokenizer(corpora, 2, make_recipe(load_settings(recipe, {"min_count": 1})))
    assert "483920" not in json.dumps(tokenizer.to_json())
    assert "483920" not in str(corpora.together([0, 1]).texts.to_pylist())


def test_an_address_keeps_only_its_common_parts():
    texts = [f"From jo.{name}@mail.org to help@shop.com." for name in NAMES[:50]]
    assert words_left(texts) == [["From", "@mail.org", "to", "help@shop.com."]] * 50


@pytest.mark.parametrize(
    ("recipe", "columns"),
    [("default", 1), ("pair", 2), ("sarcasm-mlp", 1), ("imdb-lstm", 1), ("fnc-bilstm", 2)],
)
def test_no_table_of_a_tokenizer_depends_on_a_secret(data, recipe, columns):
    def stored(secrets):
        texts = data.invent(60)["text"].to_pylist()
        texts[:8] = [f"{text} Use {secrets} today." for text in texts[:8]]
        rows = Rows.of([pa.array(texts)] * columns, np.zeros(len(texts)), np.ones(len(texts)))
        tokenizer = build_tokenizer(Corpora(rows), 2, make_recipe(load_settings(recipe)))
        return json.dumps(tokenizer.to_json())

    first = stored("4111 1111 1111 1111 or ab12cd34ef or ann.quill@zeta.org")
    assert first == stored("5500 0055 5555 5559 or zy98xw76vu or bob.marsh@iota.net")
    assert "today" in first
