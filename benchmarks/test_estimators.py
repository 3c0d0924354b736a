"""The companion estimators, compared with scikit-learn, SciPy and NumPy references, on simulated samples."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import gaussian_kde
from sklearn.neighbors import KNeighborsClassifier

from emocell.estimators import DataCloudClassifier, FuzzyKNeighborsClassifier, FuzzyPatternClassifier
from tests.estimators import reference


def simulate_classes(sample_count, feature_count, seed=0):
    """Return samples and labels of three overlapping Gaussian classes, whose means do not depend on `seed`."""
    class_means = np.random.default_rng(0).normal(size=(3, feature_count))
    rng = np.random.default_rng(seed + 1)
    y = rng.integers(3, size=sample_count)
    return class_means[y] + rng.normal(size=(sample_count, feature_count)), y


@pytest.mark.parametrize(
    ("query_count", "point_count", "feature_count", "target"),
    [(10_000, 100_000, 2, 1.5), (10_000, 100_000, 8, 3), (10_000, 100_000, 36, 2), (100, 1000, 8, None)],
)
def test_fuzzy_neighbors(comparison, query_count, point_count, feature_count, target):
    X, y = simulate_classes(point_count, feature_count)
    queries, _ = simulate_classes(query_count, feature_count, seed=1)
    model = FuzzyKNeighborsClassifier().fit(X, y)
    workload = f"fuzzy k-NN, {query_count:,} queries on {point_count:,} points in {feature_count}-D"
    actual = comparison.measure(workload, lambda: model.predict(queries))
    configurations = {
        "k-d tree": ("kd_tree", np.float64, -1, feature_count <= 8),  # In 36-D it is over 10 times slower than brute.
        "k-d tree, one thread": ("kd_tree", np.float64, 1, feature_count <= 2 or point_count <= 1000),
        "brute": ("brute", np.float64, -1, feature_count > 2),
        "brute, float32": ("brute", np.float32, -1, feature_count > 2),
    }
    for name, (algorithm, dtype, n_jobs, is_competitive) in configurations.items():
        if is_competitive:
            baseline = KNeighborsClassifier(algorithm=algorithm, n_jobs=n_jobs).fit(X.astype(dtype), y)
            predict = partial(baseline.predict, queries.astype(dtype))
            comparison.measure_baseline(f"scikit-learn, {name}", predict, target=target)
    memberships = comparison.measure_baseline(
        "NumPy", lambda: reference.predict_fuzzy_neighbors(X, np.eye(3)[y], queries[:10], 5), fraction=10 / query_count
    )
    assert (actual[:10] == memberships.argmax(axis=1)).all()
    equivalent_model = KNeighborsClassifier(weights=lambda distances: distances**-2.0).fit(X, y)
    assert (actual[:500] == equivalent_model.predict(queries[:500])).all()


@pytest.mark.parametrize(
    ("query_count", "point_count", "feature_count", "target"),
    [(10_000, 100_000, 2, 15), (10_000, 100_000, 8, None), (1000, 1000, 2, None)],
)
def test_kernel_density(comparison, query_count, point_count, feature_count, target):
    X, _ = simulate_classes(point_count, feature_count)
    queries, _ = simulate_classes(query_count, feature_count, seed=1)
    model = FuzzyPatternClassifier("density", uncertainty=1e-6).fit(X, np.zeros(point_count, int))
    workload = f"kernel density, {query_count:,} × {point_count:,} in {feature_count}-D"
    actual = comparison.measure(workload, lambda: model.membership(queries))[:1000, 0]
    baseline = gaussian_kde(X.T)
    expected = comparison.measure_baseline(
        "SciPy gaussian_kde", lambda: baseline(queries[:1000].T), target=target, fraction=1000 / query_count
    )
    np.testing.assert_allclose(actual / actual[0], expected / expected[0], rtol=1e-6)
    comparison.measure_baseline(
        "NumPy", lambda: reference.compute_log_kde_sums(queries[:20], X), fraction=20 / query_count
    )


@pytest.mark.parametrize(
    ("sample_count", "feature_count", "target"), [(1_000_000, 2, 30), (50_000, 12, None), (1000, 4, None)]
)
def test_evolving_clouds(comparison, sample_count, feature_count, target):
    X, y = simulate_classes(sample_count, feature_count)
    workload = f"evolving data clouds, {sample_count:,} samples in {feature_count}-D"
    comparison.measure(workload, lambda: DataCloudClassifier().fit(X, y))

    # The cost per sample grows with the cloud count, so the reference runs on ten evenly spaced segments of one class.
    model = DataCloudClassifier()
    segments = []
    actual = []
    for block in np.array_split(X[y == 0], 10):
        before, segment, after = np.split(block, [len(block) // 2, len(block) // 2 + min(200, len(block) // 4)])
        model.partial_fit(before, np.zeros(len(before)))
        _, moments = model._class_moments[0]
        segments.append((segment, (model.focal_points_, model.cloud_sizes_, model._radii, moments[:-1])))
        actual.append(model.partial_fit(segment, np.zeros(len(segment))).focal_points_)
        model.partial_fit(after, np.zeros(len(after)))
    expected = comparison.measure_baseline(
        "NumPy",
        lambda: [reference.evolve_clouds(segment, state) for segment, state in segments],
        target=target,
        fraction=sum(len(segment) for segment, _ in segments) / sample_count,
    )
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-9)


def test_self_learning_clouds(comparison):
    X, y = simulate_classes(1_000_000, 12)
    initial_points = X[np.unique(y, return_index=True)[1]]
    model = comparison.measure(
        "self-learning data clouds, 1M samples in 12-D",
        lambda: DataCloudClassifier("self-learning").fit(initial_points, [0, 1, 2]).partial_fit(X),
    )
    _, expected_labels = comparison.measure_baseline(
        "NumPy", lambda: reference.assign_to_clouds(initial_points, X[:50_000]), target=30, fraction=0.05
    )
    assert (model.labels_[:50_000] == expected_labels).all()


@pytest.mark.parametrize(("feature_count", "steepness"), [(2, 2), (13, 2), (4, "learn")])
def test_fuzzy_patterns(comparison, feature_count, steepness):
    X, y = simulate_classes(1_000_000, feature_count)
    model = FuzzyPatternClassifier(steepness=steepness).fit(X[:3000], y[:3000])
    workload = f"fuzzy patterns, 1M samples in {feature_count}-D, steepness {steepness}"
    actual = comparison.measure(workload, lambda: model.membership(X))
    expected = comparison.measure_baseline(
        "NumPy", lambda: [reference.compute_potential(X, shape.patterns[0]) for shape in model.shapes_], target=5
    )
    np.testing.assert_allclose(actual.T, expected, rtol=1e-9)
