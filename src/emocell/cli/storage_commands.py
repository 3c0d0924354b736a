"""Commands that create and change a saved base: `build`, `retain`, `forget`, `refit` and `history`."""

import os

import click

from emocell.cli.backends import InMemoryBackend, load_base, open_base
from emocell.cli.options import ReaderOptions, SourceOptions, format_option, with_reader_options, with_source_options
from emocell.cli.output import OutputFormat, print_result, show_progress
from emocell.cli.query_options import StyleOptions, parse_ids, with_style_options
from emocell.errors import InputError, format_count
lazy from emocell.store.database import is_case_base_path

_base_argument = click.argument("path", metavar="BASE")


@click.command()
@click.option("-o", "--output", required=True, metavar="BASE", help="The file to write, such as phones.emocell.")
@click.option("--replace", is_flag=True, help="Overwrite an existing case base, including what it has retained.")
@with_source_options
def build(source: SourceOptions, output: str, replace: bool) -> None:
    """Fit a catalog and save it as a base.

    Every command accepts a saved base in place of the catalog. The options for reading files are saved with it.
    """
    if not replace and os.path.isfile(output) and os.path.getsize(output) and is_case_base_path(output):
        raise InputError(f"{output} exists. Add to it with `emocell retain`, or overwrite it with --replace.")
    base = load_base(source)
    with show_progress(f"Saving {output}"):
        base.save(output, replace=replace)
    click.echo(f"Saved {format_count(len(base), 'product')} to {click.format_filename(output)}.")


@click.command()
@_base_argument
@click.argument("products", required=False)
@click.option("--ratings", metavar="FILE", help="A survey that rates new or stored products.")
@click.option("--novel", is_flag=True, help="Retain only products that are dissimilar to all stored ones.")
@click.option("--threshold", type=float, help="The minimum membership or, with --novel, the similarity of a duplicate.")
@with_style_options
@format_option
@with_reader_options
def retain(
    reader_options: ReaderOptions,
    style_options: StyleOptions,
    path: str,
    products: str | None,
    ratings: str | None,
    novel: bool,
    threshold: float | None,
    output_format: OutputFormat,
) -> None:
    """Add a file of PRODUCTS, or of ratings, to a saved base.

    The files are read with the options that the base was built with. Options given here override them for this run.
    With --where, --word, --example or --rule, only the products in that style are retained.
    """
    has_style = style_options.is_specified
    if novel and has_style:
        raise InputError("--novel cannot be combined with the options that specify a style.")
    if threshold is not None and not (novel or has_style):
        raise InputError("--threshold needs --novel, or a style such as --where brand=Nokia.")
    if not products and (not ratings or novel or has_style):
        raise InputError("Pass a PRODUCTS file after BASE or, to add only ratings, --ratings without a selection.")
    base = open_base(path, write=True)
    style = style_options.extract_style(InMemoryBackend(base)) if has_style else None
    with show_progress("Retaining"):
        change = base.retain(
            products or None,
            ratings,
            only="novel" if novel else style,
            threshold=threshold,
            catalog_options=reader_options.catalog_options if products else None,
            survey_options=reader_options.get_survey_options(products) if ratings else None,
        )
    print_result(change, output_format)


@click.command()
@_base_argument
@click.argument("ids", nargs=-1, required=True)
@format_option
def forget(path: str, ids: tuple[str, ...], output_format: OutputFormat) -> None:
    """Remove products and their ratings from a saved base."""
    base = open_base(path, write=True)
    with show_progress("Forgetting"):
        change = base.forget(parse_ids(ids, base))
    print_result(change, output_format)


@click.command()
@_base_argument
def refit(path: str) -> None:
    """Refit a saved base's level points and weights on its current data."""
    base = open_base(path, write=True)
    with show_progress("Refitting"):
        base.refit()
    print_result(base, "table")


@click.command()
@with_style_options
@click.option("--over", metavar="COL", help="A column of periods, such as the year; by default, the retains.")
@format_option
@with_source_options
def history(source: SourceOptions, style_options: StyleOptions, over: str | None, output_format: OutputFormat) -> None:
    """Show how a style's critical features changed over a column, or as a saved base grew."""
    base = load_base(source)
    style = style_options.extract_style(InMemoryBackend(base))
    with show_progress("Computing the history"):
        style_history = base.history(style, over=over)
    print_result(style_history, output_format)
