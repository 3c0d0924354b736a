"""Plots of several styles, and of one style over time."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

from itertools import islice
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from sklearn.manifold import MDS

from emocell.arrays import FloatArray
from emocell.display import format_cell
from emocell.errors import InputError
from emocell.plot.axes import (
    BLUE,
    DARK_GRAY,
    FONT_SIZE,
    GRAY,
    LITERAL_TEXT,
    SERIES_COLORS,
    TEXT_COLOR,
    LegendEntry,
    add_legend,
    check_instance,
    prepare_axes,
    set_axis_labels,
    set_limits,
    set_row_labels,
    truncate_text,
)
from emocell.plot.names import DisplayNames
from emocell.style.style_set import StyleSet
from emocell.style.trends import Trends
from emocell.validation import check_integer
lazy from emocell.plot.label_placement import LabelPlacer

_MAX_MAPPED_STYLES = 500
_TREND_COLORS = {"rose": BLUE, "fell": SERIES_COLORS[1], "varied": SERIES_COLORS[2], "held": GRAY}
_TREND_LABELS = {"varied": "varied", "held": "held overall"}
_ROW_HEIGHT = 0.8  # Of 100%, as a fraction of the distance between rows.
_MAX_PERIOD_LABELS = 7


def style_map(styles: StyleSet, *, most: int = 60, ax: Axes | None = None) -> Axes:
    """Plot styles so that similar ones are close, by multidimensional scaling. A line joins each to its nearest.

    Parameters
    ----------
    styles : StyleSet
        From `CaseBase.extract_styles`.
    most : int, default=60
        The maximum number of styles, up to 500. The largest come first.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot. A marker's area increases with the style's size.

    Raises
    ------
    InputError
        If `styles` is not a `StyleSet`, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> ax = ec.plot.style_map(ec.CaseBase(ec.datasets.simulate().catalog).extract_styles("brand"))
    >>> [label.get_text() for label in ax.texts]
    ['Other', 'Planted']
    """
    check_instance(styles, "styles", StyleSet, "base.extract_styles()")
    return draw_style_map(styles, min(check_integer(most, "most"), _MAX_MAPPED_STYLES), DisplayNames(), ax)


def draw_style_map(styles: StyleSet, max_count: int, names: DisplayNames, ax: Axes | None) -> Axes:
    """Draw the `max_count` largest styles."""
    keys = list(islice(styles, max_count))
    rivals = [dict(styles.find_rivals(key, len(styles))) for key in keys]
    similarities = np.array([[row.get(key, 1.0) for key in keys] for row in rivals])
    points = _embed_similarities(similarities)
    sizes = np.array([styles.sizes[key] for key in keys])

    ax = prepare_axes(ax, height=6.4, width=8.6)
    np.fill_diagonal(similarities, 0)
    for index in np.flatnonzero(similarities.max(axis=1) > 0):
        ax.plot(*points[[index, similarities[index].argmax()]].T, color=GRAY, linewidth=0.8, zorder=1)
    areas = 12 + 110 * np.sqrt(sizes / sizes.max())
    ax.scatter(
        points[:, 0], points[:, 1], s=areas, color=BLUE, alpha=0.85, edgecolors="white", linewidths=0.6, zorder=2
    )
    set_limits(ax, points)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    LabelPlacer(ax, [format_key(styles, key, names) for key in keys], points, points)
    marker_label = "style" if len(keys) == len(styles) else f"the {len(keys):,} largest of {len(styles):,} styles"
    entries = [(marker_label, {"color": BLUE, "marker": "o"}), ("most similar", {"color": GRAY, "linestyle": "-"})]
    add_legend(ax, entries)
    return ax


def format_key(styles: StyleSet, key: Any, names: DisplayNames) -> str:
    """Return the display name of the style `key`."""
    return ", ".join(map(names.format_value, styles.by, key if len(styles.by) > 1 else [key], strict=True))


def _embed_similarities(similarities: FloatArray) -> FloatArray:
    """Return points of shape (n_styles, 2) whose distances approximate 1 - `similarities`."""
    if len(similarities) < 3:
        return np.column_stack([np.arange(len(similarities)), np.zeros(len(similarities))])
    distances = np.maximum(1 - (similarities + similarities.T) / 2, 1e-6)
    np.fill_diagonal(distances, 0)
    return np.asarray(MDS(metric="precomputed", init="classical_mds", n_init=1).fit_transform(distances))


def history(trends: Trends, *, most: int = 7, ax: Axes | None = None) -> Axes:
    """Plot the proportion of products with each critical level in each period, in the style and elsewhere.

    Each level has its own row from 0 to 100%, coloured by whether it rose, fell, varied or held. A larger marker
    has more products.

    Parameters
    ----------
    trends : Trends
        From `CaseBase.history` with `over`.
    most : int, default=7
        The maximum number of features. The strongest come first.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `trends` is not a `Trends` or has no critical feature, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> import polars as pl
    >>> catalog = ec.datasets.simulate().catalog.with_columns(year=2020 + pl.col("id") % 3)
    >>> base = ec.CaseBase(catalog, labels=["brand", "year"])
    >>> ax = ec.plot.history(base.history(base.style(where={"brand": "Planted"}), over="year"))
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['2020', '2021', '2022']
    """
    check_instance(trends, "trends", Trends, "base.history(style, over=...)")
    features = trends.features[: check_integer(most, "most")]
    if not features:
        raise InputError(f"The style {trends.name} has no critical feature to plot.", parameter="trends")
    x = np.arange(len(trends.periods))

    ax = prepare_axes(ax, height=1.4 + 0.62 * len(features), width=8)
    for row, trend in enumerate(trends.trends[: len(features)]):
        baseline = row + _ROW_HEIGHT / 2
        y = baseline - _ROW_HEIGHT * trends.in_style[row]
        color = _TREND_COLORS[trend]
        ax.fill_between(x[[0, -1]], baseline, baseline - _ROW_HEIGHT, color="#f4f6f8", linewidth=0)
        ax.fill_between(x, baseline, y, color=color, alpha=0.3, linewidth=0)
        ax.plot(x, y, color=color, linewidth=1.3)
        ax.scatter(x, y, s=2 + 22 * trends.sizes / trends.sizes.max(), color=color, linewidths=0, clip_on=False)
        ax.plot(x, baseline - _ROW_HEIGHT * trends.elsewhere[row], color=TEXT_COLOR, linestyle=":", linewidth=1)
        text = _TREND_LABELS.get(trend, f"{trend} {100 * abs(trends.changes[row]):.0f} points")
        text_properties = {"color": DARK_GRAY if trend == "held" else color, "fontsize": FONT_SIZE, **LITERAL_TEXT}
        ax.text(1.015, row, text, transform=ax.get_yaxis_transform(), va="center", **text_properties)

    ticks = x[:: -(-len(x) // _MAX_PERIOD_LABELS)]
    ax.set_xticks(ticks, [truncate_text(format_cell(trends.periods[index]), 14) for index in ticks], **LITERAL_TEXT)
    ax.set_xlim(0, x[-1])
    set_row_labels(ax, [feature.label for feature in features])
    set_axis_labels(ax, trends.over)
    entries: list[LegendEntry] = [
        ("share of the style, 0 to 100%", {"color": GRAY, "marker": "s"}),
        ("elsewhere", {"color": TEXT_COLOR, "linestyle": ":", "linewidth": 1}),
    ]
    add_legend(ax, entries, trends.name)
    return ax
