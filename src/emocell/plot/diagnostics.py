"""Diagnostic plots of out-of-fold predictions."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

import numpy as np
lazy from matplotlib.axes import Axes

from emocell.data.schema import resolve_name
from emocell.errors import InputError, format_value
from emocell.plot.axes import (
    BLUE,
    DARK_GRAY,
    DASHED_LINE,
    GRAY,
    add_legend,
    check_instance,
    draw_points,
    prepare_axes,
    set_axis_labels,
    set_limits,
)
from emocell.style.members import Members
from emocell.style.selection import is_negative, is_positive
lazy from emocell.cycle.cross_validation import Validation


def predicted(validation: Validation, scale: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the predicted against the observed mean rating of each held-out product.

    Parameters
    ----------
    validation : Validation
        From `CaseBase.validate`.
    scale : str, optional
        The scale to plot. By default, the first.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `validation` is not a `Validation`, or `scale` is unknown or has no predictions.

    Examples
    --------
    >>> import emocell as ec
    >>> study = ec.datasets.simulate()
    >>> base = ec.CaseBase(study.catalog, study.ratings, labels=["brand"])
    >>> ec.plot.predicted(base.validate(), "valence").get_xlabel()
    'observed valence'
    """
    scales = check_instance(validation, "validation", Validation, "base.validate()").axes
    scale = scales[0] if scale is None else resolve_name(scale, scales, "scale", "scale")
    scale_index = scales.index(scale)
    points = np.column_stack([validation.observed[:, scale_index], validation.predicted[:, scale_index]])
    points = points[~np.isnan(points).any(axis=1)]
    if not len(points):
        raise InputError(f"No held-out product has a prediction for scale {format_value(scale)}. Choose another scale.")
    low = points.min()
    high = points.max()

    ax = prepare_axes(ax, height=4.8, width=4.8)
    draw_points(ax, points, BLUE)
    set_limits(ax, np.array([[low, low], [high, high]]), margin=0.05)
    ax.axline((low, low), slope=1, zorder=0.7, **DASHED_LINE)
    set_axis_labels(ax, f"observed {scale}", f"predicted {scale}")
    add_legend(ax, [("held-out product", {"color": BLUE, "marker": "o"}), ("exactly right", DASHED_LINE)])
    return ax


def memberships(members: Members, *, ax: Axes | None = None) -> Axes:
    """Plot mirrored histograms of membership: the style's products above the axis, and the others below it.

    Parameters
    ----------
    members : Members
        From `CaseBase.members`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot. Each histogram sums to 100%.

    Raises
    ------
    InputError
        If `members` is not a `Members`.

    Examples
    --------
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
    >>> ax = ec.plot.memberships(base.members(base.style(where={"brand": "Planted"})))
    >>> ax.get_xlabel()
    'membership in the style'
    """
    degrees = check_instance(members, "members", Members, "base.members()").degree
    bin_count = 10 if len(degrees) < 1000 else 20
    classes = [("in the style", BLUE, 1, is_positive(degrees)), ("elsewhere", GRAY, -1, is_negative(degrees))]

    ax = prepare_axes(ax, height=3.6, width=5.2)
    entries = []
    for label, color, sign, class_mask in classes:
        if class_mask.any():
            counts, edges = np.histogram(members.membership[class_mask], bin_count, (0, 1))
            ax.bar(edges[:-1] + 0.5 / bin_count, sign * counts / counts.sum(), 0.9 / bin_count, color=color)
            entries.append((f"{label} ({counts.sum():,})", {"color": color, "marker": "s"}))
    ax.axhline(0, color=DARK_GRAY, linewidth=0.8)
    ax.set_xlim(-0.02, 1.02)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.yaxis.set_major_formatter(lambda proportion, _: f"{abs(100 * proportion):.3g}%")
    set_axis_labels(ax, "membership in the style", "share of each side")
    add_legend(ax, entries)
    return ax
