"""Similarity matrices, and retrieval beside exact baselines and itself."""

import time
from functools import cache, partial

import faiss
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import pairwise_distances

import emocell as ec
from benchmarks import hardware_limits
from benchmarks.conftest import measure_best_time
from benchmarks.search_catalogs import K, assert_exact_top_k, retrieve_individually


@cache
def build_base_and_features(case_count, has_ratings):
    """Simulate independent features, the worst case for pruning."""
    study = ec.datasets.simulate(case_count, share=0)
    base = ec.CaseBase(study.catalog.drop("brand"), study.ratings if has_ratings else None)
    return base, study.catalog.drop("id", "brand")


def make_queries(query_count):
    return ec.datasets.simulate(query_count, share=0, seed=1).catalog.drop("id", "brand")


def format_ratings(has_ratings):
    return "with ratings" if has_ratings else "no ratings"


def encode_levels(frame):
    return np.stack([column.str.slice(1).cast(pl.UInt8).to_numpy() - 1 for column in frame], axis=1)


def build_flat_index(points):
    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)
    return index


@pytest.mark.parametrize("has_ratings", [True, False])
def test_single_queries_at_ten_million(comparison, has_ratings):
    small_base, _ = build_base_and_features(10**6, has_ratings)
    large_base = build_base_and_features.__wrapped__(10**7, has_ratings)[0]  # too large to cache
    queries = make_queries(100)
    designs = queries.to_dicts()
    workload = f"retrieve, 100 single dicts, 10M cases, {format_ratings(has_ratings)}"
    ids = comparison.measure(workload, partial(retrieve_individually, large_base, designs))
    assert_exact_top_k(large_base, queries[:2], ids)
    comparison.measure_baseline("the same at 1M", partial(retrieve_individually, small_base, designs), target=1 / 3)


def test_first_query_after_retain(comparison):
    """A retain also evicts the CPU caches. The control for that effect is a retain on another base."""
    study = ec.datasets.simulate(10**6, share=0)
    designs = make_queries(200).to_dicts()
    static_base, growing_base, other_base = (ec.CaseBase(study.catalog.drop("brand"), study.ratings) for _ in range(3))

    def time_queries_after_retains(retaining_base, queried_base):
        retrieve_individually(queried_base, designs)
        total_seconds = 0
        for design, query in zip(designs, designs[::-1], strict=True):
            retaining_base.retain(design | {"id": len(retaining_base) + 1})
            start_time = time.perf_counter()
            queried_base.retrieve(query, K)
            total_seconds += time.perf_counter() - start_time
        return total_seconds

    time_queries_after_retains(other_base, other_base)  # compile the kernels of the delta index
    seconds = time_queries_after_retains(growing_base, growing_base)
    control_seconds = time_queries_after_retains(other_base, static_base)

    workload = "retrieve, 200 single dicts, 1M cases and 200 retained"
    ids = comparison.measure(workload, partial(retrieve_individually, growing_base, designs))
    assert_exact_top_k(growing_base, pl.DataFrame(designs[:8]), ids)
    static_seconds, _ = measure_best_time(partial(retrieve_individually, static_base, designs))
    comparison.add_baseline("the same with none retained", static_seconds, target=1 / 1.5)
    comparison.add_metric(
        "right after a retain, {:.2f}× its time in a loop of queries", seconds / static_seconds, max_value=1.5
    )
    comparison.add_metric(
        "and {:.2f}× its time after a retain on another base", seconds / control_seconds, max_value=1.5
    )


def test_cbrkit(comparison):
    cbrkit = pytest.importorskip("cbrkit")
    base, features = build_base_and_features(10_000, False)
    design = make_queries(1).row(0, named=True)
    actual = comparison.measure("retrieve, one dict, 10,000 cases", lambda: base.retrieve(design, K).similarity)

    measure = cbrkit.sim.attribute_value({name: cbrkit.sim.generic.equality() for name in design})
    retriever = cbrkit.retrieval.dropout(cbrkit.retrieval.build(measure), limit=K)
    cases = dict(enumerate(features.to_dicts()))
    result = comparison.measure_baseline("cbrkit", lambda: cbrkit.retrieval.apply_query(cases, design, retriever))
    assert_allclose(actual, [result.similarities[key].value for key in result.ranking], atol=1e-7)


@pytest.mark.parametrize("has_ratings", [True, False])
def test_numeric_features(comparison, has_ratings):
    rng = np.random.default_rng(0)
    case_values = rng.normal(size=(10**6, 18))
    query_values = rng.normal(size=(1024, 18))
    rating_values = case_values[:1000] @ rng.normal(size=(18, 2)) + rng.normal(size=(1000, 2))
    ratings = pl.DataFrame(rating_values, ["valence", "arousal"]).with_row_index("id") if has_ratings else None
    base = ec.CaseBase(pl.DataFrame(case_values).with_row_index("id"), ratings)
    queries = pl.DataFrame(query_values)
    workload = f"retrieve, 1,024 queries, 1M cases of 18 numbers, {format_ratings(has_ratings)}"
    ids = comparison.measure(workload, lambda: base.retrieve(queries, K).ids)
    assert_exact_top_k(base, queries[:4], ids, first_id=0)

    index = build_flat_index(case_values.astype(np.float32))
    points = query_values.astype(np.float32)
    comparison.measure_baseline("faiss IndexFlatL2", lambda: index.search(points, K), target=1.5 if has_ratings else 2)


def test_similarity_matrix(comparison):
    gower = pytest.importorskip("gower")
    base, features = build_base_and_features(50_000, False)
    queries = make_queries(1000)
    actual = comparison.measure("similarity, 1,000 × 50,000", lambda: base.similarity(queries))
    comparison.measure_hardware_limit("speed of filling memory", lambda: hardware_limits.fill_memory(actual.size))

    case_codes = encode_levels(features)
    query_codes = encode_levels(queries)
    one_hot_cases = np.eye(4)[case_codes].reshape(len(features), -1)
    one_hot_queries = np.eye(4)[query_codes].reshape(len(queries), -1)
    expected = comparison.measure_baseline(
        "NumPy one-hot matrix product", lambda: (one_hot_queries / 18) @ one_hot_cases.T, target=1.5
    )
    assert_allclose(actual, expected, atol=1e-7)

    compute_gower = partial(gower.gower_matrix, queries[:20].to_numpy(), features.to_numpy(), cat_features=[True] * 18)
    distances = comparison.measure_baseline("gower", compute_gower, target=100, fraction=0.02)
    assert_allclose(actual[:20], 1 - distances, atol=1e-6)

    compute_hamming = partial(pairwise_distances, case_codes, query_codes[:200], metric="hamming", n_jobs=-1)
    comparison.measure_baseline("SciPy Hamming distances", compute_hamming, fraction=0.2)
