"""Interpolation grids, on which each feature's term of a covariance is tabulated.

A number is interpolated linearly between two nodes, and a missing value is the weighted mean of all nodes. Both keep
a table positive semidefinite, which the similarity itself, with its asymmetric rule for missing values, is not.
"""

from dataclasses import dataclass

import numpy as np

from emocell.arrays import FloatArray
from emocell.data.encoded import EncodedFeatures
from emocell.data.schema import Feature
from emocell.emotion.level_points import compute_linear_basis
from emocell.similarity.measures import Measures

_MAX_RATED_LEVELS = 1_000
_MAX_UNRATED_LEVELS = 64
_NUMERIC_INTERVAL_COUNT = 16
# Nodes this many standard deviations outside the observed range make the variance grow with extrapolation.
_EXTRAPOLATION_SDS = np.array([1.0, 3.0, 8.0])
_OTHER_LEVEL_CODE = 2.0**31  # No level has this code. Its node stands for every level without a node.


@dataclass(frozen=True, eq=False)
class InterpolationGrid:
    """The sorted numbers or codes of one feature. Position 0 is a missing value, and position p is `nodes[p - 1]`."""

    feature: Feature
    nodes: FloatArray

    @classmethod
    def from_cases(cls, feature: Feature, encoded: EncodedFeatures) -> InterpolationGrid:
        """Build the grid of `feature`, preferring the levels that are most frequent in the rated cases `encoded`."""
        if (distribution := feature.distribution) is not None:
            low = distribution.lows[0]
            high = distribution.highs[-1]
            nodes = [
                distribution.compute_knots(),
                distribution.get_bin_bounds(_NUMERIC_INTERVAL_COUNT)[0],
                np.linspace(low, high, _NUMERIC_INTERVAL_COUNT + 1),
                low - distribution.sd * _EXTRAPOLATION_SDS,
                high + distribution.sd * _EXTRAPOLATION_SDS,
            ]
            return cls(feature, np.unique(np.concatenate(nodes)))
        level_count = 2 if feature.tag is not None else len(encoded.schema.columns[feature.column].levels)
        counts = np.bincount(encoded.get_values(feature), minlength=level_count + 1)[1:]
        node_count = min(int(np.count_nonzero(counts)), _MAX_RATED_LEVELS) + _MAX_UNRATED_LEVELS
        codes = np.sort(np.argsort(-counts, kind="stable")[:node_count]) + 1.0
        return cls(feature, np.append(codes, _OTHER_LEVEL_CODE))

    def __len__(self) -> int:
        return len(self.nodes) + 1

    def compute_positions(self, encoded: EncodedFeatures) -> FloatArray:
        """Return the grid position of each row. A number between two nodes has a fractional position."""
        values = encoded.get_values(self.feature)
        if self.feature.distribution is not None:
            return np.where(np.isnan(values), 0.0, np.interp(values, self.nodes, np.arange(1.0, len(self))))
        codes = self.nodes[:-1].astype(np.intp)
        positions_by_code = np.full(codes[-1] + 2, len(self) - 1.0)
        positions_by_code[0] = 0
        positions_by_code[codes] = np.arange(1, len(codes) + 1)
        return positions_by_code.take(values, mode="clip")

    def compute_node_weights(self, encoded: EncodedFeatures) -> FloatArray:
        """Return the proportion of the non-missing values of `encoded` at each node, by linear binning."""
        fractions, floors = np.modf(self.compute_positions(encoded))
        lower = floors.astype(np.intp)
        bin_count = len(self) + 1
        counts = np.bincount(lower, 1 - fractions, bin_count) + np.bincount(lower + 1, fractions, bin_count)
        node_counts = counts[1:-1] + 1e-12
        return np.asarray(node_counts / node_counts.sum())

    def build_similarity_table(self, measures: Measures, feature_index: int, node_weights: FloatArray) -> FloatArray:
        """Return the weighted local similarity between all pairs of positions."""
        nodes = self.nodes
        table = measures.compute_local_similarities(nodes[:, None], nodes, [feature_index] * len(nodes))
        if self.feature.column in measures.custom_tables:  # Project it onto the positive semidefinite cone.
            eigenvalues, eigenvectors = np.linalg.eigh((table + table.T) / 2)
            table = (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
        interpolation = np.vstack([node_weights, np.eye(len(nodes))])
        feature_weight = measures.weights[feature_index] / measures.weights.sum()
        return np.asarray(interpolation @ table @ interpolation.T * feature_weight)

    def build_linear_table(self, node_weights: FloatArray) -> FloatArray:
        """Return the inner product of the additive model's centred columns between all pairs of positions."""
        if (distribution := self.feature.distribution) is None:
            basis = np.eye(len(self.nodes))
        else:
            basis = compute_linear_basis(self.nodes, distribution.compute_knots())
        centered = np.vstack([np.zeros(basis.shape[1]), basis - node_weights @ basis])
        return np.asarray(centered @ centered.T)


def interpolate_columns(table: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate linearly between the columns of `table` at the fractional `positions`."""
    fractions, floors = np.modf(positions)
    lower = floors.astype(np.intp)
    left = table.take(lower, axis=1, mode="clip")
    right = table.take(lower + 1, axis=1, mode="clip")
    return np.asarray(left + fractions * (right - left))
