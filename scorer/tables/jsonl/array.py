"""Turn a JSON array into JSON Lines, as a stream. The items are checked later, as lines are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import kernel
from scorer.errors import ScoreError
from scorer.storage.places import Place
from scorer.tables.jsonl.syntax import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    CR,
    LF,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    TAB,
)

# The scanner's states. The last three are errors.
BEFORE, IN_ITEM, IN_GAP, IN_STRING, IN_ESCAPE, AFTER, OPEN_STRING, STRAY_BRACE, EXTRA = range(9)
FAULTS = {
    OPEN_STRING: "a string does not close on its line",
    STRAY_BRACE: "a brace closes nothing",
    EXTRA: "more follows its closing bracket",
}
IS_PUNCTUATION = np.array([byte in b'{}[],:"\n' for byte in range(256)])


class _Position(NamedTuple):
    """The scanner's state, which is carried from one block to the next."""

    state: int = BEFORE
    depth: int = 0
    last_written: int = LF
    line: int = 1
    item_line: int = 1  # The line on which the current item starts.


def array_as_lines(
    path: Place, blocks: Iterator[tuple[bytes, float]]
) -> Iterator[tuple[bytes, float]]:
    """Put each item on a line of its own. Its values stay exactly as they were written.

    The text must start with a bracket. The last block is empty, as it is in `blocks`.
    """
    position = _Position()
    for block, progress in blocks:
        lines = np.empty(len(block) + 1, np.uint8)
        size, *reached = _split_items(read_only(block), *position, lines)
        position = _Position(*reached)
        if position.state in FAULTS:
            raise _invalid(path, position.line, FAULTS[position.state])
        if size:
            yield lines[:size].tobytes(), progress
    if position.state != AFTER:
        raise _invalid(path, position.item_line, "it is still open after the item that starts here")
    yield b"", 1.0


def _invalid(path: Place, line: int, fault: str) -> ScoreError:
    return ScoreError(f"{path}, line {line}: the JSON array is not valid ({fault}); repair it.")


@kernel
def _split_items(
    data: Array, state: int, depth: int, last_written: int, line: int, item_line: int, out: Array
) -> tuple[int, int, int, int, int, int]:
    """Return how many bytes were written, and the fields of the new `_Position`.

    A gap is the white space before an item or after a line break, and is left out.
    """
    size = 0
    for byte in data:
        if state in (IN_STRING, IN_ESCAPE):
            if byte in (LF, CR):
                state = OPEN_STRING
                break
            if state == IN_ESCAPE:
                state = IN_STRING
            elif byte == BACKSLASH:
                state = IN_ESCAPE
            elif byte == QUOTE:
                state = IN_ITEM
        elif byte in (LF, CR):
            line += byte == LF
            if state == IN_ITEM:
                state = IN_GAP
            continue
        elif byte in (SPACE, TAB) and state != IN_ITEM:
            continue
        elif state == BEFORE:
            state = IN_GAP
            continue
        elif state == AFTER:
            state = EXTRA
            break
        elif depth == 0 and byte == CLOSE_OBJECT:
            state = STRAY_BRACE
            break
        elif depth == 0 and byte in (COMMA, CLOSE_ARRAY):
            state = IN_GAP if byte == COMMA else AFTER
            last_written = LF
            out[size] = LF
            size += 1
            continue
        else:
            if last_written == LF:
                item_line = line
            if state == IN_GAP and not (IS_PUNCTUATION[last_written] or IS_PUNCTUATION[byte]):
                out[size] = SPACE  # Two numbers must not become one.
                size += 1
            state = IN_STRING if byte == QUOTE else IN_ITEM
            if byte in (OPEN_OBJECT, OPEN_ARRAY):
                depth += 1
            elif byte in (CLOSE_OBJECT, CLOSE_ARRAY):
                depth -= 1
        last_written = byte
        out[np.uintp(size)] = byte
        size += 1
    return size, state, depth, last_written, line, item_line
