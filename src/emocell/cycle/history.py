"""The critical features of a style after each retain: the paper's growing feature sets and their convergence."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from emocell.arrays import IntArray
from emocell.cycle.state import State
from emocell.data.cases import Cases
from emocell.display import TabularResult
from emocell.errors import InputError, format_count
from emocell.style.critical_features import StyleFeature
from emocell.style.extraction import find_style_features
from emocell.style.selection import StyleSpec
from emocell.validation import check_integer

_MAX_PRINTED_LEVELS = 7


@dataclass(frozen=True, eq=False, repr=False)
class History(TabularResult):
    """The critical features of a style after each retain, as returned by `CaseBase.history`.

    Printing shows the steps at which they changed. `to_polars` has every step.

    Attributes
    ----------
    name : str
        The name of the style.
    steps : ndarray of shape (n_steps,)
        The number of each retain. Step 0 is the base as it was built.
    products : ndarray of shape (n_steps,)
        The number of products after each step.
    features : tuple of tuple of StyleFeature
        The critical features after each step, strongest first. Their ranges are whole bins, so steps are comparable.
    """

    name: str
    steps: IntArray
    products: IntArray
    features: tuple[tuple[StyleFeature, ...], ...]

    _max_printed_rows = 40

    @property
    def settled_at(self) -> int | None:
        """The number of products from which the critical levels are constant.

        None if they changed in the last step, or if there are none.
        """
        last_change = self._find_changed_steps()[-1]
        has_settled = last_change < len(self.steps) - 1 and self.features[-1]
        return int(self.products[last_change]) if has_settled else None

    def to_polars(self) -> pl.DataFrame:
        """Convert the history to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per step, with the columns `step`, `products`, and three lists of levels: the critical `features`,
            strongest first, and those `gained` and `lost` since the previous step.
        """
        labels = self._get_labels()
        transitions = list(pairwise([[], *labels]))
        label_columns = {
            "features": labels,
            "gained": [[label for label in current if label not in previous] for previous, current in transitions],
            "lost": [[label for label in previous if label not in current] for previous, current in transitions],
        }
        return pl.DataFrame({"step": self.steps, "products": self.products}).with_columns(
            pl.Series(name, values, pl.List(pl.String)) for name, values in label_columns.items()
        )

    def _get_labels(self) -> list[list[str]]:
        return [[feature.label for feature in features] for features in self.features]

    def _find_changed_steps(self) -> list[int]:
        """Return index 0, and the index of each step whose critical levels differ from the previous step's."""
        label_sets = map(set, self._get_labels())
        return [0, *(index for index, (previous, current) in enumerate(pairwise(label_sets), 1) if previous != current)]

    def _format_heading(self) -> list[str]:
        return [f"History of the style {self.name}, over {format_count(int(self.steps[-1]), 'retain')}"]

    def _build_display_table(self) -> pl.DataFrame:
        changed_steps = self.to_polars()[self._find_changed_steps()]
        descriptions = [
            "; ".join(f"{column} {_format_labels(step[column])}" for column in ("gained", "lost") if step[column])
            for step in changed_steps.to_dicts()
        ]
        return changed_steps.select("step", "products", change=pl.Series(descriptions))

    def _format_notes(self) -> list[str]:
        labels = _format_labels(self._get_labels()[-1])
        if not labels:
            return ["It has no critical feature."]
        if self.settled_at is None:
            return [f"Not settled yet: {labels}."]
        return [f"Settled since {format_count(self.settled_at, 'product')}: {labels}."]


def _format_labels(labels: list[str]) -> str:
    """Format the first `_MAX_PRINTED_LEVELS` labels in alphabetical order, followed by the count of the others."""
    text = ", ".join(sorted(labels[:_MAX_PRINTED_LEVELS]))
    hidden_count = len(labels) - _MAX_PRINTED_LEVELS
    return f"{text} and {hidden_count} more" if hidden_count > 0 else text


def compute_history(state: State, spec: StyleSpec, max_steps: int) -> History:
    """Find the critical features of `spec` after each retain, or after `max_steps` evenly spaced ones."""
    step_count = min(len(state.steps), check_integer(max_steps, "steps", min_value=2))
    step_indices = np.unique(np.linspace(0, len(state.steps) - 1, step_count).round().astype(int))
    counts = state.steps[step_indices][["cases", "answers"]]
    spec.label_cases(state.cases, allow_empty=True)  # Raises if `spec` does not apply to this base at all.
    features = tuple(_find_past_features(state, spec, *step_counts) for step_counts in counts.rows())
    return History(spec.name, step_indices, counts["cases"].to_numpy(), features)


def _find_past_features(state: State, spec: StyleSpec, case_count: int, answer_count: int) -> tuple[StyleFeature, ...]:
    """Find the critical features among the first `case_count` cases and `answer_count` answers."""
    cases = state.cases
    past_ratings = cases.ratings and cases.ratings.filter(slice(answer_count))
    cases = Cases(cases.schema, cases.frame[:case_count], past_ratings)
    try:
        labeled_cases = spec.label_cases(cases, allow_empty=True)
        spec.check_labels(labeled_cases, len(labeled_cases))
    except InputError:
        return ()  # The style had no examples yet, or its word had no ratings.
    features = find_style_features(spec, cases, labeled_cases, state.fit.measures, state.n_jobs)
    return tuple(feature for feature in features if feature.critical)
