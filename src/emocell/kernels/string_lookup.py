"""Lookup of short strings by their Arrow views, which hold the length and up to 12 zero-padded bytes in two uint64."""

import numpy as np

from emocell.arrays import Array
from emocell.kernels.jit import inline_function, kernel

_SLOT_BITS = 13  # the table is sparse, so that a second probe is rare
_SLOT_COUNT = 2**_SLOT_BITS
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inline_function
def _find_slot(slots: Array, keys: Array, low: np.uint64, high: np.uint64) -> np.uint64:
    """Return the slot of the view (`low`, `high`), or else the empty slot at which linear probing ends."""
    mixed = low * _MULTIPLIER
    slot = ((mixed ^ (mixed >> np.uint64(32)) ^ high) * _MULTIPLIER) >> np.uint64(64 - _SLOT_BITS)
    while slots[slot] < len(keys) and (keys[slots[slot], 0] != low or keys[slots[slot], 1] != high):
        slot = (slot + np.uint64(1)) % np.uint64(_SLOT_COUNT)
    return slot


@kernel
def look_up_views(views: Array, keys: Array, out: Array) -> None:
    """Write the index of each of `views` among at most 255 distinct `keys` to `out`, or `len(keys)` if it is absent."""
    slots = np.full(_SLOT_COUNT, len(keys), np.uint8)
    for index in range(len(keys)):
        slots[_find_slot(slots, keys, keys[index, 0], keys[index, 1])] = index
    for i in range(len(views)):
        out[i] = slots[_find_slot(slots, keys, views[i, 0], views[i, 1])]
