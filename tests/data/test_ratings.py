import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.data.ratings import encode_feature_ratings, encode_ratings

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")

CATALOG = {"id": list("abc"), "body": ["bar", "flip", "bar"], "size": [1, 2, 3], "uses": [["x"], ["x", "y"], ["y"]]}
SURVEY = {"respondent": [1, 2, 1, 2], "id": list("ccaa"), "warm": [1, 3, 4, 8], "bold": [2, None, None, None]}


def build_ratings(survey=SURVEY, **options):
    return get_state(ec.CaseBase(CATALOG, survey, **options)).cases.ratings


def build_schema():
    return get_state(ec.CaseBase(CATALOG)).cases.schema


def test_means_counts_and_ranges():
    ratings = build_ratings(rater_effects=False)
    assert ratings.axes == ("warm", "bold")
    assert ratings.means.rows.tolist() == [0, 2]
    np.testing.assert_array_equal(ratings.means.values, [[6, np.nan], [2, 2]])
    assert ratings.means.counts.tolist() == [[2, 0], [2, 1]]
    assert ratings.means.noise_variance.tolist() == [5, 0]  # The mean of the variances 8 and 2; "bold" has one rating.
    assert ratings.summarize() == {"warm": (4, 1, 8), "bold": (1, 2, 2)}


def test_axes_select_the_scales():
    assert build_ratings(axes="Bold").axes == ("bold",)


@pytest.mark.parametrize("factor", [1.0, 1e-20, 1e20])
def test_means_are_invariant_to_scaling_the_weights(factor):
    means = build_ratings({**SURVEY, "respondent_weight": np.array([3, 1, 1, 0]) * factor}).means
    np.testing.assert_allclose(means.values[:, 0], [4, 1.5])
    np.testing.assert_allclose(means.counts[:, 0], [1, 1.6])
    assert means.noise_variance[0] == pytest.approx(2)


def test_respondent_attribute_is_not_stored():
    survey = {"respondent": [1, 1, 1, 2, 2, 2], "id": list("abcabc"), "years": [31] * 3 + [45] * 3}
    with pytest.warns(ec.InputWarning, match="years"):
        assert build_ratings({**survey, "warm": [1, 2, 3, 2, 3, 4]}).axes == ("warm",)


def test_encoding_does_not_screen_columns_or_values():
    survey = pl.DataFrame({"id": list("cab"), "duration": [1.0, -99.0, 2.0]})
    ratings = encode_ratings(survey, pl.DataFrame({"id": list("abc")}))
    assert ratings.axes == ("duration",)
    assert ratings.rows.tolist() == [2, 0, 1]
    assert ratings.values[:, 0].tolist() == [1, -99, 2]


def test_feature_ratings_cover_categories_numbers_and_tags():
    survey = pl.DataFrame(
        {"feature": ["Body", "body", "size", "uses"], "level": ["FLIP", "flip", "2", "y"], "warm": [1.0, 3.0, 5.0, 7.0]}
    )
    schema, feature_ratings = encode_feature_ratings(survey, build_schema())
    features_and_values = [(schema.features[index], value) for index, value in feature_ratings.levels]
    actual_levels = [(feature.column, schema.decode_level(feature, value)) for feature, value in features_and_values]
    assert actual_levels == [("body", "flip"), ("size", 2), ("uses", "y")]
    assert feature_ratings.ratings.means.values[:, 0].tolist() == [2, 5, 7]


def test_rated_level_that_no_product_has_is_added_with_a_warning():
    survey = pl.DataFrame({"feature": ["body"], "level": ["slide"], "warm": [1.0]})
    with pytest.warns(ec.InputWarning, match='"slide"'):
        schema, _ = encode_feature_ratings(survey, build_schema())
    assert schema.columns["body"].levels == ("bar", "flip", "slide")
