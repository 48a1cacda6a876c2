"""What the readers of text files share: blocks of UTF-8, and the handling of malformed rows."""

import codecs
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NoReturn

import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, explain_os_error
from scorer.tables.compression import decompressed
from scorer.tables.extensions import ZIP
from scorer.tables.reader import MAX_BYTES, TOO_LONG, Reader, Request
from scorer.tables.recognition import refuse_binary
from scorer.tables.records import OVERSIZE

WIDE_COLUMNS = 1000
MAX_BAD_BYTES = 2**28
BAD_ROW_OVERHEAD = 100  # Python takes about this many bytes to hold one more row.


class LineReader(Reader):
    row_unit = "line"  # What a message calls a row's position.

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.encoding = codec_name(self.reading.encoding)
        self.name = self.source.name
        self.request = request
        self.has_byte_order_mark = False
        self._bad_rows = request.bad_rows
        self._bad_bytes = 0

    def blocks(self, size: int) -> Iterator[tuple[bytes, float]]:
        """Yield the file as UTF-8, with the share read so far. The last block is empty."""
        blocks = utf8_blocks(self.request, size)
        first, progress = next(blocks)
        self.has_byte_order_mark = first.startswith(codecs.BOM_UTF8)
        if first != codecs.BOM_UTF8:
            yield first.removeprefix(codecs.BOM_UTF8), progress
        yield from blocks

    def malformed(self, line: int, row: bytes, problem: str) -> None:
        """Stop, unless malformed rows are being collected."""
        if self._bad_rows is None:
            raise ScoreError(
                f"{self.path}, {self.row_unit} {line}: the row {problem}, or collect such rows "
                "of the input to `score run` with --bad-rows."
            )
        if line not in self._bad_rows:
            self._bad_bytes += len(row) + BAD_ROW_OVERHEAD
        self._bad_rows[int(line)] = row
        if self._bad_bytes > MAX_BAD_BYTES:
            raise ScoreError(f"{self.path} has too many malformed rows; line {line} {problem}.")

    def check_sizes(self, widths: Array, lines: Array) -> None:
        oversize = lines[widths == OVERSIZE]
        if len(oversize):
            line = oversize[0]
            raise ScoreError(
                f"{self.path}, {self.row_unit} {line}: the row {TOO_LONG}; shorten it."
            )

    def checked(self, lines: pa.Array) -> pa.Array:
        try:
            lines.validate(full=True)
        except pa.ArrowInvalid:
            self.refuse_encoding()
        return lines

    def refuse_encoding(self) -> NoReturn:
        if not self.name.compression:
            refuse_binary(self.path)
        raise wrong_encoding(self.path, self.encoding) from None


def utf8_blocks(request: Request, size: int) -> Iterator[tuple[bytes, float]]:
    """Decompress and transcode a file. Each block comes with the share read; the last is empty."""
    path, compression = request.source.place, request.source.name.compression
    encoding = codec_name(request.reading.encoding)
    with ExitStack() as opened:
        stream = raw = opened.enter_context(path.open())
        if compression == ZIP:
            from scorer.tables.archive import unzipped

            stream = opened.enter_context(unzipped(path, raw))
        elif compression:
            stream = decompressed(raw, compression)
        stream = pa.transcoding_input_stream(pa.input_stream(stream, None), encoding, "utf-8")
        try:
            while block := stream.read(size):
                yield block, raw.tell() / raw.size()
        except UnicodeError:
            raise wrong_encoding(path, encoding) from None
        except (OSError, EOFError) as error:
            raise ScoreError(f"{path} cannot be read: {explain_os_error(error)}") from error
    yield b"", 1.0


def block_size(size: int, wanted: pa.Schema) -> int:
    """Enlarge the batches of a wide table, since each column of each batch has a fixed cost."""
    return min(size * (1 + len(wanted) // WIDE_COLUMNS), max(size, MAX_BYTES))


def codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)  # This refuses codecs that are not for text.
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
