"""A Bayes classifier with one emotional cell per class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from emocell.arrays import Array, FloatArray
from emocell.cells.cell import EmotionalCell
from emocell.estimators.base import (
    get_feature_names,
    validate_labeled_samples,
    validate_sample_weight,
    validate_samples,
)


class CellClassifier(ClassifierMixin, BaseEstimator):
    """A classifier with one emotional cell per class.

    It predicts from the cells' densities and the class priors, because memberships tie at 1 where kernels overlap.

    Parameters
    ----------
    kernel : {"auto", "point", "disc", "flat"}, default="auto"
        As in `EmotionalCell.fit`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    class_prior_ : ndarray of shape (n_classes,)
        The weighted proportion of each class.
    cells_ : dict
        The `EmotionalCell` of each class.

    Examples
    --------
    >>> X = [[6, 2], [5, 2], [7, 1], [6, 3], [2, 6], [1, 7], [3, 5], [2, 7]]
    >>> model = CellClassifier().fit(X, ["calm"] * 4 + ["tense"] * 4)
    >>> model.predict([[6, 1], [2, 5]]).tolist(), model.membership([[6, 2]]).round(2).tolist()
    (['calm', 'tense'], [[1.0, 0.0]])
    """

    def __init__(self, kernel: str = "auto") -> None:
        self.kernel = kernel

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a cell to the samples of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: a weight of 2 equals a repeated sample.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a parameter is out of range, `X` is not finite, or `y` is not a valid target for `X`.
        """
        X, y = validate_labeled_samples(self, X, y)
        weights = validate_sample_weight(sample_weight, len(X))
        axes = get_feature_names(self)
        self.classes_ = np.unique(y[weights > 0])
        class_masks = {label: y == label for label in self.classes_.tolist()}
        self.cells_ = {
            label: EmotionalCell.fit(X[mask], weights=weights[mask], kernel=self.kernel, axes=axes, name=str(label))
            for label, mask in class_masks.items()
        }
        self.class_prior_ = np.array([weights[mask].sum() for mask in class_masks.values()]) / weights.sum()
        return self

    def membership(self, X: ArrayLike) -> FloatArray:
        """Compute the membership of each sample in each class's cell.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Values from 0 to 1. Rows need not sum to 1.

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        X = validate_samples(self, X)
        return np.column_stack([cell.membership(X) for cell in self.cells_.values()])

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Compute the posterior probability of each class.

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
        log_densities = np.column_stack([cell.logpdf(X) for cell in self.cells_.values()])
        probabilities: FloatArray = softmax(log_densities + np.log(self.class_prior_), axis=1)
        return probabilities

    def predict(self, X: ArrayLike) -> Array:
        """Predict the most probable class.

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
