"""What counts as evidence for a style: how dependent its rows are, and which features only restate its filter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emocell.arrays import FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.dependence import (
    Dependence,
    Grouping,
    Outcomes,
    combine_design_effects,
    compute_clusterings,
    compute_intraclass_correlation,
)
from emocell.data.schema import Feature
from emocell.numerics.sampling import count_distinct

_MIN_DETERMINATION = 0.95
_MIN_RANK_CORRELATION = 0.99
_MIN_PAIRED_NUMBERS = 20
# With fewer values in the filter's column, a feature that separates them perfectly is plausibly their style.
_MIN_VALUES_FOR_BIJECTION = 3
_MIN_VALUES_FOR_REFINEMENT = 5
_MAX_COUNTED_VALUES = 200


@dataclass(frozen=True, eq=False)
class Evidence:
    """The design effects of styles that compare the same cases."""

    groupings: list[Grouping]
    group_codes: list[IntArray]  # For each grouping, the group of each compared case.
    clusterings: FloatArray  # (n_groupings, n_styles)
    design_effects: FloatArray  # (n_styles, n_schema_features)

    @classmethod
    def measure(cls, groupings: list[Grouping], cases: Cases, rows: IntArray, outcomes: Outcomes) -> Evidence:
        """Measure how far each style of `outcomes`, on the sorted `rows` of `cases`, consists of whole groups."""
        group_codes = [grouping.get_codes(cases) for grouping in groupings]
        if len(rows) < len(cases):
            group_codes = [codes[rows] for codes in group_codes]
        clusterings = np.reshape(
            [compute_clusterings(codes, outcomes) for codes in group_codes], (len(groupings), outcomes.outcome_count)
        )
        effects = combine_design_effects(groupings, clusterings, len(cases.schema.features))
        return cls(groupings, group_codes, clusterings, effects)

    def select_groups(self, style_index: int) -> tuple[Grouping, IntArray] | tuple[None, None]:
        """Return the grouping with the largest mean effect on one style, and its codes."""
        if not self.groupings:
            return None, None
        correlations = [grouping.correlations.mean() for grouping in self.groupings]
        index = int(np.argmax(np.maximum(self.clusterings[:, style_index] - 1, 0) * correlations))
        return self.groupings[index], self.group_codes[index]


def find_groupings(dependence: Dependence, fixed_columns: Sequence[str]) -> list[Grouping]:
    """Return the groupings for a style whose filter has one value for each of `fixed_columns`.

    A column that the filter determines would make the whole style one observation, on which no test has power.
    """
    sample = dependence.sample
    return [
        grouping
        for grouping in dependence.find_groupings(fixed_columns)
        if grouping.column is None
        or not any(_determines_column(sample, name, grouping.column) for name in fixed_columns)
    ]


def find_restating_columns(
    sample: Cases, filter_columns: Sequence[str], features: Sequence[Feature]
) -> tuple[str, ...]:
    """Return the columns of `features` that are a recoding or a subdivision of one of `filter_columns` in `sample`."""
    restating_columns = []
    features = list({feature.column: feature for feature in features}.values())  # one for each column
    for name in filter(sample.schema.columns.__contains__, filter_columns):
        codes = sample.get_value_codes(name)
        value_count = count_distinct(codes[codes > 0].astype(np.int64))
        if value_count >= _MIN_VALUES_FOR_BIJECTION:
            restating_columns += [each.column for each in features if _restates_column(sample, each, name, value_count)]
    if {feature.column for feature in features} <= set(restating_columns):
        return ()
    return tuple(dict.fromkeys(restating_columns))


def _restates_column(sample: Cases, feature: Feature, name: str, value_count: int) -> bool:
    column = sample.schema.columns[feature.column]
    if column.kind not in ("category", "number", "hierarchy"):
        return False
    if column.kind == "number" == sample.schema.columns[name].kind and _has_equal_ranks(sample, column.name, name):
        return True
    level_count = len(feature.distribution.lows if feature.distribution else column.levels)
    is_discrete = sample.frame[column.name].dtype.is_integer()
    if not is_discrete or 2 * level_count < min(value_count, _MAX_COUNTED_VALUES):
        return False
    may_subdivide = column.has_levels and value_count >= _MIN_VALUES_FOR_REFINEMENT
    return _determines_column(sample, column.name, name) and (
        may_subdivide or _determines_column(sample, name, column.name)
    )


def _determines_column(sample: Cases, source: str, target: str) -> bool:
    """Return whether nearly all rows that agree on the column `source` agree on the column `target`."""
    correlation = compute_intraclass_correlation(sample.get_value_codes(source), sample.get_value_codes(target))
    return correlation >= _MIN_DETERMINATION


def _has_equal_ranks(sample: Cases, first: str, second: str) -> bool:
    """Return whether two numeric columns are monotone functions of each other, such as a price in two currencies."""
    ranks = np.array([sample.get_value_codes(first), sample.get_value_codes(second)], float)
    ranks = ranks[:, ranks.all(axis=0)]
    if ranks.shape[1] < _MIN_PAIRED_NUMBERS or not np.ptp(ranks, axis=1).all():
        return False
    return bool(abs(np.corrcoef(ranks)[0, 1]) >= _MIN_RANK_CORRELATION)
