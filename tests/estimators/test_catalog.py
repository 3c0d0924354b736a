import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import emocell as ec
from emocell.casebase import get_state
from emocell.estimators import EmotionRegressor, StyleClassifier

STUDY = ec.datasets.simulate(200)
X = STUDY.catalog.drop("brand")
BRANDS = STUDY.catalog["brand"]
MEANS = STUDY.ratings.group_by("id").mean().sort("id")["valence", "arousal"]


@pytest.mark.parametrize("estimator", [StyleClassifier(), EmotionRegressor()], ids=repr)
@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_check_estimator(estimator):
    reason = "A weight is importance, not repetition: copies of a row also change the bins, the folds and the evidence."
    check_estimator(
        estimator, on_skip=None, expected_failed_checks={"check_sample_weight_equivalence_on_dense_data": reason}
    )


def test_sample_weights_set_the_priors_and_the_proportions():
    is_planted = (BRANDS == "Planted").to_numpy()
    weights = np.where(is_planted, 3.0, 1.0) * np.where(X["B"] == "B3", 2, 1)
    weights[:20] = 0
    model = StyleClassifier().fit(X, BRANDS, sample_weight=weights)
    style = model.styles_["Planted"]
    assert style.prevalence == pytest.approx(np.average(is_planted, weights=weights))
    in_style = next(feature.in_style for feature in style.features if feature.feature == "B")
    assert in_style == pytest.approx(np.average(X["B"] == "B3", weights=weights * is_planted))
    rescaled = StyleClassifier().fit(X[20:], BRANDS[20:], sample_weight=weights[20:] / 1024)
    np.testing.assert_allclose(rescaled.predict_proba(X), model.predict_proba(X))


def test_sample_weights_decide_between_conflicting_labels():
    shapes = pl.DataFrame({"shape": ["bar", "flip"] * 40})
    labels = ["a", "b"] * 20 + ["b", "a"] * 20
    for weights, expected in (([9] * 40 + [1] * 40, ["a", "b"]), ([1] * 40 + [9] * 40, ["b", "a"])):
        assert StyleClassifier().fit(shapes, labels, sample_weight=weights).predict(shapes[:2]).tolist() == expected


def test_decision_function_is_the_log_odds():
    model = StyleClassifier().fit(X, BRANDS)
    np.testing.assert_allclose(1 / (1 + np.exp(-model.decision_function(X))), model.predict_proba(X)[:, 1])


def test_classifier_uses_a_feature_that_determines_the_class():
    shapes = pl.DataFrame({"shape": ["bar", "flip", "slide"] * 10, "size": [1, 2] * 15})
    assert StyleClassifier().fit(shapes, [0, 1, 2] * 10).score(shapes, [0, 1, 2] * 10) == 1


def test_classifier_matches_case_base():
    model = pickle.loads(pickle.dumps(StyleClassifier().fit(X.to_pandas(), BRANDS.to_pandas())))
    style = ec.CaseBase(STUDY.catalog, labels=["brand"]).style(where={"brand": "Planted"})
    np.testing.assert_allclose(model.membership(X[:, ::-1])[:, 1], style.membership(X))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(1 / 3, abs=0.03)
    assert list(model.feature_names_in_) == X.columns


def test_multiclass_cross_validation_in_a_pipeline():
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=600)
    prototypes = rng.integers(4, size=(4, 18))
    codes = np.where(rng.random((600, 18)) < 0.6, prototypes[classes], rng.integers(4, size=(600, 18)))
    catalog = pl.DataFrame(np.array(list("abcd"))[codes])
    assert cross_val_score(make_pipeline(StyleClassifier()), catalog, classes, cv=3).mean() > 0.95


def test_target_and_id_are_not_features():
    assert StyleClassifier().fit(STUDY.catalog, BRANDS).base_.features == tuple(X.columns[1:])
    assert EmotionRegressor().fit(X.hstack(MEANS), MEANS).base_.features == tuple(X.columns[1:])
    assert "y0" in EmotionRegressor().fit(X.rename({"A": "y0"}), MEANS.to_numpy()).base_.features


def test_regressor_matches_case_base():
    means = MEANS.with_columns(X["id"])
    expected = ec.CaseBase(X[:150], means[:150]).reuse(X[150:])
    model = pickle.loads(pickle.dumps(EmotionRegressor().fit(X[:150].to_arrow(), MEANS[:150])))
    np.testing.assert_allclose(model.predict(X[150:], return_std=True), (expected.emotion, expected.sd))


def test_grid_search_over_methods():
    search = GridSearchCV(EmotionRegressor(), {"method": ["kriging", "vote"]}, cv=3, error_score="raise")
    assert search.fit(X.to_pandas(), MEANS["valence"].to_pandas()).best_score_ > 0.8
    assert search.predict(X.to_pandas()).shape == (200,)


@pytest.mark.parametrize(("estimator_class", "y"), [(StyleClassifier, BRANDS), (EmotionRegressor, MEANS)])
def test_random_state_follows_the_sklearn_convention(estimator_class, y):
    def fit_seed(random_state):
        model = estimator_class(random_state=random_state).fit(X, y)
        assert model.random_state is random_state
        assert model.score(X, y) > 0.8
        return get_state(model.base_).seed

    assert fit_seed(7) == fit_seed(np.int64(7)) == 7
    rng = np.random.RandomState(0)
    assert fit_seed(np.random.RandomState(0)) == fit_seed(rng) != fit_seed(rng)
    assert fit_seed(None) != fit_seed(None)
    for invalid_value in (-1, 0.5, "0", True):
        with pytest.raises(ec.InputError, match="random_state must be"):
            fit_seed(invalid_value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StyleClassifier().fit(X, BRANDS).predict(X.drop("B")), 'no column "B"'),
        (lambda: StyleClassifier().fit(X, BRANDS[:50]), "X has 200 rows and y has 50"),
        (lambda: StyleClassifier().fit(X, ["same"] * 200), "one class"),
        (lambda: StyleClassifier().fit(X, BRANDS.replace("Other", None)), "y has missing values"),
        (lambda: EmotionRegressor("krigin").fit(X, MEANS), 'method must be one of "kriging"'),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ec.InputError, match=message):
        call()


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_nokia_is_identified_in_held_out_phones(data):
    phones = ec.read_catalog(data / "phones/catalog.csv").sample(fraction=1, shuffle=True, seed=0)
    is_nokia = phones.select(pl.col("brand") == "Nokia").to_series()
    assert cross_val_score(StyleClassifier(labels=["year"]), phones, is_nokia, cv=3, scoring="roc_auc").mean() > 0.95


def cross_validate_both_estimators(catalog, ratings, folds):
    """Return the per-fold AUC for the upper half of `ratings`, and the per-fold R². An error in any fold propagates."""
    is_high = ratings > np.median(ratings)
    auc = cross_val_score(StyleClassifier(), catalog, is_high, scoring="roc_auc", cv=folds, error_score="raise")
    return auc, cross_val_score(EmotionRegressor(), catalog, ratings, cv=folds, error_score="raise")


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
@pytest.mark.parametrize("read_csv", [pd.read_csv, partial(pl.read_csv, infer_schema=False)], ids=["pandas", "polars"])
def test_cross_validation_completes_on_the_raw_robots_catalog(data, read_csv):
    catalog = read_csv(data / "robots/catalog.csv")
    mean_by_id = dict(pl.read_csv(data / "robots/ratings.csv").group_by("id").agg(pl.col("social").mean()).rows())
    ratings = np.array([mean_by_id[robot_id] for robot_id in catalog["id"]])
    # With this seed, one fold reads "number_of_wheels" as numeric and has "3-4" in its test rows.
    auc, r2 = cross_validate_both_estimators(catalog, ratings, KFold(5, shuffle=True, random_state=1))
    assert auc.mean() > 0.6
    assert r2.mean() > 0


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_cross_validation_completes_with_simulated_text_among_numbers(make_frame):
    rng = np.random.default_rng(0)
    wheel_counts = rng.integers(0, 7, 150)
    heights = rng.uniform(20, 180, 150).round(1)
    ratings = 1 + 0.2 * wheel_counts + heights / 30 + rng.normal(0, 0.2, 150)
    # The text is in the test rows of the first fold, and in the training rows of the others.
    wheels = ["3-4", "2+", "2-4"] * 2 + list(map(str, wheel_counts[6:]))
    catalog = make_frame({"wheels": wheels, "height": heights})
    with pytest.warns(ec.InputWarning, match="wheels"):
        auc, r2 = cross_validate_both_estimators(catalog, ratings, KFold(5))
    assert auc.min() > 0.9
    assert r2.min() > 0.8
