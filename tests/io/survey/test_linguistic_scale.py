import pickle

import pytest

import emocell as ec
from emocell.io.survey.linguistic_scale import find_standard_scales


def test_values_default_to_consecutive_integers():
    assert ec.LinguisticScale(["low", "mid", "high"]).values == (1, 2, 3)


def test_lookup_ignores_case_spacing_and_trailing_period():
    assert ec.LinguisticScale(["low", "mid", "high"], [-1, 0, 5])(" HIGH. ") == 5


def test_equality_survives_pickling():
    scale = ec.LinguisticScale(["low", "mid", "high"], [-1, 0, 5])
    assert pickle.loads(pickle.dumps(scale)) == scale == ec.LinguisticScale({"low": -1, "mid": 0, "high": 5})


def test_unknown_answer_raises_with_a_suggestion():
    with pytest.raises(ec.InputError, match='Did you mean "very high"'):
        ec.LinguisticScale(["low", "very high"])("vrey high")


@pytest.mark.parametrize(
    "arguments", [("low",), ([],), ({"a", "b"},), (["a", "A"],), (["a", "b"], [1]), (["a"], [float("nan")]), (3,)]
)
def test_invalid_arguments_raise(arguments):
    with pytest.raises(ec.InputError):
        ec.LinguisticScale(*arguments)


def infer_values(answer_list):
    """Return the values that `read_survey` infers for the comma-separated answers in `answer_list`."""
    answers = answer_list.split(", ")
    with pytest.warns(ec.InputWarning, match="text answers are read as"):
        survey = ec.read_survey({"id": range(10 * len(answers)), "warm": answers * 10})
    return survey["warm"][: len(answers)].to_list()


@pytest.mark.parametrize(
    "answer_list",
    [
        "Strongly disagree, Disagree, Somewhat disagree, Neither, Somewhat agree, Agree, Strongly agree",
        "Very relaxed, Slightly relaxed, Neutral, Slightly excited, Very excited",
        "Very unpleasant, Unpleasant, Neutral, Pleasant, Very pleasant",
        "Not at all, Slightly, Moderately, Very, Extremely",
        "Never, Rarely, Sometimes, Often, Always",
        "Very low, Low, Medium, High, Very high",
        "Poor, Fair, Good, Very good, Excellent",
    ],
)
def test_standard_answers_are_numbered_in_order(answer_list):
    assert infer_values(answer_list) == list(range(1, answer_list.count(",") + 2))


@pytest.mark.parametrize(
    ("answer_list", "expected"),
    [
        ("Strongly disagree, Disagree, Agree, Strongly agree", [1, 2, 4, 5]),
        ("Disagree, Neutral, Agree, Strongly agree", [2, 3, 4, 5]),
        ("Never, Sometimes, Always", [1, 3, 5]),
        ("Not at all elegant, A little elegant, Very elegant", [1, 2, 4]),
        (
            "Dislike extremely, Dislike very much, Neither like nor dislike, Like very much, Like extremely",
            [1, 2, 4, 6, 7],
        ),
    ],
)
def test_unobserved_points_keep_their_values(answer_list, expected):
    assert infer_values(answer_list) == expected


def test_small_ambiguous_sample_raises():
    with pytest.raises(ec.InputError, match="more than one standard scale"):
        ec.read_survey({"id": [1, 2], "warm": ["Agree", "Strongly agree"]})


def test_antonyms_of_unknown_polarity_match_no_scale():
    assert find_standard_scales(["very modern", "modern", "classic", "very classic"]) == []
