"""The beam search for the smallest sets of edits that reach a goal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emocell.arrays import BoolArray, FloatArray, IntArray
from emocell.cycle.revision_constraints import CandidateEdits, CooccurrenceConstraints
from emocell.cycle.revision_goal import Evaluation, Goal
from emocell.data.encoded import EncodedFeatures

_MAX_COLUMNS = 100
_MAX_CHECKED_EDITS = 5_000  # checked for conflicts with the design
_MAX_COMBINED_EDITS = 600  # passed to the beam search
_MAX_TERMS_PER_DEPTH = 4 * 10**6  # determines the beam width
_SETS_PER_EXACT_EVALUATION = 10  # the same, if the goal is not additive
_MAX_FALLBACKS_PER_DEPTH = 5_000  # stored in case no set reaches the target


def search_revisions(
    design: EncodedFeatures,
    all_edits: CandidateEdits,
    goal: Goal,
    constraints: CooccurrenceConstraints,
    required_columns: IntArray,
    max_changes: int,
    max_results: int,
) -> tuple[EncodedFeatures, bool]:
    """Return the best revisions of the single `design`, and whether the search was exhaustive.

    Each revision edits all `required_columns`. If that is impossible, the result is `design`.
    """
    if not len(all_edits):
        return design, True
    initial_terms = goal.compute_terms(design)[0]
    terms = goal.compute_terms(all_edits.designs)

    is_optional = ~np.isin(all_edits.column_indices, required_columns)
    rows: IntArray = np.lexsort([-goal.evaluate(terms).merits, is_optional])
    rows = rows[_select_top_edits(all_edits.column_indices[rows], np.zeros(len(rows), bool), _MAX_CHECKED_EDITS)]
    design_conflicts, is_self_conflicting = constraints.find_design_conflicts(all_edits.take(rows), design)
    rows = rows[~is_self_conflicting]
    design_conflicts = design_conflicts[~is_self_conflicting]
    selected = _select_top_edits(all_edits.column_indices[rows], design_conflicts.any(axis=1), _MAX_COMBINED_EDITS)
    edits = all_edits.take(rows[selected])
    if not np.isin(required_columns, edits.column_indices).all():
        return design, True

    search = BeamSearch(
        goal=goal,
        initial_terms=initial_terms,
        deltas=terms[rows[selected]] - initial_terms,
        column_indices=edits.column_indices,
        required_count=len(required_columns),
        design_conflicts=design_conflicts[selected],
        edit_conflicts=constraints.find_edit_conflicts(edits, design),
        build_designs=lambda edit_sets: edits.apply_to(design, edit_sets),
    )
    edit_sets, is_exhaustive = search.find_edit_sets(max_changes, max_results)
    padded_sets = np.full((len(edit_sets), max(map(len, edit_sets))), -1)
    for row, edit_set in zip(padded_sets, edit_sets, strict=True):
        row[: len(edit_set)] = edit_set
    has_all_edits = len(edits) == len(all_edits) - int(is_self_conflicting.sum())
    return edits.apply_to(design, padded_sets), is_exhaustive and has_all_edits


def _select_top_edits(column_indices: IntArray, has_conflict: BoolArray, max_count: int) -> IntArray:
    """Select at most `max_count` edits, which are sorted best first, and return their indices grouped by column.

    Each of the best `_MAX_COLUMNS` columns has the same quota for its edits with a conflict and for those without.
    """
    top_columns = list(dict.fromkeys(column_indices.tolist()))[:_MAX_COLUMNS]
    if not top_columns:
        return np.empty(0, np.intp)
    strata = [
        np.flatnonzero((column_indices == column_index) & mask)
        for column_index in top_columns
        for mask in (~has_conflict, has_conflict)
    ]
    ranks = np.sort(np.concatenate([np.arange(len(stratum)) for stratum in strata]))
    quota = ranks[max_count] if len(ranks) > max_count else max_count
    return np.concatenate([stratum[:quota] for stratum in strata])


@dataclass(frozen=True, eq=False, kw_only=True)
class BeamSearch:
    """A breadth-first search over sets of edits, which becomes a beam search when a depth has too many sets.

    The edits of a column are contiguous. The required columns come first, and then the best. A set is an ascending
    array of edit indices.
    """

    goal: Goal
    initial_terms: FloatArray  # (n_terms,)
    deltas: FloatArray  # (n_edits, n_terms): what each edit adds to the terms
    column_indices: IntArray  # (n_edits,)
    required_count: int  # the number of columns that every set must edit
    design_conflicts: BoolArray  # (n_edits, n_columns); editing that column too resolves the conflict
    edit_conflicts: BoolArray  # (n_edits, n_edits)
    build_designs: Callable[[IntArray], EncodedFeatures]

    def find_edit_sets(self, max_size: int, max_results: int) -> tuple[list[IntArray], bool]:
        """Return the minimal sets that reach the goal, or else the closest, and whether no set was pruned.

        Each returned set is the best one for its combination of columns.
        """
        max_set_count = _MAX_TERMS_PER_DEPTH // max(self.deltas.shape[1], 2)
        if not self.goal.is_additive:
            max_set_count = min(max_set_count, _SETS_PER_EXACT_EVALUATION * self.goal.batch_size)
        beam_width = max(max_set_count // (len(self.deltas) + 1), 1)
        edit_sets: IntArray = np.empty((1, 0), np.intp)
        solutions: list[IntArray] = []
        initial_merit = -np.inf if self.required_count else self.goal.evaluate(self.initial_terms[None]).merits[0]
        fallbacks = [(initial_merit, edit_sets[0])]
        is_exhaustive = True
        for _ in range(max_size):
            is_exhaustive &= len(edit_sets) <= beam_width
            edit_sets, terms, is_feasible = self._expand_sets(edit_sets[:beam_width], solutions)
            if not len(edit_sets):
                break
            (merits, _, is_reached), is_scored = self._evaluate_sets(edit_sets, terms, is_feasible)
            is_exhaustive &= bool((is_scored == is_feasible).all())
            order = np.argsort(-merits, kind="stable")
            best_rows = self._deduplicate_by_columns(edit_sets, order[is_scored[order]])
            solutions += list(edit_sets[best_rows[is_reached[best_rows]][:max_results]])
            if len(solutions) >= max_results:
                break
            fallback_rows = best_rows[:_MAX_FALLBACKS_PER_DEPTH]
            fallbacks += zip(merits[fallback_rows], edit_sets[fallback_rows], strict=True)
            if len(edit_sets) > beam_width:
                edit_sets = edit_sets[_diversify_order(order, best_rows, beam_width)]
        return solutions[:max_results] or self._select_fallbacks(fallbacks, max_results), is_exhaustive

    def _evaluate_sets(
        self, edit_sets: IntArray, terms: FloatArray, is_feasible: BoolArray
    ) -> tuple[Evaluation, BoolArray]:
        """Evaluate the sets from their additive `terms`. Also return which are feasible and evaluated exactly.

        If the goal is not additive, one batch of the most promising sets is evaluated as whole designs.
        """
        if self.goal.is_additive or not is_feasible.any():
            return self.goal.evaluate(terms), is_feasible
        rows: IntArray = np.flatnonzero(is_feasible)
        if len(rows) > (batch_size := self.goal.batch_size):
            rows = rows[np.argsort(-self.goal.evaluate(terms[rows]).merits, kind="stable")]
            rows = _diversify_order(rows, self._deduplicate_by_columns(edit_sets, rows), batch_size)[:batch_size]
        terms[rows] = self.goal.compute_terms(self.build_designs(edit_sets[rows]))
        return self.goal.evaluate(terms), np.bincount(rows, minlength=len(terms)) > 0

    def _expand_sets(self, edit_sets: IntArray, solutions: list[IntArray]) -> tuple[IntArray, FloatArray, BoolArray]:
        """Extend each set by each later edit. Return the sets, their additive terms, and which are feasible."""
        is_edited = np.zeros((len(edit_sets), self.design_conflicts.shape[1]), bool)
        np.put_along_axis(is_edited, self.column_indices[edit_sets], True, axis=1)
        can_add = np.arange(len(self.column_indices)) > edit_sets.max(axis=1, initial=-1)[:, None]
        can_add &= ~is_edited[:, self.column_indices] & ~self.edit_conflicts[edit_sets].any(axis=1)
        size = edit_sets.shape[1] + 1
        if size <= self.required_count:
            can_add &= self.column_indices == list(dict.fromkeys(self.column_indices.tolist()))[size - 1]
        for solution in solutions:  # A set that edits all the columns of a solution is not minimal.
            solution_columns = self.column_indices[solution]
            unedited_counts = (~is_edited[:, solution_columns]).sum(axis=1, keepdims=True)
            can_add &= unedited_counts > np.isin(self.column_indices, solution_columns)
        parents, added_edits = np.nonzero(can_add)

        is_unresolved = self.design_conflicts[edit_sets].any(axis=1) & ~is_edited
        inherited_counts = is_unresolved.sum(axis=1, keepdims=True) - is_unresolved[:, self.column_indices]
        added_counts = (~is_edited).astype(np.float32) @ self.design_conflicts.T.astype(np.float32)
        is_feasible = ((inherited_counts + added_counts)[parents, added_edits] == 0) & (size >= self.required_count)

        terms = (self.initial_terms + self.deltas[edit_sets].sum(axis=1))[parents] + self.deltas[added_edits]
        return np.column_stack([edit_sets[parents], added_edits]), terms, is_feasible

    def _deduplicate_by_columns(self, edit_sets: IntArray, rows: IntArray) -> IntArray:
        """Keep the first of `rows` for each combination of edited columns, in order."""
        keys = np.zeros(len(rows), np.int64)
        for column_indices in self.column_indices[edit_sets[rows]].T:
            if keys.max(initial=0) > 2**40:  # Renumber the mixed-radix keys before they overflow.
                keys = np.unique(keys, return_inverse=True)[1]
            keys = keys * self.design_conflicts.shape[1] + column_indices
        return rows[np.sort(np.unique(keys, return_index=True)[1])]

    def _select_fallbacks(self, fallbacks: list[tuple[float, IntArray]], max_results: int) -> list[IntArray]:
        """Return the best sets that score higher than every subset of their columns, or else the empty set."""
        sets_by_columns: dict[frozenset[int], IntArray] = {}
        for _, edit_set in sorted(fallbacks, key=lambda fallback: -fallback[0]):
            columns = frozenset(self.column_indices[edit_set].tolist())
            if len(sets_by_columns) == max_results or (sets_by_columns and not columns):
                break
            if not any(columns >= better_columns for better_columns in sets_by_columns):
                sets_by_columns[columns] = edit_set
        return list(sets_by_columns.values())


def _diversify_order(order: IntArray, best_rows: IntArray, count: int) -> IntArray:
    """Reserve half of the first `count` of `order` for `best_rows`, or one number's values would fill them."""
    diverse_rows = best_rows[: count // 2]
    return np.concatenate([diverse_rows, order[~np.isin(order, diverse_rows)]])
