"""The options that specify a query: a style, designs, filters and ids."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import click
lazy import polars as pl

from emocell.cli.backends import Backend
from emocell.cli.options import ReaderOptions, combine_options, parse_assignments, repeatable_option
from emocell.cli.output import show_progress
from emocell.errors import InputError, format_value
lazy from emocell.casebase import CaseBase, get_state
lazy from emocell.data.cases import CaseId, Cases
lazy from emocell.data.designs import DesignsLike, convert_number_columns, match_columns, read_with_schema
lazy from emocell.data.filters import between, exclude
lazy from emocell.data.schema import Schema
lazy from emocell.io.catalog import infer_catalog
lazy from emocell.io.parsing import normalize_value
lazy from emocell.style.style import Style
lazy from emocell.style.style_set import StyleSet


def parse_filter(texts: Sequence[str], flag: str) -> dict[str, list[Any]] | None:
    """Parse COLUMN=VALUE arguments as a filter. Values of the same column are alternatives, and != excludes one."""
    conditions: dict[str, list[Any]] = {}
    for text, (column, value) in zip(texts, parse_assignments(texts, flag), strict=True):
        if text.partition("=")[0].endswith("!"):
            conditions.setdefault(column[:-1].strip(), []).append(exclude(_parse_filter_value(value)))
        else:
            conditions.setdefault(column, []).append(_parse_filter_value(value))
    return conditions or None


def _parse_filter_value(text: str) -> str | between:
    """Parse "2005..2010", "2005.." or "..2010" as a range. Any other text is a literal value."""
    low, separator, high = text.partition("..")
    bounds = [bound for bound in (low, high) if bound]
    if separator and bounds and all(bound.lstrip("+-.")[:1].isdigit() for bound in bounds):
        return between(low or None, high or None)
    return text


def parse_ids(texts: Sequence[str], base: CaseBase) -> list[CaseId]:
    """Parse id arguments. The parts of a composite id are separated by commas."""
    column_count = len(get_state(base).cases.schema.id_columns)
    return [text if column_count == 1 else tuple(text.split(",", column_count - 1)) for text in texts]


@dataclass(frozen=True, kw_only=True)
class StyleOptions:
    """The arguments of `CaseBase.style`."""

    where: tuple[str, ...]
    word: str | None
    examples: tuple[str, ...]
    against: tuple[str, ...]
    within: tuple[str, ...]
    ignore: tuple[str, ...]
    rule: str | None

    @property
    def is_specified(self) -> bool:
        return any(astuple(self))

    def extract_style(self, backend: Backend) -> Style:
        with show_progress("Extracting the style"):
            return backend.extract_style(
                where=parse_filter(self.where, "--where"),
                examples=parse_ids(self.examples, backend.base) or None,
                word=self.word,
                against=parse_filter(self.against, "--against"),
                within=self.within,
                ignore=self.ignore,
                rule=self.rule,
            )

    def extract_styles(self, backend: Backend, by: Sequence[str], min_size: int) -> StyleSet:
        with show_progress("Extracting the styles"):
            return backend.extract_styles(by, min_size=min_size, within=self.within, ignore=self.ignore)


with_style_options = combine_options(
    "style_options",
    StyleOptions,
    repeatable_option("--where", "where", "COL=VALUE", "The style's products, such as brand=Nokia or year=2005..2010."),
    click.option("--word", help='A rated scale, or a phrase such as "very happy and not scary".'),
    repeatable_option("--example", "examples", "ID", "A product in the style."),
    repeatable_option("--against", "against", "COL=VALUE", "The products to compare with; by default, all others."),
    repeatable_option("--within", "within", "COL", "Stratify the comparison by this column."),
    repeatable_option("--ignore", "ignore", "COL", "A feature to exclude from the style."),
    click.option("--rule", type=click.Choice(["contrast", "average"]), help="average is the paper's rule."),
)


@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    """A file of designs, or feature assignments that optionally modify existing products."""

    assignments: tuple[str, ...]
    template_ids: tuple[str, ...]
    designs_path: str | None

    @property
    def is_specified(self) -> bool:
        return any(astuple(self))

    def load_designs(self, backend: Backend, reader_options: ReaderOptions) -> DesignsLike:
        """Return a frame for --designs, a list of mappings for several --like, and otherwise one mapping."""
        if bool(self.designs_path) == bool(self.template_ids or self.assignments):
            raise InputError("Specify either a design, with --set COL=VALUE or --like ID, or a file with --designs.")
        base_cases = get_state(backend.base).cases
        if self.designs_path:
            return _read_design_file(self.designs_path, base_cases.schema, reader_options)
        feature_values = self._parse_feature_values(base_cases)
        if not self.template_ids:
            return feature_values
        ids = parse_ids(self.template_ids, backend.base)
        cases = backend.get_cases(ids)
        templates = cases.take(cases.resolve_ids(ids, "--like"))
        designs = [templates.decode_row(row) | feature_values for row in range(len(templates))]
        return designs if len(designs) > 1 else designs[0]

    def get_design_names(self, designs: DesignsLike, feature_columns: Sequence[str]) -> pl.Series:
        """Name the designs by their --like ids, by the file's first unique non-feature column, or by number."""
        if not isinstance(designs, pl.DataFrame):
            return pl.Series("design", self.template_ids)
        feature_keys = set(map(normalize_value, feature_columns))
        for column in designs:
            if normalize_value(column.name) not in feature_keys and column.drop_nulls().n_unique() == len(designs):
                return column.alias("design")
        return pl.int_range(1, len(designs) + 1, eager=True).alias("design")

    def _parse_feature_values(self, cases: Cases) -> dict[str, str]:
        feature_values = {}
        for name, value in parse_assignments(self.assignments, "--set"):
            column = cases.resolve_column(name, "--set")
            if column not in cases.schema.feature_column_names:
                raise InputError(f"--set: {format_value(column)} is not a feature, so it is never compared. Omit it.")
            if column in feature_values:
                raise InputError(
                    f"--set: {format_value(column)} is set more than once. For several designs, use --designs FILE."
                )
            feature_values[column] = value
        return feature_values


def _read_design_file(path: str, schema: Schema, reader_options: ReaderOptions) -> pl.DataFrame:
    """Parse the feature columns in the catalog's format, and infer the types of the others, which are only printed."""
    options = schema.catalog_options.with_overrides(reader_options.catalog_options)
    table = read_with_schema(path, schema, options)
    feature_names = match_columns(table.frame.columns, schema)
    frame = convert_number_columns(table, schema, feature_names, options, "warn")
    other_columns = pl.DataFrame([column for column in frame if column.name not in feature_names.values()])
    if other_columns.is_empty():
        return frame
    inferred = infer_catalog(table.with_frame(other_columns), options, schema.text_columns)
    return frame.with_columns(inferred.frame.get_columns())


with_design_options = combine_options(
    "design_options",
    DesignOptions,
    repeatable_option("--set", "assignments", "COL=VALUE", "A feature of the design; the others may be omitted."),
    repeatable_option("--like", "template_ids", "ID", "Start from this product's features."),
    click.option("--designs", "designs_path", metavar="FILE", help="A table of designs."),
)
