import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from tests.kriging.simulation import build_rated_base

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")


@pytest.fixture(scope="module")
def study():
    return ec.datasets.simulate(120, rated=90)


@pytest.fixture(scope="module")
def base(study):
    return ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])


def test_single_design_matches_its_row_of_a_batch(base, study):
    batch = base.reuse(study.catalog)
    single = base.reuse(study.catalog.row(7, named=True))
    assert batch.emotion.shape == batch.sd.shape == (120, 2)
    assert single.emotion.shape == single.sd.shape == (2,)
    assert_array_equal([single.emotion, single.sd], [batch.emotion[7], batch.sd[7]])


def test_retain_and_forget_change_the_precedents_but_not_the_prediction(study):
    base = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])
    design = study.catalog.row(3, named=True)
    before = pickle.loads(pickle.dumps(base)).reuse(design)
    base.forget([4])
    base.retain(study.catalog[3].with_columns(id=500), ratings=pl.DataFrame({"id": [500], "valence": 1, "arousal": 9}))
    after = base.reuse(design)
    assert_array_equal([after.emotion, after.sd], [before.emotion, before.sd])
    assert (before.precedents.ids[0], after.precedents.ids[0]) == (4, 500)
    assert 4 not in after.precedents.ids


@pytest.mark.parametrize("design_count", [5, 1200])
def test_eager_and_deferred_precedents_are_the_nearest_rated_cases(base, study, design_count):
    designs = pl.concat([study.catalog] * 10)[:design_count]
    expected = base.retrieve(designs, 7, where={"valence": ec.between(0, None)}).ids
    assert_array_equal(base.reuse(designs).precedents.ids, expected)


def test_missing_features_are_imputed_from_the_precedents():
    catalog = pl.DataFrame(
        {"body": ["bar"] * 8 + ["flip"] * 8, "keys": ["grid"] * 7 + ["ring"] * 9, "mass": [*range(8), *range(50, 58)]}
    )
    base = build_rated_base(catalog.with_columns(y=pl.col("mass") / 10))
    assert base.reuse({"body": "bar"}).completed == {"body": "bar", "keys": "grid", "mass": 3}
    completed = base.reuse([{"body": "flip"}, {"body": "bar", "mass": 5}]).completed
    assert completed.rows() == [("flip", "ring", 53), ("bar", "grid", 5)]
    assert completed["mass"].dtype == pl.Int64


def test_vote_weights_precedents_by_inverse_squared_distance(base, study):
    estimate = base.reuse(study.catalog.row(100, named=True), method="vote")
    means = study.ratings.group_by("id").mean().sort("id")[estimate.precedents.ids - 1]["valence", "arousal"]
    weights = (1 - estimate.precedents.similarity) ** -2
    assert_allclose(estimate.emotion, np.average(means.to_numpy(), axis=0, weights=weights))


def test_feature_ratings_predict_the_mean_of_the_level_points(study):
    base = ec.CaseBase(study.catalog, feature_ratings=study.feature_ratings, labels=["brand"])
    design = study.catalog.drop("id", "brand").row(0, named=True)
    level_ratings = study.feature_ratings.filter(pl.col("level").is_in(list(design.values())))
    estimate = base.reuse(design)
    assert_allclose(estimate.emotion, level_ratings["valence", "arousal"].mean().row(0))
    assert np.isnan(estimate.sd).all()
    assert "standard deviation is not known" in repr(estimate)


def test_unknown_level_warns_and_gets_a_finite_prediction(base):
    with pytest.warns(ec.InputWarning, match="no level"):
        assert np.isfinite(base.reuse({"B": "B9", "C": "C1"}).sd).all()


def test_to_pandas_keeps_the_input_index(base):
    table = base.reuse(pd.DataFrame({"B": ["B3", "B1"]}, index=["x", "y"])).to_pandas()
    assert list(table.index) == ["x", "y"]
    assert list(table) == ["valence", "arousal", "valence sd", "arousal sd"]


def test_repr_of_a_single_design_shows_intervals_precedents_and_imputations(base):
    text = repr(base.reuse({"B": "B3"}))
    assert all(fragment in text for fragment in ("90% interval", "Precedents", "complete it with"))


def test_invalid_calls_raise_input_error(base, study):
    unrated_base = ec.CaseBase(study.catalog, labels=["brand"])
    with pytest.raises(ec.InputError, match="ratings= or feature_ratings="):
        unrated_base.reuse({"B": "B3"})
    with pytest.raises(ec.InputError, match="ratings of whole products"):
        unrated_base.reuse({"B": "B3"}, method="vote")
    with pytest.raises(ec.InputError, match='method must be one of "kriging", "vote", not "krigging"'):
        base.reuse({"B": "B3"}, method="krigging")
    with pytest.raises(ec.InputError, match="Design 1,501 is empty"):
        base.reuse(pl.DataFrame({"B": ["B3"] * 1500 + [None]}))
