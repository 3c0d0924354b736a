"""Discovery of styles in an unlabelled catalog: one style for each latent class."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import polars as pl

from emocell.arrays import FloatArray
from emocell.data.cases import Cases
from emocell.display import TabularResult
from emocell.errors import InputError, format_count
from emocell.parallel import map_chunks
from emocell.similarity.measures import Measures
from emocell.style.contingency import MAX_NUMERIC_BINS, ContingencyTable
from emocell.style.critical_features import ContrastTests
from emocell.style.extraction import extract_style
from emocell.style.latent_classes import LatentClassModel, build_bin_layout, count_bins_by_class, fit_latent_classes
from emocell.style.selection import SelectorResult, StyleSpec, is_positive
from emocell.style.style import Style
from emocell.style.style_set import format_strongest_features
from emocell.validation import check_integer

MAX_STYLES = 50
_MIN_CHUNK_SIZE = 2**14


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentClassSpec(StyleSpec):
    """A style whose degrees are the posterior probabilities of one latent class."""

    model: LatentClassModel = field(repr=False)
    class_index: int
    rank: int  # By size, from 1.
    precomputed_degrees: FloatArray | None = field(default=None, repr=False)  # Set only during extraction.

    is_testable: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return f"discovered {self.rank}"

    def _evaluate_selector(self, cases: Cases, allow_empty: bool) -> SelectorResult:
        if self.precomputed_degrees is not None:
            return SelectorResult(self.precomputed_degrees)
        return SelectorResult(self.model.predict_proba(cases.encoded)[self.class_index])


class Styles(TabularResult, list[Style]):
    """A list of discovered styles, the largest first, that prints one line for each. See `CaseBase.discover`."""

    def to_polars(self) -> pl.DataFrame:
        """Concatenate the critical features of all styles.

        Returns
        -------
        polars.DataFrame
            The columns `style` and `products`, followed by those of `Style.to_polars` except `q`.
        """
        return pl.concat(
            style.to_polars().select(pl.lit(style.name).alias("style"), pl.lit(style.size).alias("products"), pl.all())
            for style in self
        ).drop("q")

    def _format_heading(self) -> list[str]:
        if len(self) == 1:
            return ["One style: the catalog is not divided."]
        return [f"{len(self)} styles, the largest first"]

    def _build_display_table(self) -> pl.DataFrame:
        rows = [(style.name, style.size, format_strongest_features(style)) for style in self]
        return pl.DataFrame(rows, ["style", "products", "strongest features"], orient="row")


def discover_styles(cases: Cases, measures: Measures, n_styles: int | None, seed: int, n_jobs: int | None) -> Styles:
    """Return a style for each non-empty latent class. If `n_styles` is None, select the number from the data."""
    if n_styles is not None and check_integer(n_styles, "n_styles") > MAX_STYLES:
        raise InputError(
            f"n_styles is {n_styles:,}, and the limit is {MAX_STYLES}. Run discovery on subsets of the catalog."
        )
    model = fit_latent_classes(cases, n_styles, np.random.default_rng(seed))
    probabilities = model.predict_proba(cases.encoded, n_jobs)
    sizes = np.array([np.count_nonzero(is_positive(degrees)) for degrees in probabilities])
    class_indices = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    if n_styles is not None and len(class_indices) < n_styles:
        raise InputError(f"The catalog does not divide into {format_count(n_styles, 'style')}. Ask for fewer.")
    if len(class_indices) < 2:
        return Styles([extract_style(StyleSpec(), cases, measures, seed, n_jobs)])

    tests = ContrastTests.from_table(_build_class_table(cases, probabilities, n_jobs), design_effects=None)
    styles = Styles()
    for rank, class_index in enumerate(class_indices, 1):
        spec = LatentClassSpec(model=model, class_index=class_index, rank=rank)
        features = tests.build_features(class_index, cases.schema)
        precomputed_spec = replace(spec, precomputed_degrees=probabilities[class_index])
        styles.append(replace(extract_style(precomputed_spec, cases, measures, seed, n_jobs, features), spec=spec))
    return styles


def _build_class_table(cases: Cases, probabilities: FloatArray, n_jobs: int | None) -> ContingencyTable:
    """Return the table of all classes, from one pass over `cases`."""
    layout = build_bin_layout(cases.schema, MAX_NUMERIC_BINS)

    def count_chunk(rows: slice) -> FloatArray:
        return count_bins_by_class(layout, layout.transform(cases.encoded.take(rows)), probabilities[:, rows])

    degree_sums = np.sum(map_chunks(count_chunk, len(cases), max(_MIN_CHUNK_SIZE, len(layout)), n_jobs), axis=0).T
    return ContingencyTable(layout, degree_sums.sum(axis=0, keepdims=True), degree_sums[:, None])
