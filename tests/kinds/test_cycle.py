"""Text, paths, colours and vectors in styles, estimates, revisions, files, partitions, commands and reports."""

import pickle
import re

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import emocell as ec
from emocell.cli import main
from emocell.cycle import state as state_module
from tests.kinds.catalogs import KINDS, WHOLE_COLUMNS, make_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
CATALOG = make_catalog(600, missing_fraction=0.03)
QUERIES = make_catalog(200, seed=1)
PLANTED = {"brand": "Planted"}


def build_base(catalog=CATALOG, names=None, **options):
    kinds = {name: kind for name, kind in KINDS.items() if names is None or name in names}
    return ec.CaseBase(catalog, features=names, labels="brand", kinds=kinds, **options)


@pytest.fixture(scope="module")
def base():
    return build_base()


@pytest.fixture(scope="module")
def style(base):
    return base.style(where=PLANTED)


def test_style_names_the_word_the_prefix_and_the_lightness(base, style):
    levels = {name: [feature.level for feature in style.features if feature.feature == name] for name in WHOLE_COLUMNS}
    assert (levels["title"], levels["path"], levels["picture"]) == (["sleek"], ["d0 > c1"], [])
    assert re.search(r"lightness [\d.]+ or more", style.to_text())
    assert style.membership(style.average_case) > 0.9
    for feature in style.features:
        assert base.style(where={feature.feature: feature.level}).size >= 0.9 * feature.in_style * style.size


@pytest.mark.parametrize("name", ["title", "path", "shade", "picture"])
def test_each_kind_alone_gives_memberships(name):
    base = build_base(names=[name])
    style = base.style(where=PLANTED)
    assert roc_auc_score(QUERIES["brand"] == "Planted", style.membership(QUERIES)) > 0.8
    assert_array_equal(pickle.loads(pickle.dumps(style)).membership(QUERIES), style.membership(QUERIES))
    assert len(base.members(style).to_polars()) == len(CATALOG)
    assert str(style)

    examples = build_base(CATALOG.filter(pl.col("title").str.contains("Sleek")), [name])
    prototype = examples.style()
    assert examples.members(prototype).to_polars()["reasons"].str.starts_with(name).any()
    assert roc_auc_score(QUERIES["title"].str.contains("Sleek"), prototype.membership(QUERIES)) > 0.8


@pytest.mark.parametrize("name", ["title", "path", "shade", "picture"])
def test_each_kind_alone_gives_estimates(name):
    ratings = CATALOG[:200].select("id", elegant=3.0 + 3 * pl.col("title").str.contains("Sleek")).drop_nulls()
    base = build_base(names=[name], ratings=ratings)
    estimate = base.reuse(QUERIES)
    assert ec.plot.level_points(base).get_yticklabels()[0].get_text().startswith(name)
    assert roc_auc_score(QUERIES["title"].str.contains("Sleek"), estimate.emotion[:, 0]) > 0.9
    assert len(estimate.completed) == len(QUERIES)


def test_revise_leaves_text_and_vectors_alone(base, style):
    design = QUERIES.filter(brand="Other").drop("id", "brand").row(0, named=True)
    revisions = base.revise(design, toward=style, target=0.99)
    changed_names = {name for revision in revisions for name in revision.changes}
    assert changed_names >= {"path", "shade"}
    assert changed_names.isdisjoint({"title", "picture"})
    assert (revisions[0].design["title"], revisions[0].design["picture"]) == (design["title"], design["picture"])
    assert "path: " in str(revisions)
    allowed = {"path": "d0 > c1 > t2"}
    assert base.revise(design, toward=style, allowed=allowed)[0].design["path"] == allowed["path"]
    with pytest.raises(ec.InputError, match="never changes"):
        base.revise(design, toward=style, allowed={"title": "sleek"})
    assert base.revise({"part0": "a"}, toward=style)[0].design.keys().isdisjoint({"title", "picture"})


def test_file_keeps_similarities_and_refit_equals_a_build(base, tmp_path):
    path = tmp_path / "base.emocell"
    original = build_base(CATALOG[:500])
    original.save(path)
    ec.CaseBase.open(path, write=True).retain(CATALOG[500:])
    reopened = ec.CaseBase.open(path)
    assert_array_equal(reopened.similarity(QUERIES)[:, :500], original.similarity(QUERIES))
    reopened.refit()
    assert_array_equal(reopened.similarity(QUERIES), base.similarity(QUERIES))
    reopened.forget([0, 1])
    reopened.save(path, replace=True)
    assert_array_equal(ec.CaseBase.open(path).similarity(QUERIES), base.similarity(QUERIES)[:, 2:])


def test_file_without_column_measures_compares_tags_one_by_one_until_refit(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state_module, "fit_column_measures", lambda *args, **kwargs: {})
        ec.CaseBase({"tags": [["a"], ["b"], ["c", "d"]]}).save(tmp_path / "base.emocell")
    base = ec.CaseBase.open(tmp_path / "base.emocell")
    assert base.similarity({"tags": "a"}).tolist() == [[1, 0.5, 0.25]]
    base.refit()
    assert base.similarity({"tags": "a"}).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("partition_size", [130, 600])
def test_partitions_give_the_results_of_memory(base, style, tmp_path, partition_size):
    for index, frame in enumerate(CATALOG.iter_slices(partition_size)):
        frame.write_parquet(tmp_path / f"part{index}.parquet")
    where = {"title": "w0", "path": ["d0", "d1 > c2"]}
    matches = ec.dask.retrieve(tmp_path, QUERIES[:5], base=base, where=where)
    expected = base.retrieve(QUERIES[:5], where=where)
    assert_array_equal(matches.ids, expected.ids)
    assert_array_equal(matches.similarity, expected.similarity)
    assert ec.dask.style(tmp_path, base=base, where=PLANTED).to_text() == style.to_text()
    assert_allclose(ec.dask.membership(tmp_path, style).compute()["membership"], style.membership(CATALOG))


def test_commands_take_text_and_vectors(base, tmp_path):
    CATALOG.write_parquet(path := tmp_path / "catalog.parquet")
    options = [str(path), "--label", "brand", "--kind", "title=text", "--kind", "tags=tags"]
    design = QUERIES[["title", "picture"]].row(0, named=True)
    assignments = [text for name, value in design.items() for text in ("--set", f"{name}={value}")]
    for arguments, expected_row in [(assignments, base.retrieve(design, 1).ids[0]), (["--like", "3"], 3)]:
        result = CliRunner().invoke(main, ["similar", *options, *arguments, "-k", "1"])
        assert CATALOG["title"][int(expected_row)] in result.output
    assert "12 dimensions" in CliRunner().invoke(main, ["check", *options]).output


def test_report_shows_swatches(base, style, tmp_path):
    ec.report(base, style, tmp_path / "style.html")
    swatches = re.findall(r'<i style="background: (#\w{6})"', (tmp_path / "style.html").read_text())
    assert set(swatches) <= set(CATALOG["shade"])
    examples = base.members(style).to_polars().filter(degree=1)
    assert CATALOG["shade"][examples[0, "id"]] in swatches


def test_discovery_separates_the_planted_style(base):
    styles = base.discover(2)
    is_planted = np.asarray(QUERIES["brand"] == "Planted")
    assert max(roc_auc_score(is_planted, style.membership(QUERIES)) for style in styles) > 0.8
