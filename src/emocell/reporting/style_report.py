"""The template data of the report on one style."""

from typing import Any

from emocell.casebase import CaseBase, get_state
from emocell.plot.names import DisplayNames
from emocell.reporting.evaluation import build_score_tables, evaluate_membership, evaluate_ratings, select_main_scales
from emocell.reporting.figures import ThumbnailLoader
from emocell.reporting.phrases import describe_level, merge_predicates
from emocell.reporting.sections import build_feature_rows, build_headline, build_map_section, build_product_cards
from emocell.style.combinations import Combination
from emocell.style.style import Style

_MAX_COMBINATIONS = 5


def build_style_context(
    base: CaseBase, style: Style, names: DisplayNames, thumbnail_loader: ThumbnailLoader | None
) -> dict[str, Any]:
    """Return the variables of style.html."""
    cases = get_state(base).cases
    labeled_cases = style.spec.label_cases(cases)
    members = base.members(style)
    main_scales = select_main_scales(cases, style)
    cards = build_product_cards(members, names, thumbnail_loader)
    headline = build_headline(style, labeled_cases.has_negatives, names)
    can_test_combinations = labeled_cases.has_negatives and style.spec.is_testable
    return {
        "default_title": headline.title,
        "style": style,
        "headline": headline,
        "feature_rows": build_feature_rows(base, style, names),
        "combination_rows": _build_combination_rows(base, style, names) if can_test_combinations else [],
        "cards": cards,
        "map": build_map_section(base, members, cards, names, headline.title),
        "score_tables": build_score_tables(base, main_scales, names),
        "membership_evaluation": evaluate_membership(members, labeled_cases),
        "rating_evaluation": evaluate_ratings(base, main_scales[0], names) if main_scales else None,
    }


def _build_combination_rows(base: CaseBase, style: Style, names: DisplayNames) -> list[tuple[list[str], Combination]]:
    """Return the predicates of each of the strongest combinations, and that combination."""
    rows = []
    for combination in base.find_combinations(style, n=_MAX_COMBINATIONS):
        levels = zip(combination.features, combination.conditions.values(), strict=True)
        rows.append((merge_predicates([describe_level(names, *each) for each in levels]), combination))
    return rows
