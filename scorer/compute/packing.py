"""Arrays as JSON strings: little-endian bytes, compressed with zlib, in base64."""

import base64
import zlib

import numpy as np

from scorer.compute.arrays import Array


def pack(values: Array, dtype: str) -> str:
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes(), 1)).decode()


def unpack(text: str, dtype: str) -> Array:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)


def unpack_words(text: str) -> list[str]:
    """Split words that were joined by spaces, which no token holds."""
    return text.split(" ") if text else []
