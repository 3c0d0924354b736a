"""What a revision must achieve: a membership, and conditions on the estimated ratings.

A goal is a function of a vector of terms. If it is additive, each feature adds an independent part to them, so the
terms of a set of edits follow from those of the single edits. Otherwise that sum only approximates them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emocell.arrays import BoolArray, FloatArray
from emocell.cells.cell import EmotionalCell
from emocell.cells.concept import FuzzySet, format_fuzzy_set
from emocell.cells.space import check_scale_compatibility
from emocell.cycle.reuse import require_level_points
from emocell.cycle.state import State
from emocell.data.encoded import EncodedFeatures
from emocell.data.filters import Filter, between
from emocell.data.schema import resolve_name
from emocell.emotion.level_points import LevelPoints, predict_linear
from emocell.emotion.scales import to_rating_units
from emocell.errors import InputError, format_value
from emocell.numerics.ridge import nan_variance
from emocell.style.rated_region import RatedRegion, fit_region
from emocell.style.style import Style
from emocell.validation import as_list

_VIOLATION_PENALTY = 1e4  # It exceeds the inverse hyperbolic sine of any score.
_MAX_RESCORED_VALUES = 2_000_000  # designs times features, for one batch of memberships
_MAX_KRIGED_VALUES = 400_000


@dataclass(frozen=True, eq=False)
class StyleObjective:
    """The membership in a style."""

    style: Style

    @property
    def name(self) -> str:
        return self.style.name

    @property
    def is_additive(self) -> bool:
        return self.style.model.is_additive

    def compute_terms(self, designs: EncodedFeatures) -> FloatArray:
        """Return the scores of the membership model, of shape (n_designs, 1)."""
        return self.style.model.compute_scores(designs.recode(self.style.schema))[:, None]

    def compute_scores(self, terms: FloatArray) -> FloatArray:
        """Return a score for each row of `terms` that increases with the membership."""
        return terms[:, 0]

    def compute_memberships(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` to memberships."""
        return self.style.model.apply_link(scores)


@dataclass(frozen=True, eq=False)
class CellObjective:
    """The membership of the additive model's prediction in a cell or concept."""

    cell: FuzzySet
    level_points: LevelPoints
    axis_indices: list[int]

    is_additive = True

    @property
    def name(self) -> str:
        return format_fuzzy_set(self.cell)

    def compute_terms(self, designs: EncodedFeatures) -> FloatArray:
        """Return the linear predictions on the axes of the cell, of shape (n_designs, n_axes)."""
        return predict_linear(self.level_points, designs)[:, self.axis_indices]

    def compute_scores(self, terms: FloatArray) -> FloatArray:
        """Return a score that increases with the membership. A negated distance does not underflow far from a cell."""
        ratings = to_rating_units(terms, self.level_points.is_logarithmic[self.axis_indices])
        return -self.cell.distance(ratings) if isinstance(self.cell, EmotionalCell) else self.cell.membership(ratings)

    def compute_memberships(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` to memberships."""
        return self.cell.reach.membership(-scores) if isinstance(self.cell, EmotionalCell) else scores


type Objective = StyleObjective | CellObjective


class Requirement(NamedTuple):
    """Intervals, one of which must contain the estimate on the scale `axis`."""

    axis: str
    intervals: FloatArray  # (n_intervals, 2)
    sd: float

    def compute_violations(self, estimates: FloatArray) -> FloatArray:
        """Return the distance from each of `estimates` to the nearest interval, in standard deviations."""
        lows, highs = self.intervals.T[..., None]
        return np.asarray(np.maximum(np.maximum(lows - estimates, estimates - highs), 0).min(axis=0) / self.sd)


class Evaluation(NamedTuple):
    """The result of a goal on each of some designs."""

    merits: FloatArray  # Higher is better: first by the violation of the conditions, and then by the membership.
    memberships: FloatArray
    is_reached: BoolArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Goal:
    """A membership of at least `target`, with estimated ratings that lie in `region` and meet `requirements`."""

    state: State
    objective: Objective
    target: float
    region: RatedRegion | None
    requirements: tuple[Requirement, ...]

    @property
    def is_additive(self) -> bool:
        return self.objective.is_additive and not self._axes

    @property
    def batch_size(self) -> int:
        """The number of designs whose terms can be computed in a fraction of a second."""
        budget = _MAX_KRIGED_VALUES if self._axes else _MAX_RESCORED_VALUES
        return max(budget // max(len(self.state.cases.schema.features), 8), 500)

    def compute_terms(self, designs: EncodedFeatures) -> FloatArray:
        """Return the objective's terms, followed by the estimates on the scales that the conditions use."""
        terms = self.objective.compute_terms(designs)
        if not self._axes:
            return terms
        points = _get_rating_model(self.state)
        kriging = self.state.fit.kriging
        estimates = points.predict(designs) if kriging is None else kriging.predict_means(designs, self.state.n_jobs)
        return np.hstack([terms, estimates[:, [points.axes.index(axis) for axis in self._axes]]])

    def evaluate(self, terms: FloatArray) -> Evaluation:
        """Evaluate each row of `terms`."""
        scores = self.objective.compute_scores(terms[:, : terms.shape[1] - len(self._axes)])
        violations = sum(self.compute_violations(terms).values(), np.zeros(len(terms)))
        memberships = self.objective.compute_memberships(scores)
        merits = np.arcsinh(scores) - _VIOLATION_PENALTY * (np.sign(violations) + violations)
        return Evaluation(merits, memberships, (memberships >= self.target) & (violations == 0))

    def compute_violations(self, terms: FloatArray) -> dict[str | None, FloatArray]:
        """Return the violation of each requirement by its scale, and that of the region under the key None."""
        estimates = dict(zip(self._axes, terms.T[terms.shape[1] - len(self._axes) :], strict=True))
        violations: dict[str | None, FloatArray] = {
            requirement.axis: requirement.compute_violations(estimates[requirement.axis])
            for requirement in self.requirements
        }
        if self.region is not None:
            means = np.zeros((len(terms), max(self.region.axis_indices) + 1))
            means[:, self.region.axis_indices] = np.transpose([estimates[axis] for axis in self._region_axes])
            violations[None] = np.maximum(-self.region.compute_margins(means), 0)
        return violations

    @cached_property
    def _region_axes(self) -> list[str]:
        ratings = self.state.cases.ratings
        return [] if self.region is None or ratings is None else [ratings.axes[i] for i in self.region.axis_indices]

    @cached_property
    def _axes(self) -> list[str]:
        return list(dict.fromkeys([*self._region_axes, *(requirement.axis for requirement in self.requirements)]))


def build_goal(state: State, toward: object, target: float, require: Filter | None) -> Goal:
    """Return the goal of the arguments of `CaseBase.revise`, or raise if they do not apply to the base."""
    return Goal(
        state=state,
        objective=_build_objective(state, toward),
        target=target,
        region=_find_region(state, toward) if isinstance(toward, Style) else None,
        requirements=_parse_requirements(state, require),
    )


def _get_rating_model(state: State, operation: str = "require") -> LevelPoints:
    """Return the level points whose axes are those of the estimates."""
    return require_level_points(state, operation) if state.fit.kriging is None else state.fit.kriging.additive_model


def _build_objective(state: State, toward: object) -> Objective:
    if isinstance(toward, Style):
        if set(toward.schema.feature_column_names).isdisjoint(state.cases.schema.feature_column_names):
            raise InputError(
                "toward: the style has none of this base's features. Extract it from a base with the same columns.",
                parameter="toward",
            )
        return StyleObjective(toward)
    if not isinstance(toward, FuzzySet):
        raise InputError(
            f"toward must be a style from base.style(), a rated word or a cell, not a {type(toward).__name__}.",
            parameter="toward",
        )
    level_points = _get_rating_model(state, "Revising toward a cell")
    if (kriging := state.fit.kriging) is not None:
        ranges = kriging.ratings.ranges
    else:
        points = np.vstack([effect.points + effect.offset for effect in level_points.effects])
        ranges = np.stack([points.min(axis=0), points.max(axis=0)], axis=1)
    axes = level_points.axes
    check_scale_compatibility(toward, axes, ranges.tolist())
    return CellObjective(toward, level_points, [axes.index(axis) for axis in toward.axes or axes])


def _find_region(state: State, style: Style) -> RatedRegion | None:
    """Return the region of a style of a word or a cell, or None if the base cannot estimate its scales."""
    ratings = state.cases.ratings
    kriging = state.fit.kriging
    if ratings is None or kriging is None or (style.spec.word is None and style.spec.cell is None):
        return None
    try:
        region = fit_region(ratings, style.spec.word, style.spec.cell)
    except InputError:  # The style is from a base with other scales.
        return None
    return region if all(ratings.axes[index] in kriging.ratings.axes for index in region.axis_indices) else None


def _parse_requirements(state: State, require: Filter | None) -> tuple[Requirement, ...]:
    if require is not None and not isinstance(require, Mapping):
        raise InputError(
            f'require must map scales to intervals, such as {{"heavy": between(None, 3)}}, not {format_value(require)}.'
        )
    if not require:
        return ()
    axes = _get_rating_model(state).axes
    kriging = state.fit.kriging
    sds = np.ones(len(axes)) if kriging is None else np.sqrt(nan_variance(kriging.ratings.means.values))
    intervals_by_axis = {}
    for name, condition in require.items():
        axis = resolve_name(name, axes, "require", "scale")
        intervals_by_axis[axis] = np.array(
            [_parse_interval(axis, value) for value in as_list(condition) or [condition]]
        )
    return tuple(
        Requirement(axis, intervals, float(sds[axes.index(axis)]) or 1.0)
        for axis, intervals in intervals_by_axis.items()
    )


def _parse_interval(axis: str, value: object) -> tuple[float, float]:
    if isinstance(value, between):
        try:
            low = -np.inf if value.low is None else float(str(value.low))
            high = np.inf if value.high is None else float(str(value.high))
        except ValueError:
            pass
        else:
            if low <= high:
                return low, high
    raise InputError(
        f"require: {format_value(axis)} needs an interval of numbers from low to high, such as between(None, 3) or "
        f"..3 on the command line, not {format_value(value)}."
    )
