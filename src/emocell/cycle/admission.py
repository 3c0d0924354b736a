"""The `only=` filter of `retain`: candidates that are in a style, or that are unlike every stored case."""

from typing import Literal

import numpy as np
import polars as pl

from emocell.arrays import FloatArray, IntArray
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.errors import Argument, InputError, format_value
from emocell.similarity.search import Searcher, compare_with_designs
from emocell.style.members import compute_mean_example_membership, predict_membership
from emocell.style.style import Style
from emocell.validation import check_real

type Criterion = Style | Literal["novel"]

_DEFAULT_NOVELTY_THRESHOLD = 0.95
_MEMBERSHIP_TOLERANCE = 1e-12
_NOVELTY_BLOCK_SIZE = 1024


def select_candidates(state: State, candidates: Cases, only: Criterion | None, threshold: float | None) -> pl.DataFrame:
    """Return one row per candidate: whether it is `kept`, its score, and the `reason` if it is rejected."""
    if threshold is not None:
        threshold = check_real(threshold, "threshold", 0, 1, inclusive=True)
    if isinstance(only, Style):
        return _select_in_style(state, candidates, only, threshold)
    if isinstance(only, str) and only == "novel":
        return _select_novel(state, candidates, _DEFAULT_NOVELTY_THRESHOLD if threshold is None else threshold)
    if only is not None:
        raise InputError(f'only must be a Style or "novel", not {format_value(only)}.', parameter="only")
    if threshold is not None:
        raise InputError(t'threshold has no effect without {Argument("only")}, which takes a Style or "novel".')
    reasons = pl.Series(dtype=pl.String).clear(len(candidates))
    return pl.DataFrame({"kept": np.ones(len(candidates), bool), "reason": reasons})


def _select_in_style(state: State, candidates: Cases, style: Style, threshold: float | None) -> pl.DataFrame:
    memberships = predict_membership(candidates, style, state.n_jobs)
    if threshold is None:
        threshold = compute_mean_example_membership(style, state.cases)
    outcomes = pl.DataFrame({"kept": memberships >= threshold - _MEMBERSHIP_TOLERANCE, "membership": memberships})
    reason = pl.format(f"membership {{}} is under {threshold:.3g}", pl.col("membership").round_sig_figs(3))
    return outcomes.with_columns(reason=pl.when(~pl.col("kept")).then(reason))


def _select_novel(state: State, candidates: Cases, threshold: float) -> pl.DataFrame:
    """Keep each candidate whose similarity to all stored cases and all earlier kept candidates is below `threshold`."""
    measures = state.fit.measures
    queries = measures.build_queries(candidates.encoded)
    nearest_stored_rows, stored_similarities = state.searcher.find_top_k(state.cases, measures, queries, 1)
    max_similarities = stored_similarities[:, 0].copy()
    nearest_candidate_rows = np.full(len(candidates), -1)  # -1 where a stored case is the nearest.

    def update_nearest(rows: IntArray, neighbor_rows: IntArray, similarities: FloatArray) -> None:
        is_nearer = similarities > max_similarities[rows]
        max_similarities[rows[is_nearer]] = similarities[is_nearer]
        nearest_candidate_rows[rows[is_nearer]] = neighbor_rows[is_nearer]

    novel_rows = np.flatnonzero(max_similarities < threshold)
    for start in range(0, len(novel_rows), _NOVELTY_BLOCK_SIZE):
        block_rows = novel_rows[start : start + _NOVELTY_BLOCK_SIZE]
        block = candidates.take(block_rows)
        queries = measures.build_queries(block)

        kept_rows = novel_rows[:start][max_similarities[novel_rows[:start]] < threshold]
        if len(kept_rows):
            kept_cases = Cases(candidates.schema, candidates.frame[kept_rows])
            neighbor_indices, similarities = Searcher(state.n_jobs).find_top_k(kept_cases, measures, queries, 1)
            update_nearest(block_rows, kept_rows[neighbor_indices[:, 0]], similarities[:, 0])

        block_matrix = compare_with_designs(measures, block, queries, state.n_jobs)
        for index, row in enumerate(block_rows):
            if max_similarities[row] < threshold:
                later_rows = block_rows[index + 1 :]
                update_nearest(later_rows, np.full(len(later_rows), row), block_matrix[index + 1 :, index])

    stored_ids = _format_ids(state.cases.ids[nearest_stored_rows[:, 0]])
    candidate_ids = _format_ids(candidates.ids[np.maximum(nearest_candidate_rows, 0)])
    outcomes = pl.DataFrame(
        {
            "kept": max_similarities < threshold,
            "similarity": max_similarities,
            "nearest": stored_ids.zip_with(pl.Series(nearest_candidate_rows < 0), candidate_ids),
        }
    )
    reason = pl.format("too similar to {} (similarity {})", "nearest", pl.col("similarity").round(3))
    return outcomes.with_columns(reason=pl.when(~pl.col("kept")).then(reason))


def _format_ids(ids: pl.DataFrame) -> pl.Series:
    return ids.select(pl.concat_str(pl.all(), separator=", ")).to_series()
