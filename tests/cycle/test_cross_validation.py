import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

import emocell as ec
from emocell.casebase import get_state
from emocell.cycle.cross_validation import MAX_TEST_CASES
from emocell.kriging.model import iterate_folds
from tests.kriging.simulation import build_rated_base, simulate_rated_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def compute_reference_ridge_r2(base):
    """Return the R² of scikit-learn's `RidgeCV` on the same folds, with one-hot levels and standardised numbers."""
    state = get_state(base)
    cases = state.cases.select_rated()
    columns = []
    for feature in cases.schema.features:
        values = cases.encoded.get_values(feature)
        if feature.distribution is None:
            columns.append(values[:, None] == np.unique(values))
        else:
            columns.append(np.nan_to_num((values - np.nanmean(values)) / (np.nanstd(values) or 1))[:, None] / 2)
    X = np.hstack(columns, dtype=float)
    y = cases.ratings.means.values

    predicted = np.empty(y.shape)
    for _, test_rows in iterate_folds(cases, MAX_TEST_CASES, state.seed):
        ridge = RidgeCV(np.geomspace(0.01, 3000, 25), alpha_per_target=True)
        ridge.fit(np.delete(X, test_rows, axis=0), np.delete(y, test_rows, axis=0))
        predicted[test_rows] = ridge.predict(X[test_rows]).reshape(len(test_rows), -1)
    return r2_score(y, predicted)


def assert_kriging_beats_ridge_with_calibrated_intervals(bases):
    scores = pl.concat([base.validate().to_polars()["r2", "ridge", "coverage"].mean() for base in bases])
    for ridge_r2 in (scores["ridge"].to_numpy(), np.array([compute_reference_ridge_r2(base) for base in bases])):
        improvements = scores["r2"].to_numpy() - ridge_r2
        assert improvements.mean() >= 0.01
        assert improvements.min() > -0.05
    assert scores["coverage"].is_between(0.85, 0.95).all()


def test_kriging_beats_ridge_on_real_studies(data):
    labels_by_study = {"robots": ["year", "country_of_origin"], "music_cues": [], "beer_cans": [], "vibviz": []}
    bases = [
        ec.CaseBase(data / name / "catalog.csv", ratings=data / name / "ratings.csv", labels=labels)
        for name, labels in labels_by_study.items()
    ]
    assert_kriging_beats_ridge_with_calibrated_intervals(bases)


def test_kriging_beats_ridge_on_simulated_studies():
    study = ec.datasets.simulate(150)
    additive_base = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])
    assert_kriging_beats_ridge_with_calibrated_intervals([build_rated_base(simulate_rated_catalog(400)), additive_base])


def test_test_fold_does_not_leak_into_its_predictions():
    catalog = simulate_rated_catalog(60)
    base = build_rated_base(catalog)
    _, test_rows = next(iterate_folds(get_state(base).cases, MAX_TEST_CASES, seed=0))
    row, other_row = test_rows[:2]
    index = pl.int_range(60)
    perturbed_catalog = catalog.with_columns(
        y=pl.when(index.is_in(test_rows.tolist())).then(-50 * pl.col("y")).otherwise("y"),
        size=pl.when(index == other_row).then(1000).otherwise("size"),
    )

    expected = base.validate()
    actual = build_rated_base(perturbed_catalog).validate()

    assert actual.predicted[row] == expected.predicted[row]
    assert actual.sd[row] == expected.sd[row]
    for name, predictions in expected.baselines.items():
        assert actual.baselines[name][row] == predictions[row]


def test_cases_of_one_group_are_held_out_together():
    noise = np.random.default_rng(3).normal(size=40)
    models = simulate_rated_catalog(40, noise_sd=0).with_columns(y=noise).with_row_index("model")
    variants = pl.concat([models] * 3)
    options = {"axes": ["y"], "labels": ["model"]}
    assert ec.CaseBase(variants, group="model", **options).validate().r2 < 0.2
    assert ec.CaseBase(variants, group=(), **options).validate().r2 > 0.5


def test_ceiling_is_the_signal_fraction_of_the_variance():
    catalog = simulate_rated_catalog(300, noise_sd=0).with_row_index("id")
    noise = np.random.default_rng(0).normal(0, 2, 1200)  # The mean of four answers has a noise variance of 1.
    answers = pl.concat([catalog["id", "y"]] * 4).with_columns(pl.col("y") + noise)
    validation = ec.CaseBase(catalog.drop("y"), ratings=answers).validate()
    assert validation.ceiling[0] == pytest.approx(catalog["y"].var() / (catalog["y"].var() + 1), abs=0.06)


def test_ceiling_is_nan_without_individual_answers():
    assert np.isnan(build_rated_base(simulate_rated_catalog(30)).validate().ceiling).all()


def test_result_has_a_row_per_scale_despite_missing_ratings_and_an_empty_case():
    index = pl.int_range(50)
    catalog = simulate_rated_catalog(50).with_columns(pl.when(index > 0).then(pl.exclude("y")).name.keep())
    catalog = catalog.with_columns(
        half=pl.when(index % 2 == 0).then("y"), constant=1.5, single=pl.when(index == 7).then(3.0)
    )
    validation = ec.CaseBase(catalog, axes=["y", "half", "constant", "single"]).validate()
    assert validation.ids.tolist() == list(range(1, 50))
    assert validation.observed.shape == validation.predicted.shape == validation.sd.shape == (49, 4)
    assert validation.to_polars()["products"].to_list() == [49, 24, 49, 1]
    assert validation.r2[0] == pytest.approx(r2_score(validation.observed[:, 0], validation.predicted[:, 0]))
    assert np.isnan(validation.r2[2:]).all()
    assert [line.split()[0] for line in repr(validation).splitlines()[2:6]] == list(validation.axes)


def test_large_study_holds_out_a_bounded_sample():
    study = ec.datasets.simulate(100_000, rated=100_000, raters=2, features=6)
    validation = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"]).validate()
    assert len(validation.ids) == MAX_TEST_CASES
    assert validation.r2[0] == pytest.approx(validation.ceiling[0], abs=0.05)
    assert validation.coverage == pytest.approx(0.9, abs=0.04)


def test_too_few_ratings_raise_input_error():
    with pytest.raises(ec.InputError, match="needs ratings of whole products"):
        ec.CaseBase(simulate_rated_catalog(20)).validate()
    with pytest.raises(ec.InputError, match="at least 5 products, and the base has 4"):
        build_rated_base(simulate_rated_catalog(4)).validate()
