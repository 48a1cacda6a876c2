"""The variable-length integers of ONNX files and Parquet footers."""


class VarintError(ValueError):
    """The bytes are not an integer of 64 bits."""


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Return the number at a position, and the position after it."""
    if data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80 and value < 2**64:
            return value, at
    raise VarintError("an integer has more than 64 bits")


def write_varint(out: bytearray, value: int) -> None:
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
