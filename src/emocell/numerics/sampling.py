"""Hash-based sampling and grouped folds, which depend only on the row indices and the seed."""

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray

_HASH_CHUNK_SIZE = 2**14  # The temporary arrays stay in the cache.


def hash_to_uniform(integers: IntArray, seed: int) -> FloatArray:
    """Hash each of `integers` to a pseudo-random number in [0, 1), with the two multiply rounds of SplitMix64."""
    uniforms = np.empty(len(integers))
    for start in range(0, len(integers), _HASH_CHUNK_SIZE):
        chunk = slice(start, start + _HASH_CHUNK_SIZE)
        bits = integers[chunk].astype(np.uint64)
        bits += np.uint64(0x9E3779B97F4A7C15 * (seed + 1) % 2**64)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(multiplier)
        np.multiply((bits >> np.uint64(11)).view(np.int64), 2.0**-53, out=uniforms[chunk])
    return uniforms


def sample_rows(rows: IntArray, max_count: int, seed: int) -> IntArray:
    """Sample at most `max_count` of the sorted `rows` without replacement, and return them sorted."""
    if len(rows) <= max_count:
        return rows
    return np.sort(rows[np.argpartition(hash_to_uniform(rows, seed + 1), max_count)[:max_count]])


def count_distinct(values: Array) -> int:
    """Count the distinct `values` by sorting, which is several times faster than the hash table of `np.unique`."""
    return int(np.count_nonzero(np.diff(np.sort(values)))) + 1 if len(values) else 0


def assign_group_folds(groups: IntArray, fold_count: int, seed: int, stratify: FloatArray | None = None) -> IntArray:
    """Return the fold index of each row, with all rows of a group in one fold.

    Groups whose sum of `stratify` is positive are distributed evenly over the folds, and so are the others.
    """
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_count = len(first_rows)
    is_positive = np.zeros(group_count) if stratify is None else np.bincount(group_indices, stratify) > 0
    group_folds = np.empty(group_count, np.int64)
    group_folds[np.argsort(hash_to_uniform(first_rows, seed) - is_positive)] = np.arange(group_count) % fold_count
    return group_folds[group_indices]
