"""The arguments of `CaseBase.revise` as one problem: its solution, and the constraints that prevent one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from emocell.cycle.complete_designs import search_complete_designs
from emocell.cycle.revision_candidates import AllowedValues, LevelPreferences, list_candidate_edits
from emocell.cycle.revision_constraints import CooccurrenceConstraints
from emocell.cycle.revision_goal import Goal
from emocell.cycle.revision_search import search_revisions
from emocell.data.encoded import EncodedFeatures
from emocell.errors import Argument, InputError, format_count, format_list


@dataclass(frozen=True, eq=False, kw_only=True)
class RevisionProblem:
    """A single `design` to revise, or to complete if it has no columns."""

    design: EncodedFeatures
    goal: Goal
    constraints: CooccurrenceConstraints
    preferences: LevelPreferences
    allowed: tuple[AllowedValues, ...]
    locked_columns: tuple[str, ...]
    max_changes: int
    max_results: int
    must_be_favoured: bool

    def find_violated_columns(self, design: EncodedFeatures) -> list[str]:
        """Return the columns in which the single `design` has a value that `allowed` excludes, or none."""
        return [entry.column for entry in self.allowed if not entry.match_designs(design)[0]]

    def check_arguments(self) -> None:
        """Raise if `allowed` forces changes that `lock` or `max_changes` forbids."""
        names = self.find_violated_columns(self.design)
        if locked_names := [name for name in names if name in self.locked_columns]:
            raise InputError(
                t"{format_list(locked_names)} must change to meet {Argument('allowed')}, but is in {Argument('lock')}. "
                t"Remove it from one of them."
            )
        if self.design.arrays and len(names) > self.max_changes:
            raise InputError(
                t"{Argument('allowed')} forces {format_count(len(names), 'change')}, of {format_list(names)}. "
                t"Pass {Argument('max_changes', len(names))} or more."
            )

    def solve(self) -> tuple[EncodedFeatures, bool]:
        """Return the proposed designs, best first, and whether the search was exhaustive."""
        design = self.design
        if design.arrays and self.is_solution(design):
            return design, True
        edits = list_candidate_edits(
            design,
            self.constraints,
            self.preferences,
            locked_columns=self.locked_columns,
            allowed=self.allowed,
            must_be_favoured=self.must_be_favoured,
        )
        required_columns = np.flatnonzero(
            np.isin(design.schema.feature_column_names, self.find_violated_columns(design))
        )
        if not design.arrays:
            return search_complete_designs(
                design, edits, self.goal, self.constraints, required_columns, self.max_results
            )
        return search_revisions(
            design, edits, self.goal, self.constraints, required_columns, self.max_changes, self.max_results
        )

    def is_solution(self, design: EncodedFeatures) -> bool:
        """Return whether the single `design` reaches the goal and meets `allowed`."""
        is_reached = self.goal.evaluate(self.goal.compute_terms(design)).is_reached[0]
        return bool(is_reached) and not self.find_violated_columns(design)

    def find_binding_constraints(self, closest_design: EncodedFeatures) -> tuple[str, ...]:
        """Name each constraint without which the problem has a solution, or else those that `closest_design` misses."""
        if not self.allowed and not self.goal.requirements:
            return ()
        binding = [
            name
            for name, relaxed in replace(self, max_results=1)._relax_constraints()
            if relaxed.is_solution(relaxed.solve()[0].take(slice(1)))
        ]
        violations = self.goal.compute_violations(self.goal.compute_terms(closest_design))
        missed = [f"allowed {name}" for name in self.find_violated_columns(closest_design)]
        missed += [f"require {axis}" for axis, violation in violations.items() if axis is not None and violation[0]]
        return tuple(binding or missed)

    def _relax_constraints(self) -> Iterator[tuple[str, RevisionProblem]]:
        for entry in self.allowed:
            others = tuple(other for other in self.allowed if other is not entry)
            yield f"allowed {entry.column}", replace(self, allowed=others)
        for requirement in self.goal.requirements:
            requirements = tuple(other for other in self.goal.requirements if other is not requirement)
            yield f"require {requirement.axis}", replace(self, goal=replace(self.goal, requirements=requirements))
        if self.locked_columns:
            yield "lock", replace(self, locked_columns=())
        if self.design.arrays:
            yield "max_changes", replace(self, max_changes=self.max_changes + 1)
