"""Plots of feature levels and of individual products on the rated scales."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

from collections.abc import Iterable, Sequence

import numpy as np
lazy from matplotlib.axes import Axes

from emocell.arrays import FloatArray
from emocell.casebase import CaseBase, get_state
from emocell.data.cases import CaseId
from emocell.data.filters import format_level
from emocell.data.schema import resolve_names
from emocell.display import format_cell
from emocell.emotion.level_points import LevelPoints
from emocell.errors import Argument, InputError, format_list
from emocell.fork_proxy import call_fork_safe
from emocell.plot.axes import (
    DARK_GRAY,
    FONT_SIZE,
    GRAY,
    LIGHT_GRAY,
    LITERAL_TEXT,
    add_legend,
    get_series_style,
    prepare_axes,
    set_axis_labels,
    set_limits,
    set_row_labels,
)
from emocell.plot.products import check_base, get_emotion_coordinates, get_product_names
lazy from emocell.plot.label_placement import LabelPlacer

_DEFAULT_FEATURE_COUNT = 5
_MAX_COMPONENTS = 3
_MAX_LABELED_LEVELS = 60
_MIN_SHARED_RANGE = 0.75  # The fraction of a common axis that every scale must span.
_Z_95 = 1.96


def level_points(
    base: CaseBase,
    *,
    features: str | Sequence[str] | None = None,
    axes: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each level's point in emotion space. The points of a numeric feature are connected in order.

    Parameters
    ----------
    base : CaseBase
        A case base with `ratings` or `feature_ratings`.
    features : str or list of str, optional
        The features to plot. By default, the five with the largest weights.
    axes : str or list of str, optional
        One or two scales. By default, the two with the highest held-out R². With one, each feature has its own row.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If the base has no ratings, a feature or scale is unknown, or `axes` has more than two scales.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> base = ec.CaseBase(study.catalog, study.ratings, labels=["brand"])
    >>> ec.plot.level_points(base, axes="valence").get_xlabel()
    'effect on valence'
    """
    state = get_state(check_base(base))
    model = state.fit.points
    if model is None:
        raise InputError(
            t"Level points need ratings. Pass {Argument('ratings')} or {Argument('feature_ratings')} when building "
            t"the base."
        )
    columns = resolve_names(features, state.cases.schema.feature_column_names, "features")
    if not columns:
        weights = state.fit.measures.get_column_weights()
        columns = tuple(sorted(weights, key=lambda column: -weights[column])[:_DEFAULT_FEATURE_COUNT])
    scales = resolve_names(axes, model.axes, "axes") or _select_best_explained_scales(model)
    if len(scales) > 2:
        raise InputError(f"axes must have one or two scales, not {format_list(scales)}.", parameter="axes")
    is_two_dimensional = len(scales) == 2
    are_effects = model.explained is not None

    # A colour or a vector is drawn as its leading components.
    series = {
        feature.column if feature.component is None else feature.name: feature
        for column in columns
        for feature in [feature for feature in model.schema.features if feature.column == column][:_MAX_COMPONENTS]
    }
    columns = tuple(series)
    ax = prepare_axes(ax, height=5.4 if is_two_dimensional else 1 + 0.8 * len(columns), width=7.6)
    table = model.to_polars()
    labels = []
    points_by_feature = []
    for series_index, (column, feature) in enumerate(series.items()):
        rows = np.flatnonzero(table["feature"].to_numpy() == column)
        feature_table = table[rows[0] : rows[-1] + 1]
        # By position, because a scale may be named "feature" or "level", like the first two columns.
        coordinates = [feature_table[:, 2 + model.axes.index(scale)].to_numpy() for scale in scales]
        if not is_two_dimensional:
            coordinates.append(np.full(len(feature_table), series_index))
        is_numeric = feature.distribution is not None and not model.schema.columns[feature.column].is_date
        labels += [format_level(feature, float(level) if is_numeric else level) for level in feature_table["level"]]
        points_by_feature.append(np.column_stack(coordinates))
        linestyle = "-" if feature.distribution else ""
        ax.plot(*coordinates, linestyle=linestyle, linewidth=1, markersize=6, **get_series_style(series_index))

    points = np.vstack(points_by_feature)
    set_limits(ax, points, margin=0.12)
    set_axis_labels(ax, *(f"effect on {scale}" if are_effects else scale for scale in scales))
    if are_effects:
        for draw_line in (ax.axvline, ax.axhline)[: len(scales)]:
            draw_line(0, color=LIGHT_GRAY, zorder=0)
    if is_two_dimensional:
        add_legend(ax, [(column, get_series_style(index)) for index, column in enumerate(columns)])
    else:
        set_row_labels(ax, columns)
    distances_to_mean = np.linalg.norm((points - points.mean(axis=0))[:, : len(scales)], axis=1)
    labeled_indices = np.argsort(-distances_to_mean, kind="stable")[:_MAX_LABELED_LEVELS]
    LabelPlacer(ax, [labels[index] for index in labeled_indices], points[labeled_indices], points)
    return ax


def _select_best_explained_scales(model: LevelPoints) -> tuple[str, ...]:
    """Return the two scales with the highest held-out R², or the first two if there is none, in the model's order."""
    if model.explained is None:
        return model.axes[:2]
    return tuple(model.axes[index] for index in np.sort(np.argsort(-model.explained)[:2]))


def profile(
    base: CaseBase, ids: CaseId | Iterable[CaseId], *, axes: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot products' mean ratings on each scale, over the range from the 10th to the 90th percentile of all products.

    Whiskers are 95% confidence intervals. An unrated product is plotted at its estimate, with hollow markers.
    If the scales have different ranges, each row spans its own, whose ends are labelled.

    Parameters
    ----------
    base : CaseBase
        A case base with `ratings` or `feature_ratings`.
    ids : id or list of ids
        The products to plot.
    axes : list of str, optional
        The scales to plot. By default, all.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If the base has no ratings, an id or scale is unknown, or a product has neither ratings nor an estimate.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> ax = ec.plot.profile(ec.CaseBase(study.catalog, study.ratings, labels=["brand"]), [1, 2])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['valence', 'arousal']
    """
    state = get_state(check_base(base))
    cases = state.cases
    model = state.fit.model or state.fit.points
    coordinates = get_emotion_coordinates(state)
    rows = call_fork_safe(cases.resolve_ids, ids, "ids")
    scales = resolve_names(axes, coordinates.scales, "axes") or coordinates.scales
    scale_indices = [coordinates.scales.index(scale) for scale in scales]
    scale_positions = np.arange(len(scales))

    ax = prepare_axes(ax, height=1.5 + 0.3 * len(scales))
    values = coordinates.values[:, scale_indices]
    if cases.ratings is None:
        ranges = np.column_stack([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    else:
        ranges = cases.ratings.ranges[scale_indices]
    origins, units = _set_profile_axis(ax, ranges)
    low, high = (np.nanquantile(values, [0.1, 0.9], axis=0) - origins) / units
    ax.barh(scale_positions, high - low, 0.62, low, color=LIGHT_GRAY)
    entries = []
    for series_index, (row, name) in enumerate(zip(rows, get_product_names(cases, rows), strict=True)):
        properties = get_series_style(series_index)
        y = scale_positions + 0.4 * ((series_index + 0.5) / len(rows) - 0.5)
        if cases.ratings is not None and row in coordinates.rows:
            means = cases.ratings.means
            mean_index = np.searchsorted(coordinates.rows, row)
            x = coordinates.values[mean_index, scale_indices]
            margins = _Z_95 * np.sqrt(means.noise_variance / np.maximum(means.counts[mean_index], 1))[scale_indices]
            ax.hlines(
                y,
                *(np.array([x - margins, x + margins]) - origins) / units,
                color=properties["color"],
                linewidth=1,
                alpha=0.5,
            )
        elif model is not None and set(scales) <= set(model.axes):
            x = model.predict(cases.take(np.array([row])))[0, [model.axes.index(scale) for scale in scales]]
            name = f"{name} (estimated)"
            properties["markerfacecolor"] = "white"
        else:
            raise InputError(
                f"{name} has no ratings, and the base was not fitted on {format_list(scales)}. Call refit()."
            )
        ax.plot((x - origins) / units, y, linewidth=1.3, markersize=5.5, **properties)
        entries.append((name, properties))
    entries.append(("middle 80% of products", {"color": LIGHT_GRAY, "markeredgecolor": GRAY, "marker": "s"}))
    ax.use_sticky_edges = False
    set_row_labels(ax, scales)
    add_legend(ax, entries)
    return ax


def _set_profile_axis(ax: Axes, ranges: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Label the x axis for scales with `ranges` of shape (n_scales, 2). Return each scale's origin and unit on it."""
    spans = np.ptp(ranges, axis=1)
    if (spans >= _MIN_SHARED_RANGE * np.ptp(ranges)).all():
        set_axis_labels(ax, "mean rating")
        return np.zeros(len(ranges)), np.ones(len(ranges))
    for row, bounds in enumerate(ranges.tolist()):
        for x, bound, alignment in zip((-0.02, 1.02), bounds, ("right", "left"), strict=True):
            text = format_cell(bound).replace("-", "−")
            ax.text(x, row, text, ha=alignment, va="center", color=DARK_GRAY, fontsize=FONT_SIZE, **LITERAL_TEXT)
    ax.hlines(range(len(ranges)), 0, 1, color=LIGHT_GRAY, linewidth=1, zorder=0)
    ax.set(xlim=(-0.12, 1.12), xticks=[])
    ax.spines["bottom"].set_visible(False)
    set_axis_labels(ax, "mean rating, within each scale's own range")
    return ranges[:, 0], np.where(spans > 0, spans, 1)
