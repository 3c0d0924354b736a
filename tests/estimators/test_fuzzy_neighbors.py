import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

from emocell import InputError
from emocell.estimators import FuzzyKNeighborsClassifier
from emocell.kernels.nearest_neighbors import NeighborIndex
from tests.estimators import reference

X, Y = load_iris(return_X_y=True)
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "grid": lambda rng, shape: rng.integers(3, size=shape).astype(float),
    "far from 0": lambda rng, shape: 1e9 + rng.normal(size=shape),
    "tiny": lambda rng, shape: 1e-100 * rng.normal(size=shape),
    "distant tight clusters": lambda rng, shape: (
        1e4 * rng.integers(2, size=(shape[0], 1)) + 1e-3 * rng.normal(size=shape)
    ),
    "heavy tails": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-30, 60, size=(shape[0], 1)),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@given(st.sampled_from([1, 3, 37, 700, 4100]), st.sampled_from([1, 2, 5, 36]), st.integers(1, 12), st.integers(0, 99))
def test_neighbor_search_matches_reference(distribution, point_count, feature_count, k, seed):
    points, queries = np.split(
        DISTRIBUTIONS[distribution](np.random.default_rng(seed), (point_count + 35, feature_count)), [point_count]
    )
    index = NeighborIndex(points)
    squared_distances, indices = index.find_nearest(queries, k)
    expected_distances, expected_indices = reference.find_nearest(points, queries, k)
    np.testing.assert_allclose(squared_distances, expected_distances, rtol=1e-12)
    np.testing.assert_allclose(((points[indices] - queries[:, None]) ** 2).sum(axis=2), expected_distances, rtol=1e-12)
    if distribution == "grid" and index.tree is None:
        assert (indices == expected_indices).all()


@pytest.mark.parametrize("feature_count", [2, 9])
@pytest.mark.parametrize("m", [1.3, 2, 4])
def test_predict_proba_matches_reference_for_any_thread_count(feature_count, m):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(5000, feature_count))
    y = rng.integers(3, size=5000)
    queries = rng.normal(size=(13_000, 9))
    queries = np.vstack([points[:5], queries[:, :feature_count]])
    serial, parallel = (
        FuzzyKNeighborsClassifier(m=m, n_jobs=n_jobs).fit(points, y).predict_proba(queries) for n_jobs in (1, 2)
    )
    assert (serial == parallel).all()
    np.testing.assert_allclose(
        serial[:30], reference.predict_fuzzy_neighbors(points, np.eye(3)[y], queries[:30], 5, m), atol=1e-12
    )


@pytest.mark.parametrize(
    ("init_neighbors", "expected"), [(None, [6, 6, 6, 6, 5, 6, 5, 6, 4]), (3, [6, 6, 5, 5, 4, 4, 4, 4, 4])]
)
def test_leave_one_out_errors_on_iris(init_neighbors, expected):
    errors = np.zeros(9)
    for row in range(len(X)):
        model = FuzzyKNeighborsClassifier(init_neighbors=init_neighbors).fit(
            np.delete(X, row, axis=0), np.delete(Y, row)
        )
        errors += [model.set_params(n_neighbors=k).predict(X[[row]])[0] != Y[row] for k in range(1, 10)]
    np.testing.assert_allclose(errors, expected, atol=1)  # Iris has tied distances.


def test_neighbors_at_distance_zero_get_all_weight():
    model = FuzzyKNeighborsClassifier(4).fit([[0], [0], [0], [1e-9]], [0, 0, 1, 2])
    np.testing.assert_allclose(model.predict_proba([[0]]), [[2 / 3, 1 / 3, 0]])


def test_label_smoothing_excludes_the_sample_among_duplicates():
    model = FuzzyKNeighborsClassifier(init_neighbors=2).fit([[0], [0], [0], [0], [5]], [0, 1, 1, 0, 1])
    np.testing.assert_allclose(model.memberships_[:, 0], [0.51, 0.245, 0.245, 0.755, 0.245])


def test_prototypes_use_all_class_means():
    model = FuzzyKNeighborsClassifier(1, prototypes=True).fit([[-1], [1], [2], [4]], list("aabb"))
    assert model.prototypes_.tolist() == [[0], [3]]
    np.testing.assert_allclose(model.predict_proba([[1], [3]]), [[0.8, 0.2], [0, 1]])


def test_soft_label_columns_name_the_classes():
    soft_labels = pd.DataFrame({"warm": [3, 0], "cool": [1, 2]})
    model = FuzzyKNeighborsClassifier().fit([[0], [2]], soft_labels)
    assert list(model.classes_) == ["cool", "warm"]
    np.testing.assert_allclose(model.predict_proba([[0], [1]]), [[0.25, 0.75], [0.625, 0.375]])
    assert model.score([[0], [2]], soft_labels) == 1


@pytest.mark.parametrize("soft_labels", [[[1, 0], [0, 0]], [[1, -1], [0, 1]], [[1, 0], [1, 0]], [[1, 1]]])
def test_invalid_soft_labels_raise(soft_labels):
    with pytest.raises(InputError, match="memberships"):
        FuzzyKNeighborsClassifier().fit([[0], [2]], soft_labels)
