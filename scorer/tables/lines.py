"""What CSV and JSON Lines share: blocks of bytes in, and lines of text out."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.arrays import Array, from_strings, read_only, string_array, to_arrow
from scorer.errors import ScoreError, UsageError
from scorer.kernels import kernel
from scorer.tables.reader import BATCH_BYTES, Reader, Reading

MAX_ROW_BYTES = 2**26
TOO_LONG = f"is over the limit of {MAX_ROW_BYTES // 2**20} MiB"


class LineReader(Reader):
    def __init__(self, path: Path, reading: Reading, expected: Sequence[str]) -> None:
        super().__init__(path, reading, expected)
        self.encoding = codec_name(reading.encoding)
        self.has_mark = self.file.read_at(3, 0) == codecs.BOM_UTF8

    def blocks(self) -> Iterator[tuple[bytes, float]]:
        """Yield the file as UTF-8, with the share read so far. The last block is empty."""
        with pa.OSFile(str(self.path)) as raw:
            raw.seek(3 * self.has_mark)
            stream = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
            try:
                while block := stream.read(BATCH_BYTES):
                    yield block, raw.tell() / raw.size()
            except UnicodeError:
                raise self.wrong_encoding() from None
        yield b"", 1.0

    def checked(self, lines: pa.Array) -> pa.Array:
        try:
            lines.validate(full=True)
        except pa.ArrowInvalid:
            raise self.wrong_encoding() from None
        return lines

    def wrong_encoding(self) -> ScoreError:
        return wrong_encoding(self.path, self.encoding)


def codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise UsageError(
            f"There is no encoding {encoding!r}; try cp1252, utf-16 or shift-jis."
        ) from None


def wrong_encoding(path: object, encoding: str) -> ScoreError:
    return ScoreError(
        f"{path} is not {encoding} text; name its encoding with --encoding, "
        "such as cp1252 or utf-16."
    )


def cut_out(data: bytes, bounds: Array) -> pa.Array:
    """Return the strings that pairs of a start and a stop mark."""
    with_gaps = string_array(data, bounds.ravel())
    return with_gaps.take(to_arrow(np.arange(0, bounds.size, 2)))


def literal(text: str) -> pa.Scalar:
    return from_strings([text])[0]


def concatenate(*parts: pa.Array | str) -> pa.Array:
    """Join strings row by row. A null adds nothing."""
    values = [literal(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*values, literal(""), null_handling="replace")


def joined_bytes(*parts: pa.Array | str) -> pa.Buffer:
    """Join strings row by row, and then the rows."""
    lines = concatenate(*parts)
    _, offsets, data = lines.buffers()
    return data[: np.frombuffer(offsets, np.int64)[len(lines)]]


def contains_any(texts: pa.Array, special: Array) -> bool:
    """Tell quickly whether any text might hold a byte that `special`, a table of 256, marks."""
    return bool(_any_marked(read_only(texts.buffers()[2] or b""), special))


@kernel
def _any_marked(data: Array, special: Array) -> bool:
    for byte in data:  # noqa: SIM110
        if special[byte]:
            return True
    return False
