"""Predictions with standard deviations, against scikit-learn's Gaussian process. Both start from the same frame."""

import numpy as np
import polars as pl
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import emocell as ec
from emocell.kernels.kriging import pack_panels
from emocell.kriging.local import NEIGHBOR_COUNT
from emocell.kriging.model import MAX_EXACT_CASES
from tests.kernels import reference_kriging as reference

DESIGN_COUNT = 100_000
NOISE_SD = 0.3
BLOCK_SIZE = 4096


def simulate_designs(rng, row_count, category_count, number_count):
    """Return simulated designs, and their noise-free ratings on two scales, with an interaction and a square."""
    codes = rng.integers(4, size=(category_count, row_count))
    numbers = rng.uniform(-1, 1, size=(number_count, row_count))
    effects = np.vstack([codes / 1.5 - 1, numbers])
    ratings = np.stack([effects[0] + effects[-1] + effects[0] * effects[1], effects[1] - effects[2] ** 2], axis=1)
    categories = {f"c{index}": pl.Series(list("abcd")).gather(column) for index, column in enumerate(codes)}
    return pl.DataFrame(categories | {f"x{index}": column for index, column in enumerate(numbers)}), ratings


def encode_one_hot(frame):
    """Encode with Polars, which is several times faster than scikit-learn's encoder."""
    indicators = (pl.col(pl.String).eq(level).name.suffix(level) for level in "abcd")
    return frame.select(*indicators, pl.col(pl.Float64)).cast(pl.Float64).to_numpy(order="c")


def predict_in_blocks(regressor, designs):
    """Predict in blocks that fit in the CPU cache, which is faster than one call and needs far less memory."""
    X = encode_one_hot(designs)
    starts = range(0, len(X), BLOCK_SIZE)
    return np.concatenate([regressor.predict(X[start : start + BLOCK_SIZE], return_std=True) for start in starts], 1)


@pytest.mark.parametrize(
    ("rated_count", "category_count", "number_count"),
    [(56, 3, 0), (200, 18, 0), (200, 2, 5), (166, 40, 4), (1000, 18, 0), (1000, 2, 5), (3000, 10, 2)],
)
def test_reuse(comparison, rated_count, category_count, number_count):
    rng = np.random.default_rng(0)
    frame, true_ratings = simulate_designs(rng, rated_count + DESIGN_COUNT, category_count, number_count)
    catalog = frame[:rated_count]
    designs = frame[rated_count:]
    ratings = true_ratings[:rated_count] + rng.normal(scale=NOISE_SD, size=(rated_count, 2))
    base = ec.CaseBase(catalog.with_columns(a=ratings[:, 0], b=ratings[:, 1]), axes=["a", "b"])
    workload = (
        f"Estimate {DESIGN_COUNT:,} designs from {rated_count:,} rated, "
        f"{category_count} categories and {number_count} numbers"
    )
    approximation = f"kriging on {NEIGHBOR_COUNT} neighbours" if rated_count > MAX_EXACT_CASES else None
    estimate = comparison.measure(workload, lambda: base.reuse(designs), approximation=approximation)

    # A single RBF kernel is the baseline's cheapest covariance. Fitting is not timed on either side.
    kernel = RBF(np.sqrt(category_count + number_count)) + WhiteKernel(0.1)
    regressor = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(encode_one_hot(catalog), ratings)
    sample_size = DESIGN_COUNT if rated_count < 500 else DESIGN_COUNT // 10
    baseline_means, _ = comparison.measure_baseline(
        "scikit-learn GaussianProcessRegressor",
        lambda: predict_in_blocks(regressor, designs[:sample_size]),
        target=2,
        fraction=sample_size / DESIGN_COUNT,
    )

    expected = true_ratings[rated_count : rated_count + sample_size]
    mse = np.mean((estimate.emotion[:sample_size] - expected) ** 2)
    baseline_mse = np.mean((baseline_means - expected) ** 2)
    if approximation:
        comparison.add_metric("{:.2f}× the baseline's mean squared error", mse / baseline_mse)
    assert mse < max(1.5 * baseline_mse, NOISE_SD**2)
    assert (estimate.sd > 0).all()


def test_covariances(comparison):
    rng = np.random.default_rng(0)
    arguments = rng.uniform(0, 99, (256, 18)), rng.random((100, 400)) / 18, 0.7, 1.5
    workload = "Covariances of 256 designs with 200 products"
    actual = comparison.measure(workload, lambda: reference.run_covariance_kernel(*arguments))
    expected = comparison.measure_baseline("NumPy", lambda: reference.compute_covariances(*arguments))
    assert np.allclose(actual, expected)


def test_pair_similarities(comparison):
    rng = np.random.default_rng(0)
    arguments = rng.integers(6, size=(33, 96), dtype=np.uint16), rng.random((6, 6))
    workload = "Look up every pair in 96 neighbourhoods"
    actual = comparison.measure(workload, lambda: reference.run_pair_kernel(*arguments))
    expected = comparison.measure_baseline("NumPy", lambda: reference.compute_pair_similarities(*arguments))
    assert np.allclose(actual, expected)


def test_local_kriging_weights(comparison):
    arguments = *reference.make_neighborhoods(np.random.default_rng(0), 33, 96), 0.6, 4.0
    workload = "Krige 96 neighbourhoods of 32"
    actual = comparison.measure(workload, lambda: reference.run_local_kriging_kernel(*arguments))
    expected = comparison.measure_baseline("NumPy", lambda: reference.compute_kriging_weights(*arguments))
    assert np.allclose(actual, expected)


def test_posteriors(comparison):
    covariances, coefficients, eigenvectors, inverse_eigenvalues = (
        np.random.default_rng(0).random(shape) for shape in [(320, 200), (2, 200), (200, 200), (2, 200)]
    )
    panels = pack_panels(eigenvectors)  # A model packs them once, so this is not timed.
    actual = comparison.measure(
        "Estimates and variances of 320 designs from 200 products",
        lambda: reference.run_posterior_kernel(covariances, coefficients, panels, inverse_eigenvalues),
    )
    expected = comparison.measure_baseline(
        "NumPy", lambda: reference.compute_posteriors(covariances, coefficients, eigenvectors, inverse_eigenvalues)
    )
    assert np.allclose(actual, expected, rtol=1e-5)


def test_complete_designs_under_constraints(comparison, data):
    base = ec.CaseBase(data / "robots/catalog.csv", data / "robots/ratings.csv", labels=["year", "country_of_origin"])
    revisions = comparison.measure(
        "Five complete robots that are social and not scary, 100 to 160 cm tall",
        lambda: base.revise({}, toward="social and not scary", allowed={"height_cm": ec.between(100, 160)}),
        approximation="beam search",
    )
    comparison.add_metric("{:.2f} s", comparison.seconds, max_value=1)
    assert [revision.reached for revision in revisions] == [True] * 5
