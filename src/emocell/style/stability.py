"""Bootstrap selection frequencies of a style's critical features."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from emocell.arrays import IntArray
from emocell.data.cases import Cases
from emocell.data.dependence import describe_groups
from emocell.display import TabularResult
from emocell.errors import InputError, format_count, format_value
from emocell.similarity.measures import Measures
from emocell.style.contingency import (
    MAX_NUMERIC_BINS,
    MAX_TABLE_SIZE,
    ContingencyTable,
    build_contingency_table,
)
from emocell.style.critical_features import apply_average_rule
from emocell.style.extraction import run_contrast_tests
from emocell.style.selection import LabeledCases, is_positive
from emocell.style.style import Style
from emocell.validation import check_integer

_MIN_BLOCKS_PER_CLASS = 10
_MAX_BLOCKS_PER_CLASS = 200
MAX_BLOCK_TABLE_SIZE = MAX_TABLE_SIZE // (2 * _MIN_BLOCKS_PER_CLASS)  # Strata × bins of all features.
_MIN_PRINTED_FREQUENCY = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Stability(TabularResult):
    """The proportion of bootstrap samples in which each feature is critical. See `CaseBase.stability`.

    Printing shows the style's critical features, and any other that is critical in at least half of the samples.

    Attributes
    ----------
    style : Style
        The style.
    shares : dict
        The proportion for each feature name, the critical features first. A tag is named "column: tag".
    samples : int
        The number of bootstrap samples.

    Examples
    --------
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
    >>> base.stability(base.style(where={"brand": "Planted"})).shares["B"]
    1.0
    """

    style: Style
    shares: dict[str, float]
    samples: int

    def to_polars(self) -> pl.DataFrame:
        """Convert the proportions to a frame.

        Returns
        -------
        polars.DataFrame
            One row per feature, with the columns `feature`, `level`, `critical` and `stability`.
        """
        features = {feature.bins.feature.name: feature for feature in self.style.candidates}
        rows = [
            (name, str(features[name].level), features[name].critical, frequency)
            for name, frequency in self.shares.items()
        ]
        schema = {"feature": pl.String, "level": pl.String, "critical": pl.Boolean, "stability": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    def _format_heading(self) -> list[str]:
        return [f"Stability of the style {self.style.name}, in {format_count(self.samples, 'bootstrap sample')}"]

    def _build_display_table(self) -> pl.DataFrame:
        table = self.to_polars().filter(pl.col("critical") | (pl.col("stability") >= _MIN_PRINTED_FREQUENCY))
        return table.with_columns(
            critical=pl.Series(["yes" if is_critical else "no" for is_critical in table["critical"]], dtype=pl.String),
            stability=pl.Series([f"{frequency:9.0%}" for frequency in table["stability"]], dtype=pl.String),
        )

    def _format_notes(self) -> list[str]:
        notes = []
        if self._build_display_table().is_empty():
            notes.append("No feature is critical in half of the samples.")
        if self.style.grouping:
            notes.append(f"The samples keep {describe_groups(self.style.group)} together.")
        return notes


def estimate_stability(
    style: Style, cases: Cases, measures: Measures, sample_count: int, seed: int, n_jobs: int | None
) -> Stability:
    """Select the critical features of `style` again in each of `sample_count` bootstrap samples of `cases`."""
    sample_count = check_integer(sample_count, "samples")
    spec = style.spec
    labeled = spec.label_cases(cases)
    rule = spec.resolve_rule(labeled)
    selection_counts = Counter[str]()
    has_own_tests = rule == "contrast" and spec.compute_p_values(cases, labeled) is not None
    for table, blocks, block_draws in _resample_tables(labeled, sample_count, np.random.default_rng(seed), n_jobs):
        if rule == "average":
            features = apply_average_rule(table, cases.schema, measures)
            critical_bins = [feature.bins for feature in features if feature.critical]
        else:
            p_values = None
            if has_own_tests:
                sample = labeled.take(np.arange(len(labeled)).repeat(block_draws[blocks]))
                p_values = spec.compute_p_values(cases, sample)
            tests = run_contrast_tests(spec, labeled, table, p_values)
            critical_bins = [tests.candidates.get_bins(index) for index in tests.indices[tests.is_critical]]
        selection_counts.update(bins.feature.name for bins in critical_bins)
    names = [feature.bins.feature.name for feature in style.candidates]
    return Stability(style, {name: selection_counts[name] / sample_count for name in names}, sample_count)


def _resample_tables(
    labeled: LabeledCases, sample_count: int, rng: np.random.Generator, n_jobs: int | None
) -> Iterator[tuple[ContingencyTable, IntArray, IntArray]]:
    """Yield the table of each bootstrap sample, the block of each case, and the number of draws of each block.

    The cases are counted once, by block, and a sample is a weighted sum of the blocks. Each class is resampled
    separately, which preserves its number of blocks.
    """
    stratum_count = int(labeled.strata.max()) + 1
    blocks, class_block_counts = _assign_blocks(labeled, _compute_max_blocks(labeled, stratum_count), rng)
    block_count = sum(class_block_counts)
    stratified = replace(labeled, strata=blocks * stratum_count + labeled.strata)
    table = build_contingency_table(stratified, n_jobs, block_count * stratum_count)
    block_sums = np.array([table.row_counts, table.degree_sums[0]]).reshape(2, block_count, stratum_count, -1)

    for _ in range(sample_count):
        draws = [rng.multinomial(count, np.full(count, 1 / count)) for count in class_block_counts if count]
        block_draws = np.concatenate(draws)
        row_counts, degree_sums = np.einsum("b,kbsc->ksc", block_draws.astype(float), block_sums)
        yield ContingencyTable(table.layout, row_counts, degree_sums[None]), blocks, block_draws


def _assign_blocks(labeled: LabeledCases, max_blocks: int, rng: np.random.Generator) -> tuple[IntArray, list[int]]:
    """Return each case's block index, and the numbers of negative and positive blocks.

    A block is one group or, in a class with more than `max_blocks` groups, a random subset of the groups.
    """
    groups = labeled.id_keys.argsort().argsort() if labeled.groups is None else labeled.groups
    is_occupied = np.bincount(groups) > 0
    has_positives = np.bincount(groups, is_positive(labeled.degrees)) > 0
    group_blocks = np.zeros(len(is_occupied), np.uint32)
    class_block_counts: list[int] = []
    for class_groups in (np.flatnonzero(is_occupied & ~has_positives), np.flatnonzero(has_positives)):
        group_blocks[class_groups] = sum(class_block_counts) + rng.permutation(len(class_groups)) % max_blocks
        class_block_counts.append(min(len(class_groups), max_blocks))
    return group_blocks[groups], class_block_counts


def _compute_max_blocks(labeled: LabeledCases, stratum_count: int) -> int:
    """Return the number of blocks per class whose tables fit in memory, or raise if too few do."""
    feature_bins = labeled.compute_bins(MAX_NUMERIC_BINS)
    table_size = stratum_count * sum(map(len, feature_bins))
    if table_size > MAX_BLOCK_TABLE_SIZE:
        raise InputError(
            f"Stability has a limit of {MAX_BLOCK_TABLE_SIZE:,} levels times strata. Ignore a feature with many "
            f"levels, such as {format_value(max(feature_bins, key=len).feature.name)}, or choose coarser strata."
        )
    return int(np.clip(MAX_TABLE_SIZE // (8 * table_size), _MIN_BLOCKS_PER_CLASS, _MAX_BLOCKS_PER_CLASS))
