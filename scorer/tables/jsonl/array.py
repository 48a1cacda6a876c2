"""A JSON array of objects, as JSON Lines."""

import json
import re
from collections.abc import Iterable

from scorer.errors import ScoreError
from scorer.storage.places import Place
from scorer.tables import archive

SPACE = re.compile(r"[ \t\r\n]*")
LINE_BREAK = re.compile(r"[\r\n][ \t\r\n]*")  # Valid JSON has none inside a string.


def array_as_lines(path: Place, blocks: Iterable[tuple[bytes, float]]) -> bytes:
    """Put each item on a line of its own. Its values stay exactly as they were written."""
    data = bytearray()
    for block, _ in blocks:
        data += block
        if len(data) > archive.MAX_WHOLE_BYTES:
            raise archive.too_large(path, "a JSON array", "save it as JSON Lines")
    text = data.decode()
    data.clear()
    try:
        for start, stop in _items(text):
            data += LINE_BREAK.sub("", text[start:stop]).encode() + b"\n"
    except json.JSONDecodeError as error:
        raise ScoreError(
            f"{path}, line {error.lineno}: the JSON array is not valid ({error.msg}); repair it."
        ) from None
    except RecursionError:
        raise ScoreError(f"{path} is nested too deeply; save it as JSON Lines.") from None
    return bytes(data)


def _items(text: str) -> Iterable[tuple[int, int]]:
    # Only the items' places are wanted, so their numbers are not converted.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    at = _after_space(text, text.index("[") + 1)
    is_closed = text.startswith("]", at)
    while not is_closed:
        _, stop = decoder.raw_decode(text, at)
        yield at, stop
        at = _after_space(text, stop)
        is_closed = text.startswith("]", at)
        if not is_closed:
            if not text.startswith(",", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            at = _after_space(text, at + 1)
    end = _after_space(text, at + 1)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)


def _after_space(text: str, at: int) -> int:
    found = SPACE.match(text, at)
    return found.end() if found else at
