import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.emotion.level_points import compute_reliability_weights
from emocell.numerics.sampling import assign_group_folds
from tests.numerics.reference import fit_reference_ridge_cv


def simulate_confounded_study(row_count):
    """Return a catalog and ratings. `trim` correlates with `body` but has no effect, and that of `size` saturates."""
    rng = np.random.default_rng(0)
    body = rng.integers(3, size=row_count)
    size = rng.uniform(0, 100, row_count)
    trim = np.where(rng.random(row_count) < 0.8, body, rng.integers(3, size=row_count))
    warm = 4 + body + np.minimum(size, 50) / 25 + rng.normal(0, 0.3, row_count)
    catalog = pl.DataFrame(
        {"id": range(row_count), "body": np.array(list("abc"))[body], "trim": np.array(list("xyz"))[trim], "size": size}
    )
    return catalog, pl.DataFrame({"id": range(row_count), "warm": warm})


def get_warm_points(base, feature):
    return base.points.to_polars().filter(feature=feature)["warm"].to_numpy()


def test_predictions_match_ridge_on_one_hot_and_piecewise_linear_columns():
    catalog, ratings = simulate_confounded_study(60)
    size = catalog["size"].to_numpy()
    knots = np.sort(size)[[0, 15, 30, 45, 59]]
    size_basis = [np.interp(size, knots[index : index + 2], [0, 1]) for index in range(4)]
    X = np.column_stack([catalog[["body", "trim"]].to_dummies().to_numpy(), *size_basis])
    folds = assign_group_folds(np.arange(45), fold_count=10, seed=0)
    expected_model, expected_r2 = fit_reference_ridge_cv(X[:45], ratings["warm"][:45].to_numpy(), np.ones(45), folds)

    base = ec.CaseBase(catalog, ratings[:45])

    assert_allclose(base.points.predict(get_state(base).cases.encoded)[:, 0], expected_model.predict(X), atol=1e-8)
    assert base.points.explained[0] == pytest.approx(expected_r2)


def test_correlated_features_are_separated_and_numeric_effects_may_be_nonlinear():
    base = ec.CaseBase(*simulate_confounded_study(1000))
    assert_allclose(get_warm_points(base, "body"), [-1, 0, 1], atol=0.1)
    assert_allclose(get_warm_points(base, "trim"), 0, atol=0.1)
    assert_allclose(get_warm_points(base, "size"), [-1.5, -0.5, 0.5, 0.5, 0.5], atol=0.15)


def test_points_are_centred_and_an_unrated_level_is_at_zero():
    catalog, ratings = simulate_confounded_study(60)
    catalog = catalog.with_columns(body=pl.when(pl.col("id") < 55).then("body").otherwise(pl.lit("d")))
    points = get_warm_points(ec.CaseBase(catalog, ratings[:50]), "body")
    rated_counts = catalog["body"][:50].sort().unique_counts().to_numpy()
    assert points[3] == 0
    assert points[:3] @ rated_counts == pytest.approx(0, abs=1e-9)


def test_rescaling_the_ratings_rescales_the_points_but_not_the_similarity():
    catalog, ratings = simulate_confounded_study(60)
    ratings = ratings.with_columns(bold=catalog["size"])
    base = ec.CaseBase(catalog, ratings)
    rescaled_base = ec.CaseBase(catalog, ratings.with_columns(pl.col("warm") * 10 - 30))
    assert_allclose(get_warm_points(rescaled_base, "body"), 10 * get_warm_points(base, "body"))
    assert_allclose(rescaled_base.similarity(catalog), base.similarity(catalog), atol=1e-7)


def test_noise_scales_barely_change_the_feature_weights():
    study = ec.datasets.simulate()
    rng = np.random.default_rng(0)
    means = study.ratings.group_by("id", maintain_order=True).mean().drop("respondent")
    noisy_means = means.with_columns(pl.Series(f"noise {letter}", rng.normal(size=78)) for letter in "abcdefgh")
    weights = ec.CaseBase(study.catalog, means, labels="brand").weights
    noisy_weights = ec.CaseBase(study.catalog, noisy_means, labels="brand").weights
    assert sum(map(noisy_weights.get, study.style)) > 0.85 * sum(map(weights.get, study.style))


def test_uninformative_ratings_warn_and_do_not_affect_the_similarity():
    catalog, ratings = simulate_confounded_study(200)
    with pytest.warns(ec.InputWarning, match="do not explain the ratings"):
        base = ec.CaseBase(catalog, ratings.with_columns(pl.col("warm").shuffle(0)))
    assert_array_equal(base.similarity(catalog), ec.CaseBase(catalog).similarity(catalog))


def test_reliability_weights_grow_sublinearly_with_the_answer_count():
    study = ec.datasets.simulate()
    answers = study.ratings.filter((pl.col("id") > 1) | (pl.col("respondent") == 1))
    weights = compute_reliability_weights(get_state(ec.CaseBase(study.catalog, answers)).cases.ratings.means)
    assert weights[1] / 20 < weights[0] < weights[1]
    assert weights.mean() == pytest.approx(1)


def test_feature_ratings_place_each_level_at_its_mean():
    study = ec.datasets.simulate()
    actual = ec.CaseBase(study.catalog, feature_ratings=study.feature_ratings, labels="brand").points.to_polars()
    expected = study.feature_ratings.drop("respondent").group_by("feature", "level", maintain_order=True).mean()
    assert actual[:, :2].equals(expected[:, :2])
    assert_allclose(actual[:, 2:].to_numpy(), expected[:, 2:].to_numpy())


def test_scale_named_level_gets_a_suffix():
    catalog, ratings = simulate_confounded_study(30)
    points = ec.CaseBase(catalog, ratings.rename({"warm": "level"})).points.to_polars()
    assert points.columns == ["feature", "level", "level_"]
    assert points["level"][0] == "a"
