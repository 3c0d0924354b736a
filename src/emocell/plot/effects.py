"""Plots of `Effects`: a heat map of features by scales, and one scale's scores with their intervals."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

from collections import Counter

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgb

from emocell.data.schema import Feature, resolve_name
from emocell.effects.effects import Effects, align_segment_scores, find_differences, select_main_features
from emocell.errors import InputError, format_value
from emocell.plot.axes import (
    BLUE,
    DARK_GRAY,
    FONT_SIZE,
    LIGHT_GRAY,
    LITERAL_TEXT,
    SERIES_COLORS,
    TEXT_COLOR,
    ArtistProperties,
    add_legend,
    check_instance,
    get_series_style,
    prepare_axes,
    set_axis_labels,
    set_row_labels,
    truncate_text,
)
from emocell.plot.names import DisplayNames
from emocell.validation import check_integer

_DIRECTION_LEGEND = {1: ("raises", BLUE), -1: ("lowers", SERIES_COLORS[1]), 0: ("depends on level", SERIES_COLORS[2])}
_EMPTY_COLOR = "#f4f6f8"
_MIN_MAP_ROWS = 8
_MAX_LABELED_SCALES = 24


def effect_map(effects: Effects, *, most: int = 30, ax: Axes | None = None) -> Axes:
    """Plot a heat map of the partial correlation of each feature with each scale.

    Only drivers are coloured: by the sign of the slope for a number or a tag, and in a third colour for a category.

    Parameters
    ----------
    effects : Effects
        From `CaseBase.estimate_effects`.
    most : int, default=30
        The maximum number of features. Those that drive the scales most come first.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `effects` is not an `Effects` or has no scores, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate(features=4)
    >>> ax = ec.plot.effect_map(ec.CaseBase(study.catalog, study.ratings, labels=["brand"]).estimate_effects())
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['valence', 'arousal']
    """
    check_instance(effects, "effects", Effects, "base.estimate_effects()")
    features = rank_features(effects)[: check_integer(most, "most")]
    if not features:
        raise InputError("No feature has scores on any scale. Print the effects to see why.", parameter="effects")
    ax = prepare_axes(ax, height=1.8 + 0.27 * len(features), width=3.6 + 0.36 * len(effects.scales))
    return draw_effect_map(effects, features, DisplayNames(), ax)


def rank_features(effects: Effects) -> list[Feature]:
    """Return the drivers by their sum of squared partial correlations. A short list is padded with other features."""
    strengths = Counter[str]()
    features = {}
    for scale_effects in effects.scales.values():
        for name, feature_scores in scale_effects.features.items():
            features[name] = feature_scores.feature
            strengths[name] += round(1e6 * feature_scores.partial_correlation**2) * feature_scores.is_driver
    ranked_names = [name for name, _ in strengths.most_common()]
    return [features[name] for name in ranked_names[: max(len(+strengths), _MIN_MAP_ROWS)]]


def draw_effect_map(
    effects: Effects, features: list[Feature], names: DisplayNames, ax: Axes, *, show_values: bool = True
) -> Axes:
    """Draw the rows `features` of the heat map."""
    colors = np.tile(to_rgb(_EMPTY_COLOR), (len(features), len(effects.scales), 1))
    directions = set()
    for column, scale_effects in enumerate(effects.scales.values()):
        for row, feature in enumerate(features):
            cell = scale_effects.features.get(feature.name)
            if cell is None or not cell.is_driver:
                continue
            directions.add(cell.direction)
            opacity = min(0.1 + 1.4 * cell.partial_correlation, 1)
            colors[row, column] = 1 + opacity * (np.array(to_rgb(_DIRECTION_LEGEND[cell.direction][1])) - 1)
            if show_values and len(effects.scales) <= _MAX_LABELED_SCALES:
                text = ("−" if cell.direction < 0 else "") + f"{cell.partial_correlation:.2f}".removeprefix("0")
                color = "white" if opacity > 0.75 else TEXT_COLOR
                ax.text(
                    column, row, text, ha="center", va="center", fontsize=FONT_SIZE - 1, color=color, **LITERAL_TEXT
                )

    x_edges = np.arange(len(effects.scales) + 1) - 0.5
    ax.pcolormesh(x_edges, np.arange(len(features) + 1) - 0.5, colors, edgecolors="white", linewidth=1)
    set_row_labels(ax, [truncate_text(names.format_feature(feature), 34) for feature in features])
    labels = [truncate_text(names.format_column(scale), 24) for scale in effects.scales]
    rotation: ArtistProperties = {"rotation": 50, "ha": "left", "rotation_mode": "anchor"} if len(labels) > 3 else {}
    ax.xaxis.tick_top()
    ax.set_xticks(range(len(labels)), labels, **rotation, **LITERAL_TEXT)
    ax.tick_params(length=0, labelcolor=TEXT_COLOR, labelsize=FONT_SIZE)
    ax.spines[:].set_visible(False)
    entries = [entry for direction, entry in _DIRECTION_LEGEND.items() if direction in directions]
    entries.append(("no clear effect", LIGHT_GRAY))
    add_legend(ax, [(label, {"color": color, "marker": "s"}) for label, color in entries], is_below=True)
    return ax


def scores(effects: Effects, scale: str | None = None, *, most: int = 8, ax: Axes | None = None) -> Axes:
    """Plot each level's score on one scale, with its 95% interval. Each segment is a series of its own.

    Parameters
    ----------
    effects : Effects
        From `CaseBase.estimate_effects`.
    scale : str, optional
        By default, the first.
    most : int, default=8
        The maximum number of features. Those on which segments differ come first, and then the strongest.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `effects` is not an `Effects`, `scale` is unknown or has no scores, or `most` is not a positive integer.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate(features=4)
    >>> effects = ec.CaseBase(study.catalog, study.ratings, labels=["brand"]).estimate_effects()
    >>> ec.plot.scores(effects, "arousal").get_xlabel()
    'effect on arousal, with its 95% interval'
    """
    scales = check_instance(effects, "effects", Effects, "base.estimate_effects()").scales
    scale = next(iter(scales)) if scale is None else resolve_name(scale, scales, "scale", "scale")
    differing = [scales[scale].features[name] for name in find_differences(effects).get(scale, ())]
    features = list(dict.fromkeys(differing + select_main_features(scales[scale])))[: check_integer(most, "most")]
    if not features:
        raise InputError(f"No feature has scores on {format_value(scale)}. Print the effects to see why.")

    names = DisplayNames()
    labels = [
        f"{names.format_feature(item.feature)}: {names.format_level(item.feature, level)}"
        for item in features
        for level in item.levels
    ]
    blocks = [
        align_segment_scores(effects, scale, item.feature.name) or {"": np.array([item.scores, item.margins])}
        for item in features
    ]
    series = {name: np.hstack([block[name] for block in blocks]) for name in blocks[0]}

    ax = prepare_axes(ax, height=1.2 + (0.16 + 0.08 * len(series)) * len(labels))
    for index, (x, margins) in enumerate(series.values()):
        y = np.arange(len(labels)) + 0.7 * ((index + 0.5) / len(series) - 0.5)
        ax.errorbar(x, y, xerr=margins, linestyle="", elinewidth=1.2, markersize=5, **get_series_style(index))
    for boundary in np.cumsum([len(item.levels) for item in features])[:-1]:
        ax.axhline(boundary - 0.5, color=LIGHT_GRAY, linewidth=0.8)
    ax.axvline(0, color=DARK_GRAY, linewidth=0.8, zorder=0)
    set_row_labels(ax, labels)
    set_axis_labels(ax, f"effect on {scale}, with its 95% interval")
    if effects.segments:
        add_legend(ax, [(name, get_series_style(index)) for index, name in enumerate(series)], effects.by)
    return ax
