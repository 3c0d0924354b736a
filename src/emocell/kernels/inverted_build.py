"""Construction of the inverted index: the recursive partition of the cases, and the layout of its leaves."""

from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import inline_function, int64, no_refcount_kernel

CODE_COUNT = 16
"""The number of values of a group of features: one byte shuffle looks up a table of this size."""

_MIN_SAMPLE_SIZE = 24  # the cases of a node from which its split is chosen
_CASES_PER_EXTRA_SAMPLE = 64


class SplitFeatures(NamedTuple):
    """The features on which a node can be split. A split is a threshold on the rank of a feature's value."""

    groups: Array  # (n_features,): the group that contains each feature
    ranks: Array  # (n_features, CODE_COUNT): the rank of the feature's value in each code of that group
    rank_counts: Array  # (n_features,)
    losses: FloatArray  # (n_features, CODE_COUNT, CODE_COUNT): the typical loss between two ranks, positive


@inline_function
def _evaluate_median_split(features: SplitFeatures, feature: int, histogram: Array, total: int) -> tuple[float, int]:
    """Return the gain of the most balanced split of a `histogram` of ranks, and the first rank of its upper side.

    The gain is proportional to the mean lower bound that a query from the node has on the loss of a case in it. It is
    -1 if the histogram has a single rank.
    """
    rank_count = features.rank_counts[feature]
    threshold = 0
    lower_count = 0
    cumulative_count = 0
    for rank in range(rank_count):
        cumulative_count += histogram[rank]
        is_better = cumulative_count * (total - cumulative_count) > lower_count * (total - lower_count)
        threshold = rank + 1 if is_better else threshold
        lower_count = cumulative_count if is_better else lower_count
    if lower_count == 0:
        return -1.0, 0

    gain = 0.0
    for rank in range(rank_count):
        if histogram[rank]:
            is_lower = rank < threshold
            min_loss = np.inf
            for other in range(threshold if is_lower else 0, rank_count if is_lower else threshold):
                min_loss = min(min_loss, features.losses[feature, rank, other] if histogram[other] else np.inf)
            gain += histogram[rank] * (total - lower_count if is_lower else lower_count) * min_loss
    return gain, threshold


@inline_function
def _choose_split(codes: Array, rows: Array, step: int, features: SplitFeatures, histograms: Array) -> tuple[int, int]:
    """Return the best split of every `step`-th of `rows`: a group, and the bit set of its codes on the upper side.

    The set is empty if those cases are identical.
    """
    group_count = codes.shape[1]
    for group in range(group_count):
        for code in range(CODE_COUNT):
            histograms[group, code] = 0
    sample_size = 0
    for i in range(0, len(rows), step):
        sample_size += 1
        for group in range(group_count):
            histograms[group, codes[rows[i], group]] += 1

    rank_histogram = histograms[group_count]
    best_gain = -1.0
    best_feature = 0
    best_threshold = CODE_COUNT
    for feature in range(len(features.groups)):
        for rank in range(CODE_COUNT):
            rank_histogram[rank] = 0
        for code in range(CODE_COUNT):
            rank_histogram[features.ranks[feature, code]] += histograms[features.groups[feature], code]
        gain, threshold = _evaluate_median_split(features, feature, rank_histogram, sample_size)
        if gain > best_gain:
            best_gain = gain
            best_feature = feature
            best_threshold = threshold

    upper_codes = 0
    for code in range(CODE_COUNT):
        upper_codes |= int64(features.ranks[best_feature, code] >= best_threshold) << code
    return features.groups[best_feature], upper_codes


@no_refcount_kernel
def partition_rows(
    codes: Array,
    features: SplitFeatures,
    max_size: int,
    rows: Array,
    split_sizes: Array,
    row_scratch: Array,
    histograms: Array,
) -> None:
    """Split `rows` recursively and stably, until each node has at most `max_size` cases.

    `split_sizes[i]`, initially 0 inside the range, receives the size of the node that was split before position i. It
    and `row_scratch` have the length of `rows`. `histograms` is scratch of shape (n_groups + 1, CODE_COUNT).
    """
    # `row_scratch[start]` holds the end of the pending node at `start`, so the traversal needs no stack.
    start = 0
    row_scratch[0] = len(rows)
    while start < len(rows):
        stop = int64(row_scratch[start])
        size = stop - start
        node_rows = rows[start:stop]
        step = max(size // (_MIN_SAMPLE_SIZE + size // _CASES_PER_EXTRA_SAMPLE), 1)
        group = 0
        upper_codes = 0
        while size > max_size and step and not upper_codes:
            group, upper_codes = _choose_split(codes, node_rows, step, features, histograms)
            step //= 2
        if not upper_codes:
            for part in range(1, (size - 1) // max_size + 1):  # identical cases: bisect by position
                split_sizes[start + part * max_size] = min(2 * (part & -part) * max_size, size)
            start = stop
            continue

        upper_rows = row_scratch[start:stop]
        upper_count = 0
        for i in range(size):  # branch-free, since the side is unpredictable
            row = node_rows[i]
            node_rows[np.uint64(i - upper_count)] = row
            upper_rows[np.uint64(upper_count)] = row
            upper_count += (upper_codes >> codes[row, np.uint64(group)]) & 1
        middle = stop - upper_count
        for i in range(upper_count):
            rows[np.uint64(middle + i)] = upper_rows[i]
        split_sizes[middle] = size
        row_scratch[start] = middle
        row_scratch[middle] = stop


@no_refcount_kernel
def fill_leaves(codes: Array, rows: Array, leaf_starts: Array, planes: Array, code_sets: Array) -> None:
    """Write the `planes` of the leaves, as in `InvertedLists`, and the bit set of each leaf's codes in each group.

    `planes` and `code_sets`, of shape (n_leaves, n_groups), must be zeroed.
    """
    plane_count = (codes.shape[1] + 1) // 2
    for leaf in range(len(code_sets)):
        leaf_rows = rows[leaf_starts[leaf] : leaf_starts[leaf + 1]]
        for group in range(codes.shape[1]):
            plane = planes[leaf_starts[leaf] * plane_count + group // 2 * len(leaf_rows) :]
            code_set = 0
            for i in range(len(leaf_rows)):
                code = int64(codes[leaf_rows[i], group])
                plane[i] |= code << (group % 2 * 4)
                code_set |= 1 << code
            code_sets[leaf, group] = code_set
