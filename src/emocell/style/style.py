"""`Style`: a snapshot of a style's critical features and membership model, which needs no base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import polars as pl

from emocell.arrays import FloatArray
from emocell.data.dependence import Grouping, describe_groups
from emocell.data.designs import DesignsLike, can_encode_without_polars, read_designs
from emocell.data.filters import format_level
from emocell.data.schema import Schema
from emocell.display import TabularResult, format_cell
from emocell.errors import InputError, format_count, format_list
from emocell.fork_proxy import fork_safe_unless
from emocell.style.critical_features import StyleFeature
from emocell.style.membership import MembershipModel
from emocell.style.selection import StyleSpec

_MIN_TESTABLE_CASES = 16
_MIN_PRINTED_DESIGN_EFFECT = 1.05
_MAX_PRINTED_COVERAGE = 0.99
_FALLBACK_ROW_COUNT = 3  # The largest gaps that are printed if no feature is critical.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Style(TabularResult):
    """The features that distinguish a set of products, and a model of membership in it. See `CaseBase.style`.

    Printing shows the seven strongest critical features; `to_text()` shows all of them.

    Attributes
    ----------
    name : str
        A description of the selector.
    candidates : tuple of StyleFeature
        The best level of every feature, critical or not.
    average_case : dict
        The critical levels as a design. A range of numbers is represented by the style's median within it.
    size : int
        The number of products with a degree of at least 0.5.
    compared : int
        The number of products in the comparison.
    cutoffs : dict
        For each word of the selector, the mean rating at which the degree is 0.5.
    typical : tuple
        The ids of up to three products in the style whose critical levels have the largest sum of gaps.
    rule : {"contrast", "average"}
        The rule that selected the critical features.
    prevalence : float
        The mean degree of the products in the comparison.
    design_effect : float
        The number of rows that the tests count as one observation, averaged over the features.
    restating : tuple of str
        The columns that only restate the style's filter. They are neither candidates nor part of the membership.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> style = ec.CaseBase(study.catalog, labels=["brand"]).style(where={"brand": "Planted"})
    >>> sorted(style.average_case.values())
    ['B3', 'C1', 'D2', 'M3']
    >>> bool(style.membership(style.average_case) > 0.9)
    True
    """

    name: str
    candidates: tuple[StyleFeature, ...]
    average_case: dict[str, Any]
    size: int
    compared: int
    cutoffs: Mapping[str, float]
    typical: tuple[Any, ...] = ()
    rule: str
    prevalence: float
    grouping: Grouping | None = None
    design_effect: float = 1.0
    restating: tuple[str, ...] = ()
    spec: StyleSpec
    schema: Schema
    model: MembershipModel
    n_jobs: int | None = None

    _max_printed_rows = 7

    @property
    def features(self) -> tuple[StyleFeature, ...]:
        """The critical features, the strongest first."""
        return tuple(feature for feature in self.candidates if feature.critical)

    @property
    def group(self) -> str | None:
        """The column that marks the variants of one design, or None if there is none or only identical rows do."""
        return None if self.grouping is None else self.grouping.column

    @overload
    def membership(self, designs: Mapping[str, object]) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def membership(self, designs: DesignsLike) -> FloatArray: ...
    @fork_safe_unless(lambda self, designs: can_encode_without_polars(designs, self.schema))
    def membership(self, designs: DesignsLike) -> FloatArray | float:
        """Compute the membership of each design in the style.

        The membership is the probability of the style at equal priors, so 0.5 favours neither the style nor the rest.

        Parameters
        ----------
        designs : table, mapping or list of mappings
            Feature values, matched by column name. An omitted feature or an unseen level has no effect. A missing
            value is a level with its own coefficient.

        Returns
        -------
        ndarray of shape (n_designs,) or float
            Values from 0 to 1. A float if `designs` is a single mapping.

        Raises
        ------
        InputError
            If `designs` is empty or has none of the features, or a mapping has an unknown key.
        """
        parsed = read_designs(designs, self.schema, self.n_jobs)
        memberships = self.model.predict(parsed.encoded, self.n_jobs)
        return memberships[0] if parsed.is_single else memberships

    def to_polars(self) -> pl.DataFrame:
        """Convert the critical features to a frame.

        Returns
        -------
        polars.DataFrame
            One row per critical feature, with the columns `feature`, `level`, `in_style`, `elsewhere`, `gap`, `q`,
            `also`, `repeats` and `coverage`.
        """
        return tabulate_features(self.features)

    def _format_heading(self) -> list[str]:
        counts = format_count(self.compared, "product")
        if self.size != self.compared:
            counts = f"{self.size:,} of {counts}"
        stratification = f", compared within {self.spec.within_text}" if self.spec.within else ""
        lines = [f"Style: {self.name} ({counts}{stratification})"]
        for word, cutoff in self.cutoffs.items():
            direction = "less" if word.startswith("low ") else "more"
            lines.append(f'"{word}" means a mean rating of {format_cell(cutoff)} or {direction}.')
        if self.rule == "average":
            lines.append("By the paper's rule: the levels that the examples share most closely.")
        if not self.features:
            explanation = explain_no_features(self)
            lines.append(f"{explanation} The largest gaps:" if self.candidates else explanation)
        return lines

    def _build_display_table(self) -> pl.DataFrame:
        features = self.features or self.candidates[:_FALLBACK_ROW_COUNT]
        rows = [self._format_row(feature, feature.feature) for feature in features if feature.repeats is None]
        for feature in reversed(features):
            if feature.repeats is not None:
                parent_index = [row["feature"] for row in rows].index(feature.repeats)
                rows.insert(parent_index + 1, self._format_row(feature, f"  └ {feature.feature}"))
        table = pl.DataFrame(rows)
        return table.select(column for column in table if (column != "").any())

    def _format_row(self, feature: StyleFeature, name: str) -> dict[str, str]:
        level, *other_levels = (format_level(feature.bins.feature, level) for level in (feature.level, *feature.also))
        return {
            "feature": name,
            "level": f"{level}, also {' and '.join(other_levels)}" if other_levels else level,
            "in style": f"{feature.in_style:8.0%}",
            "elsewhere": "" if np.isnan(feature.elsewhere) else f"{feature.elsewhere:9.0%}",
            "coverage": f"{feature.coverage:8.0%}" if feature.coverage < _MAX_PRINTED_COVERAGE else "",
            "gap" if self.rule == "contrast" else "closeness": f"{feature.gap:.2f}",
            "q": format_q_value(feature.q),
        }

    def _format_truncation_note(self, hidden_count: int) -> str:
        return f"… and {format_count(hidden_count, 'more critical feature')}."

    def _format_notes(self) -> list[str]:
        notes = []
        if any(feature.repeats for feature in self.features):
            notes.append("└ marks a feature that mostly repeats the one above it.")
        if "coverage" in self._build_display_table().columns:
            notes.append("Coverage is the share of the style that has a value. It scales the gap.")
        if self.typical:
            notes.append(f"Most typical: {format_list(self.typical)}.")
        if self.restating:
            notes.append(f"Left out for restating the filter: {format_list(self.restating)}.")
        if self.grouping and self.rule == "contrast" and self.design_effect >= _MIN_PRINTED_DESIGN_EFFECT:
            rows = describe_groups(self.group)
            notes.append(
                f"Since {rows} are dependent, about {self.design_effect:,.1f} rows count as one piece of evidence."
            )
        return notes


def tabulate_features(features: Sequence[StyleFeature]) -> pl.DataFrame:
    """Return one row per feature, with the columns of `Style.to_polars`."""
    statistics = [
        pl.Series(name, [getattr(feature, name) for feature in features], pl.Float64).fill_nan(None)
        for name in ("in_style", "elsewhere", "gap", "q")
    ]
    return pl.DataFrame(
        [
            pl.Series("feature", [feature.feature for feature in features], pl.String),
            pl.Series("level", [str(feature.level) for feature in features], pl.String),
            *statistics,
            pl.Series("also", [", ".join(map(str, feature.also)) or None for feature in features], pl.String),
            pl.Series("repeats", [feature.repeats for feature in features], pl.String),
            pl.Series("coverage", [feature.coverage for feature in features], pl.Float64),
        ]
    )


def format_q_value(q_value: float) -> str:
    if np.isnan(q_value):
        return ""
    return "<0.001" if q_value < 0.001 else f"{q_value:.3f}"


def check_style(style: object) -> Style:
    """Return `style`, or raise unless it is a `Style`."""
    if not isinstance(style, Style):
        raise InputError(f"Pass a style from base.style(), not a {type(style).__name__}.")
    return style


def has_enough_cases(style: Style) -> bool:
    """Return whether `style` compared enough products for any feature to reach significance."""
    return style.compared >= _MIN_TESTABLE_CASES


def explain_no_features(style: Style) -> str:
    """Return the sentence that a style without critical features prints."""
    if not has_enough_cases(style):
        return "No critical feature: too few products to test."
    vector_names = [name for name, column in style.schema.feature_columns.items() if column.kind == "vector"]
    note = f" Vectors are not tested, but count in the membership: {format_list(vector_names)}." if vector_names else ""
    return f"No critical feature: no gap is both large and significant.{note}"


def correct_prior(style: Style, memberships: FloatArray) -> FloatArray:
    """Convert `memberships`, which assume equal priors, to probabilities under the `prevalence` of `style`."""
    weighted = memberships * style.prevalence
    return weighted / (weighted + (1 - memberships) * (1 - style.prevalence))
