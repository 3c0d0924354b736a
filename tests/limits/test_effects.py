"""The limits of `estimate_effects`, each just under and just over."""

import numpy as np
import polars as pl
import pytest

import emocell as ec
from tests.limits.guard import assert_refused_quickly

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")


def build_base_with_levels(level_counts):
    """Return a rated base with one category for each entry of `level_counts`."""
    rng = np.random.default_rng(0)
    ids = np.arange(202)
    features = {f"f{index}": rng.permutation(ids % count) for index, count in enumerate(level_counts)}
    ratings = {"id": ids, "warm": rng.normal(4, 1, len(ids))}
    return ec.CaseBase({"id": ids, **features}, ratings, kinds=dict.fromkeys(features, "category"), group=())


def test_a_feature_with_over_100_levels_is_omitted():
    effects = build_base_with_levels([100, 101]).estimate_effects().scales["warm"]
    assert (list(effects.features), effects.omitted) == (["f0"], {"f1": "over 100 levels"})


def test_1000_parameters_are_estimated():
    assert len(build_base_with_levels([51] * 20).estimate_effects().to_polars()) == 51 * 20


def test_1001_parameters_are_refused():
    assert_refused_quickly(build_base_with_levels([51] * 20 + [2]).estimate_effects, "limited to 1,000 parameters")


def build_segmented_base(segment_count):
    catalog = pl.DataFrame({"id": range(8), "shape": ["round", "square"] * 4})
    respondents = pl.select(respondent=pl.int_range(3 * segment_count)).with_columns(team=pl.col("respondent") // 3)
    survey = respondents.join(catalog[["id"]], how="cross")
    survey = survey.with_columns(warm=np.random.default_rng(0).integers(1, 8, len(survey)))
    return ec.CaseBase(catalog, survey, segments="team")


def test_12_segments_are_compared():
    assert len(build_segmented_base(12).estimate_effects(by="team").segments) == 12


def test_13_segments_are_refused():
    base = build_segmented_base(13)
    assert_refused_quickly(lambda: base.estimate_effects(by="team"), "must have 2 to 12 values")
