"""The template data of the report on all styles of a column."""

from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from emocell.plot.names import DisplayNames
from emocell.plot.styles import draw_style_map, format_key
from emocell.reporting.figures import render_svg
from emocell.reporting.phrases import join_words
from emocell.reporting.sections import describe_style
from emocell.style.style_set import StyleSet

_MAX_LISTED_STYLES = 300
_MAX_LINE_FEATURES = 3
_MAX_HEADLINE_STYLES = 20  # The closest pair is chosen among the largest styles.
_MIN_RIVAL_SIMILARITY = 0.1


class StyleLine(NamedTuple):
    name: str
    size: int
    predicates: list[str]
    rivals: list[tuple[str, float]]


def build_overview_context(styles: StyleSet, names: DisplayNames) -> dict[str, Any]:
    """Return the variables of overview.html."""
    lines = [
        StyleLine(
            format_key(styles, key, names),
            styles.sizes[key],
            describe_style(styles[key], names, _MAX_LINE_FEATURES),
            [
                (format_key(styles, rival, names), similarity)
                for rival, similarity in styles.find_rivals(key)
                if similarity >= _MIN_RIVAL_SIMILARITY
            ],
        )
        for key in islice(styles, _MAX_LISTED_STYLES)
    ]
    map_urls = None
    if len(styles) > 2:
        map_urls = {
            "desktop": render_svg(partial(draw_style_map, styles, 60, names), (8.6, 6.6)),
            "mobile": render_svg(partial(draw_style_map, styles, 20, names), (3.9, 4.6)),
        }
    by = join_words([names.format_column(column) for column in styles.by])
    lines_with_rivals = [line for line in lines[:_MAX_HEADLINE_STYLES] if line.rivals]
    return {
        "default_title": f"Styles by {by}",
        "by": by,
        "style_count": len(styles),
        "lines": lines,
        "closest": max(lines_with_rivals, key=lambda line: line.rivals[0][1], default=None),
        "map_urls": map_urls,
    }
