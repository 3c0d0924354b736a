"""The template data of the statistical sections: category scores, and cross-validation of the models."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from emocell.casebase import CaseBase
from emocell.data.cases import Cases
from emocell.errors import InputError
from emocell.parallel import run_interruptible
from emocell.plot.diagnostics import memberships, predicted
from emocell.plot.emotion_map import get_defining_scales, select_map_scales
from emocell.plot.names import DisplayNames
from emocell.reporting.figures import render_svg
from emocell.reporting.scores import ScoreTable, build_score_table
from emocell.style.members import Members
from emocell.style.membership import LogisticMembership
from emocell.style.selection import LabeledCases, is_positive
from emocell.style.style import Style

_MAX_SCORE_TABLES = 3


@dataclass(frozen=True, kw_only=True)
class MembershipEvaluation:
    """The out-of-fold AUC, or else a `skip_reason`. `is_optimistic` is true if the memberships are in-sample."""

    auc: float | None = None
    plot_url: str = ""
    skip_reason: str = ""
    is_optimistic: bool = False


@dataclass(frozen=True, kw_only=True)
class RatingEvaluation:
    """The held-out accuracy on the style's main `scale` and a `table` of all scales, or else a `skip_reason`."""

    scale: str = ""
    r2: float = np.nan
    rmse: float = np.nan
    plot_url: str = ""
    table: pl.DataFrame | None = None
    skip_reason: str = ""


def select_main_scales(cases: Cases, style: Style) -> list[str]:
    """Return the scales that define `style`, or else the one most correlated with its degrees."""
    ratings = cases.ratings
    if ratings is None:
        return []
    if defining_scales := get_defining_scales(style, ratings.axes):
        return defining_scales[:_MAX_SCORE_TABLES]
    degrees = style.spec.compute_degrees(cases)[None, ratings.means.rows]
    return select_map_scales(ratings.axes, ratings.means.values, degrees)[:1]


def build_score_tables(base: CaseBase, scales: list[str], names: DisplayNames) -> list[ScoreTable]:
    """Fit quantification theory type I for each of `scales`. A scale without scores has no table."""
    if not scales:
        return []
    try:
        effects = base.estimate_effects(scales)
    except InputError:  # The features have too many parameters.
        return []
    return [table for scale in scales if (table := build_score_table(effects, scale, names)).blocks]


def evaluate_membership(members: Members, labeled_cases: LabeledCases) -> MembershipEvaluation:
    model = members.style.model
    if not isinstance(model, LogisticMembership):
        return MembershipEvaluation(
            skip_reason="Every product is an example, so there is no other product to tell the style from."
        )
    if not members.style.spec.is_testable:
        return MembershipEvaluation(
            skip_reason="The style was discovered from these same features, so recognising it would prove nothing."
        )
    auc = None
    if model.supports_cross_validation:
        auc = run_interruptible(lambda: compute_stratified_auc(members, labeled_cases))
    if auc is None:
        return MembershipEvaluation(
            skip_reason="There are too few products in or out of the style to hold some out.", is_optimistic=True
        )
    return MembershipEvaluation(auc=auc, plot_url=render_svg(lambda ax: memberships(members, ax=ax)))


def compute_stratified_auc(members: Members, labeled_cases: LabeledCases) -> float | None:
    """Return the AUC over the positive-negative pairs that share a stratum, or None if there is no such pair."""
    membership = np.empty(len(members))
    membership[members.rows] = members.membership
    frame = pl.DataFrame(
        {
            "membership": membership[labeled_cases.rows],
            "is_positive": is_positive(labeled_cases.degrees),
            "stratum": labeled_cases.strata,
        }
    )
    target = pl.col("is_positive").cast(pl.Float64)
    by_stratum = frame.group_by("stratum").agg(
        mann_whitney_u=(pl.col("membership").rank() * target).sum() - target.sum() * (target.sum() + 1) / 2,
        pair_count=target.sum() * (1 - target).sum(),
    )
    mann_whitney_u, pair_count = by_stratum.select("mann_whitney_u", "pair_count").sum().row(0)
    return mann_whitney_u / pair_count if pair_count else None


def evaluate_ratings(base: CaseBase, scale: str, names: DisplayNames) -> RatingEvaluation:
    try:
        validation = base.validate()
        plot_url = render_svg(lambda ax: names.rename_axes(predicted(validation, scale, ax=ax), [scale]))
    except InputError as error:
        return RatingEvaluation(skip_reason=str(error))
    scale_index = validation.axes.index(scale)
    return RatingEvaluation(
        scale=scale,
        r2=float(validation.r2[scale_index]),
        rmse=float(f"{validation.rmse[scale_index]:.2g}"),
        plot_url=plot_url,
        table=validation.to_polars().sort("r2", descending=True, nulls_last=True),
    )
