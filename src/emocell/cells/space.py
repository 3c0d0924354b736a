"""Emotion spaces: named axes with their rating scales, compatibility checks, and affine maps between scales.

Values on one scale, such as 1 to 9, are never interpreted on another, such as −3 to 3, without an explicit rescaling.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from emocell.arrays import FloatArray
from emocell.cells.points import PointsLike, check_names, read_points
from emocell.errors import Argument, InputError, format_count, format_list, format_suggestion, format_value, warn_input
from emocell.kernels.dense import as_real_array, check_shape

type Range = tuple[float, float]
type Ranges = Range | Sequence[Range] | Mapping[str, Range]
"""One (low, high) for all axes, or one per axis, by position or by name."""

_COMMON_SCALES = ((0, 1), (0, 10), (0, 100), (1, 5), (1, 7), (1, 9), (1, 10), *((-high, high) for high in range(1, 6)))
_BOUND_TOLERANCE = 0.05  # Bounds that differ by at most this fraction of the scale's width are equal.


class RangeSource(IntEnum):
    """The origin of a space's ranges, in increasing order of certainty."""

    OBSERVED = 0  # The minimum and maximum of the fitted values.
    DECLARED = 1  # The bounds of the rating scale.
    CONFIRMED = 2  # The bounds of the target survey's scale, as passed to `rescaled`.


@dataclass(frozen=True)
class Space:
    """The axes of a fuzzy set, and the range of each. `axes` is None if they are unnamed."""

    axes: tuple[str, ...] | None
    ranges: tuple[Range, ...]
    range_source: RangeSource

    @classmethod
    def from_points(cls, points: FloatArray, axes: tuple[str, ...] | None, ranges: Ranges | None) -> Space:
        """Build a space with `ranges`, which must contain `points`, or by default with the range of `points`."""
        observed_ranges = tuple(zip(points.min(axis=0).tolist(), points.max(axis=0).tolist(), strict=True))
        if axes is not None and len(axes) != len(observed_ranges):
            raise InputError(
                f"The points have {format_count(len(observed_ranges), 'column')}, but axes names {format_list(axes)}."
            )
        observed_space = cls(axes, observed_ranges, RangeSource.OBSERVED)
        if ranges is None:
            return observed_space
        space = cls(axes, observed_space.check_ranges(ranges), RangeSource.DECLARED)
        for name, (low, high), (min_value, max_value) in zip(space.names, space.ranges, observed_ranges, strict=True):
            if max(low - min_value, max_value - high) > 1e-6 * (high - low):
                label = format_value(name) if axes else name
                raise InputError(
                    t"{label} has values from {min_value:g} to {max_value:g}, outside its range of {low:g} to "
                    t"{high:g}. Correct {Argument('ranges')}, or drop the missing-value codes."
                )
        return space

    @property
    def has_scale_bounds(self) -> bool:
        """Whether `ranges` are the bounds of the rating scales, rather than the range of the observed values."""
        return self.range_source is not RangeSource.OBSERVED

    @property
    def names(self) -> tuple[str, ...]:
        """`axes`, or positional names if they are unnamed."""
        return self.axes or tuple(f"axis {index}" for index in range(len(self.ranges)))

    def __str__(self) -> str:
        if not self.has_scale_bounds:
            return ", ".join(self.names)
        return ", ".join(
            f"{name} ({low:g} to {high:g})" for name, (low, high) in zip(self.names, self.ranges, strict=True)
        )

    def check_ranges(self, ranges: Ranges) -> tuple[Range, ...]:
        """Validate the argument `ranges`, and return one (low, high) per axis."""
        if isinstance(ranges, Mapping):
            if missing_names := [name for name in self.names if name not in ranges]:
                raise InputError(
                    f"ranges has no (low, high) for {format_list(missing_names)}. Its keys are {format_list(ranges)}."
                )
            ranges = [ranges[name] for name in self.names]
        bounds = as_real_array(ranges, "ranges")
        if bounds.shape == (2,):
            bounds = np.tile(bounds, (len(self.ranges), 1))
        bounds = check_shape(bounds, "ranges", (len(self.ranges), 2), "one (low, high) per axis")
        if (bounds[:, 0] > bounds[:, 1]).any():
            raise InputError(f"Each of ranges must be (low, high) with low <= high, not {bounds.tolist()}.")
        return tuple((low, high) for low, high in bounds.tolist())

    def check_points(self, X: PointsLike) -> FloatArray:
        """Validate the argument `X`, and return it as a finite array of shape (n_points, n_axes)."""
        points, _ = read_points(X, self.axes, "X", len(self.ranges))
        if points.shape[1] != len(self.ranges):
            raise InputError(f"X has shape {points.shape}, but needs a column for each of {format_list(self.names)}.")
        return points


def merge_spaces(spaces: Sequence[Space]) -> Space:
    """Return the space over the union of the axes of `spaces`, or raise if they disagree on the scale of an axis."""
    if len({len(space.ranges) if space.axes is None else None for space in spaces}) > 1:
        raise InputError(t"The cells' axes cannot be matched by position. Name them all with {Argument('axes')}.")

    ranges: dict[str, Range] = {}
    sources: dict[str, RangeSource] = {}
    for space in sorted(spaces, key=lambda space: not space.has_scale_bounds):  # Scale bounds take precedence.
        for name, (low, high) in zip(space.names, space.ranges, strict=True):
            merged_low, merged_high = ranges.setdefault(name, (low, high))
            if sources.setdefault(name, space.range_source) is RangeSource.OBSERVED:
                ranges[name] = min(low, merged_low), max(high, merged_high)
                continue
            tolerance = _BOUND_TOLERANCE * (merged_high - merged_low)
            is_wider = max(merged_low - low, high - merged_high) > tolerance
            is_narrower = max(low - merged_low, merged_high - high) > tolerance
            if is_wider or (is_narrower and space.has_scale_bounds):
                raise InputError(
                    f"One cell has {format_value(name)} from {merged_low:g} to {merged_high:g}, and another from "
                    f"{low:g} to {high:g}. Convert them to one scale with rescaled()."
                )
    names = tuple(dict.fromkeys(name for space in spaces for name in space.names))
    return Space(names if spaces[0].axes else None, tuple(ranges[name] for name in names), min(sources.values()))


class HasSpace(Protocol):
    """A cell, a concept or a lexicon."""

    @property
    def space(self) -> Space: ...


def is_rating_scale(low: float, high: float) -> bool:
    """Return whether the range is typical of a rating scale: from 0 or 1 to an integer, or symmetric about 0."""
    return low < high and (low == -high or (low in (0, 1) and float(high).is_integer()))


def check_scale_compatibility(subject: HasSpace, axes: Sequence[str], ranges: Sequence[Range]) -> None:
    """Raise unless `subject` is on the scales of a survey with these `axes` and observed `ranges`.

    Observed values, and especially means, need not reach the bounds of their scale. An inconclusive range is a warning.
    """
    space = subject.space
    observed_ranges = dict(zip(axes, ranges, strict=True))
    noun = {"Lexicon": "lexicon", "Concept": "concept"}.get(type(subject).__name__, "cell")
    if space.axes is None and len(space.ranges) != len(axes):
        raise InputError(
            t"The {noun}'s axes are unnamed, and the ratings have {format_list(axes)}. "
            t"Create it with {Argument('axes')}."
        )
    for axis, cell_range in zip(space.axes or axes, space.ranges, strict=True):
        if axis not in observed_ranges:
            raise InputError(
                f"The {noun} has the axis {format_value(axis)}, which was not rated. {format_suggestion(axis, axes)} "
                f'To rename it, use {noun}.rescaled(rename={{{format_value(axis)}: "..."}}).'
            )
        low, high = map(float, observed_ranges[axis])
        if space.has_scale_bounds:
            is_compatible = _compare_with_scale_bounds(cell_range, space.range_source, low, high)
        else:
            is_compatible = _compare_with_observed_range(cell_range, low, high)
        if is_compatible:
            continue

        cell_low, cell_high = cell_range
        survey_bounds = f"({low:g}, {high:g})" if (low, high) in _COMMON_SCALES else "(low, high)"
        preposition = "on a scale of" if space.has_scale_bounds else "at"
        advice = (
            "Pass" if space.has_scale_bounds else t"Create it with its own scale as {Argument('ranges')}, then pass"
        )
        message = (
            t"The {noun} has {format_value(axis)} {preposition} {cell_low:.3g} to {cell_high:.3g}, and the ratings "
            t"range from {low:.3g} to {high:.3g}, so the scales {'may' if is_compatible is None else 'seem to'} "
            t"differ. {advice} the survey's scale bounds: {noun}.rescaled({{{format_value(axis)}: {survey_bounds}}})."
        )
        if space.has_scale_bounds and cell_low <= low and high <= cell_high:
            message += t" If the survey's scale is {cell_low:g} to {cell_high:g} too, pass those bounds to confirm it."
        if is_compatible is not None:
            raise InputError(message)
        warn_input(message)


def _compare_with_observed_range(cell_range: Range, low: float, high: float) -> bool | None:
    """Return whether a cell's values are on the scale of ratings from `low` to `high`, or None if inconclusive."""
    cell_low, cell_high = cell_range
    cell_midpoint = (cell_low + cell_high) / 2
    midpoint_gap = max(low - cell_midpoint, cell_midpoint - high)
    relative_excess = max(low - cell_low, cell_high - high) / max(high - low, cell_high - cell_low, 1e-300)
    if is_rating_scale(low, high):
        if midpoint_gap > 0 or relative_excess > 0.2:
            return False
        return True if relative_excess <= 0 else None
    # The ratings do not span their scale, so the cell can lie further outside them.
    if midpoint_gap > (high - low) / 2 or relative_excess > 1:
        return False
    return True if relative_excess <= 0.5 else None


def _compare_with_scale_bounds(scale: Range, source: RangeSource, low: float, high: float) -> bool | None:
    """Return whether ratings from `low` to `high` are on `scale`, or None if inconclusive."""
    scale_low, scale_high = scale
    width = max(scale_high - scale_low, 1e-300)
    unused_fractions = (low - scale_low) / width, (scale_high - high) / width
    if min(unused_fractions) < -_BOUND_TOLERANCE:
        return False
    if source is RangeSource.CONFIRMED or max(unused_fractions) <= _BOUND_TOLERANCE:
        return True
    if (low, high) in _COMMON_SCALES or high <= (scale_low + scale_high) / 2 + 0.01 * width:
        return False
    if is_rating_scale(low, high) or any(_is_better_scale(other, scale, low, high) for other in _COMMON_SCALES):
        return None
    return True


def _is_better_scale(candidate: Range, scale: Range, low: float, high: float) -> bool:
    """Return whether `candidate` contains `low` to `high`, and is narrower or clearly better centred than `scale`."""
    centring_gain = (abs(sum(scale) - low - high) - abs(sum(candidate) - low - high)) / 2
    width = scale[1] - scale[0]
    contains_ratings = candidate[0] <= low and high <= candidate[1]
    return contains_ratings and (candidate[1] - candidate[0] < width or centring_gain > 0.1 * width)


@dataclass(frozen=True)
class AffineMap:
    """The map `x * factors + offsets` on each axis, into `target_space`."""

    target_space: Space
    factors: FloatArray
    offsets: FloatArray

    @classmethod
    def from_ranges(cls, space: Space, ranges: Ranges | None, rename: Mapping[str, str] | None) -> AffineMap:
        """Build the map from `space` for the arguments of `rescaled`."""
        if not isinstance(rename, Mapping | None):
            raise InputError(
                f'rename must map old names to new, as in {{"valence": "pleasant"}}, not {format_value(rename)}.'
            )
        rename = rename or {}
        ranges_by_name = ranges if isinstance(ranges, Mapping) else {}
        new_names = check_names([rename.get(name, name) for name in space.names], "The renamed axes")
        for name in [*rename, *(name for name in ranges_by_name if name not in new_names)]:
            if name not in space.names:
                raise InputError(f"There is no axis {format_value(name)}. {format_suggestion(name, space.names)}")
        new_axes = new_names if space.axes or rename else None
        if ranges is None:
            axis_count = len(space.ranges)
            return cls(Space(new_axes, space.ranges, space.range_source), np.ones(axis_count), np.zeros(axis_count))

        if isinstance(ranges, Mapping):
            ranges = [
                ranges_by_name.get(new_name, ranges_by_name.get(old_name, old_range))
                for new_name, old_name, old_range in zip(new_names, space.names, space.ranges, strict=True)
            ]
        new_ranges = space.check_ranges(ranges)
        old_bounds = np.array(space.ranges)
        new_bounds = np.array(new_ranges)
        if not space.has_scale_bounds or 0 in np.diff(old_bounds) or 0 in np.diff(new_bounds):
            raise InputError(
                t"Rescaling needs distinct low and high bounds for both scales. "
                t"Create the cells with their bounds, such as {Argument('ranges', (1, 9))}."
            )
        factors = (np.diff(new_bounds) / np.diff(old_bounds))[:, 0]
        offsets = new_bounds[:, 0] - factors * old_bounds[:, 0]
        return cls(Space(new_axes, new_ranges, RangeSource.CONFIRMED), factors, offsets)

    @classmethod
    def from_reflection(cls, space: Space) -> AffineMap:
        """Build the reflection of `space` through the midpoint of its scales."""
        if not space.has_scale_bounds:
            raise InputError(
                t'"low" reflects a word through the midpoint of its scale. Create the cells with {Argument("ranges")}.'
            )
        return cls(space, -np.ones(len(space.ranges)), np.sum(space.ranges, axis=1))

    def select_axes(self, axis_indices: list[int]) -> AffineMap:
        """Return the map restricted to `axis_indices`."""
        space = self.target_space
        axes = tuple(space.axes[index] for index in axis_indices) if space.axes else None
        ranges = tuple(space.ranges[index] for index in axis_indices)
        return AffineMap(
            Space(axes, ranges, space.range_source), self.factors[axis_indices], self.offsets[axis_indices]
        )

    @property
    def distance_factor(self) -> float:
        """The geometric mean of the factors. A disc scaled by it has the volume of the disc's image."""
        return float(np.exp(np.log(np.abs(self.factors)).mean()))

    def transform_points(self, points: FloatArray) -> FloatArray:
        return points * self.factors + self.offsets

    def transform_covariances(self, covariances: FloatArray) -> FloatArray:
        return covariances * np.outer(self.factors, self.factors)
