"""Thrift's compact protocol, as far as Parquet's footers and page headers need it.

It works without a schema. Whatever the bytes are, decoding takes time and memory in proportion to
their number, and either succeeds or raises `ThriftError`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from scorer.compute.varints import VarintError, read_varint, write_varint

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET = range(1, 11)
STRUCT = 12
INTEGERS = (I16, I32, I64)
FIXED_SIZES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}  # A boolean takes a byte only in a list.
MAX_DEPTH = 32


class ThriftError(ValueError):
    """The bytes are not valid Thrift, or not the struct that was expected."""


class Truncated(ThriftError):
    """The bytes end before the struct does."""


class Value(NamedTuple):
    kind: int
    value: Any  # An int, bytes or a Struct. A list is a Value of its items' kind and its items.


Struct: TypeAlias = dict[int, Value]
# Most of a footer's fields are integers of one byte. Making each afresh would double the time.
SMALL_INTEGERS = {
    kind: [Value(kind, (zigzag >> 1) ^ -(zigzag & 1)) for zigzag in range(0x80)]
    for kind in INTEGERS
}
_new_tuple = tuple.__new__  # It makes a Value in half the time that calling the class takes.


class Summarizer(NamedTuple):
    """Replaces each struct at a path of fields as soon as it is read, to save memory."""

    path: tuple[int, ...]
    make: Callable[[Struct, bytes], Any]  # It is given the struct and its encoding.


def decode(data: bytes, summarizer: Summarizer | None = None) -> Struct:
    return decode_at(data, 0, summarizer)[0]


def decode_at(data: bytes, at: int, summarizer: Summarizer | None = None) -> tuple[Struct, int]:
    """Return the struct at a position, and the position after it."""
    try:
        return _read_struct(data, at, 0, summarizer)
    except IndexError:
        raise Truncated("its metadata ends too soon") from None
    except VarintError as error:
        raise ThriftError(str(error)) from None


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _write_struct(out, struct)
    return bytes(out)


def get(struct: Struct, field: int, kind: int, default: Any = None) -> Any:
    """Return a field of the given kind. One that has no default is required."""
    found = struct.get(field)
    if found is None and default is not None:
        return default
    if found is None or found.kind != kind:
        raise ThriftError("its metadata lacks a field")
    return found.value


def items(struct: Struct, field: int, kind: int = STRUCT) -> list[Any]:
    """Return the items of a list, which is empty if the field is absent."""
    if field not in struct:
        return []
    found = get(struct, field, LIST)
    if found.value and found.kind != kind:
        raise ThriftError("its metadata has a list of the wrong type")
    return list(found.value)


def struct_list(structs: list[Any]) -> Value:
    """Make a list of structs, each of which may be encoded already."""
    return Value(LIST, Value(STRUCT, structs))


def _read(
    data: bytes, at: int, kind: int, depth: int, summarizer: Summarizer | None
) -> tuple[Any, int]:
    if kind in INTEGERS:
        zigzag, at = read_varint(data, at)
        return (zigzag >> 1) ^ -(zigzag & 1), at
    if depth > MAX_DEPTH:
        raise ThriftError("its metadata is nested too deeply")
    if kind == STRUCT:
        if summarizer and not summarizer.path:
            struct, stop = _read_struct(data, at, depth, None)
            return summarizer.make(struct, data[at:stop]), stop
        return _read_struct(data, at, depth, summarizer)
    if kind in (LIST, SET):
        return _read_list(data, at, depth, summarizer)
    if kind == BINARY:
        size, at = read_varint(data, at)
    elif kind in FIXED_SIZES:
        size = FIXED_SIZES[kind]
    else:
        raise ThriftError("its metadata has a value of an unknown type")
    if at + size > len(data):
        raise Truncated("its metadata ends too soon")
    return data[at : at + size], at + size


def _read_list(
    data: bytes, at: int, depth: int, summarizer: Summarizer | None
) -> tuple[Value, int]:
    size, kind = divmod(data[at], 16)
    at += 1
    if size == 15:  # A long list gives its size separately.
        size, at = read_varint(data, at)
    values = []
    for _ in range(size):  # Each item takes at least a byte, so a false size soon fails.
        value, at = _read(data, at, kind, depth + 1, summarizer)
        values.append(value)
    return _new_tuple(Value, (kind, values)), at


def _read_struct(
    data: bytes, at: int, depth: int, summarizer: Summarizer | None
) -> tuple[Struct, int]:
    struct = {}
    field = 0
    while header := data[at]:
        step, kind = header >> 4, header & 15
        at += 1
        if step:
            field += step
        else:
            field, at = _read(data, at, I16, depth, None)
        if kind in SMALL_INTEGERS:
            if data[at] < 0x80:
                struct[field] = SMALL_INTEGERS[kind][data[at]]
                at += 1
                continue
            zigzag, at = read_varint(data, at)
            value: Any = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind in (TRUE, FALSE):
            value = b""
        elif summarizer and summarizer.path[0] == field:
            value, at = _read(
                data, at, kind, depth + 1, Summarizer(summarizer.path[1:], summarizer.make)
            )
        else:
            value, at = _read(data, at, kind, depth + 1, None)
        struct[field] = _new_tuple(Value, (kind, value))
    return struct, at + 1


def _write(out: bytearray, kind: int, value: Any) -> None:
    if kind in INTEGERS:
        write_varint(out, (value << 1) ^ (value >> 63))
    elif kind in (LIST, SET):
        size = len(value.value)
        out.append(min(size, 15) << 4 | value.kind)
        if size >= 15:
            write_varint(out, size)
        for item in value.value:
            _write(out, value.kind, item)
    elif isinstance(value, dict):
        _write_struct(out, value)
    else:
        if kind == BINARY:
            write_varint(out, len(value))
        out += value


def _write_struct(out: bytearray, struct: Struct) -> None:
    previous = 0
    for field in sorted(struct):
        kind, value = struct[field]
        if 0 < field - previous < 16:
            out.append((field - previous) << 4 | kind)
        else:
            out.append(kind)
            _write(out, I16, field)
        if kind in SMALL_INTEGERS and 0 <= value < 0x40:
            out.append(value << 1)
        else:
            _write(out, kind, value)
        previous = field
    out.append(0)
