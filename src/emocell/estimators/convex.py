"""The convex approximation of categories (Jäger)."""

from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import SVC

from emocell.arrays import Array
from emocell.estimators.base import (
    decode_predictions,
    make_reject_label,
    reraise_as_input_error,
    validate_labeled_samples,
    validate_samples,
)
from emocell.validation import check_real


class ConvexPartition(ClassifierMixin, BaseEstimator):
    """One convex region per class, bounded by one-versus-one linear support vector machines.

    A point belongs to the class that wins all of its pairwise comparisons, or to none. So `score` on the training
    samples measures how convex the classes are.

    Parameters
    ----------
    C : float, default=1.0
        The margin violation penalty, as in `sklearn.svm.SVC`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    none_ : str or int
        The prediction outside all regions: "none" for string labels and −1 for numbers, unless that is a class.
    coef_ : ndarray of shape (n_classes, n_classes, n_features)
    intercept_ : ndarray of shape (n_classes, n_classes)
        Class a wins against class b where ``coef_[a, b] @ x + intercept_[a, b]`` is positive.

    Examples
    --------
    >>> partition = ConvexPartition().fit([[0, 0], [1, 0], [5, 5], [6, 5]], ["calm", "calm", "bold", "bold"])
    >>> partition.predict([[1, 1], [7, 7]]).tolist()
    ['calm', 'bold']
    """

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a separating hyperplane to each pair of classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a parameter is out of range, `X` is not finite, or `y` is not a valid target for `X`.
        """
        penalty = check_real(self.C, "C", 0)
        X, y = validate_labeled_samples(self, X, y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        self.none_ = make_reject_label(self.classes_)
        class_count = len(self.classes_)
        hyperplanes = np.zeros((class_count, class_count, X.shape[1] + 1))
        if class_count > 1:
            mean = X.mean(axis=0)  # The solver loses precision far from the origin.
            with reraise_as_input_error():
                svm = SVC(kernel="linear", C=penalty).fit(X - mean, class_indices)
            pair_hyperplanes = np.column_stack([svm.coef_, svm.intercept_ - svm.coef_ @ mean])
            if class_count == 2:  # scikit-learn's binary decision function is positive for the second class.
                pair_hyperplanes = -pair_hyperplanes
            for (first, second), hyperplane in zip(combinations(range(class_count), 2), pair_hyperplanes, strict=True):
                hyperplanes[first, second] = hyperplane
                hyperplanes[second, first] = -hyperplane
        self.coef_ = hyperplanes[..., :-1]
        self.intercept_ = hyperplanes[..., -1]
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class whose region contains each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            A class label, or `none_`.

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        X = validate_samples(self, X)
        regions = zip(self.coef_, self.intercept_, strict=True)
        is_inside = np.column_stack([(X @ normals.T + offsets >= 0).all(axis=1) for normals, offsets in regions])
        return decode_predictions(self.classes_, is_inside.argmax(axis=1), is_inside.any(axis=1))
