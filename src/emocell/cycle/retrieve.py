"""The retrieve step: the k most similar cases, or all cases above a similarity threshold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from emocell.arrays import Array, FloatArray, IntArray
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.data.designs import Designs
from emocell.data.filters import Filter
from emocell.data.subset import extract_cases, extract_cases_and_designs
from emocell.display import TabularResult, concat_columns
from emocell.errors import format_value
from emocell.similarity.column_measures import compute_pair_similarities
from emocell.similarity.measures import Measures, Queries
from emocell.similarity.search import Searcher
from emocell.validation import check_integer, check_real

MAX_PAIRS_PER_BATCH = 2**20
_INITIAL_K = 256  # A design with more matches above the threshold is compared with every case.
_VALUES_PER_SCORING_BLOCK = 2**20


class ColumnScores(NamedTuple):
    """The integer terms that the similarities of matches are summed from."""

    scores: IntArray  # (n_designs, k, n_columns): weight times local similarity
    weights: IntArray  # (n_designs, 1, n_columns)


@dataclass(frozen=True, eq=False, repr=False)
class Matches(TabularResult):
    """The cases most similar to each design, best first. Returned by `CaseBase.retrieve`.

    A pickled copy holds the designs, the matched cases and their explanation, and nothing else of the base.

    Attributes
    ----------
    ids : ndarray of shape (n_designs, k), or (k,) for a single mapping
        The ids of the cases.
    similarity : ndarray of the same shape
        Their similarities to the design, from 0 to 1.
    """

    cases: Cases
    designs: Designs
    rows: IntArray
    similarity: FloatArray
    _column_scores: ColumnScores | Callable[[], ColumnScores]  # deferred until `explain` or pickling needs them

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, object]:
        return vars(detach_matches(self))

    @cached_property
    def ids(self) -> Array:
        """The ids of the matched cases, in the shape of `similarity`."""
        return self.cases.get_ids(self.rows)

    def explain(self) -> Explanation:
        """Decompose each similarity into the contributions of the features.

        Returns
        -------
        Explanation
            Its arrays have the shape of `similarity`, with an extra last axis for the features.
        """
        scores, weights = self._column_scores() if callable(self._column_scores) else self._column_scores
        total_weights = weights.sum(axis=2, keepdims=True, dtype=np.int64)
        shape = (*self.rows.shape, -1)
        return Explanation(
            matches=self,
            features=self.cases.schema.feature_column_names,
            shares=(scores / total_weights).reshape(shape),
            possible=np.repeat(weights / total_weights, scores.shape[1], axis=1).reshape(shape),
        )

    def to_polars(self) -> pl.DataFrame:
        """Convert the matches to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per match: `design` (except for a single mapping), `rank`, the id, `similarity`, any features
            of the kind "text", and the labels.
        """
        return self._build_table(self.cases.schema.descriptive_columns)

    def _build_display_head(self, max_rows: int | None) -> tuple[pl.DataFrame, int]:
        return self._build_table(self.cases.schema.descriptive_columns, max_rows), self.rows.size

    def _build_table(self, labels: tuple[str, ...], max_rows: int | None = None) -> pl.DataFrame:
        rows = self.rows.ravel()[:max_rows]
        design_indices, rank_indices = np.divmod(np.arange(len(rows)), self.rows.shape[-1])
        design_column = {} if self.designs.is_single else {"design": design_indices}
        return concat_columns(
            pl.DataFrame(design_column | {"rank": rank_indices + 1}),
            self.cases.decode_rows(rows, self.cases.schema.id_columns),
            pl.DataFrame({"similarity": self.similarity.ravel()[:max_rows]}),
            self.cases.decode_rows(rows, labels),
        )

    def _get_pandas_index(self) -> Any:
        return None if self.designs.index is None else self.designs.index.repeat(self.rows.shape[-1])


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(TabularResult):
    """The contribution of each feature to each similarity. Returned by `Matches.explain`.

    Attributes
    ----------
    features : tuple of str
        The feature columns.
    shares : ndarray of shape (n_designs, k, n_features), or (k, n_features) for a single mapping
        Each feature's weight times its local similarity. The sum over the last axis is the similarity.
    possible : ndarray of the same shape
        Each feature's weight, which is its share if it matches exactly. The sum over the last axis is 1.
    """

    matches: Matches
    features: tuple[str, ...]
    shares: FloatArray
    possible: FloatArray

    def to_polars(self) -> pl.DataFrame:
        """Convert the shares to a Polars frame.

        Returns
        -------
        polars.DataFrame
            The columns of `Matches.to_polars` without the labels, and the shares of each feature that has a positive
            weight in some design.
        """
        shares = self.shares.reshape(-1, len(self.features))
        has_weight = self.possible.reshape(shares.shape).any(axis=0)
        share_columns = {name: shares[:, index] for index, name in enumerate(self.features) if has_weight[index]}
        return concat_columns(self.matches._build_table(labels=()), pl.DataFrame(share_columns))

    def _get_pandas_index(self) -> Any:
        return self.matches._get_pandas_index()


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(TabularResult):
    """One batch from `CaseBase.retrieve_above`, sorted by design and then by descending similarity.

    A pickled copy holds the ids and labels of its cases, and nothing else of the base.

    Attributes
    ----------
    design : ndarray of shape (n_pairs,)
        The position of each pair's design in the input.
    ids : ndarray of shape (n_pairs,)
        The id of each pair's case.
    similarity : ndarray of shape (n_pairs,)
        The similarity of each pair.
    """

    cases: Cases
    design: IntArray
    rows: IntArray
    similarity: FloatArray
    _design_index: Any  # the pandas index of all designs, or None

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, object]:
        cases, rows = extract_cases(self.cases, self.rows, self.cases.schema.labels)
        return vars(self) | {"cases": cases, "rows": rows}

    @property
    def ids(self) -> Array:
        """The id of each pair's case."""
        return self.cases.get_ids(self.rows)

    def to_polars(self) -> pl.DataFrame:
        """Convert the batch to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per pair: `design`, the id, `similarity` and the labels.
        """
        return concat_columns(
            pl.DataFrame({"design": self.design}),
            self.cases.decode_rows(self.rows, self.cases.schema.id_columns),
            pl.DataFrame({"similarity": self.similarity}),
            self.cases.decode_rows(self.rows, self.cases.schema.labels),
        )

    def _get_pandas_index(self) -> Any:
        return None if self._design_index is None else self._design_index[self.design]


def retrieve(
    state: State, designs: Designs, k: int, *, where: Filter | None = None, distinct: str | None = None
) -> Matches:
    """Find the `k` cases of `state` that are most similar to each design. See `CaseBase.retrieve`."""
    return find_matches(state.cases, state.fit.measures, state.searcher, designs, k, where=where, distinct=distinct)


def find_matches(
    cases: Cases,
    measures: Measures,
    searcher: Searcher,
    designs: Designs,
    k: int,
    *,
    where: Filter | None = None,
    distinct: str | None = None,
) -> Matches:
    """Find the `k` of `cases` that are most similar to each design under `measures`."""
    k = check_integer(k, "k")
    if designs.complete_values is not None and measures.densities is None and not measures.column_measures:
        queries = measures.build_complete_query(designs.complete_values)
    else:
        queries = measures.build_queries(designs.encoded)
    eligible = searcher.get_eligible_cases(cases, where, distinct)
    top_k = searcher.find_top_k(cases, measures, queries, min(k, eligible.max_matches), eligible.rows, eligible.groups)
    return build_matches(cases, measures, designs, queries, top_k)


def build_matches(
    cases: Cases, measures: Measures, designs: Designs, queries: Queries, top_k: tuple[IntArray, FloatArray]
) -> Matches:
    """Wrap `top_k`, the rows and similarities that `Searcher.find_top_k` returned for `queries`."""
    rows, similarity = top_k
    column_scores = partial(_compute_column_scores, cases, measures, queries, rows)
    if designs.is_single:
        return Matches(cases, designs, rows[0], similarity[0], column_scores)
    return Matches(cases, designs, rows, similarity, column_scores)


def detach_matches(matches: Matches) -> Matches:
    """Return equivalent matches that hold no reference to the base's other cases, its ratings or its measures."""
    if not callable(matches._column_scores):
        return matches
    cases, rows, encoded = extract_cases_and_designs(
        matches.cases, matches.rows, matches.cases.schema.columns, matches.designs.encoded
    )
    designs = Designs(encoded, matches.designs.is_single, matches.designs.index)
    return Matches(cases, designs, rows, matches.similarity, matches._column_scores())


def format_matches(matches: Matches, max_count: int = 5) -> str:
    """Format the ids and similarities of the first `max_count` matches of a single design."""
    pairs = zip(matches.ids.ravel()[:max_count].tolist(), matches.similarity.ravel(), strict=False)
    return ", ".join(f"{format_value(case_id)} ({similarity:.2f})" for case_id, similarity in pairs)


def _compute_column_scores(cases: Cases, measures: Measures, queries: Queries, rows: IntArray) -> ColumnScores:
    """Score the matches `rows` of shape (n_designs, k) by feature, and sum the tags of each column."""
    design_count, k = rows.shape
    feature_columns = [feature.column for feature in cases.schema.features]
    column_starts = [feature_columns.index(name) for name in cases.schema.feature_column_names]
    flat_rows = rows.ravel()
    scores = np.empty((len(flat_rows), len(column_starts)), np.int32)
    block_size = max(_VALUES_PER_SCORING_BLOCK // len(feature_columns), 1)
    for start in range(0, len(flat_rows), block_size):
        block = slice(start, min(start + block_size, len(flat_rows)))
        design_indices = np.arange(block.start, block.stop) // k
        encoded = cases.take(flat_rows[block])
        case_values = measures.build_value_matrix(encoded)
        local_similarities = measures.compute_local_similarities(queries.values[design_indices], case_values)
        for name, values in queries.columns.items():
            matched_values = measures.column_measures[name].encode(encoded, name)
            local_similarities[:, measures.first_feature_indices[name]] = compute_pair_similarities(
                values, matched_values, design_indices, np.arange(len(encoded))
            )
        feature_scores = np.rint(queries.weights[design_indices] * local_similarities)
        scores[block] = np.add.reduceat(feature_scores, column_starts, axis=1)
    weights = np.add.reduceat(queries.weights, column_starts, axis=1, dtype=np.int32)
    return ColumnScores(scores.reshape(design_count, k, -1), weights[:, None])


def score_case_pairs(cases: Cases, measures: Measures, query_rows: IntArray, case_rows: IntArray) -> FloatArray:
    """Return the similarity of each case in `query_rows`, as a design, to the corresponding one in `case_rows`."""
    queries = measures.build_queries(cases.take(query_rows))
    scores = _compute_column_scores(cases, measures, queries, case_rows[:, None]).scores
    return np.asarray(scores.sum(axis=(1, 2)) / queries.total_weights[:, 0])


def retrieve_above(state: State, designs: Designs, threshold: float, *, where: Filter | None = None) -> Iterator[Pairs]:
    """Validate the arguments now, and return an iterator that searches lazily. See `CaseBase.retrieve_above`."""
    threshold = check_real(threshold, "threshold", 0, 1, inclusive=True)
    eligible_rows = state.searcher.get_eligible_cases(state.cases, where, None).rows
    queries = state.fit.measures.build_queries(designs.encoded)
    return (
        Pairs(state.cases, design_indices[batch], rows[batch], similarity[batch], designs.index)
        for design_indices, rows, similarity in search_above_threshold(
            state.cases, state.fit.measures, state.searcher, queries, threshold, eligible_rows
        )
        for batch in (slice(start, start + MAX_PAIRS_PER_BATCH) for start in range(0, len(rows), MAX_PAIRS_PER_BATCH))
    )


def search_above_threshold(
    cases: Cases,
    measures: Measures,
    searcher: Searcher,
    queries: Queries,
    threshold: float,
    eligible_rows: IntArray | None = None,
) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    """Yield the query indices, case rows and similarities of all pairs at or above `threshold`, in query order."""
    candidate_rows = np.arange(len(cases)) if eligible_rows is None else eligible_rows
    k = min(_INITIAL_K, len(candidate_rows))
    block_size = MAX_PAIRS_PER_BATCH // _INITIAL_K
    for offset in range(0, len(queries), block_size):
        block = queries.take(slice(offset, offset + block_size))
        top_rows, top_similarities = searcher.find_top_k(
            cases, measures, block, k, eligible_rows, min_similarity=threshold
        )
        # If its k-th match is above the threshold, a query may have more matches and needs a full scan.
        truncated = np.flatnonzero(top_similarities[:, -1] >= threshold).tolist() if k < len(candidate_rows) else []
        start = 0
        for stop in [*truncated, len(block)]:
            query_indices, ranks = np.nonzero(top_similarities[start:stop] >= threshold)
            query_indices = query_indices + start
            yield offset + query_indices, top_rows[query_indices, ranks], top_similarities[query_indices, ranks]
            if stop < len(block):
                query = block.take(slice(stop, stop + 1))
                similarities = searcher.compute_similarities(cases, measures, query)[0]
                rows = candidate_rows[similarities[candidate_rows] >= threshold]
                rows = rows[np.argsort(-similarities[rows], kind="stable")]
                yield np.full(len(rows), offset + stop), rows, similarities[rows]
            start = stop + 1
