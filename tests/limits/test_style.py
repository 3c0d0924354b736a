"""The limits of styles, stability and discovery, each just under and just over."""

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.style.contingency import MAX_TABLE_SIZE
from emocell.style.discovery import MAX_STYLES
from emocell.style.stability import MAX_BLOCK_TABLE_SIZE
from tests.limits.guard import assert_refused_quickly

NOVA = {"brand": "Nova"}
OTHER_BIN_COUNT = 4  # The 2 levels of `shape`, and a bin for the missing values of each feature.


def build_stratified_base(stratum_count, level_count):
    """Return a base whose `shape` determines the brand, and whose `code` has `level_count` unrelated levels."""
    index = pl.int_range(2 * max(stratum_count, level_count), eager=True)
    catalog = pl.DataFrame(
        {
            "brand": pl.Series(["Nova", "Orb"]).gather(index % 2),
            "shape": pl.Series(["slide", "bar"]).gather(index % 2),
            "code": index // 2 % level_count,
            "era": index // 2 % stratum_count,
        }
    )
    return ec.CaseBase(catalog, labels=["brand", "era"], kinds={"code": "category"}, group=())


@pytest.mark.slow
def test_strata_times_levels_at_the_limit_is_counted():
    base = build_stratified_base(100, MAX_TABLE_SIZE // 100 - OTHER_BIN_COUNT)
    (feature,) = base.style(where=NOVA, within="era").features
    assert (feature.feature, feature.level, feature.gap) == ("shape", "slide", 1)


def test_strata_times_levels_over_the_limit_is_refused():
    base = build_stratified_base(100, MAX_TABLE_SIZE // 100 - OTHER_BIN_COUNT + 1)
    assert_refused_quickly(lambda: base.style(where=NOVA, within="era"), 'levels of "code" is over the limit')


MAX_STABILITY_LEVELS = MAX_BLOCK_TABLE_SIZE // 100 - OTHER_BIN_COUNT


@pytest.mark.slow
def test_stability_at_the_limit_is_estimated():
    base = build_stratified_base(100, MAX_STABILITY_LEVELS)
    assert base.stability(base.style(where=NOVA, within="era"), samples=2).shares == {"shape": 1, "code": 0}


def test_stability_over_the_limit_is_refused():
    base = build_stratified_base(100, MAX_STABILITY_LEVELS + 1)
    style = base.style(where=NOVA, within="era")
    assert_refused_quickly(lambda: base.stability(style), 'such as "code"')


@pytest.fixture(scope="module")
def clustered_base():
    """A base of `MAX_STYLES` clusters of 20 identical cases."""
    clusters = pl.Series(np.arange(MAX_STYLES).repeat(20))
    names = [f"f{index}" for index in range(8)]
    return ec.CaseBase(dict.fromkeys(names, clusters), kinds=dict.fromkeys(names, "category"))


def test_style_count_at_the_limit_is_discovered(clustered_base):
    styles = clustered_base.discover(MAX_STYLES)
    assert [style.size for style in styles] == [20] * MAX_STYLES
    assert {style.average_case["f0"] for style in styles} == set(range(MAX_STYLES))


def test_style_count_over_the_limit_is_refused(clustered_base):
    assert_refused_quickly(lambda: clustered_base.discover(MAX_STYLES + 1), f"limit is {MAX_STYLES}")


def build_period_base(period_count):
    periods = [f"week {index}" for index in range(period_count) for _ in range(2)]
    catalog = {"brand": ["Nova", "Orb"] * period_count, "shape": ["slide", "bar"] * period_count, "period": periods}
    return ec.CaseBase(catalog, labels=["brand", "period"], group=())


def test_history_over_200_periods():
    base = build_period_base(200)
    assert len(base.history(base.style(where=NOVA), over="period").periods) == 200


def test_history_over_201_periods_is_refused():
    base = build_period_base(201)
    style = base.style(where=NOVA)
    assert_refused_quickly(lambda: base.history(style, over="period"), "201 values .* from 2 to 200")


def extract_many_styles(style_count):
    catalog = {"brand": np.arange(style_count), "shape": np.resize(["slide", "bar"], style_count)}
    return ec.CaseBase(catalog, labels="brand", group=()).extract_styles("brand", min_size=1)


@pytest.mark.slow
def test_similarity_of_5000_styles():
    assert extract_many_styles(5_000).similarities.shape == (5_000, 5_000)


def test_similarity_of_5001_styles_is_refused():
    assert_refused_quickly(extract_many_styles(5_001).compute_similarity, "limited to 5,000")
