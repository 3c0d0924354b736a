"""The individual checks are tested through the command line, in tests/cli."""

import polars as pl
import pytest

from emocell.data.diagnostics import diagnose_tables, summarize_columns, summarize_ratings

CATALOG = {"wood": ["oak", "elm"] * 3, "height": [1, 1, 3, 4, 5, None]}


def get_error_messages(report):
    return report.to_polars().filter(severity="error")["message"].to_list()


def test_summaries_list_columns_and_ratings():
    report = diagnose_tables(CATALOG, {"id": [0, 0, 1], "warm": [1, 2, 3]}, None, labels=["height"])
    assert summarize_columns(report.cases) == [
        "id (serial numbers): id",
        "feature (category): wood",
        "label (number): height",
    ]
    assert report.columns["values"].to_list() == ["", "elm, oak", "1 to 5; 1 missing"]
    assert summarize_ratings(report.cases) == ["3 answers on 2 products, with the scale warm"]


def test_ambiguous_serial_ids_are_an_error_with_a_structured_argument():
    report = diagnose_tables(CATALOG, {"id": [1, 2], "warm": [1, 7]}, None)
    [message] = get_error_messages(report.with_argument_format(lambda argument: f"--{argument.name}"))
    assert "from 0 or from 1" in message
    assert message.endswith("with --id.")


@pytest.mark.parametrize(("survey_options", "error_count"), [(None, 1), ({"limits": (1, 99)}, 0)])
def test_survey_options_are_applied(survey_options, error_count):
    ratings = pl.DataFrame({"id": [0, 1, 2], "warm": [1.0, 99.0, 3.0]})
    report = diagnose_tables(CATALOG, ratings, None, survey_options=survey_options)
    assert report.count("error") == error_count
    assert len(report.cases) == 6
