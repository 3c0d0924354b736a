import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from emocell.numerics.least_squares import fit_least_squares


def fit_reference(X, targets, weights):
    """Return the residual sums of squares and the rank, with an intercept."""
    sqrt_weights = np.sqrt(weights)[:, None]
    columns = np.column_stack([np.ones(len(X)), X]) * sqrt_weights
    coefficients, _, rank, _ = np.linalg.lstsq(columns, targets * sqrt_weights, rcond=1e-9)
    return ((targets * sqrt_weights - columns @ coefficients) ** 2).sum(axis=0), rank


@given(seed=st.integers(0, 10**6), row_count=st.integers(8, 40))
def test_extra_squares_equal_refits_without_each_block(seed, row_count):
    rng = np.random.default_rng(seed)
    indicators = np.eye(4)[rng.integers(4, size=row_count)]
    numbers = rng.normal(size=(row_count, 2)) * [1, 100]
    blocks = [indicators, numbers, 3 * indicators[:, :1], np.full((row_count, 1), 0.1), numbers[:, :0]]
    targets = rng.normal(size=(row_count, 2))
    weights = rng.uniform(0.2, 3, row_count)

    fit = fit_least_squares(np.hstack(blocks), targets, weights)
    extra_squares, degrees_of_freedom = fit.compute_extra_squares(np.cumsum([0, *(len(block.T) for block in blocks)]))

    residual_squares, rank = fit_reference(np.hstack(blocks), targets, weights)
    assert_allclose(fit.residual_squares, residual_squares, atol=1e-8)
    assert fit.residual_df == row_count - rank
    for index in range(len(blocks)):
        reduced_squares, reduced_rank = fit_reference(np.hstack(blocks[:index] + blocks[index + 1 :]), targets, weights)
        assert_allclose(extra_squares[index], reduced_squares - residual_squares, atol=1e-8)
        assert degrees_of_freedom[index] == rank - reduced_rank
