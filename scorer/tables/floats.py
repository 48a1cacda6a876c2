"""Write 32-bit floats, such as probabilities, exactly as Arrow does but several times as fast.

The shortest digits that read back as the same float are chosen as in the Schubfach algorithm. The
arithmetic is in doubles, and as in Grisu3, a number that is too close to call goes to Arrow.
"""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.compute.kernels import inlined, kernel
from scorer.tables.strings import string_array_like

MAX_LENGTH = len("-0.00000123456789")
MANTISSA_BITS = 23
# The gap between neighbouring floats, for each value of the exponent's bits below that of 2 ** 23.
GAPS = 2.0 ** (np.arange(150).clip(1) - 150)
DECIMALS = -np.floor(np.log10(GAPS)).astype(np.int64)
SCALED_GAPS = GAPS * 10.0**DECIMALS  # Each is from 1 to 10.
MARGIN = 1e-7  # This exceeds the rounding error of a scaled float.
MOST_LEADING_ZEROS = 5  # A smaller number is written with an exponent.
POWERS_OF_TEN = 10 ** np.arange(1, 9)  # A scaled float has at most nine digits.
UNDECIDED = -1
ZERO, POINT, MINUS, LOWER_E = b"0.-e"


def float_texts(values: pa.FloatArray) -> pa.Array:
    bits = np.frombuffer(values.buffers()[1] or b"", np.uint32)
    bits = bits[values.offset : values.offset + len(values)].astype(np.int64)
    written = np.empty(MAX_LENGTH * len(values), np.uint8)
    offsets = np.zeros(len(values) + 1, np.int64)
    if _write_floats(bits, written, offsets):
        return string_array_like(values, written, offsets)
    return values.cast(pa.large_string())


@inlined
def _shortest_digits(exponent: int, fraction: int) -> int:
    """Return a float that is not 0, as a whole number of units of its last possible decimal."""
    mantissa = fraction + (1 << MANTISSA_BITS) if exponent else fraction
    gap = SCALED_GAPS[exponent]
    scaled = mantissa * gap
    # Whatever lies between these bounds reads back as this float.
    high = scaled + gap / 2
    low = scaled - gap / 4 if fraction == 0 and exponent > 1 else scaled - gap / 2
    # At most one multiple of ten lies there, and it has fewer digits than any other number.
    shorter = int(high + MARGIN) // 10 * 10
    if abs(shorter - low) < MARGIN or abs(shorter - high) < MARGIN:
        return UNDECIDED
    if shorter > low:
        return shorter
    nearest = int(scaled + 0.5)
    if abs(nearest - scaled) > 0.5 - MARGIN or nearest < low + MARGIN:
        return UNDECIDED
    return nearest


@inlined
def _append_decimal(digits: int, length: int, decimals: int, out: Array, size: int) -> int:
    """Append `length` digits, padded with zeros, with a point before the last `decimals`."""
    stop = size + length + (1 if decimals else 0)
    at = stop
    rest = np.uint32(digits)
    for place in range(length):
        if decimals and place == decimals:
            at -= 1
            out[np.uintp(at)] = POINT
        at -= 1
        out[np.uintp(at)] = ZERO + rest % np.uint32(10)
        rest = np.uint32(rest // np.uint32(10))
    return stop


@kernel
def _write_floats(bits: Array, out: Array, offsets: Array) -> bool:
    """Return whether every float could be written."""
    size = 0
    for row in range(len(bits)):
        exponent = bits[row] >> MANTISSA_BITS & 0xFF
        fraction = bits[row] & ((1 << MANTISSA_BITS) - 1)
        if exponent >= len(GAPS):
            return False
        digits = _shortest_digits(exponent, fraction) if exponent or fraction else 0
        if digits == UNDECIDED:
            return False
        decimals = DECIMALS[exponent]
        while decimals and digits % 10 == 0:
            digits //= 10
            decimals -= 1
        length = 1
        for power_of_ten in POWERS_OF_TEN:
            length += 1 if digits >= power_of_ten else 0

        if bits[row] >> 31:
            out[size] = MINUS
            size += 1
        leading_zeros = decimals - length
        if leading_zeros > MOST_LEADING_ZEROS:
            size = _append_decimal(digits, length, length - 1, out, size)
            out[size] = LOWER_E
            out[size + 1] = MINUS
            power = leading_zeros + 1
            size = _append_decimal(power, 1 if power < 10 else 2, 0, out, size + 2)
        else:
            size = _append_decimal(digits, max(length, decimals + 1), decimals, out, size)
        offsets[row + 1] = size
    return True
