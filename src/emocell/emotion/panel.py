"""Panel competence (Puuronen and Terziyan 2000): respondent weights, and relations within a survey."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import FloatArray, IntArray
from emocell.data.ratings import ResponseMatrix
from emocell.display import TabularResult, format_cell
from emocell.emotion.votes import VoteMatrix, compute_respondent_weights, divide_or_default, infer_answer_limits
from emocell.errors import Argument, InputError, format_count, format_suggestion, format_value
from emocell.fork_proxy import fork_safe_mutator
from emocell.io.survey.column_names import WEIGHT_COLUMN
from emocell.io.survey.reader import SurveyLike
from emocell.validation import as_list, check_option

type Limits = tuple[float, float] | Mapping[str, tuple[float, float]] | None

MAX_RELATION_ENTRIES = 50_000_000

_FORMS = ("sum", "normalised", "thresholded")
_VERDICT_MARGIN = 0.25  # The distance of a normalised fit from 0.5 that a verdict needs.
_MAX_PRINTED_COLUMNS = 12


@dataclass(frozen=True, repr=False, eq=False)
class Relation(TabularResult):
    """The result of `Panel.relation`: a labelled matrix.

    Attributes
    ----------
    title : str
        The printed heading.
    kind : {"respondent", "product", "word"}
        The set that the rows belong to.
    rows, columns : tuple
        The labels.
    values : ndarray of shape (n_rows, n_columns)
        NaN marks a pair with no answers.
    """

    title: str
    kind: str
    rows: tuple[Any, ...]
    columns: tuple[Any, ...]
    values: FloatArray

    def to_polars(self) -> pl.DataFrame:
        """Convert the relation to a Polars frame.

        Returns
        -------
        polars.DataFrame
            A column of row labels, followed by the matrix, with nulls for NaN.
        """
        names = list(map(str, self.columns))
        columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(names, self.values.T, strict=True)]
        label_column = self.kind
        while label_column in names:
            label_column = f"({label_column})"
        return pl.DataFrame([pl.Series(label_column, self.rows), *columns])

    def _format_heading(self) -> list[str]:
        return [self.title]

    def _build_display_table(self) -> pl.DataFrame:
        return self.to_polars()[:, : 1 + _MAX_PRINTED_COLUMNS]

    def _format_notes(self) -> list[str]:
        hidden_count = len(self.columns) - _MAX_PRINTED_COLUMNS
        return [f"… and {hidden_count:,} more columns."] if hidden_count > 0 else []


@dataclass(frozen=True, repr=False, eq=False)
class Verdicts(TabularResult):
    """The words that the panel accepts and rejects for each product.

    Attributes
    ----------
    fit : Relation
        The normalised relation between products and words.
    """

    fit: Relation

    def to_polars(self) -> pl.DataFrame:
        """Convert the verdicts to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per product, with its `id` and the word lists `is` and `is not`, each by decreasing consensus.
        """
        return pl.DataFrame({"id": self.fit.rows, "is": self._list_words(1), "is not": self._list_words(-1)})

    def _list_words(self, sign: int) -> pl.Series:
        """List each product's words whose thresholded fit equals `sign`."""
        word_lists = []
        for fits, signs in zip(self.fit.values, _apply_threshold(self.fit.values, _VERDICT_MARGIN), strict=True):
            order = np.argsort(-sign * fits, kind="stable")
            word_lists.append([self.fit.columns[index] for index in order if signs[index] == sign])
        return pl.Series(word_lists, dtype=pl.List(pl.String))

    def _format_notes(self) -> list[str]:
        if (_apply_threshold(self.fit.values, _VERDICT_MARGIN) > 0).any():
            return []
        return [
            f"No word has the 75% support that a verdict needs; the maximum is {np.nanmax(self.fit.values):.0%}. "
            'In Python, panel.relation("product", "word") gives the support for each.'
        ]


class Panel(TabularResult):
    """The respondents of a survey, each weighted by agreement with the others. It prints the lowest weights first.

    Parameters
    ----------
    ratings : path or frame
        One row per answer, with `respondent`, `id`, and one column per word. Answers are checkboxes (0 or 1), votes
        (−1, 0 or 1) or graded ratings, and can be missing.
    limits : (low, high), or a mapping from word to (low, high), optional
        The answers that fully reject and fully accept a word. By default they are inferred from the answers. A single
        pair is also passed to `read_survey`, which reads missing-value codes outside it as missing.
    id : str or list of str, optional
        The columns that identify the product, if not `id`.
    scales : list of str, optional
        The columns to use, as in `read_survey`.

    Attributes
    ----------
    respondents, products, words : tuple
        In order of first appearance.
    quality : ndarray of shape (n_respondents,)
        The panel's mean support for each respondent's votes, from 0 to 1.
    agreement : ndarray of shape (n_respondents,)
        Each respondent's correlation with the mean of the others; NaN with fewer than 3 comparable answers.
    weights : ndarray of shape (n_respondents,)
        From 0.05, for a respondent who disagrees with the others, to 1.
    ratings : polars.DataFrame
        The ratings with `weights` in the column `respondent_weight`, multiplied by any existing weights.

    Raises
    ------
    InputError
        If a respondent or product id is missing, there is only one respondent, or an answer is outside `limits`.

    Examples
    --------
    >>> panel = Panel(pl.DataFrame({
    ...     "respondent": ["a", "a", "b", "b", "c", "c"], "id": ["vase", "mug"] * 3,
    ...     "elegant": [7, 1, 6, 2, 6, 3], "sturdy": [2, 7, 1, 6, 3, 4]}))
    >>> panel.verdicts
    id    is       is not
    vase  elegant  sturdy
    mug   sturdy   elegant
    """

    @fork_safe_mutator
    def __init__(
        self,
        ratings: SurveyLike,
        *,
        limits: Limits = None,
        id: str | Sequence[str] | None = None,
        scales: Sequence[str] | None = None,
    ) -> None:
        survey = ResponseMatrix.read(ratings, id, scales, None if isinstance(limits, Mapping) else limits)
        self.words = survey.scales
        self.respondents, respondent_indices = _factorize_columns(survey.table, ("respondent",))
        self.products, product_indices = _factorize_columns(survey.table, survey.keys)
        if len(self.respondents) < 2:
            raise InputError('A panel needs at least 2 respondents, but the column "respondent" has only one value.')

        self._limits = _resolve_limits(limits, self.words, survey.values)
        low, high = self._limits
        votes = (2 * survey.values - low - high) / np.where(high > low, high - low, 1)
        self._votes = VoteMatrix.from_answers(respondent_indices, product_indices, votes)

        support = self._votes.compute_support()
        self.quality = divide_or_default(
            self._votes.sum_by_respondent(support.normalized.sum(axis=1)),
            self._votes.sum_by_respondent(support.is_comparable.sum(axis=1)),
        )
        self.agreement, sample_sizes = self._votes.compute_agreement()
        weights = compute_respondent_weights(self.agreement, sample_sizes)
        self._has_significant_agreement = weights is not None
        self.weights = np.ones(len(self.respondents)) if weights is None else weights
        row_weights = pl.Series(WEIGHT_COLUMN, survey.weights * self.weights[respondent_indices])
        self.ratings = survey.table.with_columns(row_weights)

    @property
    def verdicts(self) -> Verdicts:
        """For each product, the words whose mean vote is in the top or the bottom quarter of the scale."""
        return Verdicts(self.relation("product", "word"))

    def relation(self, rows: str, columns: str, *, via: str | Sequence[str] = (), form: str = "normalised") -> Relation:
        """Compute the relation between two of the panel's sets, or between the members of one.

        Parameters
        ----------
        rows, columns : {"respondent", "product", "word"}
            Products and words give each word's fit. Respondents and either other set give their competence. A set
            and itself gives the similarity of its members.
        via : str or list of str, optional
            For a set and itself: one or both of the other sets, through which the members are compared.
        form : {"normalised", "sum", "thresholded"}, default="normalised"
            Values from 0 to 1, raw sums, or −1, 0 and 1.

        Returns
        -------
        Relation

        Raises
        ------
        InputError
            If the sets do not form a valid relation, or a matrix would exceed 50 million entries.
        """
        labels = {"respondent": self.respondents, "product": self.products, "word": self.words}
        rows = check_option(rows, "rows", labels)
        columns = check_option(columns, "columns", labels)
        form = check_option(form, "form", _FORMS)
        path = [rows, *(check_option(name, "via", labels) for name in as_list(via)), columns]
        _check_relation_path(path, {name: len(members) for name, members in labels.items()})

        if rows == columns:
            steps = [np.nan_to_num(self._compute_external_relation(*pair)[0]) for pair in pairwise(path)]
            sums = reduce(np.matmul, steps)
            normalized = (1 + sums / (np.abs(sums).max() or 1)) / 2
        else:
            sums, normalized = self._compute_external_relation(rows, columns)
        if form == "thresholded":
            is_competence = rows != columns and "respondent" in path
            values = _apply_threshold(normalized, 0 if is_competence else _VERDICT_MARGIN)
        else:
            values = sums if form == "sum" else normalized
        return Relation(f"{' – '.join(path)}, {form}", rows, labels[rows], labels[columns], values)

    def predict(self, respondent: Hashable, product: Hashable) -> dict[str, float]:
        """Predict a respondent's answers for a product.

        Parameters
        ----------
        respondent, product : int or str
            Entries of `respondents` and `products`.

        Returns
        -------
        dict of str to float
            The answer on each word's scale. An answer that the respondent gave is returned unchanged.

        Raises
        ------
        InputError
            If the respondent or the product is not in the panel.
        """
        respondent_index = _find_label_index(respondent, self.respondents, "respondent")
        product_index = _find_label_index(product, self.products, "product")
        low, high = self._limits
        answers = low + (self._votes.predict(respondent_index, product_index, self.weights) + 1) / 2 * (high - low)
        return dict(zip(self.words, answers.tolist(), strict=True))

    def to_polars(self) -> pl.DataFrame:
        """Convert the panel to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per respondent, with `respondent`, the count of `answers`, `quality`, `agreement` and `weight`.
        """
        columns = {
            "respondent": self.respondents,
            "answers": self._votes.sum_by_respondent(self._votes.is_present.sum(axis=1)).astype(int),
            "quality": self.quality,
            "agreement": self.agreement,
            "weight": self.weights,
        }
        return pl.DataFrame(columns, nan_to_null=True)

    def _compute_external_relation(self, rows: str, columns: str) -> tuple[FloatArray, FloatArray]:
        """Return the raw and the normalised relation between two different sets."""
        matrix = self._votes
        if {rows, columns} == {"product", "word"}:
            vote_sums = matrix.sum_by_product(matrix.votes)
            voter_counts = matrix.sum_by_product(matrix.is_present)
            sums = np.where(voter_counts > 0, vote_sums, np.nan)
            normalized = divide_or_default(vote_sums + voter_counts, 2 * voter_counts)
        elif {rows, columns} == {"respondent", "word"}:
            raw_sums, normalized_sums, comparable_counts = map(matrix.sum_by_respondent, matrix.compute_support())
            sums = np.where(matrix.sum_by_respondent(matrix.is_present) > 0, raw_sums, np.nan)
            normalized = divide_or_default(normalized_sums, comparable_counts)
        else:
            support = matrix.compute_support()
            sums, normalized = np.full((2, len(self.respondents), len(self.products)), np.nan)
            entries = matrix.respondent_indices, matrix.product_indices
            sums[entries] = np.where(matrix.is_present.any(axis=1), support.raw.sum(axis=1), np.nan)
            normalized[entries] = divide_or_default(support.normalized.sum(axis=1), support.is_comparable.sum(axis=1))
        is_transposed = rows == "word" or columns == "respondent"
        return (sums.T, normalized.T) if is_transposed else (sums, normalized)

    def _format_heading(self) -> list[str]:
        sizes = {"respondent": len(self.respondents), "product": len(self.products), "word": len(self.words)}
        size_text = ", ".join(format_count(size, noun) for noun, size in sizes.items())
        ranges = dict.fromkeys(f"{format_cell(low)} to {format_cell(high)}" for low, high in self._limits.T.tolist())
        return [f"Panel of {size_text}; answers from {' and '.join(ranges)}"]

    def _build_display_table(self) -> pl.DataFrame:
        table = self.to_polars().sort("weight", "agreement", nulls_last=True, maintain_order=True)
        return table.with_columns(pl.col("quality", "agreement", "weight").round(2))

    def _format_notes(self) -> list[str]:
        if not self._has_significant_agreement:
            return ["There is too little agreement about the products to weight respondents, so every weight is 1."]
        return [f"{format_count(int((self.weights < 0.5).sum()), 'respondent')} with under half the full weight."]


def _apply_threshold(normalized: FloatArray, margin: float) -> FloatArray:
    """Return 1 or −1 where a value is at least `margin` above or below 0.5, and otherwise 0. NaN propagates."""
    deviations = (normalized - 0.5).round(12)
    signs: FloatArray = np.sign(deviations) * (np.abs(deviations) >= margin) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    return signs


def _factorize_columns(table: pl.DataFrame, names: Sequence[str]) -> tuple[tuple[Any, ...], IntArray]:
    """Return the distinct labels of the columns `names`, in order of appearance, and each row's index into them."""
    for name in names:
        if name not in table.columns:
            raise InputError(
                f"A panel needs individual answers, with a column {format_value(name)}. "
                f"{format_suggestion(name, table.columns)}"
            )
        if table[name].has_nulls():
            row_number = table[name].is_null().arg_true()[0] + 1
            raise InputError(
                f"Row {row_number:,} of the ratings has no {format_value(name)}. Fill it in, or drop the row."
            )
    labels = table[names[0]] if len(names) == 1 else table.select(pl.concat_str(names, separator=" / ")).to_series()
    unique_labels = labels.unique(maintain_order=True)
    return tuple(unique_labels), labels.replace_strict(unique_labels, np.arange(len(unique_labels))).to_numpy()


def _find_label_index(label: object, labels: tuple[Any, ...], noun: str) -> int:
    """Return the index of `label` in `labels`, compared as strings, or raise."""
    label_texts = list(map(str, labels))
    if str(label) not in label_texts:
        raise InputError(f"The panel has no {noun} {format_value(label)}. {format_suggestion(label, labels)}")
    return label_texts.index(str(label))


def _resolve_limits(limits: Limits, words: tuple[str, ...], values: FloatArray) -> FloatArray:
    """Return the bounds of each word, of shape (2, n_words): from `limits` where it has them, and else inferred."""
    resolved_limits = infer_answer_limits(values)
    if not limits:
        return resolved_limits
    for word, word_limits in (limits if isinstance(limits, Mapping) else dict.fromkeys(words, limits)).items():
        word_index = _find_label_index(word, words, "word")
        min_answer = np.nanmin(values[:, word_index])
        max_answer = np.nanmax(values[:, word_index])
        bounds = np.asarray(word_limits)
        is_numeric_pair = bounds.shape == (2,) and bounds.dtype.kind in "iuf"
        if not (is_numeric_pair and -np.inf < bounds[0] <= min_answer and max_answer <= bounds[1] < np.inf):
            raise InputError(
                t"The answers for {format_value(word)} range from {min_answer:g} to {max_answer:g}, so "
                t"{Argument('limits')} must be a finite (low, high) that contains them, not {word_limits}."
            )
        resolved_limits[:, word_index] = bounds
    return resolved_limits


def _check_relation_path(path: list[str], set_sizes: dict[str, int]) -> None:
    """Raise unless `path` is two different sets or a cycle, and each matrix along it is within the size limit."""
    is_cycle = path[0] == path[-1]
    if len(set(path)) != max(len(path) - 1, 2) or is_cycle != (len(path) > 2):
        raise InputError(
            "rows and columns must be two different sets without via, or the same set with other sets in via: "
            'relation("word", "word", via="product").'
        )
    for first, second in [*pairwise(path), *((path[0], name) for name in path[1:])]:
        if set_sizes[first] * set_sizes[second] > MAX_RELATION_ENTRIES:
            raise InputError(
                f"A relation of {format_count(set_sizes[first], first)} by {format_count(set_sizes[second], second)} "
                f"exceeds the limit of {MAX_RELATION_ENTRIES:,} pairs. Build the panel from a subset of the ratings."
            )
