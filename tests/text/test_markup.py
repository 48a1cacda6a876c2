import html
import re
from html.entities import html5

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scorer.text.markup import INLINE_TAGS, strip_markup

pytestmark = pytest.mark.kernels

PARTS = "<|>|/|b|p|Script|!|--|&|amp;|lt;|#|x41;|151;|;|*|_|`|[|]|(|)|\\| |\n|é|-|\x1b|31m|\a"
TEXTS = st.lists(st.sampled_from([*PARTS.split("|"), "<script>", "</script>", "]("]), max_size=25)
REFERENCE = re.compile(r"&(?:amp;)*(?:#([0-9]+|[xX][0-9a-fA-F]+);|([A-Za-z0-9]+;))?")
SPACES = " \t\n\v\f\r"
HIDDEN = re.compile(
    r"\x1b\[[ -?]*[@-~]|\x1b\][^\a\x1b]*(?:\a|\x1b\\)|<!--.*?(?:-->|\Z)|\\(?=[*_~`#>+\-\[\]().!])",
    re.DOTALL,
)
TAG = re.compile(
    r"<(script|style)(?=\s|/?>)[^<>]*>.*?(?:</\1>|\Z)|<[/!?]?([a-z][a-z0-9:-]*)(?=\s|/?>)[^<>]*>",
    re.DOTALL | re.IGNORECASE | re.ASCII,
)
LINK = re.compile(r"\[[^\[\]]*(\]\([^()\[\n]*\))")


def shown(text):
    return strip_markup(pa.array([text]))[0].as_py()


def plain_reference(match):
    number, name = match.groups()
    if name:
        return html5[name][0] if name in html5 else f"&{name}"
    if not number:
        return "&"
    point = int(number[1:], 16) if number[0] in "xX" else int(number)
    if 128 <= point < 160:
        return bytes([point]).decode("cp1252", "replace")
    return chr(point) if 0 < point < 0x110000 and not 0xD800 <= point < 0xE000 else "\ufffd"


def plain_is_kept(run, before, after):
    if run[0] in "#>+-":
        return after not in SPACES
    in_word = [c.isascii() and c.isalnum() for c in (before, after)]
    is_face = run == "_" and not any(in_word) and before not in SPACES and after not in SPACES
    return all(in_word) or is_face


def plain_shown(text):
    text, out, at, link = REFERENCE.sub(plain_reference, text), "", 0, None
    is_line_start = True
    while at < len(text):
        signs = "*_~`#>+-" if is_line_start else "*_~`"
        kept, end = text[at], at + 1
        if link and at == link.start(1):
            kept, end = "", link.end()
        elif match := HIDDEN.match(text, at):
            kept, end = "", match.end()
        elif match := TAG.match(text, at):
            is_inline = (match[2] or "").lower() in INLINE_TAGS.split()
            kept, end = "" if is_inline else "\n", match.end()
        elif kept == "[" and (link := LINK.match(text, at)):
            kept, out = "", out.removesuffix("!")
        elif kept in signs:
            run = re.match(r"(.)\1*", text[at:])[0]
            end = at + len(run)
            kept = run * plain_is_kept(run, out[-1:] or " ", text[end : end + 1] or " ")
        if kept:
            is_line_start = kept == "\n" or (is_line_start and kept in SPACES)
        out, at = out + kept, end
    return out


@settings(max_examples=300)
@given(st.lists(TEXTS.map("".join), max_size=4))
def test_the_kernel_equals_the_plain_rule(texts):
    found = strip_markup(pa.array(["skipped", *texts])[1:])
    assert found.to_pylist() == list(map(plain_shown, texts))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Great** sound, _really_ ~~bad~~ `good`", "Great sound, really bad good"),
        ('<P class="x">un<b>believ</b>able<br/>day</p>', "unbelievable day"),
        ("<style>p {color: red}</style>a<!-- b > c -->d<script>e<f</SCRIPT>", "ad"),
        ("don&#39;t &amp;amp; caf&eacute;&nbsp;&#x1F44D; &#151; R&D;", "don't & café 👍 — R&D;"),
        ("\x1b[1;31mred\x1b[0m \x1b]8;;http://a.b\x1b\\link\x1b]8;;\a", "red link"),
        ("# Title\n> quote\n- [item](http://a.b) ![alt](c.png)", "Title quote item alt"),
        ("“**good**”—_very_\N{NO-BREAK SPACE}**好**", "“good”—very 好"),
        ("I <3 it, 1 < 2 > 0, <a@b.c>", "I <3 it, 1 < 2 > 0, <a@b.c>"),
        ("snake_case f**k 2*3 -_- #tag [sic] -5", "snake_case f**k 2*3 -_- #tag [sic] -5"),
    ],
)
def test_markup_gives_the_text_that_it_shows(text, expected):
    assert shown(text).split() == expected.split()


@given(TEXTS.map("".join))
def test_escaping_a_text_changes_nothing(text):
    assert shown(html.escape(text)) == shown(text)


def test_every_entity_is_decoded_within_the_room_that_it_took():
    texts = [f"a&{name}a" for name in html5 if name.endswith(";")]
    assert strip_markup(pa.array(texts)).to_pylist() == list(map(plain_shown, texts))


@pytest.mark.parametrize(
    "opening", ["<a ", "<a", "[", "[a](", "\x1b]", "\x1b[1", "&a", "&#1", "a*"]
)
def test_a_long_run_of_unclosed_markup_stays_as_text(opening):
    text = opening * 1_000_000 + "1"
    assert shown(text) == text


def test_nulls_and_dictionaries_keep_their_rows():
    texts = pa.array(["<b>a</b>", None, "<b>a</b>"])
    assert strip_markup(texts).to_pylist() == ["a", "", "a"]
    assert strip_markup(texts.dictionary_encode()).to_pylist() == ["a", None, "a"]
