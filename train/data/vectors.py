"""Pretrained word vectors: GloVe text, fastText `.vec` and word2vec `.bin`, read as streams."""

import gzip
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, takewhile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.text.characters import fold
from scorer.text.words import WordEncoder

log = logging.getLogger(__name__)

STATISTICS_ROWS = 100_000  # A file's mean and deviation come from this many of its first rows.
NUMBER = re.compile(rb"[-+]?[\d.]+([eE][-+]?\d+)?")
HEADER = re.compile(rb"\s*\d+\s+(\d+)\s*")
ARCHIVE_MEMBER = re.compile(r"(.*\.zip)(?:[:/](.+))?", re.IGNORECASE)


class Vectors(NamedTuple):
    """One file's vectors for the words that were asked for."""

    found: dict[str, Array]
    mean: float
    deviation: float
    width: int


def vector_file(name: str) -> Path:
    """Return the file that a name of --vectors refers to, which may be an archive."""
    zipped = ARCHIVE_MEMBER.fullmatch(name)
    return Path(zipped[1] if zipped else name)


def read_vectors(names: Sequence[str], encoders: Sequence[WordEncoder]) -> list[Vectors]:
    wanted = {word for encoder in encoders for word in (*encoder.words, *encoder.forms)}
    return read_words(names, wanted)


def read_words(names: Sequence[str], wanted: set[str], leading: int = 0) -> list[Vectors]:
    """Read the `wanted` words, and each file's `leading` ones, which are its commonest."""
    if not wanted:
        raise ScoreError("No word is used often enough to get a vector; lower min_count.")
    files = [_read(name, wanted, leading) for name in names]
    if len({file.width for file in files}) > 1:
        raise ScoreError(
            f"The --vectors files have different widths ({listing(f.width for f in files)}), "
            "so they cannot be averaged; give files of one width."
        )
    return files


def embedding_table(files: list[Vectors], encoder: WordEncoder, seed: int) -> tuple[Array, int]:
    """Return a table with a vector for each id, and the number of ids that the files cover.

    A vector is the mean over the files that have the word, or is random if none has it.
    """
    sums, counts = np.zeros((encoder.size, files[0].width)), np.zeros((encoder.size, 1))
    for file in files:
        # A stem takes the vector of its commonest form, and forms are in order of frequency.
        ids = zip(encoder.forms[::-1], encoder.form_ids[::-1].tolist(), strict=True)
        chosen = {at: file.found[form] for form, at in ids if form in file.found}
        for at in chosen.keys() - {0, encoder.size - 1}:
            sums[at] += chosen[at]
            counts[at] += 1
    mean, deviation = np.mean([(file.mean, file.deviation) for file in files], axis=0)
    drawn = np.random.default_rng(seed).normal(mean, deviation, sums.shape)
    table = np.where(counts > 0, sums / np.maximum(counts, 1), drawn).astype(np.float32)
    return table, int(np.count_nonzero(counts))


def mean_vectors(files: list[Vectors], words: Sequence[str], seed: int) -> Array:
    """Return each word's mean vector over the files that have it, or a random one if none has."""
    mean, deviation = np.mean([(file.mean, file.deviation) for file in files], axis=0)
    table = np.random.default_rng(seed).normal(mean, deviation, (len(words), files[0].width))
    for row, word in enumerate(words):
        if found := [file.found[word] for file in files if word in file.found]:
            table[row] = sum(found) / len(found)
    return table.astype(np.float32)


def log_coverage(covered: int, words: int) -> None:
    share = f"{covered / words:.1%}"
    log.info("Vectors cover %s of %s words (%s).", f"{covered:,}", f"{words:,}", share)


def _read(name: str, wanted: set[str], leading: int) -> Vectors:
    found: dict[str, Array] = {}
    rows, total, squares, width = 0, 0.0, 0.0, 0
    try:
        with _opened(name) as (file, binary):
            for token, width, raw in _binary_rows(file) if binary else _text_rows(file):
                written = token.decode(errors="replace")
                word = written.lower() if written.isascii() else "".join(map(fold, written))
                is_wanted = word in wanted or len(found) < leading
                needed = is_wanted and (word == written or word not in found)
                if not needed and rows >= STATISTICS_ROWS:
                    continue
                vector = np.frombuffer(raw, "<f4") if binary else np.array(raw.split(), np.float32)
                if len(vector) != width or not np.isfinite(vector).all():
                    raise ValueError(f"the row for {written[:40]!r} is not {width} numbers")
                if needed:
                    found[word] = vector
                if rows < STATISTICS_ROWS:
                    rows, total = rows + 1, total + float(vector.sum())
                    squares += float(vector @ vector)
    except (ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ScoreError(
            f"{name} cannot be read as word vectors ({str(error)[:100]}); give GloVe text, "
            "a fastText .vec file or a word2vec .bin file."
        ) from error
    if wanted.isdisjoint(found):
        raise ScoreError(f"{name} has a vector for none of the training words; check --vectors.")
    mean = total / (rows * width)
    return Vectors(found, mean, max(squares / (rows * width) - mean**2, 0) ** 0.5, width)


@contextmanager
def _opened(name: str) -> Iterator[tuple[IO[bytes] | gzip.GzipFile, bool]]:
    """Open FILE, FILE.gz or ARCHIVE.zip:MEMBER, and say if it is in word2vec's binary format."""
    if zipped := ARCHIVE_MEMBER.fullmatch(name):
        with zipfile.ZipFile(zipped[1]) as archive:
            members = [item.filename for item in archive.infolist() if not item.is_dir()]
            member = zipped[2] or (members[0] if len(members) == 1 else "")
            if member not in members:
                raise ScoreError(f"Name one of {listing(members)} as {zipped[1]}:MEMBER.")
            with archive.open(member) as file:
                yield file, member.endswith(".bin")
    else:
        with gzip.open(name) if name.endswith(".gz") else Path(name).open("rb") as stream:
            yield stream, name.removesuffix(".gz").endswith(".bin")


def _text_rows(file: IO[bytes] | gzip.GzipFile) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield each line's token, the width of the vectors, and the line's numbers as text.

    A token may hold spaces, so the numbers are counted from the end of the line.
    """
    first = file.readline().removeprefix(b"\xef\xbb\xbf")
    # A header also gives the number of rows, which is often wrong and is not needed.
    if header := HEADER.fullmatch(first):
        width, first = int(header[1]), b""
    else:
        width = sum(1 for _ in takewhile(NUMBER.fullmatch, first.split()[:0:-1]))
    if not width:
        raise ValueError("its first line has no numbers")
    for line in chain([first], file):
        if row := line.rstrip().replace(b"\t", b" "):
            *token, numbers = row.split(b" ", max(1, row.count(b" ") + 1 - width))
            yield b" ".join(token), width, numbers


def _binary_rows(file: IO[bytes] | gzip.GzipFile) -> Iterator[tuple[bytes, int, bytes]]:
    if not (header := HEADER.fullmatch(file.readline(100))):
        raise ValueError("it does not start with two numbers; for fastText, give the .vec file")
    width, data, at = int(header[1]), b"", 0
    while block := file.read(2**20):
        data, at = data[at:] + block, 0
        while 0 <= (space := data.find(b" ", at)) < len(data) - 4 * width:
            yield data[at:space].lstrip(b"\n"), width, data[space + 1 : space + 1 + 4 * width]
            at = space + 1 + 4 * width
    if data[at:].strip():
        raise ValueError("it ends in the middle of a row")
