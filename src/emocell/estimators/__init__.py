"""scikit-learn estimators.

On catalogs: `StyleClassifier` and `EmotionRegressor`. On numeric samples: `CellClassifier`, `ConvexPartition`,
`DataCloudClassifier`, `FuzzyKNeighborsClassifier`, `FuzzyPatternClassifier` and `VarimaxPCA`.
"""

from emocell.estimators.catalog import EmotionRegressor, StyleClassifier
from emocell.estimators.cell import CellClassifier
from emocell.estimators.convex import ConvexPartition
from emocell.estimators.data_cloud import DataCloudClassifier
from emocell.estimators.fuzzy_neighbors import FuzzyKNeighborsClassifier
from emocell.estimators.fuzzy_pattern import FuzzyPatternClassifier
from emocell.estimators.varimax import VarimaxPCA

__all__ = [
    "CellClassifier",
    "ConvexPartition",
    "DataCloudClassifier",
    "EmotionRegressor",
    "FuzzyKNeighborsClassifier",
    "FuzzyPatternClassifier",
    "StyleClassifier",
    "VarimaxPCA",
]
