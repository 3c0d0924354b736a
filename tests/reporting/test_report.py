import html
import os
import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import emocell as ec
from emocell.casebase import get_state
from emocell.errors import MissingExtraError
from emocell.reporting.evaluation import compute_stratified_auc
from tests.cli.runner import run_cli
from tests.plot.studies import SPECIAL_NAMES, build_rated_study, simulate_tables_with_name
from tests.reporting.pages import extract_images, extract_text
from tests.style.simulation import get_xor_probabilities, simulate_binary_catalog

STUDY = ec.datasets.simulate(40, features=4)


@pytest.fixture
def render_report(tmp_path):
    return lambda base, style: ec.report(base, style, tmp_path / "style.html").read_text("utf-8")


@pytest.fixture(scope="module")
def unrated_study():
    base = ec.CaseBase(STUDY.catalog, labels=["brand"])
    return base, base.style(where={"brand": "Planted"})


def test_report_has_all_sections_in_order(render_report):
    base, style = build_rated_study(40, features=4)
    original_rc_params = matplotlib.rcParams.copy()
    page = render_report(base, style)
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "Critical features",
        "The most typical products",
        "Near misses",
        "The map",
        "What moves “valence”",
        "How far to trust it",
        "How the data was read",
    ]
    headline = extract_text(re.search(r'(?s)<p class="sentence">.*?</p>', page)[0])
    assert headline.startswith("Planted products more often have")
    assert re.findall(r"“(\w+)”", headline) == [feature.level for feature in style.features if not feature.repeats]
    top_ids = base.members(style).to_polars().filter(degree=1)["id"][:6]
    assert re.findall("<h3>(.*?)</h3>", page)[:6] == [f"No. {case_id}" for case_id in top_ids]
    assert re.findall(r"features explain (\d+%)", extract_text(page)) == [f"{base.validate().r2[0]:.0%}"]
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert dict.items(matplotlib.rcParams) == dict.items(original_rc_params)


def test_report_does_not_depend_on_rc_params(render_report, unrated_study):
    expected = render_report(*unrated_study)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "svg.image_inline": False}):
        assert render_report(*unrated_study) == expected


def test_report_ignores_a_change_made_while_it_is_rendered(render_report, unrated_study, monkeypatch):
    expected = render_report(*unrated_study)
    base = ec.CaseBase(STUDY.catalog, labels=["brand"])
    rank_members = ec.CaseBase.members

    def forget_then_rank(self, style):
        base.forget(list(style.typical))
        return rank_members(self, style)

    monkeypatch.setattr(ec.CaseBase, "members", forget_then_rank)
    assert render_report(base, base.style(where={"brand": "Planted"})) == expected
    assert len(base) < len(STUDY.catalog)


def test_report_does_not_contain_the_path_of_a_writable_base(render_report, tmp_path):
    ec.CaseBase(STUDY.catalog[:30], labels=["brand"]).save(tmp_path / "confidential.emocell")
    base = ec.CaseBase.open(tmp_path / "confidential.emocell", write=True)
    base.retain(STUDY.catalog[30:])
    text = extract_text(render_report(base, base.style(where={"brand": "Planted"})))
    assert "Since it was fitted: 10 products retained" in text
    assert "confidential" not in text


def test_unrated_base_gets_the_form_map(render_report, unrated_study):
    text = extract_text(render_report(*unrated_study))
    assert "by their form alone" in text
    assert "What moves" not in text


def test_style_without_critical_features_is_reported_as_inconclusive(render_report):
    base = ec.CaseBase(ec.datasets.simulate(12, strength=0).catalog, labels=["brand"])
    text = extract_text(render_report(base, base.style(examples=[1, 2, 3])))
    assert "No single feature sets these 3 products apart" in text
    assert "too few products to tell" in text
    assert "only a rough guide" in text
    assert "AUC" not in text


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
@pytest.mark.parametrize("survey_name", ["feature_ratings", "ratings", None])
def test_average_rule_has_no_comparison_group(render_report, survey_name):
    study = ec.datasets.simulate(40, features=6, share=1, strength=0.8)
    surveys = {survey_name: getattr(study, survey_name)} if survey_name else {}
    base = ec.CaseBase(study.catalog, labels=["brand"], **surveys)
    text = extract_text(render_report(base, base.style()))
    assert "These 40 products typically have" in text
    assert "Elsewhere" not in text
    assert not re.search(r"\bnan\b", text)


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
@pytest.mark.parametrize(
    ("catalog", "ratings", "selectors"),
    [
        ({"a": ["x"]}, None, {}),
        ({"a": ["x", "x"], "b": [1, 1]}, None, {"examples": [0]}),
        ({"a": ["x", "y", None], "b": [1.5, None, 2]}, {"s": [1, 2, 3]}, {"word": "low s"}),
        ({"a": ["p, q", "q", "p, r", "r, q"] * 4}, {"s": [1, 2] * 8, "t": [3] * 16}, {"word": "s"}),
        ({"a": ["x", "y"] * 6}, {"s": [1, 2, 4] * 2 + [None] * 6, "t": [None] * 6 + [1, 2, 4] * 2}, {"word": "s"}),
        ({"a": ["x", "y"] * 6}, {"s": [1, 2, 4] * 4, "t": [1, 2, 3, 4] * 3, "u": [None] * 11 + [1]}, {"examples": [1]}),
        ({"a": np.arange(30).astype("datetime64[D]"), "b": [0] * 20 + [1] * 10}, None, {"where": {"b": 1}}),
    ],
)
def test_degenerate_studies_render_without_missing_values(render_report, catalog, ratings, selectors):
    catalog = pl.DataFrame(catalog).with_row_index("id")
    base = ec.CaseBase(catalog, ratings and pl.DataFrame(ratings).with_row_index("id"))
    text = extract_text(render_report(base, base.style(**selectors)))
    assert "The map" in text
    assert not re.search(r"\b(nan|None|inf)\b(?! of these)", text)


def test_discovered_style_has_no_auc(render_report):
    base = ec.CaseBase(ec.datasets.simulate(200, features=6).catalog.drop("brand"))
    text = extract_text(render_report(base, base.discover(2)[0]))
    assert "would prove nothing" in text
    assert "AUC" not in text


def test_stratified_auc_is_the_pair_weighted_mean_over_strata():
    catalog = ec.datasets.simulate(200, features=4, strength=0.4).catalog.with_columns(year=pl.col("id") % 2)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    style = base.style(where={"brand": "Planted"}, within="year")
    members = base.members(style)
    strata = members.to_polars().partition_by("year")
    aucs = [roc_auc_score(stratum["degree"], stratum["membership"]) for stratum in strata]
    pair_counts = [stratum["degree"].sum() * (1 - stratum["degree"]).sum() for stratum in strata]
    actual = compute_stratified_auc(members, style.spec.label_cases(get_state(base).cases))
    assert actual == pytest.approx(np.average(aucs, weights=pair_counts))


def test_beer_can_report_matches_the_published_table(render_report, data):
    base = ec.CaseBase(data / "beer_cans/catalog.csv", data / "beer_cans/ratings.csv")
    text = extract_text(render_report(base, base.style(word="Bitter")))
    assert "R² is 0.73" in text
    for feature, correlation in {"color": "0.82", "illustration": "0.40", "shape": "0.59"}.items():
        assert f"{feature} partial correlation {correlation}" in text


@pytest.mark.parametrize("name", SPECIAL_NAMES[:3])
def test_name_is_literal_in_the_terminal_the_page_and_the_map(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = pl.lit(name) + pl.col("id").rank("dense").cast(pl.String)
    catalog, ratings = (table.with_columns(id=ids) for table in simulate_tables_with_name(name))
    catalog.write_csv("catalog.csv")
    ratings.write_csv("ratings.csv")
    result = run_cli(
        "style catalog.csv --ratings ratings.csv --report style.html --label brand", f"--where=brand={name}"
    )
    assert f'Most typical: "{name}' in result.stdout
    page = Path("style.html").read_text("utf-8")
    assert re.search(rf"<h3>{re.escape(html.escape(name))}\d+</h3>", page)
    assert "<script" not in page
    suffixes = re.findall(rf">{re.escape(html.escape(name))}(\d*)</text>", extract_images(page, "svg")[0].decode())
    assert {bool(suffix) for suffix in suffixes} == {False, True}  # The axis label and a product's label.


def test_near_misses_never_score_above_typical_products(render_report):
    base = ec.CaseBase(ec.datasets.simulate(60, features=4, strength=0.3).catalog, labels=["brand"])
    page = render_report(base, base.style(where={"brand": "Planted"}))
    memberships = list(map(int, re.findall(r"(\d+)%</b> membership", page)))
    assert len(memberships) == 12
    assert memberships == sorted(memberships, reverse=True)


def test_cards_show_only_products_in_the_comparison(render_report):
    base = ec.CaseBase(STUDY.catalog.with_columns(year=pl.col("id") % 4), labels=["brand", "year"])
    page = render_report(base, base.style(where={"year": 0}, against={"year": 1}))
    assert "They are compared with year = 1." in page
    assert set(re.findall(r"year (\d)", extract_text(page).split("The map")[0])) == {"0", "1"}


def test_failed_write_preserves_the_existing_file(tmp_path, unrated_study, monkeypatch):
    (tmp_path / "style.html").write_text("old")

    def write_partially(path, text, encoding):
        path.write_bytes(text[:100].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", write_partially)
    with pytest.raises(OSError, match="No space"):
        ec.report(*unrated_study, tmp_path / "style.html")
    assert os.listdir(tmp_path) == ["style.html"]
    assert (tmp_path / "style.html").read_text() == "old"


@pytest.mark.parametrize(
    ("path", "image", "message"),
    [
        ("catalog.csv", None, "ends in .html"),
        ("absent/style.html", None, "does not exist"),
        ("style.html", "photo", '"photo"'),
        ("style.html", "A", "read as a feature"),
    ],
)
def test_invalid_arguments_write_nothing(tmp_path, unrated_study, path, image, message):
    with pytest.raises(ec.InputError, match=message):
        ec.report(*unrated_study, tmp_path / path, image=image)
    assert not os.listdir(tmp_path)


def test_missing_dependency_names_the_extra(tmp_path, unrated_study, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(MissingExtraError, match=r"\[report\]"):
        ec.report(*unrated_study, tmp_path / "style.html")


def test_example_script_reproduces_the_size_of_the_readme_image(tmp_path):
    project_root = Path(__file__).parents[2]
    runpy.run_path(project_root / "examples/picture.py")["main"](tmp_path / "style.png")
    with Image.open(tmp_path / "style.png") as actual, Image.open(project_root / "docs/images/style.png") as expected:
        assert actual.size == expected.size


def test_report_lists_combinations_with_escaped_names(render_report):
    catalog = simulate_binary_catalog(400, get_xor_probabilities).rename({"f3": "<i>lid"})
    base = ec.CaseBase(catalog, labels="brand")
    section = re.search(
        r'(?s)<section id="combinations".*?</section>', render_report(base, base.style(where={"brand": "A"}))
    )[0]
    assert "have “on” as their <i>lid and “off” as their f8" in extract_text(section)
    assert "<i>lid" not in section
    assert section.count("×") == 2
