"""A typed survey is never altered by inference, and a saved encoding decodes later batches as it did the first."""

import io
import json
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.data.ratings import split_survey
from emocell.io.survey.options import SurveyEncoding, SurveyOptions
from emocell.io.survey.reader import SurveySource, load_survey

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

AGREEMENT = [
    "Strongly disagree",
    "Disagree",
    "Somewhat disagree",
    "Neutral",
    "Somewhat agree",
    "Agree",
    "Strongly agree",
]
LIKERT = np.random.default_rng(0).integers(1, 8, 200)


def make_survey(**scales):
    """Build a survey in which 10 respondents rate 20 products."""
    return pl.DataFrame({"respondent": np.repeat(np.arange(10), 20), "id": np.tile(np.arange(1, 21), 10), **scales})


def round_trip_json(payload):
    return json.loads(json.dumps(payload, allow_nan=False))


def round_trip_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return pl.read_parquet(buffer.getvalue())


def load_batches(first_batch, second_batch, **keywords):
    """Load two batches as a base does, with the options and the encoding saved as JSON in between."""
    options = SurveyOptions.from_keywords(keywords)
    first = load_survey(first_batch, options)
    second = load_survey(
        second_batch,
        SurveyOptions.from_keywords(round_trip_json(options.to_keywords())),
        encoding=SurveyEncoding.from_json(round_trip_json(first.encoding.to_json())),
        prior=split_survey(first.frame, ["id"])[1].summarize(),
    )
    return first, second


def load_second_batch(first_batch, second_batch, **keywords):
    return load_batches(first_batch, second_batch, **keywords)[1].frame


@st.composite
def surveys_with_options(draw):
    """Draw a raw survey whose scales each use all their points in the first 100 rows, and reader options for it."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    names = draw(st.lists(st.sampled_from(["warm", "age", "time", "design", "a [b]"]), min_size=1, unique=True))
    points = draw(st.sampled_from([range(1, 8), range(-3, 4), range(1, 10, 2), range(0, 101, 10)]))
    code = draw(st.sampled_from([None, -999, 999]))
    scales = {name: [*points, *rng.choice([*points, code], 200 - len(points))] for name in names}
    optional = {
        "limits": st.just((points[0], points[-1])),
        "reverse": st.lists(st.sampled_from(names), max_size=2),
        "missing": st.just([-999, "skip"]),
        "blank": st.just(points[0]),
    }
    options = draw(st.fixed_dictionaries({"scales": st.just(names)}, optional=optional))
    if len(points) == 7 and draw(st.booleans()):
        answer_by_point = dict(zip(points, AGREEMENT, strict=True))
        scales = {name: [answer_by_point.get(value) for value in values] for name, values in scales.items()}
        options.pop("limits", None)
        options |= draw(st.sampled_from([{}, {"answers": AGREEMENT}]))
    return make_survey(**scales), options


@given(surveys_with_options(), st.integers(0, 9))
def test_reader_output_is_unchanged_when_passed_on(survey_with_options, dropped_respondent):
    table, options = survey_with_options
    survey = ec.read_survey(table, **options)
    subset = survey.filter(pl.col("respondent") != dropped_respondent)
    for expected in (survey, subset):
        for copy in (expected.clone(), pickle.loads(pickle.dumps(expected)), round_trip_parquet(expected)):
            assert_frame_equal(load_survey(copy).frame, expected, check_exact=True)


@given(surveys_with_options(), st.integers(100, 190))
def test_two_batches_equal_one_read(survey_with_options, first_row_count):
    table, options = survey_with_options
    first, second = load_batches(table[:first_row_count], table[first_row_count:], **options)
    assert_frame_equal(pl.concat([first.frame, second.frame]), ec.read_survey(table, **options), check_exact=True)


def test_base_stores_the_reader_output_and_decodes_later_batches_after_reopening(tmp_path):
    catalog = {"id": range(1, 21), "shape": ["round", "square"] * 10}
    table = make_survey(age=[AGREEMENT[value - 1] for value in LIKERT], heavy=[-9, *LIKERT[1:]])
    options = {"scales": ["age", "heavy"], "reverse": ["heavy"]}
    expected = get_state(ec.CaseBase(catalog, ec.read_survey(table, **options).clone())).cases.ratings

    ec.CaseBase(catalog, table[:198], survey_options=options).save(tmp_path / "base.emocell")
    base = ec.CaseBase.open(tmp_path / "base.emocell")
    base.retain(ratings=table[198:])
    base.refit()
    actual = get_state(base).cases.ratings

    assert actual.axes == expected.axes == ("age", "heavy")
    np.testing.assert_array_equal(actual.values, expected.values)
    np.testing.assert_array_equal(actual.values[1:], np.column_stack([LIKERT, 8 - LIKERT])[1:])


def test_reader_output_is_unchanged_in_a_parquet_file(tmp_path):
    raw = make_survey(age=LIKERT, liking=[1, 3, 5, 7, 9] * 40)
    expected = ec.read_survey(raw, scales=["age", "liking"], limits=(1, 9))
    expected.write_parquet(tmp_path / "survey.parquet")
    assert_frame_equal(load_survey(tmp_path / "survey.parquet").frame, expected)


@pytest.mark.parametrize(
    "table",
    [
        make_survey(warm=[-99, *LIKERT[1:]], age=LIKERT + 20),
        make_survey(warm=[-99, np.nan, *LIKERT[2:]] * np.ones(200)),
    ],
)
def test_untyped_frame_is_screened_like_a_file(table):
    actual = load_survey(table).frame
    assert actual.columns == ["respondent", "id", "warm"]
    assert actual["warm"][0] is None


@pytest.mark.parametrize(
    ("values", "expected_message", "keywords"),
    [
        (
            [99, *LIKERT[1:]],
            r'row 1: "duration" is 99.*missing=\[99\].*limits=',
            {"limits": (1, 99), "scales": ["warm", "duration"]},
        ),
        (np.repeat(np.arange(10) % 5, 20), '"duration" may describe.*scales=', {"scales": ["warm", "duration"]}),
        (np.arange(200) + 0.5, '"duration" may describe.*scales=', {"scales": ["warm", "duration"]}),
        ([1, None] * 100, "blank=0.*limits=", {"limits": (1, 7)}),
    ],
    ids=["missing code", "respondent attribute", "metadata", "checkbox"],
)
def test_ambiguous_typed_frame_raises_until_an_option_resolves_it(values, expected_message, keywords):
    table = make_survey(warm=LIKERT, duration=values).cast({"warm": pl.Float64, "duration": pl.Float64})
    with pytest.raises(ec.InputError, match=expected_message):
        load_survey(table)
    assert_frame_equal(load_survey(table, SurveyOptions.from_keywords(keywords)).frame, table)


def test_later_batch_uses_the_saved_answer_values():
    first_batch = make_survey(warm=[AGREEMENT[value - 1] for value in LIKERT])
    actual = load_second_batch(first_batch, {"id": [1, 2], "WARM": ["Agree", "Strongly agree"]})
    assert actual["warm"].to_list() == [6, 7]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_later_batch_uses_the_saved_options_and_reversal_bounds(dtype):
    second_batch = pl.DataFrame({"id": [1, 2], "warm": [0, 5], "heavy": [3, 4]}).cast({"warm": dtype, "heavy": dtype})
    actual = load_second_batch(make_survey(warm=LIKERT, heavy=LIKERT), second_batch, reverse="heavy", missing=[0])
    assert actual.rows() == [(1, None, 5), (2, 5, 4)]


@pytest.mark.parametrize("first_value", [9, 1], ids=["saved code", "new code"])
def test_later_batch_is_screened_against_the_earlier_ratings(first_value):
    actual = load_second_batch(make_survey(warm=[first_value, *LIKERT[1:]]), {"id": [1, 2], "warm": [9, 2]})
    assert actual["warm"].to_list() == [None, 2]


def test_value_within_the_earlier_range_is_not_a_missing_code():
    actual = load_second_batch(make_survey(warm=np.arange(200) % 101), {"id": [1, 2], "warm": [99, 2]})
    assert actual["warm"].to_list() == [99, 2]


def test_later_batch_keeps_the_saved_scales_and_exclusions():
    first_batch = make_survey(warm=LIKERT, shoes=np.repeat(np.arange(10) % 5, 20))
    constant_per_respondent = make_survey(warm=np.repeat(np.arange(10) % 5 + 1, 20), shoes=LIKERT, bold=LIKERT)
    assert load_second_batch(first_batch, constant_per_respondent).columns == ["respondent", "id", "warm", "bold"]


def test_later_batch_may_omit_columns_that_the_options_name():
    first_batch = make_survey(warm=LIKERT, heavy=LIKERT).rename({"id": "Stuhl"})
    keywords = {"product": "Stuhl", "scales": ["warm", "heavy"], "reverse": "heavy", "answers": {"heavy": AGREEMENT}}
    assert load_second_batch(first_batch, {"id": [1], "warm": [2]}, **keywords).rows() == [(1, 2)]


def test_later_batch_uses_the_saved_checkbox_and_multi_select_encoding():
    first_batch = {"id": list("aabb"), "dry": ["x", None] * 2, "look": ["calm", "bold", "calm, bold", "calm"]}
    actual = load_second_batch(first_batch, {"id": ["a"], "dry": [None], "look": ["Bold"]})
    assert actual.to_dicts() == [{"id": "a", "dry": 0, "bold": 1, "calm": 0}]


def test_later_batch_uses_the_saved_decimal_mark():
    actual = load_second_batch({"id": [1, 2], "warm": ["1,5", "2,25"]}, {"id": [1], "warm": ["1,250"]})
    assert actual["warm"].to_list() == [1.25]


@pytest.mark.parametrize(
    ("first_values", "keywords", "second_batch", "expected_message"),
    [
        (LIKERT, {}, {"warm": ["Agree", "Neutral"], "bold": [1, 2]}, '"warm" has "Agree", "Neutral".*answers='),
        (["Never", "Sometimes", "Often", "Always"] * 50, {}, {"warm": ["Never", "Agree"]}, '"Agree", which is not'),
        (LIKERT.clip(1, 5), {"reverse": "warm"}, {"warm": [1, 7]}, "row 2.*not between 1 and 5"),
        (LIKERT, {"limits": (1, 7)}, {"warm": [1, 8]}, "row 2.*not between 1 and 7"),
        (LIKERT, {"scales": "warm"}, {"wram": [1, 2]}, 'no scale "warm"'),
    ],
)
def test_uninterpretable_batch_raises(first_values, keywords, second_batch, expected_message):
    with pytest.raises(ec.InputError, match=expected_message):
        load_second_batch(make_survey(warm=first_values), {"id": [1, 2], **second_batch}, **keywords)


def test_source_options_override_the_saved_ones():
    source = SurveySource({"id": [1], "warm": ["hot"]}, SurveyOptions.from_keywords({"answers": ["cold", "hot"]}))
    assert load_second_batch(make_survey(warm=LIKERT), source, reverse="warm")["warm"].to_list() == [6]


def test_encoding_holds_no_product_id_and_drops_unselected_scales():
    cells = ["calm", "bold", "calm, bold", "calm"]
    table = {f"{product}[{name}]": cells for product in ("oak", "elm") for name in ("look", "feel")}
    encoding = load_survey(table | {"oak[why]": list("pqrs"), "elm[why]": list("tuvw")}).encoding
    assert list(encoding.scales) == ["bold", "calm", "feel [bold]", "feel [calm]"]
    assert "oak" not in json.dumps(encoding.to_json())
    assert "bold" not in json.dumps(encoding.select_scales(["calm"]).to_json())


@pytest.mark.parametrize("payload", [None, [], {"scales": {}}, SurveyEncoding().to_json() | {"scales": {"warm": {}}}])
def test_malformed_encoding_raises(payload):
    with pytest.raises(ValueError, match="invalid"):
        SurveyEncoding.from_json(payload)


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [({"revers": "a"}, 'Did you mean "reverse"'), (["reverse"], "must be a mapping"), ({"decimal": ";"}, "decimal")],
)
def test_invalid_survey_options_raise(keywords, expected_message):
    with pytest.raises(ec.InputError, match=expected_message):
        SurveyOptions.from_keywords(keywords)


@pytest.mark.parametrize("respondent_column", ["respondent", "Nr"])
def test_only_named_segments_are_kept_as_text(respondent_column):
    wide = {respondent_column: [7, 8], "Gender": ["f", "n/a"], "age": [30.0, 41.0], "income": [2, 3]}
    wide |= {"oak[warm]": [1, 2], "elm[warm]": [3, 4]}
    keywords = {"respondent": respondent_column, "segments": ["gender", "age"]}
    survey = ec.read_survey(wide, **keywords)
    assert survey.columns == ["respondent", "id", "gender", "age", "warm"]
    assert survey.rows()[:2] == [(7, "oak", "f", "30", 1), (8, "oak", None, "41", 2)]
    assert_frame_equal(load_survey(survey, SurveyOptions(segments=("gender", "age"))).frame, survey)
    assert load_second_batch(wide, {"id": ["oak"], "warm": [2]}, **keywords).rows() == [("oak", 2)]


def test_scales_mapping_renames_in_every_batch():
    first_batch = make_survey(Q1=LIKERT, Q2=LIKERT, warm=LIKERT)
    keywords = {"scales": {"Q2": "heavy", "q1": "warm"}, "reverse": "heavy"}
    first, second = load_batches(first_batch, {"id": [1], "Q2": [2], "warm": [3]}, **keywords)
    assert first.frame.columns == ["respondent", "id", "heavy", "warm"]
    assert second.frame.to_dicts() == [{"id": 1, "heavy": 6, "warm": 3}]
    with pytest.raises(ec.InputError, match="distinct name"):
        ec.read_survey(first_batch, scales={"Q1": "warm", "Q2": "warm"})
