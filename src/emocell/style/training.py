"""The sample that a logistic membership is fitted on, its cross-validation, and the digest that is pickled instead."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.encoded import BinLayout, EncodedFeatures
from emocell.data.ids import find_rows
from emocell.numerics.sampling import assign_group_folds, count_distinct, hash_to_uniform
from emocell.parallel import map_chunks, run_interruptible
from emocell.style.interactions import has_interaction
from emocell.style.logistic import (
    Hyperparameters,
    LogisticParameters,
    Observations,
    fit_logistic,
    select_hyperparameters,
)
from emocell.style.rules import RuleSet
from emocell.style.selection import LabeledCases, is_positive
lazy from emocell.style.boosting import BoostedFit, fit_rules

MAX_MEMBERSHIP_BINS = 64
_FOLD_COUNT = 5
_MIN_HELD_OUT_GROUPS = 2
_MIN_GROUPS_FOR_RULES = 10
_LARGE_SAMPLE_FOLD_COUNT = 3
_MAX_SMALL_SAMPLE_SIZE = 2000
_MIN_CLASS_SAMPLE_SIZE = 20_000  # A larger sample no longer changes the fit.
_SAMPLE_SIZE_PER_BIN = 20
_TUNING_SUBSAMPLING_FACTOR = 4
_HASH_CHUNK_VALUES = 2**20


class SamplingRates(NamedTuple):
    """The proportions of the positive and of the negative cases that are sampled."""

    positive: float
    negative: float


class _AdditiveFit(NamedTuple):
    parameters: LogisticParameters
    hyperparameters: Hyperparameters
    has_interaction: bool  # Whether the residuals justify the cost of boosting, and of compiling its kernels.


def compute_sampling_rates(positive_count: int, negative_count: int, bin_count: int) -> SamplingRates:
    """Return the rates that give a sufficient sample of each class for a model with `bin_count` coefficients."""
    sample_size = max(_MIN_CLASS_SAMPLE_SIZE, _SAMPLE_SIZE_PER_BIN * bin_count)
    return SamplingRates(*(min(1.0, sample_size / max(count, 1)) for count in (positive_count, negative_count)))


def compute_sample_mask(id_keys: IntArray, degrees: FloatArray, rates: SamplingRates, seed: int) -> BoolArray:
    """Sample by a hash of the id, so that every order and partitioning of a catalog gives the same sample."""
    uniforms = hash_to_uniform(id_keys, seed)
    return np.where(is_positive(degrees), uniforms < rates.positive, uniforms < rates.negative)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSample:
    """The cases that a logistic membership is fitted on. The fit runs on first use.

    It pickles as a `TrainingDigest`, so that a pickled style does not contain the catalog.
    """

    labeled: LabeledCases
    ids: pl.DataFrame
    rates: SamplingRates
    seed: int
    n_jobs: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingDigest, tuple(getattr(self._digest, entry.name) for entry in fields(TrainingDigest))

    @cached_property
    def layout(self) -> BinLayout:
        return BinLayout(self.labeled.compute_bins(MAX_MEMBERSHIP_BINS))

    @property
    def parameters(self) -> LogisticParameters:
        """The additive part of the whole model."""
        return self.additive_parameters if self._boosted_fit is None else self._boosted_fit.parameters

    @property
    def rules(self) -> RuleSet | None:
        return None if self._boosted_fit is None else self._boosted_fit.rules

    @property
    def additive_parameters(self) -> LogisticParameters:
        """The best model without rules."""
        return self._additive_fit.parameters

    @property
    def supports_cross_validation(self) -> bool:
        """Whether each class has at least one group per fold."""
        return self._min_class_group_count >= _FOLD_COUNT

    @property
    def is_held_out(self) -> bool:
        """Whether each class has enough groups for a fit without any one of them."""
        return self._min_class_group_count >= _MIN_HELD_OUT_GROUPS

    @cached_property
    def _min_class_group_count(self) -> int:
        class_masks = (self._is_positive, ~self._is_positive)
        return min(count_distinct(self._groups[class_mask & self._is_informative]) for class_mask in class_masks)

    @property
    def mean_example_membership(self) -> float:
        """The mean out-of-fold membership of the positive cases, weighted by degree."""
        return float(np.average(self._out_of_fold_memberships, weights=self.labeled.degrees * self._is_positive))

    def find_out_of_fold(self, cases: Cases, encoded: EncodedFeatures) -> tuple[IntArray, FloatArray]:
        """Return the rows of `cases` that are in the sample, and their out-of-fold memberships.

        `encoded` has the features of `cases` in the sample's codes. Both the id and the features must match, since
        another base may reuse the ids.
        """
        if self.ids.columns != cases.ids.columns:
            return np.empty(0, np.intp), np.empty(0)
        rows = find_rows(cases.ids, self.ids)
        sample = self.labeled.encoded
        counterparts = encoded.take(rows)
        is_match = rows >= 0
        for feature in sample.schema.features:
            is_equal = counterparts.get_values(feature) == sample.get_values(feature)
            is_match &= is_equal | ~(counterparts.is_present(feature) | sample.is_present(feature))
        return rows[is_match], self._out_of_fold_memberships[is_match]

    def build_observations(self) -> Observations:
        """Return the binned sample, with weights that correct for the sampling rate of each case's class."""
        degrees = self.labeled.degrees
        case_weights = self.labeled.get_weights() / np.where(self._is_positive, *self.rates)
        return Observations(
            layout=self.layout,
            flat_bin_indices=self.layout.transform(self.labeled.encoded),
            positive_weights=degrees * self.rates.positive * case_weights,
            negative_weights=(1 - degrees) * self.rates.negative * case_weights,
            strata=self.labeled.strata.astype(np.intp),
        )

    @cached_property
    def _is_positive(self) -> BoolArray:
        return is_positive(self.labeled.degrees)

    @cached_property
    def _is_informative(self) -> BoolArray:
        """False for the cases of a stratum of constant degree, which its intercept explains completely."""
        return self.labeled.find_mixed_strata()[self.labeled.strata]

    @property
    def _groups(self) -> IntArray:
        return self.labeled.rows if self.labeled.groups is None else self.labeled.groups

    @cached_property
    def _additive_fit(self) -> _AdditiveFit:
        observations = self.build_observations()
        hyperparameters = self._tune(observations) if self.supports_cross_validation else Hyperparameters()
        parameters = self._fit_subset(observations, np.ones(len(observations), bool), hyperparameters)
        may_need_rules = self._min_class_group_count >= _MIN_GROUPS_FOR_RULES and has_interaction(
            observations.reweight(self._is_informative),
            parameters.coefficients,
            self._groups,
            self.seed,
            self.n_jobs,
        )
        return _AdditiveFit(parameters, hyperparameters, may_need_rules)

    def _tune(self, observations: Observations) -> Hyperparameters:
        """Cross-validate on a subsample. The penalty is a prior, so it does not depend on the sample size."""
        positive_count = int(self._is_positive.sum())
        rates = compute_sampling_rates(
            _TUNING_SUBSAMPLING_FACTOR * positive_count,
            _TUNING_SUBSAMPLING_FACTOR * (len(observations) - positive_count),
            len(self.layout),
        )
        is_sampled = compute_sample_mask(self.labeled.id_keys, self.labeled.degrees, rates, self.seed + 1)
        rows = np.flatnonzero(is_sampled & self._is_informative)
        fold_count = _LARGE_SAMPLE_FOLD_COUNT if len(rows) > _MAX_SMALL_SAMPLE_SIZE else _FOLD_COUNT
        return select_hyperparameters(observations.take(rows), self._assign_folds(fold_count, rows), self.n_jobs)

    def _assign_folds(self, fold_count: int, rows: IntArray | slice = slice(None)) -> IntArray:
        return assign_group_folds(self._groups[rows], fold_count, self.seed, self._is_positive[rows].astype(float))

    def _fit_subset(
        self, observations: Observations, is_training: BoolArray, hyperparameters: Hyperparameters
    ) -> LogisticParameters:
        is_training = is_training & self._is_informative
        if is_training.any() and not is_training.all():
            observations = observations.take(np.flatnonzero(is_training))
        return fit_logistic(observations, hyperparameters)

    @cached_property
    def _out_of_fold_memberships(self) -> FloatArray:
        """Each case's membership under a fit without its group, or under the full fit if the groups are too few."""
        if self._boosted_fit is not None:
            logits = self._boosted_fit.out_of_fold_logits
        elif self.is_held_out:
            logits = self._fold_logits[self._folds, np.arange(len(self.labeled))]
        else:
            logits = self.build_observations().compute_scores(self.parameters.coefficients) + self.parameters.intercept
        return np.asarray(expit(logits))

    @cached_property
    def _folds(self) -> IntArray:
        return self._assign_folds(_FOLD_COUNT)

    @cached_property
    def _fold_logits(self) -> FloatArray:
        """Every case's log odds under the additive fit without each fold, of shape (n_folds, n_cases)."""
        observations = self.build_observations()
        folds = self._folds
        hyperparameters = replace(self._additive_fit.hyperparameters, warm_start=None)  # It has seen the test rows.

        def predict_fold(chunk: slice) -> FloatArray:
            coefficients, intercept = self._fit_subset(observations, folds != chunk.start, hyperparameters)
            return observations.compute_scores(coefficients) + intercept

        return np.array(map_chunks(predict_fold, _FOLD_COUNT, 1, self.n_jobs))

    @cached_property
    def _boosted_fit(self) -> BoostedFit | None:
        """The model with rules, or None if the residuals show no interaction or held-out groups show no gain."""
        if not self._additive_fit.has_interaction:
            return None
        observations = self.build_observations().reweight(self._is_informative)
        return run_interruptible(
            lambda: fit_rules(
                observations,
                self.additive_parameters,
                self._fold_logits,
                self._folds,
                self._groups,
                seed=self.seed,
                n_jobs=self.n_jobs,
            )
        )

    @cached_property
    def _digest(self) -> TrainingDigest:
        case_hashes = _hash_cases(self.ids, self.labeled.encoded)
        order = np.argsort(case_hashes)
        return TrainingDigest(
            layout=self.layout,
            parameters=self.parameters,
            rules=self.rules,
            supports_cross_validation=self.supports_cross_validation,
            is_held_out=self.is_held_out,
            mean_example_membership=self.mean_example_membership,
            case_hashes=case_hashes[order],
            out_of_fold_memberships=self._out_of_fold_memberships[order],
        )


@dataclass(frozen=True, eq=False)
class TrainingDigest:
    """The results of a `TrainingSample`, with a one-way hash in place of each case's id and features."""

    layout: BinLayout
    parameters: LogisticParameters
    rules: RuleSet | None
    supports_cross_validation: bool = False
    is_held_out: bool = False
    mean_example_membership: float = np.nan
    case_hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # Sorted.
    out_of_fold_memberships: FloatArray = field(default_factory=lambda: np.empty(0))

    def find_out_of_fold(self, cases: Cases, encoded: EncodedFeatures) -> tuple[IntArray, FloatArray]:
        """See `TrainingSample.find_out_of_fold`."""
        if not len(self.case_hashes):
            return np.empty(0, np.intp), np.empty(0)
        hashes = _hash_cases(cases.ids, encoded)
        indices = np.searchsorted(self.case_hashes, hashes)
        rows = np.flatnonzero(self.case_hashes.take(indices, mode="clip") == hashes)
        return rows, self.out_of_fold_memberships[indices[rows]]


def _hash_cases(ids: pl.DataFrame, encoded: EncodedFeatures) -> Array:
    """Return a 64-bit hash of each case's id and features.

    Polars' hashes are not used: they change between its versions, and need its threads, which a fork loses.
    """

    def iterate_feature_rows() -> Iterator[FloatArray]:
        chunk_size = max(1, _HASH_CHUNK_VALUES // len(encoded.schema.features))
        for start in range(0, len(encoded), chunk_size):
            # Equal values must have equal bytes, so replace every NaN, and add 0.0 to convert -0.0.
            yield from np.nan_to_num(encoded.take(slice(start, start + chunk_size)).to_matrix(), nan=np.inf) + 0.0

    id_texts = map("\0".join, zip(*(map(str, column.to_list()) for column in ids), strict=True))
    digests = (
        blake2b(id_text.encode() + values.tobytes(), digest_size=8).digest()
        for id_text, values in zip(id_texts, iterate_feature_rows(), strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")
