"""Every search strategy returns the same cases as a stable sort of the similarity matrix."""

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from emocell.arrays import as_readonly_array
from emocell.casebase import get_state
from emocell.data.designs import read_designs
from emocell.kernels.top_k_scan import QUERY_LANES, ROW_MASK
from emocell.similarity.inverted_index import InvertedIndex
from emocell.similarity.scan import ScanPlan, make_sentinel_keys
from tests.catalogs import build_base_quietly, make_messy_catalog, make_ratings, searches
from tests.similarity.reference import assert_retrieve_matches_sort

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

# Each maps an index to arguments of `ScanPlan`.
STRATEGIES = {
    "sampled bound": lambda index: {"sample_index": index.take_strided(3)},
    "sampled bound too low": lambda index: {"sample_index": index.take(np.repeat(np.arange(len(index)), 40))},
    "coarse pass": lambda _: {"coarse_pass_case_count": 500},
    "16-bit bounds": lambda _: {"bound_dtype": np.uint16},
    "three threads": lambda _: {"thread_count": 3},
}


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(searches(sizes=(60, 900, 5000)), st.sampled_from([1, 10, 25]), st.sampled_from([1, 2]))
def test_strategy_is_exact(strategy, search, k, step):
    state = get_state(search.base)
    measures = state.fit.measures
    assume(not measures.column_measures)  # Whole columns have their own search, which tests/kinds covers.
    index = state.searcher.get_merged_index(state.cases).take_strided(step)
    designs = search.queries[:QUERY_LANES]
    queries = measures.build_queries(read_designs(designs, measures.schema).encoded)
    plan = ScanPlan(index, as_readonly_array([], np.int64), **STRATEGIES[strategy](index))
    heaps = np.repeat(make_sentinel_keys(queries.total_weights), k, axis=1)

    plan.update_heaps(measures, queries, heaps)

    expected_positions = np.argsort(-search.base.similarity(designs)[:, ::step], axis=1, kind="stable")[:, :k]
    assert_array_equal(np.sort(heaps) & ROW_MASK, expected_positions * step)


@pytest.fixture(scope="module")
def large_catalog():
    return make_messy_catalog(90_000).with_columns(shop=pl.col("id") % 500)


@pytest.fixture(scope="module", params=[False, True], ids=["unrated", "rated"])
def large_base(request, large_catalog):
    ratings = make_ratings(large_catalog)[::90] if request.param else None
    return build_base_quietly(large_catalog, ratings, labels="shop")


def test_single_queries_are_exact_before_and_after_inverted_index_is_built(large_catalog, large_base, monkeypatch):
    update_heaps = InvertedIndex.update_heaps
    outcomes = []
    monkeypatch.setattr(
        InvertedIndex, "update_heaps", lambda *args: outcomes.append(update_heaps(*args)) or outcomes[-1]
    )
    for row in range(12):
        assert_retrieve_matches_sort(large_base, large_catalog[row], 10)
    assert 0 < sum(outcomes) < 12


def test_cached_filter_follows_mutation_of_its_list(large_catalog, large_base):
    shops = list(range(300))
    for row in range(12):
        shops.append(300 + row // 8)
        is_eligible = large_catalog["shop"].is_in(shops)
        assert_retrieve_matches_sort(large_base, large_catalog[row], 10, eligible=is_eligible, where={"shop": shops})


def test_distinct_is_exact_with_inverted_index(large_catalog, large_base):
    for row in range(8):
        ranked_catalog = large_catalog[np.argsort(-large_base.similarity(large_catalog[row])[0], kind="stable")]
        expected_ids = ranked_catalog.unique("shop", keep="first", maintain_order=True)["id"][:10]
        assert_array_equal(large_base.retrieve(large_catalog[row], distinct="shop").ids[0], expected_ids)


@pytest.mark.parametrize("where", [None, {"flag": True}])
def test_search_is_exact_with_delta_index_and_after_rebuild(where):
    catalog = make_messy_catalog(70_000, copies=2)
    base = build_base_quietly(catalog[:50_000])
    for start, stop in [(50_000, 50_001), (50_001, 51_000), (51_000, 70_000)]:
        base.retrieve(catalog[0], where=where)
        base.retain(catalog[start:stop])
        is_eligible = None if where is None else catalog["flag"][:stop].fill_null(False)
        for queries, k in [(catalog[stop - 1], 3), (catalog[start - 2 : start + 2], 300)]:
            assert_retrieve_matches_sort(base, queries, k, eligible=is_eligible, where=where)


def test_search_is_exact_when_most_cases_are_duplicates():
    catalog = make_messy_catalog(10_000, copies=200)
    base = build_base_quietly(catalog)
    for k in (10, 3, 1, 40, 300):  # the index for one k is reused for a slightly smaller one
        assert_retrieve_matches_sort(base, catalog[:5], k)
    state = get_state(base)
    assert len(state.searcher.get_merged_index(state.cases).drop_excess_duplicates(10)) <= 50 * 10
