"""From text columns to the graph's inputs, in batches of which little is padding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, renumbered, to_arrow
from scorer.compute.slicing import ROW_BYTES, even_runs, slices, text_sizes
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.overlap import Overlap
from scorer.text.subwords import SubwordEncoder
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.text.tokens import split

SLICE_BYTES = 2**19  # of text tokenized at once: its working memory should stay in the cache


class Distinct(NamedTuple):
    texts: pa.Array
    rows: Array  # each row's text


class Parts(NamedTuple):
    """Rows divided into parts that each fit a budget of bytes."""

    columns: list[list[pa.Array]]  # The text columns of each part.
    places: Array | None  # Each row's place among the parts' rows. None if they are in order.


class Inputs:
    """Rows of text, encoded for a model. Training and scoring both feed from it.

    The texts of pairs repeat, so each is encoded once, and the graph is told which rows have it.
    """

    def __init__(self, tokenizer: Tokenizer, columns: Sequence[pa.Array]) -> None:
        self.streams = tokenizer.streams
        self.features: Array | None = None
        self.text_rows: list[Array] = []  # For pairs, this has each row's text in each stream.
        self.types: Encoded | None = None
        self._longer = 0  # The column whose texts are longer on the whole.
        if tokenizer.joiner:
            self._encode_joined(tokenizer.joiner, columns)
        elif len(columns) == 2:
            self._encode_pairs(tokenizer, columns)
        else:
            self._describe_rows(_encode(self.streams[0], columns[0]))

    def _describe_rows(self, texts: Encoded) -> None:
        """Take the facts about each row from the one sequence of ids that it has."""
        self.encoded, self.lengths = [texts], [texts.lengths]
        self.blank, self.cut, self.unreadable = texts.blank, texts.cut, texts.unreadable
        self.words, self.unknown = texts.words, texts.unknown

    def _encode_joined(self, encoder: SubwordEncoder, columns: Sequence[pa.Array]) -> None:
        """Encode a row's one or two texts as a single sequence."""
        if len(columns) == 2:
            sides = [distinct(column) for column in columns]
        else:
            sides = [Distinct(columns[0], np.arange(len(columns[0])))]
        joined, types = encoder.encode_joined(sides, self.streams[0].max_length)
        self._describe_rows(joined)
        if encoder.has_types:
            self.types = joined._replace(ids=types)

    def _encode_pairs(self, tokenizer: Tokenizer, columns: Sequence[pa.Array]) -> None:
        """Encode the distinct texts of each side, and combine their facts for each row."""
        sides = [distinct(column) for column in columns]
        self.text_rows = [sides[stream.columns[0]].rows for stream in self.streams]
        self.encoded = [_encode(stream, sides[stream.columns[0]].texts) for stream in self.streams]
        if tokenizer.overlap:
            self.features = _compared(tokenizer.overlap, sides)
        # Each column's own stream comes before any further ones.
        first, second = self.encoded[:2]
        first_rows, second_rows = self.text_rows[:2]
        self.lengths = [first.lengths[first_rows], second.lengths[second_rows]]
        self._longer = int(self.lengths[1].sum() > self.lengths[0].sum())
        self.blank = first.blank[first_rows] & second.blank[second_rows]
        self.cut = first.cut[first_rows] | second.cut[second_rows]
        self.unreadable = first.unreadable[first_rows] | second.unreadable[second_rows]
        self.words = first.words[first_rows] + second.words[second_rows]
        self.unknown = first.unknown[first_rows] + second.unknown[second_rows]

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


def divide(columns: Sequence[pa.Array], size: int, deduplicate: bool) -> Parts:
    """Divide rows into parts of about `size` bytes. The texts of pairs are always deduplicated."""
    if len(columns) == 2:
        return _divide_pairs([distinct(column) for column in columns], size)
    texts, places = distinct(columns[0]) if deduplicate else (columns[0], None)
    return Parts([[part] for part in slices(texts, size)], places)


def _divide_pairs(sides: list[Distinct], size: int) -> Parts:
    """Group rows by their longer side, charging for each of its texts once."""
    sizes = [text_sizes(side.texts)[side.rows] for side in sides]
    longer = int(sizes[1].sum() > sizes[0].sum())
    order = sides[longer].rows.argsort(kind="stable")
    is_first_use = np.diff(sides[longer].rows[order], prepend=-1) != 0
    costs = np.where(is_first_use, sizes[longer][order], 0) + sizes[1 - longer][order] + ROW_BYTES
    groups = [order[start:stop] for start, stop in even_runs(costs, size)]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return Parts([[_taken(side, rows) for side in sides] for rows in groups], places)


def _taken(side: Distinct, rows: Array) -> pa.Array:
    """Return some rows of a side, without repeating their texts."""
    return pa.DictionaryArray.from_arrays(to_arrow(side.rows[rows]), side.texts, safe=False)


def _encode(stream: Stream, texts: pa.Array) -> Encoded:
    parts = slices(texts, stream.encoder.slice_bytes)
    return Encoded.join([stream.encoder.encode(part, stream.max_length) for part in parts])


def _compared(overlap: Overlap, sides: list[Distinct]) -> Array:
    if sum(side.texts.nbytes for side in sides) <= SLICE_BYTES:
        return overlap.features(sides)
    parts = _divide_pairs(sides, SLICE_BYTES)
    features = [overlap.features([distinct(side) for side in part]) for part in parts.columns]
    return np.concatenate(features)[parts.places]
