import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emocell as ec
from emocell.casebase import get_state
from tests.effects.studies import build_base, fit_statsmodels, name_levels, simulate_codes

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def assert_matches_statsmodels(base):
    cases = get_state(base).cases
    catalog = cases.decode_rows(slice(None), base.features).to_pandas()
    effects = base.estimate_effects()
    for scale, actual in effects.scales.items():
        table = catalog.assign(y=cases.ratings.get_case_means(scale, len(cases)))
        fit, anova = fit_statsmodels(table, "y", base.features)
        assert actual.r2 == pytest.approx(fit.rsquared, abs=1e-8)
        for name in base.features:
            scores = actual.features[name]
            is_in_term = [column.partition("[")[0] == name for column in fit.model.exog_names]
            centered = (fit.model.exog - fit.model.exog.mean(axis=0)) * is_in_term
            masks = [
                table[name].between(level.low, level.high) if isinstance(level, ec.between) else table[name] == level
                for level in scores.levels
            ]
            expected = fit.t_test(np.array([centered[mask].mean(axis=0) for mask in masks]) + 1e-300)
            rows = effects.to_polars().filter(scale=scale, feature=name)
            assert rows["product_count"].to_list() == [mask.sum() for mask in masks]
            np.testing.assert_allclose(rows["score"], expected.effect, rtol=0, atol=1e-8)
            np.testing.assert_allclose(rows["ci_low", "ci_high"], expected.conf_int(), rtol=0, atol=1e-8)
            np.testing.assert_allclose(rows["p"], anova.loc[name, "PR(>F)"], rtol=1e-8)


@pytest.mark.parametrize("name", ["chocolate", "music_cues"])
def test_real_studies_match_statsmodels(data, name):
    assert_matches_statsmodels(ec.CaseBase(data / name / "catalog.csv", data / name / "ratings.csv"))


def test_simulated_study_matches_statsmodels():
    rng = np.random.default_rng(0)
    codes = simulate_codes(rng, 60, 3, correlation=0.4)
    size = rng.normal(size=60) + codes[0]
    assert_matches_statsmodels(build_base(name_levels(codes) | {"size": size}, y=size + codes[1] + rng.normal(size=60)))


def test_beer_cans_match_the_published_table(data):
    base = ec.CaseBase(data / "beer_cans/catalog.csv", data / "beer_cans/ratings.csv")
    effects = base.estimate_effects("Bitter").scales["Bitter"]
    assert round(effects.r2, 4) == 0.7276
    partial_correlations = {name: round(scores.partial_correlation, 5) for name, scores in effects.features.items()}
    assert partial_correlations == {"color": 0.81681, "illustration": 0.40112, "shape": 0.59490}


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(2, 5), st.sampled_from([1e-6, 1, 1e6]))
def test_scores_and_partial_correlations_match_their_definitions(seed, feature_count, level_count, unit):
    rng = np.random.default_rng(seed)
    codes = simulate_codes(rng, 90, feature_count, level_count, correlation=0.3)
    y = unit * (rng.normal(size=90) + rng.normal(size=5)[codes].sum(axis=0))
    solution = np.linalg.lstsq(np.hstack(np.eye(level_count)[codes]), y)[0].reshape(feature_count, -1)
    case_scores = np.take_along_axis(solution, codes, axis=1)
    precision = np.linalg.inv(np.corrcoef([y, *case_scores]))

    features = build_base(name_levels(codes), y=y).estimate_effects().scales["y"].features

    for index in range(feature_count):
        expected = -precision[0, index + 1] / np.sqrt(precision[0, 0] * precision[index + 1, index + 1])
        assert features[f"f{index}"].partial_correlation == pytest.approx(expected, abs=1e-6)
        assert features[f"f{index}"].scores == pytest.approx(
            solution[index] - case_scores[index].mean(), abs=1e-7 * unit
        )


def measure_calibration(product_count, feature_count, correlation, draw_count):
    """Return the coverage of all intervals and of the three real effects', and the rate of p < 0.05 for no effect."""
    rng = np.random.default_rng(0)
    is_covered = []
    null_p_values = []
    for _ in range(draw_count):
        codes = simulate_codes(rng, product_count, feature_count, correlation=correlation)
        slopes = np.pad([1.2, 0.8, 0.4], (0, feature_count - 3))
        ratings = {f"y{index}": slopes @ codes + rng.normal(size=product_count) for index in range(10)}
        for effects in build_base(name_levels(codes), **ratings).estimate_effects().scales.values():
            features = [effects.features[f"f{index}"] for index in range(feature_count)]
            expected = slopes[:, None] * (np.arange(3) - codes.mean(axis=1, keepdims=True))
            is_covered.append(
                [abs(item.scores - true) <= item.margins for item, true in zip(features, expected, strict=True)]
            )
            null_p_values += [scores.p for scores in features[3:]]
    return np.mean(is_covered), np.mean(np.array(is_covered)[:, :3]), np.mean(np.array(null_p_values) < 0.05)


@pytest.mark.parametrize(
    ("product_count", "feature_count"),
    [(24, 4), (40, 30), *(pytest.param(*shape, marks=pytest.mark.slow) for shape in [(90, 10), (60, 80)])],
)
def test_intervals_cover_and_selection_does_not_flatter_p_values(product_count, feature_count):
    coverage, _, false_positive_rate = measure_calibration(product_count, feature_count, 0, draw_count=15)
    assert 0.93 <= coverage <= 0.97
    assert false_positive_rate <= 0.07


def test_each_scale_selects_its_own_features_and_says_so():
    rng = np.random.default_rng(0)
    codes = simulate_codes(rng, 45, 40)
    effects = build_base(name_levels(codes), a=codes[3] + rng.normal(0, 0.3, 45), b=codes[9] + rng.normal(0, 0.3, 45))
    effects = effects.estimate_effects()
    assert [scale.model for scale in effects.scales.values()] == [("f3",), ("f9",)]
    assert effects.to_polars()["feature"].n_unique() == 40
    assert "the intervals follow a selection" in effects.to_text()


def test_copies_of_a_design_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    codes = simulate_codes(rng, 40, 8)
    y = rng.normal(size=40)
    originals, copies = (
        build_base(name_levels(codes.repeat(count, axis=1)), y=y.repeat(count)).estimate_effects().scales["y"]
        for count in (1, 5)
    )
    assert (copies.features["f0"].margins > 0.7 * originals.features["f0"].margins).all()


def test_unusable_features_are_left_out_with_the_reason():
    catalog = {"body": ["a", "b", "c"] * 10, "family": ["x", "x", "y"] * 10, "keys": ["p", "q"] * 15, "size": [1] * 30}
    effects = build_base(catalog, y=np.arange(30.0) % 7).estimate_effects()
    assert set(effects.scales["y"].features) == {"body", "keys"}
    assert 'Left out (not separable from other features with these products): "family"' in effects.to_text()
    assert 'Left out (constant among the rated products): "size"' in effects.to_text()


def test_missing_values_and_unrated_products_do_not_bias_a_slope():
    sizes = [None] * 10 + list(range(40))
    effects = build_base({"size": sizes}, y=[None] * 2 + [100.0] * 8 + sizes[10:]).estimate_effects()
    assert effects.to_polars()["level"].to_list() == ["0 to 9", "10 to 19", "20 to 29", "30 to 39"]
    assert effects.to_polars()["score"].to_list() == pytest.approx([-15, -5, 5, 15])
    assert (effects.scales["y"].product_count, effects.scales["y"].r2) == (48, pytest.approx(1))


def test_perfect_fit_with_an_irrelevant_feature():
    base = build_base({"a": ["x", "y"] * 6, "b": ["p", "p", "q", "q"] * 3}, y=[1.0, 3.0] * 6)
    features = base.estimate_effects().scales["y"].features.values()
    assert [(scores.partial_correlation, scores.p) for scores in features] == [pytest.approx((1, 0)), (0, 1)]


@pytest.mark.parametrize("ratings", [[2.0] * 6, [1.0, 2.0] + [None] * 4, [3.0] + [None] * 5])
def test_constant_or_too_few_ratings_give_no_scores(ratings):
    effects = build_base({"a": ["x", "y"] * 3}, y=ratings).estimate_effects()
    assert effects.to_polars().is_empty()
    assert "Left out" in effects.to_text()


def test_invalid_arguments():
    with pytest.raises(ec.InputError, match="need ratings"):
        ec.CaseBase(pl.DataFrame({"a": ["x", "y"]})).estimate_effects()
    with pytest.raises(ec.InputError, match='Did you mean "warm"'):
        build_base({"a": ["x", "y"] * 3}, warm=np.arange(6.0)).estimate_effects("worm")


def test_limits(monkeypatch):
    rng = np.random.default_rng(0)
    base = build_base(name_levels(simulate_codes(rng, 60, 4)), y=rng.normal(size=60))
    monkeypatch.setattr("emocell.effects.estimation.MAX_PRODUCTS", 50)
    assert "from a sample of 50 products" in base.estimate_effects().to_text()
    monkeypatch.setattr("emocell.effects.design.MAX_PARAMETERS", 7)
    with pytest.raises(ec.InputError, match="limited to 7 parameters"):
        base.estimate_effects()
