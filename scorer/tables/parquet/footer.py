"""A Parquet file's footer: its columns, its row groups, and where their chunks lie.

Arrow's own objects for column chunks are not used, because asking for one that is encrypted or
damaged aborts the process.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError, first_sentence
from scorer.storage.places import Place
from scorer.tables.parquet import spec, thrift
from scorer.tables.parquet.spec import (
    ENCRYPTED_MAGIC,
    MAGIC,
    ChunkField,
    Element,
    File,
    Group,
    KeyValue,
    Metadata,
    Repetition,
    SizeStatistics,
    Sorting,
)
from scorer.tables.parquet.thrift import (
    BINARY,
    I32,
    I64,
    STRUCT,
    Struct,
    ThriftError,
    Value,
    get,
    items,
)

TRAILER_BYTES = 8  # The footer is followed by its size and the magic number.


class Damaged(ValueError):
    """The file contradicts itself."""


class Encrypted(Exception):
    """The footer or some of the columns are encrypted."""


class PageTooLarge(Exception):
    """Decompressing a page of the file would take far more memory than its size suggests."""


class ColumnChunk(NamedTuple):
    start: int
    size: int
    raw_size: int  # Its size once it is decompressed.
    string_bytes: int  # The size of its strings once they are decoded, or 0 if that is not given.
    values: int
    type: int
    codec: int
    file_path: bytes  # It is empty unless the chunk lies in another file.
    is_allowed: bool
    encoded: bytes  # The chunk's entry in the footer, as Thrift.

    @property
    def largest_decoded_size(self) -> int:
        """At worst, a chunk is a dictionary of one entry that every value repeats."""
        return self.raw_size * self.values


class RowGroup(NamedTuple):
    rows: int
    chunks: list[ColumnChunk]  # There is one for each leaf of the schema.
    sorting: list[Struct]


class TopColumn(NamedTuple):
    """A top-level column."""

    elements: list[Struct]  # Its tree, depth first.
    leaves: range

    @property
    def is_flat(self) -> bool:
        repetition = get(self.elements[0], Element.REPETITION, I32, Repetition.REQUIRED)
        return len(self.elements) == len(self.leaves) and repetition != Repetition.REPEATED

    @property
    def list_depths(self) -> list[int]:
        """How many lists enclose each leaf, which is its highest repetition level."""
        depths = []
        parent_depths = [0]  # A stack, with an entry for each element that is still to come.
        for element in self.elements:
            repetition = get(element, Element.REPETITION, I32, Repetition.REQUIRED)
            depth = parent_depths.pop() + (repetition == Repetition.REPEATED)
            parent_depths += [depth] * get(element, Element.CHILDREN, I32, 0)
            if is_leaf(element):
                depths.append(depth)
        return depths


class Footer:
    def __init__(self, source: pa.NativeFile) -> None:
        encoded = read_footer(source)
        self.start = source.size() - TRAILER_BYTES - len(encoded)
        summarizer = thrift.Summarizer((File.GROUPS, Group.CHUNKS), _column_chunk)
        self.fields = thrift.decode(encoded, summarizer)
        if File.ENCRYPTION in self.fields or File.SIGNING_KEY in self.fields:
            raise Encrypted
        self.columns = columns_of(self.fields)
        self.leaf_count = self.columns[-1].leaves.stop if self.columns else 0
        self.groups = [self._row_group(group) for group in items(self.fields, File.GROUPS)]
        self.rows = sum(group.rows for group in self.groups)
        promised = get(self.fields, File.ROWS, I64)
        if promised not in (0, self.rows):  # Early versions of parquet-rs left it at 0.
            raise Damaged(f"it promises {promised} rows and holds {self.rows}")

    def key_values(self) -> dict[bytes, bytes]:
        return {
            get(pair, KeyValue.KEY, BINARY): get(pair, KeyValue.VALUE, BINARY, b"")
            for pair in items(self.fields, File.KEY_VALUES)
        }

    def allows(self, columns: list[TopColumn]) -> bool:
        """Tell whether these columns are on the allow-list, and no chunks overlap."""
        elements = (element for column in columns for element in column.elements)
        return (
            spec.is_allowed_file(self.fields)
            and len(items(self.fields, File.COLUMN_ORDERS)) in (0, self.leaf_count)
            and all(map(spec.is_allowed_element, elements))
            and all(_has_copyable_chunks(group, columns) for group in self.groups if group.rows)
            and self._chunks_are_disjoint()
        )

    def _chunks_are_disjoint(self) -> bool:
        chunks = (chunk for group in self.groups if group.rows for chunk in group.chunks)
        spans = sorted((chunk.start, chunk.start + chunk.size) for chunk in chunks)
        spans = [(0, len(MAGIC)), *spans, (self.start, self.start)]
        return all(stop <= start for (_, stop), (start, _) in pairwise(spans))

    def _row_group(self, group: Struct) -> RowGroup:
        rows, chunks = get(group, Group.ROWS, I64), items(group, Group.CHUNKS)
        if rows < 0 or (rows and len(chunks) != self.leaf_count):
            raise Damaged("a row group does not match the schema")
        return RowGroup(rows, chunks, items(group, Group.SORTING))


def read_footer(source: pa.NativeFile) -> bytes:
    end = source.size() - TRAILER_BYTES
    trailer = source.read_at(TRAILER_BYTES, end) if end > 0 else b""
    if trailer.endswith(ENCRYPTED_MAGIC):
        raise Encrypted
    size = int.from_bytes(trailer[:4], "little")
    if not trailer.endswith(MAGIC) or size > end:
        raise Damaged("it does not end with a Parquet footer")
    return bytes(source.read_at(size, end - size))


def encode_footer(fields: Struct) -> bytes:
    """Return all that follows the last page of a file."""
    encoded = thrift.encode(fields)
    return encoded + len(encoded).to_bytes(4, "little") + MAGIC


def columns_of(footer: Struct) -> list[TopColumn]:
    columns = []
    elements: list[Struct] = []
    remaining = 1  # This many elements are still to come in the current column.
    first_leaf = leaf = 0
    for element in items(footer, File.SCHEMA)[1:]:
        children = get(element, Element.CHILDREN, I32, 0)
        elements.append(element)
        remaining += children - 1
        if is_leaf(element):
            leaf += 1
        if not remaining:
            columns.append(TopColumn(elements, range(first_leaf, leaf)))
            elements, remaining, first_leaf = [], 1, leaf
    if elements:
        raise Damaged("its schema is incomplete")
    return columns


def is_leaf(element: Struct) -> bool:
    return Element.TYPE in element and not get(element, Element.CHILDREN, I32, 0)


def leaves_of(columns: list[TopColumn]) -> list[int]:
    return [leaf for column in columns for leaf in column.leaves]


def kept_sorting(group: RowGroup, new_leaves: dict[int, int]) -> list[Struct]:
    """Renumber a group's sort keys. The order holds as far as the first key that is dropped."""
    kept = []
    for key in group.sorting:
        leaf = get(key, Sorting.LEAF, I32)
        if leaf not in new_leaves:
            break
        kept.append(key | {Sorting.LEAF: Value(I32, new_leaves[leaf])})
    return kept


def _column_chunk(chunk: Struct, encoded: bytes) -> ColumnChunk:
    if ChunkField.CRYPTO in chunk or ChunkField.ENCRYPTED_METADATA in chunk:
        raise Encrypted
    metadata = get(chunk, ChunkField.METADATA, STRUCT)
    start = get(metadata, Metadata.DATA_OFFSET, I64)
    dictionary_start = get(metadata, Metadata.DICTIONARY_OFFSET, I64, 0)
    if 0 < dictionary_start < start:  # Some writers put 0 for a page that is absent.
        start = dictionary_start
    sizes = get(metadata, Metadata.SIZE_STATISTICS, STRUCT, {})
    return ColumnChunk(
        start=start,
        size=get(metadata, Metadata.SIZE, I64),
        raw_size=get(metadata, Metadata.RAW_SIZE, I64),
        string_bytes=max(0, get(sizes, SizeStatistics.STRING_BYTES, I64, 0)),
        values=get(metadata, Metadata.VALUES, I64),
        type=get(metadata, Metadata.TYPE, I32),
        codec=get(metadata, Metadata.CODEC, I32),
        file_path=get(chunk, ChunkField.FILE_PATH, BINARY, b""),
        is_allowed=spec.is_allowed_chunk(chunk),
        encoded=encoded,
    )


def _has_copyable_chunks(group: RowGroup, columns: list[TopColumn]) -> bool:
    for column in columns:
        for leaf in column.leaves:
            chunk = group.chunks[leaf]
            if not chunk.is_allowed or chunk.values < group.rows:
                return False
            if chunk.values > group.rows and column.is_flat:
                return False
    return True


class StoredParquet(NamedTuple):
    """An open file, for a writer that copies its pages or its type annotations."""

    path: Place
    file: pa.NativeFile
    footer: Footer
    columns: dict[str, TopColumn]
    metadata: dict[bytes, bytes]  # The keys of the Arrow schema.


@contextmanager
def explained(path: Place) -> Iterator[None]:
    """Turn whatever is wrong with the file into one sentence."""
    try:
        yield
    except Encrypted:
        raise ScoreError(
            f"{path} is encrypted, in whole or in part; score a decrypted copy."
        ) from None
    except PageTooLarge as error:
        raise ScoreError(
            f"{path} has a page that {error}; "
            "write the file again with smaller pages or row groups."
        ) from None
    except (Damaged, ThriftError, UnicodeError, pa.ArrowException, OSError) as error:
        raise ScoreError(
            f"{path} cannot be read as Parquet ({first_sentence(error, 200)}); "
            "check that it is complete and not damaged."
        ) from error
