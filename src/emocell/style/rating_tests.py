"""F tests of each feature against the products' mean ratings, for the style of a word, a phrase or a cell."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.special import fdtrc, ndtri

from emocell.arrays import Array, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.ratings import Ratings
from emocell.numerics.least_squares import fit_least_squares
from emocell.numerics.sampling import sample_rows
from emocell.style.rated_region import RatedRegion

_MAX_CASES = 10_000  # A gap of 0.1 is highly significant in a sample of this size.
_MIN_SAMPLED_MEMBERS = 500
_MAX_JOINT_CASES = 2_000  # In a larger study, the other features' variance hides no such gap.
_MAX_JOINT_COLUMNS = 300
_MIN_RESIDUAL_DF = 3
_BIN_COUNT = 8
_LEVEL_TEST_ALPHA_FRACTION = 0.1  # The tests of the whole feature share the rest of the significance level.


class _RaterStructure(NamedTuple):
    """How the raters make the rated products' means on one scale depend on each other."""

    blocks: IntArray  # (n_rated,)
    shared_errors: FloatArray  # (n_rated, n_draws)


# The bootstrap tests the same ratings hundreds of times.
_rater_structures = WeakKeyDictionary[Ratings, dict[int, _RaterStructure]]()


@dataclass(frozen=True, eq=False, kw_only=True)
class _Response:
    """The products' normal scores in column 0 of `targets`, and simulated rater errors in the other columns."""

    targets: FloatArray  # (n_cases, 1 + n_draws), centred within strata
    weights: FloatArray
    strata: IntArray
    tie_variance: float  # what the scores lose by being averaged over ties

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.strata) - int(self.strata.max()) - 1

    def compute_p_values(
        self,
        squares: FloatArray,
        df: IntArray | int,
        residuals: FloatArray,
        residual_df: int,
        extra_variance: FloatArray | float,
    ) -> FloatArray:
        """Test sums of `squares` of shape (n_tests, n_targets) against the residual sums of squares `residuals`."""
        mean_squares = squares / np.maximum(np.reshape(df, (-1, 1)), 1)
        residual_variances = np.broadcast_to(np.maximum(residuals, 0) / max(residual_df, 1), squares.shape)
        excess = (mean_squares - residual_variances)[:, 1:]
        rater_variance = np.maximum(excess.sum(axis=1), 0) / max(excess.shape[1], 1)
        variances = residual_variances[:, 0] + self.tie_variance + rater_variance + extra_variance
        return np.asarray(fdtrc(df, residual_df, mean_squares[:, 0] / np.maximum(variances, 1e-12)))


def compute_rating_p_values(
    cases: Cases, region: RatedRegion, rows: IntArray, strata: IntArray, feature_indices: tuple[int, ...]
) -> FloatArray | None:
    """Test each feature alone, given the others, and by its best level, with a weighted Bonferroni correction.

    Parameters
    ----------
    cases : Cases
        The base's cases, with ratings.
    region : PhraseRegion or CellRegion
        The style's region, whose signed distance is the response.
    rows, strata : ndarray of shape (n_compared,)
        The compared cases, which may repeat, and their strata.
    feature_indices : tuple of int
        The features to test.

    Returns
    -------
    ndarray of shape (n_features,) or None
        The p-values, NaN for a constant feature. None if the style is too rare for a sample of a large base.
    """
    ratings = cases.ratings
    assert ratings is not None
    indices = sample_rows(np.arange(len(rows)), _MAX_CASES, seed=0)
    items = np.searchsorted(ratings.means.rows, rows[indices])
    margins = region.compute_margins(ratings.means.values[items])
    if len(indices) < len(rows) and np.count_nonzero(margins >= 0) < _MIN_SAMPLED_MEMBERS:
        return None

    rows = rows[indices]
    response = _build_response(ratings, region.axis_indices, items, margins, strata[indices])
    scores = response.targets[:, 0] * np.sqrt(response.weights)
    design_effects = cases.dependence.compute_design_effects(cases, rows, scores)
    design_effects = design_effects[list(feature_indices)]
    # Features can absorb the groups' effects, so the design effect must scale the total variance, not the residuals'.
    group_variances = (design_effects - 1) * (scores @ scores) / max(response.degrees_of_freedom, 1)

    encoded = cases.take(rows)
    schema = cases.schema
    feature_bins = tuple(Bins.from_feature(schema.features[index], schema, _BIN_COUNT) for index in feature_indices)
    tests = [
        _test_alone(response, bins, encoded, variance)
        for bins, variance in zip(feature_bins, group_variances, strict=True)
    ]
    alone, best_level = np.reshape(tests, (-1, 2)).T
    joint = _test_jointly(response, feature_bins, encoded, group_variances)
    omnibus_p = np.where(np.isnan(joint), alone, 2 * np.minimum(alone, joint))
    combined = np.minimum(omnibus_p / (1 - _LEVEL_TEST_ALPHA_FRACTION), best_level / _LEVEL_TEST_ALPHA_FRACTION)
    return np.asarray(np.minimum(np.where(np.isnan(best_level), omnibus_p, combined), 1))


def _build_response(
    ratings: Ratings, axis_indices: list[int], items: IntArray, margins: FloatArray, strata: IntArray
) -> _Response:
    """Standardise `margins` by their precision, and replace them with normal scores, which bound the tails."""
    weights = ratings.compute_precisions()[items][:, axis_indices].min(axis=1)
    sqrt_weights = np.sqrt(weights)
    standardized = (margins - np.average(margins, weights=weights)) * sqrt_weights
    normal_scores = ndtri((np.arange(len(items)) + 0.5) / len(items))
    scores = _average_over_ties((standardized / (np.abs(standardized).max() or 1)).round(10), normal_scores)

    targets = [scores[:, None] / sqrt_weights[:, None]]
    strata = np.unique(strata, return_inverse=True)[1]
    for axis_index in axis_indices if ratings.has_rater_effects else ():
        blocks, shared_errors = _get_rater_structure(ratings, axis_index)
        strata = np.unique(strata * (blocks.max() + 1) + blocks[items], return_inverse=True)[1]
        means = ratings.means.values[items, axis_index]
        sd = np.std((means - np.average(means, weights=weights)) * sqrt_weights)
        targets.append(shared_errors[items] / (sd or 1))
    return _Response(
        targets=_center_within(np.hstack(targets), weights, strata),
        weights=weights,
        strata=strata,
        tie_variance=max(float(normal_scores.var() - scores.var()), 0),
    )


def _get_rater_structure(ratings: Ratings, axis_index: int) -> _RaterStructure:
    structures = _rater_structures.setdefault(ratings, {})
    if axis_index not in structures:
        design = ratings.build_rater_design(axis_index)
        draw_count = int(np.clip(10**7 // len(ratings), 8, 64))
        structures[axis_index] = _RaterStructure(design.find_blocks(), design.simulate_shared_errors(draw_count))
    return structures[axis_index]


def _average_over_ties(values: Array, sorted_scores: FloatArray) -> FloatArray:
    """Give each of `values` the entry of `sorted_scores` at its rank. Equal values get the mean of their entries."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.add.reduceat(sorted_scores, np.cumsum(counts) - counts) / counts)[inverse])


def _sum_by_code(values: FloatArray, weights: FloatArray, codes: Array) -> tuple[FloatArray, FloatArray]:
    """Return the weighted sums of the rows of `values` by code, and the total weight of each code."""
    total_weights = np.bincount(codes, weights)
    indicators = sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), shape=(len(total_weights), len(codes)))
    return indicators @ values, np.asarray(total_weights, float)


def _center_within(values: FloatArray, weights: FloatArray, strata: IntArray) -> FloatArray:
    sums, total_weights = _sum_by_code(values, weights, strata)
    return np.asarray(values - (sums / total_weights[:, None])[strata])


def _build_columns(bins: Bins, encoded: EncodedFeatures, weights: FloatArray) -> FloatArray:
    """Return a number's ranks, or a category's indicators but the first. They are centred, and 0 where missing."""
    is_present = encoded.is_present(bins.feature)
    values = encoded.get_values(bins.feature)[is_present]
    if bins.is_ordered:
        present_columns = _average_over_ties(values, np.linspace(0, 1, len(values)))[:, None]
    else:
        present_columns = np.asarray(values[:, None] == np.unique(values)[1:], float)
    columns = np.zeros((len(encoded), present_columns.shape[1]))
    columns[is_present] = present_columns - weights[is_present] @ present_columns / (weights[is_present].sum() or 1)
    return columns


def _test_alone(
    response: _Response, bins: Bins, encoded: EncodedFeatures, extra_variance: float
) -> tuple[float, float]:
    """Return the p-value of the whole feature, and that of its best level or range if it has more than two."""
    sums, bin_weights = _sum_by_code(response.targets, response.weights, bins.transform(encoded))
    occupied_bins = np.flatnonzero(bin_weights[1:]) + 1
    if len(occupied_bins) < 2:
        return np.nan, np.nan
    bin_weights = bin_weights[occupied_bins, None]
    total_weight = bin_weights.sum()
    sums = sums[occupied_bins] - bin_weights * sums[occupied_bins].sum(axis=0) / total_weight
    total_squares = response.weights @ response.targets**2

    def compute_smallest_p(squares: FloatArray, df: int) -> float:
        if (residual_df := response.degrees_of_freedom - df) < 1:
            return 1.0
        p_values = response.compute_p_values(squares, df, total_squares - squares, residual_df, extra_variance)
        return float(p_values.min() * len(p_values))

    if bins.is_ordered:
        ranks = _build_columns(bins, encoded, response.weights).T
        omnibus_p = compute_smallest_p(
            (ranks * response.weights @ response.targets) ** 2 / (ranks**2 @ response.weights), 1
        )
        # A range that starts at the first bin is the complement of one that ends at the last.
        starts, stops = np.triu_indices(len(occupied_bins), 1)
        sums, bin_weights = (
            np.cumsum(array, axis=0)[stops] - np.cumsum(array, axis=0)[starts] for array in (sums, bin_weights)
        )
    else:
        omnibus_p = compute_smallest_p((sums**2 / bin_weights).sum(axis=0, keepdims=True), len(occupied_bins) - 1)
    if len(occupied_bins) == 2:
        return omnibus_p, np.nan
    return omnibus_p, compute_smallest_p(
        sums**2 / np.maximum(bin_weights * (1 - bin_weights / total_weight), 1e-300), 1
    )


def _test_jointly(
    response: _Response, feature_bins: tuple[Bins, ...], encoded: EncodedFeatures, extra_variances: FloatArray
) -> FloatArray:
    """Return each feature's type II p-value, or NaN where the design cannot separate it from the others."""
    untested = np.full(len(feature_bins), np.nan)
    if len(feature_bins) < 2 or len(encoded) > _MAX_JOINT_CASES:
        return untested
    blocks = []
    offsets = [0]
    for bins in feature_bins:
        blocks.append(_build_columns(bins, encoded, response.weights))
        offsets.append(offsets[-1] + blocks[-1].shape[1])
        if offsets[-1] > _MAX_JOINT_COLUMNS:
            return untested

    # Rounding makes a column that the strata determine exactly constant.
    X = _center_within(np.hstack(blocks), response.weights, response.strata).round(10)
    fit = fit_least_squares(X, response.targets, response.weights)
    if (residual_df := fit.residual_df - int(response.strata.max())) < _MIN_RESIDUAL_DF:
        return untested
    squares, df = fit.compute_extra_squares(np.array(offsets))
    return np.where(
        df > 0, response.compute_p_values(squares, df, fit.residual_squares, residual_df, extra_variances), np.nan
    )
