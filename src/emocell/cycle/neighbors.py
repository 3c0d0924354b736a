"""Searches of a base against itself: the neighbour graph, and clusters of duplicates."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from emocell.arrays import BoolArray, IntArray
from emocell.cycle.retrieve import score_case_pairs, search_above_threshold
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.display import concat_columns
from emocell.errors import Argument, InputError, warn_input
from emocell.numerics.sampling import sample_rows
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures, has_weighted_feature
from emocell.similarity.search import MAX_MATCHES, Searcher
from emocell.validation import check_boolean, check_integer, check_real

MAX_DUPLICATE_PAIRS = 10**8

_VALUES_PER_BLOCK = 2**19  # of the queries and their matches
_MIN_BLOCK_SIZE = 512
_PAIR_COUNT_SAMPLE_SIZE = 500


def build_neighbor_graph(state: State, k: int, include_self: bool) -> csr_array:
    """Connect each case to its `k` most similar ones. See `CaseBase.build_neighbor_graph`."""
    k = check_integer(k, "k")
    check_boolean(include_self, "include_self")
    cases = state.cases
    measures = state.fit.measures
    match_count = min(k if include_self else k + 1, len(cases))  # with the case itself
    if len(cases) * (match_count - 1) > MAX_MATCHES:
        raise InputError(
            t"{len(cases):,} products with {k:,} neighbours each exceed the limit of {MAX_MATCHES:,} edges. "
            t"Lower {Argument('k')}."
        )

    is_query = has_weighted_feature(measures, cases.encoded)
    neighbors = np.empty((len(cases), match_count - (not include_self)), np.int32)
    distances = np.empty(neighbors.shape)
    query_rows = state.searcher.order_by_locality(cases, measures)  # consecutive searches then share the CPU's caches
    query_rows = query_rows[is_query[query_rows]]
    searcher = state.searcher.make_serial()

    def search_block(block: slice) -> None:
        rows = query_rows[block]
        queries = measures.build_queries(cases.encoded.take(rows))
        matches, similarities = searcher.find_top_k(cases, measures, queries, match_count)
        # Among ties, a case need not be its own first match, nor any of them.
        is_other = matches != rows[:, None]
        is_other[:, -1] &= ~is_other.all(axis=1)
        others = slice(int(include_self), None)
        neighbors[rows, others] = matches[is_other].reshape(len(rows), -1)
        distances[rows, others] = 1 - similarities[is_other].reshape(len(rows), -1)

    if len(query_rows):
        block_size = min(_get_block_size(cases, match_count), _MIN_BLOCK_SIZE + len(query_rows) // 64)
        map_chunks(search_block, len(query_rows), block_size, state.n_jobs)
    if include_self:
        neighbors[:, 0] = np.arange(len(cases))
        distances[:, 0] = 0

    row_starts = np.append(0, np.cumsum(is_query) * neighbors.shape[1]).astype(np.int32)
    if not is_query.all():
        neighbors = neighbors[is_query]
        distances = distances[is_query]
    return csr_array((distances.ravel(), neighbors.ravel(), row_starts), shape=(len(cases), len(cases)))


def _get_block_size(cases: Cases, k: int) -> int:
    return math.ceil(_VALUES_PER_BLOCK / (k + len(cases.schema.features)))


def find_duplicates(state: State, threshold: float) -> pl.DataFrame:
    """Cluster the cases that are connected by pairs of duplicates. See `CaseBase.find_duplicates`."""
    threshold = check_real(threshold, "threshold", 0, 1, inclusive=True)
    cases = state.cases
    measures = state.fit.measures
    is_known = _find_known_values(cases, measures)
    rows = np.flatnonzero(_is_mostly_known(is_known))

    # Only the first of identical cases is searched, since their pairs would be quadratic in number.
    features = cases.select_encoded(rows, cases.schema.feature_column_names)
    features.columns = keys = [str(index) for index in range(features.width)]
    first_indices = features.with_row_index().select(pl.col("index").min().over(keys)).to_series().to_numpy()
    is_first = first_indices == np.arange(len(rows))
    distinct_rows = rows[is_first]
    if len(distinct_rows) == len(cases):
        components = _connect_duplicates(cases, measures, state.searcher, is_known, threshold)
    elif len(distinct_rows):
        distinct_cases = Cases(cases.schema, cases.frame[distinct_rows])
        searcher = Searcher(state.n_jobs)
        components = _connect_duplicates(distinct_cases, measures, searcher, is_known[distinct_rows], threshold)
    else:
        components = rows

    clusters = (
        pl.DataFrame({"row": rows, "component": components[np.cumsum(is_first)[first_indices] - 1]})
        .filter(pl.len().over("component") > 1)
        .select("row", cluster=pl.col("row").min().over("component").rank("dense").cast(pl.Int64) - 1)
        .sort("cluster", "row")
    )
    text_labels = [name for name in cases.schema.labels if cases.schema.columns[name].kind == "text"]
    if text_labels and 2 * len(clusters) > len(cases):
        warn_input(
            t"{len(clusters):,} of {len(cases):,} products have a duplicate, since only features are compared. To "
            t"compare a title too, build the base with {Argument('kinds', {text_labels[0]: 'text'})}."
        )
    return concat_columns(cases.decode_rows(clusters["row"].to_numpy(), cases.schema.id_columns), clusters[["cluster"]])


def _find_known_values(cases: Cases, measures: Measures) -> BoolArray:
    """Return whether each case has a value in each column of positive weight, of shape (n_cases, n_columns)."""
    names = [name for name, weight in measures.get_column_weights().items() if weight]
    return ~np.column_stack([cases.schema.columns[name].find_missing(cases.encoded.arrays[name]) for name in names])


def _is_mostly_known(is_known: BoolArray) -> BoolArray:
    return np.asarray(2 * is_known.sum(axis=1) >= is_known.shape[1])


def _connect_duplicates(
    cases: Cases, measures: Measures, searcher: Searcher, is_known: BoolArray, threshold: float
) -> IntArray:
    """Return a label for each case that is equal within each connected component of duplicates."""
    _check_pair_count(cases, measures, searcher, threshold)
    labels: IntArray = np.arange(len(cases))
    edges = []
    edge_count = 0
    for pairs in _find_candidate_pairs(cases, measures, searcher, threshold):
        pairs = pairs[:, (labels[pairs[0]] != labels[pairs[1]]) & _is_mostly_known(is_known[pairs].all(axis=0))]
        if pairs.size:
            edges.append(pairs[:, score_case_pairs(cases, measures, pairs[1], pairs[0]) >= threshold])
            edge_count += edges[-1].shape[1]
        if edge_count > len(cases):
            labels = _merge_labels(labels, edges)
            edges = []
            edge_count = 0
    return _merge_labels(labels, edges)


def _find_candidate_pairs(cases: Cases, measures: Measures, searcher: Searcher, threshold: float) -> Iterator[IntArray]:
    """Yield arrays of shape (2, n_pairs): a case, and a later one to which its similarity reaches `threshold`."""
    batch_size = _get_block_size(cases, 0)
    for block in np.array_split(searcher.order_by_locality(cases, measures), math.ceil(len(cases) / batch_size)):
        queries = measures.build_queries(cases.encoded.take(block))
        for query_indices, matches, _ in search_above_threshold(cases, measures, searcher, queries, threshold):
            pairs = np.stack([block[query_indices], matches])
            pairs = pairs[:, pairs[0] < pairs[1]]
            for start in range(0, pairs.shape[1], batch_size):
                yield pairs[:, start : start + batch_size]


def _merge_labels(labels: IntArray, edges: list[IntArray]) -> IntArray:
    """Return `labels` with those at the two ends of each edge made equal. `edges` have the shape (2, n_edges)."""
    if not edges:
        return labels
    endpoints = labels[np.hstack(edges)]
    graph = coo_array((np.ones(endpoints.shape[1], bool), tuple(endpoints)), shape=(len(labels), len(labels)))
    return np.asarray(connected_components(graph, directed=False)[1][labels])


def _check_pair_count(cases: Cases, measures: Measures, searcher: Searcher, threshold: float) -> None:
    """Raise if a sample shows that over `MAX_DUPLICATE_PAIRS` pairs reach `threshold`."""
    if math.comb(len(cases), 2) <= MAX_DUPLICATE_PAIRS:
        return
    rows = sample_rows(np.arange(len(cases)), _PAIR_COUNT_SAMPLE_SIZE, seed=0)
    queries = measures.build_queries(cases.encoded.take(rows))
    pair_count = 0.0
    for query_indices, matches, _ in search_above_threshold(cases, measures, searcher, queries, threshold):
        pair_count += np.count_nonzero(rows[query_indices] != matches) * len(cases) / len(rows) / 2
        if pair_count > MAX_DUPLICATE_PAIRS:
            raise InputError(
                t"Over {MAX_DUPLICATE_PAIRS:,} pairs of different products have a similarity of {threshold} or more, "
                t"which is the limit. Raise {Argument('threshold')}."
            )
