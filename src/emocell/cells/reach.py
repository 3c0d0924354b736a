"""The distribution of the distance by which a cell extends beyond its kernel (the paper's radius density δ)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
lazy from scipy.optimize import brentq

from emocell.arrays import FloatArray
from emocell.errors import InputError

ROOT_TOLERANCE = 1e-14  # Relative to the length of the interval that `find_root` searches.


@dataclass(frozen=True)
class Reach:
    """A random distance with the distribution N(centre, spread²), truncated below 0.

    Parameters
    ----------
    centre, spread : float
        The mean and standard deviation before truncation. A `spread` of 0 gives a crisp boundary at `centre`.

    Raises
    ------
    InputError
        If `centre` or `spread` is negative or not finite.

    Examples
    --------
    >>> Reach(1, 0.5).membership([0, 0.5, 1, 2]).round(6)
    array([1.      , 0.860931, 0.51164 , 0.02328 ])
    """

    centre: float
    spread: float

    def __post_init__(self) -> None:
        if not (0 <= self.centre < np.inf and 0 <= self.spread < np.inf):
            raise InputError(f"centre and spread must be finite and non-negative, not {self.centre} and {self.spread}.")

    @classmethod
    def fit(cls, distances: ArrayLike, weights: ArrayLike | None = None) -> Reach:
        """Fit a reach by maximum likelihood.

        Parameters
        ----------
        distances : array-like of shape (n_points,)
            Distances from a kernel. Only finite, positive values are used.
        weights : array-like of shape (n_points,), optional
            Frequency weights.

        Returns
        -------
        Reach
            `Reach(0, 0)` if no distance is usable.
        """
        distances = np.asarray(distances, float)
        weights = np.ones_like(distances) if weights is None else np.asarray(weights, float)
        is_usable = (distances > 0) & np.isfinite(distances) & (weights > 0)
        if not is_usable.any():
            return cls(0.0, 0.0)
        distances = distances[is_usable]
        weights = weights[is_usable]
        mean = np.average(distances, weights=weights)
        sd = mean * np.sqrt(np.average((distances / mean - 1) ** 2, weights=weights))
        centre, spread = fit_truncated_normal(mean, sd)
        return cls(float(centre), float(spread))

    def membership(self, distances: ArrayLike) -> FloatArray:
        """Compute the survival function: the probability that the reach is at least each distance.

        Parameters
        ----------
        distances : array-like
            Distances from the kernel.

        Returns
        -------
        ndarray
            Values from 0 to 1, in the shape of `distances`. NaN propagates.
        """
        return compute_reach_membership(np.asarray(distances, float), self.centre, self.spread)

    def quantile(self, p: float) -> float:
        """Compute a quantile of the reach.

        Parameters
        ----------
        p : float
            A probability from 0 to 1.

        Returns
        -------
        float
            The distance at which the membership is ``1 - p``.
        """
        if self.spread == 0:
            return self.centre
        return max(0.0, float(self.centre - self.spread * ndtri((1 - p) * ndtr(self.centre / self.spread))))

    def _scale_by(self, factor: float) -> Reach:
        return Reach(self.centre * factor, self.spread * factor)

    def __str__(self) -> str:
        return f"{self.centre:.3g} ± {self.spread:.3g}"


@dataclass(frozen=True)
class MixedReach:
    """A weighted mixture of reaches, for raters who disagree on how far a word extends.

    Parameters
    ----------
    parts : tuple of Reach
        The components.
    weights : tuple of float
        One positive weight per component. They need not sum to 1.

    Raises
    ------
    InputError
        If `parts` is empty, or `weights` does not have one finite, positive value per component.

    Examples
    --------
    >>> MixedReach((Reach(1, 0.1), Reach(3, 0.1)), (3, 1)).membership([0, 2, 4]).round(2)
    array([1.  , 0.25, 0.  ])
    """

    parts: tuple[Reach, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.parts) == len(self.weights) or not all(0 < weight < np.inf for weight in self.weights):
            raise InputError(
                f"weights must have one positive value for each of the {len(self.parts)} parts, not {self.weights}."
            )

    def membership(self, distances: ArrayLike) -> FloatArray:
        """Compute the weighted mean of the components' memberships.

        Parameters
        ----------
        distances : array-like
            Distances from the kernel.

        Returns
        -------
        ndarray
            Values from 0 to 1, in the shape of `distances`. NaN propagates.
        """
        memberships = [part.membership(distances) for part in self.parts]
        return np.asarray(np.average(memberships, axis=0, weights=self.weights))

    def quantile(self, p: float) -> float:
        """Compute a quantile of the mixture numerically.

        Parameters
        ----------
        p : float
            A probability from 0 to 1.

        Returns
        -------
        float
            The distance at which the membership is ``1 - p``.
        """
        upper_bound = max(part.quantile(p) for part in self.parts)
        return find_root(lambda distance: float(self.membership(distance)) - (1 - p), upper_bound)

    def _scale_by(self, factor: float) -> MixedReach:
        return MixedReach(tuple(part._scale_by(factor) for part in self.parts), self.weights)

    def __str__(self) -> str:
        return " or ".join(map(str, self.parts))


def find_root(function: Callable[[float], float], upper_bound: float) -> float:
    """Return where the non-increasing `function` changes sign on [0, `upper_bound`], or else the nearer endpoint."""
    if function(0.0) <= 0:
        return 0.0
    if function(upper_bound) >= 0:
        return upper_bound
    return float(brentq(function, 0.0, upper_bound, xtol=ROOT_TOLERANCE * upper_bound, maxiter=500))


def compute_reach_membership(
    distances: FloatArray, centre: float | FloatArray, spread: float | FloatArray
) -> FloatArray:
    """Compute Φ((centre − d)/spread) / Φ(centre/spread). Array parameters broadcast over the columns of `distances`."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        memberships = ndtr((centre - distances) / spread) / ndtr(np.divide(centre, spread))
    if np.any(spread == 0):
        memberships = np.where(spread == 0, np.heaviside(centre - distances, 1.0), memberships)
    return np.asarray(np.minimum(memberships, 1.0))


def fit_truncated_normal(mean: ArrayLike, sd: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return the maximum likelihood `(centre, spread)` for samples of distances with each `mean` and `sd`.

    The truncated normal is an exponential family, so the estimate matches the moments after truncation to the
    sample's. A sample with a higher coefficient of variation than the half-normal gets the half-normal.
    """
    mean = np.asarray(mean, float)
    sd = np.asarray(sd, float)
    sd = np.where(sd > 1e-9 * mean, sd, mean / 2)  # Equal distances do not identify the spread.
    mean_over_sd = np.divide(mean, sd, out=np.zeros_like(mean), where=sd > 0)
    table_ratios, table_offsets = _build_offset_table()
    offset = np.where(
        mean_over_sd < table_ratios[-1], np.interp(mean_over_sd, table_ratios, table_offsets), mean_over_sd
    )
    spread = np.hypot(mean, sd) / np.sqrt(1 + offset * _compute_truncated_mean(offset))
    return offset * spread, spread


def _compute_truncated_mean(offset: FloatArray) -> FloatArray:
    """Compute the mean of N(`offset`, 1) truncated below 0."""
    return np.asarray(offset + np.exp(-(offset**2) / 2) / (np.sqrt(2 * np.pi) * ndtr(offset)))


@cache
def _build_offset_table() -> tuple[FloatArray, FloatArray]:
    """Tabulate mean/sd of the truncated normal against its offset, centre/spread. Beyond the table they are equal."""
    offsets = np.linspace(0, 8, 4001)
    means = _compute_truncated_mean(offsets)
    return means / np.sqrt(1 + offsets * means - means**2), offsets
