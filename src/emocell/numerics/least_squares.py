"""Weighted least squares with an intercept, and the type II sums of squares of blocks of columns."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from emocell.arrays import FloatArray, IntArray

_RANK_TOLERANCE = 1e-10  # on the eigenvalues of the columns' correlation matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresFit:
    """A regression of several targets on the same columns, which may be collinear.

    Attributes
    ----------
    coefficients : ndarray of shape (n_columns, n_targets)
        One solution. If columns are collinear, only the estimable contrasts of the coefficients are meaningful.
    unscaled_covariance : ndarray of shape (n_columns, n_columns)
        A generalised inverse of the centred XᵀWX.
    null_space : ndarray of shape (n_columns, n_columns - rank)
        An orthonormal basis of the linear dependencies among the standardised columns.
    column_norms : ndarray of shape (n_columns,)
        The divisors that standardise the centred columns.
    residual_squares, total_squares : ndarray of shape (n_targets,)
        The weighted sums of squares about the fit and about the mean.
    residual_df : int
        The residual degrees of freedom.
    """

    coefficients: FloatArray
    unscaled_covariance: FloatArray
    null_space: FloatArray
    column_norms: FloatArray
    residual_squares: FloatArray
    total_squares: FloatArray
    residual_df: int

    def compute_extra_squares(self, block_offsets: IntArray) -> tuple[FloatArray, IntArray]:
        """Compute how much the residual sum of squares would rise without each block of columns.

        Parameters
        ----------
        block_offsets : ndarray of shape (n_blocks + 1,)
            The first column of each block, followed by the column count.

        Returns
        -------
        extra_squares : ndarray of shape (n_blocks, n_targets)
        degrees_of_freedom : ndarray of shape (n_blocks,)
            The rank that each block adds to the others, which is 0 if they determine it.
        """
        extra_squares = np.zeros((len(block_offsets) - 1, len(self.total_squares)))
        degrees_of_freedom = np.zeros(len(extra_squares), np.int64)
        for index, (start, stop) in enumerate(pairwise(block_offsets)):
            # A contrast within the block is estimable if it is orthogonal to every dependency.
            dependencies = self.null_space[start:stop]
            eigenvalues, eigenvectors = np.linalg.eigh(dependencies @ dependencies.T)
            contrasts = eigenvectors[:, eigenvalues < _RANK_TOLERANCE].T * self.column_norms[start:stop]
            estimates = contrasts @ self.coefficients[start:stop]
            covariance = contrasts @ self.unscaled_covariance[start:stop, start:stop] @ contrasts.T
            extra_squares[index] = (estimates * np.linalg.solve(covariance, estimates)).sum(axis=0)
            degrees_of_freedom[index] = len(contrasts)
        return extra_squares, degrees_of_freedom


def fit_least_squares(X: FloatArray, targets: FloatArray, weights: FloatArray) -> LeastSquaresFit:
    """Regress `targets` on the columns of `X` and an intercept.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_columns)
        The design matrix, without an intercept column.
    targets : ndarray of shape (n_rows, n_targets)
        Finite values.
    weights : ndarray of shape (n_rows,)
        Positive weights, inversely proportional to the variance of each row's error.

    Returns
    -------
    LeastSquaresFit
    """
    sqrt_weights = np.sqrt(weights)[:, None]
    columns = (X - weights @ X / weights.sum()) * sqrt_weights
    centered = (targets - weights @ targets / weights.sum()) * sqrt_weights
    norms = np.linalg.norm(columns, axis=0)
    is_constant = np.ptp(X, axis=0) == 0
    norms[is_constant] = 1
    columns *= ~is_constant / norms

    eigenvalues, eigenvectors = np.linalg.eigh(columns.T @ columns)
    is_identified = eigenvalues > _RANK_TOLERANCE
    inverse_root = eigenvectors[:, is_identified] / np.sqrt(eigenvalues[is_identified])
    inverse = inverse_root @ inverse_root.T
    standardized_coefficients = inverse @ (columns.T @ centered)
    return LeastSquaresFit(
        coefficients=standardized_coefficients / norms[:, None],
        unscaled_covariance=inverse / np.outer(norms, norms),
        null_space=eigenvectors[:, ~is_identified],
        column_norms=norms,
        residual_squares=((centered - columns @ standardized_coefficients) ** 2).sum(axis=0),
        total_squares=(centered**2).sum(axis=0),
        residual_df=len(X) - 1 - int(is_identified.sum()),
    )
