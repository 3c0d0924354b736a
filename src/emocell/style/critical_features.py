"""The contrast and average rules, which select the critical features of a style."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.filters import format_level, get_bin_level
from emocell.data.schema import Schema
from emocell.similarity.measures import Measures
from emocell.style.contingency import Candidates, ContingencyTable
from emocell.style.significance import compute_q_values
from emocell.style.vocabulary import can_name_level, select_named_features

FALSE_DISCOVERY_RATE = 0.05
MIN_GAP = 0.1
_MIN_REDUNDANT_CORRELATION = 0.7
_MAX_BLOCK_WORDS = 2**20
_MAX_AVERAGE_CANDIDATES = 64  # The average rule considers only the most frequent levels.


@dataclass(frozen=True)
class StyleFeature:
    """The level of one feature that best characterises a style.

    Attributes
    ----------
    feature : str
        The column name.
    level : object
        A level, a tag, a number, or a `between` of numbers.
    in_style, elsewhere : float
        The proportion of products that have the level, in the style and outside it, ignoring missing values.
    gap : float
        `in_style - elsewhere`, times the proportion of the style that has a value for the feature. Under the average
        rule it is the examples' chance-corrected similarity to the level: 0 for uniformly distributed levels, and 1 if
        every example has it.
    q : float
        The Benjamini-Hochberg q-value. NaN under the average rule and for a discovered style.
    also : tuple
        Other levels of the feature that would be critical on their own.
    repeats : str or None
        The name of a stronger critical feature with which this one is highly correlated.
    critical : bool
        Whether the feature is critical.
    coverage : float
        The proportion of the style that has a value for the feature.
    """

    feature: str
    level: Any
    in_style: float
    elsewhere: float
    gap: float
    q: float = np.nan
    also: tuple[Any, ...] = ()
    repeats: str | None = None
    critical: bool = False
    coverage: float = 1.0
    bins: Bins = field(kw_only=True, repr=False, compare=False)
    bin_range: tuple[int, int] = field(kw_only=True, repr=False, compare=False)  # The first and the last bin.
    bounds: tuple[float, float] | None = field(default=None, kw_only=True, repr=False, compare=False)  # If refined.

    @property
    def label(self) -> str:
        """The text "feature: level", with the level formatted for display."""
        return f"{self.feature}: {format_level(self.bins.feature, self.level)}"


def match_level(feature: StyleFeature, encoded: EncodedFeatures) -> BoolArray:
    """Return whether each row of `encoded` has the level of `feature`."""
    first, last = feature.bin_range
    if not feature.bins.is_ordered and 0 < first == last:
        return np.asarray(encoded.get_values(feature.bins.feature) == first)  # A level's code is its bin index.
    bin_indices = feature.bins.transform(encoded)
    is_match = (first <= bin_indices) & (bin_indices <= last)
    if feature.bounds is not None:
        values = encoded.get_values(feature.bins.feature)
        is_match &= (feature.bounds[0] <= values) & (values <= feature.bounds[1])
    return np.asarray(is_match)


@dataclass(frozen=True, eq=False, kw_only=True)
class ContrastTests:
    """For each style of a table, the test of each feature's candidate with the largest gap."""

    candidates: Candidates
    design_effects: FloatArray | None  # (n_styles, n_table_features). None if the styles cannot be tested.
    indices: IntArray  # (n_styles, n_tests), into the candidates.
    q_values: FloatArray  # (n_styles, n_tests)
    is_critical: BoolArray  # (n_styles, n_tests)

    @classmethod
    def from_table(
        cls, table: ContingencyTable, design_effects: FloatArray | None, p_values: FloatArray | None = None
    ) -> ContrastTests:
        """Test all styles of `table`. Without `design_effects`, q is NaN and only the gap counts.

        `p_values`, of shape (n_table_features,) and NaN for an untestable feature, replaces the test of the counts.
        """
        candidates = Candidates.from_table(table, use_ranges=True)
        indices = candidates.find_largest_gaps()
        if design_effects is None:
            p_values = np.full(indices.shape, np.nan)
        elif p_values is None:
            style_indices = np.arange(len(indices)).repeat(indices.shape[1])
            p_values = candidates.compute_p_values(style_indices, indices.ravel(), design_effects)
        else:
            p_values = np.nan_to_num(p_values[candidates.feature_indices[indices]], nan=1.0)
        # The components of a vector are no candidates, so they are not in the family of tests.
        is_tested = np.array([candidates.get_bins(index).feature.axis is None for index in indices[0]], bool)
        q_values = np.ones(indices.shape)
        q_values[:, is_tested] = compute_q_values(p_values.reshape(indices.shape)[:, is_tested])
        is_critical = (np.take_along_axis(candidates.gaps, indices, 1) >= MIN_GAP) & ~(q_values >= FALSE_DISCOVERY_RATE)
        return cls(
            candidates=candidates,
            design_effects=design_effects,
            indices=indices,
            q_values=q_values,
            is_critical=is_critical,
        )

    def build_features(self, style_index: int, schema: Schema, *, critical_only: bool = False) -> list[StyleFeature]:
        """Return each feature's level with the largest gap in one style, the strongest first."""
        candidates = self.candidates
        secondary_levels = defaultdict[int, tuple[Any, ...]](tuple)
        for index in self._find_secondary_candidates(style_index):
            secondary_levels[candidates.feature_indices[index]] += (_decode_level(candidates, index, schema),)
        results = (array[style_index].tolist() for array in (self.indices, self.q_values, self.is_critical))
        features = [
            _build_feature(
                candidates,
                style_index,
                index,
                schema,
                gap=float(candidates.gaps[style_index, index]),
                q=q_value,
                also=secondary_levels[candidates.feature_indices[index]],
                critical=is_critical,
            )
            for index, q_value, is_critical in zip(*results, strict=True)
            if is_critical or not critical_only
        ]
        return select_named_features(sort_by_strength(features), schema)

    def _find_secondary_candidates(self, style_index: int) -> list[int]:
        """Return the other levels of the critical categorical features that also pass, by descending gap."""
        candidates = self.candidates
        gaps = candidates.gaps[style_index]
        best_indices = self.indices[style_index, self.is_critical[style_index]].tolist()
        feature_indices = candidates.feature_indices[best_indices]
        indices = np.array(
            [
                index
                for index in np.flatnonzero(gaps >= MIN_GAP).tolist()
                if index not in best_indices
                and not candidates.get_bins(index).is_ordered
                and candidates.feature_indices[index] in feature_indices
            ],
            int,
        )
        if len(indices) and self.design_effects is not None:
            # The p-value threshold that the Benjamini-Hochberg procedure applied to the best candidates.
            q_values = self.q_values[style_index]
            threshold = FALSE_DISCOVERY_RATE * (q_values < FALSE_DISCOVERY_RATE).sum() / max(len(q_values), 1)
            p_values = candidates.compute_p_values(np.full(len(indices), style_index), indices, self.design_effects)
            indices = indices[p_values <= threshold]
        return sorted(indices.tolist(), key=lambda index: -gaps[index])


def apply_average_rule(table: ContingencyTable, schema: Schema, measures: Measures) -> list[StyleFeature]:
    """Return each feature's level that is most similar to the examples. Those above the mean are critical."""
    candidates = Candidates.from_table(table, use_ranges=False)
    feature_weights = np.split(table.degree_sums[0].sum(axis=0), table.layout.offsets[1:-1])
    features = []
    for bins, example_weights, feature_slice in zip(
        table.layout.bins, feature_weights, candidates.feature_slices, strict=True
    ):
        present_weights = example_weights[1:]
        if not present_weights.any():
            continue
        occupied_bins = candidates.bin_ranges[feature_slice, 0]
        frequent = np.sort(np.argsort(-example_weights[occupied_bins], kind="stable")[:_MAX_AVERAGE_CANDIDATES])
        midpoints = (bins.lows + bins.highs) / 2
        feature_indices = [schema.features.index(bins.feature)] * len(midpoints)
        similarities = measures.compute_local_similarities(
            midpoints[occupied_bins[frequent] - 1, None], midpoints, feature_indices
        )
        mean_similarities = (similarities @ present_weights / present_weights.sum()).round(12)
        best_index = int(mean_similarities.argmax())
        baseline = similarities[best_index].mean()  # The expectation for uniformly distributed levels.
        corrected_similarity = (mean_similarities[best_index] - baseline) / (1 - baseline) if baseline < 1 else 1.0
        gap = float(corrected_similarity * present_weights.sum() / example_weights.sum())
        features.append(_build_feature(candidates, 0, feature_slice.start + frequent[best_index], schema, gap=gap))

    features = [feature for feature in features if can_name_level(feature, schema)]
    mean_gap = np.mean([feature.gap for feature in features]) if features else 0.0
    threshold = min(mean_gap + 1e-9, 1 - 1e-9)  # A level that every example has is always critical.
    features = [replace(feature, critical=bool(feature.gap > threshold)) for feature in features]
    return select_named_features(sort_by_strength(features), schema)


def mark_redundant_features(features: list[StyleFeature], sample: EncodedFeatures) -> list[StyleFeature]:
    """Set `repeats` on each critical feature that correlates with a stronger one. `features` is sorted by strength."""
    bitsets = [pack_masks(match_level(feature, sample)) for feature in features if feature.critical]
    return mark_correlated_features(features, np.array(bitsets), len(sample))


def pack_masks(masks: BoolArray) -> Array:
    """Pack the last axis of `masks` into bitsets of uint64 words, padded with zeros."""
    packed = np.packbits(masks, axis=-1)
    padding = np.zeros((*packed.shape[:-1], -packed.shape[-1] % 8), np.uint8)
    return np.concatenate([packed, padding], axis=-1).view(np.uint64)


def mark_correlated_features(features: list[StyleFeature], bitsets: Array, row_count: int) -> list[StyleFeature]:
    """Like `mark_redundant_features`, from each critical level's bitset of matches in a sample of `row_count` rows."""
    critical_features = [feature for feature in features if feature.critical]
    if len(critical_features) < 2:
        return features
    # Blocks of rows bound the size of the temporary array.
    block_size = max(_MAX_BLOCK_WORDS // bitsets.size, 1)
    blocks = (bitsets[start : start + block_size] for start in range(0, len(bitsets), block_size))
    joint_counts = np.concatenate([np.bitwise_count(block[:, None] & bitsets).sum(2, np.uint32) for block in blocks])
    counts = joint_counts.diagonal().astype(float)
    covariances = joint_counts * float(row_count) - np.outer(counts, counts)
    deviations = np.sqrt(covariances.diagonal())
    is_correlated = (covariances >= _MIN_REDUNDANT_CORRELATION * np.outer(deviations, deviations)) & (covariances > 0)
    if np.count_nonzero(is_correlated) == np.count_nonzero(is_correlated.diagonal()):
        return features

    result = list(features)
    primary_indices: list[int] = []
    for index, feature in enumerate(critical_features):
        primary_index = next((other for other in primary_indices if is_correlated[index, other]), None)
        if primary_index is None:
            primary_indices.append(index)
        else:
            result[index] = replace(feature, repeats=critical_features[primary_index].feature)
    return result


def _decode_level(candidates: Candidates, index: int, schema: Schema) -> Any:
    return get_bin_level(schema, candidates.get_bins(index), *candidates.bin_ranges[index].tolist())


def _build_feature(candidates: Candidates, style_index: int, index: int, schema: Schema, **fields: Any) -> StyleFeature:
    """Return candidate `index` as a `StyleFeature`, with `fields` as its remaining attributes."""
    bins = candidates.get_bins(index)
    return StyleFeature(
        feature=bins.feature.column,
        level=_decode_level(candidates, index, schema),
        in_style=min(max(float(candidates.positive_proportions[style_index, index]), 0.0), 1.0),
        elsewhere=min(max(float(candidates.negative_proportions[style_index, index]), 0.0), 1.0),
        coverage=round(float(candidates.coverages[style_index, candidates.feature_indices[index]]), 12),
        bins=bins,
        bin_range=tuple(candidates.bin_ranges[index].tolist()),
        **fields,
    )


def sort_by_strength(features: list[StyleFeature]) -> list[StyleFeature]:
    """Sort the critical features first, then by descending gap, then by name."""
    return sorted(
        features, key=lambda feature: (not feature.critical, -feature.gap, feature.bins.feature.name.casefold())
    )
