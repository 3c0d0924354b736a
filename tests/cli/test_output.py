"""Spreadsheet-safe CSV, and the translation of Python arguments in messages to options."""

import click
import polars as pl
import pytest
from click.testing import CliRunner

from emocell.cli import main
from emocell.cli.output import CommandGroup, escape_spreadsheet_formulas, format_as_option
from emocell.errors import Argument, InputError, warn_input
from tests.cli.runner import run_as_csv


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "＝1", "-1\n=2"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formulas_are_escaped_in_cells_lists_and_column_names(text, dtype):
    actual = escape_spreadsheet_formulas(pl.DataFrame({text: pl.Series([text], dtype=dtype), "tags": [[text, "oak"]]}))
    assert actual.to_dicts() == [{f"'{text}": f"'{text}", "tags": f"'{text}, oak"}]


def test_numbers_and_plain_text_are_not_escaped():
    frame = pl.DataFrame({"gap": [-0.5, 2.0, None, -1e-9], "level": ["-3", "-1.5e-3", None, "a=b"]})
    assert escape_spreadsheet_formulas(frame).equals(frame)


def test_csv_output_escapes_formulas():
    pl.DataFrame({"brand": ["a", "b"] * 20, "=look": ["=1+1", "plain"] * 20}).write_csv("catalog.csv")
    assert run_as_csv("style catalog.csv --where brand=a")["feature", "level"].row(0) == ("'=look", "'=1+1")


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (Argument("axes"), "--scale"),
        (Argument("scales"), "--scale"),
        (Argument("skip_broken", True), "--skip-broken"),
        (Argument("day_first", True, "read_catalog"), "--day-first"),
        (Argument("day_first", False, "read_catalog"), "--month-first"),
        (Argument("answers", ["not at all", "very"], "read_survey"), "--answers 'not at all,very'"),
        (Argument("limits", (1, 7)), "--limits 1 7"),
        (Argument("missing", [0, "no answer, skipped"]), "--missing 0 --missing 'no answer, skipped'"),
        (Argument("separator", ";"), "--separator ';'"),
        (Argument("kinds", {"size": "number"}), "--kind size=number"),
        (Argument("group", ()), "--group ''"),
        (Argument("survey_options", {"limits": (1, 7), "blank": 0}), "--limits 1 7 --blank 0"),
        (Argument("seed", 3), "seed=3"),
    ],
    ids=str,
)
def test_argument_is_formatted_as_its_option(argument, expected):
    assert format_as_option(argument, main.commands["check"]) == expected


def test_only_structured_arguments_are_translated_and_warnings_are_deduplicated():
    @click.command()
    @click.option("--limits", type=(float, float))
    def fail(limits):
        message = t"The level limits=(1, 7) is unknown. Pass {Argument('limits', (1, 7), 'read_survey')}."
        warn_input(message)
        warn_input(message)
        raise InputError(message)

    result = CliRunner().invoke(CommandGroup(commands=[fail]), ["fail"])
    expected = "The level limits=(1, 7) is unknown. Pass --limits 1 7."
    assert result.exit_code == 2
    assert result.stderr.splitlines() == [f"Note: {expected}", f"Error: {expected}"]
