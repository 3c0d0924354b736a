"""Exact retrieval beside the fastest approximate indexes. emocell starts from frames, and its peers from floats."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from statistics import geometric_mean

import faiss
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emocell as ec
from benchmarks.conftest import time_call
from benchmarks.faiss_tuning import MIN_RECALL, find_fastest_index, make_recall_function, pad_points
from benchmarks.search_catalogs import (
    K,
    assert_exact_top_k,
    build_base,
    embed_features,
    retrieve_individually,
    simulate_features,
)

CASE_COUNT = 10**6
QUERY_COUNT = 4096
GRAPH_K = 15
LEVEL_KINDS = ("uniform", "correlated", "skewed")

# The fastest of the types in `faiss_tuning.INDEX_GRID`. The small catalogs try several, with fewer lists.
RATED_INDEXES = ["IVF1024,PQ{d2}x4fs,RFlat"]
UNRATED_INDEXES = ["IVF1024,PQ{d4}x4fs,RFlat"]
NUMERIC_INDEXES = ["IVF1024,PQ{d1}x4fsr,RFlat"]
SMALL_INDEXES = ["IVF256,Flat", "IVF256,PQ{d2}x4fs,RFlat", "IVF256,PQ{d4}x4fsr,RFlat", "HNSW16"]

speedups = {True: [], False: []}  # of the simulated catalogs so far, with and without ratings


@dataclass
class Workload:
    base: ec.CaseBase
    features: pl.DataFrame
    queries: pl.DataFrame
    index_descriptions: list[str]

    @cached_property
    def case_points(self):
        return self.embed(self.features)

    @cached_property
    def query_points(self):
        return self.embed(self.queries)

    @cached_property
    def faiss_index(self):
        return find_fastest_index(self.index_descriptions, self.case_points, self.query_points)

    def embed(self, frame):
        points = embed_features(self.base, self.features, frame)
        return pad_points(points) if any("{d4}" in name for name in self.index_descriptions) else points

    def compare_batch(self, comparison, name, target=None):
        """Time all queries in emocell and in faiss, and return the speedup."""
        index = self.faiss_index
        ids = comparison.measure(f"{QUERY_COUNT:,} queries, {name}", lambda: self.base.retrieve(self.queries, K).ids)
        assert_exact_top_k(self.base, self.queries[:8], ids, first_id=0)
        comparison.measure_baseline(index.name, partial(index.search, self.query_points), target=target)
        return comparison.benchmark.extra_info["baselines"][-1]["speedup"]


def simulate_workload(kind, is_rated):
    features = simulate_features(kind, CASE_COUNT)
    descriptions = NUMERIC_INDEXES if kind == "numbers" else RATED_INDEXES if is_rated else UNRATED_INDEXES
    base = build_base(features, is_rated=is_rated)
    return Workload(base, features, simulate_features(kind, QUERY_COUNT, seed=1), descriptions)


get_skewed_workload = cache(partial(simulate_workload, "skewed"))


def format_catalog(kind, is_rated):
    return f"1M cases of 18 {kind} categories, {'rated' if is_rated else 'no ratings'}"


def compare_with_numpy(comparison, workload):
    """Add an exact baseline that sums one table lookup per feature, on the same threads."""
    base = workload.base
    tables = [base.measure(name) for name in base.features]
    weighted_tables = [
        (table[:, 1:].to_numpy() * base.weights[table.columns[0]]).astype(np.float32) for table in tables
    ]

    def encode_columns(frame):
        return [frame[table.columns[0]].cast(pl.Enum(table[:, 0])).to_physical().to_numpy() for table in tables]

    case_codes = encode_columns(workload.features)
    queries = workload.queries[:16]

    def search_query(*query_codes):
        terms = zip(weighted_tables, query_codes, case_codes, strict=True)
        scores = sum(table[query_code].take(codes) for table, query_code, codes in terms)
        return np.sort(scores[np.argpartition(-scores, K)[:K]])[::-1] / sum(base.weights.values())

    def search_queries():
        with ThreadPoolExecutor(faiss.omp_get_max_threads()) as executor:
            return list(executor.map(search_query, *encode_columns(queries)))

    expected = comparison.measure_baseline("NumPy table lookups", search_queries, fraction=len(queries) / QUERY_COUNT)
    assert_allclose(base.retrieve(queries, K).similarity, expected, atol=1e-6)


@pytest.mark.parametrize("kind", LEVEL_KINDS)
@pytest.mark.parametrize(("is_rated", "target"), [(True, 2), (False, 1.5)])
def test_query_batch(comparison, kind, is_rated, target):
    workload = get_skewed_workload(is_rated) if kind == "skewed" else simulate_workload(kind, is_rated)
    speedups[is_rated].append(workload.compare_batch(comparison, format_catalog(kind, is_rated)))
    if kind == LEVEL_KINDS[-1]:
        compare_with_numpy(comparison, workload)
        template = f"{{:.2f}}× faiss in the geometric mean of {len(speedups[is_rated])} catalogs"
        comparison.add_metric(template, geometric_mean(speedups[is_rated]), min_value=target)


def test_correlated_numbers(comparison):
    simulate_workload("numbers", False).compare_batch(comparison, "1M cases of 18 correlated numbers", target=1.5)


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")  # some queries have new levels
@pytest.mark.parametrize(
    ("name", "labels"), [("cars", ["brand", "year"]), ("fashion", ["brand", "path", "productDisplayName"])]
)
def test_real_catalog(comparison, data, name, labels):
    """The queries are held-out products."""
    catalog = pl.read_csv(data / name / "catalog.csv.gz", infer_schema_length=None).drop("id", *labels)
    catalog = catalog.sample(fraction=1, shuffle=True, seed=0)
    features = catalog[QUERY_COUNT:]
    base = ec.CaseBase(features)
    workload = Workload(base, features, catalog[:QUERY_COUNT].select(base.features), SMALL_INDEXES)
    workload.compare_batch(comparison, f"{len(base):,} cases of `{name}`, no ratings", target=1.5)


@pytest.mark.parametrize("is_rated", [True, False])
def test_single_queries(comparison, is_rated):
    workload = get_skewed_workload(is_rated)
    index = workload.faiss_index
    designs = workload.queries[:500].to_dicts()
    name = f"500 single dicts, {format_catalog('skewed', is_rated)}"
    ids = comparison.measure(name, partial(retrieve_individually, workload.base, designs))
    assert_exact_top_k(workload.base, workload.queries[:8], ids, first_id=0)

    points = list(workload.query_points[: len(designs), None])
    max_thread_count = faiss.omp_get_max_threads()
    for thread_count in sorted({1, max_thread_count}):
        faiss.omp_set_num_threads(thread_count)
        comparison.measure_baseline(
            f"{index.name}, {thread_count}-threaded",
            lambda: np.array([index.search(point) for point in points]),
            target=1,
        )


def test_build(comparison):
    workload = get_skewed_workload(True)
    index = workload.faiss_index

    def build_and_search():
        return build_base(workload.features, is_rated=True).retrieve(workload.queries[:1], K).ids

    ids = comparison.measure(f"Building the base and its index, {format_catalog('skewed', True)}", build_and_search)
    assert_exact_top_k(workload.base, workload.queries[:1], ids, first_id=0)
    comparison.add_baseline(f"training and adding in faiss `{index.description}`", index.build_seconds, target=10)


def test_neighbor_graph(comparison):
    pynndescent = pytest.importorskip("pynndescent")
    workload = get_skewed_workload(True)
    points = workload.case_points
    workload.base.retrieve(workload.queries, K)  # compile

    def build_graph():
        return build_base(workload.features, is_rated=True).build_neighbor_graph(GRAPH_K)

    name = f"The {GRAPH_K}-neighbour graph with the build, {format_catalog('skewed', True)}"
    graph = comparison.measure_once(name, build_graph)
    similarities = workload.base.similarity(workload.features[:8])
    np.fill_diagonal(similarities, -1)
    expected_rows = np.argsort(-similarities, axis=1, kind="stable")[:, :GRAPH_K]
    assert_array_equal(graph.indices.reshape(-1, GRAPH_K)[:8], expected_rows)

    index = find_fastest_index(RATED_INDEXES, points, points[:QUERY_COUNT], GRAPH_K + 1)
    sample = points[: CASE_COUNT // 10]
    seconds = index.build_seconds + 10 * time_call(partial(index.search, sample, GRAPH_K + 1))[0]
    comparison.add_baseline(index.name, seconds, target=3, is_extrapolated=True)

    # Scaled linearly from a tenth of the cases, although its time grows faster than that.
    pynndescent.NNDescent(sample[:2_000], n_neighbors=GRAPH_K + 1)  # compile
    seconds, rows = time_call(lambda: pynndescent.NNDescent(sample, n_neighbors=GRAPH_K + 1).neighbor_graph[0])
    recall = make_recall_function(sample, sample, GRAPH_K + 1)(rows)
    suffix = "" if recall >= MIN_RECALL else f", below {MIN_RECALL}"
    comparison.add_baseline(f"PyNNDescent, recall {recall:.3f}{suffix}", 10 * seconds, target=3, is_extrapolated=True)
