"""The search for the best complete designs: a beam search over the columns, and then exact coordinate ascent."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emocell.arrays import BoolArray, FloatArray, IntArray
from emocell.cycle.revision_constraints import CandidateEdits, CooccurrenceConstraints
from emocell.cycle.revision_goal import Evaluation, Goal
from emocell.data.encoded import EncodedFeatures
from emocell.errors import InputError

MAX_COLUMNS = 500
_MAX_EDITS = 3_000
_KEY_COLUMN_COUNT = 8  # Proposals must differ in a quarter of this many of the most influential columns.
_BEAM_WIDTH = 256
_MAX_ASCENT_STEPS = 12


def search_complete_designs(
    empty_design: EncodedFeatures,
    edits: CandidateEdits,
    goal: Goal,
    constraints: CooccurrenceConstraints,
    required_columns: IntArray,
    max_results: int,
) -> tuple[EncodedFeatures, bool]:
    """Return the best designs that differ from each other, and whether the search was exhaustive.

    If the `required_columns` have no compatible values, the result is `empty_design`.
    """
    column_count = len(empty_design.schema.feature_column_names)
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"An empty design can be completed with up to {MAX_COLUMNS} features, and the base has {column_count:,}. "
            "Start from a product or a partial design."
        )
    if len(edits):
        edits = edits.take(np.flatnonzero(~constraints.find_design_conflicts(edits, empty_design)[1]))
    if not len(edits) or not np.isin(required_columns, edits.column_indices).all():
        return empty_design, True

    initial_terms = goal.compute_terms(empty_design)[0]
    terms = goal.compute_terms(edits.designs)
    order = np.lexsort([-goal.evaluate(terms).merits, edits.column_indices])
    ranks = np.arange(len(order)) - np.searchsorted(edits.column_indices[order], edits.column_indices[order])
    rows = order[ranks < _MAX_EDITS // column_count]
    selected = edits.take(rows)
    search = _DesignSearch(
        empty_design=empty_design,
        edits=selected,
        goal=goal,
        initial_terms=initial_terms,
        deltas=terms[rows] - initial_terms,
        conflicts=constraints.find_edit_conflicts(selected, empty_design),
        level_ids=np.unique(constraints.layout.transform(selected.designs), axis=1, return_inverse=True)[1],
        required_columns=required_columns,
    )
    edit_sets = search.find_edit_sets(max_results)
    designs = selected.apply_to(empty_design, edit_sets) if len(edit_sets) else empty_design
    return designs, search.is_exhaustive and len(selected) == len(edits)


@dataclass(frozen=True, eq=False, kw_only=True)
class _DesignSearch:
    """A design is a row of edit indices, one for each of `_column_edits`. The index -1 leaves a column open."""

    empty_design: EncodedFeatures
    edits: CandidateEdits
    goal: Goal
    initial_terms: FloatArray  # (n_terms,)
    deltas: FloatArray  # (n_edits, n_terms)
    conflicts: BoolArray  # (n_edits, n_edits)
    level_ids: IntArray  # (n_edits,): equal for the numbers of one bin, which do not make designs differ
    required_columns: IntArray

    @property
    def is_exhaustive(self) -> bool:
        return math.prod(map(len, self._column_edits)) <= self.goal.batch_size

    def find_edit_sets(self, max_results: int) -> IntArray:
        """Select designs greedily, each the best that differs from the earlier ones. Return them best first."""
        designs = np.empty((0, len(self._column_edits)), np.intp)
        for _ in range(max_results):
            candidates = self._run_beam(designs)
            if not len(candidates):
                break
            best = candidates[self._evaluate(candidates).merits.argmax()]
            designs = np.vstack([designs, best if self.is_exhaustive else self._ascend(best, designs)])
        if not len(designs):
            return designs
        merits, _, is_reached = self._evaluate(designs)
        order = np.argsort(-merits, kind="stable")
        return designs[order[is_reached[order]] if is_reached.any() else order]

    @cached_property
    def _column_edits(self) -> list[IntArray]:
        """The edits of each column: the required columns first, and then by descending influence on the terms."""
        column_indices = np.unique(self.edits.column_indices)
        column_edits = [np.flatnonzero(self.edits.column_indices == index) for index in column_indices]
        ranges = np.array([np.ptp(self.deltas[edits], axis=0) for edits in column_edits])
        influences = (ranges / np.maximum(ranges.sum(axis=0), 1e-300)).sum(axis=1)
        return [column_edits[i] for i in np.lexsort([-influences, ~np.isin(column_indices, self.required_columns)])]

    @cached_property
    def _key_positions(self) -> IntArray:
        """The positions of the first columns that have a choice of levels."""
        return np.flatnonzero([np.ptp(self.level_ids[edits]) > 0 for edits in self._column_edits])[:_KEY_COLUMN_COUNT]

    def _evaluate(self, designs: IntArray) -> Evaluation:
        return self.goal.evaluate(self.goal.compute_terms(self.edits.apply_to(self.empty_design, designs)))

    def _can_differ(self, prefixes: IntArray, earlier_designs: IntArray) -> BoolArray:
        """Return whether each design that starts with a row of `prefixes` can differ enough from all earlier ones."""
        keys = self._key_positions[self._key_positions < prefixes.shape[1]]
        level_ids = np.append(self.level_ids, -1)
        match_counts = (level_ids[prefixes[:, None, keys]] == level_ids[earlier_designs[:, keys]]).sum(axis=2)
        min_differences = max(math.ceil(len(self._key_positions) / 4), 1)
        return np.asarray((len(self._key_positions) - match_counts >= min_differences).all(axis=1))

    def _run_beam(self, earlier_designs: IntArray) -> IntArray:
        """Return compatible designs that differ from `earlier_designs`, pruned by their additive terms if too many."""
        prefixes = np.empty((1, 0), np.intp)
        terms = self.initial_terms[None]
        for position, edits in enumerate(self._column_edits):
            conflicts = np.vstack([self.conflicts[:, edits], np.zeros(len(edits), bool)])
            parents, choices = np.nonzero(~conflicts[prefixes].any(axis=1))
            if len(parents):
                prefixes = np.column_stack([prefixes[parents], edits[choices]])
                terms = terms[parents] + self.deltas[edits[choices]]
            elif position < len(self.required_columns):
                return prefixes[:0]
            else:
                prefixes = np.column_stack([prefixes, np.full(len(prefixes), -1)])
            rows = np.flatnonzero(self._can_differ(prefixes, earlier_designs))
            if not len(rows):
                return prefixes[:0]
            if len(rows) > _BEAM_WIDTH and not self.is_exhaustive:
                rows = rows[np.argsort(-self.goal.evaluate(terms[rows]).merits, kind="stable")]
                # Keep the best number of each bin, or one number's values would fill the beam.
                rows = rows[np.sort(np.unique(_hash_rows(self.level_ids[prefixes[rows]]), return_index=True)[1])]
                rows = rows[:_BEAM_WIDTH]
            prefixes = prefixes[rows]
            terms = terms[rows]
        return prefixes

    def _ascend(self, design: IntArray, earlier_designs: IntArray) -> IntArray:
        """Apply the best single replacement by the exact terms, until none is an improvement."""
        edits = np.concatenate(self._column_edits)
        positions = np.repeat(np.arange(len(design)), list(map(len, self._column_edits)))
        for _ in range(_MAX_ASCENT_STEPS):
            neighbors = np.tile(design, (len(edits), 1))
            neighbors[np.arange(len(edits)), positions] = edits
            is_other = (neighbors >= 0) & (neighbors != edits[:, None])
            is_valid = ~(self.conflicts[edits[:, None], neighbors] & is_other).any(axis=1) & (
                edits != design[positions]
            )
            neighbors = np.vstack([design, neighbors[is_valid & self._can_differ(neighbors, earlier_designs)]])
            if not (best_index := self._evaluate(neighbors).merits.argmax()):
                break
            design = neighbors[best_index]
        return design


def _hash_rows(values: IntArray) -> IntArray:
    multipliers = np.random.default_rng(0).integers(2**62, size=values.shape[1])
    return np.asarray(values @ multipliers)
