"""The revise step: the fewest changes that bring a design into a style or a cell."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from emocell.arrays import FloatArray
from emocell.cells.concept import FuzzySet
from emocell.cycle.retrieve import Matches, format_matches, retrieve
from emocell.cycle.reuse import format_intervals, predict_ratings
from emocell.cycle.revision_candidates import LevelPreferences, parse_allowed
from emocell.cycle.revision_constraints import CooccurrenceConstraints, index_tags
from emocell.cycle.revision_goal import build_goal
from emocell.cycle.revision_problem import RevisionProblem
from emocell.cycle.state import State
from emocell.data.designs import Designs, DesignsLike, read_designs
from emocell.data.encoded import EncodedFeatures
from emocell.data.filters import Filter, format_level
from emocell.data.schema import Feature, resolve_names
from emocell.display import TabularResult, concat_columns, format_fixed_point
from emocell.errors import Argument, InputError, format_count
from emocell.style.style import Style
from emocell.validation import check_integer, check_real

NEAREST_CASE_COUNT = 3


@dataclass(frozen=True, eq=False, repr=False)
class _ShiftTable(TabularResult):
    """The predicted ratings of the original design, and each revision's shift; for new designs, their intervals."""

    revisions: Sequence[Revision]

    _max_printed_rows = 100

    def __bool__(self) -> bool:
        return any(revision.axes and revision.changes for revision in self.revisions)

    def to_polars(self) -> pl.DataFrame:
        first = self.revisions[0]
        if first._is_new:
            return self._tabulate_intervals()
        original_ratings = first.emotion - first.shift
        columns = {"scale": first.axes, "now": format_fixed_point(original_ratings, original_ratings)}
        for number, revision in enumerate(self.revisions, 1):
            name = "shift" if len(self.revisions) == 1 else f"#{number}"
            columns[name] = format_fixed_point(revision.shift, original_ratings, "+")
        return pl.DataFrame(columns)

    def _tabulate_intervals(self) -> pl.DataFrame:
        columns: dict[str, Sequence[str]] = {"scale": self.revisions[0].axes}
        for number, revision in enumerate(self.revisions, 1):
            estimates = format_fixed_point(revision.emotion, revision.emotion)
            intervals = format_intervals(revision.interval, revision.emotion)
            columns[f"#{number}"] = [
                f"{estimate} ({' '.join(interval.split())})" if interval else estimate
                for estimate, interval in zip(estimates, intervals, strict=True)
            ]
        return pl.DataFrame(columns)

    def _format_heading(self) -> list[str]:
        if self.revisions[0]._is_new:
            return ["The estimated ratings, with their 90% intervals:"]
        return ["The estimated ratings, and how the changes move them:"]


class _ResultWithShifts(TabularResult):
    """A result that prints a `_ShiftTable` after its own table."""

    @abstractmethod
    def _build_shift_table(self) -> _ShiftTable: ...

    def to_text(self, rows: int | None = None) -> str:
        """Format the result as plain text, followed by the shifts of the predicted ratings.

        Parameters
        ----------
        rows : int, optional
            The maximum number of rows of the first table. By default, all rows.

        Returns
        -------
        str
            The text, with control characters escaped.

        Raises
        ------
        InputError
            If `rows` is not a non-negative integer.
        """
        shift_table = self._build_shift_table()
        return super().to_text(rows) + (f"\n\n{shift_table.to_text()}" if shift_table else "")

    def _repr_html_(self) -> str:
        shift_table = self._build_shift_table()
        return super()._repr_html_() + (shift_table._repr_html_() if shift_table else "")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Revision(_ResultWithShifts):
    """One proposed set of changes to a design. `CaseBase.revise` returns a list of them.

    Attributes
    ----------
    design : dict
        The revised design. Features that were missing and were not changed are omitted.
    changes : dict
        Maps each changed feature to its (old, new) values. The old value of a missing feature is None.
    before : float
        The membership of the original design.
    membership : float
        The membership of the revised design.
    reached : bool
        Whether `membership` is at least the target, and `allowed` and `require` are met. Toward the style of a word
        or a cell, `emotion` must also lie in that style.
    axes : tuple of str
        The rated scales. Empty if the base has no ratings.
    emotion : ndarray of shape (n_axes,)
        The predicted ratings of the revised design.
    interval : ndarray of shape (n_axes, 2)
        The ends of their 90% intervals.
    shift : ndarray of shape (n_axes,)
        `emotion` minus the predicted ratings of the original design.
    precedents : Matches
        The three cases that are most similar to the revised design, at most one per group.

    Examples
    --------
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate(300).catalog, labels=["brand"])
    >>> style = base.style(where={"brand": "Planted"})
    >>> best = base.revise({"B": "B3", "C": "C1", "D": "D2", "M": "M1"}, toward=style, target=0.95)[0]
    >>> best.changes, best.reached
    ({'M': ('M1', 'M3')}, True)
    """

    design: dict[str, Any]
    changes: dict[str, tuple[Any, Any]]
    before: float
    membership: float
    reached: bool
    axes: tuple[str, ...]
    emotion: FloatArray
    interval: FloatArray
    shift: FloatArray
    precedents: Matches
    _is_new: bool  # Whether the original design was empty.

    def to_polars(self) -> pl.DataFrame:
        """Convert the changes to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per change, with the string columns `feature`, `from` and `to`.
        """
        rows = [(name, None if old is None else str(old), str(new)) for name, (old, new) in self.changes.items()]
        return pl.DataFrame(rows, dict.fromkeys(("feature", "from", "to"), pl.String), orient="row")

    def _format_heading(self) -> list[str]:
        suffix = "" if self.reached else ", short of the goal"
        change_count = format_count(len(self.changes), "change")
        return [f"{change_count}: membership {self.before:.2f} → {self.membership:.2f}{suffix}"]

    def _format_notes(self) -> list[str]:
        return [f"Nearest: {format_matches(self.precedents)}."]

    def _build_shift_table(self) -> _ShiftTable:
        return _ShiftTable([self])

    def _format_changes(self) -> str:
        features = {feature.column: feature for feature in self.precedents.cases.schema.features}
        kinds = {name: column.kind for name, column in self.precedents.cases.schema.columns.items()}
        texts = [
            f"{name}: {_format_change(features[name], kinds[name], old, new)}"
            for name, (old, new) in self.changes.items()
        ]
        return "; ".join(texts) or "none"


def _format_change(feature: Feature, kind: str, old_value: object, new_value: object) -> str:
    """Format a change as "old → new" or, between lists of tags, as the tags to drop and add."""
    if kind != "tags" or old_value is None:
        return f"{format_level(feature, old_value) or '(open)'} → {format_level(feature, new_value)}"
    old_tags = index_tags(old_value)
    new_tags = index_tags(new_value)
    removals = [f"drop {tag}" for key, tag in old_tags.items() if key not in new_tags]
    additions = [f"add {tag}" for key, tag in new_tags.items() if key not in old_tags]
    return ", ".join(removals + additions)


class Revisions(_ResultWithShifts, list[Revision]):
    """A list of `Revision`, best first, that prints as one table. Returned by `CaseBase.revise`.

    Attributes
    ----------
    goal : str
        The name of the style or cell.
    target : float
        The requested membership.
    exhaustive : bool
        Whether the search evaluated every allowed set of changes.
    binding : tuple of str
        If no proposal meets `allowed`, `require` and the target together, each constraint without which one would,
        such as "allowed height", "require heavy", "lock" or "max_changes". If no single one is enough, those that the
        closest proposal misses.
    """

    _max_printed_rows = 50

    def __init__(
        self,
        revisions: Iterable[Revision],
        *,
        goal: str,
        target: float,
        exhaustive: bool,
        binding: tuple[str, ...] = (),
    ) -> None:
        super().__init__(revisions)
        self.goal = goal
        self.target = target
        self.exhaustive = exhaustive
        self.binding = binding

    def to_polars(self) -> pl.DataFrame:
        """Convert the revisions to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per revision: `changes`, `before`, `membership`, `reached`, `nearest`, and a column "<scale> shift"
            for each scale.
        """
        summaries = [
            {
                "changes": revision._format_changes(),
                "before": revision.before,
                "membership": revision.membership,
                "reached": revision.reached,
                "nearest": ", ".join(map(str, revision.precedents.ids.tolist())),
            }
            for revision in self
        ]
        shifts = [
            {f"{axis} shift": shift for axis, shift in zip(revision.axes, revision.shift, strict=True)}
            for revision in self
        ]
        return concat_columns(pl.DataFrame(summaries), pl.DataFrame(shifts))

    def _format_heading(self) -> list[str]:
        if not self:
            return []
        best = self[0]
        if best._is_new:
            lines = [f"Complete designs toward {self.goal}, with a target membership of {self.target:g}."]
        else:
            lines = [f"Toward {self.goal}: the membership is {best.before:.2f}, and the target {self.target:g}."]
        if self.binding:
            lines.append(f"The constraints cannot all be met. Binding: {'; '.join(self.binding)}.")
        if not best.changes and best.reached:
            lines.append('It needs no change. To go further, raise the target; to leave a word, put "not" before it.')
        elif not best.changes:
            lines.append("No allowed change brings it closer.")
        elif not best.reached and best.membership >= self.target and not self.binding:
            lines.append("No proposal's estimated ratings lie in the style. These come closest:")
        elif not best.reached:
            lines.append("No proposal reaches the target. These come closest:")
        return lines

    def _build_display_table(self) -> pl.DataFrame:
        if self and self[0]._is_new and self[0].changes:
            return self._tabulate_designs()
        return pl.DataFrame(
            {
                "#": number,
                "changes": revision._format_changes(),
                "membership": f"{revision.membership:.2f}",
                "nearest": format_matches(revision.precedents, max_count=2),
            }
            for number, revision in enumerate(self, 1)
            if revision.changes
        )

    def _tabulate_designs(self) -> pl.DataFrame:
        """Return a column for each design, and a row for the membership and for each feature in which they differ."""
        levels = self._format_levels()
        names = [name for name, texts in levels.items() if len(self) == 1 or len(set(texts)) > 1]
        rows = [["membership", *(f"{revision.membership:.2f}" for revision in self)]]
        rows += [[name, *levels[name]] for name in names]
        return pl.DataFrame(rows, ["feature", *(f"#{index + 1}" for index in range(len(self)))], orient="row")

    def _format_levels(self) -> dict[str, list[str]]:
        features = {feature.column: feature for feature in self[0].precedents.cases.schema.features}
        return {
            name: [format_level(feature, revision.design.get(name)) or "(open)" for revision in self]
            for name, feature in features.items()
            if any(name in revision.design for revision in self)
        }

    def _format_notes(self) -> list[str]:
        notes = []
        if self and self[0]._is_new and self[0].changes:
            shared = [f"{name} = {texts[0]}" for name, texts in self._format_levels().items() if len(set(texts)) == 1]
            if shared and len(self) > 1:
                notes.append(f"All have {', '.join(shared)}.")
            notes += [f"Nearest to #{index + 1}: {format_matches(item.precedents)}." for index, item in enumerate(self)]
        if not self.exhaustive:
            notes.append("The search was not exhaustive: only the best-scoring changes were combined.")
        return notes

    def _build_shift_table(self) -> _ShiftTable:
        return _ShiftTable(self[: self._max_printed_rows])


def revise(
    state: State,
    design_like: DesignsLike,
    *,
    toward: Style | FuzzySet,
    target: float,
    lock: str | Iterable[str] | None,
    allowed: Filter | None,
    require: Filter | None,
    max_changes: int,
    n: int,
) -> Revisions:
    """Propose up to `n` revisions of one design, or complete designs if it is empty. See `CaseBase.revise`."""
    cases = state.cases
    design = _read_design(state, design_like)
    goal = build_goal(state, toward, check_real(target, "target", 0, 1, inclusive=True), require)
    constraints = CooccurrenceConstraints.from_cases(cases, state.seed)
    problem = RevisionProblem(
        design=design,
        goal=goal,
        constraints=constraints,
        preferences=LevelPreferences.from_cases(cases, goal.objective, constraints),
        allowed=parse_allowed(cases, allowed),
        locked_columns=resolve_names(lock, cases.schema.feature_column_names, "lock"),
        max_changes=check_integer(max_changes, "max_changes"),
        max_results=check_integer(n, "n"),
        # To fill every feature, or to meet a requirement, a level that is merely found in the target may be needed.
        must_be_favoured=bool(design.arrays) and not goal.requirements,
    )
    problem.check_arguments()
    revised_designs, is_exhaustive = problem.solve()
    if not revised_designs.arrays:
        raise InputError(
            t"No design is possible: products never combine the values in {Argument('allowed')}, or every feature is "
            t"in {Argument('lock')}. Binding: {'; '.join(problem.find_binding_constraints(design)) or 'lock'}."
        )

    revisions = _describe_revisions(state, problem, revised_designs)
    binding = () if revisions[0].reached else problem.find_binding_constraints(revised_designs.take(slice(1)))
    return Revisions(revisions, goal=goal.objective.name, target=goal.target, exhaustive=is_exhaustive, binding=binding)


def _read_design(state: State, design_like: DesignsLike) -> EncodedFeatures:
    schema = state.cases.schema
    if isinstance(design_like, Mapping) and not design_like:
        return EncodedFeatures(schema, {}, 1)
    design = read_designs(design_like, schema, state.n_jobs).encoded
    if len(design) != 1:
        raise InputError(f"revise takes one design, not {len(design):,}. Call it once for each.", parameter="design")
    state.fit.measures.build_queries(design)  # Raises if every value is missing.
    return design


def _describe_revisions(state: State, problem: RevisionProblem, revised_designs: EncodedFeatures) -> list[Revision]:
    design = problem.design
    goal = problem.goal
    original_values = design.decode_row(0)
    original_membership = float(goal.evaluate(goal.compute_terms(design)).memberships[0])
    original_ratings = predict_ratings(state, design).means[0]
    prediction = predict_ratings(state, revised_designs)
    _, memberships, is_reached = goal.evaluate(goal.compute_terms(revised_designs))
    revisions = []
    for row in range(len(revised_designs)):
        revised_design = revised_designs.take(slice(row, row + 1))
        values = revised_design.decode_row(0)
        changes = {
            name: (original_values.get(name), value)
            for name, value in values.items()
            if value != original_values.get(name)
        }
        query = Designs(revised_design, is_single=True)
        revision = Revision(
            design=values,
            changes=changes,
            before=original_membership,
            membership=float(memberships[row]),
            reached=bool(is_reached[row]) and not problem.find_violated_columns(revised_design),
            axes=prediction.axes,
            emotion=prediction.means[row],
            interval=prediction.intervals[row],
            shift=prediction.means[row] - original_ratings,
            precedents=retrieve(state, query, NEAREST_CASE_COUNT, distinct=state.cases.find_group_column()),
            _is_new=not design.arrays,
        )
        revisions.append(revision)
    return revisions
