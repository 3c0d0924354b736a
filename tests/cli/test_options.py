"""The options that say how files are read."""

from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from emocell.datasets import simulate
from tests.cli.runner import run_as_json, run_cli

STUDY = simulate(features=5, raters=4)
CATALOG = STUDY.catalog.with_columns(id=pl.format("P{}", "id"))
RATINGS = STUDY.ratings.with_columns(id=pl.format("P{}", "id"))


@pytest.fixture(autouse=True)
def _write_study():
    CATALOG.write_csv("catalog.csv")
    RATINGS.write_csv("survey.csv")


def get_valence_gaps(arguments):
    features = run_as_json(f"style {arguments} --word valence")["features"]
    assert features
    return {(feature["feature"], feature["level"]): round(feature["gap"], 6) for feature in features}


def test_catalog_and_survey_have_separate_sheets():
    with xlsxwriter.Workbook("study.xlsx") as workbook:
        for title, table in {"Old": CATALOG[:9], "Products": CATALOG, "Answers": RATINGS}.items():
            table.write_excel(workbook, title)
    expected = get_valence_gaps("catalog.csv --ratings survey.csv")
    assert get_valence_gaps("study.xlsx --ratings survey.csv --sheet Products") == expected
    assert get_valence_gaps("catalog.csv --ratings study.xlsx --sheet 3") == expected
    assert get_valence_gaps("study.xlsx --ratings study.xlsx --sheet Products --sheet Answers") == expected
    assert get_valence_gaps("study.xlsx --ratings study.xlsx --sheet Products --survey-sheet Answers") == expected
    RATINGS.write_excel("survey.xlsx")
    assert get_valence_gaps("study.xlsx --ratings survey.xlsx --sheet Products") == expected


def test_wide_survey_with_options_is_split_by_the_catalog_ids():
    RATINGS.pivot("id", index="respondent", values=["valence", "arousal"]).write_csv("wide.csv", null_value="skip")
    assert "valence_P1" in Path("wide.csv").read_text()
    expected = get_valence_gaps("catalog.csv --ratings survey.csv")
    assert get_valence_gaps("catalog.csv --ratings wide.csv --missing skip") == expected


@pytest.mark.parametrize(("command", "error_code"), [("check", 1), ("style", 2)])
def test_survey_options_apply_to_feature_ratings(command, error_code):
    levels = pl.DataFrame({"feature": "B", "level": ["B1", "B2", "B3"], "valence": ["kalt", "lau", "warm"]})
    levels.write_csv("levels.csv")
    run_cli(f"{command} catalog.csv --feature-ratings levels.csv", exit_code=error_code)
    run_cli(f"{command} catalog.csv --feature-ratings levels.csv --answers kalt,lau,warm")


def test_product_option_does_not_apply_to_feature_ratings():
    RATINGS.rename({"id": "item"}).write_csv("survey.csv")
    STUDY.feature_ratings.write_csv("levels.csv")
    assert get_valence_gaps("catalog.csv --ratings survey.csv --product item --feature-ratings levels.csv")
