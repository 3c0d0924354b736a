import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

from emocell.estimators import ConvexPartition


@pytest.mark.parametrize("n_classes", [2, 5])
def test_accepted_predictions_match_one_versus_one_svm(n_classes):
    X, y = make_blobs(200, centers=n_classes, cluster_std=3, random_state=1)
    points = np.random.default_rng(0).uniform(-30, 30, (5000, 2))
    actual = ConvexPartition().fit(X, y).predict(points)
    assert (actual == SVC(kernel="linear").fit(X, y).predict(points))[actual >= 0].mean() > 0.998
    assert (actual == -1).any() == (n_classes > 2)


def test_regions_are_convex():
    X, y = make_blobs(200, centers=5, cluster_std=3, random_state=1)
    partition = ConvexPartition().fit(X, y)
    starts, stops = np.random.default_rng(0).uniform(-30, 30, (2, 5000, 2))
    start_labels, stop_labels, midpoint_labels = map(partition.predict, (starts, stops, (starts + stops) / 2))
    is_same_region = (start_labels == stop_labels) & (start_labels >= 0)
    assert is_same_region.sum() > 500
    assert (midpoint_labels[is_same_region] == start_labels[is_same_region]).all()
