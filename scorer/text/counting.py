"""Reduce a text's ids to the distinct ones, with or without their term frequencies."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel

MAX_USES = 255
# A CPU without VNNI adds two products of a value and an int8 weight in 16 bits, so a larger value
# could overflow.
MAX_VALUE = 127
Value = Annotated[int, Meta(ge=1, le=MAX_VALUE)]
UNIT = 8  # The value of a single use, which leaves steps of an eighth for sublinear counts.

# `Counting` as a kernel takes it: the value for each number of uses, `lead_words` and `lead_uses`.
CountRule = tuple[Array, int, int]
NO_COUNTING: CountRule = np.zeros(0, np.uint8), 0, 0


@dataclass(frozen=True)
class Counting:
    """How the uses of an id in a text become its value in the graph's `counts_k`."""

    # The value for one use, for two, and so on. The last also stands for more.
    values: Annotated[list[Value], Meta(min_length=1, max_length=MAX_USES)]
    # Each of the first `lead_words` tokens of a text counts as `lead_uses` uses.
    lead_words: Annotated[int, Meta(ge=0, le=2**20)]
    lead_uses: Annotated[int, Meta(ge=1, le=MAX_USES)]

    @classmethod
    def sublinear(cls, power: float, lead_words: int, lead_uses: int) -> Self:
        """Give an id that is used n times a value in proportion to n to this power."""
        values = np.rint(UNIT * np.arange(1, MAX_USES + 1) ** power).clip(max=MAX_VALUE)
        return cls(values[: values.argmax() + 1].astype(int).tolist(), lead_words, lead_uses)

    @property
    def rule(self) -> CountRule:
        table = np.full(MAX_USES + 1, self.values[-1], np.uint8)
        table[1 : len(self.values) + 1] = self.values
        return table, self.lead_words, self.lead_uses

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@kernel
def merge_distinct(
    found: Array,
    bounds: Array,
    max_length: int,
    seen: Array,
    ids: Array,
    offsets: Array,
    cut: Array,
) -> None:
    """Append each text's ids from several runs of `found`, leaving out 0 and repeats.

    In each run, a text's ids are `found[bounds[run, row] : bounds[run, row + 1]]`. `seen` has a
    byte for each id, and starts as zeros.
    """
    used = offsets[0]
    for row in range(len(cut)):
        start = used
        if seen[0] == 255:
            for entry in range(len(seen)):
                seen[entry] = 0
        stamp = seen[0] + 1  # `seen[id] == stamp` means that this text already has the id.
        seen[0] = stamp
        for run in range(len(bounds)):
            for at in range(bounds[run, row], bounds[run, row + 1]):
                ids[np.uintp(used)] = entry = found[np.uintp(at)]
                used += seen[np.uint32(entry)] != stamp
                seen[np.uint32(entry)] = stamp
        if used > start + max_length:
            used, cut[row] = start + max_length, True
        offsets[row + 1] = used


@kernel
def merge_counted(
    found: Array,
    bounds: Array,
    max_length: int,
    rule: CountRule,
    uses: Array,
    ids: Array,
    counts: Array,
    offsets: Array,
    cut: Array,
) -> None:
    """Append each text's distinct ids as `merge_distinct` does, and their values to `counts`.

    The first run holds the texts' tokens. `uses` has a byte for each id, and starts as zeros.
    """
    values, lead_words, lead_uses = rule
    uses[0] = 1  # Id 0, which means unknown, then looks like a repeat and is left out.
    used = offsets[0]
    for row in range(len(cut)):
        start, lead_end = used, min(bounds[0, row] + lead_words, bounds[0, row + 1])
        for run in range(len(bounds)):
            for at in range(bounds[run, row], bounds[run, row + 1]):
                ids[np.uintp(used)] = entry = found[np.uintp(at)]
                before = uses[np.uint32(entry)]
                used += before == 0
                step = lead_uses if at < lead_end else 1
                uses[np.uint32(entry)] = min(before + step, MAX_USES)
        for at in range(start, used):
            entry = ids[np.uintp(at)]
            counts[np.uintp(at)] = values[uses[np.uint32(entry)]]
            uses[np.uint32(entry)] = 0
        if used > start + max_length:
            used, cut[row] = start + max_length, True
        offsets[row + 1] = used
