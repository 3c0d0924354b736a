import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emocell.kernels.kriging import pack_panels
from tests.kernels import reference_kriging as reference
from tests.kernels.strategies import float_arrays, index_arrays, random_generators

sizes = st.integers(1, 35)


@given(st.data(), sizes, sizes, st.floats(0, 1), st.floats(0, 2))
def test_covariances_match_reference(data, feature_count, column_count, nonlinear_weight, decay_rate):
    grid_positions = data.draw(float_arrays((5, feature_count), 0, 9))
    is_grid_node = data.draw(index_arrays(grid_positions.shape, 2)) == 1
    table = data.draw(float_arrays((10, 2 * column_count), 0, 1))
    args = np.where(is_grid_node, grid_positions.round(), grid_positions), table, nonlinear_weight, decay_rate

    actual = reference.run_covariance_kernel(*args)

    assert_allclose(actual, reference.compute_covariances(*args), rtol=1e-12, atol=1e-14)


@given(st.data(), sizes, sizes)
def test_pair_similarities_fill_lower_triangle(data, member_count, neighborhood_count):
    grid_indices = data.draw(index_arrays((member_count, neighborhood_count), 7))
    table = data.draw(float_arrays((7, 7), 0, 1))

    actual = reference.run_pair_kernel(grid_indices, table)

    assert_array_equal(actual, reference.compute_pair_similarities(grid_indices, table))


@given(random_generators, st.integers(2, 35), sizes, st.floats(0, 0.99), st.floats(0, 16))
def test_local_kriging_matches_dense_solve(rng, member_count, neighborhood_count, nonlinear_weight, decay_rate):
    args = *reference.make_neighborhoods(rng, member_count, neighborhood_count), nonlinear_weight, decay_rate

    actual = reference.run_local_kriging_kernel(*args)

    assert_allclose(actual, reference.compute_kriging_weights(*args), atol=1e-10)


@given(st.data(), sizes, st.integers(1, 70), st.integers(1, 70))
def test_posteriors_match_matrix_products(data, design_count, case_count, vector_count):
    shapes = (design_count, case_count), (3, case_count), (case_count, vector_count), (3, vector_count)
    covariances, weights, eigenvectors, inverse_eigenvalues = (data.draw(float_arrays(shape, 0, 1)) for shape in shapes)

    actual = reference.run_posterior_kernel(covariances, weights, pack_panels(eigenvectors), inverse_eigenvalues)

    expected = reference.compute_posteriors(covariances, weights, eigenvectors, inverse_eigenvalues)
    # The absolute tolerances cover underflow in float64 and float32.
    assert_allclose(actual[0], expected[0], rtol=1e-13, atol=1e-300)
    assert_allclose(actual[1], expected[1], rtol=1e-5, atol=1e-35)
