import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from emocell.numerics.sampling import assign_group_folds, count_distinct, hash_to_uniform, sample_rows

SEEDS = st.integers(0, 2**32)


def test_hash_matches_the_high_bits_of_the_first_output_of_splitmix64():
    assert int(hash_to_uniform(np.array([0]), seed=0)[0] * 2**31) == 0xE220A8397B1DCDAF >> 33


@given(st.sets(st.integers(0, 10**6)), st.integers(1, 20), SEEDS)
def test_sample_is_a_sorted_subset_of_the_requested_size(rows, max_count, seed):
    sample = sample_rows(np.array(sorted(rows), np.int64), max_count, seed).tolist()
    assert sample == sorted(rows.intersection(sample))
    assert len(sample) == min(len(rows), max_count)


@given(st.lists(st.integers(-5, 5)))
def test_count_distinct_matches_a_set(values):
    assert count_distinct(np.array(values)) == len(set(values))


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(2, 6), SEEDS)
def test_folds_keep_groups_together_and_balance_the_positive_groups(groups, fold_count, seed):
    groups = np.array(groups)
    folds = assign_group_folds(groups, fold_count, seed, stratify=1.0 * (groups % 3 == 0))
    unique_groups, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_folds = folds[first_rows]
    assert_array_equal(folds, group_folds[group_indices])
    assert np.ptp(np.bincount(group_folds, minlength=fold_count)) <= 1
    assert np.ptp(np.bincount(group_folds[unique_groups % 3 == 0], minlength=fold_count)) <= 1
