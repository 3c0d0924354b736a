import re
from pathlib import Path

import polars as pl
import pytest

import emocell as ec
from tests.cli.runner import run_cli
from tests.effects.studies import build_base, simulate_segments
from tests.plot.studies import build_rated_study
from tests.reporting.pages import extract_images, extract_text

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def render_page(base, subject, **options):
    return ec.report(base, subject, "report.html", **options).read_text("utf-8")


def test_study_report_shows_the_scores_and_the_segments():
    catalog, survey = simulate_segments(0)
    base = ec.CaseBase(catalog, survey.with_columns(dislike=-pl.col("liking")), segments="team")
    effects = base.estimate_effects(by="team")
    page = render_page(base, effects, names={"f1": "lid", ("f1", "L1"): "round", "b": "buyers"})
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "The panel",
        "How well each word is predicted",
        "Which feature moves which word",
        "What drives each word",
        "Differences by team",
        "Method",
        "How the data was read",
    ]
    text = extract_text(page)
    scores = effects.scales["liking"].features["f1"]
    assert "40 respondents 24 products 2 words 1,920 ratings" in text
    assert "score higher on “liking” when they have a round lid" in text
    assert re.search(rf"round 12 \+{scores.scores[1]:.2f}\d? ±", text)
    assert re.search(r"have “L[01]” as their f0 score .* for “buyers”", text)
    assert "are ranks" not in text
    assert "person0" not in text


def test_study_report_warns_of_ranks():
    catalog, survey = simulate_segments(0)
    base = ec.CaseBase(catalog, survey.drop("team").with_columns(pl.col("liking").rank().over("respondent")))
    assert "“liking” are ranks" in extract_text(render_page(base, base.estimate_effects()))


@pytest.mark.parametrize("ratings", [{"s": [2.0] * 6}, {"s": [3.0, 2.0] + [None] * 4, "t": [2.0, 3, 2, 3, 2, 3]}])
def test_degenerate_studies_render_without_missing_values(ratings):
    base = build_base({"a": ["x", "y"] * 3}, **ratings)
    text = extract_text(render_page(base, base.estimate_effects()))
    assert "No feature has a clear effect on “s”" in text
    assert not re.search(r"\b(nan|None|inf)\b", text)


def test_title_and_names_apply_to_every_report():
    base, style = build_rated_study(40, features=4)
    names = {"D": "<keypad>", "valence": "pleasure", "Planted": "Acme"}
    for subject in (style, base.estimate_effects(), base.extract_styles("brand")):
        page = render_page(base, subject, title="R&D", names=names)
        assert "<h1>R&amp;D</h1>" in page
        assert "“D2” as their <keypad>" in extract_text(page)
        assert "valence" not in page + b"".join(extract_images(page, "svg")).decode()


def test_overview_lists_each_style_with_its_rivals():
    catalog = ec.datasets.simulate(400, features=6, share=0.5).catalog
    catalog.with_columns(pl.col("brand") + (pl.col("id") % 2).cast(str)).write_csv("catalog.csv")
    run_cli("style catalog.csv --label brand --by brand --report report.html --name brand:Planted1=Twin --title Makers")
    text = extract_text(Path("report.html").read_text("utf-8"))
    assert "Overview Makers Of the 4 styles" in text
    assert re.search(r"Planted0\d+ products have “\w+” as their .{0,80}? Twin 0\.\d\d", text)


def test_effects_command_writes_a_report():
    catalog, survey = simulate_segments(0)
    catalog.write_csv("catalog.csv")
    survey.write_csv("survey.csv")
    run_cli("effects catalog.csv --ratings survey.csv --by team --report report.html --name team=market")
    assert "Differences by market" in Path("report.html").read_text("utf-8")


def test_invalid_arguments_write_nothing():
    base, _ = build_rated_study(40, features=4)
    effects = base.estimate_effects()
    with pytest.raises(ec.InputError, match="only to a report on one style"):
        render_page(base, effects, image="brand")
    with pytest.raises(ec.InputError, match="title must be text"):
        render_page(base, effects, title=3)
    with pytest.raises(ec.InputError, match="the base lacks those ratings"):
        render_page(ec.CaseBase({"a": ["x", "y"]}), effects)
    assert not list(Path().iterdir())
