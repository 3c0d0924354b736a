"""Online classification by data clouds (Angelov and colleagues)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csc_array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted

from emocell.arrays import Array, FloatArray, IntArray
from emocell.display import TabularResult, format_cell
from emocell.errors import InputError, format_count
from emocell.estimators.base import (
    get_feature_names,
    reraise_as_input_error,
    validate_labeled_samples,
    validate_samples,
)
from emocell.kernels.fuzzy_classifiers import assign_to_clouds, evolve_clouds
from emocell.kernels.nearest_neighbors import NeighborIndex
from emocell.parallel import map_chunks
from emocell.validation import check_option


@dataclass(frozen=True, repr=False, eq=False)
class Rules(TabularResult):
    """The result of `DataCloudClassifier.rules`: one nearest-prototype rule per cloud.

    Attributes
    ----------
    features : tuple of str
        The feature names.
    prototypes : ndarray of shape (n_clouds, n_features)
        The mean of each cloud's samples.
    labels, sizes : ndarray of shape (n_clouds,)
        The class and the sample count of each cloud.
    """

    features: tuple[str, ...]
    prototypes: FloatArray
    labels: Array
    sizes: IntArray

    def to_polars(self) -> pl.DataFrame:
        """Convert the rules to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per cloud, with `class`, `samples`, and the prototype in one `like …` column per feature.
        """
        columns = {f"like {name}": values for name, values in zip(self.features, self.prototypes.T, strict=True)}
        return pl.DataFrame({"class": self.labels.tolist(), "samples": self.sizes, **columns})

    def _format_heading(self) -> list[str]:
        return [f"{format_count(len(self.sizes), 'rule')}, the largest cloud first. The nearest one decides."]

    def _build_display_table(self) -> pl.DataFrame:
        rules = list(map(self._format_rule, self.prototypes.tolist(), self.labels, strict=True))
        return pl.DataFrame({"samples": self.sizes, "rule": rules})

    def _format_rule(self, prototype: list[float], label: object) -> str:
        terms = (f"{name} {format_cell(value)}" for name, value in zip(self.features, prototype, strict=True))
        return f"IF like ({', '.join(terms)}) THEN {label}"


class _Clouds(NamedTuple):
    """The clouds of one class, one per row."""

    labels: Array
    focal_points: FloatArray
    radii: FloatArray
    sizes: IntArray
    sample_sums: FloatArray


class DataCloudClassifier(ClassifierMixin, BaseEstimator):
    """A nearest-prototype classifier that learns clusters (clouds) and their focal points in one pass.

    Parameters
    ----------
    form : {"evolving", "self-learning"}, default="evolving"
        The evolving form creates as many clouds as each class needs, and normalises the samples to unit length. The
        self-learning form has one cloud per class, and does not normalise. It can be fitted to one sample per class,
        and then updated by `partial_fit` without labels.
    n_jobs : int, optional
        The number of threads. By default, one per CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    focal_points_ : ndarray of shape (n_clouds, n_features)
        The prototype of each cloud.
    cloud_labels_, cloud_sizes_ : ndarray of shape (n_clouds,)
        The class and the sample count of each cloud.
    labels_ : ndarray of shape (n_samples,)
        The class assigned to each sample of the latest `fit` or `partial_fit`.

    Examples
    --------
    >>> model = DataCloudClassifier("self-learning").fit([[60, 2], [90, 6]], ["calm", "tense"])
    >>> model.partial_fit([[64, 3], [85, 7], [59, 1]]).labels_.tolist()
    ['calm', 'tense', 'calm']
    >>> model.rules()
    2 rules, the largest cloud first. The nearest one decides.
    samples  rule
          3  IF like (x0 61, x1 2) THEN calm
          2  IF like (x0 87.5, x1 6.5) THEN tense
    """

    def __init__(self, form: str = "evolving", *, n_jobs: int | None = None) -> None:
        self.form = form
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Discard any clouds, and learn from labelled samples in row order.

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
        X, y = validate_labeled_samples(self, X, y)
        self._reset_clouds(y)
        return self._update_supervised(X, y)

    def partial_fit(self, X: ArrayLike, y: ArrayLike | None = None, classes: ArrayLike | None = None) -> Self:
        """Update the clouds with further samples, in row order.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,), optional
            The class labels, which can include new classes. Without them, each sample joins the nearest cloud.
        classes : array-like, optional
            Labels to list in `classes_` before they occur in `y`.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `X` or `y` is invalid, or `y` is omitted on the first call.
        """
        is_fitted = hasattr(self, "classes_")
        if y is None:
            if not is_fitted:
                raise InputError("y is required on the first call, with a labelled sample of each class.")
            return self._update_unsupervised(validate_samples(self, X))
        X, y = validate_labeled_samples(self, X, y, reset=not is_fitted)
        if not is_fitted:
            self._reset_clouds(y)
        return self._update_supervised(X, y, classes)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class of the nearest focal point.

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
        X = self._normalize_samples(validate_samples(self, X))
        _, cloud_indices = NeighborIndex(self.focal_points_).find_nearest(X, 1, self.n_jobs)
        return self.cloud_labels_.take(cloud_indices[:, 0])

    def rules(self) -> Rules:
        """Describe the clouds as rules.

        Returns
        -------
        Rules
            One rule per cloud, by decreasing size. Its prototype is the mean of its samples, in their original units.
        """
        check_is_fitted(self)
        order = np.argsort(-self.cloud_sizes_, kind="stable")
        means = self._sample_sums / self.cloud_sizes_[:, None]
        return Rules(tuple(get_feature_names(self)), means[order], self.cloud_labels_[order], self.cloud_sizes_[order])

    def _reset_clouds(self, y: Array) -> None:
        self._is_evolving = check_option(self.form, "form", ("evolving", "self-learning")) == "evolving"
        self.classes_ = y[:0]
        self.cloud_labels_ = y[:0]
        self.focal_points_: FloatArray = np.zeros((0, self.n_features_in_))
        self.cloud_sizes_: IntArray = np.zeros(0, np.int64)
        self._radii = np.zeros(0)
        self._sample_sums: FloatArray = np.zeros((0, self.n_features_in_))
        self._class_moments: dict[object, tuple[int, FloatArray]] = {}  # The sample count and the running moments.

    def _normalize_samples(self, X: FloatArray) -> FloatArray:
        if not self._is_evolving:
            return X
        norms = np.sqrt(np.einsum("ij,ij->i", X, X))
        directions: FloatArray = X / np.where(norms > 0, norms, 1)[:, None]
        return directions

    def _update_unsupervised(self, X: FloatArray) -> Self:
        self.focal_points_, cloud_indices = assign_to_clouds(
            self._normalize_samples(X), self.focal_points_, self.cloud_sizes_
        )
        self.cloud_sizes_, self._sample_sums = _accumulate_samples(
            self.cloud_sizes_, self._sample_sums, X, cloud_indices
        )
        self.labels_ = self.cloud_labels_.take(cloud_indices)
        return self

    def _update_supervised(self, X: FloatArray, y: Array, classes: ArrayLike | None = None) -> Self:
        with reraise_as_input_error():
            label_arrays = [np.asarray(labels) for labels in (self.classes_, classes) if labels is not None]
            label_arrays = [labels for labels in label_arrays if len(labels)]
            self.classes_ = unique_labels(np.unique(y), *label_arrays).astype(np.result_type(y, *label_arrays))

        def update_class(chunk: slice) -> _Clouds:
            label = self.classes_[chunk]
            return self._update_class(label, X.compress(y == label, axis=0))

        clouds_by_class = map_chunks(update_class, len(self.classes_), 1, self.n_jobs)
        self.cloud_labels_, self.focal_points_, self._radii, self.cloud_sizes_, self._sample_sums = map(
            np.concatenate, zip(*clouds_by_class, strict=True)
        )
        self.labels_ = y.copy()
        return self

    def _update_class(self, label: Array, X: FloatArray) -> _Clouds:
        """Return the clouds of a class after its samples `X`. `label` is a one-element array, to keep its dtype."""
        class_mask = self.cloud_labels_ == label[0]
        sizes = self.cloud_sizes_[class_mask]
        sample_sums = self._sample_sums[class_mask]
        if not self._is_evolving:
            sizes, sample_sums = _accumulate_samples(sizes, sample_sums, X, np.zeros(len(X), np.int64))
            means = sample_sums / sizes[:, None]
            return _Clouds(label.repeat(len(sizes)), means, np.zeros(len(sizes)), sizes, sample_sums)

        sample_count, moments = self._class_moments.get(label[0], (0, np.zeros(X.shape[1] + 1)))
        focal_points, radii, moments, cloud_indices = evolve_clouds(
            self._normalize_samples(X),
            self.focal_points_[class_mask],
            sizes,
            self._radii[class_mask],
            sample_count,
            moments,
        )
        self._class_moments[label[0]] = sample_count + len(X), moments
        sizes, sample_sums = _accumulate_samples(sizes, sample_sums, X, cloud_indices)
        return _Clouds(label.repeat(len(radii)), focal_points, radii, sizes, sample_sums)


def _accumulate_samples(
    sizes: IntArray, sample_sums: FloatArray, X: FloatArray, cloud_indices: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return `sizes` and `sample_sums` with `X` added to the clouds `cloud_indices`, which can include new ones."""
    new_sizes = np.bincount(cloud_indices, minlength=len(sizes))
    indicators = csc_array((np.ones(len(X)), cloud_indices, np.arange(len(X) + 1)), (len(new_sizes), len(X)))
    new_sums = indicators @ X
    new_sizes[: len(sizes)] += sizes
    new_sums[: len(sizes)] += sample_sums
    return new_sizes, new_sums
