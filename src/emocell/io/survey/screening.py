"""Detection of values and columns that are not ratings: missing-value codes, timestamps and respondent attributes."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.parsing import take_strided, to_numbers
from emocell.io.raw_table import RawTable
from emocell.io.survey.column_names import RESPONDENT_COLUMN, is_metadata_name
from emocell.io.survey.options import ValueRange
from emocell.io.survey.pivot import locate_column

MIN_RATING_COUNT = 30
"""With this many ratings, a value that does not occur is probably not a point of the scale."""
MAX_LIKERT_VALUE = 11
"""The highest point of a typical discrete rating scale."""

# Conventional codes, and repeated digits, which are also what a key pressed twice gives.
_LARGE_CODES = {97, 98, 997, 998, 9998, *(int(digit * length) for digit in "23456789" for length in range(2, 7))}
_CONVENTIONAL_CODES = [float(code) for code in (-1, -7, -8, -9, 9, *_LARGE_CODES, *(-code for code in _LARGE_CODES))]
_MIN_UNIX_TIMESTAMP = 1e9
_MIN_EXPECTED_GAP_COUNT = 5
_SAMPLE_SIZE = 5000


class RatingSummary(NamedTuple):
    """The number and the range of some ratings. An empty range runs from +inf to -inf."""

    rating_count: int = 0
    low: float = math.inf
    high: float = -math.inf


def _merge_summaries(summaries: Iterable[RatingSummary]) -> RatingSummary:
    counts, lows, highs = zip(RatingSummary(), *summaries, strict=True)
    return RatingSummary(sum(counts), min(lows), max(highs))


def get_value_range(column: pl.Series) -> ValueRange:
    """Return the minimum and maximum of a float column, or (0, 0) if it is empty."""
    low = column.min()
    high = column.max()
    return (low, high) if isinstance(low, float) and isinstance(high, float) else (0.0, 0.0)


def estimate_bounds(survey: pl.DataFrame, name: str, scale_names: Sequence[str]) -> ValueRange:
    """Return the most common range among `scale_names` that contains scale `name`, whose extremes may be unused."""
    low, high = get_value_range(survey[name])
    range_counts = Counter(get_value_range(survey[scale_name]) for scale_name in scale_names)
    candidates = [bounds for bounds in range_counts if bounds[0] <= low and high <= bounds[1]]
    return max(candidates, key=lambda bounds: (range_counts[bounds], bounds[1] - bounds[0]))


def mask_codes(column: pl.Series, codes: Collection[float]) -> pl.Series:
    """Replace `codes` with null."""
    return column.set(column.is_in(list(codes)).fill_null(False), None) if codes else column


def find_missing_codes(
    ratings_by_scale: Mapping[str, pl.Series], limits: ValueRange | None, prior: Mapping[str, RatingSummary]
) -> dict[str, list[float]]:
    """Return, for each scale, the conventional missing-value codes that occur in it and lie off its range.

    The range is `limits` if given. Otherwise it is estimated from the other values, and from the `prior` ratings of
    earlier batches.
    """
    candidates: dict[str, list[float]] = {}
    other_values: dict[str, pl.Series] = {}
    summaries: dict[str, RatingSummary] = {}
    for name, ratings in ratings_by_scale.items():
        is_candidate = ratings.is_in(_CONVENTIONAL_CODES)
        candidates[name] = ratings.filter(is_candidate).unique().sort().to_list()
        other_values[name] = ratings.filter(~is_candidate)
        value_range = get_value_range(other_values[name]) if len(other_values[name]) else ()
        summaries[name] = RatingSummary(ratings.count(), *value_range)
    if limits:
        low, high = limits
        return {name: [code for code in codes if not low <= code <= high] for name, codes in candidates.items()}

    survey_summary = _merge_summaries([*summaries.values(), *prior.values()])
    has_other_values = any(map(len, other_values.values()))

    def is_missing_code(code: float, name: str) -> bool:
        scale_prior = prior.get(name, RatingSummary())
        if scale_prior.low <= code <= scale_prior.high:
            return False
        if 9 < code < 100 and not has_other_values:  # Indistinguishable from answers on a slider.
            return False
        if code in (9, -1) and not scale_prior.rating_count:
            points = other_values[name].drop_nulls().unique()
            if len(points) > 1 and (points % 2 == 1).all():
                return False  # A scale such as 1/3/5/7/9.
        if code in (9, -1) and _has_gap_before(
            code, ratings_by_scale[name], _merge_summaries([summaries[name], scale_prior])
        ):
            return True
        return _is_off_scale(code, _merge_summaries([summaries[name], scale_prior]), survey_summary)

    return {name: [code for code in codes if is_missing_code(code, name)] for name, codes in candidates.items()}


def _has_gap_before(code: float, ratings: pl.Series, scale: RatingSummary) -> bool:
    """Return whether `code` (9 or -1) and the nearest point are too frequent for a gap between them by chance."""
    if scale.high - scale.low < 2 or (scale.high > 7 if code == 9 else scale.low < 1):
        return False
    nearest_point = scale.high if code == 9 else scale.low
    expected_gap_count = math.sqrt(int((ratings == code).sum()) * int((ratings == nearest_point).sum()))
    return expected_gap_count >= _MIN_EXPECTED_GAP_COUNT


def _is_off_scale(code: float, scale: RatingSummary, survey: RatingSummary) -> bool:
    """Return whether `code` lies off its scale, given the ranges of the other values in the `scale` and `survey`."""
    if code in (9, -1):
        # Many scales include these values, so only a large sample rules them out.
        max_point = 7 if survey.rating_count >= 5 * MIN_RATING_COUNT else 5
        is_separated = survey.low >= 1 if code == -1 else survey.low >= -3 and survey.high <= max_point
        return is_separated and survey.rating_count >= MIN_RATING_COUNT and survey.high - survey.low >= 2
    # A small sample does not show the range of its scale, so pool it with the other scales.
    reference = scale if scale.rating_count >= MIN_RATING_COUNT / 2 else survey
    if code > 0:
        return reference.high <= (MAX_LIKERT_VALUE if code < 100 else code / 4)
    return reference.low >= 0 or code < -2 * max(-reference.low, reference.high)


def check_bounds(table: RawTable, ratings: pl.Series, bounds: ValueRange) -> None:
    """Raise if `ratings`, a parsed column of `table`, has a value outside `bounds`."""
    low, high = bounds
    if len(row_indices := (~ratings.is_between(low, high)).fill_null(False).arg_true()):
        location = locate_column(table, ratings.name).format_location(row_indices.head(1))
        raise InputError(
            t"{location}: {format_value(ratings.name)} is "
            t"{ratings[row_indices[0]]:g}, which is not between {low:g} and {high:g}, the limits of its scale. "
            t"Correct it, or list it in {Argument('missing')}."
        )


def resembles_ratings(cells: pl.Series, other_scales: Sequence[pl.Series]) -> bool:
    """Return whether the unparsed `cells` have the range and the precision of the unparsed `other_scales`."""
    numbers = _sample_numbers(cells)
    samples = [sample for sample in map(_sample_numbers, other_scales) if len(sample)]
    if numbers.is_empty():
        return False
    low, high = get_value_range(numbers)
    if not samples:
        return high <= MAX_LIKERT_VALUE
    lows, highs = zip(*map(get_value_range, samples), strict=True)
    other_low = statistics.median_low(lows)
    other_high = statistics.median_low(highs)
    span = other_high - other_low
    has_fractions = any((sample % 1 != 0).any() for sample in samples)
    if (numbers % 1 != 0).any() != has_fractions:
        return False
    # The means of different scales vary more in range than individual ratings do.
    margin, min_span = (span, 0) if has_fractions and other_high <= MAX_LIKERT_VALUE else (span / 4, 0.6 * span)
    return other_low - margin < low and high < other_high + margin and high - low >= min_span


def _sample_numbers(cells: pl.Series) -> pl.Series:
    numbers = to_numbers(cells.drop_nulls().head(_SAMPLE_SIZE)).drop_nulls()
    return numbers.filter(~numbers.is_in([code for code in _CONVENTIONAL_CODES if code < -1 or code >= 97]))


def find_non_rating_columns(
    survey: pl.DataFrame, key_columns: Sequence[str], scale_names: Sequence[str], *, is_typed: bool
) -> set[str]:
    """Return those of `scale_names` that hold Unix times or describe respondents.

    The names in a typed survey have not been checked, so there it also returns the implausible ones.
    """
    return {
        *(name for name in scale_names if get_value_range(survey[name])[0] >= _MIN_UNIX_TIMESTAMP),
        *_find_respondent_attributes(survey, key_columns, scale_names),
        *(_find_metadata_columns(survey, scale_names) if is_typed else ()),
    }


def _find_metadata_columns(survey: pl.DataFrame, scale_names: Sequence[str]) -> list[str]:
    """Return those of `scale_names` that are named like metadata, and exceed the range of every plausible scale."""
    max_values = {name: get_value_range(survey[name])[1] for name in scale_names}
    metadata_names = list(filter(is_metadata_name, scale_names))
    max_rating = max((value for name, value in max_values.items() if name not in metadata_names), default=math.inf)
    return [name for name in metadata_names if max_values[name] > max(2 * max_rating, MAX_LIKERT_VALUE)]


def varies_within(respondents: pl.Series, values: pl.Series) -> bool:
    """Return whether some respondent has two different `values`."""
    answers = pl.DataFrame({"respondent": respondents, "value": values}).drop_nulls()
    return answers.n_unique() > answers["respondent"].n_unique()


def _find_respondent_attributes(
    survey: pl.DataFrame, key_columns: Sequence[str], scale_names: Sequence[str]
) -> list[str]:
    """Return those of `scale_names` that are constant across each respondent's products, such as age."""
    if RESPONDENT_COLUMN not in survey.columns:
        return []
    has_likert_scale = any(get_value_range(survey[name])[1] <= MAX_LIKERT_VALUE for name in scale_names)
    if len(survey) > _SAMPLE_SIZE:  # One respondent's varying ratings suffice to clear a scale.
        respondents = survey[RESPONDENT_COLUMN]
        sample = survey.filter(respondents.is_in(respondents.drop_nulls().head(20).implode()))
        sample = sample.unique([RESPONDENT_COLUMN, *key_columns], maintain_order=True)
        scale_names = [name for name in scale_names if not varies_within(sample[RESPONDENT_COLUMN], sample[name])]
        if not scale_names:
            return []
    sorted_survey = survey.filter(pl.col(RESPONDENT_COLUMN).is_not_null()).sort(RESPONDENT_COLUMN)
    product_hashes = pl.DataFrame([sorted_survey[name] for name in key_columns]).hash_rows()

    attribute_names = []
    for name in scale_names:
        is_present = sorted_survey[name].is_not_null()
        values = sorted_survey[name].filter(is_present)
        respondents = sorted_survey[RESPONDENT_COLUMN].filter(is_present)
        products = product_hashes.filter(is_present)
        is_next_product = (respondents == respondents.shift()) & (products != products.shift())
        if (is_next_product & (values != values.shift())).any():
            continue
        # A rarely checked box is constant by chance, as is a scale on which all products are equal.
        is_rare_indicator = values.is_in([0.0, 1.0]).all() and min(values.sum(), len(values) - values.sum()) < 8
        is_above_likert = get_value_range(values)[0] > MAX_LIKERT_VALUE
        if is_rare_indicator or (values.n_unique() == 1 and not is_above_likert):
            continue
        min_repeat_count = 1 if is_above_likert and has_likert_scale else 4
        if is_next_product.sum() >= min_repeat_count:
            attribute_names.append(name)
    return attribute_names


def find_checkbox_scales(
    survey: pl.DataFrame, scale_names: Sequence[str], symbol_names: Collection[str] = ()
) -> list[str]:
    """Return those of `scale_names` that hold only 1 and null, where null stands for an unchecked box.

    In a small sample the 1s may be ratings, except in `symbol_names`, whose cells were marks such as "x".
    """
    ranges = {name: get_value_range(survey[name]) for name in scale_names}
    names = [name for name in scale_names if ranges[name] == (1, 1) and survey[name].has_nulls()]
    if len(survey) < MIN_RATING_COUNT and not set(ranges.values()) <= {(0, 0), (0, 1), (1, 1)}:
        return [name for name in names if name in symbol_names]
    return names


def warn_large_values(survey: pl.DataFrame, scale_names: Sequence[str], source_name: str) -> None:
    """Warn about scales whose values are far above the others', such as a price or a duration."""
    upper_quartiles = {name: abs(survey[name].quantile(0.75) or 0) for name in scale_names}
    large_names = [
        name for name in scale_names if upper_quartiles[name] > 20 and get_value_range(survey[name])[1] > 100
    ]
    other_quartiles = sorted(quartile for name, quartile in upper_quartiles.items() if name not in large_names)
    if large_names and other_quartiles and other_quartiles[len(other_quartiles) // 2] <= MAX_LIKERT_VALUE:
        warn_input(
            t"{source_name}: {format_list(large_names)} is read as a scale, although its values are far above those "
            t"of the other scales. If it is not a rating, list the scales in {Argument('scales')}."
        )


def warn_unanimous_scales(survey: pl.DataFrame, scale_names: Sequence[str], source_name: str) -> None:
    """Warn about scales with almost no variation, which may be attention checks."""
    samples = {
        name: take_strided(survey[name].drop_nulls(), survey[name].count() // _SAMPLE_SIZE | 1) for name in scale_names
    }
    mode_frequencies = {name: sample.unique_counts().sort()[-1] / len(sample) for name, sample in samples.items()}
    most_scales_vary = sorted(mode_frequencies.values())[(len(scale_names) - 1) // 2] < 0.5
    unanimous_names = [
        name
        for name, frequency in mode_frequencies.items()
        if (frequency >= 0.85 and len(samples[name]) >= MIN_RATING_COUNT and most_scales_vary)
        or (frequency == 1 and len(samples[name]) > 3 and samples[name][0] != 0)  # All 0 is a box that nobody checked.
    ]
    if unanimous_names:
        warn_input(
            t"{source_name}: nearly all respondents gave the same answer to {format_list(unanimous_names)}. "
            t"If it is an attention check, list the scales in {Argument('scales')}."
        )
