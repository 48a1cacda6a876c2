"""Thrift's compact encoding, as far as editing a Parquet footer needs it.

It works without a schema, so fields that a later Parquet version adds pass through unchanged.
"""

from typing import Any, NamedTuple, TypeAlias

from scorer.compute.varints import read_varint, write_varint

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, STRUCT = (*range(1, 11), 12)


class Value(NamedTuple):
    kind: int
    value: Any  # an int, bytes, a Struct, or for a list a Value of the items' kind and the items


Struct: TypeAlias = dict[int, Value]


def decode(data: bytes, depth: int = 99) -> Struct:
    """Read a struct. Those nested deeper than `depth` stay as bytes, which take less memory."""
    struct: Struct = _read(data, 0, STRUCT, depth)[0]
    return struct


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _write(out, STRUCT, struct)
    return bytes(out)


def items(struct: Struct, field: int) -> list[Any]:
    return struct[field].value.value if field in struct else []


def struct_list(structs: list[Any]) -> Value:
    return Value(LIST, Value(STRUCT, structs))


def _read(data: bytes, at: int, kind: int, depth: int) -> tuple[Any, int]:
    if kind in (I16, I32, I64):
        number, at = read_varint(data, at)
        return number >> 1 ^ -(number & 1), at
    if kind == BINARY:
        size, at = read_varint(data, at)
        return data[at : at + size], at + size
    if kind == STRUCT:
        return _read_struct(data, at, depth)
    if kind in (LIST, SET):
        size, kind, at = data[at] >> 4, data[at] & 15, at + 1
        if size == 15:
            size, at = read_varint(data, at)
        values = []
        for _ in range(size):
            value, at = _read(data, at, kind, depth)
            values.append(value)
        return Value(kind, values), at
    size = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind]
    return data[at : at + size], at + size


def _read_struct(data: bytes, start: int, depth: int) -> tuple[Struct | bytes, int]:
    struct, field, at = {}, 0, start
    while header := data[at]:
        kind, at = header & 15, at + 1
        if header >> 4:
            field += header >> 4
        else:
            field, at = _read(data, at, I16, 0)
        value, at = (b"", at) if kind in (TRUE, FALSE) else _read(data, at, kind, depth - 1)
        struct[field] = Value(kind, value)
    return struct if depth >= 0 else data[start : at + 1], at + 1


def _write(out: bytearray, kind: int, value: Any) -> None:
    if kind in (I16, I32, I64):
        write_varint(out, value << 1 ^ value >> 63)
    elif kind in (LIST, SET):
        out.append(min(len(value.value), 15) << 4 | value.kind)
        if len(value.value) >= 15:
            write_varint(out, len(value.value))
        for item in value.value:
            _write(out, value.kind, item)
    elif isinstance(value, dict):
        last = 0
        for field in sorted(value):
            step, last = field - last, field
            out.append((step << 4 if 0 < step < 16 else 0) | value[field].kind)
            if not 0 < step < 16:
                _write(out, I16, field)
            _write(out, *value[field])
        out.append(0)
    else:
        if kind == BINARY:
            write_varint(out, len(value))
        out += value
