"""Segments of respondents, and a permutation test of the differences between their scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from emocell.arrays import FloatArray, IntArray
from emocell.data.ratings import Ratings
from emocell.data.schema import resolve_name
from emocell.effects.design import Design
from emocell.errors import Argument, InputError, format_list, format_value
from emocell.io.parsing import normalize_values

PERMUTATION_COUNT = 1_000
MIN_SEGMENT_SIZE = 3
MAX_SEGMENTS = 12
_MAX_CHUNK_ENTRIES = 2**19


class Segmentation(NamedTuple):
    """The respondents of each segment. An answer outside all segments has the index -1 in both index arrays."""

    column: str
    names: list[str]  # The largest segment first.
    respondent_segments: IntArray  # (n_respondents,)
    answer_respondents: IntArray  # (n_answers,)
    answer_segments: IntArray  # (n_answers,)


def find_segments(ratings: Ratings, by: object) -> Segmentation:
    """Group the respondents by the attribute `by`, ignoring letter case. Segments that are too small are dropped."""
    if ratings.segments is None:
        raise InputError(
            t"by: the base has no attributes of respondents. Build it with {Argument('segments', [by])}.",
            parameter="by",
        )
    column = resolve_name(by, ratings.segments.columns, "by", "segment column")
    if ratings.respondents is None:
        raise InputError(
            t"by: segments are compared by respondent, but the ratings have no respondent ids. Name their column with "
            t"{Argument('survey_options', {'respondent': ...})}.",
            parameter="by",
        )
    values = ratings.segments[column]
    answers = pl.DataFrame(
        {"name": values, "key": normalize_values(values), "respondent": ratings.respondents, "weight": ratings.weights}
    )
    answers = answers.with_row_index().drop_nulls().filter(pl.col("weight") > 0)
    segments = (
        answers.group_by("key")
        .agg(pl.col("name").first(), size=pl.col("respondent").n_unique())
        .filter(pl.col("size") >= MIN_SEGMENT_SIZE)
        .sort("size", "key", descending=[True, False])
    )
    if not 2 <= len(segments) <= MAX_SEGMENTS:
        listed_names = f": {format_list(segments['name'])}" if len(segments) else ""
        raise InputError(
            f"by: {format_value(column)} must have 2 to {MAX_SEGMENTS} values with at least {MIN_SEGMENT_SIZE} "
            f"respondents each, but has {len(segments):,}{listed_names}. "
            "Group its values in the survey, as in age bands.",
            parameter="by",
        )
    answers = answers.join(segments[["key"]].with_row_index("segment"), "key")
    indices = answers["index"].to_numpy()
    answer_respondents, answer_segments = np.full((2, len(ratings)), -1)
    answer_respondents[indices] = answers.select(pl.struct("respondent", "segment").rank("dense") - 1).to_series()
    answer_segments[indices] = answers["segment"]
    respondent_segments = np.zeros(answer_respondents.max() + 1, int)
    respondent_segments[answer_respondents[indices]] = answer_segments[indices]
    return Segmentation(column, segments["name"].to_list(), respondent_segments, answer_respondents, answer_segments)


def sum_residuals(ratings: Ratings, axis: int, rows: IntArray, segmentation: Segmentation) -> sparse.csr_array:
    """Return how each respondent departs from the panel on each of the sorted `rows`, as (n_respondents, n_rows).

    The offsets of segments and respondents are removed, so that a lenient segment differs on no feature.
    """
    values = ratings.values[:, axis]
    is_used = (segmentation.answer_segments >= 0) & ~np.isnan(values) & np.isin(ratings.rows, rows)
    values = values[is_used]
    weights = ratings.weights[is_used] / ratings.weights.max()
    products = np.searchsorted(rows, ratings.rows[is_used])
    respondents = segmentation.answer_respondents[is_used]

    residuals = values
    # The prior count shrinks a respondent's offset, which keeps the information of those who rated one product.
    for groups, prior_count in ((products, 0), (segmentation.answer_segments[is_used], 0), (respondents, 1)):
        counts = np.bincount(groups)[groups]
        means = np.bincount(groups, weights * residuals)[groups] / np.bincount(groups, weights)[groups]
        residuals = residuals - means * counts / (counts + prior_count)
    residuals /= np.abs(values).max(initial=1e-100)
    residuals[np.abs(residuals) < 1e-12] = 0
    shape = (len(segmentation.respondent_segments), len(rows))
    return sparse.csr_array((weights * residuals, (respondents, products)), shape)


def compute_contributions(design: Design, model: list[int], residuals: sparse.csr_array) -> list[FloatArray]:
    """Return, for each term, the respondents' contributions to its coefficients given the other terms of `model`.

    Each array has shape (n_respondents, rank), and its columns are orthonormal and centred.
    """
    model_columns = design.get_columns(model)
    inverse = np.linalg.inv(design.scatter[model_columns[:, None], model_columns])
    sums = residuals @ design.matrix
    sums -= sums.mean(axis=0)
    model_sums = sums[:, model_columns] @ inverse
    sums -= model_sums @ design.scatter[model_columns]
    sums[:, model_columns] = model_sums

    contributions: dict[int, FloatArray] = {}
    for indices, columns in design.batches:
        blocks = sums.T[columns]
        eigenvalues, eigenvectors = np.linalg.eigh(blocks @ blocks.mT)
        is_nonzero = eigenvalues > 1e-10 * eigenvalues[:, -1:] + 1e-20
        whitened = eigenvectors.mT @ blocks / np.sqrt(np.where(is_nonzero, eigenvalues, 1))[..., None]
        contributions |= {
            index: block[mask].T for index, block, mask in zip(indices, whitened, is_nonzero, strict=True)
        }
    return [contributions[index] for index in range(len(design.terms))]


def compute_difference_q_values(contributions: Sequence[FloatArray], segments: IntArray, seed: int) -> FloatArray:
    """Test each array of `contributions` for a difference between `segments`, by permuting the respondents.

    The p-values are adjusted for all the tests by the maximum statistic (Westfall and Young 1993).
    """
    widths = np.array([block.shape[1] for block in contributions], int)
    q_values = np.ones(len(widths))
    if not widths.any():
        return q_values
    values = np.hstack(contributions)
    moments = np.hstack([values, values**2])
    rng = np.random.default_rng(seed)
    chunk_size = max(_MAX_CHUNK_ENTRIES // ((segments.max() + 1) * max(moments.shape)), 16)
    maxima = []
    for start in range(0, PERMUTATION_COUNT, chunk_size):
        permutations = rng.permuted(np.tile(segments, (min(chunk_size, PERMUTATION_COUNT - start), 1)), axis=1)
        maxima.append(_compute_statistics(moments, permutations, widths[widths > 0]).max(axis=1))
    observed = _compute_statistics(moments, segments[None], widths[widths > 0])[0]
    exceedance_counts = (np.concatenate(maxima)[:, None] >= observed - 1e-9).sum(axis=0)
    q_values[widths > 0] = (1 + exceedance_counts) / (1 + PERMUTATION_COUNT)
    return q_values


def _compute_statistics(moments: FloatArray, assignments: IntArray, widths: IntArray) -> FloatArray:
    """Return Welch's statistic of each test as a z-score, with shape (n_assignments, n_tests).

    `moments` has the contributions followed by their squares, and each row of `assignments` a segment per respondent.
    """
    sizes = np.bincount(assignments[0])[:, None, None]
    respondent_count = len(moments)
    indicators = assignments == np.arange(len(sizes) - 1)[:, None, None]
    totals = indicators.astype(float) @ moments
    totals = np.concatenate([totals, moments.sum(axis=0) - totals.sum(axis=0, keepdims=True)])
    sums, squares = np.split(totals, 2, axis=2)
    # Each segment has its own variance, with one average respondent added so that it is never 0.
    precisions = sizes * (sizes + 1) / (squares + 1 / respondent_count)
    means = sums / sizes
    means -= (precisions * means).sum(axis=0) / precisions.sum(axis=0)
    chi_squares = np.add.reduceat((precisions * means**2).sum(axis=0), np.cumsum(widths) - widths, axis=1)
    # The Wilson-Hilferty transformation makes tests with different degrees of freedom comparable.
    df = widths * (len(sizes) - 1)
    return np.asarray((np.cbrt(chi_squares / df) - 1 + 2 / (9 * df)) / np.sqrt(2 / (9 * df)))
