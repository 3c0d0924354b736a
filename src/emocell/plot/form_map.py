"""The form map: membership in a style against the first principal component of the residual features."""

from __future__ import annotations  # Lets `inspect.signature` work without Matplotlib.

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit
lazy from matplotlib.axes import Axes

from emocell.arrays import FloatArray
from emocell.casebase import CaseBase, get_state
from emocell.data.cases import CaseId
from emocell.data.encoded import Bins, EncodedFeatures
from emocell.data.filters import get_bin_level
from emocell.fork_proxy import call_fork_safe
from emocell.plot.axes import (
    DASHED_LINE,
    FONT_SIZE,
    LITERAL_TEXT,
    TEXT_COLOR,
    add_legend,
    prepare_axes,
    set_axis_labels,
    set_limits,
    truncate_text,
)
from emocell.plot.names import DisplayNames
from emocell.plot.products import (
    assign_styles,
    check_base,
    draw_products,
    get_product_names,
    highlight_points,
    select_labeled_points,
)
from emocell.style.members import Members, rank_members
from emocell.style.membership import LogisticMembership
from emocell.style.style import Style, check_style
lazy from emocell.plot.label_placement import LabelPlacer

_PCA_SAMPLE_SIZE = 5_000
_MAX_FEATURES = 60
_MAX_LEVELS = 8


class _FeatureCoding(NamedTuple):
    """The design-matrix columns of one feature."""

    bins: Bins
    values: FloatArray  # Shape (n_bins, n_columns), centred. The row of the missing bin is 0.
    pole_labels: list[tuple[str, str]]  # What a low and a high value of each column mean; "" if nothing.


def form_map(
    base: CaseBase, style: Style, *, label: CaseId | Iterable[CaseId] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot products by their membership in a style and by the largest remaining variation in their features.

    The y axis is the first principal component of the features, after regressing out the membership. Its ends are
    labelled with the levels that have the largest loadings. The plot does not need ratings.

    Parameters
    ----------
    base : CaseBase
        The products to plot. Those outside the style's comparison are omitted.
    style : Style
        From `CaseBase.style` or `CaseBase.discover`.
    label : id or list of ids, optional
        The products to label. By default, the most typical.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the plot.

    Raises
    ------
    InputError
        If `base` or `style` has the wrong type, or an id in `label` is unknown.

    Examples
    --------
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
    >>> ec.plot.form_map(base, base.style(where={"brand": "Planted"})).get_xlabel()
    'membership in the style'
    """
    state = get_state(check_base(base))
    members = call_fork_safe(rank_members, check_style(style), state.cases, state.n_jobs)
    # Members that come from the worker process have no feature columns.
    return draw_form_map(replace(members, cases=state.cases), label, ax, DisplayNames())


def draw_form_map(
    members: Members, label: CaseId | Iterable[CaseId] | None, ax: Axes | None, names: DisplayNames
) -> Axes:
    """Draw the form map from memberships that are already computed."""
    cases = members.cases
    style = members.style
    membership = np.empty(len(members))
    membership[members.rows] = members.membership
    degrees = np.empty(len(members))
    degrees[members.rows] = members.degree
    rows = np.flatnonzero(~np.isnan(degrees) | np.isnan(degrees).all())
    # On a linear axis, most logistic memberships would cluster at 0 and 1.
    use_logit_axis = isinstance(style.model, LogisticMembership)
    x = logit(membership[rows].clip(1e-9, 1 - 1e-9)) if use_logit_axis else membership[rows]
    y, pole_labels = _compute_residual_component(cases.encoded.take(rows), x, style, names)
    points = np.column_stack([x, y])
    style_indices = assign_styles(degrees[None, rows])

    ax = prepare_axes(ax, height=5.4)
    entries = draw_products(ax, points, style_indices, [style])
    set_limits(ax, points)
    if use_logit_axis:
        _set_logit_ticks(ax, x)
    else:
        ax.xaxis.set_major_formatter("{x:.0%}")
    ax.axvline(0 if use_logit_axis else 0.5, ymin=0.06, ymax=0.94, zorder=0.7, **DASHED_LINE)
    ax.set_yticks([])
    set_axis_labels(ax, "membership in the style", "the main other difference in form")
    _draw_pole_labels(ax, pole_labels)
    labeled_indices = select_labeled_points(cases, rows, [style], label)
    highlight_points(ax, points[labeled_indices], style_indices[labeled_indices])
    LabelPlacer(ax, get_product_names(cases, rows[labeled_indices]), points[labeled_indices], points)
    add_legend(ax, entries)
    return ax


def _set_logit_ticks(ax: Axes, logits: FloatArray) -> None:
    is_wide = np.ptp(logits) > 10
    ticks = np.array([1e-4, 0.01, 0.5, 0.99, 1 - 1e-4] if is_wide else [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    low, high = ax.get_xlim()
    ticks = ticks[(low <= logit(ticks)) & (logit(ticks) <= high)]
    ax.set_xticks(logit(ticks), [f"{100 * tick:g}%" for tick in ticks], **LITERAL_TEXT)


def _draw_pole_labels(ax: Axes, pole_labels: list[str]) -> None:
    """Extend the y axis, and write the labels of its low and high ends in the left corners."""
    low, high = ax.get_ylim()
    padding = 0.04 * (high - low)
    ax.set_ylim(low - padding, high + padding)
    for text, y, alignment in zip(pole_labels, (0.01, 0.99), ("bottom", "top"), strict=True):
        ax.text(
            0.015,
            y,
            text,
            transform=ax.transAxes,
            va=alignment,
            color=TEXT_COLOR,
            fontsize=FONT_SIZE,
            style="italic",
            in_layout=False,
            **LITERAL_TEXT,
        )


def _compute_residual_component(
    encoded: EncodedFeatures, covariate: FloatArray, style: Style, names: DisplayNames
) -> tuple[FloatArray, list[str]]:
    """Return the scores and pole labels of the first principal component, after regressing out `covariate`."""
    schema = encoded.schema
    sample_rows = slice(None, None, len(encoded) // _PCA_SAMPLE_SIZE + 1)
    sample = encoded.take(sample_rows)
    if isinstance(style.model, LogisticMembership):
        used_columns = {feature.column for feature in style.model.features}
    else:
        used_columns = set(schema.feature_column_names)
    features = [feature for feature in schema.features if feature.column in used_columns][:_MAX_FEATURES]
    codings = [_build_coding(Bins.from_feature(feature, schema, _MAX_LEVELS), sample, names) for feature in features]

    design_matrix = np.hstack([coding.values[coding.bins.transform(sample)] for coding in codings])
    centered_covariate = covariate[sample_rows] - covariate[sample_rows].mean()
    slopes = centered_covariate @ design_matrix / max(float(centered_covariate @ centered_covariate), 1e-12)
    design_matrix -= np.outer(centered_covariate, slopes)
    loadings = np.linalg.eigh(design_matrix.T @ design_matrix).eigenvectors[:, -1]
    loadings *= np.sign(loadings[np.abs(loadings).argmax()])

    loadings_by_feature = np.split(loadings, np.cumsum([coding.values.shape[1] for coding in codings])[:-1])
    scores = sum(
        (coding.values @ feature_loadings)[coding.bins.transform(encoded)]
        for coding, feature_loadings in zip(codings, loadings_by_feature, strict=True)
    )
    return scores - covariate * (slopes @ loadings), _format_pole_labels(codings, loadings)


def _format_pole_labels(codings: list[_FeatureCoding], loadings: FloatArray) -> list[str]:
    """Label the low and the high end of the component with the two levels that load most on each."""
    column_labels = [labels for coding in codings for labels in coding.pole_labels]
    column_order = np.argsort(-np.abs(loadings), kind="stable")
    pole_labels = []
    for sign, arrow in ((-1, "↓"), (1, "↑")):
        labels = [column_labels[index][int(sign * loadings[index] > 0)] for index in column_order]
        top_labels = [label for label in labels if label][:2]
        pole_labels.append(f"{arrow} {truncate_text(', '.join(top_labels), 52)}")
    return pole_labels


def _build_coding(bins: Bins, sample: EncodedFeatures, names: DisplayNames) -> _FeatureCoding:
    """Code an ordered feature by its bin index, and any other by indicators of its most frequent levels."""
    feature = bins.feature
    counts = np.bincount(bins.transform(sample), minlength=len(bins))
    counts[0] = 0  # Bin 0 holds the missing values.
    if bins.is_ordered and len(bins) > 3:
        values = np.arange(len(bins), dtype=float)[:, None]
        pole_labels = [(f"low {names.format_feature(feature)}", f"high {names.format_feature(feature)}")]
    else:
        frequent_bins = np.argsort(-counts[1:], kind="stable")[:_MAX_LEVELS] + 1
        values = (np.arange(len(bins))[:, None] == frequent_bins).astype(float)
        levels = (get_bin_level(sample.schema, bins, bin_index) for bin_index in frequent_bins)
        pole_labels = [
            ("", f"{names.format_feature(feature)}: {names.format_level(feature, level)}") for level in levels
        ]
    proportions = counts / max(int(counts.sum()), 1)
    values -= proportions @ values
    values[0] = 0
    # The lower bound keeps a nearly constant feature from being scaled up.
    total_sd = max(np.sqrt((proportions @ values**2).sum()), 0.3)
    return _FeatureCoding(bins, values / total_sd, pole_labels)
