"""`emocell build`, `retain`, `forget`, `refit` and `history`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from tests.cli.runner import get_input_error, run_as_csv, run_as_json, run_cli

STUDY = ec.datasets.simulate(100)
PLANTED = "--where brand=Planted"
OLD_FILES = "old.csv --ratings old_ratings.csv --label brand"


@pytest.fixture(autouse=True)
def _build_base():
    for name, condition in (("old", pl.col("id") <= 80), ("new", pl.col("id") > 80)):
        STUDY.catalog.filter(condition).write_csv(f"{name}.csv")
        STUDY.ratings.filter(condition).write_csv(f"{name}_ratings.csv")
    assert run_cli(f"build {OLD_FILES} -o base").stdout == "Saved 80 products to base.\n"


def get_stored_values(path, column):
    return get_state(ec.CaseBase.open(path)).cases.decode_rows(slice(None), (column,)).to_series().to_list()


@pytest.mark.parametrize(
    "command",
    [
        f"style {PLANTED}",
        "similar --like 3",
        f"score {PLANTED}",
        "discover",
        "estimate --like 3",
        f"revise --like 3 {PLANTED}",
        "validate",
    ],
)
def test_saved_base_gives_the_same_output_as_its_files(command):
    assert run_cli(f"{command} base").stdout == run_cli(f"{command} {OLD_FILES}").stdout


def test_saved_base_rejects_build_options():
    assert "Omit --label," in get_input_error("style base --label A")
    assert "Omit --group," in get_input_error("style base --group ''")
    assert "absent.emocell" in get_input_error("style absent.emocell")


def test_build_overwrites_a_base_only_with_replace():
    run_cli("retain base new.csv")
    assert "--replace" in get_input_error("build new.csv -o base")
    assert len(ec.CaseBase.open("base")) == 100
    run_cli("build new.csv -o base --replace")
    assert len(ec.CaseBase.open("base")) == 20


def test_build_never_overwrites_another_kind_of_file():
    expected = Path("old.csv").read_bytes()
    assert "not a saved case base" in get_input_error("build new.csv -o old.csv --replace")
    assert Path("old.csv").read_bytes() == expected


def test_retain_forget_refit_and_history():
    assert run_cli("retain base new.csv --ratings new_ratings.csv").stdout == "Retained 20 products and 400 answers.\n"
    assert "81" in get_input_error("retain base new.csv")
    assert run_cli("forget base 3 90").stdout.startswith("Forgot 2 products and 40 answers.")
    refit_result = run_cli("refit base")
    assert "Since it was fitted: 20 products retained, 400 answers added, 2 products forgotten" in refit_result.stderr
    assert "Case base of 98 products" in refit_result.stdout
    assert "Opened 98 products from base\n" in run_cli("validate base").stderr
    assert "since 79 products: B: B3, C: C1, D: D2, M: M3." in run_cli(f"history base {PLANTED}").stdout
    assert "not a saved case base" in get_input_error("forget old.csv 3")


def test_retain_selects_by_style_or_novelty():
    is_member = ec.CaseBase.open("base").style(where={"brand": "Planted"}).membership(STUDY.catalog[80:]) >= 0.5
    outcomes = run_as_json(f"retain base new.csv {PLANTED} --threshold 0.5")
    assert [outcome["kept"] for outcome in outcomes] == is_member.tolist()
    STUDY.catalog[:1].with_columns(id=500).write_csv("duplicate.csv")
    assert [outcome["kept"] for outcome in run_as_json("retain base duplicate.csv --novel")] == [False]
    assert len(ec.CaseBase.open("base")) == 80 + is_member.sum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new.csv --threshold 0.5", "--threshold needs"),
        (f"new.csv --novel {PLANTED}", "--novel cannot be combined"),
        ("", "Pass a PRODUCTS file"),
        ("--ratings old_ratings.csv --novel", "Pass a PRODUCTS file"),
    ],
)
def test_retain_rejects_inconsistent_options(arguments, message):
    assert message in get_input_error(f"retain base {arguments}")


def test_retain_applies_the_saved_survey_options():
    run_cli(f"build {OLD_FILES} --limits 1 9 --reverse arousal --missing 0 -o reversed")
    Path("batch.csv").write_text("id,valence,arousal\n1,0,9\n2,5,2\n")
    run_cli("retain reversed --ratings batch.csv")
    actual = get_state(ec.CaseBase.open("reversed")).cases.ratings.values[-2:]
    np.testing.assert_array_equal(actual, [[np.nan, 1], [5, 8]])


def test_retain_and_designs_apply_the_saved_catalog_options():
    Path("catalog.csv").write_text("id;mass;shape\n1;1,250;round\n2;2,500;flat\n3;3,750;round\n")
    run_cli("build catalog.csv --decimal , -o masses")
    Path("batch.csv").write_text("id;mass;shape\n4;4,125;flat\n")
    run_cli("retain masses batch.csv")
    assert get_stored_values("masses", "mass") == [1.25, 2.5, 3.75, 4.125]
    assert run_as_csv("similar masses --designs batch.csv -k 1")["id", "similarity"].row(0) == (4, 1)


def test_retain_options_override_the_saved_ones_for_one_run():
    Path("catalog.csv").write_text("id;shape\n1;carré\n2;rond\n3;rond\n", "cp1252")
    run_cli("build catalog.csv --encoding cp1252 -o shapes")
    Path("utf8.csv").write_text("id;shape\n4;carré\n", "utf-8")
    Path("cp1252.csv").write_text("id;shape\n5;carré\n", "cp1252")
    run_cli("retain shapes utf8.csv --encoding utf-8")
    run_cli("retain shapes cp1252.csv")
    assert get_stored_values("shapes", "shape") == ["carré", "rond", "rond", "carré", "carré"]


def test_score_on_a_saved_base():
    base = ec.CaseBase.open("base")
    style = base.style(where={"brand": "Planted"})
    members = base.members(style)
    ranking = run_as_csv(f"score base {PLANTED}")
    assert ranking["id"].to_list() == members.ids.tolist()
    assert any(level in ranking["reasons"][0] for level in STUDY.style.values())
    scores = run_as_csv(f"score base {PLANTED} --designs new.csv")
    assert scores.columns == ["id", "brand", "membership", "reasons"]
    assert scores["membership"].to_list() == pytest.approx(style.membership(STUDY.catalog[80:]))
    assert len(run_as_json(f"score base {PLANTED} --mislabelled")) == members.mislabelled.sum()
