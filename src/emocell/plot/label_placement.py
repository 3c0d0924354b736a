"""Greedy placement of non-overlapping point labels. This module imports Matplotlib eagerly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from emocell.arrays import BoolArray, FloatArray
from emocell.plot.axes import DARK_GRAY, FONT_SIZE, LITERAL_TEXT, TEXT_COLOR, truncate_text

# Each label has 80 candidate positions: 5 distances from its anchor, in 16 directions. Lengths are typographic points.
_DISTANCES = np.repeat([4, 14, 24, 36, 50], 16)
_ANGLES = np.tile(np.linspace(0, 2 * np.pi, 16, endpoint=False), 5)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_EDGE_OFFSETS = _DIRECTIONS * _DISTANCES[:, None]
_LEADER_LINE_SAMPLES = _EDGE_OFFSETS[:, None] * np.linspace(0.2, 1, 6)[:, None]
_ANCHOR_HALF_SIZE = 3.0
_MAX_DATA_POINTS = 500


class LabelPlacer(Artist):
    """Annotate `anchors` with `labels`, and position them on every draw, so that they never overlap after a resize.

    Earlier labels have priority, and a label without a free position is hidden. Among its free positions, a label
    prefers those that are close to its anchor and cover few `data_points`.
    """

    zorder = -1  # Runs before the annotations are drawn.

    def __init__(self, ax: Axes, labels: Sequence[str], anchors: FloatArray, data_points: FloatArray) -> None:
        super().__init__()
        self._anchors = anchors
        self._data_points = data_points[:: len(data_points) // _MAX_DATA_POINTS + 1]
        self._annotations = [
            ax.annotate(
                truncate_text(label, 32),
                tuple(anchor),
                (0, 0),
                textcoords="offset points",
                ha="center",
                va="center",
                color=TEXT_COLOR,
                fontsize=FONT_SIZE,
                in_layout=False,
                zorder=5,
                bbox={"boxstyle": "round,pad=0.12", "facecolor": "white", "alpha": 0.8, "linewidth": 0},
                arrowprops={"arrowstyle": "-", "color": DARK_GRAY, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 3},
                **LITERAL_TEXT,
            )
            for label, anchor in zip(labels, anchors, strict=True)
        ]
        self.set_in_layout(False)
        ax.add_artist(self)

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        pixels_per_point = renderer.points_to_pixels(1)
        anchors = ax.transData.transform(self._anchors) / pixels_per_point
        data_points = ax.transData.transform(self._data_points) / pixels_per_point
        axes_low, axes_high = ax.bbox.get_points() / pixels_per_point
        # Obstacles are boxes: at first the anchors, and then also each placed label and its leader line.
        obstacle_centers = anchors
        obstacle_half_sizes = np.full(anchors.shape, _ANCHOR_HALF_SIZE)

        for annotation, anchor in zip(self._annotations, anchors, strict=True):
            font = annotation.get_fontproperties()
            text_width, _, _ = renderer.get_text_width_height_descent(annotation.get_text(), font, False)
            half_size = np.array([text_width / pixels_per_point, FONT_SIZE * 1.2]) / 2 + 1.5
            offsets = _EDGE_OFFSETS + np.clip(1.5 * _DIRECTIONS, -1, 1) * half_size
            centers = anchor + offsets
            leader_lines = anchor + _LEADER_LINE_SAMPLES
            is_label = obstacle_half_sizes[:, 1] > _ANCHOR_HALF_SIZE

            is_free = ((centers - half_size >= axes_low) & (centers + half_size <= axes_high)).all(axis=1)
            is_free &= ~_find_overlaps(centers, obstacle_centers, half_size + obstacle_half_sizes).any(axis=1)
            crossings = _find_overlaps(leader_lines, obstacle_centers[is_label], obstacle_half_sizes[is_label])
            is_free &= ~crossings.any(axis=(1, 2))
            annotation.set_visible(bool(is_free.any()))
            if not is_free.any():
                continue

            covered_counts = _find_overlaps(centers, data_points, half_size + 2).sum(axis=1)
            costs = _DISTANCES / 8 + np.sqrt(covered_counts) - 0.1 * _DIRECTIONS[:, 1]
            best = np.where(is_free, costs, np.inf).argmin()
            annotation.xyann = tuple(offsets[best])
            annotation.arrow_patch.set_visible(_DISTANCES[best] > _DISTANCES[0])  # type: ignore[union-attr]
            obstacle_centers = np.vstack([obstacle_centers, centers[best], leader_lines[best]])
            obstacle_half_sizes = np.vstack([obstacle_half_sizes, half_size, np.zeros(leader_lines[best].shape)])


def _find_overlaps(points: FloatArray, box_centers: FloatArray, box_half_sizes: FloatArray) -> BoolArray:
    """Return whether each of `points`, of shape (..., 2), is inside each box. The result has shape (..., n_boxes)."""
    return np.asarray((np.abs(points[..., None, :] - box_centers) < box_half_sizes).all(axis=-1))
