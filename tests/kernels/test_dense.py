import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from scipy import stats

from emocell import InputError, kernels
from emocell.arrays import MAX_MAGNITUDE
from tests.kernels import reference_dense as reference
from tests.kernels.strategies import covariance_arrays, float_arrays, weight_arrays

# Below, at and above the sizes at which the operands are swapped and a tile is full.
point_counts = st.sampled_from([1, 0, 3, 17, 70, 256, 300])
axis_counts = st.sampled_from([1, 2, 3, 4, 9])
magnitudes = st.sampled_from([10, 1e6, MAX_MAGNITUDE])
# Above 1e6 in magnitude, the spacing of float64 exceeds the absolute tolerance.
LOGPDF_TOLERANCES = {"atol": 1e-10, "rtol": 1e-13}


@given(st.data(), point_counts, point_counts, axis_counts, magnitudes, st.booleans())
def test_pseudodistances_match_reference(data, row_count, column_count, axis_count, magnitude, has_radii):
    a = data.draw(float_arrays((row_count, axis_count), -magnitude, magnitude))
    b = data.draw(float_arrays((column_count, axis_count), -magnitude, magnitude))
    radii = {}
    if has_radii:
        radii["radii_a"] = data.draw(float_arrays(row_count, 0, magnitude / 10))
        radii["radii_b"] = data.draw(float_arrays(column_count, 0, magnitude / 10))

    actual = kernels.pseudodistances(a, b, **radii)

    expected = reference.compute_pseudodistances(a, b, **radii)
    assert actual.shape == expected.shape
    # The error is relative to the distance between the centres. Below 1e-160, its square underflows.
    assert_array_less(np.abs(actual - expected), 2e-15 * reference.compute_pseudodistances(a, b) + 1e-160)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (500, 2), (500, 16)])
def test_pseudodistances_have_no_cancellation_far_from_origin(shape):
    a = np.full(shape, 1e8)
    b = a.copy()
    b[:, 0] += 1
    assert (kernels.pseudodistances(a, b) == 1).all()


@given(st.data(), point_counts, point_counts, axis_counts, magnitudes)
def test_fnn_similarity_matches_reference_and_is_one_for_equal_cases(
    data, row_count, column_count, axis_count, magnitude
):
    a = data.draw(float_arrays((row_count, 3, axis_count), -magnitude, magnitude))
    b = data.draw(float_arrays((column_count, 3, axis_count), -magnitude, magnitude))
    weights = data.draw(weight_arrays(3))
    sigma = data.draw(float_arrays(3, 1e-6, magnitude))

    actual = kernels.fnn_similarity(a, b, weights, sigma)

    assert_allclose(actual, reference.compute_fnn_similarity(a, b, weights, sigma), rtol=0, atol=1e-13)
    assert (kernels.fnn_similarity(a, a, weights, sigma).diagonal() == 1).all()


@given(st.data(), point_counts.filter(bool), axis_counts, st.sampled_from([10, 1e6, 1e100]))
def test_gaussian_logpdf_matches_scipy(data, point_count, axis_count, magnitude):
    points = data.draw(float_arrays((point_count, axis_count), -magnitude, magnitude))
    mean = data.draw(float_arrays(axis_count))
    (covariance,) = data.draw(covariance_arrays(1, axis_count))

    actual = kernels.gaussian_logpdf(points, mean, covariance)

    assert_allclose(actual, stats.multivariate_normal(mean, covariance).logpdf(points), **LOGPDF_TOLERANCES)


@given(st.data(), point_counts.filter(bool), axis_counts, st.sampled_from([1, 2, 7]), st.sampled_from([10, 1e6, 1e100]))
def test_mixture_logpdf_matches_reference(data, point_count, axis_count, component_count, magnitude):
    points = data.draw(float_arrays((point_count, axis_count), -magnitude, magnitude))
    weights = data.draw(weight_arrays(component_count))
    means = data.draw(float_arrays((component_count, axis_count)))
    covariances = data.draw(covariance_arrays(component_count, axis_count))

    actual = kernels.mixture_logpdf(points, weights, means, covariances)

    assert_allclose(actual, reference.compute_mixture_logpdf(points, weights, means, covariances), **LOGPDF_TOLERANCES)


def test_log_density_overflows_to_minus_infinity():
    assert kernels.mixture_logpdf([[1e150]], [1, 1, 0], [[0], [1], [2]], np.full((3, 1, 1), 1e-100)) == -np.inf


def run_all_kernels(points, n_jobs=None):
    weights, means, covariances = reference.make_random_mixture(np.random.default_rng(1), 3, 2)
    cases = points[:, None]
    return [
        kernels.pseudodistances(points, points[:3], radii_a=np.abs(points[:, 0]), n_jobs=n_jobs),
        kernels.pseudodistances(points[:100], points[:30_000], n_jobs=n_jobs),
        kernels.gaussian_logpdf(points, means[0], covariances[0], n_jobs=n_jobs),
        kernels.mixture_logpdf(points, weights, means, covariances, n_jobs=n_jobs),
        kernels.fnn_similarity(cases[:5], cases, 1, 1, n_jobs=n_jobs),
    ]


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(np.float32, id="float32"),
        pytest.param(np.asfortranarray, id="Fortran"),
        pytest.param(lambda x: np.repeat(x, 2, 1)[:, ::2], id="strided"),
        pytest.param(lambda x: np.broadcast_to(x, x.shape), id="read-only"),
        pytest.param(lambda x: x.astype(">f8"), id="big-endian"),
    ],
)
def test_results_are_independent_of_dtype_and_layout(convert):
    points = np.random.default_rng(0).integers(-99, 99, (12, 2)) / 8
    for actual, expected in zip(run_all_kernels(convert(points)), run_all_kernels(points), strict=True):
        assert_allclose(actual, expected, rtol=1e-15, strict=True)


def test_results_are_independent_of_chunks_and_threads():
    points = np.random.default_rng(0).normal(size=(400_000, 2))
    serial_results = run_all_kernels(points, n_jobs=1)
    for actual, expected in zip(run_all_kernels(points, n_jobs=3), serial_results, strict=True):
        assert_array_equal(actual, expected)
    tall_matrix, wide_matrix = serial_results[:2]
    assert_allclose(tall_matrix, reference.compute_pseudodistances(points, points[:3], abs(points[:, 0])), atol=1e-14)
    assert_allclose(wide_matrix, reference.compute_pseudodistances(points[:100], points[:30_000]), atol=1e-14)


POINTS = np.zeros((3, 2))
CASES = np.zeros((3, 2, 2))
IDENTITY = np.eye(2)
WITH_NAN = np.array([[0, 0], [0, np.nan]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.pseudodistances(POINTS, WITH_NAN), r"B\[1, 1\] is nan"),
        (lambda: kernels.pseudodistances(np.full((900, 2), np.inf), POINTS), r"A\[0, 0\] is inf"),
        (lambda: kernels.pseudodistances(np.ma.masked_equal(POINTS, 0), POINTS), "is nan"),
        (lambda: kernels.pseudodistances(POINTS, POINTS.T), "must have shapes"),
        (lambda: kernels.pseudodistances([[1, 2], [3]], POINTS), "rectangular array"),
        (lambda: kernels.pseudodistances(POINTS * 1j, POINTS), "real numbers"),
        (lambda: kernels.pseudodistances(POINTS, POINTS, radii_a=[1]), "one number for each row of A"),
        (lambda: kernels.pseudodistances(POINTS, POINTS, radii_b=-1), "cannot be negative"),
        (lambda: kernels.pseudodistances(POINTS, POINTS, n_jobs=0), "n_jobs"),
        (lambda: kernels.gaussian_logpdf(WITH_NAN, [0, 0], IDENTITY), r"X\[1, 1\] is nan"),
        (lambda: kernels.gaussian_logpdf([0, 0], [0, 0], IDENTITY), "must have shape"),
        (lambda: kernels.gaussian_logpdf(POINTS, [0], IDENTITY), "mean has shape"),
        (lambda: kernels.gaussian_logpdf(POINTS, [0, 0], WITH_NAN), "is nan"),
        (lambda: kernels.gaussian_logpdf(POINTS, [0, 0], [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: kernels.gaussian_logpdf(POINTS, [0, 0], [[0.1, 0.3], [0.3, 0.9]]), "not positive definite"),
        (lambda: kernels.mixture_logpdf(POINTS, 1, IDENTITY, [IDENTITY, -IDENTITY]), r"covariances\[1\] is not pos"),
        (lambda: kernels.mixture_logpdf(POINTS, [2, -1], IDENTITY, [IDENTITY, IDENTITY]), r"weights\[1\] is -1"),
        (lambda: kernels.fnn_similarity(CASES, CASES, [0, 0], 1), "Every weight is 0"),
        (lambda: kernels.fnn_similarity(CASES, CASES, 1, [1, 0]), r"sigma\[1\] is 0"),
        (lambda: kernels.fnn_similarity(CASES, WITH_NAN[None], 1, 1), r"B\[0, 1, 1\] is nan"),
        (lambda: kernels.fnn_similarity(CASES, POINTS, 1, 1), "must have shapes"),
    ],
)
def test_invalid_input_raises_with_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()
