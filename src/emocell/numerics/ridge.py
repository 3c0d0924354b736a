"""Weighted multi-output ridge regression with a cross-validated penalty per target, and NaN-aware moments."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from emocell.arrays import FloatArray, IntArray
from emocell.numerics.conjugate_gradient import solve_conjugate_gradient

PENALTIES = np.geomspace(0.03, 3000, 11)
_MAX_EIGENDECOMPOSITION_COLUMNS = 500  # With more, conjugate gradients beat an eigendecomposition per fold.
_MAX_DENSE_GRAM_SIZE = 3_000
_MIN_DENSITY = 0.02  # Denser matrices are multiplied faster as dense arrays.
_GRAM_BLOCK_ROWS = 2048
_SELECTION_TOLERANCE = 2e-2  # of conjugate gradients, while the penalty is selected
_SOLUTION_TOLERANCE = 1e-4


def nan_mean(values: FloatArray, default: float = np.nan) -> FloatArray:
    """Return the mean of the finite entries of each column, or `default` for a column without any."""
    is_finite = np.isfinite(values)
    counts = is_finite.sum(axis=0)
    return np.where(counts > 0, np.where(is_finite, values, 0).sum(axis=0) / np.maximum(counts, 1), default)


def nan_variance(values: FloatArray, default: float = np.nan) -> FloatArray:
    """Return the population variance of the finite entries of each column, or `default` for a column without any."""
    return nan_mean((values - nan_mean(values)) ** 2, default)


def group_by_missing_pattern(values: FloatArray) -> list[IntArray]:
    """Group the indices of columns that are NaN in the same rows, largest group first. All-NaN columns are omitted."""
    columns_by_pattern: dict[bytes, list[int]] = {}
    for column_index, is_present in enumerate(~np.isnan(values.T)):
        if is_present.any():
            columns_by_pattern.setdefault(is_present.tobytes(), []).append(column_index)
    return [np.array(indices) for indices in sorted(columns_by_pattern.values(), key=len, reverse=True)]


def fit_ridge_cv(
    X: sparse.csr_array, targets: FloatArray, weights: FloatArray, folds: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Fit a ridge regression with an unpenalised intercept, choosing each target's penalty from `PENALTIES`.

    Parameters
    ----------
    X : sparse array of shape (n_rows, n_columns)
        The design matrix, without an intercept column.
    targets : ndarray of shape (n_rows, n_targets)
        NaN excludes a row from the fit of that target.
    weights, folds : ndarray of shape (n_rows,)
        The weight and the fold index of each row.

    Returns
    -------
    coefficients : ndarray of shape (n_columns, n_targets)
    r2 : ndarray of shape (n_targets,)
        The cross-validated R². Both results are 0 for a target that is observed in fewer than three folds.
    """
    coefficients = np.zeros((X.shape[1], targets.shape[1]))
    r2 = np.zeros(targets.shape[1])
    X = sparse.hstack([np.ones((X.shape[0], 1)), X], format="csr")
    for target_indices in group_by_missing_pattern(targets):
        rows = np.flatnonzero(~np.isnan(targets[:, target_indices[0]]))
        if len(np.unique(folds[rows])) > 2 and len(coefficients):
            coefficients[:, target_indices], r2[target_indices] = _fit_complete_targets(
                X[rows], targets[rows][:, target_indices], weights[rows], folds[rows]
            )
    return coefficients, r2


def _fit_complete_targets(
    X: sparse.csr_array, targets: FloatArray, weights: FloatArray, folds: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients and cross-validated R² for `targets` without NaN. Column 0 of `X` is the intercept."""
    fold_rows: list[IntArray] = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    targets = targets - np.average(targets, axis=0, weights=weights)
    column_count = X.shape[1]
    if len(targets) <= min(2 * column_count, _MAX_DENSE_GRAM_SIZE):
        solve = _solve_dual
    elif column_count <= _MAX_EIGENDECOMPOSITION_COLUMNS or (column_count <= _MAX_DENSE_GRAM_SIZE and _is_dense(X)):
        solve = _solve_primal
    else:
        solve = _solve_sparse
    coefficients, squared_errors = solve(X, targets, weights, fold_rows)
    total_squares = weights @ targets**2
    return coefficients, np.where(total_squares > 1e-12, 1 - squared_errors / np.maximum(total_squares, 1e-12), 0.0)


def _solve_primal(
    X: sparse.csr_array, targets: FloatArray, weights: FloatArray, fold_rows: list[IntArray]
) -> tuple[FloatArray, FloatArray]:
    """Return each target's coefficients and held-out squared error at its best penalty, by refitting for each fold."""
    column_count = X.shape[1]
    fold_equations = [_NormalEquations.from_rows(X[rows], targets[rows], weights[rows]) for rows in fold_rows]
    equations = sum(fold_equations[1:], fold_equations[0])

    penalties = np.repeat(PENALTIES[:, None], targets.shape[1], axis=1)
    squared_errors = np.zeros(penalties.shape)
    for rows, test_equations in zip(fold_rows, fold_equations, strict=True):
        predictions = X[rows] @ (equations - test_equations).solve(penalties).reshape(column_count, -1)
        residuals = predictions.reshape(-1, *penalties.shape) - targets[rows, None]
        squared_errors += np.einsum("i,ijk->jk", weights[rows], residuals**2)

    best_penalties = PENALTIES[squared_errors.argmin(axis=0)]
    return equations.solve(best_penalties[None])[1:, 0], squared_errors.min(axis=0)


def _solve_sparse(
    X: sparse.csr_array, targets: FloatArray, weights: FloatArray, fold_rows: list[IntArray]
) -> tuple[FloatArray, FloatArray]:
    """Return the result of `_solve_primal` by conjugate gradients on `X`, whose Gram matrix would be much denser.

    Small penalties need the most iterations, so the path runs from the largest and stops once the held-out error rises.
    Each solution starts from the previous one.
    """
    X = sparse.csr_array(X[:, 1:])
    # The folds are solved together, each with a weight of 0 on its test rows.
    is_held_out = np.zeros((len(targets), len(fold_rows)), bool)
    for fold_index, rows in enumerate(fold_rows):
        is_held_out[rows, fold_index] = True
    best_errors = np.full(targets.shape[1], np.inf)
    best_penalties = np.full(targets.shape[1], PENALTIES[-1])
    for target_index, target in enumerate(targets.T):
        problem = _SparseRidge(X, target[:, None], weights[:, None] * ~is_held_out)
        slopes = np.zeros((X.shape[1], len(fold_rows)))
        for penalty in PENALTIES[::-1]:
            slopes = problem.solve(penalty, slopes, _SELECTION_TOLERANCE)
            squared_error = weights @ problem.compute_residuals(slopes)[is_held_out] ** 2
            if squared_error > best_errors[target_index]:
                break
            best_errors[target_index] = squared_error
            best_penalties[target_index] = penalty

    problem = _SparseRidge(X, targets, weights[:, None])
    return problem.solve(best_penalties, np.zeros((X.shape[1], targets.shape[1])), _SOLUTION_TOLERANCE), best_errors


class _SparseRidge:
    """Ridge regressions on one sparse `X` without an intercept column. `targets` and `weights` broadcast together."""

    def __init__(self, X: sparse.csr_array, targets: FloatArray, weights: FloatArray) -> None:
        self.X = X
        self.transposed = sparse.csr_array(X.T)
        self.targets = targets
        self.weights = weights
        self.total_weights = weights.sum(axis=0)
        self.gram_diagonal = self.transposed.power(2) @ weights - (self.transposed @ weights) ** 2 / self.total_weights

    def compute_residuals(self, slopes: FloatArray) -> FloatArray:
        return self._center(self.targets - self.X @ slopes)

    def solve(self, penalties: FloatArray | float, initial_slopes: FloatArray, tolerance: float) -> FloatArray:
        def multiply(vectors: FloatArray) -> FloatArray:
            return np.asarray(self.transposed @ (self.weights * self._center(self.X @ vectors)) + penalties * vectors)

        rhs = self.transposed @ (self.weights * self.compute_residuals(initial_slopes)) - penalties * initial_slopes
        return initial_slopes + solve_conjugate_gradient(multiply, rhs, self.gram_diagonal + penalties, tolerance)

    def _center(self, values: FloatArray) -> FloatArray:
        return np.asarray(values - np.einsum("ij,ij->j", self.weights, values) / self.total_weights)


def _solve_dual(
    X: sparse.csr_array, targets: FloatArray, weights: FloatArray, fold_rows: list[IntArray]
) -> tuple[FloatArray, FloatArray]:
    """Return the result of `_solve_primal` from one eigendecomposition of the kernel matrix XXᵀ.

    With the hat matrix H, the held-out residuals of a fold are its fitted residuals times the inverse of its diagonal
    block of I − H.
    """
    sqrt_weights = np.sqrt(weights)
    intercept = sqrt_weights / np.linalg.norm(sqrt_weights)
    weighted_sparse = sparse.csr_array(X[:, 1:].multiply(sqrt_weights[:, None]))
    weighted = weighted_sparse.toarray() if _is_dense(weighted_sparse) else weighted_sparse
    gram = weighted @ weighted.T
    if not isinstance(gram, np.ndarray):
        gram = gram.toarray()
    for _ in range(2):  # Centring the rows and the columns leaves the intercept unpenalised.
        gram = (gram - np.outer(gram @ intercept, intercept)).T
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    projections = eigenvectors.T @ (sqrt_weights[:, None] * targets)

    residual_factors = PENALTIES[:, None] / (eigenvalues + PENALTIES[:, None])
    squared_errors = np.zeros((len(PENALTIES), targets.shape[1]))
    for rows in fold_rows:
        scaled_eigenvectors = eigenvectors[rows] * residual_factors[:, None]
        diagonal_blocks = scaled_eigenvectors @ eigenvectors[rows].T - np.outer(intercept[rows], intercept[rows])
        squared_errors += (np.linalg.solve(diagonal_blocks, scaled_eigenvectors @ projections) ** 2).sum(axis=1)

    best_penalties = PENALTIES[squared_errors.argmin(axis=0)]
    dual_coefficients = eigenvectors @ (projections / (eigenvalues[:, None] + best_penalties))
    return weighted.T @ dual_coefficients, squared_errors.min(axis=0)


def _is_dense(X: sparse.csr_array) -> bool:
    return bool(X.nnz > _MIN_DENSITY * X.shape[0] * X.shape[1])


@dataclass(frozen=True, eq=False)
class _NormalEquations:
    """The sufficient statistics XᵀWX and XᵀWy of a set of rows. Column 0 of X is the intercept."""

    gram: FloatArray
    moments: FloatArray

    @classmethod
    def from_rows(cls, X: sparse.csr_array, targets: FloatArray, weights: FloatArray) -> _NormalEquations:
        moments = X.T @ (weights[:, None] * targets)
        gram = np.zeros((X.shape[1], X.shape[1]))
        for start in range(0, len(weights), _GRAM_BLOCK_ROWS):
            rows = slice(start, start + _GRAM_BLOCK_ROWS)
            block = X[rows].toarray() * np.sqrt(weights[rows, None])
            gram += block.T @ block
        return cls(gram, moments)

    def __add__(self, other: _NormalEquations) -> _NormalEquations:
        return _NormalEquations(self.gram + other.gram, self.moments + other.moments)

    def __sub__(self, other: _NormalEquations) -> _NormalEquations:
        return _NormalEquations(self.gram - other.gram, self.moments - other.moments)

    def solve(self, penalties: FloatArray) -> FloatArray:
        """Return coefficients of shape (n_columns, n_penalties, n_targets), for `penalties` of the last two axes."""
        column_sums = self.gram[0]
        total_weight = column_sums[0]
        means = column_sums[1:] / total_weight
        gram = self.gram[1:, 1:]
        centered_moments = self.moments[1:] - np.outer(means, self.moments[0])

        if len(column_sums) <= _MAX_EIGENDECOMPOSITION_COLUMNS:
            eigenvalues, eigenvectors = np.linalg.eigh(gram - total_weight * np.outer(means, means))
            projections = (eigenvectors.T @ centered_moments)[:, None] / (eigenvalues[:, None, None] + penalties)
            slopes = eigenvectors @ projections.reshape(len(means), -1)
        else:
            flat_penalties = penalties.ravel()

            def multiply(vectors: FloatArray) -> FloatArray:
                centering = total_weight * np.outer(means, np.einsum("i,ij->j", means, vectors))
                return np.asarray(gram @ vectors - centering + flat_penalties * vectors)

            diagonal = (gram.diagonal() - total_weight * means**2)[:, None] + flat_penalties
            slopes = solve_conjugate_gradient(multiply, np.tile(centered_moments, len(penalties)), diagonal, 1e-4)

        intercepts = np.tile(self.moments[0] / total_weight, len(penalties)) - means @ slopes
        return np.vstack([intercepts, slopes]).reshape(-1, *penalties.shape)
