"""Latent class analysis: a mixture of independent categorical distributions, fitted by EM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray, IntArray, as_readonly_array
from emocell.data.cases import Cases
from emocell.data.encoded import BinLayout, Bins, EncodedFeatures
from emocell.data.schema import Schema
from emocell.kernels.latent_class import CLASS_LANES, accumulate_class_counts, compute_responsibilities
from emocell.parallel import map_chunks
from emocell.style.contingency import MAX_NUMERIC_BINS
from emocell.style.membership import drop_label_levels

MAX_SELECTED_CLASSES = 12
_MIN_RELATIVE_GAIN = 0.05  # Of an additional class, relative to the gain of the second class.
_SEARCH_ROWS_PER_CLASS = 1_000
_REFINEMENT_ROWS_PER_CLASS = 10_000
_PSEUDOCOUNT = 1.0  # Rows with the marginal distribution that are added to each class, so that no level is impossible.
_TOLERANCE = 1e-4  # On the increase in log likelihood per row.
_MAX_ITERATIONS = 200
_SPLIT_ITERATIONS = 5
_SPLIT_RESTARTS = 4
_CHUNK_SIZE = 2**15


@dataclass(frozen=True, eq=False)
class ClassParameters:
    """The parameters of a latent class model.

    `log_ratios` has shape (n_bins, n_padded_classes), and holds log(P(bin | class) / P(bin)). It is 0 for missing
    values and unseen levels, which therefore have no effect.
    """

    log_ratios: FloatArray
    log_priors: FloatArray

    def __len__(self) -> int:
        return len(self.log_priors)

    def run_e_step(self, flat_bin_indices: Array) -> tuple[FloatArray, FloatArray]:
        """Return the (n_classes, n_rows) responsibilities, and each row's log likelihood ratio to one class."""
        row_count = flat_bin_indices.shape[1]
        responsibilities = np.empty((len(self), row_count))
        log_likelihood_ratios = np.empty(row_count)
        compute_responsibilities(
            flat_bin_indices,
            as_readonly_array(self.log_ratios),
            as_readonly_array(self.log_priors),
            responsibilities,
            log_likelihood_ratios,
        )
        return responsibilities, log_likelihood_ratios


@dataclass(frozen=True, eq=False)
class LatentClassModel:
    """Fitted classes, with the schema and the bins that they were fitted on."""

    schema: Schema
    layout: BinLayout
    parameters: ClassParameters

    def predict_proba(self, encoded: EncodedFeatures, n_jobs: int | None = None) -> FloatArray:
        """Return the posterior class probabilities, with shape (n_classes, n_rows)."""
        encoded = encoded.recode(self.schema)
        probabilities = np.empty((len(self.parameters), len(encoded)))

        def predict_chunk(rows: slice) -> None:
            probabilities[:, rows], _ = self.parameters.run_e_step(self.layout.transform(encoded.take(rows)))

        map_chunks(predict_chunk, len(encoded), _CHUNK_SIZE, n_jobs)
        return probabilities


class _EMResult(NamedTuple):
    parameters: ClassParameters
    responsibilities: FloatArray
    log_likelihood_ratio: float  # To the model with one class.


@dataclass(frozen=True, eq=False)
class _BinnedSample:
    """The rows that classes are fitted to."""

    layout: BinLayout
    flat_bin_indices: Array  # (n_features, n_rows)

    def __len__(self) -> int:
        return int(self.flat_bin_indices.shape[1])

    def take(self, rows: IntArray) -> _BinnedSample:
        return _BinnedSample(self.layout, as_readonly_array(self.flat_bin_indices[:, rows], np.uint32))

    @property
    def class_penalty(self) -> float:
        """The log likelihood that an additional class must gain: by BIC or, where that is stricter, by AIC."""
        level_counts = np.add.reduceat(self._marginals > 0, self.layout.offsets[:-1], dtype=np.intp)
        parameter_count = np.maximum(level_counts - 1, 0).sum() + 1
        return float(parameter_count * max(np.log(len(self)) / 2, 1))

    def run_em(self, responsibilities: FloatArray, max_iterations: int = _MAX_ITERATIONS) -> _EMResult:
        """Run EM from the initial `responsibilities`, of shape (n_classes, n_rows)."""
        previous_ratio = -np.inf
        for _ in range(max_iterations):
            parameters = self._run_m_step(responsibilities)
            responsibilities, row_ratios = parameters.run_e_step(self.flat_bin_indices)
            log_likelihood_ratio = float(row_ratios.sum())
            if log_likelihood_ratio - previous_ratio < _TOLERANCE * len(self):
                break
            previous_ratio = log_likelihood_ratio
        return _EMResult(parameters, responsibilities, log_likelihood_ratio)

    def fit_incrementally(self, rng: np.random.Generator) -> Iterator[_EMResult]:
        """Yield fits of 1, 2, ... classes, each time splitting the class that gains most, while any has two rows."""
        result = self.run_em(np.ones((1, len(self))), 1)
        while True:
            yield result
            assignments = result.responsibilities.argmax(axis=0)
            class_rows = [np.flatnonzero(assignments == index) for index in range(len(result.parameters))]
            splits = {
                index: self.take(rows)._fit_two_classes(rng) for index, rows in enumerate(class_rows) if len(rows) > 1
            }
            if not splits:
                return
            split_index = max(splits, key=lambda index: splits[index].log_likelihood_ratio)
            split_responsibilities, _ = splits[split_index].parameters.run_e_step(self.flat_bin_indices)
            children = result.responsibilities[split_index] * split_responsibilities
            result = self.run_em(np.concatenate([np.delete(result.responsibilities, split_index, axis=0), children]))

    def _fit_two_classes(self, rng: np.random.Generator) -> _EMResult:
        """Continue the best of several short fits. Each starts by dividing the rows by similarity to a random row."""
        trials = []
        for seed_row in rng.choice(len(self), _SPLIT_RESTARTS):
            match_counts = (self.flat_bin_indices == self.flat_bin_indices[:, seed_row, None]).sum(0, dtype=np.uint16)
            is_similar = match_counts > match_counts.mean()
            trials.append(self.run_em(np.array([is_similar, ~is_similar], float), _SPLIT_ITERATIONS))
        best_trial = max(trials, key=lambda trial: trial.log_likelihood_ratio)
        return self.run_em(best_trial.responsibilities, _SPLIT_ITERATIONS)

    def _run_m_step(self, responsibilities: FloatArray) -> ClassParameters:
        counts = self._count_present_values(responsibilities)
        marginals = self._marginals[:, None]
        ratios = (counts / np.maximum(marginals, 1e-300) + _PSEUDOCOUNT) / (self._sum_by_feature(counts) + _PSEUDOCOUNT)
        class_sizes = responsibilities.sum(axis=1) + _PSEUDOCOUNT
        return ClassParameters(np.log(ratios) * (marginals > 0), np.log(class_sizes / class_sizes.sum()))

    def _count_present_values(self, responsibilities: FloatArray) -> FloatArray:
        counts = count_bins_by_class(self.layout, self.flat_bin_indices, responsibilities)
        counts[self.layout.offsets[:-1]] = 0  # The missing-value bins.
        return counts

    def _sum_by_feature(self, counts: FloatArray) -> FloatArray:
        """Return, for each bin, the sum of `counts` over the bins of its feature."""
        return np.add.reduceat(counts, self.layout.offsets[:-1])[self._feature_indices]

    @cached_property
    def _feature_indices(self) -> IntArray:
        """The feature of each bin."""
        return np.repeat(np.arange(len(self.flat_bin_indices)), np.diff(self.layout.offsets))

    @cached_property
    def _marginals(self) -> FloatArray:
        """P(bin) for each bin, ignoring missing values."""
        counts = self._count_present_values(np.ones((1, len(self))))[:, 0]
        return np.asarray(counts / np.maximum(self._sum_by_feature(counts), 1e-300))


def count_bins_by_class(layout: BinLayout, flat_bin_indices: Array, responsibilities: FloatArray) -> FloatArray:
    """Return the sums of `responsibilities` over the rows in each bin, with shape (n_bins, n_padded_classes)."""
    padded_class_count = -(-len(responsibilities) // CLASS_LANES) * CLASS_LANES
    counts = np.zeros((len(layout), padded_class_count))
    accumulate_class_counts(flat_bin_indices, as_readonly_array(responsibilities), counts)
    return counts


def build_bin_layout(schema: Schema, max_bins: int) -> BinLayout:
    """Return the bins of all features, with at most `max_bins` for a numeric feature."""
    return BinLayout(tuple(Bins.from_feature(feature, schema, max_bins) for feature in schema.features))


def fit_latent_classes(cases: Cases, class_count: int | None, rng: np.random.Generator) -> LatentClassModel:
    """Search on a sample of `cases`, and refine on a larger one. If `class_count` is None, select it from the data."""
    schema = cases.schema
    sample_size_factor = max(class_count or MAX_SELECTED_CLASSES, 5)
    rows = rng.choice(len(cases), min(_REFINEMENT_ROWS_PER_CLASS * sample_size_factor, len(cases)), replace=False)
    layout = build_bin_layout(schema, int(np.clip(np.cbrt(len(rows)), 2, MAX_NUMERIC_BINS)))
    refinement_sample = _BinnedSample(layout, layout.transform(cases.encoded.take(rows)))
    search_sample = refinement_sample.take(np.arange(len(rows))[: _SEARCH_ROWS_PER_CLASS * sample_size_factor])

    if class_count is None:
        selection_sample = search_sample
        if (groups := cases.find_groups()) is not None:
            thinned_rows = _thin_groups(refinement_sample, groups.codes[rows])
            selection_sample = refinement_sample.take(thinned_rows[: len(search_sample)])
        class_count = _select_class_count(selection_sample, rng)

    *_, result = islice(search_sample.fit_incrementally(rng), class_count)
    if len(search_sample) < len(refinement_sample):
        responsibilities, _ = result.parameters.run_e_step(refinement_sample.flat_bin_indices)
        result = refinement_sample.run_em(responsibilities)
    return LatentClassModel(drop_label_levels(schema), layout, result.parameters)


def _select_class_count(sample: _BinnedSample, rng: np.random.Generator) -> int:
    """Add classes while the penalised gain is large. BIC alone selects dozens, since real features are dependent."""
    class_count = 1
    min_gain = 0.0
    for smaller, larger in pairwise(islice(sample.fit_incrementally(rng), MAX_SELECTED_CLASSES)):
        gain = larger.log_likelihood_ratio - smaller.log_likelihood_ratio - sample.class_penalty
        if gain <= min_gain:
            break
        class_count += 1
        min_gain = min_gain or _MIN_RELATIVE_GAIN * gain
    return class_count


def _thin_groups(sample: _BinnedSample, groups: IntArray) -> IntArray:
    """Return rows such that each group has its effective sample size, by Kish's design effect.

    Otherwise the near-duplicates in one group would form a class. The rows of `sample` must be in random order.
    """
    order = np.argsort(groups, kind="stable")
    groups = groups[order]
    pair_starts = np.flatnonzero(groups[1:] == groups[:-1])
    if not len(pair_starts):
        return np.arange(len(sample))
    bin_indices = sample.flat_bin_indices
    within_group_distance = (bin_indices[:, order[pair_starts]] != bin_indices[:, order[pair_starts + 1]]).mean()
    overall_distance = (bin_indices[:, 1:] != bin_indices[:, :-1]).mean()
    intraclass_correlation = max(0, 1 - within_group_distance / max(overall_distance, 1e-9))
    group_sizes = np.bincount(groups)[groups]
    effective_sizes = np.rint(group_sizes / (1 + (group_sizes - 1) * intraclass_correlation))
    ranks_in_group = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return np.asarray(np.sort(order[ranks_in_group < effective_sizes]))
