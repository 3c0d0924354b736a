"""The emotion map: products, styles and cells on two rated scales."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

from collections.abc import Iterable, Sequence

import numpy as np
lazy from matplotlib.axes import Axes

from emocell.arrays import FloatArray
from emocell.casebase import CaseBase, get_state
from emocell.cells.space import check_scale_compatibility
from emocell.data.cases import CaseId, Cases
from emocell.data.schema import resolve_names
from emocell.display import format_cell
from emocell.errors import Argument, InputError, format_list, warn_input
from emocell.fork_proxy import call_fork_safe
from emocell.plot.axes import (
    DASHED_LINE,
    LegendEntry,
    add_legend,
    check_instance,
    prepare_axes,
    set_axis_labels,
    set_limits,
)
from emocell.plot.products import (
    EmotionCoordinates,
    assign_styles,
    check_base,
    draw_products,
    get_emotion_coordinates,
    get_product_names,
    highlight_points,
    select_labeled_points,
)
from emocell.plot.regions import CellOverlay, CellsLike, build_overlays, compute_extent, draw_cells, draw_style_regions
from emocell.style.style import Style
lazy from emocell.plot.label_placement import LabelPlacer

_CORRELATION_SAMPLE_SIZE = 20_000


def emotion_map(
    base: CaseBase | None = None,
    style: Style | Sequence[Style] = (),
    *,
    cells: CellsLike = (),
    axes: Sequence[str] | None = None,
    label: CaseId | Iterable[CaseId] | None = None,
    estimate: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot products at their mean ratings on two scales, with styles and cells.

    Parameters
    ----------
    base : CaseBase, optional
        A case base with `ratings` or `feature_ratings`. Omit it to plot only `cells`.
    style : Style or list of Style, optional
        One style is drawn with the cell or cut-off that defines it. Of several styles, each that the two scales
        separate gets a convex region.
    cells : EmotionalCell, Concept, or a list or mapping of them, optional
        Up to 3 are drawn with their shells, up to 12 with their 50% contours, and more as their centres.
    axes : list of str, optional
        Two scales. By default, those that define `style` or `cells`, and then those most correlated with the styles.
    label : id or list of ids, optional
        The products to label. By default, the most typical.
    estimate : bool, default=False
        Plot every product, rated or not, at the additive model's estimate. Implied if only features were rated.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If the base has no ratings, `axes` is not two distinct scales, no product is rated on both, a cell cannot be
        drawn on them, or an id in `label` is unknown.

    Warns
    -----
    InputWarning
        If a cell's ranges seem to differ from those of the ratings.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> base = ec.CaseBase(study.catalog, study.ratings, labels=["brand"])
    >>> ec.plot.emotion_map(base, base.style(word="arousal")).get_xlabel()
    'arousal'
    """
    styles = [
        check_instance(item, "style", Style, "base.style()")
        for item in (style if isinstance(style, list | tuple) else [style])
    ]
    if base is None:
        cases = None
        scales, rows, values = _build_empty_coordinates(styles, cells)
        overlays = build_overlays(cells, scales)
        degrees = np.zeros((0, 0))
    else:
        state = get_state(check_base(base))
        cases = state.cases
        scales, rows, values = get_emotion_coordinates(state, estimate=estimate)
        overlays = build_overlays(cells, scales)
        _check_overlay_scales(overlays, cases, scales)
        degrees = np.array([call_fork_safe(item.spec.compute_degrees, cases)[rows] for item in styles])
        degrees = degrees.reshape(len(styles), len(rows))

    if axes is None:
        preferred_scales = [scale for item in styles for scale in get_defining_scales(item, scales)]
        preferred_scales += [scale for overlay in overlays for scale in overlay.scales]
        axes = select_map_scales(scales, values, degrees, preferred_scales)
    map_scales = resolve_names(axes, scales, "axes")
    if len(map_scales) != 2:
        raise InputError(
            f"A map needs two different scales, not {format_list(map_scales)}. The ratings have {format_list(scales)}.",
            parameter="axes",
        )
    points = values[:, [scales.index(scale) for scale in map_scales]]
    is_complete = ~np.isnan(points).any(axis=1)
    if cases is not None and not is_complete.any():
        raise InputError(
            t"No product is rated on both of {format_list(map_scales)}. Choose other scales with {Argument('axes')}."
        )
    rows = rows[is_complete]
    points = points[is_complete]
    style_indices = assign_styles(degrees[:, is_complete])
    style_overlays = _build_style_overlays(styles, scales, map_scales)
    cell_extent = compute_extent([*style_overlays, *overlays], map_scales)

    ax = prepare_axes(ax, height=5.4)
    entries = draw_products(ax, points, style_indices, styles)
    set_limits(ax, np.vstack([points, cell_extent]))
    if len(styles) > 1:
        draw_style_regions(ax, points, style_indices)
    elif styles:
        entries += _draw_cutoffs(ax, styles[0], map_scales)
    style_layer = draw_cells(ax, style_overlays, map_scales, first_series_index=0)
    labels, anchors, cell_entries = draw_cells(ax, overlays, map_scales, first_series_index=len(styles))
    if cases is not None:
        labeled_indices = select_labeled_points(cases, rows, styles, label)
        highlight_points(ax, points[labeled_indices], style_indices[labeled_indices])
        labels += get_product_names(cases, rows[labeled_indices])
        anchors = np.vstack([anchors, points[labeled_indices]])
    LabelPlacer(ax, labels, anchors, points)
    is_estimated = cases is not None and (estimate or cases.ratings is None)
    set_axis_labels(ax, *(f"{scale} (estimated)" if is_estimated else scale for scale in map_scales))
    if styles or cell_entries:
        add_legend(ax, entries + (style_layer.legend_entries or cell_entries))
    return ax


def get_defining_scales(style: Style, scales: Sequence[str]) -> list[str]:
    """Return those of `scales` that the style's `word`, `cell` or `where` refers to."""
    names = [_get_word_scale(word, scales) for word in style.cutoffs]
    if style.spec.cell is not None:
        names += style.spec.cell.axes or scales
    names += style.spec.where or ()
    return [name for name in dict.fromkeys(names) if name in scales]


def select_map_scales(
    scales: Sequence[str], values: FloatArray, degrees: FloatArray, preferred_scales: Sequence[str] = ()
) -> list[str]:
    """Select up to two scales: `preferred_scales` first, then those most correlated with the styles' degrees.

    The second scale is penalised for its correlation with the first. `values` has shape (n_products, n_scales), and
    `degrees` has shape (n_styles, n_products).
    """
    selected_indices = [scales.index(scale) for scale in dict.fromkeys(preferred_scales) if scale in scales][:2]
    stride = len(values) // _CORRELATION_SAMPLE_SIZE + 1
    sample = np.hstack([values[::stride], degrees.T[::stride]])
    is_present = ~np.isnan(sample)
    sample = np.where(is_present, sample - np.nansum(sample, axis=0) / np.maximum(is_present.sum(axis=0), 1), 0)
    sample /= np.maximum(np.linalg.norm(sample, axis=0), 1e-12)
    squared_correlations = (sample.T @ sample[:, : len(scales)]) ** 2
    relevance = 0.05 + squared_correlations[len(scales) :].sum(axis=0)
    while len(selected_indices) < min(2, len(scales)):
        scores = relevance * (1 - squared_correlations[selected_indices].sum(axis=0)) ** 2
        scores[selected_indices] = -1
        selected_indices.append(int(scores.round(9).argmax()))
    return [scales[index] for index in selected_indices]


def _get_word_scale(word: str, scales: Sequence[str]) -> str:
    """Return the scale of a key of `Style.cutoffs`, which is either a scale or "low " and a scale."""
    return word if word in scales else word.removeprefix("low ")


def _build_empty_coordinates(styles: Sequence[Style], cells: CellsLike) -> EmotionCoordinates:
    """Return coordinates without products, on the scales of `cells`."""
    scales = tuple(dict.fromkeys(scale for overlay in build_overlays(cells, ()) for scale in overlay.scales))
    if styles or not scales:
        raise InputError(t"A map needs a base, unless it shows only {Argument('cells')}.", parameter="base")
    return EmotionCoordinates(scales, np.zeros(0, int), np.zeros((0, len(scales))))


def _build_style_overlays(
    styles: Sequence[Style], scales: tuple[str, ...], map_scales: Sequence[str]
) -> list[CellOverlay]:
    """Return the overlay of the cell that defines a single style, if there is one and the map can show it."""
    if len(styles) != 1 or styles[0].spec.cell is None:
        return []
    return [overlay for overlay in build_overlays(styles[0].spec.cell, scales) if overlay.is_drawable_on(map_scales)]


def _check_overlay_scales(overlays: Sequence[CellOverlay], cases: Cases, scales: tuple[str, ...]) -> None:
    """Raise if a cell has an unrated axis. A mismatch of ranges is only a warning, since the plot makes it visible."""
    for overlay in {overlay.cell.space: overlay for overlay in overlays}.values():
        if not set(overlay.scales) <= set(scales) or len(overlay.scales) != len(overlay.cell.ranges):
            raise InputError(
                t"A cell is over {format_list(overlay.cell.space.names)}, but the ratings have {format_list(scales)}. "
                t"Name its axes after the scales, with {Argument('axes')} or rescaled(rename=...).",
                parameter="cells",
            )
        if cases.ratings is not None:
            try:
                check_scale_compatibility(overlay.cell, cases.ratings.axes, cases.ratings.ranges.tolist())
            except InputError as error:
                warn_input(t"{error}")


def _draw_cutoffs(ax: Axes, style: Style, map_scales: Sequence[str]) -> list[LegendEntry]:
    """Draw a line at each cut-off of `style` that is on one of `map_scales`. Return the legend entries."""
    cutoff_texts = []
    for word, cutoff in style.cutoffs.items():
        scale = _get_word_scale(word, map_scales)
        if scale in map_scales:
            draw_line = ax.axvline if scale == map_scales[0] else ax.axhline
            draw_line(cutoff, zorder=0.7, **DASHED_LINE)
            cutoff_texts.append(format_cell(cutoff))
    return [(f"cut-off ({', '.join(cutoff_texts)})", DASHED_LINE)] if cutoff_texts else []
