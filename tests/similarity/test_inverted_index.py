"""The inverted index returns the same cases as a stable sort of the similarity matrix."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import emocell as ec
from emocell.arrays import as_readonly_array
from emocell.casebase import get_state
from emocell.data.designs import read_designs
from emocell.kernels.inverted_search import MAX_LEAF_SIZE, START
from emocell.kernels.top_k_scan import ROW_BITS, ROW_MASK
from emocell.similarity import inverted_index
from emocell.similarity.inverted_index import InvertedIndex
from emocell.similarity.scan import make_sentinel_keys
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings, searches
from tests.similarity.reference import assert_retrieve_matches_sort

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


def build_index(base, n_jobs=None):
    state = get_state(base)
    return InvertedIndex.build(state.cases.encoded, state.fit.measures, n_jobs)


def search_index(base, index, designs, k, is_eligible=(), budget=10**12):
    """Return the rows and similarities, or None if the search exceeds `budget`."""
    measures = get_state(base).fit.measures
    queries = measures.build_queries(read_designs(designs, measures.schema).encoded)
    heaps = make_sentinel_keys(queries.total_weights).repeat(k, axis=1)
    restrictions = as_readonly_array(is_eligible, np.bool_), as_readonly_array([], np.int64)
    if not index.update_heaps(measures, queries, *restrictions, heaps, budget):
        return None
    heaps.sort()
    return heaps & ROW_MASK, queries.losses_to_similarities(heaps >> ROW_BITS)


def assert_index_matches_sort(base, designs, k, step=1):
    is_eligible = np.arange(len(base)) % step == 0
    k = min(k, is_eligible.sum())
    rows, similarities = search_index(base, build_index(base), designs, k, is_eligible if step > 1 else ())

    matrix = base.similarity(designs)
    expected_rows = np.argsort(-matrix[:, ::step], axis=1, kind="stable")[:, :k] * step
    assert_array_equal(rows, expected_rows)
    assert_array_equal(similarities, np.take_along_axis(matrix, expected_rows, axis=1))


@given(searches(), st.sampled_from([1, 10, 40]), st.sampled_from([1, 7]), st.sampled_from([1, 3, 80]))
def test_search_is_exact(search, k, step, leaves_per_branch):
    assume(not get_state(search.base).fit.measures.column_measures)  # the index does not compare whole columns
    with pytest.MonkeyPatch.context() as patch:  # small branches make a small catalog need the shared pass
        patch.setattr(inverted_index, "_MAX_BRANCH_SIZE", leaves_per_branch * MAX_LEAF_SIZE)
        assert_index_matches_sort(search.base, search.queries, k, step)


@pytest.mark.parametrize("is_rated", [False, True])
@pytest.mark.parametrize(("feature_count", "level_count"), [(2, 3), (18, 4), (5, 16), (5, 17), (4, 150), (150, 2)])
def test_search_is_exact_among_ties(feature_count, level_count, is_rated):
    options = {"features": feature_count, "levels": level_count, "style": {"A": 1}, "rated": 200, "raters": 2}
    study = ec.datasets.simulate(8_000, **options)
    base = ec.CaseBase(study.catalog.drop("brand"), study.ratings if is_rated else None)
    designs = ec.datasets.simulate(20, seed=1, **options).catalog.drop("id", "brand")
    assert_index_matches_sort(base, designs, 10)
    assert_index_matches_sort(base, designs[:, :1], 10)


def test_search_is_exact_with_binned_custom_measure():
    rng = np.random.default_rng(0)
    sizes = [f"size {index}" for index in range(60)]
    catalog = pl.DataFrame({"size": rng.choice(sizes, 5_000), "length": rng.normal(size=5_000)})
    assert_index_matches_sort(ec.CaseBase(catalog, measures={"size": sizes}), catalog[:30], 10)


def test_bins_from_a_sample_cover_outliers():
    lengths = np.random.default_rng(0).normal(size=40_001)
    lengths[[1, 3]] = -50, 50  # the sample has only even rows
    catalog = pl.DataFrame({"length": lengths, "width": lengths[::-1]})
    assert_index_matches_sort(ec.CaseBase(catalog), catalog[:5], 3)


@pytest.mark.parametrize("copies", [1, 5_000])
def test_leaves_partition_the_rows_for_any_thread_count(copies, monkeypatch):
    monkeypatch.setattr(inverted_index, "_MAX_SUBTREE_SIZE", 2_000)
    base = build_base_quietly(make_messy_catalog(10_000, copies=copies))
    lists = build_index(base, n_jobs=1).lists
    rows = lists.fine_cases.rows

    assert_array_equal(np.sort(rows), np.arange(len(base)))
    assert_array_equal(build_index(base, n_jobs=3).lists.fine_cases.rows, rows)
    for leaf_rows in np.split(rows.astype(int), lists.leaves[1:-1, START]):
        assert 0 < len(leaf_rows) <= MAX_LEAF_SIZE
        assert (np.diff(leaf_rows) > 0).all()


def test_rated_search_costs_a_fraction_of_a_scan():
    study = ec.datasets.simulate(100_000, share=0)
    base = ec.CaseBase(study.catalog.drop("brand"), study.ratings)
    designs = ec.datasets.simulate(64, share=0, seed=1).catalog
    index = build_index(base)
    assert search_index(base, index, designs, 10, budget=2 * len(base)) is not None
    assert search_index(base, index, designs, 10, budget=len(base) // 100) is None


@pytest.mark.parametrize("completed_blocks", [(), (0, 2)])
def test_scan_completes_the_blocks_that_exceed_their_budget(completed_blocks, monkeypatch):
    update_heaps = InvertedIndex.update_heaps
    budgets = iter([10**12 if block in completed_blocks else 2_000 for block in range(4)])
    monkeypatch.setattr(InvertedIndex, "update_heaps", lambda *args: update_heaps(*args[:-1], next(budgets)))
    catalog = make_messy_catalog(70_000, 0, ["shape", "maker", "height", "weight"], 0)
    base = build_base_quietly(catalog, make_ratings(catalog)[::500], n_jobs=1)
    assert_retrieve_matches_sort(base, catalog[:200], 5)


@pytest.mark.slow
def test_search_is_exact_on_a_generic_processor(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_search_is_exact"]
    subprocess.run(command, env=environment, check=True)
