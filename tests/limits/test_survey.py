import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.io.survey.reader import load_survey
from tests.limits.guard import assert_refused_quickly

pytestmark = pytest.mark.filterwarnings("ignore:The features do not explain")


def make_row_per_rating_survey(scale_count):
    """Build a survey in which product p has rating (p + s) % 7 + 1 on scale s."""
    products = np.repeat(np.arange(3), scale_count)
    scales = np.tile(np.arange(scale_count), 3)
    return pl.DataFrame(
        {"id": products, "word": [f"w{scale}" for scale in scales], "rating": (products + scales) % 7 + 1}
    )


def test_500_scales_with_one_row_per_rating_are_read():
    actual = ec.read_survey(make_row_per_rating_survey(500))
    np.testing.assert_array_equal(actual.drop("id").to_numpy(), np.add.outer(np.arange(3), np.arange(500)) % 7 + 1)


def test_501_scales_with_one_row_per_rating_are_refused():
    table = make_row_per_rating_survey(501)
    assert_refused_quickly(lambda: ec.read_survey(table), "501 scales; the limit is 500")


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
def test_multi_select_question_has_at_most_100_choices():
    choices = [f"c{index}" for index in range(100)]
    survey = load_survey({"id": range(100), "look": [[choices[index - 1], choices[index]] for index in range(100)]})
    identity = np.eye(100)
    np.testing.assert_array_equal(survey.frame[choices].to_numpy(), identity + np.roll(identity, -1, axis=1))
    assert_refused_quickly(lambda: load_survey({"id": [1], "look": ["new"]}, encoding=survey.encoding), "limit is 100")


@pytest.mark.parametrize(("column", "limit"), [("warm", 1e100), ("respondent_weight", 1e30)])
def test_magnitude_limit_of_ratings_and_weights(column, limit):
    def build_base(value):
        ratings = {"id": [1, 2], "respondent_weight": [1.0, 1.0], "warm": [1.0, 2.0]} | {column: [value, 2.0]}
        return ec.CaseBase({"id": [1, 2], "wood": ["oak", "elm"]}, ratings)

    means = get_state(build_base(limit)).cases.ratings.means.values[:, 0]
    np.testing.assert_allclose(means, [limit if column == "warm" else 1, 2])
    assert_refused_quickly(lambda: build_base(limit * 1.01), "Row 1 of the ratings")
