"""A PTHash-style perfect hash: a 64-bit key gives its vocabulary id in two loads, with no branch.

Keys fall into small buckets. Each bucket has a pilot: a number, found by trial, that sends its
keys to slots that no other key uses. A slot holds 40 bits of its key and a 24-bit id.
"""

import numpy as np

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.kernels import BLOCK, inlined, kernel

MAX_KEYS = 2**24 - 1
ID_BITS, HALF = np.uint64(24), np.uint64(32)
SLOT_FACTOR = np.uint64(0x94D049BB133111EB)


class Index:
    """Maps distinct keys to ids. The first key has id 1, because 0 means unknown."""

    def __init__(self, keys: Array) -> None:
        self.pilots = np.zeros(1 << (len(keys) // 4).bit_length(), np.uint16)
        self.slots = np.zeros(len(keys) * 4 // 3 + 16, np.uint64)
        buckets = (keys >> ID_BITS).astype(np.int64) & len(self.pilots) - 1
        sizes = np.bincount(buckets, minlength=len(self.pilots))
        members = np.sort(buckets << 32 | np.arange(len(keys))).astype(np.uint32)
        fullest_first = np.argsort(-sizes.astype(np.int16), kind="stable")
        if len(keys) > MAX_KEYS or not _find_pilots(
            keys[members], members, offsets_of(sizes), fullest_first, self.pilots, self.slots
        ):
            raise ValueError("the vocabulary has repeated entries, or too many")

    def find(self, keys: Array) -> Array:
        """Return each key's id."""
        ids = np.empty(len(keys), np.int32)
        find_ids(keys, self.pilots, self.slots, ids, np.empty(BLOCK, np.uint64))
        return ids


@inlined
def _slot(key: np.uint64, pilot: int, size: int) -> np.uint64:
    return ((key ^ np.uint64(pilot)) * SLOT_FACTOR >> HALF) * np.uint64(size) >> HALF


@kernel
def find_ids(keys: Array, pilots: Array, slots: Array, ids: Array, scratch: Array) -> None:
    """Write each key's id, or 0 if it is unknown.

    Each step is a separate loop, so that the arithmetic vectorizes and the cache misses overlap.
    """
    mask = np.uint64(len(pilots) - 1)
    for start in range(0, len(keys), BLOCK):
        block, found = keys[start : start + BLOCK], ids[start : start + BLOCK]
        for at in range(len(block)):
            scratch[at] = block[at] >> ID_BITS & mask
        for at in range(len(block)):
            scratch[at] = pilots[scratch[at]]
        for at in range(len(block)):
            scratch[at] = _slot(block[at], scratch[at], len(slots))
        for at in range(len(block)):
            scratch[at] = slots[scratch[at]]
        for at in range(len(block)):
            rest = scratch[at] ^ block[at] << ID_BITS
            found[at] = rest * np.uint64(rest >> ID_BITS == 0)


@kernel
def _find_pilots(
    keys: Array, members: Array, bounds: Array, order: Array, pilots: Array, slots: Array
) -> bool:
    """Search for each bucket's pilot, and return whether every bucket found one."""
    for bucket in order:
        first = at = bounds[bucket]
        while at < bounds[bucket + 1]:
            slot = _slot(keys[at], pilots[bucket], len(slots))
            if not slots[slot]:
                slots[slot] = keys[at] << ID_BITS | np.uint64(members[at] + 1)
                at += 1
                continue
            while at > first:
                at -= 1
                slots[_slot(keys[at], pilots[bucket], len(slots))] = 0
            if pilots[bucket] == 0xFFFF:
                return False
            pilots[bucket] += 1
    return True
