import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from emocell.numerics.ridge import (
    _solve_dual,
    _solve_primal,
    _solve_sparse,
    fit_ridge_cv,
    group_by_missing_pattern,
    nan_mean,
    nan_variance,
)
from tests.numerics.reference import fit_reference_ridge_cv


@pytest.mark.parametrize(("row_count", "column_count"), [(80, 12), (30, 70)])
def test_ridge_matches_scikit_learn_on_targets_with_different_missing_rows(row_count, column_count):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((row_count, column_count)) < 0.3)
    weights = rng.uniform(0.5, 2, row_count)
    folds = np.arange(row_count) % 4
    targets = X @ rng.normal(size=(column_count, 2)) + rng.normal(size=(row_count, 2)) * [0.2, 2]
    targets[::7, 1] = np.nan

    coefficients, r2 = fit_ridge_cv(sparse.csr_array(X), targets, weights, folds)

    for index, mask in enumerate(~np.isnan(targets.T)):
        expected_model, expected_r2 = fit_reference_ridge_cv(X[mask], targets[mask, index], weights[mask], folds[mask])
        assert_allclose(coefficients[:, index], expected_model.coef_, atol=1e-6)
        assert r2[index] == pytest.approx(expected_r2, abs=1e-6)


@pytest.mark.parametrize(
    ("row_count", "column_count", "density"), [(40, 9, 0.5), (30, 80, 0.3), (90, 520, 0.005), (90, 520, 0.1)]
)
def test_dual_solver_matches_primal_solver(row_count, column_count, density):
    rng = np.random.default_rng(0)
    X = rng.random((row_count, column_count)) < density
    targets = X @ rng.normal(size=(column_count, 3)) + rng.normal(size=(row_count, 3))
    weights = rng.uniform(0.2, 2, row_count)
    targets -= np.average(targets, axis=0, weights=weights)
    fold_rows = np.array_split(rng.permutation(row_count), 7)
    arguments = sparse.csr_array(np.c_[np.ones(row_count), X]), targets, weights, fold_rows

    tolerance = 5e-3 if column_count > 500 else 1e-9  # Above 500 columns, the primal solver is iterative.
    expected = _solve_dual(*arguments)
    for dual, primal in zip(expected, _solve_primal(*arguments), strict=True):
        assert np.linalg.norm(dual - primal) < tolerance * np.linalg.norm(dual)


def test_sparse_solver_matches_dual_solver():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(100)[codes] for codes in rng.integers(100, size=(6, 700))])
    targets = X @ rng.normal(size=(600, 3)) + rng.normal(size=(700, 3)) * [0.5, 2, 5]
    weights = rng.uniform(0.2, 2, 700)
    targets -= np.average(targets, axis=0, weights=weights)
    arguments = sparse.csr_array(np.c_[np.ones(700), X]), targets, weights, np.array_split(rng.permutation(700), 5)

    for expected, actual in zip(_solve_dual(*arguments), _solve_sparse(*arguments), strict=True):
        assert np.linalg.norm(expected - actual) < 5e-3 * np.linalg.norm(expected)


def test_moments_and_patterns_skip_missing_values():
    values = np.array([[1, np.nan, np.nan, 2], [3, 5, np.nan, 6]])
    assert_array_equal(nan_mean(values), [2, 5, np.nan, 4])
    assert_array_equal(nan_variance(values, default=-1), [1, 0, -1, 4])
    assert [indices.tolist() for indices in group_by_missing_pattern(values)] == [[0, 3], [1]]
