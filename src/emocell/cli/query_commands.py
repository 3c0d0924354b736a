"""Commands that query a catalog: `style`, `score`, `similar`, `discover`, `estimate`, `revise` and `validate`."""

from dataclasses import replace
from pathlib import Path

import click

from emocell.cli.backends import InMemoryBackend, is_partitioned, load_base, open_backend, scheduler_option
from emocell.cli.options import SourceOptions, format_option, repeatable_option, with_source_options
from emocell.cli.output import OutputFormat, print_diagnostic, print_result, show_progress
from emocell.cli.query_options import (
    DesignOptions,
    StyleOptions,
    parse_filter,
    with_design_options,
    with_style_options,
)
from emocell.cli.report_options import ReportOptions, with_report_options
from emocell.errors import InputError
lazy from emocell.cli.results import TableResult
lazy from emocell.cycle.revise import Revision
lazy from emocell.display import TabularResult
lazy from emocell.store.database import is_case_base_path
lazy from emocell.style.combinations import Combinations
lazy from emocell.style.members import score_designs
lazy from emocell.style.style import Style, explain_no_features

_all_features_option = click.option(
    "--all", "show_all", is_flag=True, help="Show all critical features, not only the strongest seven."
)


@click.command()
@with_style_options
@repeatable_option("--by", "by", "COL", "Show the style of every value of this column.")
@click.option("--min-size", type=int, default=5, show_default=True, help="With --by, the fewest products in a style.")
@click.option("--combinations", is_flag=True, help="Also show the levels that mark the style only together.")
@_all_features_option
@with_report_options
@click.option("--image", metavar="COL", help="For the report: a column of image paths.")
@click.option(
    "--image-folder",
    "image_directory",
    type=click.Path(exists=True, file_okay=False),
    help="The directory that image paths start from and must stay under; by default, the catalog's.",
)
@format_option
@scheduler_option
@with_source_options
def style(
    source: SourceOptions,
    style_options: StyleOptions,
    by: tuple[str, ...],
    min_size: int,
    combinations: bool,
    show_all: bool,
    report_options: ReportOptions,
    image: str | None,
    image_directory: str | None,
    output_format: OutputFormat,
    scheduler: str | None,
) -> None:
    """Show the features that distinguish a style.

    Without --where, --word, --example or --by, every product is an example, as in the paper.
    """
    if report_options.report_path is not None and is_partitioned(source, scheduler):
        raise InputError("--report needs one base in memory. Pass a single file, without --scheduler.")
    report_options.validate()
    if image is not None and (report_options.report_path is None or by):
        raise InputError("--image applies only to a report on one style. Add --report style.html, without --by.")
    if image_directory is not None and image is None:
        raise InputError("--image-folder needs --image, the column of image paths.")
    if image is not None and not is_case_base_path(source.path):
        # Otherwise a column with few distinct file names would be read as a feature.
        source = replace(source, labels=(*source.labels, image))

    if by and replace(style_options, within=(), ignore=()).is_specified:
        raise InputError("--by selects the styles, so it takes no --where, --word, --example, --against or --rule.")
    if combinations and (by or is_partitioned(source, scheduler)):
        raise InputError("--combinations needs one style in memory. Pass a single file, without --by or --scheduler.")

    with open_backend(source, scheduler) as backend:
        if by:
            styles = style_options.extract_styles(backend, by, min_size)
            print_result(styles, output_format, truncate=not show_all)
            report_options.write_report(backend.base, styles)
            return
        result = style_options.extract_style(backend)
    _print_style(result, backend.base.find_combinations(result) if combinations else None, output_format, show_all)
    report_options.write_report(backend.base, result, image, image_directory or Path(source.path).parent)


def _print_style(style: Style, combinations: Combinations | None, output_format: OutputFormat, show_all: bool) -> None:
    """Print `style` and any `combinations`. CSV holds one table, so there the combinations replace the features."""
    if combinations is not None and output_format == "csv":
        print_result(combinations, output_format)
        return
    if output_format != "table" and not style.features:
        print_diagnostic(explain_no_features(style))
    payload = _serialize_style(style)
    if combinations is not None:
        payload["combinations"] = combinations.to_polars().to_dicts()
    print_result(style, output_format, truncate=not show_all, json_payload=payload)
    if combinations is not None and output_format == "table":
        click.echo()
        print_result(combinations, output_format, truncate=False)


def _serialize_style(style: Style) -> dict[str, object]:
    return {
        "name": style.name,
        "size": style.size,
        "compared": style.compared,
        "cutoffs": style.cutoffs,
        "typical": style.typical,
        "average_case": style.average_case,
        "features": style.to_polars().to_dicts(),
    }


@click.command()
@with_style_options
@with_design_options
@click.option("--mislabelled", is_flag=True, help="List only the catalog's products that are likely mislabelled.")
@click.option("--all", "show_all", is_flag=True, help="Show all rows of the table, as CSV and JSON do.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="List only the catalog's top N products.")
@format_option
@scheduler_option
@with_source_options
def score(
    source: SourceOptions,
    style_options: StyleOptions,
    design_options: DesignOptions,
    mislabelled: bool,
    show_all: bool,
    top: int | None,
    output_format: OutputFormat,
    scheduler: str | None,
) -> None:
    """Show products' membership in a style, with reasons.

    By default, the catalog's products are ranked by their out-of-fold membership. With --designs, --set or --like,
    those designs are scored instead.
    """
    if design_options.is_specified and (mislabelled or top):
        raise InputError("--mislabelled and --top apply to the catalog's products, so they take no designs.")
    truncate = not (show_all or top)
    result: TabularResult
    with open_backend(source, scheduler) as backend:
        if not design_options.is_specified:
            top = backend.resolve_top(top, is_truncated=truncate and output_format == "table")
        style = style_options.extract_style(backend)
        with show_progress("Scoring"):
            if design_options.is_specified:
                designs = design_options.load_designs(backend, source)
                table = score_designs(style, designs)
                if design_options.template_ids:
                    table = table.with_columns(design_options.get_design_names(designs, ()))
                result = TableResult(f"Membership in the style {style.name}", table)
            else:
                result = backend.rank_members(style, top, mislabelled)
    print_result(result, output_format, truncate=truncate)


@click.command()
@with_design_options
@click.option("-k", type=int, default=10, show_default=True, help="The number of matches per design.")
@repeatable_option("--where", "where", "COL=VALUE", "Search only these products.")
@click.option("--distinct", metavar="COL", help="Keep only the best match for each value of this column.")
@click.option("--explain", is_flag=True, help="Show each feature's contribution to the similarity.")
@format_option
@scheduler_option
@with_source_options
def similar(
    source: SourceOptions,
    design_options: DesignOptions,
    k: int,
    where: tuple[str, ...],
    distinct: str | None,
    explain: bool,
    output_format: OutputFormat,
    scheduler: str | None,
) -> None:
    """List the products that are most similar to a design."""
    with open_backend(source, scheduler) as backend, show_progress("Searching"):
        designs = design_options.load_designs(backend, source)
        matches = backend.retrieve(designs, k, where=parse_filter(where, "--where"), distinct=distinct)
    result: TabularResult = matches.explain() if explain else matches
    if not matches.designs.is_single:
        table = result.to_polars()
        names = design_options.get_design_names(designs, backend.base.features)
        result = TableResult("The products that are most like each design", table.with_columns(names[table["design"]]))
    print_result(result, output_format)


@click.command()
@click.option("--styles", "n_styles", type=int, help="The number of styles; by default, estimated, up to 12.")
@_all_features_option
@format_option
@with_source_options
def discover(source: SourceOptions, n_styles: int | None, show_all: bool, output_format: OutputFormat) -> None:
    """Find the styles in an unlabelled catalog."""
    base = load_base(source)
    with show_progress("Discovering styles"):
        styles = base.discover(n_styles)
    print_result(styles, output_format)
    if output_format == "table":
        for style in styles:
            click.echo()
            print_result(style, output_format, truncate=not show_all)


@click.command()
@with_design_options
@click.option("--method", type=click.Choice(["kriging", "vote"]), default="kriging", help="vote is the paper's method.")
@click.option("--precedents", is_flag=True, help="List the precedents instead of the estimates.")
@format_option
@with_source_options
def estimate(
    source: SourceOptions, design_options: DesignOptions, method: str, precedents: bool, output_format: OutputFormat
) -> None:
    """Estimate a design's ratings from its precedents."""
    base = load_base(source)
    with show_progress("Estimating"):
        estimates = base.reuse(design_options.load_designs(InMemoryBackend(base), source), method=method)
        result = estimates.precedents if precedents else estimates
    print_result(result, output_format)


@click.command()
@with_design_options
@with_style_options
@click.option("--target", type=float, default=0.5, show_default=True, help="The membership to reach.")
@repeatable_option("--lock", "lock", "COL", "A feature that must not change.")
@repeatable_option("--allow", "allowed", "COL=VALUE", "A value or range that a feature may take, such as size=10..12.")
@repeatable_option("--require", "require", "SCALE=RANGE", "A range for an estimated rating, such as heavy=..3.")
@click.option("--max-changes", type=int, default=3, show_default=True, help="The maximum changes per proposal.")
@click.option("-n", type=int, default=5, show_default=True, help="The maximum number of proposals.")
@format_option
@with_source_options
def revise(
    source: SourceOptions,
    design_options: DesignOptions,
    style_options: StyleOptions,
    target: float,
    lock: tuple[str, ...],
    allowed: tuple[str, ...],
    require: tuple[str, ...],
    max_changes: int,
    n: int,
    output_format: OutputFormat,
) -> None:
    """Find the fewest changes that bring a design into a style.

    Specify the style with --where, --word or --example. Without a design, it proposes the best complete ones.
    """
    if not (style_options.where or style_options.word or style_options.examples or style_options.rule):
        raise InputError("Specify the style to revise toward, with --where COL=VALUE, --word WORD or --example ID.")
    backend = InMemoryBackend(load_base(source))
    design = design_options.load_designs(backend, source) if design_options.is_specified else {}
    style = style_options.extract_style(backend)
    with show_progress("Searching"):
        revisions = backend.base.revise(
            design,
            toward=style,
            target=target,
            lock=lock,
            allowed=parse_filter(allowed, "--allow"),
            require=parse_filter(require, "--require"),
            max_changes=max_changes,
            n=n,
        )
    if output_format != "table" and not revisions[0].reached:
        binding = f" Binding: {'; '.join(revisions.binding)}." if revisions.binding else ""
        print_diagnostic(f"No proposal reaches the target.{binding}")
    payload = {
        "toward": style.name,
        "target": target,
        "binding": revisions.binding,
        "proposals": list(map(_serialize_revision, revisions)),
    }
    print_result(revisions, output_format, json_payload=payload)


def _serialize_revision(revision: Revision) -> dict[str, object]:
    return {
        "changes": revision.changes,
        "before": revision.before,
        "membership": revision.membership,
        "reached": revision.reached,
        "design": revision.design,
        "interval": dict(zip(revision.axes, revision.interval.tolist(), strict=True)),
        "shift": dict(zip(revision.axes, revision.shift.tolist(), strict=True)),
        "nearest": revision.precedents.ids.tolist(),
    }


@click.command()
@format_option
@with_source_options
def validate(source: SourceOptions, output_format: OutputFormat) -> None:
    """Cross-validate the rating estimates."""
    base = load_base(source)
    with show_progress("Validating"):
        validation = base.validate()
    print_result(validation, output_format)
