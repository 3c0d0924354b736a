"""`Effects`, the result of `CaseBase.estimate_effects`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from emocell.arrays import FloatArray
from emocell.data.filters import format_level
from emocell.display import TabularResult, format_fixed_point
from emocell.effects.regression import FeatureScores, ScaleEffects
from emocell.errors import format_count, format_list
from emocell.style.critical_features import FALSE_DISCOVERY_RATE
from emocell.style.style import format_q_value

_STATISTIC_NAMES = ("score", "ci_low", "ci_high", "partial_correlation", "p", "q")
_TABLE_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("scale", "segment", "feature", "level"), pl.String),
        "product_count": pl.Int64,
        **dict.fromkeys((*_STATISTIC_NAMES, "difference_q"), pl.Float64),
    }
)
_MAX_FEATURES_ALL_SHOWN = 8
_MAX_SCALES_WITH_LEVELS = 4


class Segment(NamedTuple):
    """One segment of the respondents.

    Attributes
    ----------
    respondent_count : int
        The number of respondents.
    scales : mapping of str to ScaleEffects
        The regression of each scale that they rated.
    """

    respondent_count: int
    scales: Mapping[str, ScaleEffects]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effects(TabularResult):
    """What each level of each feature adds to each scale. Returned by `CaseBase.estimate_effects`.

    Printing shows the scores of up to four scales, and otherwise one line for each scale. `to_polars` has all scores.

    Attributes
    ----------
    scales : mapping of str to ScaleEffects
        The regression of each scale on the whole panel, with its `r2`, `mean`, `features`, `model` and `omitted`.
    by : str or None
        The attribute that defines the segments.
    segments : mapping of str to Segment
        Each segment's `respondent_count` and `scales`, the largest segment first.
    difference_q : mapping of (scale, feature) to float
        The p-value of a difference between the segments' scores, adjusted for all scales and features.
    is_sampled : bool
        Whether a scale with over 50,000 rated products was fitted on a sample of them.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate(features=4)
    >>> effects = ec.CaseBase(study.catalog, study.ratings, labels=["brand"]).estimate_effects()
    >>> effects.scales["valence"].r2 > 0.8, effects.to_polars().columns[:5]
    (True, ['scale', 'feature', 'level', 'product_count', 'score'])
    """

    scales: Mapping[str, ScaleEffects]
    by: str | None = None
    segments: Mapping[str, Segment] = field(default_factory=dict)
    difference_q: Mapping[tuple[str, str], float] = field(default_factory=dict)
    is_sampled: bool = False

    _max_printed_rows = 100

    def to_polars(self) -> pl.DataFrame:
        """Convert the scores to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per scale, feature and level: `scale`, `feature`, `level`, `product_count`, `score`, its 95%
            interval `ci_low` and `ci_high`, and the feature's `partial_correlation`, `p` and `q`. With `by`, one row
            per segment too, with `segment` and `difference_q`.
        """
        panels = {name: segment.scales for name, segment in self.segments.items()} or {"": self.scales}
        rows = [
            (scale, segment, name, *level_row, scores.partial_correlation, scores.p, scores.q, difference_q)
            for scale in self.scales
            for segment, scales in panels.items()
            if scale in scales
            for name, scores in scales[scale].features.items()
            for difference_q in [self.difference_q.get((scale, name))]
            for level_row in _list_level_rows(scores)
        ]
        table = pl.DataFrame(rows, _TABLE_SCHEMA, orient="row")
        return table if self.segments else table.drop("segment", "difference_q")

    def _format_heading(self) -> list[str]:
        product_count = max(effects.product_count for effects in self.scales.values())
        products = f"{'a sample of ' if self.is_sampled else ''}{format_count(product_count, 'product')}"
        lines = [f"Effects on {format_count(len(self.scales), 'scale')}, from {products}"]
        if self.segments:
            sizes = ", ".join(f"{name} ({segment.respondent_count:,})" for name, segment in self.segments.items())
            lines.append(f"Respondents by {self.by}: {sizes}")
        return lines

    def _build_display_table(self) -> pl.DataFrame:
        if len(self.scales) > _MAX_SCALES_WITH_LEVELS:
            return pl.DataFrame([_summarize_scale(scale, effects) for scale, effects in self.scales.items()])
        rows = []
        for scale, effects in self.scales.items():
            differing = [effects.features[name] for name in find_differences(self).get(scale, ())]
            features = dict.fromkeys([*select_main_features(effects), *differing])
            scale_rows = [row for scores in features for row in self._format_rows(scale, scores)]
            rows += [row | {"scale": ""} if index else row for index, row in enumerate(scale_rows)]
        return pl.DataFrame(rows)

    def _format_rows(self, scale: str, scores: FeatureScores) -> list[dict[str, str]]:
        name = scores.feature.name
        reference = np.concatenate([other.scores for other in self.scales[scale].features.values()])
        first_row = {
            "partial r": f"{scores.partial_correlation:.2f}",
            "q": format_q_value(scores.q),
            **({"difference q": format_q_value(self.difference_q[scale, name])} if self.segments else {}),
        }
        columns = {
            "scale": [scale] * len(scores.levels),
            "feature": [name] + [""] * (len(scores.levels) - 1),
            "level": [format_level(scores.feature, level) for level in scores.levels],
            "products": [f"{count:8,}" for count in scores.counts],
            "score": format_fixed_point(scores.scores, reference, "+"),
            "95% ±": format_fixed_point(scores.margins, reference),
            **{
                f"{self.by} {segment}": format_fixed_point(values[0], reference, "+")
                for segment, values in align_segment_scores(self, scale, name).items()
            },
            **{column: [text] + [""] * (len(scores.levels) - 1) for column, text in first_row.items()},
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _format_notes(self) -> list[str]:
        notes = []
        if len(self.scales) > _MAX_SCALES_WITH_LEVELS:
            notes.append("+ and − mark a number that raises or lowers the scale. Select a scale to print its scores.")
        else:
            for scale, effects in self.scales.items():
                model = f" of {format_list(effects.model, 12) or 'no feature'}" if effects.is_selected else ""
                hidden_count = len(effects.features) - len(select_main_features(effects))
                hidden = f" {format_count(hidden_count, 'other feature')} had no clear effect." if hidden_count else ""
                notes.append(f"{scale}: mean {effects.mean:.3g}, in-sample R²{model} {effects.r2:.2f}.{hidden}")
        if any(effects.is_selected for effects in self.scales.values()):
            notes.append(
                "The products cannot support every feature at once, so the intervals follow a selection: each score "
                "is adjusted only for the features that were selected for its scale."
            )
        notes += [f"Left out ({reason}): {format_list(names)}." for reason, names in group_omitted(self).items()]
        if self.segments:
            differences = [f"{format_list(names)} for {scale}" for scale, names in find_differences(self).items()]
            notes.append(f"The segments differ on {'; '.join(differences) or 'no feature beyond chance'}.")
        return notes


def _list_level_rows(scores: FeatureScores) -> list[tuple[str, int, float, float, float]]:
    numbers = zip(scores.counts.tolist(), scores.scores.tolist(), scores.margins.tolist(), strict=True)
    return [
        (str(level), count, score, score - margin, score + margin)
        for level, (count, score, margin) in zip(scores.levels, numbers, strict=True)
    ]


def _summarize_scale(scale: str, effects: ScaleEffects) -> dict[str, str]:
    drivers = [scores.feature.name + ("", " +", " −")[scores.direction] for scores in effects.drivers]
    hidden = f" and {len(drivers) - 4:,} more" if len(drivers) > 4 else ""
    return {"scale": scale, "R²": f"{effects.r2:.2f}", "drivers": ", ".join(drivers[:4]) + hidden}


def select_main_features(effects: ScaleEffects) -> list[FeatureScores]:
    """Return all features of a small study, and otherwise the drivers or, failing that, the strongest."""
    features = list(effects.features.values())
    if len(features) <= _MAX_FEATURES_ALL_SHOWN:
        return features
    return effects.drivers or [scores for scores in features if not scores.is_rare][:1]


def group_omitted(effects: Effects) -> dict[str, list[str]]:
    """Return the features that have no scores on some scale, by reason."""
    names_by_reason = defaultdict[str, dict[str, None]](dict)
    for scale_effects in effects.scales.values():
        for name, reason in scale_effects.omitted.items():
            names_by_reason[reason][name] = None
    return {reason: list(names) for reason, names in names_by_reason.items()}


def find_differences(effects: Effects) -> dict[str, list[str]]:
    """Return the features on which the segments differ significantly, by scale."""
    differences = defaultdict(list)
    for (scale, name), q_value in effects.difference_q.items():
        if q_value < FALSE_DISCOVERY_RATE:
            differences[scale].append(name)
    return dict(differences)


def align_segment_scores(effects: Effects, scale: str, name: str) -> dict[str, FloatArray]:
    """Return each segment's scores and margins of shape (2, n_levels), for the panel's levels of the feature `name`.

    They are NaN for a level that the segment did not rate.
    """
    levels = effects.scales[scale].features[name].levels
    aligned = {}
    for segment_name, segment in effects.segments.items():
        scores = segment.scales[scale].features.get(name) if scale in segment.scales else None
        by_level = dict(zip(scores.levels, np.c_[scores.scores, scores.margins], strict=True)) if scores else {}
        aligned[segment_name] = np.array([by_level.get(level, (np.nan, np.nan)) for level in levels]).T
    return aligned
