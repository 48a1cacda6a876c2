"""Reduce HTML, Markdown and terminal colour codes to the text that they show.

There are two passes over the bytes. The first decodes character references, so that escaping a
text never changes its result. The second takes out the markup. docs/model-file.md specifies both.
The time is linear, because a search for the end of a tag or a link either removes what it has
passed over, or stops where the next tag or link starts.
"""

from collections.abc import Sequence
from functools import cache
from string import ascii_letters, digits, hexdigits

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, ByteRanges, byte_ranges, pooled, spanned, string_array
from scorer.compute.kernels import inlined, kernel

ESCAPE, BELL, LINE_FEED, SPACE = b"\x1b\a\n "
AMPERSAND, SEMICOLON, HASH, LESS, GREATER, SLASH, BACKSLASH, EXCLAMATION = b"&;#<>/\\!"
OPEN_BRACKET, CLOSE_BRACKET, OPEN_PAREN, CLOSE_PAREN, UNDERSCORE, QUESTION, X = b"[]()_?x"
LOWER_CASE = 32  # Setting this bit turns an ASCII capital into a small letter.
NO_MATCH = -1
KEY_MASK = 2**54 - 1  # The next step of the hash then cannot overflow.
LAST_CODE_POINT, REPLACEMENT = 0x10FFFF, 0xFFFD
BINARY_TYPES = (pa.binary().id, pa.large_binary().id)
# These tags can stand inside a word. Any other tag ends a line.
INLINE_TAGS = "a abbr b big code del em font i ins mark s small span strike strong sub sup tt u wbr"


def _byte_set(members: bytes) -> Array:
    return np.isin(np.arange(256), list(members))


def _bytes(text: bytes) -> Array:
    return np.frombuffer(text, np.uint8)


def _name_key(name: str) -> int:
    """Hash a tag's or an entity's name, as `_read_name` does."""
    key = 0
    for byte in name.encode():
        key = (key * 257 + byte) & KEY_MASK
    return key


IS_LETTER = _byte_set(ascii_letters.encode())
IS_ALPHANUMERIC = IS_LETTER | _byte_set(digits.encode())
IS_IN_TAG_NAME = IS_ALPHANUMERIC | _byte_set(b":-")
IS_SPACE = _byte_set(b" \t\n\v\f\r")
IS_EMPHASIS = _byte_set(b"*_~`")
IS_LINE_MARKER = _byte_set(b"#>+-")
IS_ESCAPABLE = IS_EMPHASIS | IS_LINE_MARKER | _byte_set(b"[]().!")
MAY_BE_MARKUP = IS_EMPHASIS | _byte_set(b"\x1b<[]\\\n")
ENDS_TAG, ENDS_LINK_TEXT, ENDS_URL = _byte_set(b"<>"), _byte_set(b"[]"), _byte_set(b"()[\n")
ENDS_TERMINAL_COMMAND = _byte_set(b"\a\x1b")
DIGIT_VALUES = np.full(256, 16)  # 16 marks a byte that is no digit.
DIGIT_VALUES[list(hexdigits.encode())] = [int(digit, 16) for digit in hexdigits]
INLINE_KEYS = np.array([_name_key(name) for name in INLINE_TAGS.split()])
SCRIPT_KEY, STYLE_KEY = _name_key("script"), _name_key("style")
COMMENT_START, COMMENT_END = _bytes(b"<!--"), _bytes(b"-->")
SCRIPT_END, STYLE_END, ESCAPED_AMPERSAND = (
    _bytes(b"</script>"),
    _bytes(b"</style>"),
    _bytes(b"amp;"),
)
# HTML reads the numbers from 128 to 159 as Windows-1252.
WINDOWS_POINTS = np.array([ord(c) for c in bytes(range(128, 160)).decode("cp1252", "replace")])

Entities = tuple[Array, Array]  # The sorted keys of HTML's names, and the code point of each.


def apply_markup_setting(columns: Sequence[pa.Array], markup: str) -> list[pa.Array]:
    """Return text columns as a model with this `markup` setting reads them.

    Apply it only once: stripping `<<b>i>` leaves `<i>`, which would be stripped again.
    """
    return [strip_markup(column) for column in columns] if markup == "strip" else list(columns)


def strip_markup(texts: pa.Array) -> pa.Array:
    """Return the text that each string shows. A null becomes an empty string."""
    if pa.types.is_dictionary(texts.type):
        shown = strip_markup(texts.dictionary)
        return pa.DictionaryArray.from_arrays(texts.indices, shown, safe=False)
    ranges = _, starts, stops = byte_ranges(texts)
    shown = pooled(spanned(starts, stops) + 1, np.uint8)  # Neither pass lengthens a text.
    offsets = np.zeros(len(texts) + 1, np.int64)
    _strip_all(ranges, _entities(), shown, offsets)
    strings = string_array(shown, offsets)
    # Bytes may be invalid UTF-8, which must not pass for a string.
    return strings.view(pa.large_binary()) if texts.type.id in BINARY_TYPES else strings


@cache
def _entities() -> Entities:
    """HTML's list of entities never changes, so model files do not store it.

    Of the few entities that stand for two characters, only the first character is kept.
    """
    from html.entities import html5

    points = {_name_key(name[:-1]): ord(text[0]) for name, text in html5.items() if name[-1] == ";"}
    keys = sorted(points)
    return np.array(keys), np.array([points[key] for key in keys])


@kernel
def _strip_all(texts: ByteRanges, entities: Entities, shown: Array, offsets: Array) -> None:
    data, starts, stops = texts
    for row in range(len(starts)):
        free = shown[offsets[row] :]
        size = _decode_references(data[starts[row] : stops[row]], entities, free)
        offsets[row + 1] = offsets[row] + _remove_markup(free[:size])


@inlined
def _byte_at(text: Array, at: int) -> int:
    """Return a byte, or a space if `at` is past the end."""
    return int(np.int64(text[at])) if at < len(text) else SPACE


@kernel
def _has_at(text: Array, at: int, wanted: Array, ignores_case: bool) -> bool:
    for step in range(len(wanted)):
        byte = _byte_at(text, at + step)
        if (byte | LOWER_CASE if ignores_case and IS_LETTER[byte] else byte) != wanted[step]:
            return False
    return True


@kernel
def _find(text: Array, at: int, is_wanted: Array) -> int:
    """Return the position of the next wanted byte, or the text's end."""
    while at < len(text) and not is_wanted[text[at]]:
        at += 1
    return at


@kernel
def _skip_past(text: Array, at: int, closing: Array) -> int:
    """Return the position after the next `closing`, or the text's end."""
    while at < len(text) and not _has_at(text, at, closing, True):
        at += 1
    return min(at + len(closing), len(text))


@kernel
def _read_name(text: Array, at: int, is_in_name: Array, ignores_case: bool) -> tuple[int, int]:
    """Return a name's key and its end."""
    key = 0
    while at < len(text) and is_in_name[text[at]]:
        byte = _byte_at(text, at)
        key = (key * 257 + (byte | LOWER_CASE if ignores_case else byte)) & KEY_MASK
        at += 1
    return key, at


# The first pass: character references


@kernel
def _decode_references(text: Array, entities: Entities, out: Array) -> int:
    """Copy a text with `&amp;`, `&#39;` and the like decoded, and return the size of the copy."""
    ampersands = 0
    for at in range(len(text)):  # Most texts need only this loop, which vectorizes.
        out[at] = text[at]
        ampersands |= text[at] == AMPERSAND
    if not ampersands:
        return len(text)
    at = used = 0
    while at < len(text):
        out[np.uintp(used)] = byte = text[np.uintp(at)]
        at += 1
        if byte == AMPERSAND:
            while _has_at(text, at, ESCAPED_AMPERSAND, False):  # It may be escaped many times over.
                at += len(ESCAPED_AMPERSAND)
            is_number = _byte_at(text, at) == HASH
            point, end = (
                _read_number(text, at + 1) if is_number else _read_entity(text, at, entities)
            )
            if point != NO_MATCH and _byte_at(text, end) == SEMICOLON:
                used, at = _write_utf8(point, out, used), end + 1
                continue
        used += 1
    return used


@kernel
def _read_number(text: Array, start: int) -> tuple[int, int]:
    """Return the code point that a decimal or hexadecimal number stands for, and its end."""
    base = 16 if _byte_at(text, start) | LOWER_CASE == X else 10
    at = first = start + (base == 16)
    point = 0
    while DIGIT_VALUES[_byte_at(text, at)] < base:
        point = min(point * base + DIGIT_VALUES[text[at]], LAST_CODE_POINT + 1)
        at += 1
    if at == first:
        return NO_MATCH, at
    if 128 <= point < 160:
        return WINDOWS_POINTS[point - 128], at
    is_character = 0 < point <= LAST_CODE_POINT and not 0xD800 <= point < 0xE000
    return (point if is_character else REPLACEMENT), at


@kernel
def _read_entity(text: Array, at: int, entities: Entities) -> tuple[int, int]:
    """Return the code point that a name stands for, by binary search, and the name's end."""
    keys, points = entities
    key, end = _read_name(text, at, IS_ALPHANUMERIC, False)
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return (points[low] if keys[low] == key else NO_MATCH), end


@kernel
def _write_utf8(point: int, out: Array, used: int) -> int:
    size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    for at in range(size - 1, 0, -1):
        out[used + at] = 0x80 | point & 0x3F
        point >>= 6
    leading_ones = (0xF00 >> size) & 0xFF  # The first byte has a 1 for each byte of the character.
    out[used] = point if size == 1 else point | leading_ones
    return used + size


# The second pass: tags, terminal codes and Markdown


@kernel
def _remove_markup(text: Array) -> int:
    """Remove a text's markup in place, and return the size of what is left."""
    at = used = 0
    link_text_end = link_end = NO_MATCH
    is_line_start = True  # Nothing but white space has been kept of this line.
    while at < len(text):
        if not is_line_start:
            while at < len(text) and not MAY_BE_MARKUP[text[np.uintp(at)]]:
                text[np.uintp(used)] = text[np.uintp(at)]
                at, used = at + 1, used + 1
            if at == len(text):
                break
        byte = _byte_at(text, at)
        end, ends_line = at, False  # The markup that starts here ends at `end`.
        if at == link_text_end:
            end = link_end
        elif byte == ESCAPE:
            end = _terminal_code_end(text, at)
        elif byte == LESS:
            end, ends_line = _html_end(text, at)
        elif byte == OPEN_BRACKET:
            link_text_end, link_end = _link_ends(text, at)
            if link_end != NO_MATCH:
                end = at + 1
                used -= used > 0 and text[used - 1] == EXCLAMATION  # It marks an image.
        elif byte == BACKSLASH:
            end += IS_ESCAPABLE[_byte_at(text, at + 1)]
        elif IS_EMPHASIS[byte] or (is_line_start and IS_LINE_MARKER[byte]):
            run_end = at
            while _byte_at(text, run_end) == byte:
                run_end += 1
            before = _byte_at(text, used - 1) if used else SPACE
            if _is_markdown(byte, run_end - at, before, _byte_at(text, run_end)):
                end = run_end
            while end == at < run_end - 1:  # The run is kept whole.
                text[used] = byte
                end, at, used = end + 1, at + 1, used + 1
        if end == at or ends_line:
            text[used] = kept = LINE_FEED if ends_line else byte
            used += 1
            is_line_start = kept == LINE_FEED or (is_line_start and IS_SPACE[kept])
        at = max(end, at + 1)
    return used


@kernel
def _is_markdown(byte: int, length: int, before: int, after: int) -> bool:
    """Whether a run of one byte is Markdown: emphasis, a heading, a quotation or a list item."""
    if IS_LINE_MARKER[byte]:
        return bool(IS_SPACE[after])
    if IS_ALPHANUMERIC[before] or IS_ALPHANUMERIC[after]:
        return not (IS_ALPHANUMERIC[before] and IS_ALPHANUMERIC[after])  # Keep snake_case and f**k.
    is_face = byte == UNDERSCORE and length == 1 and not (IS_SPACE[before] or IS_SPACE[after])
    return not is_face  # Keep -_- and ^_^.


@kernel
def _terminal_code_end(text: Array, start: int) -> int:
    """Return the end of a control sequence, such as a colour, or of a command, such as a link."""
    kind, at = _byte_at(text, start + 1), start + 2
    if kind == OPEN_BRACKET:
        while at < len(text) and 0x20 <= text[at] < 0x40:
            at += 1
        return at + 1 if 0x40 <= _byte_at(text, at) < 0x7F else start
    if kind == CLOSE_BRACKET:
        at = _find(text, at, ENDS_TERMINAL_COMMAND)
        if _byte_at(text, at) == BELL:
            return at + 1
        if _byte_at(text, at + 1) == BACKSLASH:
            return at + 2
    return start


@kernel
def _html_end(text: Array, start: int) -> tuple[int, bool]:
    """Return the end of a tag, a comment, a script or a style sheet, and whether it ends a line."""
    if _has_at(text, start, COMMENT_START, False):
        return _skip_past(text, start + len(COMMENT_START), COMMENT_END), False
    sign = _byte_at(text, start + 1)
    name_start = start + 2 if sign in (SLASH, EXCLAMATION, QUESTION) else start + 1
    key, at = _read_name(text, name_start, IS_IN_TAG_NAME, True)
    following = _byte_at(text, at)
    ends_name = IS_SPACE[following] or following == GREATER
    ends_name |= following == SLASH and _byte_at(text, at + 1) == GREATER
    if not (IS_LETTER[_byte_at(text, name_start)] and ends_name):
        return start, False
    at = _find(text, at, ENDS_TAG)
    if _byte_at(text, at) != GREATER:
        return start, False
    if name_start == start + 1 and key in (SCRIPT_KEY, STYLE_KEY):
        return _skip_past(text, at, SCRIPT_END if key == SCRIPT_KEY else STYLE_END), True
    for inline_key in INLINE_KEYS:
        if key == inline_key:
            return at + 1, False
    return at + 1, True


@kernel
def _link_ends(text: Array, start: int) -> tuple[int, int]:
    """Return the positions of the `]` and after the `)` of `[text](url)`."""
    text_end = _find(text, start + 1, ENDS_LINK_TEXT)
    if _byte_at(text, text_end) == CLOSE_BRACKET and _byte_at(text, text_end + 1) == OPEN_PAREN:
        end = _find(text, text_end + 2, ENDS_URL)
        if _byte_at(text, end) == CLOSE_PAREN:
            return text_end, end + 1
    return NO_MATCH, NO_MATCH
