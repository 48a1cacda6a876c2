"""Check each line of JSON by itself, and find the members of its top-level object.

Arrow's parser reads a block as one stream, so a broken line can take in its neighbour. It also
rounds long integers, and makes a column of every nested key. This one only notes where each
top-level key and value lies, and needs no recursion, so nesting may have any depth.
"""

from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel
from scorer.tables.kinds import (
    BOOLEAN,
    FLOAT,
    HUGE_INTEGER,
    INTEGER,
    LONG_INTEGER,
    NESTED,
    NULL,
    STRING,
)

INVALID = -1  # A step returns this in place of the position at which it stopped.
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
QUOTE, BACKSLASH, COMMA, COLON, SPACE, TAB, LF, CR = b'"\\,: \t\n\r'
MINUS, PLUS, POINT, ZERO, NINE, LOWER_E, UPPER_E, LOWER_U = b"-+.09eEu"
SHORTEST_MEMBER = len('"":0')

# These tables have an entry for each byte.
ENDS_PLAIN_TEXT = np.array([byte < SPACE or byte in b'"\\' for byte in range(256)])
IS_SHORT_ESCAPE = np.array([byte in b'"\\/bfnrt' for byte in range(256)])
HEX_VALUE = np.array(["0123456789abcdef".find(chr(byte).lower()) for byte in range(256)])

# Python writes the last three words, though JSON has none of them. Its NaN is a missing value.
WORDS = np.frombuffer(b"true false null NaN Infinity -Infinity ", np.uint8)
WORD_KINDS = np.array([BOOLEAN, BOOLEAN, NULL, NULL, FLOAT, FLOAT])


class Members(NamedTuple):
    """The top-level members of the well-formed lines, in the order in which they were written."""

    well_formed: Array  # This has an entry for each line, and the others one for each member.
    rows: Array  # A row is a position among the well-formed lines.
    keys: Array  # The start and stop of each key, with its quotes.
    values: Array
    kinds: Array


def find_members(data: Array, bounds: Array) -> Members:
    """Parse the lines of `data` that `bounds` marks with pairs of a start and a stop."""
    lengths = bounds[:, 1] - bounds[:, 0]
    closers = np.empty(lengths.max(initial=0) + 1, np.uint8)
    found = np.empty((lengths.sum() // SHORTEST_MEMBER + 1, 6), np.int64)
    well_formed = np.empty(len(bounds), bool)
    count = _parse_lines(data, np.ascontiguousarray(bounds), closers, found, well_formed)
    found = found[:count]
    return Members(well_formed, found[:, 0], found[:, 1:3], found[:, 3:5], found[:, 5])


@kernel
def _parse_lines(
    data: Array, bounds: Array, closers: Array, found: Array, well_formed: Array
) -> int:
    count = 0
    row = 0
    for line in range(len(bounds)):
        new_count = _parse_object(data, bounds[line, 0], bounds[line, 1], closers, found, count)
        well_formed[line] = new_count != INVALID
        if well_formed[line]:
            for member in range(count, new_count):
                found[member, 0] = row
            count = new_count
            row += 1
    return count


@kernel
def _parse_object(data: Array, at: int, stop: int, closers: Array, found: Array, count: int) -> int:
    """Add one line's members to the `count` in `found`, and return the new count.

    `closers` is the stack of the brackets that have yet to come.
    """
    at = _skip_space(data, at, stop)
    if at == stop or data[at] != OPEN_OBJECT:
        return INVALID
    depth = 0
    while True:
        # Each turn reads one value, with its key if it is in an object.
        if depth > 0 and closers[depth - 1] == CLOSE_OBJECT:
            key_stop = _skip_string(data, at, stop)
            if key_stop == INVALID:
                return INVALID
            if depth == 1:
                found[count, 1] = at
                found[count, 2] = key_stop
            at = _skip_space(data, key_stop, stop)
            if at == stop or data[at] != COLON:
                return INVALID
            at = _skip_space(data, at + 1, stop)
        if at == stop:
            return INVALID
        if depth == 1:
            found[count, 3] = at

        kind = NESTED
        if data[at] == OPEN_OBJECT or data[at] == OPEN_ARRAY:
            closers[depth] = CLOSE_OBJECT if data[at] == OPEN_OBJECT else CLOSE_ARRAY
            at = _skip_space(data, at + 1, stop)
            if at == stop or data[at] != closers[depth]:
                depth += 1
                continue
            at += 1
        else:
            at, kind = _skip_scalar(data, at, stop)
            if at == INVALID:
                return INVALID

        # A value has ended here. So may the objects and arrays around it, until a comma follows.
        while True:
            if depth == 1:
                found[count, 4] = at
                found[count, 5] = kind
                count += 1
            at = _skip_space(data, at, stop)
            if depth == 0:
                return count if at == stop else INVALID
            if at < stop and data[at] == COMMA:
                break
            if at == stop or data[at] != closers[depth - 1]:
                return INVALID
            at += 1
            depth -= 1
            kind = NESTED
        at = _skip_space(data, at + 1, stop)


@kernel
def _skip_space(data: Array, at: int, stop: int) -> int:
    while at < stop and data[np.uintp(at)] in (SPACE, TAB, LF, CR):
        at += 1
    return at


@kernel
def _skip_string(data: Array, at: int, stop: int) -> int:
    if at == stop or data[at] != QUOTE:
        return INVALID
    at += 1
    while True:
        while at < stop and not ENDS_PLAIN_TEXT[data[np.uintp(at)]]:
            at += 1
        if at < stop and data[at] == QUOTE:
            return at + 1
        if at + 1 >= stop or data[at] != BACKSLASH:
            return INVALID
        if IS_SHORT_ESCAPE[data[at + 1]]:
            at += 2
        elif unicode_escape(data, at, stop) != INVALID:
            at += 6
        else:
            return INVALID


@kernel
def unicode_escape(data: Array, at: int, stop: int) -> int:
    """Return the UTF-16 code unit of the six-character escape at `at`, if there is one."""
    if at + 6 > stop or data[at] != BACKSLASH or data[at + 1] != LOWER_U:
        return INVALID
    unit = 0
    for place in range(at + 2, at + 6):
        digit = HEX_VALUE[data[place]]
        if digit < 0:
            return INVALID
        unit = 16 * unit + digit
    return unit


@kernel
def _skip_scalar(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Return where a string, number or word stops, and its kind."""
    if data[at] == QUOTE:
        return _skip_string(data, at, stop), STRING
    first_digit = at + 1 if data[at] == MINUS else at
    end = _skip_digits(data, first_digit, stop)
    if end == INVALID:
        return _skip_word(data, at, stop)
    if data[first_digit] == ZERO and end > first_digit + 1:
        return INVALID, NULL
    kind = _integer_kind(data, first_digit, end)
    if end < stop and data[end] == POINT:
        kind = FLOAT
        end = _skip_digits(data, end + 1, stop)
    if end != INVALID and end < stop and data[end] in (LOWER_E, UPPER_E):
        kind = FLOAT
        end += 1
        if end < stop and data[end] in (PLUS, MINUS):
            end += 1
        end = _skip_digits(data, end, stop)
    return end, kind


@kernel
def _skip_digits(data: Array, start: int, stop: int) -> int:
    at = start
    while at < stop and ZERO <= data[np.uintp(at)] <= NINE:
        at += 1
    return at if at > start else INVALID


@kernel
def _integer_kind(data: Array, start: int, stop: int) -> int:
    if stop - start > 19:
        return HUGE_INTEGER
    size = np.uint64(0)
    for at in range(start, stop):
        size = np.uint64(10) * size + np.uint64(data[at] - ZERO)
    if size <= np.uint64(2**53):
        return INTEGER
    return LONG_INTEGER if size <= np.uint64(2**63 - 1) else HUGE_INTEGER


@kernel
def _skip_word(data: Array, start: int, stop: int) -> tuple[int, int]:
    letter = 0
    for word in range(len(WORD_KINDS)):
        at = start
        matches = True
        while WORDS[letter] != SPACE:
            matches = matches and at < stop and data[at] == WORDS[letter]
            at += 1
            letter += 1
        if matches:
            return at, WORD_KINDS[word]
        letter += 1
    return INVALID, NULL
