import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.style.style import explain_no_features, has_enough_cases
from tests.catalogs import make_variant_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


@pytest.fixture(scope="module")
def brand_catalog():
    return make_variant_catalog()


@pytest.fixture(scope="module")
def brand_base(brand_catalog):
    return ec.CaseBase(brand_catalog, labels=["brand", "year"])


def get_feature_names(style):
    return [feature.feature for feature in style.features]


def test_every_selector_recovers_the_planted_style(study, rated_base):
    examples = study.catalog.filter(brand="Planted")["id"]
    for arguments in ({"where": {"brand": "Planted"}}, {"word": "valence"}, {"examples": examples}):
        assert rated_base.style(**arguments).average_case == study.style
    average_style = rated_base.style(where={"brand": "Planted"}, rule="average")
    assert set(get_feature_names(average_style)[:4]) == set(study.style)


@pytest.mark.parametrize("seed", range(10))
def test_planted_levels_rank_first_for_any_seed(seed):
    study = ec.datasets.simulate(seed=seed)
    style = ec.CaseBase(study.catalog, study.ratings, labels="brand").style(word="valence")
    assert {feature.feature: feature.level for feature in style.features[:4]} == study.style


def test_average_rule_is_the_default_without_a_selector():
    study = ec.datasets.simulate(share=1)
    style = ec.CaseBase(study.catalog, feature_ratings=study.feature_ratings, labels="brand").style()
    assert (style.rule, style.average_case) == ("average", study.style)
    assert style.membership(study.style) == 1
    assert style.membership({"B": "B1", "C": "C2", "D": "D1", "M": "M1"}) < 0.1


def test_happy_music_is_major_fast_and_high(data):
    base = ec.CaseBase(data / "music_cues/catalog.csv", data / "music_cues/ratings.csv")
    assert get_feature_names(base.style(word="Happy"))[:3] == ["mode", "tempo_nps", "register_midi"]
    assert base.style(word="very happy and not scary").average_case["mode"] == "major"
    assert base.style(word="low happy").average_case["mode"] == "minor"


def test_social_robots_have_a_mouth(data):
    base = ec.CaseBase(data / "robots/catalog.csv", data / "robots/ratings.csv", labels=["year", "country_of_origin"])
    strongest = base.style(word="social").features[0]
    assert (strongest.feature, strongest.level, round(strongest.gap, 2)) == ("mouth", 1, 0.32)


def test_nokia_has_stereo_fm_and_symbian_within_year(data):
    base = ec.CaseBase(data / "phones/catalog.csv", labels=["brand", "year"])
    style = base.style(where={"brand": "Nokia"}, within="year")
    assert [feature.level for feature in style.features[:2]] == ["stereo_fm", "symbian"]


def test_within_removes_a_confounded_feature(brand_base):
    assert get_feature_names(brand_base.style(where={"brand": "Nova"})) == ["shape", "era"]
    assert get_feature_names(brand_base.style(where={"brand": "Nova"}, within="year")) == ["shape"]


def test_stratified_proportions_and_gap_match_reference(brand_catalog):
    catalog = brand_catalog.with_columns(shape=pl.when(pl.col("colour") != "red").then("shape"))
    is_positive = pl.col("brand") == "Nova"
    has_level = pl.col("shape") == "slide"
    strata = (
        catalog.drop_nulls()
        .group_by("year")
        .agg(
            in_style=has_level.filter(is_positive).mean(),
            elsewhere=has_level.filter(~is_positive).mean(),
            weight=is_positive.sum() * (~is_positive).sum() / pl.len(),
        )
        .fill_null(0)
    )
    in_style = np.average(strata["in_style"], weights=strata["weight"])
    elsewhere = np.average(strata["elsewhere"], weights=strata["weight"])
    coverage = catalog.filter(is_positive)["shape"].is_not_null().mean()

    actual = ec.CaseBase(catalog, labels=["brand", "year"]).style(where={"brand": "Nova"}, within="year").features[0]
    expected = (in_style, elsewhere, (in_style - elsewhere) * coverage)
    assert (actual.in_style, actual.elsewhere, actual.gap) == pytest.approx(expected)


def test_numeric_level_is_a_range_that_contains_the_average_case():
    base = ec.CaseBase(make_variant_catalog(600), labels=["brand", "year"])
    style = base.style(where={"brand": "Orb"}, against={"brand": ["Pike", "Quill"]})
    assert get_feature_names(style) == ["height"]
    assert style.average_case["height"] in style.features[0].level
    assert style.features[0].level.low > 95


def test_secondary_levels_and_redundant_features_are_reported():
    logos = ["swoosh"] * 30 + ["stripes"] * 20 + ["none"] * 100
    catalog = {"sporty": [True] * 50 + [False] * 100, "logo": logos, "patch": [logo == "swoosh" for logo in logos]}
    first, second = ec.CaseBase(catalog).style(where={"sporty": True}).features
    assert (first.label, first.also, second.repeats) == ("logo: swoosh", ("stripes",), "logo")


def test_style_without_critical_features_prints_the_reason(study, rated_base):
    random_style = rated_base.style(examples=range(1, 78, 2))
    assert has_enough_cases(random_style)
    assert "No critical feature: no gap" in repr(random_style)

    small_style = ec.CaseBase(study.catalog[:9]).style(examples=[1, 2, 3])
    assert not has_enough_cases(small_style)
    assert explain_no_features(small_style) == "No critical feature: too few products to test."
    assert explain_no_features(small_style) in repr(small_style)


def test_feature_that_is_missing_in_all_compared_rows_has_no_candidate():
    catalog = pl.DataFrame({"brand": [*"aabbcc"], "shape": [None] * 4 + ["bar", "flip"]})
    style = ec.CaseBase(catalog, labels="brand").style(where={"brand": "a"}, against={"brand": "b"})
    assert style.candidates == ()
