"""The candidate edits of a design, and the support and co-occurrence constraints that the base places on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.columns import Column
from emocell.data.encoded import BinLayout, Bins, EncodedFeatures
from emocell.data.schema import Schema
from emocell.data.terms import split_tags
from emocell.errors import InputError
from emocell.io.parsing import normalize_value
from emocell.numerics.sampling import hash_to_uniform

MIN_SUPPORT = 5  # the cases, or groups of cases, that must have a level before it is proposed
MIN_EXPECTED_COUNT = 3.0  # A Poisson count with this mean is 0 with probability 0.05.
_MAX_NUMERIC_BINS = 8
_MIN_NUMERIC_BINS = 4
_MAX_NUMERIC_CANDIDATES = 32
_PAIR_BUDGET = 10**7  # sampled cases times the square of the feature count
_MIN_SAMPLE_SIZE = 10_000


@dataclass(frozen=True, eq=False)
class CandidateEdits:
    """Single-column edits of a design. Row i of `designs` differs from it in the feature column `column_indices[i]`."""

    designs: EncodedFeatures
    column_indices: IntArray

    def __len__(self) -> int:
        return len(self.column_indices)

    def take(self, rows: IntArray) -> CandidateEdits:
        """Select the edits `rows`."""
        return CandidateEdits(self.designs.take(rows), self.column_indices[rows])

    def apply_to(self, design: EncodedFeatures, edit_sets: IntArray) -> EncodedFeatures:
        """Return one edited copy of `design` for each row of edit indices in `edit_sets`. The index -1 is no edit."""
        arrays = _repeat_design(design, len(edit_sets))
        rows, positions = np.nonzero(edit_sets >= 0)
        edit_indices = edit_sets[rows, positions]
        column_indices = self.column_indices[edit_indices]
        order = np.argsort(column_indices, kind="stable")
        names = design.schema.feature_column_names
        for name, entries in zip(
            names, np.split(order, np.searchsorted(column_indices[order], range(1, len(names)))), strict=True
        ):
            if len(entries):
                arrays[name][rows[entries]] = self.designs.arrays[name][edit_indices[entries]]
        return _build_variants(design, self.designs.schema, arrays)


def compute_sample_size(feature_count: int) -> int:
    """Return the expected number of cases that the constraints sample from a larger base."""
    return max(_MIN_SAMPLE_SIZE, _PAIR_BUDGET // max(feature_count, 16) ** 2)


@dataclass(frozen=True, eq=False)
class CooccurrenceConstraints:
    """Decides from a sample of the cases which levels may be proposed, and which pairs of levels conflict.

    Two levels conflict if they never occur together, although their expected count under independence is at least
    `MIN_EXPECTED_COUNT`.
    """

    sample: EncodedFeatures
    group_indices: IntArray | None
    layout: BinLayout

    @classmethod
    def from_cases(cls, cases: Cases, seed: int) -> CooccurrenceConstraints:
        """Build the constraints from `cases`, or from a Bernoulli sample of a large base."""
        schema = cases.schema
        rows = np.arange(len(cases))
        rows = rows[hash_to_uniform(rows, seed) < compute_sample_size(len(schema.features)) / len(rows)]
        groups = cases.find_groups()
        group_indices = None if groups is None else np.unique(groups.codes[rows], return_inverse=True)[1]
        # With finer bins, no pair of numbers would reach the expected count, and none would conflict.
        bin_count = int(np.clip(np.sqrt(len(rows) / (2 * MIN_EXPECTED_COUNT)), _MIN_NUMERIC_BINS, _MAX_NUMERIC_BINS))
        features = [feature for feature in schema.features if not schema.columns[feature.column].is_unstructured]
        if not features:
            raise InputError("revise leaves text and vectors unchanged, and the base has no other feature.")
        layout = BinLayout(tuple(Bins.from_feature(feature, schema, bin_count) for feature in features))
        return cls(cases.take(rows), group_indices, layout)

    def generate_edits(
        self, design: EncodedFeatures, locked_columns: tuple[str, ...], allowed_values: Mapping[str, Array]
    ) -> CandidateEdits:
        """Return every edit of one unlocked column of `design` to a supported value.

        A column in `allowed_values` takes those of them that are supported or, if none is, all of them.
        """
        schema = design.schema
        current_values = _repeat_design(design, 1)
        candidates: dict[str, Array] = {}
        for name, column in design.schema.feature_columns.items():
            current_value = current_values[name][0]
            column_bins = [bins for bins in self.layout.bins if bins.feature.column == name]
            if column.is_unstructured:
                candidates[name] = current_values[name][:0]
                continue
            if column.kind == "color":
                values: Array = self._list_candidate_colors(name, column_bins, allowed_values.get(name))
            elif column.kind == "number":
                support_bins = Bins.from_feature(column_bins[0].feature, schema, _MAX_NUMERIC_BINS)
                values = self._list_candidate_numbers(support_bins, current_value, allowed_values.get(name))
            else:
                values = np.flatnonzero(self._check_support(self.sample.arrays[name], len(column.levels) + 1))
                if name in allowed_values:
                    supported_values = np.intersect1d(values, allowed_values[name])
                    values = supported_values if len(supported_values) else np.unique(allowed_values[name])
            if column.kind == "tags":
                extended_column, values = self._list_candidate_tag_lists(column, column_bins, current_value, values)
                schema = schema.with_columns([extended_column])
            candidates[name] = values[:0] if name in locked_columns else values[values != current_value]

        column_indices = np.repeat(np.arange(len(candidates)), [len(values) for values in candidates.values()])
        arrays = _repeat_design(design, len(column_indices))
        for column_index, (name, values) in enumerate(candidates.items()):
            arrays[name][column_indices == column_index] = values
        return CandidateEdits(_build_variants(design, schema, arrays), column_indices)

    def find_design_conflicts(self, edits: CandidateEdits, design: EncodedFeatures) -> tuple[BoolArray, BoolArray]:
        """Check each edit against the design and against itself.

        Returns
        -------
        design_conflicts : ndarray of shape (n_edits, n_columns)
            Whether the edit conflicts with the design's value in another column.
        is_self_conflicting : ndarray of shape (n_edits,)
            Whether the edit's own tags conflict.
        """
        column_indices = np.arange(len(design.schema.feature_column_names))
        design_levels = self._build_indicators(design.take(np.zeros_like(column_indices)), column_indices)
        edited_levels, new_levels = self._build_edit_indicators(edits, design)
        design_conflicts = self._find_conflicts(new_levels, design_levels)
        design_conflicts[np.arange(len(edits)), edits.column_indices] = False

        is_self_conflicting = np.zeros(len(edits), bool)
        for tag_column_index in np.flatnonzero(np.bincount(self._feature_column_indices) > 1):
            rows = np.flatnonzero(edits.column_indices == tag_column_index)
            is_self_conflicting[rows] = self._find_conflicts(new_levels[rows], edited_levels[rows]).diagonal()
        return design_conflicts, is_self_conflicting

    def find_edit_conflicts(self, edits: CandidateEdits, design: EncodedFeatures) -> BoolArray:
        """Return the symmetric (n_edits, n_edits) matrix of whether two edits conflict."""
        edited_levels, new_levels = self._build_edit_indicators(edits, design)
        conflicts = self._find_conflicts(new_levels, edited_levels)
        return np.asarray(conflicts | conflicts.T)

    @cached_property
    def _group_count(self) -> int:
        """The number of independent observations in the sample."""
        return len(self.sample) if self.group_indices is None else int(self.group_indices.max()) + 1

    @cached_property
    def _feature_column_indices(self) -> IntArray:
        """The index of each feature's column among the feature columns."""
        indices_by_name = {name: index for index, name in enumerate(self.sample.schema.feature_column_names)}
        return np.array([indices_by_name[bins.feature.column] for bins in self.layout.bins])

    @cached_property
    def _sample_indicators(self) -> sparse.csc_array:
        return self._build_indicators(self.sample).tocsc()

    def _check_support(self, codes: Array, code_count: int) -> BoolArray:
        """Return whether each non-zero code occurs in `MIN_SUPPORT` groups or, in a small base, in a tenth of them."""
        if self.group_indices is not None:
            codes = np.unique(self.group_indices * code_count + codes) % code_count
        min_count = np.clip(self._group_count // 10, 1, MIN_SUPPORT)
        is_supported: BoolArray = np.bincount(codes, minlength=code_count) >= min_count
        is_supported[0] = False
        return is_supported

    def _list_candidate_numbers(self, bins: Bins, current_value: float, allowed_values: Array | None) -> FloatArray:
        """Return observed values in supported `bins`, closest to `current_value` first so that it breaks ties."""
        is_supported_bin = self._check_support(bins.transform(self.sample), len(bins))
        values = (self.sample.get_values(bins.feature) if allowed_values is None else allowed_values).astype(float)
        is_supported = is_supported_bin[np.searchsorted(bins.lows, values, "right") * ~np.isnan(values)]
        if allowed_values is None or is_supported.any():
            values = values[is_supported]
        candidates = np.unique(values)
        if len(candidates) > _MAX_NUMERIC_CANDIDATES:
            probabilities = (np.arange(_MAX_NUMERIC_CANDIDATES) + 0.5) / _MAX_NUMERIC_CANDIDATES
            candidates = np.unique(np.quantile(values, probabilities, method="inverted_cdf"))
        return np.asarray(candidates[np.argsort(np.abs(candidates - current_value), kind="stable")])

    def _list_candidate_colors(self, name: str, component_bins: list[Bins], allowed_codes: Array | None) -> IntArray:
        """Return the code of one observed colour for each supported combination of the bins of its components."""
        codes = self.sample.arrays[name]
        bin_indices = [bins.transform(self.sample) for bins in component_bins]
        combinations = np.ravel_multi_index(bin_indices, [len(bins) for bins in component_bins])
        is_supported = self._check_support(combinations, int(combinations.max()) + 1)[combinations]
        if allowed_codes is not None:
            is_supported &= np.isin(codes, allowed_codes)
            if not is_supported.any():
                return np.unique(allowed_codes)
        return np.asarray(codes[is_supported][np.unique(combinations[is_supported], return_index=True)[1]])

    def _list_candidate_tag_lists(
        self, column: Column, tag_bins: list[Bins], current_code: int, supported_codes: IntArray
    ) -> tuple[Column, IntArray]:
        """Return `column` with any new levels, and the codes of the distinct candidate lists of tags.

        The candidates are the current list, that list with one tag added or removed, and `supported_codes`.
        """
        current_tags = index_tags(column.levels[current_code - 1]) if current_code else {}
        tag_lists = []
        for bins in tag_bins:
            key = normalize_value(bins.feature.tag)
            _, can_remove, can_add = self._check_support(bins.transform(self.sample), 3)
            other_tags = [tag for other_key, tag in current_tags.items() if other_key != key]
            if key not in current_tags and can_add:
                tag_lists.append([*other_tags, bins.feature.tag])
            elif key in current_tags and can_remove and other_tags:
                tag_lists.append([*other_tags])
        column, edited_codes = column.encode_levels(tag_lists)

        codes_by_tag_set = {frozenset(current_tags): current_code}
        for code in filter(None, (*edited_codes, *supported_codes)):
            codes_by_tag_set.setdefault(frozenset(index_tags(column.levels[code - 1])), code)
        return column, np.array(list(codes_by_tag_set.values()))

    def _build_indicators(self, encoded: EncodedFeatures, column_indices: IntArray | None = None) -> sparse.csr_array:
        """One-hot encode the non-missing bins of each row, or only those of its column in `column_indices`."""
        bin_indices = self.layout.transform(encoded).T
        mask = bin_indices != self.layout.offsets[:-1]
        if column_indices is not None:
            mask &= self._feature_column_indices == column_indices[:, None]
        row_starts = np.append(0, np.cumsum(mask.sum(axis=1)))
        shape = len(encoded), len(self.layout)
        return sparse.csr_array((np.ones(row_starts[-1]), bin_indices[mask], row_starts), shape=shape)

    def _build_edit_indicators(
        self, edits: CandidateEdits, design: EncodedFeatures
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return indicators of the levels in each edited column, and of those among them that `design` lacks."""
        edited_levels = self._build_indicators(edits.designs, edits.column_indices)
        return edited_levels, edited_levels - edited_levels.multiply(self._build_indicators(design))

    def _find_conflicts(self, left: sparse.csr_array, right: sparse.csr_array) -> BoolArray:
        """Return whether any levels conflict, for each pair of a row of the indicators `left` and one of `right`."""
        left_bins = np.flatnonzero(left.sum(axis=0))
        right_bins = np.flatnonzero(right.sum(axis=0))
        left_features = np.searchsorted(self.layout.offsets, left_bins, "right") - 1
        right_features = np.searchsorted(self.layout.offsets, right_bins, "right") - 1
        left_cases = self._sample_indicators[:, left_bins]
        right_cases = self._sample_indicators[:, right_bins]

        # Count only cases that have both features: a level that implies a missing value conflicts with nothing there.
        is_missing = self.layout.transform(self.sample) == self.layout.offsets[:-1, None]
        missing = sparse.csc_array(is_missing.T, dtype=float)
        left_counts = left_cases.sum(axis=0)[:, None] - (left_cases.T @ missing).toarray()[:, right_features]
        right_counts = right_cases.sum(axis=0)[:, None] - (right_cases.T @ missing).toarray()[:, left_features]
        both_missing_counts = (missing.T @ missing).toarray()
        missing_counts = both_missing_counts.diagonal()
        complete_counts = len(self.sample) - missing_counts[:, None] - missing_counts + both_missing_counts

        expected_counts = (
            left_counts * right_counts.T / np.maximum(complete_counts[left_features][:, right_features], 1)
        )
        expected_group_counts = expected_counts * (self._group_count / len(self.sample))
        is_unobserved = ((left_cases.T @ right_cases).toarray() == 0) & (left_features[:, None] != right_features)
        bin_conflicts = is_unobserved & (expected_group_counts >= MIN_EXPECTED_COUNT)
        return np.asarray(left[:, left_bins] @ (right[:, right_bins] @ bin_conflicts.T).T > 0)


def index_tags(tag_list: object) -> dict[str, str]:
    """Map the normalised key of each tag in `tag_list` to its spelling."""
    return {normalize_value(tag): tag for tag in split_tags(tag_list)}


def _repeat_design(design: EncodedFeatures, count: int) -> dict[str, Array]:
    """Return a writable array for every feature column, with the value of the single `design` `count` times."""
    arrays = {}
    for name, column in design.schema.feature_columns.items():
        arrays[name] = column.make_missing_array(count)
        arrays[name][:] = design.get_array(name)[0]
    return arrays


def _build_variants(design: EncodedFeatures, schema: Schema, arrays: dict[str, Array]) -> EncodedFeatures:
    """Wrap edited copies of `design`. Unspecified features stay unspecified, which a style tells from missing."""
    is_unspecified = {
        name: schema.columns[name].find_missing(values)
        for name, values in arrays.items()
        if name not in design.arrays or np.any(design.is_unspecified.get(name))
    }
    return EncodedFeatures(schema, arrays, len(next(iter(arrays.values()))), is_unspecified)
