"""The region of the rating space that a word, a phrase or a cell names, and each product's position relative to it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from emocell.arrays import FloatArray
from emocell.cells.phrases import Phrase, apply_operator, parse_phrase
from emocell.cells.reach import Reach
from emocell.data.ratings import Ratings
from emocell.emotion.scales import find_logarithmic_axes, to_model_units, to_rating_units
from emocell.errors import InputError, format_value
lazy from emocell.cells.cell import EmotionalCell
lazy from emocell.cells.concept import FuzzySet
lazy from emocell.cells.space import check_scale_compatibility

# The first pattern that splits a scale's name in two applies, so "low-tech / high-tech" splits at the slash.
_POLE_SEPARATORS = (r"(?i)\s+(?:vs\.?|versus|[-–—])\s+", r"[/|↔]", r"[–—]", r"-")
_DEGREE_GRID = np.linspace(0, 1, 4097)


class _WordCell(NamedTuple):
    """The cell of a word on one scale. A `reach` of None marks a binary scale, whose mean is the degree."""

    axis_index: int
    sign: int
    kernel_start: float  # on the scale times `sign`
    reach: Reach | None
    sd: float  # of the products' means

    def compute_degrees(self, means: FloatArray) -> FloatArray:
        distances = np.maximum(self.kernel_start - self.sign * means[:, self.axis_index], 0)
        return np.maximum(1 - distances, 0) if self.reach is None else self.reach.membership(distances)

    def get_cutoff(self, degree: float) -> float:
        """Return the mean rating at which the word has `degree`."""
        return self.sign * (self.kernel_start - (1 - degree if self.reach is None else self.reach.quantile(1 - degree)))


# A style needs its region for the degrees, for the tests, and again for each bootstrap sample.
_word_cells = WeakKeyDictionary[Ratings, dict[tuple[str, bool], _WordCell]]()


@dataclass(frozen=True, eq=False)
class PhraseRegion:
    """A phrase of rated words, each of which is a cell at one end of its scale."""

    phrase: Phrase
    cells: Mapping[tuple[str, bool], _WordCell]  # by scale and whether the cell is at its low end

    @classmethod
    def fit(cls, ratings: Ratings, text: str) -> PhraseRegion:
        """Parse `text`, and fit each word's cell to the products' mean `ratings`."""
        words = _list_words(ratings)
        phrase = _resolve_words(parse_phrase(text, words), words)
        fitted_cells = _word_cells.setdefault(ratings, {})
        cells: dict[tuple[str, bool], _WordCell] = {}

        def fit_cell(axis: str, is_low: bool) -> FloatArray:
            if (axis, is_low) not in fitted_cells:
                fitted_cells[axis, is_low] = _fit_word_cell(ratings, axis, is_low)
            cells[axis, is_low] = fitted_cells[axis, is_low]
            return np.empty(0)

        phrase.evaluate(fit_cell)
        return cls(phrase, cells)

    @property
    def axis_indices(self) -> list[int]:
        """The scales that the region depends on."""
        return list(dict.fromkeys(cell.axis_index for cell in self.cells.values()))

    @property
    def cutoffs(self) -> dict[str, float]:
        """The mean rating at which each word has a degree of 0.5."""
        return {f"low {axis}" if is_low else axis: cell.get_cutoff(0.5) for (axis, is_low), cell in self.cells.items()}

    def compute_degrees(self, means: FloatArray) -> FloatArray:
        """Return the degree of each row of `means`, which has a column for every scale."""
        return self.phrase.evaluate(lambda axis, is_low: self.cells[axis, is_low].compute_degrees(means))

    def compute_margins(self, means: FloatArray) -> FloatArray:
        """Return each row's signed distance from the degree 0.5 in standard deviations, which is positive inside."""

        def compute_margin(phrase: Phrase, degree: float) -> FloatArray:
            match phrase.operator:
                case None:
                    cell = self.cells[phrase.word, phrase.is_low]
                    return cell.sign * (means[:, cell.axis_index] - cell.get_cutoff(degree)) / cell.sd
                case "not":
                    return -compute_margin(phrase.operands[0], 1 - degree)
                case "and" | "or":
                    margins = (compute_margin(operand, degree) for operand in phrase.operands)
                    return apply_operator(phrase.operator, margins)
                case hedge:
                    operand_degree = np.interp(degree, apply_operator(hedge, [_DEGREE_GRID]), _DEGREE_GRID)
                    return compute_margin(phrase.operands[0], float(np.clip(operand_degree, 1e-9, 1 - 1e-9)))

        return compute_margin(self.phrase, 0.5)


@dataclass(frozen=True, eq=False)
class CellRegion:
    """A cell or a concept on the rated scales."""

    cell: FuzzySet
    axis_indices: list[int]

    @classmethod
    def fit(cls, ratings: Ratings, cell: object) -> CellRegion:
        """Raise unless `cell` is on the scales of `ratings`."""
        if not isinstance(cell, FuzzySet):
            raise InputError(
                f'cell must be an EmotionalCell or a Concept, such as lexicon["calm"], not {format_value(cell)}.'
            )
        check_scale_compatibility(cell, ratings.axes, ratings.ranges.tolist())
        return cls(cell, [ratings.axes.index(axis) for axis in cell.axes or ratings.axes])

    @property
    def cutoffs(self) -> dict[str, float]:
        """A cell has no cut-off on a single scale."""
        return {}

    def compute_degrees(self, means: FloatArray) -> FloatArray:
        """Return the membership of each row of `means`, or NaN if it lacks one of the cell's scales."""
        points = means[:, self.axis_indices]
        is_complete = ~np.isnan(points).any(axis=1)
        degrees = np.full(len(points), np.nan)
        degrees[is_complete] = self.cell.membership(points[is_complete])
        return degrees

    def compute_margins(self, means: FloatArray) -> FloatArray:
        """Return a score for each row that is positive inside. Unlike a membership, a distance does not underflow."""
        margins = self.compute_degrees(means) - 0.5
        if isinstance(self.cell, EmotionalCell):
            is_complete = ~np.isnan(margins)
            distances = self.cell.distance(means[is_complete][:, self.axis_indices])
            margins[is_complete] = self.cell.reach.quantile(0.5) - distances
        return margins


type RatedRegion = PhraseRegion | CellRegion


def fit_region(ratings: Ratings, word: str | None, cell: object) -> RatedRegion:
    """Return the region of the phrase `word` or, if that is None, of `cell`."""
    return CellRegion.fit(ratings, cell) if word is None else PhraseRegion.fit(ratings, word)


def shrink_means(ratings: Ratings) -> FloatArray:
    """Shrink each mean that has fewer answers than is typical toward the overall mean, by its relative precision."""
    means = ratings.means
    if len(ratings.rows) == len(means.rows):
        return means.values
    is_logarithmic = find_logarithmic_axes(ratings)
    values = to_model_units(means.values, is_logarithmic)
    precisions = ratings.compute_precisions()
    factors = np.ones(values.shape)
    for index in np.flatnonzero(precisions.any(axis=0)):
        typical = np.quantile(precisions[:, index], 0.5, weights=means.counts[:, index], method="inverted_cdf")
        factors[:, index] = precisions[:, index] / typical
    centers = np.nansum(precisions * values, axis=0) / np.maximum(precisions.sum(axis=0), 1e-300)
    shrunk = to_rating_units(centers + factors * (values - centers), is_logarithmic)
    return np.where(factors < 1 - 1e-9, shrunk, means.values)


def _list_words(ratings: Ratings) -> dict[str, tuple[str, bool]]:
    """Map each scale, and each unambiguous pole of a bipolar one, to the scale and whether it is the low end."""
    poles: dict[str, list[tuple[str, str, bool]]] = {}
    for axis in ratings.axes:
        is_reversed = axis in ratings.options.reversed_axes
        for word, is_low in zip(_split_poles(axis), (not is_reversed, is_reversed), strict=False):
            poles.setdefault(word.casefold(), []).append((word, axis, is_low))
    words = {axis: (axis, False) for axis in ratings.axes}
    axis_keys = {axis.casefold() for axis in ratings.axes}
    for key, ((word, axis, is_low), *duplicates) in poles.items():
        if not duplicates and key not in axis_keys:
            words[word] = axis, is_low
    return words


def _split_poles(axis: str) -> Sequence[str]:
    for separator in _POLE_SEPARATORS:
        parts = [part.strip() for part in re.split(separator, axis)]
        if len(parts) == 2 and all(parts):
            return parts
    return ()


def _resolve_words(phrase: Phrase, words: Mapping[str, tuple[str, bool]]) -> Phrase:
    """Replace each pole in `phrase` with its scale."""
    if phrase.operator is not None:
        return replace(phrase, operands=tuple(_resolve_words(operand, words) for operand in phrase.operands))
    axis, is_low = words[phrase.word]
    return Phrase(word=axis, is_low=is_low != phrase.is_low)


def _fit_word_cell(ratings: Ratings, axis: str, is_low: bool) -> _WordCell:
    """Fit a cell whose kernel starts at the 90th percentile of the means, and whose reach is near 0 at their median."""
    axis_index = ratings.axes.index(axis)
    sign = -1 if is_low else 1
    means = np.sort(sign * shrink_means(ratings)[:, axis_index])  # Sorting first makes the quantiles faster.
    means = means[: np.searchsorted(means, np.nan)]
    if not len(means) or not means[-1] - means[0] > 1e-9 * max(means[-1], -means[0]):
        raise InputError(
            f"Every product has the same mean rating on {format_value(axis)}, so it defines no style. "
            "Choose another word."
        )
    sd = float(means.std()) or 1.0
    answers = ratings.values[:, axis_index]
    if ((answers == 0) | (answers == 1) | np.isnan(answers)).all():
        return _WordCell(axis_index, sign, float(not is_low), None, sd)

    shell_start, kernel_start = np.quantile(means, [0.5, 0.9])
    # If the two quantiles tie, move one of them to the adjacent distinct value.
    if kernel_start == shell_start == means.max():
        shell_start = means[means < kernel_start].max()
    elif kernel_start == shell_start:
        kernel_start = means[means > shell_start].min()
    width = float(kernel_start - shell_start)
    return _WordCell(axis_index, sign, float(kernel_start), Reach(width / 2, width / 4), sd)
