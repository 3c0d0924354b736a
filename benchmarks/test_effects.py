"""Quantification theory type I and the segment test, against a loop over statsmodels' `anova_lm`."""

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from tests.effects.studies import build_base, fit_statsmodels

BASELINE = "a loop over statsmodels' anova_lm"


def make_anova_loop(base):
    """Return a function that tests every feature on every scale. Missing values are imputed, so no row is dropped."""
    cases = get_state(base).cases
    catalog = cases.decode_rows(cases.ratings.means.rows, base.features)
    catalog = catalog.with_columns(pl.selectors.numeric().fill_null(strategy="mean")).fill_null(strategy="backward")
    table = catalog.hstack(pl.DataFrame(cases.ratings.means.values, list(cases.ratings.axes))).to_pandas()
    return lambda: {scale: fit_statsmodels(table, scale, base.features)[1] for scale in cases.ratings.axes}


@pytest.fixture(scope="module")
def robots(data):
    survey = ec.read_survey(data / "robots/ratings.csv")
    survey = survey.with_columns(half=pl.col("respondent").rank("dense") % 2)
    return ec.CaseBase(data / "robots/catalog.csv", survey, labels=["year", "country_of_origin"], segments="half")


def test_simulated_effects(comparison):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (44, 166))
    ratings = {f"y{index}": X[index] + rng.normal(size=166) for index in range(17)}
    base = build_base({f"x{index}": column for index, column in enumerate(X)}, **ratings)
    actual = comparison.measure("Effects of 44 features on 17 scales, 166 simulated products", base.estimate_effects)
    expected = comparison.measure_baseline(BASELINE, make_anova_loop(base), target=10)
    for scale, anova in expected.items():
        p_values = [actual.scales[scale].features[name].p for name in base.features]
        np.testing.assert_allclose(p_values, anova.loc[list(base.features), "PR(>F)"], atol=1e-8)


def test_robot_effects(comparison, robots):
    actual = comparison.measure(
        "Effects on the 17 scales of the robots",
        robots.estimate_effects,
        approximation="selects each scale's features, while the baseline fits all",
    )
    comparison.measure_baseline(BASELINE, make_anova_loop(robots), target=10)
    assert "mouth" in [scores.feature.name for scores in actual.scales["social"].drivers]


def test_robot_segments(comparison, robots):
    actual = comparison.measure(
        "The same for two segments, with 1,000 permutations", lambda: robots.estimate_effects(by="half")
    )
    comparison.measure_baseline(BASELINE, make_anova_loop(robots), target=1)
    assert min(actual.difference_q.values()) >= 0.05
