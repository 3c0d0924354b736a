"""The template data of one scale's scores: a sentence on its drivers, and a table with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emocell.arrays import FloatArray
from emocell.effects.effects import Effects, align_segment_scores, select_main_features
from emocell.effects.regression import FeatureScores, ScaleEffects
from emocell.plot.names import DisplayNames
from emocell.reporting.phrases import describe_level, describe_trend, is_binary, merge_predicates
from emocell.style.style import format_q_value

_MAX_SENTENCE_FEATURES = 4
_MIN_SENTENCE_LEVEL_COUNT = 3
_MAX_TABLE_FEATURES = 8
_MAX_TABLE_LEVELS = 12  # Of one feature: those with the lowest and the highest scores.


class ScoreRow(NamedTuple):
    """One bar. `low`, `end` and `high` are the interval and the score, as percentages of the axis with 0 at 50."""

    level: str
    detail: str  # The product count, or the segment.
    score: str
    margin: str
    low: float
    end: float
    high: float
    series: int | None  # The segment's index.


class ScoreBlock(NamedTuple):
    name: str
    remark: str
    is_clear: bool
    rows: list[ScoreRow]


@dataclass(frozen=True, kw_only=True)
class ScoreTable:
    """`predicates` complete the sentence "Products rate higher when they"."""

    scale: str
    name: str
    effects: ScaleEffects
    mean: str
    predicates: list[str]
    blocks: list[ScoreBlock]


def build_score_table(effects: Effects, scale: str, names: DisplayNames) -> ScoreTable:
    """Describe the main features of `scale` for the whole panel."""
    scale_effects = effects.scales[scale]
    features = select_main_features(scale_effects)[:_MAX_TABLE_FEATURES]
    series = [{"": np.array([scores.scores, scores.margins])} for scores in features]
    remarks = [
        f"partial correlation {scores.partial_correlation:.2f}" + ("" if scores.is_driver else ", may be chance")
        for scores in features
    ]
    blocks = [
        ScoreBlock(names.format_feature(scores.feature), remark, scores.is_driver, rows)
        for scores, remark, rows in zip(
            features, remarks, _build_rows(features, series, names, _get_magnitude(scale_effects)), strict=True
        )
    ]
    drivers = [scores for scores in scale_effects.drivers if not _rests_on_rare_level(scores)] or scale_effects.drivers
    return ScoreTable(
        scale=scale,
        name=names.format_column(scale),
        effects=scale_effects,
        mean=format_rating(scale_effects.mean, _get_magnitude(scale_effects)),
        predicates=merge_predicates(
            [_describe_best_level(scores, names) for scores in drivers[:_MAX_SENTENCE_FEATURES]]
        ),
        blocks=blocks,
    )


def build_segment_blocks(
    effects: Effects, scale: str, feature_names: list[str], names: DisplayNames
) -> list[ScoreBlock]:
    """Describe each segment's scores for `feature_names`."""
    features = [effects.scales[scale].features[name] for name in feature_names[:_MAX_TABLE_FEATURES]]
    series = [
        {
            names.format_value(effects.by or "", segment): values
            for segment, values in align_segment_scores(effects, scale, scores.feature.name).items()
        }
        for scores in features
    ]
    return [
        ScoreBlock(
            names.format_feature(scores.feature),
            f"adjusted p {format_q_value(effects.difference_q[scale, scores.feature.name])}",
            True,
            rows,
        )
        for scores, rows in zip(
            features, _build_rows(features, series, names, _get_magnitude(effects.scales[scale])), strict=True
        )
    ]


def describe_largest_difference(effects: Effects, scale: str, feature_name: str, names: DisplayNames) -> str:
    """Return a sentence on the level of `feature_name` whose scores differ most between two segments."""
    scores = effects.scales[scale].features[feature_name]
    aligned = align_segment_scores(effects, scale, feature_name)
    values = np.array([segment_values[0] for segment_values in aligned.values()])
    spreads = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
    if not spreads.any():
        return ""
    index = int(spreads.round(9).argmax())
    magnitude = _get_magnitude(effects.scales[scale])
    segment_names = [names.format_value(effects.by or "", segment) for segment in aligned]
    highest, lowest = (
        f"{format_rating(values[row, index], magnitude, '+')} for “{segment_names[row]}”"
        for row in (np.nanargmax(values[:, index]), np.nanargmin(values[:, index]))
    )
    return f"Products that {describe_level(names, scores.feature, scores.levels[index])} score {highest}, but {lowest}."


def _get_magnitude(effects: ScaleEffects) -> float:
    """Return the size of a typical score's interval, which sets the rounding of the scale's numbers."""
    margins = [scores.margins.max() for scores in select_main_features(effects)]
    largest_score = max((np.abs(scores.scores).max() for scores in effects.features.values()), default=0)
    return float(max(*margins, largest_score / 20, abs(effects.mean) / 1000, 0))


def _find_best_level(scores: FeatureScores) -> int:
    """Return the index of the level whose interval has the highest lower bound."""
    return int(np.argmax(scores.scores - scores.margins))


def _rests_on_rare_level(scores: FeatureScores) -> bool:
    return not scores.direction and bool(scores.counts[_find_best_level(scores)] < _MIN_SENTENCE_LEVEL_COUNT)


def _describe_best_level(scores: FeatureScores, names: DisplayNames) -> str:
    """Describe a number's direction, or else the best level."""
    feature = scores.feature
    if feature.distribution is not None and not is_binary(feature):
        return describe_trend(names, feature, scores.direction)
    return describe_level(names, feature, scores.levels[_find_best_level(scores)])


def _build_rows(
    features: list[FeatureScores], series: Sequence[Mapping[str, FloatArray]], names: DisplayNames, magnitude: float
) -> list[list[ScoreRow]]:
    """Return the rows of each feature, on one axis. `series` has its scores and margins by segment, or by ""."""
    bounds = np.concatenate([[0], *(np.abs(values).sum(axis=0) for block in series for values in block.values())])
    extent = np.nanmax(bounds) or 1
    blocks = []
    for scores, block in zip(features, series, strict=True):
        order = np.arange(len(scores.levels)) if scores.direction else np.argsort(-scores.scores, kind="stable")
        if len(order) > _MAX_TABLE_LEVELS:
            order = np.r_[order[: _MAX_TABLE_LEVELS // 2], order[-_MAX_TABLE_LEVELS // 2 :]]
        rows = []
        for index in order:
            level = names.format_level(scores.feature, scores.levels[index])
            for series_index, (segment, values) in enumerate(block.items()):
                score, margin = values[:, index]
                if np.isnan(score):
                    continue
                low, end, high = (
                    (50 + 49 * np.array([score - margin, score, score + margin]) / extent).round(1).tolist()
                )
                texts = format_rating(score, magnitude, "+"), format_rating(margin, magnitude)
                detail = segment or f"{scores.counts[index]:,}"
                color_index = series_index if segment else None
                rows.append(ScoreRow(level, detail, *texts, low, end, high, color_index))
                level = ""
        blocks.append(rows)
    return blocks


def format_rating(value: float, magnitude: float | None = None, sign: str = "-") -> str:
    """Round `value` to the decimals that give `magnitude`, by default its own, two significant digits."""
    magnitude = abs(value) if magnitude is None else magnitude
    decimal_count = int(np.clip(1 - np.floor(np.log10(magnitude or 1)), 0, 12))
    return f"{value:{sign}z,.{decimal_count}f}".replace("-", "−")
