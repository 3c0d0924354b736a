"""The template data of the report on a whole study."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from emocell.casebase import CaseBase, get_state
from emocell.data.cases import Cases
from emocell.data.ratings import Ratings
from emocell.effects.effects import Effects, find_differences, group_omitted
from emocell.errors import InputError, format_list
from emocell.plot.axes import prepare_axes
from emocell.plot.effects import draw_effect_map, rank_features
from emocell.plot.names import DisplayNames
from emocell.plot.products import get_product_names
from emocell.reporting.figures import render_svg
from emocell.reporting.scores import build_score_table, build_segment_blocks, describe_largest_difference

_MAX_MAP_FEATURES = 30
_MAX_HEADLINE_FEATURES = 3
_EXTREME_PRODUCT_COUNT = 3
_RANKING_SAMPLE_SIZE = 20_000


class Accuracy(NamedTuple):
    """A row of held-out scores for each scale, the best first, or else a `skip_reason`."""

    rows: list[dict[str, Any]]
    skip_reason: str = ""


def build_study_context(base: CaseBase, effects: Effects, names: DisplayNames) -> dict[str, Any]:
    """Return the variables of study.html."""
    cases = get_state(base).cases
    ratings = cases.ratings
    if ratings is None or not set(effects.scales) <= set(ratings.axes):
        raise InputError(
            f"The effects are of {format_list(effects.scales)}, and the base lacks those ratings. Pass the base that "
            "estimated them."
        )
    accuracy = _evaluate_scales(base, effects)
    r2_by_scale = {row["scale"]: row["r2"] for row in accuracy.rows}
    scales = dict.fromkeys([*r2_by_scale, *effects.scales])
    driver_counts = Counter(
        names.format_feature(scores.feature) for scale in effects.scales.values() for scores in scale.drivers
    )
    return {
        "default_title": "What shapes the ratings",
        "effects": effects,
        "panel": _count_panel(ratings, effects),
        "ranked_scales": [scale for scale in scales if _is_ranking(ratings, scale)],
        "accuracy": accuracy,
        "r2_by_scale": r2_by_scale,
        "main_drivers": [name for name, _ in driver_counts.most_common(_MAX_HEADLINE_FEATURES)],
        "map_urls": _render_effect_maps(effects, names) if driver_counts and len(scales) > 1 else None,
        "score_tables": [build_score_table(effects, scale, names) for scale in scales],
        "extremes": {scale: _find_extreme_products(cases, ratings, scale) for scale in scales},
        "differences": {
            scale: (
                describe_largest_difference(
                    effects, scale, min(feature_names, key=lambda name: effects.difference_q[scale, name]), names
                ),
                build_segment_blocks(effects, scale, feature_names, names),
            )
            for scale, feature_names in find_differences(effects).items()
        },
        "omitted": group_omitted(effects),
    }


def _count_panel(ratings: Ratings, effects: Effects) -> dict[str, int]:
    """Count the respondents, products and ratings on the scales of `effects`. Unknown respondents count as 0."""
    is_rated = ~np.isnan(ratings.values[:, [ratings.axes.index(scale) for scale in effects.scales]])
    is_used = is_rated.any(axis=1)
    answer_counts = np.bincount(ratings.rows[is_used])
    respondents = ratings.respondents
    return {
        "respondents": 0 if respondents is None else respondents.filter(is_used).drop_nulls().n_unique(),
        "products": int(np.count_nonzero(answer_counts)),
        "ratings": int(is_rated.sum()),
        "median_answers": int(np.median(answer_counts[answer_counts > 0])),
    }


def _is_ranking(ratings: Ratings, scale: str) -> bool:
    """Return whether nearly all respondents gave their products the values 1 to n on `scale`, each once."""
    if ratings.respondents is None:
        return False
    values = pl.Series(ratings.values[:_RANKING_SAMPLE_SIZE, ratings.axes.index(scale)], nan_to_null=True)
    answers = pl.DataFrame({"respondent": ratings.respondents[:_RANKING_SAMPLE_SIZE], "value": values}).drop_nulls()
    is_permutation = (pl.col("value").rank("ordinal") == pl.col("value")).all() & (pl.len() >= 3)
    is_ranked = answers.group_by("respondent").agg(is_permutation)["value"]
    return bool(is_ranked.sum() > 0.8 * len(is_ranked))


def _evaluate_scales(base: CaseBase, effects: Effects) -> Accuracy:
    try:
        table = base.validate().to_polars()
    except InputError as error:
        return Accuracy([], str(error))
    table = table.filter(pl.col("scale").is_in(list(effects.scales))).drop_nulls("r2")
    return Accuracy(table.sort("r2", descending=True, maintain_order=True).rows(named=True), "The ratings do not vary.")


def _render_effect_maps(effects: Effects, names: DisplayNames) -> dict[str, str]:
    features = rank_features(effects)[:_MAX_MAP_FEATURES]

    def render_map(width: float, row_height: float, show_values: bool) -> str:
        return render_svg(
            lambda ax: draw_effect_map(effects, features, names, prepare_axes(ax, height=0), show_values=show_values),
            (width, 1.4 + row_height * len(features)),
        )

    is_narrow = len(effects.scales) <= 6
    return {"desktop": render_map(8.6, 0.27, True), "mobile": render_map(4.4 if is_narrow else 5.6, 0.22, is_narrow)}


def _find_extreme_products(cases: Cases, ratings: Ratings, scale: str) -> tuple[list[str], list[str]]:
    """Return the names of the products with the highest and with the lowest mean rating."""
    means = ratings.means.values[:, ratings.axes.index(scale)]
    rated_count = int((~np.isnan(means)).sum())
    count = min(_EXTREME_PRODUCT_COUNT, rated_count // 2) if np.nanmax(means) > np.nanmin(means) else 0
    rows = ratings.means.rows[np.argsort(means)[:rated_count]]
    return get_product_names(cases, rows[::-1][:count]), get_product_names(cases, rows[:count])
