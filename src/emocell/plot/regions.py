"""The area layers of an emotion map: the contours of cells, and a convex region for each style."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from emocell.arrays import FloatArray, IntArray
from emocell.cells.cell import EmotionalCell
from emocell.cells.concept import FuzzySet, format_fuzzy_set
from emocell.errors import Argument, InputError, format_list
from emocell.plot.axes import DARK_GRAY, LegendEntry, get_series_style
lazy from emocell.estimators.convex import ConvexPartition

type CellsLike = FuzzySet | Sequence[FuzzySet] | Mapping[str, FuzzySet]

_MAX_CELLS_WITH_SHELLS = 3
_MAX_CELLS_WITH_CONTOURS = 12
_MAX_LABELED_CELLS = 50
_GRID_SIZE = 220
_REGION_SAMPLES_PER_STYLE = 200
_MIN_SEPARATION = 2 / 3
_SHELL_MEMBERSHIPS = (0.95, 0.5, 0.05)  # At the shell's inner edge, middle and outer edge.


@dataclass(frozen=True)
class CellOverlay:
    """A cell or concept to draw. `scales` names the rated scale of each of its axes."""

    name: str
    cell: FuzzySet
    scales: tuple[str, ...]

    def is_drawable_on(self, map_scales: Sequence[str]) -> bool:
        """A cell can be projected onto any of its axes. A concept cannot, so the map must have all of them."""
        if isinstance(self.cell, EmotionalCell):
            return bool(set(self.scales) & set(map_scales))
        return set(self.scales) <= set(map_scales)

    def project_points(self, points: FloatArray, map_scales: Sequence[str]) -> FloatArray:
        """Project `points` of the cell's space onto `map_scales`, with NaN for a scale that the cell lacks."""
        missing = np.full(len(points), np.nan)
        return np.column_stack(
            [points[:, self.scales.index(scale)] if scale in self.scales else missing for scale in map_scales]
        )

    def compute_bounding_box(self) -> FloatArray:
        """Return the lower and upper corner, as an array of shape (2, n_axes)."""
        cell = self.cell
        space_bounds = np.array(cell.ranges).T
        if not isinstance(cell, EmotionalCell):
            return space_bounds
        outer_radii = (cell.radii + cell.shell[1])[:, None]
        corners = np.array([(cell.centres - outer_radii).min(axis=0), (cell.centres + outer_radii).max(axis=0)])
        return corners.clip(*space_bounds) if cell.space.has_scale_bounds else corners

    def compute_center(self) -> FloatArray:
        """Return a cell's first centre, or the centre of a concept's space, as an array of shape (1, n_axes)."""
        if isinstance(self.cell, EmotionalCell):
            return self.cell.centres[:1]
        return np.asarray(self.compute_bounding_box().mean(axis=0, keepdims=True))

    def compute_surface(self, points: FloatArray, map_scales: Sequence[str]) -> tuple[FloatArray, list[float]]:
        """Return an increasing function of membership at `points`, and its contour levels.

        The levels are those of the kernel's boundary and of each of `_SHELL_MEMBERSHIPS`.
        """
        cell = self.cell
        if not isinstance(cell, EmotionalCell):
            columns = [map_scales.index(scale) for scale in self.scales]
            return cell.membership(points[:, columns]), [0.999, *_SHELL_MEMBERSHIPS]
        # Signed distances give smoother contours than memberships, which are constant on the kernel.
        distances = np.sqrt(np.nansum((points[:, None] - self.project_points(cell.centres, map_scales)) ** 2, axis=2))
        shell_levels = [-cell.reach.quantile(1 - membership) for membership in _SHELL_MEMBERSHIPS]
        return (cell.radii - distances).max(axis=1), [0, *shell_levels]


class CellLayer(NamedTuple):
    """The labels and legend entries of drawn cells. `anchors` has shape (len(labels), 2)."""

    labels: list[str]
    anchors: FloatArray
    legend_entries: list[LegendEntry]


def build_overlays(cells: CellsLike, default_scales: tuple[str, ...]) -> list[CellOverlay]:
    """Convert the `cells` argument to overlays. A cell with unnamed axes is assumed to be over `default_scales`."""
    named_cells: list[tuple[str, object]]
    if isinstance(cells, Mapping):
        named_cells = [(str(name), cell) for name, cell in cells.items()]
    else:
        named_cells = [("", cell) for cell in (cells if isinstance(cells, list | tuple) else [cells])]
    overlays = []
    for name, cell in named_cells:
        if not isinstance(cell, FuzzySet):
            raise InputError(
                f'cells must be cells or concepts, such as lexicon["calm"], not a {type(cell).__name__}.',
                parameter="cells",
            )
        overlays.append(
            CellOverlay(name or format_fuzzy_set(cell), cell, cell.axes or default_scales or cell.space.names)
        )
    return overlays


def compute_extent(overlays: Sequence[CellOverlay], map_scales: Sequence[str]) -> FloatArray:
    """Return the points, of shape (n_points, 2), that the map's limits must contain to show `overlays`."""
    points = [np.zeros((0, 2))]
    has_contours = len(overlays) <= _MAX_CELLS_WITH_CONTOURS
    for overlay in overlays:
        if not overlay.is_drawable_on(map_scales):
            raise InputError(
                t"A map of {format_list(map_scales)} cannot show a cell over {format_list(overlay.scales)}. "
                t"Choose the scales with {Argument('axes')}."
            )
        cell_points = overlay.compute_bounding_box() if has_contours else overlay.compute_center()
        points.append(overlay.project_points(cell_points, map_scales))
    return np.vstack(points)


def draw_cells(
    ax: Axes, overlays: Sequence[CellOverlay], map_scales: Sequence[str], first_series_index: int
) -> CellLayer:
    """Draw `overlays` with less detail as their number grows: shells, then only contours, then only centres."""
    if len(overlays) > _MAX_CELLS_WITH_CONTOURS:
        return _draw_centers(ax, overlays, map_scales, get_series_style(first_series_index)["color"])
    show_shell = len(overlays) <= _MAX_CELLS_WITH_SHELLS
    anchors = [
        _draw_contours(ax, overlay, map_scales, get_series_style(series_index)["color"], show_shell)
        for series_index, overlay in enumerate(overlays, first_series_index)
    ]
    entries: list[LegendEntry] = []
    if overlays:
        entries.append(("50% membership", {"color": DARK_GRAY, "linestyle": "-"}))
        if show_shell:
            entries.append(("shell (95% to 5%)", {"color": DARK_GRAY, "linestyle": ":"}))
    return CellLayer([overlay.name for overlay in overlays], np.reshape(anchors, (-1, 2)), entries)


def _draw_centers(ax: Axes, overlays: Sequence[CellOverlay], map_scales: Sequence[str], color: str) -> CellLayer:
    centers = np.vstack([overlay.project_points(overlay.compute_center(), map_scales) for overlay in overlays])
    centers = np.where(np.isnan(centers), np.mean([ax.get_xlim(), ax.get_ylim()], axis=1), centers)
    labeled_indices = _sample_farthest_points(centers, _MAX_LABELED_CELLS)
    for points, alpha in ((centers, 0.3), (centers[labeled_indices], 1)):
        ax.scatter(points[:, 0], points[:, 1], s=12, color=color, marker="s", linewidths=0, alpha=alpha)
    return CellLayer([overlays[index].name for index in labeled_indices], centers[labeled_indices], [])


def _draw_contours(
    ax: Axes, overlay: CellOverlay, map_scales: Sequence[str], color: str, show_shell: bool
) -> FloatArray:
    """Draw one overlay, and return the anchor of its label."""
    x, y, grid_points = _build_grid(ax)
    values, (kernel_level, inner_level, half_level, outer_level) = overlay.compute_surface(grid_points, map_scales)
    surface = values.reshape(x.shape)
    fills = [(kernel_level, 0.3), (half_level, 0.1)]
    lines = [(half_level, "-", 1.3)]
    if show_shell:
        fills.append((outer_level, 0.07))
        lines += [(inner_level, ":", 0.9), (outer_level, ":", 0.9)]
    for level, alpha in fills:
        ax.contourf(x, y, surface, [level, max(values.max(), 1) + 1], colors=[color], alpha=alpha, zorder=0.5)
    for level, linestyle, linewidth in lines:
        if values.min() < level < values.max():
            ax.contour(x, y, surface, [level], colors=[color], linestyles=linestyle, linewidths=linewidth, zorder=0.6)
    if isinstance(overlay.cell, EmotionalCell) and not overlay.cell.radii.any():
        center = overlay.project_points(overlay.compute_center(), map_scales)
        ax.plot(*center.T, marker="+", color=color, linestyle="")

    # Anchor the label at the top of the 50% contour, where it covers neither the kernel nor its products.
    interior_points = grid_points[values >= min(half_level, values.max())]
    top_points = interior_points[interior_points[:, 1] == interior_points[:, 1].max()]
    return np.asarray(top_points[len(top_points) // 2])


def draw_style_regions(ax: Axes, points: FloatArray, style_indices: IntArray) -> None:
    """Partition the map into one convex region per style, and paint those that separate their style from the others.

    Equal sample sizes keep a small style's region visible.
    """
    present_styles = np.flatnonzero(np.bincount(style_indices[style_indices >= 0])).tolist()
    if len(present_styles) < 2:
        return
    samples = []
    for style_index in present_styles:
        style_rows = np.flatnonzero(style_indices == style_index)
        samples.append(style_rows[np.linspace(0, len(style_rows) - 1, _REGION_SAMPLES_PER_STYLE).round().astype(int)])
    rows = np.concatenate(samples)
    axis_sds = np.maximum(points[rows].std(axis=0), 1e-12)
    partition = ConvexPartition().fit(points[rows] / axis_sds, style_indices[rows])
    predictions = partition.predict(points[rows] / axis_sds)

    x, y, grid_points = _build_grid(ax)
    for class_index, style_index in enumerate(present_styles):
        is_member = style_indices[rows] == style_index
        is_inside = predictions == style_index
        min_recall_precision = (is_member & is_inside).sum() / max(is_member.sum(), is_inside.sum())
        # A partition fits a few points well by chance, so a small style must be separated more cleanly.
        if min_recall_precision < np.clip(0.5 + (style_indices == style_index).sum() ** -0.5, _MIN_SEPARATION, 1):
            continue
        margins = grid_points / axis_sds @ partition.coef_[class_index].T + partition.intercept_[class_index]
        surface = np.delete(margins, class_index, axis=1).min(axis=1).reshape(x.shape)
        if surface.min() < 0 < surface.max():
            color = get_series_style(style_index)["color"]
            ax.contourf(x, y, surface, [0, surface.max() + 1], colors=[color], alpha=0.11, zorder=0.3)
            ax.contour(x, y, surface, [0], colors=["white"], linewidths=1.5, zorder=0.4)


def _build_grid(ax: Axes) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the x and y meshes over the limits of `ax`, and their nodes as an array of shape (n_nodes, 2)."""
    x, y = np.meshgrid(np.linspace(*ax.get_xlim(), _GRID_SIZE), np.linspace(*ax.get_ylim(), _GRID_SIZE))
    return x, y, np.column_stack([x.ravel(), y.ravel()])


def _sample_farthest_points(points: FloatArray, max_count: int) -> list[int]:
    """Return the indices of at most `max_count` points that cover `points`, by farthest-point sampling."""
    if len(points) <= max_count:
        return list(range(len(points)))
    selected_indices = []
    distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
    for _ in range(max_count):
        farthest_index = int(distances.argmax())
        selected_indices.append(farthest_index)
        distances = np.minimum(distances, np.linalg.norm(points - points[farthest_index], axis=1))
    return list(dict.fromkeys(selected_indices))
