import warnings

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.io.survey.reader import load_survey

PRODUCTS = ["oak_1", "elm", "red fir"]
SCALES = ["warm", "high_grade"]
AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def simulate_survey(respondent_count=12):
    rng = np.random.default_rng(0)
    keys = {"respondent": np.tile(np.arange(1, respondent_count + 1), 3), "id": np.repeat(PRODUCTS, respondent_count)}
    return pl.DataFrame(keys | {scale: rng.integers(1, 6, 3 * respondent_count).astype(float) for scale in SCALES})


LONG = simulate_survey()


def to_wide(header_format, survey=LONG):
    return pl.DataFrame(
        {
            header_format.format(product=product, scale=scale): survey.filter(id=product)[scale]
            for product in PRODUCTS
            for scale in SCALES
        }
    )


WIDE = to_wide("{product}[{scale}]")


def to_text_answers(frame, answers=AGREEMENT):
    return frame.with_columns(pl.col(pl.Float64).replace_strict(range(1, 6), answers))


def read_with_warnings(table, **options):
    """Return the survey and the text of its warnings, after checking that passing it on leaves it unchanged."""
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        survey = ec.read_survey(table, **options)
    assert_frame_equal(load_survey(survey.clone()).frame, survey, check_dtypes=False)
    return survey, "\n".join(str(warning.message) for warning in caught_warnings)


def read_quietly(table, **options):
    return read_with_warnings(table, **options)[0]


def assert_same_ratings(actual, expected=LONG):
    assert_frame_equal(actual, expected, check_row_order=False, check_column_order=False, check_dtypes=False)


@pytest.mark.parametrize("products", [None, PRODUCTS])
@pytest.mark.parametrize(
    "table",
    [
        LONG,
        LONG.to_pandas().convert_dtypes().iloc[:, ::-1],
        LONG.cast(pl.String).rename({"id": "Product", "respondent": "Participant ID"}),
        LONG.unpivot(index=["respondent", "id"], variable_name="word", value_name="rating"),
        LONG.rename({scale: f"Rate it [{scale}]" for scale in SCALES}),
        WIDE,
        WIDE.with_row_index("id", 1),
        to_wide("How {scale} is the {product}?"),
        to_wide("{product}_{scale}").with_row_index("respondent", 1),
        LONG.with_columns(pl.col("warm").replace_strict(range(1, 6), ["1 - not at all", "2", "3", "4", "Very (5)"])),
    ],
)
def test_each_layout_converts_to_long_format_without_warnings(table, products):
    actual, messages = read_with_warnings(table, products=products)
    assert_same_ratings(actual)
    assert not messages


@pytest.mark.parametrize(
    "header_format",
    [
        "{scale}_{product}",
        "{scale} [{product}]",
        "{product} - {scale}",
        "{product}.{scale}",
        "How does the {product} look? [{scale}]",
    ],
)
def test_catalog_ids_disambiguate_wide_headers(header_format):
    assert_same_ratings(read_quietly(to_wide(header_format), products=PRODUCTS))


@pytest.mark.parametrize("products", [None, PRODUCTS])
def test_one_column_per_product(products):
    one_scale = LONG.pivot("id", index="respondent", values="warm")
    assert_same_ratings(read_quietly(one_scale, scales="warm", products=products), LONG.drop("high_grade"))
    row_per_scale = LONG.unpivot(index=["respondent", "id"], variable_name="word")
    assert_same_ratings(read_quietly(row_per_scale.pivot("id", index=["respondent", "word"]), products=products))


@pytest.mark.parametrize(("partition_column", "products"), [("id", None), ("id", PRODUCTS), ("respondent", None)])
def test_one_file_per_product_or_respondent(tmp_path, partition_column, products):
    for (name,), partition in LONG.group_by(partition_column):
        partition.drop(partition_column).write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "~$elm.xlsx").touch()
    for source in (tmp_path, list(tmp_path.glob("*.csv"))):
        actual, messages = read_with_warnings(source, products=products)
        assert_same_ratings(actual)
        assert not messages


def test_two_row_header_with_products_above_scales(tmp_path):
    body = WIDE.with_row_index("respondent", 1).write_csv(include_header=False)
    path = tmp_path / "survey.csv"
    path.write_text(",oak_1,,elm,,red fir,\nrespondent" + ",warm,high_grade" * 3 + "\n" + body)
    assert_same_ratings(read_quietly(path))


def test_table_of_means_is_not_read_as_wide_format():
    means = pl.DataFrame(
        {"id": [1, 2], **dict.fromkeys(["look_new", "look_warm", "feel_new", "feel_warm"], (1.5, 2.5))}
    )
    assert_frame_equal(read_quietly(means), means)


def test_numbered_scales_are_not_read_as_numbered_products():
    means = pl.DataFrame({"id": range(1, 9), "q_1": range(8), "q_2": range(8)})
    assert_same_ratings(read_quietly(means, products=range(1, 9)), means)


@pytest.mark.parametrize("dtype", [int, float])
def test_response_numbers_are_not_read_as_product_ids(dtype):
    ratings = np.array([1, 2, 4, 5] * 10, dtype)
    table = {"id": range(1, 41), **{f"{product}[{scale}]": ratings for product in (3, 7) for scale in SCALES}}
    actual = load_survey(table, key_columns=["id"], catalog_ids=pl.Series(range(1, 200))).frame
    assert actual.columns == ["respondent", "id", *SCALES]
    assert set(actual["id"]) == {3, 7}


def test_table_of_means_with_one_column_per_product():
    means = {"": ["warm", "bold"], "oak": [1.5, 2.5], "elm": [3.5, 4.5]}
    assert read_quietly(means, products=["oak", "elm"]).rows() == [("oak", 1.5, 2.5), ("elm", 3.5, 4.5)]


def test_ids_in_merged_cells_are_forward_filled():
    actual, messages = read_with_warnings(LONG.with_columns(id=pl.when(pl.col("id").is_first_distinct()).then("id")))
    assert_same_ratings(actual)
    assert "forward-filled" in messages


def test_qualtrics_spam_rows_are_dropped():
    table = pl.concat([LONG.with_columns(Status=pl.lit("IP Address")), LONG[:1].with_columns(Status=pl.lit("Spam"))])
    actual, messages = read_with_warnings(table)
    assert_same_ratings(actual)
    assert "row 37" in messages


def test_product_column_is_found_by_the_catalog_id_name_or_values():
    assert_same_ratings(load_survey(LONG.rename({"id": "Robot"}), key_columns=["robot"]).frame)
    assert_same_ratings(read_quietly(LONG.rename({"id": "x"}), products=PRODUCTS))
    with pytest.raises(ec.InputError, match="which product"):
        ec.read_survey(LONG.drop("id"), products=PRODUCTS)


@pytest.mark.parametrize("ratings", [[1, 2], [1.0, 2.0]])
def test_composite_keys_keep_their_names_and_text(ratings):
    table = pl.DataFrame({"feature": ["body", "size"], "level": ["None", "7"], "warm": ratings})
    assert_same_ratings(load_survey(table, key_columns=["feature", "level"]).frame, table)


def test_qualtrics_matrix_export(tmp_path):
    export_tags = ["StartDate", "Progress", "Duration (in seconds)", "Q1_1", "Q1_2", "Q2_1", "Q2_2", "Q3_1", "Q3_2"]
    questions = [f"Please rate the {product} - {scale}" for product in PRODUCTS for scale in SCALES]
    header_rows = [export_tags, ["Start Date", *export_tags[1:3], *questions], ['"{""ImportId"":""x""}"'] * 9]
    rows = [["2024-03-01 10:00", "100", str(index + 3), *row] for index, row in enumerate(to_text_answers(WIDE).rows())]
    path = tmp_path / "survey.csv"
    path.write_text("\n".join(map(",".join, [*header_rows, *rows])))
    actual, messages = read_with_warnings(path, products=PRODUCTS)
    assert_same_ratings(actual)
    assert '"Duration (in seconds)"' in messages


def test_google_forms_export_with_an_embedded_attention_check():
    table = to_text_answers(to_wide("{product} [{scale}]")).with_columns(
        Timestamp=pl.lit("2024/03/01 1:00:00 PM GMT+1"), **{"elm [strongAgree]": pl.lit("Agree"), "Your age": 30}
    )
    actual, messages = read_with_warnings(table)
    assert_same_ratings(actual)
    for expected_text in ('"Timestamp"', '"strongAgree"', '"Your age"', "strongly disagree = 1"):
        assert expected_text in messages


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("shoe size", pl.col("respondent") % 5),
        ("duration", pl.int_range(36) % 7),
        ("t", pl.int_range(36) * 37 + 1_700_000_000),
        ("attention_check", pl.int_range(36) % 2),
        ("Please select 3", pl.int_range(36) % 4),
        ("when", pl.date(2024, 1, 1)),
        ("why", "because " + pl.int_range(36).cast(pl.String)),
    ],
)
def test_non_scale_column_is_dropped_and_reported(name, values):
    actual, messages = read_with_warnings(LONG.with_columns(values.alias(name)))
    assert_same_ratings(actual)
    assert f'not read as scales: "{name}"' in messages


@pytest.mark.parametrize(
    "name", ["timeless", "dated", "attention_catching", "status", "design", "finished", "trap-like", "user friendly"]
)
def test_scale_whose_name_resembles_metadata_is_kept(name):
    assert name in read_quietly(LONG.rename({"warm": name})).columns


def test_scales_option_keeps_a_scale_named_like_metadata():
    assert read_quietly(LONG.rename({"warm": "count"}), scales=["COUNT"]).columns == ["respondent", "id", "count"]


@pytest.mark.parametrize("ratings", [[0, 1, 1], [1, 4, 7], [1.5, 2.25, 3.0]])
@pytest.mark.parametrize("products", [None, [0, 1, 2]])
def test_scale_named_design_is_not_the_product_column(ratings, products):
    table = pl.DataFrame({"respondent": np.repeat([1, 2, 3], 3), "id": [0, 1, 2] * 3, "design": ratings * 3})
    for expected in (table, table.drop("respondent")):
        assert_same_ratings(read_quietly(expected, products=products), expected)


def test_column_with_large_values_is_kept_and_reported():
    table = LONG.with_columns(worth=pl.int_range(36) * 37.0 + 5)
    actual, messages = read_with_warnings(table)
    assert_same_ratings(actual, table)
    assert '"worth" is read as a scale, although' in messages


@pytest.mark.parametrize("respondent_count", [2, 12])
def test_constant_scale_is_kept_and_reported(respondent_count):
    table = simulate_survey(respondent_count).with_columns(dull=3.0)
    actual, messages = read_with_warnings(table)
    assert_same_ratings(actual, table)
    assert 'same answer to "dull"' in messages


def test_nearly_constant_scale_is_reported():
    _, messages = read_with_warnings(LONG.with_columns(q9=pl.Series([2] + [3] * 35)))
    assert 'same answer to "q9"' in messages


def test_unparsable_column_of_one_product_raises():
    with pytest.raises(ec.InputError, match=r'"elm\[warm\]" has "lau"'):
        ec.read_survey(WIDE.with_columns(**{"elm[warm]": pl.lit("lau")}), scales=SCALES)


def test_comment_columns_are_dropped_even_if_one_parses_as_a_checkbox():
    comments = {f"{product}[why]": pl.lit(text) for product, text in zip(PRODUCTS, ["no", "dull", "odd"], strict=True)}
    assert_same_ratings(read_quietly(WIDE.with_columns(**comments)))


def test_respondent_numbers_are_normalized():
    table = {"respondent": ["1", "1.0", "2e+00", "n/a"], "id": list("abab"), "warm": [1, 2, 3, 4]}
    assert read_quietly(table)["respondent"].to_list() == [1, 1, 2, None]


@pytest.mark.parametrize("code", [-9, -99, -1, 9, 55, 99, 999, -999])
def test_missing_code_becomes_null(code):
    with_code, expected = (LONG.with_columns(LONG["warm"].clone().scatter([3, 20], value)) for value in (code, None))
    for table in (with_code, to_wide("{product}[{scale}]", with_code), with_code.cast(pl.String)):
        actual, messages = read_with_warnings(table)
        assert_same_ratings(actual, expected)
        assert f"{code} is off the scale" in messages
    actual, messages = read_with_warnings(with_code, missing=[code])
    assert_same_ratings(actual, expected)
    assert not messages
    assert_same_ratings(read_quietly(with_code, limits=(-999, 999)), with_code)


@pytest.mark.parametrize(
    ("ratings", "expected"), [([1, -9, 7], [1, None, 7]), ([-3, -9, 3], [-3, None, 3]), ([5, 99, 20], [5, 99, 20])]
)
def test_missing_codes_in_a_small_sample(ratings, expected):
    assert read_quietly({"id": ["a", "b", "c"], "warm": ratings})["warm"].to_list() == expected


def test_missing_code_on_one_scale_can_be_a_rating_on_another():
    table = {"id": range(20), "warm": [-9, *(index % 7 + 1 for index in range(19))], "slider": range(-49, 51, 5)}
    assert read_quietly(table).null_count().row(0) == (0, 1, 0)


def test_nine_is_a_rating_on_a_scale_of_odd_numbers():
    table = pl.DataFrame({"id": range(200), "liking": [1.0, 3.0, 5.0, 7.0, 9.0] * 40})
    assert_frame_equal(read_quietly(table), table)


def test_respondent_attribute_is_dropped_in_a_small_sample():
    table = {"respondent": [1, 1, 2, 2], "id": ["a", "b"] * 2, "Alter": [30, 30, 41, 41], "warm": [1, 2, 3, 4]}
    assert read_quietly(table).columns == ["respondent", "id", "warm"]


@pytest.mark.parametrize(("low", "high"), [(-10, 10), (0, 100), (1, 9), (-3, 3), (-100, 100), (0, 10), (-1, 1)])
def test_ratings_on_a_wide_range_are_not_missing_codes(low, high):
    rng = np.random.default_rng(1)
    for row_count in (8, 40, 400):
        ratings = {scale: rng.integers(low, high + 1, row_count).astype(float) for scale in SCALES}
        table = pl.DataFrame({"id": np.arange(row_count), **ratings})
        assert_frame_equal(read_quietly(table), table)


def test_answers_option_sets_values_and_reversal_bounds():
    german = ["gar nicht", "kaum", "mittel", "ziemlich", "sehr"]
    with pytest.raises(ec.InputError, match="answers="):
        ec.read_survey(to_text_answers(LONG, german))
    for answers in (german, ec.LinguisticScale(german), dict.fromkeys(SCALES, german)):
        actual, messages = read_with_warnings(to_text_answers(LONG, german), answers=answers, reverse="warm")
        assert_same_ratings(actual, LONG.with_columns(warm=6 - pl.col("warm")))
        assert not messages


def test_reversal_bounds_come_from_limits_or_the_other_scales():
    assert read_quietly(LONG, reverse=["warm"], limits=(1, 7))["warm"].equals(8 - LONG["warm"])
    actual, messages = read_with_warnings(LONG.with_columns(pl.col("warm").clip(2, 3)), reverse=["warm"])
    assert actual["warm"].equals(6 - LONG["warm"].clip(2, 3))
    assert "from 1 to 5" in messages


def test_all_columns_of_a_scale_share_one_linguistic_scale():
    table = {"a[quality]": ["Poor", "Fair", "Good", "Very good"] * 5, "b[quality]": ["Poor", "Excellent"] * 10}
    actual = read_quietly(table)
    assert set(actual.filter(id="a")["quality"]) == {1, 2, 3, 4}
    assert set(actual.filter(id="b")["quality"]) == {1, 5}


@pytest.mark.parametrize(
    ("cell", "options", "expected_message"),
    [
        ("Agere", {}, r'survey.csv, line 3: "warm" is "Agere".*Did you mean "agree"'),
        ("inf", {}, 'line 3: "warm" is infinite'),
        ("6", {"limits": (1, 5)}, "line 3.*not between 1 and 5"),
        ("Agree", {"scales": ["wram"]}, 'Did you mean "warm"'),
        ("Agree", {"reverse": ["wram"]}, 'Did you mean "warm"'),
        ("Agree", {"product": "di"}, "no column"),
        ("Agree", {"limits": 7}, "limits must be"),
        ("Agree", {"blank": "zero"}, "blank must be"),
    ],
)
def test_error_names_the_location_and_cause(tmp_path, cell, options, expected_message):
    table = to_text_answers(LONG)
    table.with_columns(table["warm"].scatter(1, cell)).write_csv(tmp_path / "survey.csv")
    with pytest.raises(ec.InputError, match=expected_message):
        read_quietly(tmp_path / "survey.csv", **options)


def test_declined_answers_and_rows_without_id_are_reported():
    actual, messages = read_with_warnings({"id": ["a", "b", None, "c"], "warm": ["1", "Don't know", "3", "4"]})
    assert actual.rows() == [("a", 1), ("b", None), ("c", 4)]
    assert "row 3: " in messages
    assert 'row 2: "warm" is "Don\'t know"' in messages


@pytest.mark.parametrize(
    "columns",
    [
        {"dry": ["x", None, "X", "x"], "soft": [None, "x", "x", None]},
        {"dry": [1, None, 1, 1], "soft": [None, 1, 1, None]},
        {"dry": ["Yes", "No", "Yes", "Yes"], "soft": [False, True, True, False]},
        {"dry": ["Dry", None, "Dry", "Dry"], "soft": [None, "Soft", "Soft", None]},
        {"Which apply?": ["dry", "soft", "dry;soft", "dry"]},
        {"words": [["dry"], ["soft"], ["dry", "soft"], ["dry"]]},
    ],
)
def test_checkboxes_become_indicators(columns):
    actual = read_quietly({"id": ["a", "a", "b", "b"], **columns})
    assert actual.drop("id").to_dict(as_series=False) == {"dry": [1, 0, 1, 1], "soft": [0, 1, 1, 0]}


def test_multi_select_with_one_column_per_product():
    actual = read_quietly({"rye": ["dry, soft", "dry"], "wheat": ["soft", None]}, products=["rye", "wheat"])
    assert actual.rows() == [(1, "rye", 1, 1), (2, "rye", 1, 0), (1, "wheat", 0, 1), (2, "wheat", 0, 0)]


def test_multi_select_questions_may_share_a_choice():
    cells = ["calm, bold", "calm", "bold", "bold, calm"]
    actual = read_quietly({"respondent": [1, 2, 3, 4], "id": list("aabb"), "look": cells, "feel": cells[::-1]})
    assert actual["calm"].to_list() == [1, 1, 0, 1]
    assert actual["feel [calm]"].to_list() == [1, 0, 1, 1]


def test_multi_select_cells_with_one_row_per_rating_raise():
    table = {"id": list("aabb"), "word": ["look", "feel"] * 2, "answer": ["p, q", "p", "q", "q, p"]}
    with pytest.raises(ec.InputError, match="lacks ratings"):
        read_quietly(table)


def test_empty_column_of_a_wide_survey_is_not_a_product():
    assert read_quietly({"a[warm]": [None, None], "b[warm]": [1, 2]}).rows() == [(1, "b", 1), (2, "b", 2)]


def test_blank_option_fills_empty_cells():
    assert read_quietly({"id": ["a", "b"], "warm": [3, None]}, blank=0)["warm"].to_list() == [3, 0]


def test_weights_and_text_ids_are_preserved():
    table = pl.DataFrame(
        {"respondent": ["a", "b"], "id": ["007", "NA"], "respondent_weight": [0.5, 2.0], "warm": [1.0, 2.0]}
    )
    assert_frame_equal(read_quietly(table), table)


@pytest.mark.parametrize(
    ("file_name", "options"), [("qualtrics{}.csv", {"scales": "arousal"}), ("limesurvey{}.csv.gz", {})]
)
def test_real_export_equals_its_long_format_reference(data, file_name, options):
    actual = read_quietly(data / "exports" / file_name.format(""), **options)
    assert_same_ratings(actual, pl.read_csv(data / "exports" / file_name.format("_tidy")))


@pytest.mark.parametrize("dataset", ["robots", "animals", "rye_bread", "vibviz", "music_cues", "beer_cans"])
def test_real_long_format_survey_is_unchanged(data, dataset):
    path = data / dataset / "ratings.csv"
    actual, messages = read_with_warnings(path)
    assert_frame_equal(actual, pl.read_csv(path, infer_schema_length=None), check_dtypes=False, check_exact=True)
    assert not messages
