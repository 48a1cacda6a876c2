"""From text columns to the graph's inputs, in batches of which little is padding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, renumbered, to_arrow
from scorer.compute.slicing import ROW_BYTES, even_runs, slices, text_sizes
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.overlap import FEATURES
from scorer.text.subwords import SubwordEncoder
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.text.tokens import split

SLICE_BYTES = 2**19  # of text tokenized at once: its working memory should stay in the cache


class Distinct(NamedTuple):
    texts: pa.Array
    rows: Array  # each row's text


class Inputs:
    """Rows of text, encoded for a model. Training and scoring both feed from it.

    The texts of pairs repeat, so each is encoded once, and the graph is told which rows have it.
    """

    def __init__(self, tokenizer: Tokenizer, columns: Sequence[pa.Array]) -> None:
        self.streams = tokenizer.streams
        self.features: Array | None = None
        self.text_rows: list[Array] = []  # for pairs: each row's text in each stream
        self.types: Encoded | None = None
        main, sides = self.streams[0], [distinct(c) for c in columns] if len(columns) == 2 else []
        if isinstance(main.encoder, SubwordEncoder) and len(main.columns) == 2:
            sides = sides or [Distinct(columns[0], np.arange(len(columns[0])))]
            joined, types = main.encoder.encode_joined(sides, main.max_length)
            self.encoded = [joined]
            self.types = joined._replace(ids=types) if main.encoder.has_types else None
        else:
            if sides:
                columns = [side.texts for side in sides]
                self.text_rows = [sides[stream.columns[0]].rows for stream in self.streams]
                self.features = _compared(tokenizer, sides) if tokenizer.overlap else None
            self.encoded = [_encode(stream, columns[stream.columns[0]]) for stream in self.streams]
        own = self.encoded[: len(columns)]  # each column's own stream comes before any further ones
        self.lengths, self._longer = [texts.lengths for texts in own], 0
        _, _, self.blank, self.cut, self.words, self.unknown = own[0]
        if self.text_rows:
            (first, second), (rows, others) = own, self.text_rows[:2]
            self.lengths = [first.lengths[rows], second.lengths[others]]
            self._longer = int(self.lengths[1].sum() > self.lengths[0].sum())
            self.blank = first.blank[rows] & second.blank[others]
            self.cut = first.cut[rows] | second.cut[others]
            self.words = first.words[rows] + second.words[others]
            self.unknown = first.unknown[rows] + second.unknown[others]

    def __len__(self) -> int:
        return len(self.blank)

    def by_length(self, rows: Array) -> Array:
        """Sort rows by length. Pairs go by their longer side, with the rows of a text together."""
        if self.text_rows:
            rows = rows[self.text_rows[self._longer][rows].argsort(kind="stable")]
        # Lengths fit 16 bits, which NumPy sorts by radix.
        return rows[self.lengths[self._longer][rows].astype(np.uint16).argsort(kind="stable")]

    def batches(self, rows: Array, budget: int) -> Iterator[Array]:
        """Group rows so that each group, once padded, has about `budget` ids or is one row."""
        if len(rows) == 1:
            yield rows
            return
        order = self.by_length(rows)
        stop = len(order)
        while stop:
            most = max(1, budget // max(1, self.lengths[self._longer][order[stop - 1]]))
            if self.text_rows:
                most = self._fitting_pairs(order[max(0, stop - budget) : stop][::-1], most, budget)
            yield order[max(0, stop - most) : stop]
            stop = max(0, stop - most)

    def unpadded_batches(self, rows: Array, budget: int) -> Iterator[Array]:
        """Group only rows of one length, for a graph in which padding would change the rounding."""
        order = self.by_length(rows)
        changes = np.diff(self.lengths[self._longer][order]).nonzero()[0] + 1
        for equals in reversed(np.split(order, changes)):
            yield from self.batches(equals, budget)

    def _fitting_pairs(self, rows: Array, texts: int, budget: int) -> int:
        """Count the leading rows that have `texts` longer texts, and shorter ones that fit too."""
        distinct_so_far = np.cumsum(np.diff(self.text_rows[self._longer][rows], prepend=-1) != 0)
        widths = np.maximum.accumulate(self.lengths[1 - self._longer][rows])
        fits = (distinct_so_far <= texts) & (widths * np.arange(len(rows)) <= 4 * budget)
        return int(fits.sum())

    def texts_of(self, stream: int, rows: Array) -> tuple[Array, Array | None]:
        """Return the texts that rows have in a stream and, for pairs, which of them each has."""
        if not self.text_rows:
            return rows, None
        texts, places = renumbered(self.text_rows[stream][rows])
        return texts, places.astype(np.int32)

    def feed(self, rows: Array) -> dict[str, Array]:
        """Return the graph's inputs for some rows."""
        feed = {}
        for k, (stream, encoded) in enumerate(zip(self.streams, self.encoded, strict=True)):
            texts, places = self.texts_of(k, rows)
            feed[f"ids_{k}"], feed[f"lengths_{k}"] = encoded.padded(texts, stream.pad_id)
            if places is not None:
                feed[f"rows_{k}"] = places
        if self.types:
            feed["types_0"] = self.types.padded(rows)[0]
        if self.features is not None:
            feed["features"] = self.features[rows]
        return feed


def distinct(column: pa.Array) -> Distinct:
    if not pa.types.is_dictionary(column.type):
        if len(column) == 1:
            return Distinct(column, np.zeros(1, np.int64))
        coded = column.dictionary_encode("encode")
        return Distinct(coded.dictionary, codes_of(coded))
    used, rows = renumbered(codes_of(column))
    return Distinct(column.dictionary.take(to_arrow(used, used >= 0)), rows)


def blank_rows(columns: Sequence[pa.Array], characters: Characters) -> Array:
    def blank(texts: pa.Array) -> Array:
        return np.concatenate(
            [split(part, characters).blank for part in slices(texts, SLICE_BYTES)]
        )

    found: Array = np.logical_and.reduce([blank(texts) for texts in columns])
    return found


def pair_groups(sides: list[Distinct], size: int) -> Iterator[Array]:
    """Group rows by their longer side, charging for each of its texts once."""
    sizes = [text_sizes(side.texts)[side.rows] for side in sides]
    longer = int(sizes[1].sum() > sizes[0].sum())
    order = sides[longer].rows.argsort(kind="stable")
    first = np.diff(sides[longer].rows[order], prepend=-1) != 0
    costs = sizes[longer][order] * first + sizes[1 - longer][order] + ROW_BYTES
    for start, stop in even_runs(costs, size):
        yield order[start:stop]


def taken(side: Distinct, rows: Array) -> pa.Array:
    """Return some rows of a side, without repeating their texts."""
    return pa.DictionaryArray.from_arrays(to_arrow(side.rows[rows]), side.texts, safe=False)


def _encode(stream: Stream, texts: pa.Array) -> Encoded:
    parts = slices(texts, stream.encoder.slice_bytes)
    return Encoded.join([stream.encoder.encode(part, stream.max_length) for part in parts])


def _compared(tokenizer: Tokenizer, sides: list[Distinct]) -> Array:
    assert tokenizer.overlap
    if sum(side.texts.nbytes for side in sides) <= SLICE_BYTES:
        return tokenizer.overlap.features(sides)
    features = np.empty((len(sides[0].rows), FEATURES), np.float32)
    for rows in pair_groups(sides, SLICE_BYTES):
        features[rows] = tokenizer.overlap.features([distinct(taken(side, rows)) for side in sides])
    return features
