"""Find the next of a few bytes with vector instructions, as `memchr` does for one byte."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from scorer.compute.arrays import Array
from scorer.compute.kernels import inlined

LANES = 32


@inlined
def find_any(data: Array, at: int, first: int, second: int, third: int) -> int:
    """Return where the first of three bytes lies from `at` on, or the length of `data`."""
    while at + LANES <= len(data):
        lane = _first_matching_lane(data, at, first, second, third)
        at += lane
        if lane < LANES:
            return at
    while at < len(data) and data[np.uintp(at)] not in (first, second, third):
        at += 1
    return at


@intrinsic  # type: ignore[untyped-decorator]
def _first_matching_lane(
    _typing: Any, data: Any, at: Any, first: Any, second: Any, third: Any
) -> Any:
    """Compare `LANES` bytes at once. Numba does not vectorize a loop that can stop early."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, position, *wanted_bytes = arguments
        byte_type = ir.IntType(8)
        vector_type = ir.VectorType(byte_type, LANES)
        array = context.make_array(signature.args[0])(context, builder, array_value)
        address = builder.bitcast(builder.gep(array.data, [position]), vector_type.as_pointer())
        loaded = builder.load(address, align=1)

        mask_type = ir.IntType(LANES)
        mask = mask_type(0)
        for wanted in wanted_bytes:
            repeated = vector_type(None)
            for lane in range(LANES):
                byte = builder.trunc(wanted, byte_type)
                repeated = builder.insert_element(repeated, byte, ir.IntType(32)(lane))
            equal = builder.icmp_unsigned("==", loaded, repeated)
            mask = builder.or_(mask, builder.bitcast(equal, mask_type))
        # The count of trailing zeros is `LANES` if nothing matched.
        return builder.zext(builder.cttz(mask, ir.IntType(1)(0)), ir.IntType(64))

    return numba.int64(data, numba.int64, numba.int64, numba.int64, numba.int64), generate
