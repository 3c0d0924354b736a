import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from emocell.arrays import as_readonly_array
from emocell.kernels.histogram import digitize_values, gather_add, scatter_add
from tests.kernels.strategies import float_arrays, index_arrays

row_counts = st.sampled_from([1, 0, 7, 1024, 2500])


@given(st.data(), row_counts, st.integers(1, 40))
def test_digitize_values_matches_searchsorted(data, row_count, edge_count):
    # Rounding makes many values equal to an edge.
    values = data.draw(float_arrays(row_count)).round(1)
    lower_edges = np.unique(data.draw(float_arrays(edge_count)).round(1))
    values[data.draw(arrays(bool, row_count))] = np.nan
    actual = np.empty(row_count, np.uint32)

    digitize_values(as_readonly_array(values), as_readonly_array(lower_edges), actual)

    assert_array_equal(actual, np.where(np.isnan(values), 0, np.searchsorted(lower_edges, values, "right").clip(1)))


@given(st.data(), row_counts, st.integers(1, 9))
def test_gather_add_matches_indexing(data, row_count, feature_count):
    flat_bin_indices = data.draw(index_arrays((feature_count, row_count), 30))
    table = data.draw(float_arrays(30))
    actual = np.ones(row_count)

    gather_add(as_readonly_array(flat_bin_indices, np.uint32), table, actual)

    assert_allclose(actual, 1 + table[flat_bin_indices].sum(axis=0), atol=1e-12)


@given(st.data(), row_counts, st.integers(1, 9))
def test_scatter_add_matches_bincount(data, row_count, feature_count):
    flat_bin_indices = data.draw(index_arrays((feature_count, row_count), 30))
    values = data.draw(float_arrays(row_count))
    actual = np.ones(30)

    scatter_add(as_readonly_array(flat_bin_indices, np.uint32), values, actual)

    assert_allclose(actual, 1 + np.bincount(flat_bin_indices.ravel(), np.tile(values, feature_count), 30), atol=1e-10)
