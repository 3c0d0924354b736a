"""Fuzzy k-nearest neighbours (Keller, Gray and Givens 1985)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array

from emocell.arrays import Array, FloatArray, IntArray
from emocell.errors import InputError
from emocell.estimators.base import reraise_as_input_error, validate_labeled_samples, validate_samples
from emocell.kernels.nearest_neighbors import NeighborIndex
from emocell.validation import check_integer, check_real

_LABEL_WEIGHT = 0.51  # Above 0.5, so that smoothing never changes a sample's highest membership.


class FuzzyKNeighborsClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that averages the class memberships of the nearest neighbours, weighted by inverse distance.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours.
    m : float, default=2.0
        The fuzzifier, above 1. A neighbour at distance d has the weight d^(−2/(m − 1)).
    init_neighbors : int, optional
        Smooth the training labels: each becomes 0.51 of itself, plus 0.49 of the mean of this many neighbours'.
    prototypes : bool, default=False
        Whether to use all class means as the neighbours, in place of the training samples.
    n_jobs : int, optional
        The number of threads. By default, one per CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    memberships_ : ndarray of shape (n_samples, n_classes)
        The memberships of the training samples.
    prototypes_ : ndarray of shape (n_classes, n_features)
        The class means. Set only if `prototypes` is true.

    Examples
    --------
    >>> model = FuzzyKNeighborsClassifier(2).fit([[0], [3], [9]], ["calm", "bold", "bold"])
    >>> model.classes_.tolist(), model.predict_proba([[1]]).round(2).tolist()
    (['bold', 'calm'], [[0.2, 0.8]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        m: float = 2.0,
        init_neighbors: int | None = None,
        prototypes: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.m = m
        self.init_neighbors = init_neighbors
        self.prototypes = prototypes
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index the training samples and compute their memberships.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Class labels, or non-negative soft labels. The columns of a frame of soft labels name the classes.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a parameter is out of range, `X` is not finite, or `y` is not a valid target for `X`.
        """
        check_integer(self.n_neighbors, "n_neighbors")
        check_real(self.m, "m", 1)
        if _has_soft_labels(y):
            X = validate_samples(self, X, reset=True)
            self.classes_, self.memberships_ = _validate_soft_labels(y, len(X))
        else:
            X, y = validate_labeled_samples(self, X, y)
            self.classes_, class_indices = np.unique(y, return_inverse=True)
            self.memberships_ = (class_indices[:, None] == np.arange(len(self.classes_))).astype(float)
        if self.init_neighbors is not None:
            self._smooth_memberships(X, check_integer(self.init_neighbors, "init_neighbors"))
        if self.prototypes:
            self.prototypes_ = self.memberships_.T @ X / self.memberships_.sum(axis=0)[:, None]
        self._neighbor_index = NeighborIndex(self.prototypes_ if self.prototypes else X)
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Compute the membership of each sample in each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Rows sum to 1.

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        X = validate_samples(self, X)
        neighbor_count = len(self.classes_) if self.prototypes else self.n_neighbors
        memberships = np.eye(neighbor_count) if self.prototypes else self.memberships_
        squared_distances, neighbor_indices = self._neighbor_index.find_nearest(X, neighbor_count, self.n_jobs)
        # Ratios to the nearest distance cannot overflow, and give all the weight to any neighbours at distance 0.
        ratios = np.ones_like(squared_distances)
        np.divide(squared_distances[:, :1], squared_distances, out=ratios, where=squared_distances > 0)
        return _average_memberships(memberships, neighbor_indices, ratios ** (1 / (self.m - 1)))

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class with the highest membership.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            The true labels. A soft label counts as the class of its maximum.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample.

        Returns
        -------
        float
        """
        if _has_soft_labels(y):
            y = np.asarray(getattr(y, "columns", self.classes_)).take(np.argmax(np.asarray(y), axis=1))
        return float(super().score(X, y, sample_weight))

    def _smooth_memberships(self, X: FloatArray, neighbor_count: int) -> None:
        if len(X) < 2:
            return
        _, neighbor_indices = NeighborIndex(X).find_nearest(X, neighbor_count + 1, self.n_jobs)
        # Exclude the sample itself. Among duplicates it can be at any rank, or absent; then exclude the farthest.
        is_other = neighbor_indices != np.arange(len(X))[:, None]
        is_other[is_other.all(axis=1), -1] = False
        neighbor_means = _average_memberships(self.memberships_, neighbor_indices, is_other.astype(float))
        self.memberships_ = _LABEL_WEIGHT * self.memberships_ + (1 - _LABEL_WEIGHT) * neighbor_means


def _average_memberships(memberships: FloatArray, neighbor_indices: IntArray, weights: FloatArray) -> FloatArray:
    """Average the rows `neighbor_indices` of `memberships` with `weights`. Both have shape (n_samples, k)."""
    sample_count, neighbor_count = neighbor_indices.shape
    row_offsets = np.arange(0, neighbor_indices.size + 1, neighbor_count)
    graph = csr_array((weights.ravel(), neighbor_indices.ravel(), row_offsets), (sample_count, len(memberships)))
    averages: FloatArray = graph @ memberships
    averages /= averages.sum(axis=1, keepdims=True)
    return averages


def _has_soft_labels(y: ArrayLike) -> bool:
    shape = np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def _validate_soft_labels(y: ArrayLike, sample_count: int) -> tuple[Array, FloatArray]:
    """Return the classes, sorted as scikit-learn's metrics expect, and the memberships normalised to row sums of 1."""
    with reraise_as_input_error():
        memberships = check_array(y, dtype=np.float64, input_name="y")
    if len(memberships) != sample_count:
        raise InputError(
            f"y has {len(memberships):,} rows of memberships and X has {sample_count:,}; they must be equal."
        )
    if memberships.min() < 0 or not memberships.any(axis=0).all() or not memberships.any(axis=1).all():
        raise InputError("The memberships in y must be non-negative, with a positive value in every row and column.")
    classes = np.asarray(getattr(y, "columns", range(memberships.shape[1])))
    order = np.argsort(classes)
    return classes[order], np.ascontiguousarray(memberships[:, order] / memberships.sum(axis=1, keepdims=True))
