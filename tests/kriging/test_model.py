import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.kriging.exact import CovarianceTable
from emocell.kriging.local import LocalKriging
from emocell.kriging.model import Z90, Hyperparameters
from tests.kriging.simulation import build_rated_base, simulate_rated_catalog

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")


def get_model(base):
    return get_state(base).fit.kriging


def compute_coverage(estimate, catalog):
    return np.mean(np.abs(catalog["y"].to_numpy() - estimate.emotion[:, 0]) < Z90 * estimate.sd[:, 0])


def test_exact_kriging_matches_the_gaussian_process_equations():
    catalog = simulate_rated_catalog(60)
    base = build_rated_base(catalog)
    estimate = base.reuse(simulate_rated_catalog(9, seed=1))
    predictor = get_model(base).get_predictor()
    (posterior,) = predictor.posteriors
    table = predictor.covariance_table
    training_covariances, test_covariances = (
        table.compute_covariances(table.compute_positions(encoded), predictor.nonlinear_weight, predictor.decay_rate)
        for encoded in (get_state(base).cases.encoded, estimate.designs.encoded)
    )

    y = catalog["y"].to_numpy()
    cross_covariances = test_covariances[:, :-1].T
    weights = np.linalg.solve(training_covariances[:, :-1] + posterior.noise_ratios * np.eye(60), cross_covariances)
    unit_variances = test_covariances[:, -1] - (weights * cross_covariances).sum(axis=0) + posterior.noise_ratios
    expected_variances = posterior.amplitudes * predictor.variance_inflation * unit_variances
    assert_allclose(estimate.emotion[:, 0], y.mean() + (y - y.mean()) @ weights, atol=1e-9)
    assert_allclose(estimate.sd[:, 0], np.sqrt(expected_variances), rtol=1e-4)


@pytest.mark.parametrize("nonlinear_weight", [0, 0.95])
def test_covariance_is_positive_semidefinite_with_missing_values_and_an_asymmetric_measure(nonlinear_weight):
    catalog = simulate_rated_catalog(80).with_columns(
        f0=pl.when(pl.int_range(80) % 3 > 0).then("f0"), size=pl.when(pl.int_range(80) % 4 > 0).then("size")
    )
    asymmetric_measure = {("l0", "l1"): 1, ("l1", "l0"): 0.8, ("l1", "l2"): 1, ("l0", "l2"): 0}
    state = get_state(build_rated_base(catalog, measures={"f1": asymmetric_measure}))
    table = CovarianceTable.from_cases(state.cases.encoded, state.fit.measures)
    covariances = table.compute_covariances(table.compute_positions(state.cases.encoded), nonlinear_weight, 1.5)[:, :-1]
    assert_allclose(covariances, covariances.T, atol=1e-12)
    assert np.linalg.eigvalsh(covariances).min() > -1e-9


@pytest.mark.parametrize("rated_count", [250, 2500])
def test_kriging_fits_interactions_with_calibrated_intervals(rated_count):
    base = build_rated_base(simulate_rated_catalog(rated_count))
    designs = simulate_rated_catalog(1000, seed=1)
    y = designs["y"].to_numpy()

    estimate = base.reuse(designs)
    kriging_mse = np.mean((y - estimate.emotion[:, 0]) ** 2)
    additive_mse = np.mean((y - base.points.predict(estimate.designs.encoded)[:, 0]) ** 2)
    assert kriging_mse < 0.5 * additive_mse
    assert 0.85 <= compute_coverage(estimate, designs) <= 0.96

    partial_estimate = base.reuse(designs.drop("f0", "size"))
    assert partial_estimate.sd.min() > 1.5 * np.median(estimate.sd)
    assert 0.8 <= compute_coverage(partial_estimate, designs) <= 0.96


@pytest.mark.filterwarnings("ignore:.*has no level")
def test_intervals_are_calibrated_when_the_similarity_overfits_many_levels():
    """The coverage of one study of this size ranges from 0.85 to 0.98, so six are averaged."""
    designs, *catalogs = (simulate_rated_catalog(200, level_count=60, noise_sd=1, seed=seed) for seed in range(7))
    coverages = [compute_coverage(build_rated_base(catalog).reuse(designs), designs) for catalog in catalogs]
    assert 0.85 <= np.mean(coverages) <= 0.96


def test_extrapolation_increases_the_standard_deviation():
    catalog = simulate_rated_catalog(150)
    design = catalog.drop("y").row(0, named=True)
    interpolated_sd, extrapolated_sd = build_rated_base(catalog).reuse([design, design | {"size": 60}]).sd
    assert extrapolated_sd > 1.2 * interpolated_sd


@pytest.mark.parametrize("rated_count", [100, 2100])
def test_prediction_is_independent_of_threads_batches_and_restored_hyperparameters(rated_count, monkeypatch):
    catalog = simulate_rated_catalog(rated_count)
    designs = simulate_rated_catalog(4200, seed=1)
    serial_base = build_rated_base(catalog, n_jobs=1)
    parallel_base = build_rated_base(catalog, n_jobs=2)
    assert get_model(serial_base).hyperparameters is None
    get_model(parallel_base).hyperparameters = get_model(serial_base).select_hyperparameters()

    expected = serial_base.reuse(designs)
    monkeypatch.setattr("emocell.kriging.local._PREDICTION_BATCH_SIZE", 1000)
    actual = parallel_base.reuse(designs)
    assert_array_equal([actual.emotion, actual.sd], [expected.emotion, expected.sd])


def test_restored_hyperparameters_override_the_selection():
    model = get_model(build_rated_base(simulate_rated_catalog(100)))
    model.hyperparameters = Hyperparameters(is_exact=False, nonlinear_weight=0.0, decay_rate=1.0)
    predictor = model.get_predictor()
    assert isinstance(predictor, LocalKriging)
    assert predictor.nonlinear_weight == 0


def test_pickle_keeps_the_hyperparameters_and_omits_the_predictor():
    model = get_model(build_rated_base(simulate_rated_catalog(100)))
    model.get_predictor()
    payload = pickle.dumps(model)
    assert b"ExactKriging" not in payload
    assert pickle.loads(payload).hyperparameters == model.hyperparameters


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
@pytest.mark.parametrize("rated_count", [1, 2, 3, 40])
def test_few_rated_cases_with_constant_and_mostly_missing_scales(rated_count):
    index = pl.int_range(40)
    frame = simulate_rated_catalog(40).with_columns(constant=0.1, rare=pl.when(index < 1).then(2.0), id=index)
    base = ec.CaseBase(frame.drop("y", "constant", "rare"), ratings=frame[:rated_count]["id", "y", "constant", "rare"])
    estimate = base.reuse({"f0": "l1", "size": 3})
    assert np.isfinite(estimate.emotion).all()
    assert estimate.emotion[1:] == pytest.approx([0.1, 2])
    assert np.isnan(estimate.sd[2])
    if rated_count > 1:
        assert estimate.sd[0] > 0
        assert estimate.sd[1] == pytest.approx(0)


def test_predictions_are_clipped_to_the_range_of_individual_answers():
    bits = [list(f"{number:05b}") for number in range(31)]
    catalog = pl.DataFrame(bits, list("abcde"), orient="row").with_row_index("id")
    answers = catalog.select("id", score=(pl.sum_horizontal(pl.col(pl.String) == "1") * 2).clip(1, 7))
    base = ec.CaseBase(catalog, ratings=pl.concat([answers] * 2))
    assert base.reuse(dict.fromkeys("abcde", "1")).emotion == [7]
