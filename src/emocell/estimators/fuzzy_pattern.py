"""Fuzzy pattern classification (Bocklisch 1987)."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans

from emocell.arrays import Array, FloatArray
from emocell.errors import InputError
from emocell.estimators.base import (
    RandomStateLike,
    decode_predictions,
    make_reject_label,
    validate_labeled_samples,
    validate_random_state,
    validate_samples,
)
from emocell.kernels.fuzzy_classifiers import compute_log_kde_sums, compute_log_potentials
from emocell.validation import check_integer, check_option, check_real

type Learnable = float | Literal["learn"]

_SHAPES = ("single", "several", "complement", "density")
_DEFAULT_UNCERTAINTY = 0.05  # A fraction of each feature's range.
_MAX_SUBSAMPLE_SIZE = 1000  # Bounds the steps that would be quadratic in the class size.
_MIN_LEARNED_BORDER = 0.05
_MAX_LEARNED_BORDER = 0.95
_MAX_HOLES = 20
_HOLE_BORDER = 0.1
_HOLE_STEEPNESS = 8.0


class FuzzyPatternClassifier(ClassifierMixin, BaseEstimator):
    """A classifier with a unimodal potential function per class, asymmetric along each of its principal axes.

    Parameters
    ----------
    shape : {"single", "several", "complement", "density"}, default="single"
        "single" fits one pattern per class. The others suit non-convex classes: one pattern per k-means cluster, one
        pattern minus complementary patterns (holes), or a kernel density estimate.
    border : float or "learn", default=0.5
        The membership at the extent of a pattern, between 0 and 1.
    steepness : float or "learn", default=2.0
        The exponent of the potential, from 2 for a gradual decay to about 20 for a sharp edge.
    uncertainty : float or array-like of shape (n_features,), optional
        The measurement uncertainty, in the units of each feature. By default, 5% of the feature's range.
    rotate : bool, default=True
        Whether to align each pattern with the principal axes of its samples.
    threshold : float, default=0.0
        `predict` returns `none_` where every membership is below this.
    n_patterns : int, default=4
        The number of clusters per class, if `shape` is "several".
    random_state : int, RandomState or None, default=0
        Seeds the clustering and the search for holes.
    n_jobs : int, optional
        The number of threads. By default, one per CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    none_ : str or int
        The reject label: "none" for string labels and −1 for numbers, unless that is a class.
    uncertainty_ : ndarray of shape (n_features,)
        The uncertainty that was used.
    shapes_ : list
        The model of each class. Unless it is a density, it has `patterns` and `holes`, and each of those has a
        `centre`, `axes`, `extents`, `borders` and `steepness`.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [8], [9], [10]], ["calm"] * 3 + ["bold"] * 3
    >>> model = FuzzyPatternClassifier(uncertainty=1, threshold=0.3).fit(X, y)
    >>> model.membership([[3]]).round(2).tolist(), model.predict([[3], [5]]).tolist()
    ([[0.1, 0.5]], ['calm', 'none'])
    """

    def __init__(
        self,
        shape: str = "single",
        *,
        border: Learnable = 0.5,
        steepness: Learnable = 2.0,
        uncertainty: ArrayLike | None = None,
        rotate: bool = True,
        threshold: float = 0.0,
        n_patterns: int = 4,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.shape = shape
        self.border = border
        self.steepness = steepness
        self.uncertainty = uncertainty
        self.rotate = rotate
        self.threshold = threshold
        self.n_patterns = n_patterns
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the model of each class to its samples.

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
        shape = check_option(self.shape, "shape", _SHAPES)
        check_integer(self.n_patterns, "n_patterns")
        check_real(self.threshold, "threshold", 0, 1, inclusive=True)
        if self.border != "learn":
            check_real(self.border, 'border, unless it is "learn",', 0, 1)
        if self.steepness != "learn":
            check_real(self.steepness, 'steepness, unless it is "learn",', 0)
        rng = validate_random_state(self.random_state)
        X, y = validate_labeled_samples(self, X, y)
        self.classes_ = np.unique(y)
        self.none_ = make_reject_label(self.classes_)
        self.uncertainty_ = self._resolve_uncertainty(X)
        self.shapes_ = [self._fit_class(X.compress(y == label, axis=0), shape, rng) for label in self.classes_]
        return self

    def membership(self, X: ArrayLike) -> FloatArray:
        """Compute the membership of each sample in each class.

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
        log_memberships = self._compute_log_memberships(X)
        return np.exp(log_memberships, out=log_memberships)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Compute the normalised memberships.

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
        probabilities: FloatArray = softmax(self._compute_log_memberships(X), axis=1)
        return probabilities

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class with the highest membership.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            A class label, or `none_` where the highest membership is below `threshold`.

        Raises
        ------
        InputError
            If `X` is not finite, or its columns differ from those in `fit`.
        """
        log_memberships = self._compute_log_memberships(X)
        is_accepted = np.exp(log_memberships.max(axis=1)) >= self.threshold
        return decode_predictions(self.classes_, log_memberships.argmax(axis=1), is_accepted)

    def _compute_log_memberships(self, X: ArrayLike) -> FloatArray:
        samples = np.ascontiguousarray(validate_samples(self, X))
        return np.array([shape.compute_log_membership(samples, self.n_jobs) for shape in self.shapes_]).T

    def _resolve_uncertainty(self, X: FloatArray) -> FloatArray:
        if self.uncertainty is None:
            ranges = np.ptp(X, axis=0)
            return _DEFAULT_UNCERTAINTY * np.where(ranges > 1e-300, ranges, 1)
        values = [check_real(value, "uncertainty", 0) for value in np.ravel(self.uncertainty)]
        if len(values) not in (1, X.shape[1]):
            raise InputError(
                f"uncertainty has {len(values)} values; expected 1, or one for each of {X.shape[1]} features."
            )
        return np.full(X.shape[1], values)

    def _fit_class(self, samples: FloatArray, shape: str, rng: np.random.RandomState) -> PatternSet | KernelDensity:
        if shape == "density":
            return KernelDensity.fit(samples, self.uncertainty_, self.n_jobs)
        clusters = self._cluster_samples(samples, rng) if shape == "several" else [samples]
        patterns = tuple(
            Pattern.fit(cluster, self.uncertainty_, self.rotate, self.border, self.steepness) for cluster in clusters
        )
        return PatternSet(patterns, _find_holes(patterns[0], samples, rng) if shape == "complement" else ())

    def _cluster_samples(self, samples: FloatArray, rng: np.random.RandomState) -> list[FloatArray]:
        scaled = (samples - samples.mean(axis=0)) / self.uncertainty_
        cluster_count = min(self.n_patterns, len(np.unique(scaled.round(6), axis=0)))
        cluster_indices = KMeans(cluster_count, n_init=3, random_state=rng).fit_predict(scaled)
        return [samples[cluster_indices == index] for index in np.unique(cluster_indices)]


@dataclass(frozen=True, eq=False)
class Pattern:
    """One potential function.

    Attributes
    ----------
    centre : ndarray of shape (n_features,)
    axes : ndarray of shape (n_features, n_features)
        ``(x - centre) @ axes`` gives the coordinates on the pattern's axes, in units of the uncertainty.
    extents, borders, steepness : ndarray of shape (n_features, 2)
        The parameters of the negative and the positive side of each axis.
    """

    centre: FloatArray
    axes: FloatArray
    extents: FloatArray
    borders: FloatArray
    steepness: FloatArray

    @classmethod
    def fit(
        cls, samples: FloatArray, uncertainty: FloatArray, rotate: bool, border: Learnable, steepness: Learnable
    ) -> Self:
        centre = samples.mean(axis=0)
        scaled = (samples - centre) / uncertainty  # This makes the rotation independent of the features' units.
        axes = np.linalg.eigh(scaled.T @ scaled).eigenvectors[:, ::-1] if rotate else np.eye(len(centre))
        coordinates = (scaled @ axes).T
        extents = np.column_stack([-coordinates.min(axis=1), coordinates.max(axis=1)]).clip(0) + 1
        borders = np.empty(extents.shape)
        exponents = np.empty(extents.shape)
        for axis, side in np.ndindex(extents.shape):
            positions = coordinates[axis] * (2 * side - 1) / extents[axis, side]
            exponent = _learn_steepness(positions) if steepness == "learn" else steepness
            exponents[axis, side] = exponent
            bandwidth = 1 / extents[axis, side]
            borders[axis, side] = _learn_border(positions, bandwidth, exponent) if border == "learn" else border
        return cls(centre, axes / uncertainty[:, None], extents, borders, exponents)


def _subsample_rows(rows: FloatArray) -> FloatArray:
    return rows[:: 1 + len(rows) // _MAX_SUBSAMPLE_SIZE]


def _learn_steepness(positions: FloatArray) -> float:
    """Return 20 for evenly spaced non-negative `positions`, decaying to 2 with the variation of their spacings."""
    spacings = np.diff(np.unique(positions[positions >= 0].round(9)))
    return 2 + 18 * float(np.exp(-3 * spacings.std() / spacings.mean())) if len(spacings) > 1 else 2.0


def _learn_border(positions: FloatArray, bandwidth: float, steepness: float) -> float:
    """Return the border at which the potential's area on [0, 1] equals that of the samples' peak-normalised sum."""
    grid = (np.arange(64) + 0.5) / 64
    sample_potentials = (1 / (1 + ((grid[:, None] - _subsample_rows(np.sort(positions))) / bandwidth) ** 2)).sum(axis=1)
    target_area = sample_potentials.mean() / sample_potentials.max()

    def compute_area_error(border: float) -> float:
        return float(np.mean(1 / (1 + (1 / border - 1) * grid**steepness)) - target_area)

    if compute_area_error(_MIN_LEARNED_BORDER) > 0:
        return _MIN_LEARNED_BORDER
    if compute_area_error(_MAX_LEARNED_BORDER) < 0:
        return _MAX_LEARNED_BORDER
    return float(brentq(compute_area_error, _MIN_LEARNED_BORDER, _MAX_LEARNED_BORDER))


def _find_holes(pattern: Pattern, samples: FloatArray, rng: np.random.RandomState) -> tuple[Pattern, ...]:
    """Greedily fit complementary patterns to the largest empty regions between `samples`. None contains a sample."""
    axis_scales = pattern.extents.mean(axis=1)
    coordinates = (samples - pattern.centre) @ pattern.axes / axis_scales
    unique_coordinates = np.unique(coordinates, axis=0)
    tree = cKDTree(unique_coordinates)
    # A convex class contains the midpoints of its pairs. Distances use the p-norm of a hole's level sets.
    midpoints = coordinates[rng.randint(len(coordinates), size=(2, _MAX_SUBSAMPLE_SIZE))].mean(axis=0)
    clearances, _ = tree.query(midpoints, p=_HOLE_STEEPNESS)
    neighbor_distances, _ = tree.query(_subsample_rows(unique_coordinates), [2], p=_HOLE_STEEPNESS)
    min_clearance = 2 * np.quantile(neighbor_distances, 0.9, method="lower")

    holes: list[Pattern] = []
    while len(holes) < _MAX_HOLES and clearances.max() > min_clearance:
        centre = midpoints[clearances.argmax()]
        radius = clearances.max()
        clearances[cdist([centre], midpoints, "minkowski", p=_HOLE_STEEPNESS)[0] < 0.7 * radius] = 0
        extents = np.column_stack([axis_scales, axis_scales]) * radius / len(centre) ** (1 / _HOLE_STEEPNESS)
        hole = Pattern(
            centre=pattern.centre + np.linalg.solve(pattern.axes.T, centre * axis_scales),
            axes=pattern.axes,
            extents=extents,
            borders=np.full_like(extents, _HOLE_BORDER),
            steepness=np.full_like(extents, _HOLE_STEEPNESS),
        )
        holes.append(hole)
    return tuple(holes)


@dataclass(frozen=True, eq=False)
class PatternSet:
    """The fuzzy union of `patterns`, minus the union of `holes`."""

    patterns: tuple[Pattern, ...]
    holes: tuple[Pattern, ...] = ()

    def compute_log_membership(self, X: FloatArray, n_jobs: int | None = None) -> FloatArray:
        log_memberships = _compute_log_union(self.patterns, X, n_jobs)
        if self.holes:
            hole_complements = -np.expm1(_compute_log_union(self.holes, X, n_jobs))
            np.minimum(log_memberships, np.log(hole_complements.clip(1e-300)), out=log_memberships)
        return log_memberships


def _compute_log_union(patterns: tuple[Pattern, ...], X: FloatArray, n_jobs: int | None) -> FloatArray:
    return compute_log_potentials(
        X,
        np.array([pattern.centre for pattern in patterns]),
        np.array([pattern.axes for pattern in patterns]),
        np.array([pattern.extents for pattern in patterns]),
        np.array([pattern.borders for pattern in patterns]),
        np.array([pattern.steepness for pattern in patterns]),
        n_jobs,
    )


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """A Gaussian kernel density estimate, scaled to a maximum of 1. `points` are the whitened training samples."""

    centre: FloatArray
    whitening: FloatArray
    points: FloatArray
    log_peak: float

    @classmethod
    def fit(cls, samples: FloatArray, uncertainty: FloatArray, n_jobs: int | None = None) -> Self:
        """Fit the estimate with Scott's bandwidth, plus `uncertainty` in quadrature."""
        sample_count, feature_count = samples.shape
        centre = samples.mean(axis=0)
        scaled = (samples - centre) / uncertainty
        squared_scott_factor = sample_count ** (-2 / (feature_count + 4))
        variances, axes = np.linalg.eigh(scaled.T @ scaled / max(sample_count - 1, 1) * squared_scott_factor)
        whitening = axes / np.sqrt(variances.clip(0) + 1) / uncertainty[:, None]
        points = (samples - centre) @ whitening

        # Mean shift from the three samples of highest density finds the mode.
        candidates = _subsample_rows(points)
        modes = candidates[np.argsort(compute_log_kde_sums(candidates, points, n_jobs))[-3:]]
        for _ in range(20):
            modes = softmax(-cdist(modes, points, "sqeuclidean") / 2, axis=1) @ points
        return cls(centre, whitening, points, float(compute_log_kde_sums(modes, points, n_jobs).max()))

    def compute_log_membership(self, X: FloatArray, n_jobs: int | None = None) -> FloatArray:
        log_sums = compute_log_kde_sums((X - self.centre) @ self.whitening, self.points, n_jobs)
        return np.minimum(log_sums - self.log_peak, 0)
