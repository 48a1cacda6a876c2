"""Turn text columns into the graph's inputs, batched by length to keep padding small."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, renumbered
from scorer.text.columns import (
    SLICE_BYTES,
    Distinct,
    distinct,
    divide_distinct,
    joined,
    joined_slices,
)
from scorer.text.encoded import Encoded
from scorer.text.markup import apply_markup_setting
from scorer.text.ngrams import NgramEncoder
from scorer.text.overlap import Overlap
from scorer.text.subwords import SubwordEncoder
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.text.tokens import SharedTokens

# If a model has both n-grams and a network, a batch may have this many n-gram ids for each id that
# the network's batch may have.
NGRAMS_PER_WORD = 32


class Inputs:
    """Rows of text, encoded for a model. Training and scoring both take their batches from this.

    Where a model reads its columns separately, texts tend to repeat, as a query does beside many
    documents. Each distinct text is then encoded once, and the input `rows_k` maps rows to texts.
    """

    def __init__(
        self, tokenizer: Tokenizer, columns: Sequence[pa.Array], shared: SharedTokens | None = None
    ) -> None:
        columns = apply_markup_setting(columns, tokenizer.markup)
        self.streams = tokenizer.streams
        self.features: Array | None = None
        # With separate columns, this has each row's index among the distinct texts of each stream.
        self.text_rows: list[Array] = []
        self.types: Array | None = None  # The token type ids, if a pair is joined into a sequence.
        self._longest = 0  # The index of the column that has the most ids in total.
        if tokenizer.joiner:
            self._encode_segments(tokenizer.joiner, columns)
        elif tokenizer.separate_columns:
            self._encode_separately(tokenizer, columns, shared)
        else:
            self._use_streams([_encode(stream, columns, shared) for stream in self.streams])
        # A model may have a network as well as n-grams. The network has inputs of its own, and it
        # decides the batches, because it takes far longer.
        self.embedded: Inputs | None = None
        if tokenizer.embedded and tokenizer.of_embedded:
            self.embedded = Inputs(tokenizer.of_embedded, columns)
            self.cut: Array = self.cut | self.embedded.cut

    def _use_streams(self, encoded: list[Encoded]) -> None:
        """Store the encoded streams. The first reads all of a row's text, so it describes a row."""
        whole = encoded[0]
        self.encoded = encoded
        self.blank, self.cut, self.unreadable = whole.blank, whole.cut, whole.unreadable
        self.words, self.unknown = whole.words, whole.unknown

    def _encode_segments(self, encoder: SubwordEncoder, columns: Sequence[pa.Array]) -> None:
        """Encode a row as one sequence. Its second segment has every column but the first."""
        if len(columns) == 1:
            sides = [Distinct(joined(columns), np.arange(len(columns[0])))]
        else:
            second = columns[1] if len(columns) == 2 else joined(columns[1:])
            sides = [distinct(columns[0]), distinct(second)]
        sequences, types = encoder.encode_joined(sides, self.streams[0].max_length)
        self._use_streams([sequences])
        if encoder.has_types:
            self.types = types

    def _encode_separately(
        self, tokenizer: Tokenizer, columns: Sequence[pa.Array], shared: SharedTokens | None
    ) -> None:
        """Encode the distinct texts of each column, and combine their counts for each row."""
        sides = [distinct(column) for column in columns]
        self.text_rows = [sides[stream.columns[0]].rows for stream in self.streams]
        distinct_texts = [side.texts for side in sides]
        self.encoded = [_encode(stream, distinct_texts, shared) for stream in self.streams]
        if tokenizer.overlap:
            self.features = _overlap_features(
                tokenizer.overlap, [sides[k] for k in tokenizer.compared]
            )
        # The first streams read one column each. Any others read those columns again.
        own = list(zip(self.encoded, self.text_rows[: len(columns)], strict=False))
        self.lengths = [texts.lengths[rows] for texts, rows in own]
        totals = [lengths.sum() for lengths in self.lengths]
        self._longest = totals.index(max(totals))
        self.blank = np.logical_and.reduce([texts.blank[rows] for texts, rows in own])
        self.cut = np.logical_or.reduce([texts.cut[rows] for texts, rows in own])
        self.unreadable = np.logical_or.reduce([texts.unreadable[rows] for texts, rows in own])
        self.words = np.add.reduce([texts.words[rows] for texts, rows in own])
        self.unknown = np.add.reduce([texts.unknown[rows] for texts, rows in own])

    @cached_property
    def lengths(self) -> list[Array]:
        """Each row's number of ids, for each column that is read separately or else for all."""
        return [self.encoded[0].lengths]

    def __len__(self) -> int:
        return len(self.blank)

    def by_length(self, rows: Array) -> Array:
        """Sort rows by their length in the longest column. Rows that share a text stay together."""
        if self.text_rows:
            rows = rows[self.text_rows[self._longest][rows].argsort(kind="stable")]
        lengths = self.lengths[self._longest][rows]
        if lengths.max(initial=0) < 2**16:
            lengths = lengths.astype(np.uint16)  # NumPy sorts these by radix.
        return rows[lengths.argsort(kind="stable")]

    def batches(self, rows: Array, budget: int) -> Iterator[Array]:
        """Group rows so that each group, once padded, has about `budget` ids or is one row."""
        if self.embedded is not None:
            # The network may read only part of a text, so rows of one length for the network can
            # have very different numbers of n-grams.
            most_ids = NGRAMS_PER_WORD * budget
            for group in self.embedded.batches(self.by_length(rows), budget):
                if len(group) * self.lengths[self._longest][group].max() <= most_ids:
                    yield group
                else:
                    yield from self._batches_by_length(group, most_ids)
        else:
            yield from self._batches_by_length(rows, budget)

    def _batches_by_length(self, rows: Array, budget: int) -> Iterator[Array]:
        """Take batches from the longest rows down, so a batch's last row sets its padded width."""
        order = self.by_length(rows)
        stop = len(order)
        while stop:
            most = max(1, budget // max(1, self.lengths[self._longest][order[stop - 1]]))
            if self.text_rows:
                most = self._fitting_pairs(order[max(0, stop - budget) : stop][::-1], most, budget)
            yield order[max(0, stop - most) : stop]
            stop = max(0, stop - most)

    def unpadded_batches(self, rows: Array, budget: int) -> Iterator[Array]:
        """Group only rows of one length, for a graph in which padding would change the rounding."""
        if self.embedded is not None:
            yield from self.embedded.unpadded_batches(rows, budget)
            return
        order = self.by_length(rows)
        changes = np.diff(self.lengths[self._longest][order]).nonzero()[0] + 1
        for same_length in reversed(np.split(order, changes)):
            yield from self.batches(same_length, budget)

    def _fitting_pairs(self, rows: Array, texts: int, budget: int) -> int:
        """Count how many of the leading rows fit in a batch of pairs.

        The batch has at most `texts` distinct texts of the longest column, and its other columns
        have at most 4 * `budget` ids once they are padded.
        """
        distinct_so_far = np.cumsum(np.diff(self.text_rows[self._longest][rows], prepend=-1) != 0)
        others = (lengths for k, lengths in enumerate(self.lengths) if k != self._longest)
        widths = sum(np.maximum.accumulate(lengths[rows]) for lengths in others)
        fits = (distinct_so_far <= texts) & (widths * np.arange(len(rows)) <= 4 * budget)
        return int(fits.sum())

    def texts_of(self, stream: int, rows: Array) -> tuple[Array, Array | None]:
        """Return the indices of the rows' texts in a stream, and each row's position among them.

        The positions are None unless the columns are separate, since each row then has its own.
        """
        if not self.text_rows:
            return rows, None
        texts, positions = renumbered(self.text_rows[stream][rows])
        return texts, positions.astype(np.int32)

    def token_pairs(self, rows: Array) -> int:
        """Count the entries of one attention head's matrices, for a padded batch."""
        if self.embedded is not None:
            return self.embedded.token_pairs(rows)
        most = 0
        for stream, encoded in enumerate(self.encoded):
            texts, _ = self.texts_of(stream, rows)
            longest = int((encoded.offsets[texts + 1] - encoded.offsets[texts]).max())
            most = max(most, len(texts) * longest**2)
        return most

    def feed(self, rows: Array) -> dict[str, Array]:
        """Return the graph's inputs for some rows."""
        feed = {}
        for k, encoded in enumerate(self.encoded):
            texts, positions = self.texts_of(k, rows)
            ids, lengths = encoded.padded(texts, self.streams[k].pad_id)
            feed[f"ids_{k}"], feed[f"lengths_{k}"] = ids, lengths
            if encoded.counts is not None:
                feed[f"counts_{k}"] = encoded.padded_like(encoded.counts, texts, ids)
            if positions is not None:
                feed[f"rows_{k}"] = positions
        if self.types is not None:
            feed["types_0"] = self.encoded[0].padded_like(self.types, rows, feed["ids_0"])
        if self.features is not None:
            feed["features"] = self.features[rows]
        if self.embedded is not None:
            feed |= {embedded_name(name): found for name, found in self.embedded.feed(rows).items()}
        return feed


def embedded_input_count(columns: int) -> int:
    """The embedded network's inputs come last: ids, lengths and, with several columns, rows."""
    return 2 if columns == 1 else 3 * columns


def embedded_name(name: str) -> str:
    """Return the graph's name for an input of the embedded network: `ids_0` becomes `ids_e0`."""
    return name.replace("_", "_e")


def _encode(stream: Stream, columns: Sequence[pa.Array], shared: SharedTokens | None) -> Encoded:
    encoder, encoded = stream.encoder, []
    for texts in joined_slices([columns[k] for k in stream.columns], encoder.slice_bytes):
        if shared is not None and isinstance(encoder, NgramEncoder):
            tokens = shared.of(texts, encoder.characters)
            encoded.append(encoder.encode(texts, stream.max_length, tokens))
        else:
            encoded.append(encoder.encode(texts, stream.max_length))
    return Encoded.join(encoded)


def _overlap_features(overlap: Overlap, sides: list[Distinct]) -> Array:
    if sum(side.texts.nbytes for side in sides) <= SLICE_BYTES:
        return overlap.features(sides)
    parts = divide_distinct(sides, SLICE_BYTES)
    features = [overlap.features([distinct(side) for side in part]) for part in parts.columns]
    return np.concatenate(features)[parts.positions]
