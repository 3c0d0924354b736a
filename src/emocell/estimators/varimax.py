"""Principal component analysis with varimax rotation."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from emocell.arrays import FloatArray
from emocell.emotion.factors import compute_principal_axes, rotate_varimax
from emocell.errors import InputError, format_count
from emocell.estimators.base import reraise_as_input_error, validate_sample_weight, validate_samples
from emocell.validation import check_integer


class VarimaxPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Weighted principal components of the covariance matrix, rotated so that each loads on few features.

    Parameters
    ----------
    n_components : int, optional
        The number of components. By default, the number of eigenvalues above their mean (Kaiser's rule).

    Attributes
    ----------
    n_components_ : int
        The number of components that were fitted.
    mean_ : ndarray of shape (n_features,)
        The weighted mean of the training samples.
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, by decreasing variance.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance along each component, and its proportion of the total.

    Examples
    --------
    >>> X = [[1, 1, 0, 0], [0, 0, 1, 1], [3, 3, 1, 1], [4, 4, 0, 0]]
    >>> abs(VarimaxPCA(2).fit(X).components_).round(2).tolist()
    [[0.71, 0.71, 0.0, 0.0], [0.0, 0.0, 0.71, 0.71]]
    """

    def __init__(self, n_components: int | None = None) -> None:
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Compute and rotate the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : ignored
            Accepted for compatibility with pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: a weight of 2 equals a repeated sample.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `X` or `sample_weight` is invalid, or `n_components` exceeds the number of features.
        """
        X = validate_samples(self, X, reset=True)
        if self.n_components is not None and check_integer(self.n_components, "n_components") > X.shape[1]:
            raise InputError(f"n_components is {self.n_components}, but X has {format_count(X.shape[1], 'feature')}.")
        weights = validate_sample_weight(sample_weight, len(X))
        self.mean_ = np.average(X, axis=0, weights=weights)
        covariance = np.atleast_2d(np.cov(X.T, aweights=weights, bias=True))
        _, principal_axes = compute_principal_axes(covariance, self.n_components)
        rotated_axes = rotate_varimax(principal_axes)
        variances = (covariance @ rotated_axes * rotated_axes).sum(axis=0)
        order = np.argsort(-variances, kind="stable")
        self.components_ = rotated_axes.T[order]
        self.explained_variance_ = variances[order]
        self.explained_variance_ratio_ = self.explained_variance_ / (np.trace(covariance) or 1)
        self.n_components_ = self._n_features_out = len(order)
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Project samples onto the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores.

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        return self._compute_scores(X)

    def inverse_transform(self, X: ArrayLike) -> FloatArray:
        """Map scores back to the feature space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            The scores.

        Returns
        -------
        ndarray of shape (n_samples, n_features)

        Raises
        ------
        InputError
            If `X` is not finite, or does not have one column per component.
        """
        check_is_fitted(self)
        with reraise_as_input_error():
            scores = check_array(X, dtype=np.float64)
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"X has {format_count(scores.shape[1], 'column')}; expected {self.n_components_}, one per component."
            )
        reconstruction: FloatArray = scores @ self.components_ + self.mean_
        return reconstruction

    def smooth(self, X: ArrayLike) -> FloatArray:
        """Remove the variation outside the subspace of the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstruction, ``inverse_transform(transform(X))``.

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        return self.inverse_transform(self._compute_scores(X))

    def _compute_scores(self, X: ArrayLike) -> FloatArray:
        """Return the scores as an array, whatever `set_output` makes `transform` return."""
        scores: FloatArray = (validate_samples(self, X) - self.mean_) @ self.components_.T
        return scores
