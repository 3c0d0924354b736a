"""Refinement of a critical range of numbers within its first and its last bin."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from emocell.arrays import FloatArray, IntArray
from emocell.data.encoded import BinLayout, Bins
from emocell.data.filters import decode_range
from emocell.data.schema import Feature
from emocell.style.contingency import Candidates, ContingencyTable, compute_stratum_weights
from emocell.style.critical_features import StyleFeature, match_level, sort_by_strength
from emocell.style.selection import LabeledCases, is_positive
from emocell.style.training import SamplingRates

_MIN_GAIN = 0.01  # In the gap. A bound that gains less stays at the edge of its bin.
_INSIDE_BIN = 2  # After the missing values and those below the range.

type PopulationCounter = Callable[[BinLayout], ContingencyTable]  # Counts one style in all compared cases.


@dataclass(frozen=True, eq=False)
class SortedValues:
    """A numeric feature sorted by stratum and value, which counts any bins without a pass over the cases."""

    values: FloatArray  # Distinct and sorted, with NaN last.
    keys: IntArray  # Of each case, sorted: its stratum times `len(values)`, plus the index of its value.
    cumulative_weights: FloatArray  # (n_cases + 1,), in the order of `keys`.

    @classmethod
    def from_labeled(cls, labeled: LabeledCases, feature: Feature) -> SortedValues:
        values, indices = np.unique(labeled.encoded.get_values(feature).astype(float), return_inverse=True)
        keys = labeled.strata.astype(np.int64) * len(values) + indices
        order = np.argsort(keys)
        weights = np.broadcast_to(labeled.get_weights(), len(labeled))[order]
        return cls(values, keys[order], np.append(0, weights.cumsum()))

    def count_bins(self, bins: Bins, stratum_count: int) -> FloatArray:
        """Return the weight of the cases in `bins`, of shape (stratum_count, n_bins). Bin 0 is the missing values."""
        edges = np.append(np.searchsorted(self.values, [*bins.lows, np.nan]), len(self.values))
        indices = np.searchsorted(self.keys, np.arange(stratum_count)[:, None] * len(self.values) + edges)
        return np.asarray(np.roll(np.diff(self.cumulative_weights[indices]), 1, axis=1))


def refine_ranges(
    features: list[StyleFeature],
    sample: LabeledCases,
    rates: SamplingRates,
    count_population: PopulationCounter | None,
) -> list[StyleFeature]:
    """Move the bounds of each critical range inward, within their bins, to maximise its gap in `sample`.

    The proportions are then counted by `count_population` or, if that is None, estimated from `sample`.
    The q-values remain those of the whole bins, which were not chosen from the style's values.
    """
    refined = {index: result for index, each in enumerate(features) if (result := _trim_range(each, sample, rates))}
    if refined and count_population is not None and min(rates) < 1:
        refined = dict(zip(refined, _recount_ranges(list(refined.values()), count_population), strict=True))
    return sort_by_strength(
        [max(feature, refined.get(index, feature), key=lambda each: each.gap) for index, feature in enumerate(features)]
    )


def can_trim_range(feature: StyleFeature) -> bool:
    """Return whether `feature` is critical, and its first or last bin has several values."""
    bins = feature.bins
    first, last = feature.bin_range
    return (
        feature.critical and bins.is_ordered and any(bins.lows[end - 1] != bins.highs[end - 1] for end in (first, last))
    )


def _trim_range(feature: StyleFeature, sample: LabeledCases, rates: SamplingRates) -> StyleFeature | None:
    """Return `feature` with the best bounds and the proportions that `sample` implies, or None if no bound moves."""
    bins = feature.bins
    first, last = (index - 1 for index in feature.bin_range)
    if not can_trim_range(feature):
        return None
    values, weights = _sum_weights_by_value(feature, sample, rates)
    if not len(values) or np.isnan(weights).any():
        return None
    gaps = weights[0] - weights[1]
    start = _count_trimmed_values(gaps, np.searchsorted(values, bins.highs[first], "right"))
    stop = len(gaps) - _count_trimmed_values(gaps[start:][::-1], len(gaps) - np.searchsorted(values, bins.lows[last]))
    if (start, stop) == (0, len(gaps)):
        return None

    low = float(values[start]) if start else -np.inf
    high = float(values[stop - 1]) if stop < len(gaps) else np.inf
    # A retained product can lie outside the fitted bins.
    level_low = low if start else min(bins.lows[first], high)
    level_high = high if stop < len(gaps) else max(bins.highs[last], low)
    level = decode_range(sample.encoded.schema, bins.feature, level_low, level_high)
    retained = weights[:, start:stop].sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
    trimmed = replace(feature, level=level, bounds=(low, high))
    return _with_proportions(trimmed, retained[0] * feature.in_style, retained[1] * feature.elsewhere)


def _sum_weights_by_value(
    feature: StyleFeature, sample: LabeledCases, rates: SamplingRates
) -> tuple[FloatArray, FloatArray]:
    """Return the distinct values in the range of `feature`, and their proportions of each class, of shape (2, n)."""
    encoded = sample.encoded
    weights = sample.get_weights() * encoded.is_present(feature.bins.feature)
    weights = np.array([sample.degrees, 1 - sample.degrees]) * (weights / np.where(is_positive(sample.degrees), *rates))
    stratum_weights = compute_stratum_weights(*(np.bincount(sample.strata, each) for each in weights))
    indices = np.flatnonzero(match_level(feature, encoded))
    values, inverse = np.unique(encoded.get_values(feature.bins.feature)[indices].astype(float), return_inverse=True)
    weights = weights[:, indices] * stratum_weights[:, sample.strata[indices]]
    return values, np.array([np.bincount(inverse, each) for each in weights])


def _count_trimmed_values(gaps: FloatArray, max_count: int | np.intp) -> int:
    """Return how many leading entries of `gaps` to drop for the largest sum. At least one entry remains."""
    gains = np.append(0, -gaps[: min(max_count, len(gaps) - 1)].cumsum()).round(12)
    return int(gains.argmax()) if gains.max() >= _MIN_GAIN else 0


def _recount_ranges(features: list[StyleFeature], count_population: PopulationCounter) -> list[StyleFeature]:
    """Return the trimmed `features` with their proportions in all compared cases."""
    layout = BinLayout(tuple(map(_split_at_bounds, features)))
    table = count_population(layout)
    candidates = Candidates.from_table(table, use_ranges=False)
    indices = np.flatnonzero(candidates.bin_ranges[:, 0] == _INSIDE_BIN)
    return [
        _with_proportions(feature, candidates.positive_proportions[0, index], candidates.negative_proportions[0, index])
        for feature, index in zip(features, indices, strict=True)
    ]


def _split_at_bounds(feature: StyleFeature) -> Bins:
    """Return three bins: below, inside and above the trimmed range of `feature`."""
    assert feature.bounds is not None
    first, last = feature.bin_range
    edges = [-np.inf, *feature.bins.lows[1:], np.inf]
    low, high = feature.bounds
    lows = np.array([-np.inf, max(low, edges[first - 1]), min(np.nextafter(high, np.inf), edges[last])])
    return Bins(feature.bins.feature, lows, lows)


def _with_proportions(feature: StyleFeature, in_style: float, elsewhere: float) -> StyleFeature:
    in_style, elsewhere = np.clip([in_style, elsewhere], 0, 1).round(12).tolist()
    gap = round((in_style - elsewhere) * feature.coverage, 12)
    return replace(feature, in_style=in_style, elsewhere=elsewhere, gap=gap)
