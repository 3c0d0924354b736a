"""The neighbour graph and the duplicates equal what the similarity matrix gives."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import DBSCAN

import emocell as ec
from emocell.cli import main
from emocell.cycle import neighbors
from tests.catalogs import build_base_quietly, make_messy_catalog, searches

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def find_known_values(base, catalog):
    return catalog.select(pl.col(base.features).is_not_null()).to_numpy()


def assert_graph_matches_sort(base, catalog, k, include_self=False, step=1):
    graph = base.build_neighbor_graph(k, include_self=include_self)

    is_query = find_known_values(base, catalog).any(axis=1)
    assert_array_equal(np.diff(graph.indptr), is_query * min(k, len(base) - (not include_self)))
    rows = np.flatnonzero(is_query)[::step]
    for row, similarities in zip(rows, base.similarity(catalog[rows]), strict=True):
        order = np.argsort(-similarities, kind="stable")
        expected_rows = np.append([row] * include_self, order[order != row]).astype(int)[:k]
        edges = slice(*graph.indptr[row : row + 2])
        assert_array_equal(graph.indices[edges], expected_rows)
        assert_array_equal(graph.data[edges], 1 - similarities[expected_rows])


@given(searches(sizes=(1, 2, 7, 60, 200)), st.sampled_from([1, 5, 100]), st.booleans())
def test_graph_matches_a_sort_of_the_similarity_matrix(search, k, include_self):
    assert_graph_matches_sort(search.base, search.catalog, k, include_self)


def test_graph_is_exact_with_an_inverted_index_and_retained_cases(monkeypatch):
    monkeypatch.setattr(neighbors, "_VALUES_PER_BLOCK", 50_000)
    catalog = make_messy_catalog(6_000, 0, ["flag", "shape", "wheels", "height"], copies=3)
    base = build_base_quietly(catalog[:5_900])
    base.build_neighbor_graph(1)
    base.retain(catalog[5_900:])
    assert_graph_matches_sort(base, catalog, 4, step=37)


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_dbscan_on_the_graph_equals_dbscan_on_all_distances():
    catalog = pl.DataFrame({"shape": ["bar", "flip"] * 20, "size": np.arange(40) // 10 * 3 + np.arange(40) % 3 / 10})
    base = ec.CaseBase(catalog)
    model = DBSCAN(eps=0.05, metric="precomputed")
    expected = model.fit_predict(1 - base.similarity(catalog))
    assert expected.max() == 7
    assert_array_equal(model.fit_predict(base.build_neighbor_graph(8)), expected)


@given(searches(sizes=(1, 2, 7, 60, 400)), st.sampled_from([0, 0.8, 0.99, 1]))
def test_duplicates_match_the_components_of_the_similarity_matrix(search, threshold):
    base, catalog = search.base, search.catalog
    is_known = find_known_values(base, catalog).astype(int)
    is_query = is_known.any(axis=1)
    similarities = np.zeros((len(base), len(base)))
    similarities[is_query] = base.similarity(catalog.filter(is_query))
    is_duplicate = (np.minimum(similarities, similarities.T) >= threshold) & (
        2 * is_known @ is_known.T >= is_known.shape[1]
    )
    labels = connected_components(is_duplicate, directed=False)[1]
    clusters = [rows for label in dict.fromkeys(labels) if len(rows := np.flatnonzero(labels == label)) > 1]

    expected = [(row, cluster) for cluster, rows in enumerate(clusters) for row in rows]
    assert base.find_duplicates(threshold).rows() == expected


def test_a_missing_value_does_not_make_a_duplicate_in_either_order():
    rows = [("a", "x", "p"), ("a", "x", None), ("b", None, None), ("b", None, None), ("c", "y", "q")]
    for ordered_rows in (rows, rows[::-1]):
        assert ec.CaseBase(pl.DataFrame(ordered_rows, list("ABC"), orient="row")).find_duplicates().is_empty()


def test_identical_products_are_searched_once():
    duplicates = ec.CaseBase(pl.DataFrame({"size": np.arange(200_000) % 2})).find_duplicates()
    assert_array_equal(duplicates["cluster"], duplicates["id"] % 2)
    assert len(duplicates) == 200_000


def test_commands_print_the_edges_and_the_clusters(tmp_path):
    path = tmp_path / "catalog.csv"
    path.write_text("id,shape,size\na,bar,1\nb,flip,5\nc,bar,1\n")

    def run_command(*arguments):
        return CliRunner().invoke(main, [*arguments, str(path), "--format", "csv"]).stdout.split()

    assert run_command("neighbors", "-k", "1") == ["id,neighbor_id,distance", "a,c,0.0", "b,a,1.0", "c,a,0.0"]
    assert run_command("duplicates") == ["id,cluster", "a,0", "c,0"]


def test_dbscan_on_the_symmetric_graph_keeps_identical_products_together():
    graph = ec.CaseBase({"shape": ["bar", "flip"] * 50}).build_neighbor_graph(8)
    graph.data += 1e-9
    assert_array_equal(DBSCAN(eps=0.1, metric="precomputed").fit_predict(graph.maximum(graph.T)), [0, 1] * 50)


def test_duplicates_suggest_comparing_titles_if_most_products_have_one():
    base = ec.CaseBase({"title": [f"Phone x{index}y" for index in range(100)], "shape": ["bar", "flip"] * 50})
    with pytest.warns(ec.InputWarning, match='100 of 100 products .* kinds={"title": "text"}'):
        base.find_duplicates()
