"""Draw the rows for a teacher to label, in one pass and without holding the rest."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError
from scorer.labelled.copies import copy_hashes
from scorer.labelled.frames import Data, Frame
from scorer.model.sample import batches_of
from scorer.tables.columns import TextColumns, matching
from scorer.tables.dataset import find_sources, list_names
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import Reader, ReadOptions
from scorer.text.characters import current_characters
from scorer.text.columns import blank_rows, distinct, joined, row_sizes
from scorer.text.markup import apply_markup_setting

log = logging.getLogger(__name__)

# Very long texts must not fill the memory, so the sample also has a limit in bytes.
BYTES_PER_ROW, MIN_BYTES = 2**13, 2**27


def draw_unlabelled(
    data: Data,
    reading: ReadOptions,
    columns: Sequence[str],
    most: int,
    seed: int,
    labelled: Sequence[Sequence[pa.Array]] = (),
    markup: str = "keep",
) -> list[pa.Array]:
    """Return the columns of up to `most` different rows, none of them blank.

    Copies of the `labelled` rows are left out, or a student would train on its validation texts.
    """
    reservoir = _Reservoir(most, seed, labelled)
    expected = TextColumns(list(columns), {len(columns)}, any_column=False)
    named = data if isinstance(data, Frame) else list_names(data)
    join = open_join(reading)
    for reader in _readers(named, reading, columns):
        # If there are labelled rows too, --join may only be meant to supply their labels. It is
        # therefore not applied to an unlabelled file that has all the text columns itself.
        has_texts = all(matching(reader.names, name) for name in columns)
        view = JoinedReader(reader, None if labelled and has_texts else join)
        for batch in batches_of(view, (), expected):
            reservoir.offer(apply_markup_setting(batch, markup))
    drawn = reservoir.finish()
    if not drawn or not len(drawn[0]):
        remedy = "give --unlabelled other rows" if labelled else "check --text"
        raise ScoreError(f"No row of {named} has a text that needs a label; {remedy}.")
    message = f"The teacher labels {len(drawn[0]):,} of the {reservoir.offered:,} rows of {named}"
    if reservoir.is_full:
        log.info("%s, drawn at random. --teacher-rows sets the limit.", message)
    else:
        log.info("%s: every different text that has no label.", message)
    return drawn


def _readers(data: Data, reading: ReadOptions, columns: Sequence[str]) -> Iterator[Reader]:
    if isinstance(data, Frame):
        yield data
        return
    expected = [*columns, reading.on] if reading.on else list(columns)
    for source in find_sources(data):
        with open_reader(source, reading, expected) as reader:
            yield reader


class _Reservoir:
    """Bottom-k sampling: each row gets a random key, and the rows with the lowest keys stay."""

    def __init__(self, most: int, seed: int, excluded: Sequence[Sequence[pa.Array]]) -> None:
        self.most, self.most_bytes = most, max(MIN_BYTES, most * BYTES_PER_ROW)
        self.offered = 0
        self._random = np.random.default_rng(seed)
        self._excluded = np.concatenate([np.empty(0, np.uint64), *map(copy_hashes, excluded)])
        self._parts: list[tuple[Array, list[pa.Array]]] = []  # Keys, with their rows' columns.
        self._limit = 1.0  # A row with a higher key can no longer get in.
        self._new_rows = self._new_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._limit < 1

    def offer(self, columns: list[pa.Array]) -> None:
        keys = self._random.random(len(columns[0]))
        self.offered += len(keys)
        rows = np.flatnonzero(keys < self._limit)
        if not len(rows):
            return
        taken = [joined([c.take(to_arrow(rows))]).cast(pa.large_binary()) for c in columns]
        self._parts.append((keys[rows], taken))
        self._new_rows += len(rows)
        self._new_bytes += sum(column.nbytes for column in taken)
        if (
            self._new_rows > max(self.most, len(self._excluded))
            or self._new_bytes > self.most_bytes
        ):
            self._compact()

    def finish(self) -> list[pa.Array]:
        if not self._parts:
            return []
        self._compact()
        return self._parts[0][1]

    def _compact(self) -> None:
        """Drop blank, labelled and repeated rows, and then all but those with the lowest keys."""
        keys = np.concatenate([keys for keys, _ in self._parts])
        columns = [pa.concat_arrays(c) for c in zip(*(c for _, c in self._parts), strict=True)]
        texts = joined(columns).cast(pa.large_binary())
        is_labelled = np.isin(copy_hashes(columns), self._excluded)
        is_usable = ~blank_rows([texts], current_characters()) & ~is_labelled
        order = np.flatnonzero(is_usable)[keys[is_usable].argsort()]
        _, firsts = np.unique(distinct(texts).rows[order], return_index=True)
        order = order[np.sort(firsts)]
        fitting = 1 + int(row_sizes(texts)[order].cumsum().searchsorted(self.most_bytes))
        count = min(self.most, fitting)
        if count < len(order):
            self._limit, order = float(keys[order[count]]), order[:count]
        self._parts = [(keys[order], [column.take(to_arrow(order)) for column in columns])]
        self._new_rows = self._new_bytes = 0
