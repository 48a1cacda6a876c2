"""Arrays as JSON strings: little-endian bytes, compressed with zlib, in base64."""

import base64
import zlib

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.stored import checked


def pack(values: Array, dtype: str) -> str:
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes(), 1)).decode()


def unpack(text: str, dtype: str, most: int) -> Array:
    """Read an array of at most `most` items, without expanding any more than that."""
    text = checked(text, str)
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(text), most * np.dtype(dtype).itemsize + 1)
    except zlib.error as error:
        raise ValueError("an array cannot be decompressed") from error
    if not stream.eof:
        raise ValueError(f"an array is cut short, or has more than {most:,} items")
    return np.frombuffer(data, dtype)


def unpack_keys(text: str) -> Array:
    """Read distinct 64-bit hashes. They hardly compress, so the text's length bounds how many."""
    return unpack(text, "<u8", len(checked(text, str)))


def unpack_words(text: str) -> list[str]:
    """Split words that were joined by spaces, which no token holds."""
    text = checked(text, str)
    return text.split(" ") if text else []
