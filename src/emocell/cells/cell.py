"""The emotional cell: a fuzzy region of emotion space that represents a word, a product or a level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from emocell.arrays import BoolArray, FloatArray, as_readonly_array
from emocell.cells.concept import FuzzySet
from emocell.cells.fitting import CellParameters, compute_normal_cell_parameters, fit_cell_parameters
from emocell.cells.points import PointsLike, check_names, read_points
from emocell.cells.reach import ROOT_TOLERANCE, MixedReach, Reach, find_root
from emocell.cells.space import AffineMap, Ranges, Space, merge_spaces
from emocell.display import escape_control_characters, format_cell
from emocell.errors import InputError, format_list
from emocell.kernels.dense import check_non_negative, check_weights, mixture_logpdf, pseudodistances
from emocell.validation import check_integer


@dataclass(frozen=True, eq=False, repr=False)
class EmotionalCell(FuzzySet):
    """A kernel with membership 1, a reach over which the membership decays, and the density of the ratings.

    Create one with `fit` or `from_moments`.

    Attributes
    ----------
    kind : {"point", "disc", "flat"}
        The shape of the kernel. A flat kernel is a union of discs.
    centres : ndarray of shape (n_discs, n_axes)
        The centres of the discs, by decreasing weight. They are also the means of the density's components.
    radii : ndarray of shape (n_discs,)
        The radii of the discs.
    shares : ndarray of shape (n_discs,)
        The mixture weights of the density.
    covariances : ndarray of shape (n_discs, n_axes, n_axes)
        The covariances of the density's components.
    reach : Reach or MixedReach
        The distribution of the distance by which the cell extends beyond its kernel.
    name : str or None
        The display name.

    Examples
    --------
    >>> ratings = [[6, 2], [5, 2], [7, 1], [6, 3], [6, 2], [4, 3], [6, 1], [7, 3]]
    >>> calm = EmotionalCell.fit(ratings, axes=["valence", "arousal"], ranges=(1, 7))
    >>> calm.kind
    'disc'
    >>> calm.membership([[6, 2], [5, 3], [1, 7]]).round(2)
    array([1.  , 0.58, 0.  ])
    """

    kind: str
    centres: FloatArray
    radii: FloatArray
    shares: FloatArray
    covariances: FloatArray
    reach: Reach | MixedReach
    space: Space
    name: str | None = None

    @classmethod
    def fit(
        cls,
        points: PointsLike,
        *,
        weights: ArrayLike | None = None,
        kernel: str = "auto",
        axes: Sequence[str] | None = None,
        ranges: Ranges | None = None,
        name: str | None = None,
        n_jobs: int | None = None,
    ) -> EmotionalCell:
        """Fit a cell to ratings.

        Parameters
        ----------
        points : array-like of shape (n_points, n_axes), table or mapping
            The ratings.
        weights : array-like of shape (n_points,), optional
            Frequency weights: a weight of 2 equals a repeated row.
        kernel : {"auto", "point", "disc", "flat"}, default="auto"
            "auto" selects a point if the ratings differ by at most one grid step, a flat kernel if they are
            multimodal, and otherwise a disc.
        axes : list of str, optional
            Names for the columns of an array, or the columns to select from a table.
        ranges : (low, high), or a sequence or mapping of them, optional
            The bounds of the rating scales.
        name : str, optional
            The display name.
        n_jobs : int, optional
            The number of threads. By default, one per CPU.

        Returns
        -------
        EmotionalCell

        Raises
        ------
        InputError
            If `points` is empty, not finite or outside `ranges`, or `weights` is negative or all zero.
        """
        ratings, axis_names = read_points(points, None if axes is None else check_names(axes), "points")
        if not len(ratings):
            raise InputError("points is empty. A cell needs at least one rating.")
        point_weights = np.ones(len(ratings)) if weights is None else check_weights(weights, len(ratings), "point")
        has_weight = point_weights > 0
        ratings = ratings[has_weight]
        space = Space.from_points(ratings, axis_names, ranges)
        parameters = fit_cell_parameters(
            ratings, point_weights[has_weight], np.zeros(len(ratings), int), kernel, n_jobs
        )
        return cls._from_parameters(parameters, 0, space, name)

    @classmethod
    def from_moments(
        cls,
        mean: ArrayLike | Mapping[str, float],
        sd: ArrayLike | Mapping[str, float],
        *,
        kernel: str = "disc",
        axes: Sequence[str] | None = None,
        ranges: Ranges | None = None,
        name: str | None = None,
    ) -> EmotionalCell:
        """Create the cell that `fit` converges to on independent normal ratings.

        Parameters
        ----------
        mean : array-like of shape (n_axes,) or mapping of str to float
            The mean on each axis. The keys of a mapping name the axes.
        sd : float, array-like of shape (n_axes,) or mapping of str to float
            The standard deviation, for all axes or for each.
        kernel : {"disc", "point"}, default="disc"
            The shape of the kernel.
        axes, ranges, name
            As in `fit`.

        Returns
        -------
        EmotionalCell

        Raises
        ------
        InputError
            If `mean` is not a single point within `ranges`, or `sd` is not positive.

        Examples
        --------
        >>> EmotionalCell.from_moments({"valence": 2, "arousal": -2}, 0.8, ranges=(-3, 3), name="serene")
        serene: a disc cell over valence (-3 to 3), arousal (-3 to 3)
          centre (2, -2), radius 0.609
          reach 0.108 ± 0.696
        """
        means, axis_names = read_points(mean, None if axes is None else check_names(axes), "mean", axis_count=2)
        if len(means) != 1:
            raise InputError(f"mean must be one point, not {len(means)}. For several, use Lexicon.from_norms.")
        space = Space.from_points(means, axis_names, ranges)
        if isinstance(sd, Mapping):
            sd_rows, _ = read_points(sd, axis_names, "sd")
            sd = sd_rows[0]
        sds = check_non_negative(sd, "sd", means.shape[1], "axis")
        if sds.min() < 1e-100:
            raise InputError(f"sd must be above 0, not {sds.min():g}. For a single rating, use EmotionalCell.fit.")
        return cls._from_parameters(compute_normal_cell_parameters(means, sds[None], kernel), 0, space, name)

    @classmethod
    def _from_parameters(cls, parameters: CellParameters, index: int, space: Space, name: str | None) -> EmotionalCell:
        density = parameters.density
        disc_count = np.count_nonzero(density.weights[index])
        disc_order = np.argsort(-density.weights[index], kind="stable")[:disc_count]
        return cls(
            kind=str(parameters.kinds[index]),
            centres=as_readonly_array(density.means[index, disc_order]),
            radii=as_readonly_array(parameters.radii[index, disc_order]),
            shares=as_readonly_array(density.weights[index, disc_order]),
            covariances=as_readonly_array(density.covariances[index, disc_order]),
            reach=Reach(float(parameters.reach_centres[index]), float(parameters.reach_spreads[index])),
            space=space,
            name=name,
        )

    @overload
    def distance(self, X: EmotionalCell) -> float: ...
    @overload
    def distance(self, X: PointsLike) -> FloatArray: ...
    def distance(self, X: EmotionalCell | PointsLike) -> FloatArray | float:
        """Compute the pseudodistance from the kernel to each point, or to another cell's kernel.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes), table, mapping or EmotionalCell
            Points, as in `membership`, or a cell with the same axes.

        Returns
        -------
        ndarray of shape (n_points,) or float
            The Euclidean distance, which is 0 inside the kernel. A float if `X` is a cell.

        Raises
        ------
        InputError
            If the points are invalid, or the other cell has different axes or scales.
        """
        if isinstance(X, EmotionalCell):
            return self._compute_kernel_distance(X)
        return self._compute_distances(self.space.check_points(X))

    def overlap(self, other: EmotionalCell) -> float:
        """Compute the height of the intersection with another cell.

        Parameters
        ----------
        other : EmotionalCell
            A cell with the same axes.

        Returns
        -------
        float
            The maximum over all points of the lower of the two memberships. It is 1 if the kernels touch.

        Raises
        ------
        InputError
            If `other` is not a cell with the same axes and scales.
        """
        gap = self._compute_kernel_distance(other)

        def compute_membership_difference(distance: float) -> float:
            return float(self.reach.membership(distance) - other.reach.membership(gap - distance))

        # The maximum is on the shortest segment between the kernels, where the two memberships cross.
        crossing = find_root(compute_membership_difference, gap)
        margin = 2 * ROOT_TOLERANCE * gap  # A crisp boundary at the crossing is evaluated from inside.
        return float(min(self.reach.membership(crossing - margin), other.reach.membership(gap - crossing - margin)))

    def logpdf(self, X: PointsLike) -> FloatArray:
        """Compute the log density of the ratings at each point.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes), table or mapping
            Points, as in `membership`.

        Returns
        -------
        ndarray of shape (n_points,)
            The log of a probability density, which is not a membership.

        Raises
        ------
        InputError
            If `X` lacks an axis, or has a value that is not finite.
        """
        return mixture_logpdf(self.space.check_points(X), self.shares, self.centres, self.covariances)

    @property
    def centre_logpdf(self) -> float:
        """The log density at the centre of the disc with the highest weight. It is high if the raters agree."""
        return float(self.logpdf(self.centres[:1])[0])

    def sample(self, n: int, *, seed: int | None = 0) -> FloatArray:
        """Draw simulated ratings from the density.

        Parameters
        ----------
        n : int
            The number of ratings.
        seed : int or None, default=0
            The random seed. None gives different ratings on each call.

        Returns
        -------
        ndarray of shape (n, n_axes)
            The ratings, neither rounded nor clipped to the scale.

        Raises
        ------
        InputError
            If `n` is not a non-negative integer.
        """
        n = check_integer(n, "n", min_value=0)
        rng = np.random.default_rng(seed)
        component_indices = rng.choice(len(self.shares), n, p=self.shares)
        samples = rng.normal(size=(n, self.centres.shape[1]))
        for component, cholesky_factor in enumerate(np.linalg.cholesky(self.covariances)):
            mask = component_indices == component
            samples[mask] = self.centres[component] + samples[mask] @ cholesky_factor.T
        return samples

    @property
    def shell(self) -> tuple[float, float]:
        """The inner and outer distance of the shell from the kernel: the 5% and 95% quantiles of the reach."""
        return self.reach.quantile(0.05), self.reach.quantile(0.95)

    def in_lower(self, X: PointsLike) -> BoolArray:
        """Test whether each point is in the lower approximation, where the membership is at least 0.95.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes), table or mapping
            Points, as in `membership`.

        Returns
        -------
        ndarray of bool of shape (n_points,)

        Raises
        ------
        InputError
            If `X` lacks an axis, or has a value that is not finite.
        """
        return self._compute_distances(self.space.check_points(X)) <= self.shell[0]

    def in_upper(self, X: PointsLike) -> BoolArray:
        """Test whether each point is in the upper approximation, where the membership is at least 0.05.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes), table or mapping
            Points, as in `membership`.

        Returns
        -------
        ndarray of bool of shape (n_points,)

        Raises
        ------
        InputError
            If `X` lacks an axis, or has a value that is not finite.
        """
        return self._compute_distances(self.space.check_points(X)) <= self.shell[1]

    def _compute_distances(self, points: FloatArray) -> FloatArray:
        return np.asarray(pseudodistances(self.centres, points, radii_a=self.radii).min(axis=0))

    def _compute_kernel_distance(self, other: EmotionalCell) -> float:
        if not isinstance(other, EmotionalCell) or set(other.space.names) != set(self.space.names):
            raise InputError(f"Expected an EmotionalCell with the same axes: {format_list(self.space.names)}.")
        axis_order = [other.space.names.index(name) for name in merge_spaces([self.space, other.space]).names]
        other_centres = other.centres[:, axis_order]
        return float(pseudodistances(self.centres, other_centres, radii_a=self.radii, radii_b=other.radii).min())

    def _compute_memberships(self, points: FloatArray) -> FloatArray:
        return self.reach.membership(self._compute_distances(points))

    def _transform(self, affine_map: AffineMap) -> EmotionalCell:
        return replace(
            self,
            centres=as_readonly_array(affine_map.transform_points(self.centres)),
            radii=as_readonly_array(self.radii * affine_map.distance_factor),
            covariances=as_readonly_array(affine_map.transform_covariances(self.covariances)),
            reach=self.reach._scale_by(affine_map.distance_factor),
            space=affine_map.target_space,
        )

    def _format_phrase(self) -> str:
        return self.name or f"near {_format_point(self.centres[0])}"

    def _get_equality_key(self) -> tuple[object, ...]:
        arrays = self.centres, self.radii, self.shares, self.covariances
        return self.kind, self.reach, self.space, self.name, *(array.tobytes() for array in arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EmotionalCell) and self._get_equality_key() == other._get_equality_key()

    def __hash__(self) -> int:
        return hash(self._get_equality_key())

    def __repr__(self) -> str:
        prefix = f"{self.name}: a" if self.name else "A"
        lines = [f"{prefix} {self.kind} cell over {self.space}"]
        for centre, radius, weight in zip(self.centres, self.radii, self.shares, strict=True):
            line = f"  centre {_format_point(centre)}"
            if self.kind != "point":
                line += f", radius {round(radius, 12):.3g}"
            if self.kind == "flat":
                line += f", {weight:.0%} of ratings"
            lines.append(line)
        lines.append(f"  reach {self.reach}")
        return "\n".join(map(escape_control_characters, lines))


def _format_point(point: FloatArray) -> str:
    return f"({', '.join(map(format_cell, point.tolist()))})"
