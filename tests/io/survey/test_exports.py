"""Simulated exports in the formats of survey tools."""

import csv
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

import emocell as ec

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

PRODUCTS = ["Eiche", "Ulme"]
SCALES = ["warm", "high-end"]
PAIRS = [(product, scale) for product in PRODUCTS for scale in SCALES]
RATINGS = np.random.default_rng(0).integers(1, 8, (10, 4))
TIME = "2025-02-03 09:15:00"


@pytest.fixture
def write_rows(tmp_path):
    def write(header_rows, build_metadata, ratings=RATINGS, delimiter=","):
        body = [[*build_metadata(index), *row] for index, row in enumerate(ratings)]
        with (tmp_path / "export.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([*header_rows, *body])
        return tmp_path / "export.csv"

    return write


def assert_ratings(survey, products=PRODUCTS, scales=SCALES, ratings=RATINGS):
    assert survey.columns == ["respondent", "id", *scales]
    actual = np.hstack([survey.filter(id=product).drop("respondent", "id") for product in products])
    np.testing.assert_array_equal(actual, ratings)


def build_qualtrics_header(codes, texts, import_ids=None):
    return [
        ["StartDate", "Status", "ResponseId", *codes],
        ["開始日", "回答タイプ", "回答ID", *texts],
        [json.dumps({"ImportId": name}, separators=",:") for name in ["a", "b", "c", *(import_ids or codes)]],
    ]


def build_qualtrics_metadata(index):
    return [TIME, 0, f"R_{index}"]


MATRIX_CODES = ["Q1_1", "Q1_2", "Q2_1", "Q2_2"]
EXPORTS = {
    "Qualtrics": (
        build_qualtrics_header(MATRIX_CODES, [f"{product}の印象 - {scale}" for product, scale in PAIRS]),
        build_qualtrics_metadata,
    ),
    "Qualtrics loop over a matrix": (
        build_qualtrics_header(
            ["1_Q4_1", "1_Q4_2", "2_Q4_1", "2_Q4_2"], [f"Rate it - {product} - {scale}" for product, scale in PAIRS]
        ),
        build_qualtrics_metadata,
    ),
    "Qualtrics loop with named questions": (
        build_qualtrics_header(
            [f"{loop}_{scale}" for loop in (1, 2) for scale in SCALES],
            [f"{product} - Is it {scale}?" for product, scale in PAIRS],
            ["1_QID1", "1_QID2", "2_QID1", "2_QID2"],
        ),
        build_qualtrics_metadata,
    ),
    "legacy Qualtrics": (
        [
            ["V1", "V8", "V10", *MATRIX_CODES],
            ["ResponseID", "StartDate", "Finished", *(f"Look at {product}-{scale}" for product, scale in PAIRS)],
        ],
        lambda index: [f"R_{index}", TIME, 1],
    ),
    "SoSci Survey": (
        [
            ["CASE", "QUESTNNR", "MODE", "STARTED", "LASTDATA", "A101_01", "A101_02", "A102_01", "A102_02"],
            ["Nummer", "Fragebogen", "Modus", "Beginn", "Ende", *(f"{product}: {scale}" for product, scale in PAIRS)],
        ],
        lambda index: [120 + 3 * index, "base", "interview", TIME, TIME],
    ),
    "SurveyMonkey": (
        [
            ["Respondent ID", "Start Date", "Wie wirkt Eiche?", "", "Wie wirkt Ulme?", ""],
            ["", "", *SCALES, *SCALES],
        ],
        lambda index: [900 + index, TIME],
    ),
    "LimeSurvey code and text": (
        [
            [
                *("id. Antwort ID", "submitdate. Datum Abgeschickt", "lastpage. Letzte Seite"),
                *(f"G01Q0{n // 2}[SQ00{n % 2}]. Wie wirkt {pair[0]}? [{pair[1]}]" for n, pair in enumerate(PAIRS)),
            ]
        ],
        lambda index: [index + 1, TIME, 2],
    ),
    "Microsoft Forms": (
        [["Id", "Heure de début", "Heure de fin", *(f"Le {product} est-il {scale} ?" for product, scale in PAIRS)]],
        lambda index: [index + 1, TIME, TIME],
    ),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_export_gives_its_ratings(write_rows, tool):
    survey = ec.read_survey(write_rows(*EXPORTS[tool]), products=PRODUCTS)
    scales = [name.removeprefix("est-il ").removesuffix(" ?") for name in survey.columns[2:]]
    assert scales == SCALES
    assert_ratings(survey, scales=survey.columns[2:])


def test_surveymonkey_export_whose_first_row_is_mostly_empty(write_rows):
    header = [["Respondent ID", "Start Date", "How warm is it?", *[""] * 5], ["", "", *"abcdef"]]
    path = write_rows(header, lambda index: [index, TIME], np.tile(RATINGS[:, :2], 3))
    survey = ec.read_survey(path, products=list("abcdef"), scales={"How warm is it?": "warm"})
    assert_ratings(survey, products="ab", scales=["warm"], ratings=RATINGS[:, :2])


@pytest.mark.parametrize("question", ["デザイン{}は好きですか", "Note de 1 à 5 pour le modèle {}, svp"])
def test_response_counter_is_the_respondent_although_it_matches_the_catalog(write_rows, question):
    header = [["ID", "開始時刻", "完了時刻", *map(question.format, range(2, 6))]]
    survey = ec.read_survey(write_rows(header, lambda index: [index + 3, TIME, TIME]), products=range(1, 20))
    assert_ratings(survey, products=range(2, 6), scales=["rating"])
    assert survey["respondent"].min() == 3


def test_export_that_names_no_product_raises(write_rows):
    header = [["id", "submitdate", "lastpage", "warm", "bold", "calm", "new"]]
    with pytest.raises(ec.InputError, match=r"which product.*product="):
        ec.read_survey(write_rows(header, lambda index: [index + 1, None, 1]), products=range(1, 20))


def test_loop_number_is_not_a_product_id(write_rows):
    header = build_qualtrics_header(["1_Q1", "1_Q2", "2_Q1", "2_Q2"], SCALES * 2)
    with pytest.raises(ec.InputError, match="loop1"):
        ec.CaseBase({"id": [1, 2], "wood": PRODUCTS}, write_rows(header, build_qualtrics_metadata))


def test_numeric_status_and_display_order_of_qualtrics(write_rows):
    texts = [f"{product} - {scale}" for product, scale in PAIRS]
    header = build_qualtrics_header([*MATRIX_CODES, "Q1_DO_1", "Q2_DO_1"], [*texts, *texts[::2]])
    statuses = [0, 4, 16, 8, 17, 1, 0, 0, 0, 0]
    path = write_rows(header, lambda index: [TIME, statuses[index], index], np.c_[RATINGS, RATINGS[:, :2]])
    assert_ratings(ec.read_survey(path, products=PRODUCTS), ratings=np.delete(RATINGS, [3, 4, 5], axis=0))


def test_first_row_of_text_answers_is_not_a_header(write_rows):
    rows = [["Not at all", "Extremely"], *([2 + index % 5] * 2 for index in range(19))]
    path = write_rows([["id", "warm", "bold"]], lambda index: [f"p{index}"], rows)
    assert ec.read_survey(path).row(0) == ("p0", 1, 7)


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1,3", "2", "1,2", None, "-99"], ",", {"words [1]": [1, 0, 1, 0, None], "words [3]": [1, 0, 0, 0, None]}),
        (["1,2,10", "2", "10"], ";", {"words [10]": [1, 0, 1]}),
        (["1,3", "2", "1,2"], ";", {"words": [1.3, 2, 1.2]}),
        (["1,5", "2,5", "5"], ",", {"words": [1.5, 2.5, 5]}),
        (["1,3", "3,1", "2"], ",", {"words": [1.3, 3.1, 2]}),
    ],
)
def test_choice_codes_are_told_from_decimals(write_rows, cells, delimiter, expected):
    path = write_rows([["id", "words"]], lambda index: [f"p{index}"], [[cell] for cell in cells], delimiter)
    assert ec.read_survey(path)[list(expected)].to_dict(as_series=False) == expected


def test_spss_long_format_with_value_labels_and_missing_codes(tmp_path):
    cells = {"respondent": [1, 1, 2, 2], "stuhl": [1, 2, 1, 2], "sex": [1, 1, 2, 2], "warm": [1, 0, 8, 5]}
    cells |= {"bold": [11, 13, 12, 11], "dry": [1, None, 7, None]}
    labels = {
        "stuhl": {1: "Eiche", 2: "Ulme"},
        "sex": {1: "f", 2: "m"},
        "warm": {1: "kalt", 5: "warm", 8: "Don't know"},
    }
    labels["bold"] = {11: "1 - zart", 12: "2", 13: "3 - kühn"}
    missing_ranges = {"warm": [0], "dry": [{"lo": 6, "hi": 9}]}
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(pd.DataFrame(cells), path, variable_value_labels=labels, missing_ranges=missing_ranges)

    survey = ec.read_survey(path, products=PRODUCTS, segments="sex", blank=0)

    assert survey.rows() == [
        (1, "Eiche", "f", 1, 1, 1),
        (1, "Ulme", "f", None, 3, 0),
        (2, "Eiche", "m", None, 2, None),
        (2, "Ulme", "m", 5, 1, 0),
    ]


def test_spss_wide_format_is_named_by_its_variable_labels(tmp_path):
    path = tmp_path / "survey.sav"
    texts = [f"Wie wirkt {product}? - {scale}" for product, scale in PAIRS]
    pyreadstat.write_sav(pd.DataFrame(RATINGS, columns=MATRIX_CODES), path, column_labels=texts)
    assert_ratings(ec.read_survey(path, products=PRODUCTS))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ec.InputError, match=r"survey\.sav cannot be read"):
        ec.read_survey(path)


def test_zipped_export_gives_its_ratings(write_rows, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_rows(*EXPORTS["Qualtrics"]), "Chairs_February 3, 2025.csv")
    assert_ratings(ec.read_survey(tmp_path / "export.zip", products=PRODUCTS))


def test_workbook_export_equals_the_csv_export(write_rows, tmp_path):
    csv_path = write_rows(*EXPORTS["Qualtrics"])
    pl.read_csv(csv_path, has_header=False).write_excel(tmp_path / "export.xlsx", include_header=False)
    expected = ec.read_survey(csv_path, products=PRODUCTS)
    assert_frame_equal(ec.read_survey(tmp_path / "export.xlsx", products=PRODUCTS), expected)
