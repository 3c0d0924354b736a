"""The dense kernels and the logistic solver against SciPy, scikit-learn, SimSIMD and NumPy, on simulated input."""

import os

import numpy as np
import pytest
import simsimd
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.metrics.pairwise import euclidean_distances

from benchmarks import hardware_limits
from emocell import kernels
from emocell.kernels.logistic import fit_newton_cg
from tests.kernels import reference_dense as reference
from tests.kernels.reference_logistic import fit_logistic, make_logistic_problem


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("row_count", "column_count", "axis_count", "target"),
    [(4000, 8000, 2, 4), (4000, 8000, 16, 3), (10, 10, 2, 1), (1_000_000, 3, 2, None), (1000, 1000, 128, None)],
)
def test_pseudodistances(comparison, rng, row_count, column_count, axis_count, target):
    a = rng.normal(size=(row_count, axis_count))
    b = rng.normal(size=(column_count, axis_count))
    workload = f"pseudodistances, {row_count:,} × {column_count:,}, {axis_count}-D"
    actual = comparison.measure(workload, lambda: kernels.pseudodistances(a, b))
    expected = comparison.measure_baseline("SciPy cdist", lambda: cdist(a, b), target=target)
    assert_allclose(actual[::7], expected[::7], rtol=1e-12)

    if row_count == 4000:
        comparison.measure_hardware_limit("speed of filling memory", lambda: hardware_limits.fill_memory(actual.size))
    if axis_count > 2:
        comparison.measure_baseline("scikit-learn", lambda: euclidean_distances(a, b), target=target)
        comparison.measure_baseline(
            "SimSIMD", lambda: simsimd.cdist(a, b, "euclidean", threads=os.cpu_count()), target=target
        )
    elif row_count == 4000:
        comparison.measure_baseline(
            "NumPy broadcasting", lambda: reference.compute_pseudodistances(a[:200], b), fraction=200 / row_count
        )


@pytest.mark.parametrize(("point_count", "axis_count", "target"), [(1_000_000, 2, 8), (1_000_000, 16, 3), (10, 2, 1)])
def test_gaussian_logpdf(comparison, rng, point_count, axis_count, target):
    points = rng.normal(size=(point_count, axis_count))
    _, (mean,), (covariance,) = reference.make_random_mixture(rng, 1, axis_count)
    workload = f"gaussian_logpdf, {point_count:,} points, {axis_count}-D"
    actual = comparison.measure(workload, lambda: kernels.gaussian_logpdf(points, mean, covariance))
    expected = comparison.measure_baseline(
        "SciPy", lambda: multivariate_normal.logpdf(points, mean, covariance), target=target
    )
    assert_allclose(actual, expected, rtol=0, atol=1e-10)
    if point_count > 10:
        comparison.measure_hardware_limit(
            "memory bandwidth", lambda: (hardware_limits.read_memory(points), hardware_limits.fill_memory(point_count))
        )


@pytest.mark.parametrize(("point_count", "axis_count", "target"), [(1_000_000, 2, 30), (10, 2, 1), (100_000, 8, None)])
def test_mixture_logpdf(comparison, rng, point_count, axis_count, target):
    points = 2 * rng.normal(size=(point_count, axis_count))
    mixture = reference.make_random_mixture(rng, 16, axis_count)
    model = reference.make_sklearn_mixture(*mixture)
    workload = f"mixture_logpdf, {point_count:,} points, 16 components, {axis_count}-D"
    actual = comparison.measure(workload, lambda: kernels.mixture_logpdf(points, *mixture))
    expected = comparison.measure_baseline(
        "scikit-learn score_samples", lambda: model.score_samples(points), target=target
    )
    assert_allclose(actual, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("row_count", "column_count", "baseline_row_count", "target"), [(1000, 10_000, 50, 40), (10, 10, 10, 1)]
)
def test_fnn_similarity(comparison, rng, row_count, column_count, baseline_row_count, target):
    a = rng.normal(size=(row_count, 18, 2))
    b = rng.normal(size=(column_count, 18, 2))
    weights = rng.random(18)
    sigma = 1 + rng.random(18)
    workload = f"fnn_similarity, {row_count:,} × {column_count:,} cases of 18 points"
    actual = comparison.measure(workload, lambda: kernels.fnn_similarity(a, b, weights, sigma))
    expected = comparison.measure_baseline(
        "NumPy broadcasting",
        lambda: reference.compute_fnn_similarity(a[:baseline_row_count], b, weights, sigma),
        target=target,
        fraction=baseline_row_count / row_count,
    )
    assert_allclose(actual[:baseline_row_count], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("row_count", [80, 20_000])
def test_logistic_fit(comparison, rng, row_count):
    rows, penalty = make_logistic_problem(rng, row_count, 1, 1.0, feature_count=18)

    def fit_coefficients():
        coefficients = np.zeros(len(penalty.l2))
        fit_newton_cg(rows, penalty, coefficients, np.zeros(row_count), 1e-10)
        return coefficients

    actual = comparison.measure(f"A membership's logistic fit, {row_count:,} rows of 18 features", fit_coefficients)
    expected, _ = comparison.measure_baseline("Newton's method in NumPy", lambda: fit_logistic(rows, penalty))
    assert_allclose(actual, expected, rtol=0, atol=1e-3)
