"""The `effects` command."""

from dataclasses import replace

import click

from emocell.cli.backends import load_base
from emocell.cli.options import SourceOptions, format_option, repeatable_option, with_source_options
from emocell.cli.output import OutputFormat, print_result, show_progress
from emocell.cli.report_options import ReportOptions, with_report_options
lazy from emocell.store.database import is_case_base_path


@click.command()
@repeatable_option("--word", "words", "SCALE", "A scale to show; by default, all.")
@click.option("--by", metavar="COL", help="Compare the segments of this column that describes respondents.")
@with_report_options
@format_option
@with_source_options
def effects(
    source: SourceOptions,
    words: tuple[str, ...],
    by: str | None,
    report_options: ReportOptions,
    output_format: OutputFormat,
) -> None:
    """Show what each level adds to each rated scale.

    The method is quantification theory type I. CSV and JSON have every score, with its interval and test.
    """
    report_options.validate()
    if by is not None and not source.segments and not is_case_base_path(source.path):
        source = replace(source, segments=(by,))
    base = load_base(source)
    with show_progress("Estimating the effects"):
        result = base.estimate_effects(words, by=by)
    print_result(result, output_format)
    report_options.write_report(base, result)
