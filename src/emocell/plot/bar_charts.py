"""Bar charts of a style's critical features, the feature weights, and the terms of a similarity."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

import numpy as np
lazy from matplotlib.axes import Axes

from emocell.casebase import CaseBase
from emocell.cycle.retrieve import Matches
from emocell.data.encoded import EncodedFeatures
from emocell.data.filters import format_level
from emocell.errors import InputError, format_count
from emocell.plot.axes import (
    BLUE,
    DARK_GRAY,
    FONT_SIZE,
    GRAY,
    LIGHT_GRAY,
    TEXT_COLOR,
    add_legend,
    check_instance,
    prepare_axes,
    set_axis_labels,
    set_row_labels,
)
from emocell.plot.products import check_base, get_product_names
from emocell.style.style import Style
from emocell.validation import check_integer


def critical_features(style: Style, *, most: int = 7, ax: Axes | None = None) -> Axes:
    """Plot the proportion of products with each critical level, in the style and elsewhere.

    If the style has no critical feature, its three largest gaps are plotted, and the axis label says so.

    Parameters
    ----------
    style : Style
        From `CaseBase.style` or `CaseBase.discover`.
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
        If `style` is not a `Style`, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
    >>> ax = ec.plot.critical_features(base.style(where={"brand": "Planted"}))
    >>> sorted(label.get_text() for label in ax.get_yticklabels())
    ['B: B3', 'C: C1', 'D: D2', 'M: M3']
    """
    check_instance(style, "style", Style, "base.style()")
    features = (style.features or style.candidates[:3])[: check_integer(most, "most")]
    all_series = [
        ("in the style", BLUE, [feature.in_style for feature in features]),
        ("elsewhere", GRAY, [feature.elsewhere for feature in features]),
    ]
    series = [(label, color, values) for label, color, values in all_series if not np.isnan(values).all()]

    ax = prepare_axes(ax, height=1.3 + 0.5 * len(features))
    for series_index, (_, color, proportions) in enumerate(series):
        y = np.arange(len(features)) + 0.36 * (series_index - (len(series) - 1) / 2)
        bars = ax.barh(y, proportions, 0.33, color=color)
        label_color = DARK_GRAY if series_index else TEXT_COLOR
        ax.bar_label(bars, fmt="{:.0%}", padding=3, fontsize=FONT_SIZE, color=label_color, usetex=False)
    _format_bar_axes(ax, [feature.label for feature in features], max_value=1)
    set_axis_labels(ax, "share of products" if style.features else "no critical feature: these gaps may be chance")
    add_legend(ax, [(label, {"color": color, "marker": "s"}) for label, color, _ in series], style.name)
    return ax


def weights(base: CaseBase, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """Plot the largest feature weights, as proportions of the total weight.

    Parameters
    ----------
    base : CaseBase
        The case base whose similarity uses the weights.
    most : int, default=15
        The maximum number of features.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `base` is not a `CaseBase`, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> ax = ec.plot.weights(ec.CaseBase(study.catalog, study.ratings, labels=["brand"]), most=4)
    >>> sorted(label.get_text() for label in ax.get_yticklabels())
    ['B', 'C', 'D', 'M']
    """
    feature_weights = check_base(base).weights
    names = sorted(feature_weights, key=lambda name: -feature_weights[name])[: check_integer(most, "most")]
    proportions = np.array([feature_weights[name] for name in names]) / sum(feature_weights.values())

    ax = prepare_axes(ax, height=0.8 + 0.28 * len(names))
    bars = ax.barh(range(len(names)), proportions, 0.66, color=BLUE)
    ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=FONT_SIZE, color=TEXT_COLOR, usetex=False)
    _format_bar_axes(ax, names, proportions.max())
    set_axis_labels(ax, "share of the total weight" + _format_omitted_count(len(feature_weights) - len(names)))
    return ax


def why_matched(matches: Matches, rank: int = 1, *, design: int = 0, most: int = 15, ax: Axes | None = None) -> Axes:
    """Plot each feature's contribution to the similarity of one match, over its maximum possible contribution.

    Parameters
    ----------
    matches : Matches
        From `CaseBase.retrieve`.
    rank : int, default=1
        The rank of the match, counted from 1.
    design : int, default=0
        The index of the design, counted from 0.
    most : int, default=15
        The maximum number of features. Those that lose the most similarity come first.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `matches` is not a `Matches`, `rank` or `design` is out of range, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
    >>> ax = ec.plot.why_matched(base.retrieve({"B": "B3", "C": "C1"}))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['B: B3', 'C: C1']
    """
    match_rows = np.atleast_2d(check_instance(matches, "matches", Matches, "base.retrieve()").rows)
    design_count, rank_count = match_rows.shape
    design_index = check_integer(design, "design", min_value=0)
    rank_index = check_integer(rank, "rank") - 1
    if design_index >= design_count or rank_index >= rank_count:
        raise InputError(
            f"There is no rank {rank} for design {design}: matches has the top {rank_count:,} for "
            f"{format_count(design_count, 'design')}. Ranks count from 1, and designs from 0."
        )
    explanation = matches.explain()
    contributions = explanation.shares.reshape(design_count, rank_count, -1)[design_index, rank_index]
    max_contributions = explanation.possible.reshape(design_count, rank_count, -1)[design_index, rank_index]
    order = np.lexsort((-max_contributions, (contributions - max_contributions).round(6)))
    specified_indices = order[max_contributions[order] > 0]
    plotted_indices = specified_indices[: check_integer(most, "most")]

    case_rows = np.array([match_rows[design_index, rank_index]])
    design_levels = _format_levels(matches.designs.encoded, design_index)
    case_levels = _format_levels(matches.cases.take(case_rows), 0)
    row_labels = []
    for name in (explanation.features[index] for index in plotted_indices):
        case_level = case_levels.get(name, "blank")
        mismatch = "" if case_level == design_levels[name] else f" (asked for {design_levels[name]})"
        row_labels.append(f"{name}: {case_level}{mismatch}")

    ax = prepare_axes(ax, height=1.3 + 0.3 * len(plotted_indices))
    y = range(len(plotted_indices))
    background_bars = ax.barh(y, max_contributions[plotted_indices], 0.66, color=LIGHT_GRAY)
    ax.barh(y, contributions[plotted_indices], 0.66, color=BLUE)
    bar_labels = [f"{contribution:.3f}" for contribution in contributions[plotted_indices]]
    ax.bar_label(background_bars, bar_labels, padding=3, fontsize=FONT_SIZE, color=TEXT_COLOR)
    _format_bar_axes(ax, row_labels, max_contributions.max())
    omitted_count = len(specified_indices) - len(plotted_indices)
    set_axis_labels(ax, "share of the similarity" + _format_omitted_count(omitted_count))
    add_legend(
        ax,
        [("matched", {"color": BLUE, "marker": "s"}), ("missed", {"color": LIGHT_GRAY, "marker": "s"})],
        title=f"{get_product_names(matches.cases, case_rows)[0]}: similarity {contributions.sum():.2f}",
    )
    return ax


def _format_levels(encoded: EncodedFeatures, row_index: int) -> dict[str, str]:
    """Return the formatted level of each non-missing feature column in one row."""
    features = {feature.column: feature for feature in encoded.schema.features}
    return {name: format_level(features[name], level) for name, level in encoded.decode_row(row_index).items()}


def _format_bar_axes(ax: Axes, row_labels: list[str], max_value: float) -> None:
    """Label the rows and hide the x axis, since each bar is labelled with its value."""
    set_row_labels(ax, row_labels)
    ax.set(xlim=(0, 1.16 * max_value), xticks=[])
    ax.spines["bottom"].set_visible(False)


def _format_omitted_count(feature_count: int) -> str:
    return f" ({format_count(feature_count, 'more feature')} not shown)" if feature_count else ""
