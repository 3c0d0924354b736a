"""`emocell check`, `panel` and `factors`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import emocell as ec
from emocell.casebase import get_state
from tests.cli.runner import run_as_json, run_cli

STUDY = ec.datasets.simulate()
CATALOG = STUDY.catalog
RATINGS = STUDY.ratings
PANEL_STUDY = ec.datasets.simulate(40, axes=["warm", "bold", "calm", "neat"])


def run_on_tables(command, catalog, ratings=None):
    """Write each table, given as a frame or as CSV text, and run `command` on the files."""
    for name, table in {"catalog.csv": catalog, "survey.csv": ratings}.items():
        if table is not None:
            Path(name).write_text(table if isinstance(table, str) else table.write_csv())
    ratings_option = "" if ratings is None else "--ratings survey.csv"
    return run_cli(f"{command} catalog.csv {ratings_option}", exit_code=None)


def get_findings(catalog, ratings=None, options=""):
    """Return the findings by check, after asserting that `check` fails exactly when `style` does."""
    result = run_on_tables(f"check --format json {options}", catalog, ratings)
    assert result.exit_code == (run_on_tables(f"style {options}", catalog, ratings).exit_code != 0)
    return {finding["check"]: finding for finding in json.loads(result.stdout)["findings"]}


def test_check_prints_only_the_columns_of_a_valid_study():
    assert get_findings(CATALOG, RATINGS) == {}
    output = run_on_tables("check --label brand", CATALOG, RATINGS).stdout
    assert ["brand", "label", "category", "Other,", "Planted"] in map(str.split, output.splitlines())
    assert output.endswith("0 errors and 0 warnings.\n")


def test_check_reports_all_problems_in_one_run():
    catalog = CATALOG.with_columns(
        copy=pl.col("B").replace_strict({"B1": "w", "B2": "x", "B3": "y", "B4": "z"}),
        colour=pl.Series(["Blck"] + ["Black", "White"] * 38 + ["Black"]),
        maker=pl.lit("us"),
    )
    catalog = pl.concat([catalog, catalog[4], catalog[5].drop("id"), pl.DataFrame({"id": [99]})], how="diagonal")
    ratings = RATINGS.with_columns(
        pl.when(respondent=3).then(5).otherwise(scale).alias(scale) for scale in ("valence", "arousal")
    )
    ratings = pl.concat([ratings, ratings[0], ratings[0].with_columns(id=pl.lit(500, pl.Int64))])
    findings = get_findings(catalog, ratings)
    assert {check: finding["items"] for check, finding in findings.items()} == {
        "blank ids": ["80"],
        "duplicate ids": ["5"],
        "unmatched ids": ["500"],
        "no features": ["99"],
        "rare levels": ["Blck"],
        "duplicate features": ["B", "copy"],
        "repeated answers": ["1 on 1"],
        "same answer": ["3"],
        "constant features": ["maker"],
        "unrated products": ["99"],
    }
    assert '"Black"' in findings["rare levels"]["message"]
    assert "--id" in findings["duplicate ids"]["message"]
    assert len(pl.read_csv(run_on_tables("check --format csv", catalog, ratings).stdout_bytes)) == len(findings)


def test_check_reports_the_rare_tags_of_a_column_as_one_finding():
    colours = ["gold", "red, yelllow", *["red", "red, yellow", "yellow, blue", "blue"] * 19]
    lines = run_on_tables("check", CATALOG.with_columns(colours=pl.Series(colours))).stdout.splitlines()
    assert [line for line in lines if line.startswith("Warning")] == [
        'Warning: Levels of "colours" with fewer than 3 products (2): "gold", "yelllow". Is "yelllow" "yellow"?'
    ]


def test_check_distinguishes_converted_units_from_correlated_features():
    height, noise = np.random.default_rng(0).normal(size=(2, len(CATALOG)))
    catalog = CATALOG.with_columns(cm=height, inches=(height / 2.54).round(3), weight=height + noise / 2)
    assert get_findings(catalog)["duplicate features"]["items"] == ["cm", "inches"]


def test_check_accepts_a_saved_base():
    ec.CaseBase(CATALOG.with_columns(copy="B"), RATINGS).save("base.emocell")
    assert [finding["items"] for finding in run_as_json("check base.emocell")["findings"]] == [["B", "copy"]]


def test_check_reports_unmatched_composite_ids():
    catalog, ratings = (table.with_columns(line=pl.lit("a"), number="id").drop("id") for table in (CATALOG, RATINGS))
    assert get_findings(catalog[1:], ratings, "--id line --id number")["unmatched ids"]["items"] == ["('a', 1)"]


def test_check_matches_float_ids_to_integer_ids():
    assert get_findings(CATALOG, RATINGS.cast({"id": pl.Float64})) == {}


def test_check_does_not_report_an_answer_split_over_two_rows_as_repeated():
    split_ratings = pl.concat([RATINGS.drop("valence"), RATINGS.drop("arousal")], how="diagonal")
    assert "repeated answers" not in get_findings(CATALOG, split_ratings)


@pytest.mark.parametrize(
    ("catalog", "ratings", "options", "pattern"),
    [
        pytest.param(CATALOG.write_csv() + "1," * 30 + "1\n", None, "", "line 80.*--skip-broken", id="catalog line"),
        pytest.param(CATALOG, RATINGS.write_csv() + "1,1,1,1,1,1\n", "", "line 1,?562", id="survey line"),
        pytest.param(CATALOG, None, "--kind B=number", "not a number", id="kind"),
        pytest.param(CATALOG, RATINGS.with_columns(pl.col("id") + 1000), "", "1001", id="unmatched ids"),
        pytest.param(CATALOG, RATINGS, "--scale valance", "valence", id="scale"),
        pytest.param(CATALOG, None, "--feature-ratings absent.csv", "absent.csv", id="missing file"),
    ],
)
def test_check_continues_after_an_error(catalog, ratings, options, pattern):
    result = run_on_tables(f"check {options}", catalog, ratings)
    assert result.exit_code == 1
    assert "Catalog of 78 products" in result.stdout
    assert pl.Series(result.stdout.splitlines()).str.contains(f"^Error: .*{pattern}").sum() == 1


@pytest.mark.parametrize(("catalog", "options"), [(None, ""), ("", ""), ("id\n1\n", ""), (CATALOG, "--label x")])
def test_check_reports_an_unreadable_catalog(catalog, options):
    result = run_on_tables(f"check {options}", catalog)
    assert result.exit_code == 1
    assert "could not be read" in result.stdout


def test_check_continues_past_the_malformed_lines_of_the_published_phones(data):
    output = run_cli("check", data / "phones/as_published.csv.gz", exit_code=1).stdout
    assert "Catalog of 8,628 products" in output
    assert "821, 6060, 6663" in output


@pytest.fixture
def _write_panel_study():
    """Respondent 7 answers at random."""
    ratings = PANEL_STUDY.ratings
    random_answers = np.random.default_rng(0).integers(1, 10, len(ratings))
    scales = (pl.when(respondent=7).then(random_answers).otherwise(name).alias(name) for name in ratings.columns[2:])
    PANEL_STUDY.catalog.write_csv("catalog.csv")
    ratings.with_columns(scales).write_csv("survey.csv")


@pytest.mark.usefixtures("_write_panel_study")
class TestSurveyCommands:
    def test_panel_ranks_the_random_respondent_first(self):
        assert run_cli("panel survey.csv").stdout.splitlines()[2].split()[0] == "7"
        assert len(run_as_json("panel survey.csv")) == 20
        assert len(run_cli("panel survey.csv --verdicts --all").stdout.splitlines()) == 41

    @pytest.mark.parametrize("output", ["new.csv", "new.parquet"])
    @pytest.mark.parametrize(("command", "analyze"), [("panel", ec.Panel), ("factors", ec.factors)])
    def test_output_ratings_round_trip(self, command, analyze, output):
        run_cli(f"{command} survey.csv -o {output}")
        actual = get_state(ec.CaseBase("catalog.csv", output)).cases.ratings
        expected = get_state(ec.CaseBase("catalog.csv", analyze("survey.csv").ratings)).cases.ratings
        assert actual.axes == expected.axes
        np.testing.assert_allclose(actual.means.values, expected.means.values)
        run_cli(f"style catalog.csv --ratings {output} --word", actual.axes[0])

    def test_reader_options_are_applied(self):
        with xlsxwriter.Workbook("book.xlsx") as workbook:
            PANEL_STUDY.catalog.write_excel(workbook, "catalog")
            PANEL_STUDY.ratings.rename({"id": "item"}).write_excel(workbook, "answers")
        result = run_cli("factors book.xlsx --sheet answers --product item --scale warm --scale calm --factors 2")
        assert "2 factors with 100% of the variance of 2 scales" in result.stdout
        assert "answers from 0 to 10" in run_cli("panel survey.csv --limits 0 10").stdout

    def test_escaping_a_formula_in_the_output_is_reported(self):
        PANEL_STUDY.ratings.with_columns(id=pl.format("=a{}", "id")).write_csv("survey.csv")
        assert "apostrophe" in run_cli("panel survey.csv -o new.csv").stderr
        assert pl.read_csv("new.csv")["id"][0] == "'=a1"
        assert "apostrophe" not in run_cli("panel survey.csv -o new.parquet").stderr

    @pytest.mark.parametrize(
        ("command", "exit_code", "message"),
        [
            ("panel survey.csv -o ./survey.csv", 2, "would overwrite"),
            ("panel survey.csv -o new.xlsx", 2, "must end in"),
            ("panel survey.csv -o absent/new.csv", 1, "absent"),
            ("factors survey.csv --factors 9", 2, "fewer"),
            ("factors absent.csv", 2, "absent.csv"),
        ],
    )
    def test_invalid_input_is_rejected(self, command, exit_code, message):
        assert message in run_cli(command, exit_code=exit_code).stderr


def test_factors_finds_five_factors_in_the_animal_ratings(data):
    assert run_cli("factors", data / "animals/ratings.csv").stdout.startswith("5 factors")
