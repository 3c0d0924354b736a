"""The fuzzy set interface, and combinations of cells by fuzzy operators."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from emocell.arrays import FloatArray
from emocell.cells.phrases import apply_operator
from emocell.cells.points import PointsLike
from emocell.cells.space import AffineMap, Range, Ranges, Space, merge_spaces
from emocell.display import escape_control_characters


class FuzzySet(ABC):
    """A function from the points of an emotion space to memberships from 0 to 1."""

    space: Space

    @property
    def axes(self) -> tuple[str, ...] | None:
        """The axis names, or None if the set was fitted to an array without them."""
        return self.space.axes

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The (low, high) of each axis: the scale bounds if they were given, or else the observed range."""
        return self.space.ranges

    def membership(self, X: PointsLike) -> FloatArray:
        """Compute the membership of each point.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes) or (n_axes,), table or mapping
            The points. Named columns are matched to `axes`.

        Returns
        -------
        ndarray of shape (n_points,)
            Values from 0 to 1.

        Raises
        ------
        InputError
            If `X` lacks an axis, or has a value that is not finite.
        """
        return self._compute_memberships(self.space.check_points(X))

    def very(self) -> Concept:
        """Apply the concentrating hedge.

        Returns
        -------
        Concept
            The set with membership μ + (1 − μ)·ln(1 − μ), which is at most μ.
        """
        return combine_fuzzy_sets("very", self)

    def quite(self) -> Concept:
        """Apply the dilating hedge.

        Returns
        -------
        Concept
            The set with membership μ − μ·ln μ, which is at least μ.
        """
        return combine_fuzzy_sets("quite", self)

    def rescaled(self, ranges: Ranges | None = None, *, rename: Mapping[str, str] | None = None) -> Self:
        """Map the set linearly onto other rating scales, or rename its axes.

        Parameters
        ----------
        ranges : (low, high), or a sequence or mapping of them, optional
            The bounds of the new scales. A mapping can use old or new axis names, and omit unchanged axes.
        rename : mapping of str to str, optional
            New axis names, by old name.

        Returns
        -------
        EmotionalCell or Concept
            A new object of the same type.

        Raises
        ------
        InputError
            If an axis is unknown, or `ranges` is given and the current scale bounds are unknown.
        """
        return self._transform(AffineMap.from_ranges(self.space, ranges, rename))

    def __and__(self, other: FuzzySet) -> Concept:
        return combine_fuzzy_sets("and", self, other) if isinstance(other, FuzzySet) else NotImplemented

    def __or__(self, other: FuzzySet) -> Concept:
        return combine_fuzzy_sets("or", self, other) if isinstance(other, FuzzySet) else NotImplemented

    def __invert__(self) -> Concept:
        return combine_fuzzy_sets("not", self)

    @abstractmethod
    def _compute_memberships(self, points: FloatArray) -> FloatArray: ...

    @abstractmethod
    def _transform(self, affine_map: AffineMap) -> Self: ...

    @abstractmethod
    def _format_phrase(self) -> str: ...


@dataclass(frozen=True, repr=False)
class Concept(FuzzySet):
    """A combination of cells by `&`, `|`, `~`, `very()` and `quite()`. It has memberships, but no density.

    Attributes
    ----------
    operator : {"and", "or", "not", "very", "quite"}
        The outermost operator.
    parts : tuple of EmotionalCell or Concept
        Its operands. They can have different axes.

    Examples
    --------
    >>> from emocell import EmotionalCell
    >>> pleasant = EmotionalCell.from_moments({"valence": 2}, 1, name="pleasant")
    >>> excited = EmotionalCell.from_moments({"arousal": 2}, 1, name="excited")
    >>> serene = pleasant.very() & ~excited
    >>> serene
    Concept: very pleasant and not excited
    >>> serene.membership({"valence": [2, 2], "arousal": [-2, 2]}).round(2)
    array([1., 0.])
    """

    operator: str
    parts: tuple[FuzzySet, ...]
    space: Space

    def _get_axis_indices(self, part: FuzzySet) -> list[int]:
        return [self.space.names.index(name) for name in part.space.names]

    def _compute_memberships(self, points: FloatArray) -> FloatArray:
        operands = (part._compute_memberships(points[:, self._get_axis_indices(part)]) for part in self.parts)
        return apply_operator(self.operator, operands)

    def _transform(self, affine_map: AffineMap) -> Concept:
        parts = tuple(part._transform(affine_map.select_axes(self._get_axis_indices(part))) for part in self.parts)
        return Concept(self.operator, parts, affine_map.target_space)

    def _format_phrase(self) -> str:
        operands = []
        for part in self.parts:
            needs_parentheses = isinstance(part, Concept) and len(part.parts) > 1
            operands.append(f"({part._format_phrase()})" if needs_parentheses else part._format_phrase())
        return f" {self.operator} ".join(operands) if len(operands) > 1 else f"{self.operator} {operands[0]}"

    def __str__(self) -> str:
        return escape_control_characters(self._format_phrase())

    def __repr__(self) -> str:
        return f"Concept: {self}"


def combine_fuzzy_sets(operator: str, *operands: FuzzySet) -> Concept:
    """Apply `operator` to `operands`. A chain of one binary operator is flattened, to bound the recursion depth."""
    space = merge_spaces([operand.space for operand in operands])
    first = operands[0]
    if len(operands) > 1 and isinstance(first, Concept) and first.operator == operator:
        operands = (*first.parts, *operands[1:])
    return Concept(operator, operands, space)


def format_fuzzy_set(fuzzy_set: FuzzySet) -> str:
    """Return the name of a cell, or the phrase that defines a concept."""
    return fuzzy_set._format_phrase()
