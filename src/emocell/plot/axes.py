"""The theme, legends and scatter layers of all plots. Properties are set per artist, so `rcParams` never change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgb
lazy from matplotlib.lines import Line2D

from emocell.arrays import FloatArray, IntArray
from emocell.display import escape_control_characters
from emocell.errors import InputError, import_optional

type ArtistProperties = dict[str, Any]
type LegendEntry = tuple[str, ArtistProperties]

# The Okabe-Ito palette, which is colour-blind safe. Markers encode the series redundantly.
BLUE = "#0072b2"
SERIES_COLORS = (BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
SERIES_MARKERS = "oD^sPvX<>*hp"
TEXT_COLOR = "#1d2329"
DARK_GRAY = "#59636e"
GRAY = "#aab2ba"
LIGHT_GRAY = "#e4e8ec"
FONT_SIZE = 9
# Matplotlib would otherwise parse text between two dollar signs as a formula.
LITERAL_TEXT: ArtistProperties = {"parse_math": False, "usetex": False}
DASHED_LINE: ArtistProperties = {"color": DARK_GRAY, "linestyle": "--", "linewidth": 0.9}

_MAX_SCATTER_POINTS = 40_000
_DENSITY_BINS_PER_AXIS = 140
_MAX_ENTRIES_ABOVE_AXES = 4
_MAX_LEGEND_ROW_LENGTH = 56  # characters


def check_instance[T](value: object, name: str, expected_type: type[T], constructor: str) -> T:
    """Return the argument `name`, or raise unless it is an `expected_type`, which `constructor` returns."""
    if not isinstance(value, expected_type):
        raise InputError(
            f"{name} must be a {expected_type.__name__}, from {constructor}, not a {type(value).__name__}.",
            parameter=name,
        )
    return value


def prepare_axes(ax: Axes | None, *, height: float, width: float = 6.8) -> Axes:
    """Apply the theme to `ax` or, if it is None, to a new pyplot figure of `width` by `height` inches."""
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot", "report")
        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRAY)
    ax.tick_params(color=GRAY, labelcolor=DARK_GRAY, labelsize=FONT_SIZE)
    ax.set_axisbelow(True)
    return ax


def get_series_style(series_index: int) -> ArtistProperties:
    """Return the colour and marker of a series."""
    return {
        "color": SERIES_COLORS[series_index % len(SERIES_COLORS)],
        "marker": SERIES_MARKERS[series_index % len(SERIES_MARKERS)],
    }


def truncate_text(text: object, max_length: int = 44) -> str:
    """Escape the control characters of `text`, and truncate it to `max_length` characters with an ellipsis."""
    line = escape_control_characters(str(text))
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def set_axis_labels(ax: Axes, x_label: str, y_label: str = "") -> None:
    ax.set_xlabel(truncate_text(x_label, 70), color=TEXT_COLOR, fontsize=FONT_SIZE + 1, **LITERAL_TEXT)
    ax.set_ylabel(truncate_text(y_label, 70), color=TEXT_COLOR, fontsize=FONT_SIZE + 1, **LITERAL_TEXT)


def set_row_labels(ax: Axes, labels: Sequence[str]) -> None:
    """Make the y axis categorical, with one row per label from top to bottom."""
    tick_labels = [truncate_text(label, 56) for label in labels]
    ax.set_yticks(range(len(labels)), tick_labels, fontsize=FONT_SIZE + 1, **LITERAL_TEXT)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, labelcolor=TEXT_COLOR)
    ax.spines["left"].set_visible(False)


def set_limits(ax: Axes, points: FloatArray, margin: float = 0.08) -> None:
    """Set the limits to the bounding box of `points`, of shape (n_points, 2), padded by `margin` of its size."""
    low, high = np.nan_to_num([np.fmin.reduce(points), np.fmax.reduce(points)])
    tolerance = 1e-12 * np.abs(high)
    padding = np.where(high - low > tolerance + 1e-200, margin * (high - low), 0.5 + tolerance)
    x_limits, y_limits = zip(low - padding, high + padding, strict=True)
    ax.set(xlim=x_limits, ylim=y_limits)


def add_legend(ax: Axes, entries: Sequence[LegendEntry], title: str | None = None, *, is_below: bool = False) -> None:
    """Add a legend outside the axes: above or below them if it is short, and otherwise on the right."""
    labels = [truncate_text(label) for label, _ in entries]
    is_above = len(entries) <= _MAX_ENTRIES_ABOVE_AXES
    if not is_above:
        column_count = 1
    elif sum(len(label) + 6 for label in labels) < _MAX_LEGEND_ROW_LENGTH:
        column_count = len(labels)
    else:
        column_count = 2
    legend = ax.legend(
        [Line2D([], [], **{"linestyle": "", **properties}) for _, properties in entries],
        ["-"] * len(entries),  # Placeholders, because Matplotlib drops labels that start with an underscore.
        loc="lower left" if is_above and not is_below else "upper left",
        bbox_to_anchor=(0, int(not is_below)) if is_above else (1.01, 1),
        ncols=column_count,
        frameon=False,
        fontsize=FONT_SIZE,
        alignment="left",
        borderaxespad=0.2,
        borderpad=0.2,
        handletextpad=0.3,
        columnspacing=1,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, color=TEXT_COLOR, **LITERAL_TEXT)
    if title is not None:
        legend.set_title(truncate_text(title, 60))
        legend.get_title().set(color=TEXT_COLOR, fontsize=FONT_SIZE + 2, fontweight="bold", **LITERAL_TEXT)


def draw_points(ax: Axes, points: FloatArray, color: str, marker: str = "o") -> None:
    """Draw `points`, of shape (n_points, 2), as a scatter plot, or as a density image above `_MAX_SCATTER_POINTS`."""
    if len(points) > _MAX_SCATTER_POINTS:
        _draw_density(ax, points, color)
        return
    ax.scatter(
        points[:, 0],
        points[:, 1],
        s=np.interp(np.log10(len(points) + 1), [2, 4], [30, 6]),
        color=color,
        marker=marker,
        alpha=0.85 if len(points) < 1000 else 0.5,
        linewidths=0,
        rasterized=len(points) > 1000,
    )


def _draw_density(ax: Axes, points: FloatArray, color: str) -> None:
    """Draw a 2-D histogram of `points` in one colour, with an opacity that increases with the count."""
    x_bins, x_extent = _digitize_axis(points[:, 0])
    y_bins, y_extent = _digitize_axis(points[:, 1])
    height = y_bins.max() + 1
    width = x_bins.max() + 1
    counts = np.bincount(y_bins * width + x_bins, minlength=height * width).reshape(height, width)
    image = np.empty((height, width, 4))
    image[..., :3] = to_rgb(color)
    image[..., 3] = np.where(counts > 0, 0.1 + 0.8 * np.sqrt(counts / counts.max()), 0)
    extent = (*x_extent, *y_extent)
    ax.imshow(image, extent=extent, origin="lower", aspect=ax.get_aspect(), interpolation="nearest", zorder=1)


def _digitize_axis(values: FloatArray) -> tuple[IntArray, tuple[float, float]]:
    """Return the bin index of each value, and the outer bin edges. Discrete ratings get one bin per step."""
    low = values.min()
    value_range = np.ptp(values) or 1e-3
    steps = np.diff(np.unique(values[:: len(values) // 5000].round(9)))
    bin_width = max(value_range / _DENSITY_BINS_PER_AXIS, steps.min(initial=value_range))
    bin_indices = np.rint((values - low) / bin_width).astype(np.intp)
    return bin_indices, (low - bin_width / 2, low + bin_width * (bin_indices.max() + 0.5))
