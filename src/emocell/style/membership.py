"""Membership models. Each sums a term per feature and any rules, and applies an increasing link function to that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from emocell.arrays import FloatArray, IntArray
from emocell.cells.reach import Reach
from emocell.data.encoded import EncodedFeatures
from emocell.data.schema import Feature, Schema
from emocell.kernels.histogram import gather_add
from emocell.parallel import map_chunks
from emocell.similarity.column_measures import compute_pair_similarities
from emocell.similarity.measures import Measures, Queries
from emocell.style.training import TrainingDigest, TrainingSample

_CHUNK_SIZE = 2**15
_KERNEL_QUANTILE = 0.25  # The proportion of the examples that lie in the kernel of a prototype's cell.


def drop_label_levels(schema: Schema) -> Schema:
    """Return `schema` without the values of its label columns, which a style neither needs nor shows."""
    return schema.with_columns(replace(schema.columns[name], levels=()) for name in schema.labels)


class MembershipModel(ABC):
    """A model of the membership in a style."""

    @property
    @abstractmethod
    def features(self) -> tuple[Feature, ...]:
        """The features that have a term."""

    @property
    def is_additive(self) -> bool:
        """Whether the score is a sum of one term per feature."""
        return True

    @property
    def neutral_terms(self) -> FloatArray | float:
        """For each feature, the term that is evidence neither for nor against the style."""
        return 0.0

    @abstractmethod
    def compute_terms(self, encoded: EncodedFeatures) -> FloatArray:
        """Return the terms, with shape (n_features, n_rows). An unspecified feature has its mean term."""

    @abstractmethod
    def apply_link(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` to memberships."""

    def compute_scores(self, encoded: EncodedFeatures, n_jobs: int | None = None) -> FloatArray:
        """Return each row's sum of terms and rules."""
        chunks = map_chunks(lambda rows: self._score_chunk(encoded.take(rows)), len(encoded), _CHUNK_SIZE, n_jobs)
        return np.concatenate(chunks)

    def predict(self, encoded: EncodedFeatures, n_jobs: int | None = None) -> FloatArray:
        """Return each row's membership."""
        return self.apply_link(self.compute_scores(encoded, n_jobs))

    def drop_training_data(self) -> MembershipModel:
        """Return a fitted model that makes the same predictions, and has no out-of-fold memberships."""
        return self

    def _score_chunk(self, encoded: EncodedFeatures) -> FloatArray:
        return np.asarray(self.compute_terms(encoded).sum(axis=0))


@dataclass(frozen=True, eq=False)
class LogisticMembership(MembershipModel):
    """A logistic regression of the degree on the binned features and on boosted rules, at equal priors."""

    training: TrainingSample | TrainingDigest

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(bins.feature for bins in self.training.layout.bins)

    @property
    def supports_cross_validation(self) -> bool:
        """Whether the sample has enough groups for out-of-fold memberships."""
        return self.training.supports_cross_validation

    @property
    def is_additive(self) -> bool:
        return self.training.rules is None

    def compute_terms(self, encoded: EncodedFeatures) -> FloatArray:
        return self._get_term_table()[self.training.layout.transform_designs(encoded)]

    def apply_link(self, scores: FloatArray) -> FloatArray:
        return np.asarray(expit(scores + self.training.parameters.intercept))

    def compute_scores(self, encoded: EncodedFeatures, n_jobs: int | None = None) -> FloatArray:
        _ = self.training.parameters  # Fit here, or each thread would.
        return super().compute_scores(encoded, n_jobs)

    def drop_training_data(self) -> LogisticMembership:
        return LogisticMembership(TrainingDigest(self.training.layout, self.training.parameters, self.training.rules))

    def _score_chunk(self, encoded: EncodedFeatures) -> FloatArray:
        flat_bin_indices = self.training.layout.transform_designs(encoded)
        rules = self.training.rules
        scores = np.zeros(len(encoded)) if rules is None else rules.compute_scores(flat_bin_indices)
        gather_add(flat_bin_indices, self._get_term_table(), scores)
        return scores

    def _get_term_table(self) -> FloatArray:
        """Return the coefficients, followed by the 0 that unspecified features and unseen levels index."""
        return np.append(self.training.parameters.coefficients, 0)


@dataclass(frozen=True, eq=False)
class PrototypeMembership(MembershipModel):
    """A cell around the average case, with the distance 1 - similarity, for a style that has no negative cases."""

    measures: Measures
    prototype: Queries
    radius: float = 0.0
    reach: Reach = Reach(0.0, 0.0)  # noqa: RUF009

    @classmethod
    def fit(cls, measures: Measures, prototype: EncodedFeatures, examples: EncodedFeatures) -> PrototypeMembership:
        """Fit the radius and the reach to the distances from `prototype` to `examples`."""
        model = cls(measures, measures.build_queries(prototype))
        distances = -model.compute_scores(examples)
        radius = float(np.quantile(distances, _KERNEL_QUANTILE))
        return replace(model, radius=radius, reach=Reach.fit((distances - radius).round(9)))

    def __getstate__(self) -> dict[str, Any]:
        """Omit the values of the label columns, which the schemas in `measures` hold."""
        level_points = self.measures.level_points
        if level_points is not None:
            level_points = replace(level_points, schema=drop_label_levels(level_points.schema))
        measures = replace(self.measures, schema=drop_label_levels(self.measures.schema), level_points=level_points)
        return vars(self) | {"measures": measures}

    @property
    def features(self) -> tuple[Feature, ...]:
        features = (self.measures.schema.features[index] for index in self._feature_indices)
        return tuple(
            Feature(feature.column) if feature.column in self.prototype.columns else feature for feature in features
        )

    @property
    def neutral_terms(self) -> FloatArray:
        weights = self.prototype.weights[0, self._feature_indices, None]
        return np.asarray(-weights / weights.sum() / 2)

    def compute_terms(self, encoded: EncodedFeatures) -> FloatArray:
        indices = self._feature_indices
        weights = self.prototype.weights[0, indices]
        similarities = self.measures.compute_local_similarities(
            self.prototype.values[:, indices], self.measures.build_value_matrix(encoded)[:, indices], indices
        )
        rows = np.arange(len(encoded))
        for term_index, name in enumerate(feature.column for feature in self.features):
            if (value := self.prototype.columns.get(name)) is not None:
                case_values = self.measures.column_measures[name].encode(encoded, name)
                similarities[:, term_index] = compute_pair_similarities(value, case_values, np.zeros_like(rows), rows)
        return np.asarray(((similarities - 1) * weights / weights.sum()).T)

    def apply_link(self, scores: FloatArray) -> FloatArray:
        return self.reach.membership(np.maximum((-scores - self.radius).round(9), 0))

    @cached_property
    def _feature_indices(self) -> IntArray:
        return np.flatnonzero(self.prototype.weights[0])
