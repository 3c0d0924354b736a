"""Binning, and gather and scatter operations over bin indices.

`flat_bin_indices` has shape (n_features, n_rows), and indexes one table that concatenates the bins of all features.
"""

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import kernel

_ROWS_PER_BLOCK = 1024
_FEATURES_PER_BLOCK = 6  # few enough that their rows of indices stay in the cache


@kernel
def digitize_values(values: FloatArray, lower_edges: FloatArray, out: Array) -> None:
    """Write the bin of each value to `out`. Bin b starts at `lower_edges[b - 1]`, but bin 1 is unbounded below.

    NaN maps to bin 0. The edges are counted, because that vectorises and a binary search does not.
    """
    for start in range(0, len(values), _ROWS_PER_BLOCK):
        block = values[start : start + _ROWS_PER_BLOCK]
        bin_indices = out[start : start + _ROWS_PER_BLOCK]
        for i in range(len(block)):
            bin_indices[i] = block[i] == block[i]  # false for NaN
        for edge_index in range(1, len(lower_edges)):
            edge = lower_edges[edge_index]
            for i in range(len(block)):
                bin_indices[i] += np.uint32(block[i] >= edge)


@kernel
def gather_add(flat_bin_indices: Array, table: FloatArray, out: FloatArray) -> None:
    """Compute `out += table[flat_bin_indices].sum(axis=0)`."""
    for feature_index in range(flat_bin_indices.shape[0]):
        bin_indices = flat_bin_indices[feature_index]
        for i in range(len(out)):
            out[i] += table[bin_indices[i]]


@kernel
def scatter_add(flat_bin_indices: Array, values: FloatArray, out: FloatArray) -> None:
    """Compute `np.add.at(out, flat_bin_indices, values)`, the transpose of `gather_add`.

    The inner loop is over features, so that consecutive stores never go to the same bin.
    """
    for start in range(0, len(flat_bin_indices), _FEATURES_PER_BLOCK):
        block = flat_bin_indices[start : start + _FEATURES_PER_BLOCK]
        for i in range(len(values)):
            for feature_index in range(len(block)):
                out[block[feature_index, i]] += values[i]
