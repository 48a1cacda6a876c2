"""Read the file of a supervised fastText model, `.bin` or `.ftz`, as fastText 0.9 writes it.

The file is a header, the dictionary, the input matrix and the output matrix, all little-endian.
Every size is checked against the bytes that are left before anything is allocated for it. A
matrix's values are read only when they are asked for, a block of rows at a time.
"""

import io
import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from scorer.compute.arrays import Array, ByteRanges
from scorer.compute.kernels import kernel
from scorer.errors import ScoreError, require
from scorer.model.file import FASTTEXT_MAGIC, foreign_format

VECTORS_HEADER = re.compile(rb"\d+ \d+\r?\n")  # The first line of `.vec` and of word2vec's `.bin`.
NEWEST_VERSION = 12
CBOW, SKIPGRAM, SUPERVISED = 1, 2, 3
LOSSES = {1: "hs", 2: "ns", 3: "softmax", 4: "ova"}
CENTROIDS = 256  # A product quantizer has this many for each group of columns.
ENTRY_TAIL = 10  # A dictionary's word is followed by a NUL, an int64 count and an int8 type.
WORD, LABEL = 0, 1
NOT_PRUNED = -1


class Matrix(NamedTuple):
    rows: int
    columns: int
    read: Callable[[int, int], Array]  # It returns the float32 rows from a start to a stop.


class FastTextFile(NamedTuple):
    loss: str
    min_characters: int
    max_characters: int
    max_words: int
    buckets: int
    kept_buckets: Array | None  # The bucket of each row after the words, if the model was pruned.
    words: ByteRanges
    labels: ByteRanges
    label_counts: Array
    inputs: Matrix  # It has a row for each word, and then one for each bucket.
    outputs: Matrix  # It has a row for each label.


def is_fasttext_model(path: Path) -> bool:
    """Whether a file has fastText's magic number, or else its extension and no other format."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    has_other_format = start.startswith(b"PK") or foreign_format(start)  # A checkpoint is a zip.
    has_extension = path.suffix.lower() in (".bin", ".ftz", ".vec")
    return start.startswith(FASTTEXT_MAGIC) or (has_extension and not has_other_format)


def read_fasttext(file: BinaryIO, name: str) -> FastTextFile:
    """Read a model. The file must stay open, since the matrices' values are read on demand."""
    try:
        return _read_model(file, name)
    except ValueError as error:
        raise damaged(name, error) from None


def damaged(name: str, cause: ValueError) -> ScoreError:
    return ScoreError(f"{name} is a damaged fastText model ({cause}); copy or save it again.")


def spellings(entries: ByteRanges) -> Iterator[bytes]:
    data, starts, stops = entries
    view = data.data
    return (bytes(view[start:stop]) for start, stop in zip(starts, stops, strict=True))


def huffman_tree(counts: Array) -> Array:
    """Return the left and the right child of each inner node, as fastText's `hs` loss has them.

    The labels, commonest first, are the first nodes. The inner nodes follow, and the root is last.
    """
    weights = counts.tolist()
    leaf, inner = len(counts) - 1, len(counts)
    children: list[int] = []
    while len(children) < 2 * (len(counts) - 1):
        if leaf >= 0 and (inner == len(weights) or weights[leaf] < weights[inner]):
            children.append(leaf)
            leaf -= 1
        else:
            children.append(inner)
            inner += 1
        if len(children) % 2 == 0:
            weights.append(weights[children[-2]] + weights[children[-1]])
    return np.array(children, np.int64).reshape(-1, 2)


def _read_model(file: BinaryIO, name: str) -> FastTextFile:
    start = _read_at(file, 0, 64)
    if VECTORS_HEADER.match(start):
        raise _word_vectors(name)
    if not start.startswith(FASTTEXT_MAGIC):
        raise ScoreError(
            f"{name} does not start as a fastText model does; copy it again, or decompress it."
        )
    file.seek(len(FASTTEXT_MAGIC))
    [version] = _unpack(file, "<i")
    if version > NEWEST_VERSION:
        raise ScoreError(f"{name} has version {version} of fastText's format; save it with 0.9.")
    header = _unpack(file, "<12id")
    dimensions, _, _, _, _, max_words, loss, kind, buckets, shortest, longest, _, _ = header
    if kind in (CBOW, SKIPGRAM):
        raise _word_vectors(name)
    require(kind == SUPERVISED and loss in LOSSES, "its kind of model or its loss is unknown")
    require(dimensions > 0 and buckets >= 0, "it has a negative size")

    entries, word_count, label_count, _, pruned_count = _unpack(file, "<3i2q")
    require(min(word_count, label_count) >= 0, "it has a negative size")
    require(entries == word_count + label_count, "its dictionary's sizes do not add up")
    data, starts, stops = _read_entries(file, entries)
    kinds = data[stops + ENTRY_TAIL - 1]
    is_sorted = (kinds[:word_count] == WORD).all() and (kinds[word_count:] == LABEL).all()
    require(is_sorted, "its dictionary does not list words and then labels")
    label_counts = data[stops[word_count:, None] + 1 + np.arange(8)].view("<i8")[:, 0]
    require(label_counts.min(initial=0) >= 0, "a label's count is negative")
    kept_buckets = None if pruned_count == NOT_PRUNED else _read_kept(file, pruned_count)

    [is_quantized] = _unpack(file, "<?")
    rows = word_count + (buckets if kept_buckets is None else len(kept_buckets))
    inputs = _read_matrix(file, rows, dimensions, is_quantized)
    [has_quantized_outputs] = _unpack(file, "<?")
    outputs = _read_matrix(file, label_count, dimensions, is_quantized and has_quantized_outputs)
    # Version 11 stored the lengths of character n-grams in a supervised model, but used none.
    has_characters = version != 11 and longest >= max(1, shortest)
    return FastTextFile(
        loss=LOSSES[loss],
        min_characters=max(1, shortest) if has_characters else 1,
        max_characters=longest if has_characters else 0,
        max_words=max(1, max_words),
        buckets=buckets,
        kept_buckets=kept_buckets,
        words=(data, starts[:word_count], stops[:word_count]),
        labels=(data, starts[word_count:], stops[word_count:]),
        label_counts=label_counts,
        inputs=inputs,
        outputs=outputs,
    )


def _word_vectors(name: str) -> ScoreError:
    return ScoreError(
        f"{name} holds word vectors, not a classifier; export a model that "
        "`fasttext supervised` has trained."
    )


def _bytes_left(file: BinaryIO) -> int:
    position = file.tell()
    end = file.seek(0, io.SEEK_END)
    file.seek(position)
    return end - position


def _skip(file: BinaryIO, size: int) -> int:
    """Pass over some bytes, and return where they start."""
    require(0 <= size <= _bytes_left(file), "it is cut short")
    return file.seek(size, io.SEEK_CUR) - size


def _read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)


def _take(file: BinaryIO, size: int) -> bytes:
    return _read_at(file, _skip(file, size), size)


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, _take(file, struct.calcsize(layout)))


def _read_entries(file: BinaryIO, count: int) -> ByteRanges:
    """Read the dictionary. Its size in bytes is not stored, so the read doubles until it fits."""
    position, left = file.tell(), _bytes_left(file)
    require(count * ENTRY_TAIL <= left, "it is cut short")
    starts, stops = np.empty((2, count), np.int64)
    size = 2 * count * ENTRY_TAIL
    while True:
        data = np.frombuffer(_read_at(file, position, min(size, left)), np.uint8)
        if (end := _find_entries(data, starts, stops)) >= 0:
            file.seek(position + end)
            return data, starts, stops
        require(size < left, "it is cut short")
        size *= 2


@kernel
def _find_entries(data: Array, starts: Array, stops: Array) -> int:
    """Find each entry's word. Return where the last entry ends, or -1 if the data ends first."""
    at = 0
    for entry in range(len(starts)):
        starts[entry] = at
        while at < len(data) and data[at]:
            at += 1
        stops[entry] = at
        at += ENTRY_TAIL
        if at > len(data):
            return -1
    return at


def _read_kept(file: BinaryIO, count: int) -> Array:
    """Read the pairs of a bucket and its row, and return the buckets in the order of their rows."""
    buckets, rows = np.frombuffer(_take(file, 8 * count), "<i4").reshape(count, 2).T
    order = rows.argsort()
    require(np.array_equal(rows[order], np.arange(count)), "its pruned rows are out of range")
    kept: Array = buckets[order]
    return kept


def _read_matrix(file: BinaryIO, rows: int, columns: int, is_quantized: bool) -> Matrix:
    [has_norms] = _unpack(file, "<?") if is_quantized else [False]
    require(_unpack(file, "<2q") == (rows, columns), "a matrix does not match the dictionary")
    if not is_quantized:
        position = _skip(file, 4 * rows * columns)
        return Matrix(rows, columns, partial(_read_dense, file, position, columns))
    [code_bytes] = _unpack(file, "<i")
    read_directions = _read_quantized(file, rows, columns, code_bytes)
    if not has_norms:
        return Matrix(rows, columns, read_directions)
    read_norms = _read_quantized(file, rows, 1, rows)

    def read_rows(start: int, stop: int) -> Array:
        scaled: Array = read_directions(start, stop) * read_norms(start, stop)
        return scaled

    return Matrix(rows, columns, read_rows)


def _read_dense(file: BinaryIO, position: int, columns: int, start: int, stop: int) -> Array:
    data = _read_at(file, position + 4 * start * columns, 4 * (stop - start) * columns)
    return np.frombuffer(data, "<f4").reshape(stop - start, columns)


def _read_quantized(
    file: BinaryIO, rows: int, columns: int, code_bytes: int
) -> Callable[[int, int], Array]:
    """Read a product quantizer. A row has a byte for each group of columns, to pick a centroid."""
    position = _skip(file, code_bytes)
    stored_columns, groups, width, last_width = _unpack(file, "<4i")
    fits = groups > 0 and 0 < last_width <= width and (groups - 1) * width + last_width == columns
    require(
        fits and stored_columns == columns and code_bytes == rows * groups,
        "a quantizer does not match its matrix",
    )
    centroids = np.frombuffer(_take(file, 4 * CENTROIDS * columns), "<f4")
    # Each group's centroids lie together, and the last group may be narrower than the others.
    group_of_column, offset_in_group = np.divmod(np.arange(columns), width)
    widths = np.where(group_of_column == groups - 1, last_width, width)
    first_values = group_of_column * CENTROIDS * width + offset_in_group

    def read_rows(start: int, stop: int) -> Array:
        data = _read_at(file, position + start * groups, (stop - start) * groups)
        codes = np.frombuffer(data, np.uint8).reshape(stop - start, groups)
        decoded: Array = centroids[first_values + codes[:, group_of_column] * widths]
        return decoded

    return read_rows
