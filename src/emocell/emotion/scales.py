"""The range that a rated scale can take, and the logarithmic transform of skewed counts."""

import numpy as np

from emocell.arrays import BoolArray, FloatArray
from emocell.data.ratings import Ratings
from emocell.numerics.ridge import nan_mean

_MIN_SKEWNESS = 1.5
_MAX_RATING_SCALE_END = 10  # A scale that ends here or below is no count, however skewed.
_MAX_LOGARITHM = 300.0


def find_logarithmic_axes(ratings: Ratings) -> BoolArray:
    """Return whether each scale is non-negative, strongly right-skewed, and clearly less skewed as log(1 + y)."""
    lows, highs = ratings.ranges.T
    is_logarithmic: BoolArray = (lows >= 0) & (highs > _MAX_RATING_SCALE_END)
    means = np.maximum(ratings.means.values[:, is_logarithmic], 0)
    skewness = _compute_skewness(means / highs[is_logarithmic])
    is_logarithmic[is_logarithmic] = (skewness > _MIN_SKEWNESS) & (_compute_skewness(np.log1p(means)) < 0.75 * skewness)
    return is_logarithmic


def _compute_skewness(values: FloatArray) -> FloatArray:
    centered = values - nan_mean(values)
    return np.asarray(nan_mean(centered**3) / np.maximum(nan_mean(centered**2) ** 1.5, 1e-300))


def to_model_units(values: FloatArray, is_logarithmic: BoolArray) -> FloatArray:
    """Return `values`, whose last axis is the scales, with log(1 + y) on the logarithmic ones."""
    if not is_logarithmic.any():
        return values
    return np.where(is_logarithmic, np.log1p(np.maximum(values, 0)), values)


def to_rating_units(values: FloatArray, is_logarithmic: BoolArray) -> FloatArray:
    """Invert `to_model_units`. A count is never negative."""
    if not is_logarithmic.any():
        return values
    return np.where(is_logarithmic, np.expm1(np.clip(values, 0, _MAX_LOGARITHM)), values)


def get_answer_limits(ratings: Ratings) -> FloatArray:
    """Return the range of the answers, of shape (n_axes, 2), or infinite limits if `ratings` holds only means."""
    has_individual_answers = len(ratings.rows) > len(ratings.means.rows)
    return ratings.ranges if has_individual_answers else np.tile([-np.inf, np.inf], (len(ratings.axes), 1))


def find_limits(ratings: Ratings, is_logarithmic: BoolArray, declared_limits: tuple[float, float] | None) -> FloatArray:
    """Return the lowest and the highest possible mean of each scale, of shape (n_axes, 2). Either may be infinite.

    Individual answers reveal a scale's ends. Means reveal one only if several products are at the same whole number
    there. A scale without negative values cannot be negative, and a count has no upper limit.
    """
    if declared_limits is not None:
        return np.tile(np.array(declared_limits, float), (len(ratings.axes), 1))
    ranges = ratings.ranges
    tie_counts = (ratings.values[:, :, None] == ranges).sum(axis=0)
    limits = np.where((tie_counts > 1) & (ranges % 1 == 0), ranges, get_answer_limits(ratings))
    limits[(ranges[:, 0] >= 0) & (limits[:, 0] < 0), 0] = 0
    limits[is_logarithmic] = 0, np.inf
    return limits
