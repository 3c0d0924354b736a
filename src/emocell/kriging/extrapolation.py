"""The extra variance of designs with a number outside the rated range, or with a level that no rated case has."""

from dataclasses import dataclass

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.data.encoded import EncodedFeatures
from emocell.data.schema import Feature

_MAX_DISTANCE = 10.0  # in standard deviations of a feature


@dataclass(frozen=True, eq=False)
class RatedDomain:
    """The values of one feature among the rated cases."""

    feature: Feature
    values: Array  # the lowest and the highest number, or whether each code occurs
    sd: float = 1.0

    @classmethod
    def from_cases(cls, feature: Feature, rated: EncodedFeatures) -> RatedDomain:
        """Record the values of `feature` in the cases `rated`."""
        values = rated.get_values(feature)
        if feature.distribution is None:
            is_rated = np.append(np.bincount(values) > 0, False)  # The last entry stands for all higher codes.
            is_rated[0] = True
            return cls(feature, is_rated)
        numbers = values[~np.isnan(values)].astype(float)
        if not len(numbers):
            return cls(feature, np.array([np.inf, -np.inf]))
        return cls(feature, np.array([numbers.min(), numbers.max()]), float(numbers.std()) or 1e-300)

    def compute_distances(self, designs: EncodedFeatures) -> FloatArray:
        """Return how far each design is outside: 1 for an unrated level, and standard deviations for a number."""
        values = designs.get_values(self.feature)
        if self.feature.distribution is None:
            return np.asarray(~self.values.take(values, mode="clip"), float)
        low, high = self.values
        excess = np.fmax(np.maximum(low - values, values - high), 0)
        return np.asarray(np.minimum(excess, _MAX_DISTANCE * self.sd) / self.sd)
