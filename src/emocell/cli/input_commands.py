"""Commands that inspect and preprocess input files: `check`, `panel` and `factors`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
lazy import polars as pl

from emocell.cli.backends import load_base
from emocell.cli.options import (
    READER_DECORATORS,
    ReaderOptions,
    SourceOptions,
    combine_options,
    format_option,
    repeatable_option,
    with_source_options,
)
from emocell.cli.output import (
    OutputFormat,
    escape_spreadsheet_formulas,
    format_as_option,
    print_diagnostic,
    print_result,
    show_progress,
)
from emocell.errors import InputError, format_value
lazy from emocell.casebase import get_state
lazy from emocell.data.diagnostics import diagnose_cases, diagnose_tables
lazy from emocell.emotion.factors import Factors
lazy from emocell.emotion.factors import factors as fit_factors
lazy from emocell.emotion.panel import Panel
lazy from emocell.io.survey.options import SurveyOptions
lazy from emocell.io.survey.reader import SurveySource
lazy from emocell.store.database import is_case_base_path


@click.command()
@format_option
@with_source_options
@click.pass_context
def check(context: click.Context, source: SourceOptions, output_format: OutputFormat) -> None:
    """Show how the files are read, and list their errors and warnings.

    The exit status is 1 if there is an error that would make the other commands fail.
    """
    if is_case_base_path(source.path):
        report = diagnose_cases(get_state(load_base(source)).cases)
    else:
        with show_progress(f"Checking {source.path}"):
            report = diagnose_tables(
                source.path, source.ratings, source.feature_ratings, **source.get_input_arguments()
            )
    report = report.with_argument_format(lambda argument: format_as_option(argument, context.command))
    payload = {"columns": report.columns.to_dicts(), "findings": report.to_polars().to_dicts()}
    print_result(report, output_format, json_payload=payload)
    context.exit(1 if report.count("error") else 0)


@dataclass(frozen=True, kw_only=True)
class SurveyAnalysisOptions(ReaderOptions):
    """A survey to analyse without a catalog, and the output file for the resulting ratings."""

    path: str
    scales: tuple[str, ...]
    output: Path | None

    def __post_init__(self) -> None:
        if self.output is None:
            return
        if self.output.suffix.lower() not in (".csv", ".parquet"):
            raise InputError(f"--output must end in .csv or .parquet, unlike {format_value(self.output.name)}.")
        if self.output.exists() and Path(self.path).exists() and self.output.samefile(self.path):
            raise InputError(f"--output would overwrite the survey {self.path}. Choose another file.")

    def run_analysis[Result: (Panel, Factors)](self, analyze: Callable[..., Result], **arguments: object) -> Result:
        """Call `analyze` on the survey, and write the resulting ratings to `output` if it is set."""
        survey = SurveySource(self.path, SurveyOptions.from_keywords(self.get_survey_options(None)))
        id_columns = self.product if len(self.product) > 1 else None
        with show_progress(f"Reading {self.path}"):
            result = analyze(survey, id=id_columns, scales=self.scales or None, **arguments)
        if self.output is not None:
            _write_ratings(result.ratings, self.output)
        return result


def _write_ratings(ratings: pl.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        ratings.write_parquet(path)
    else:
        escaped_ratings = escape_spreadsheet_formulas(ratings)
        escaped_ratings.write_csv(path)
        if not escaped_ratings.equals(ratings):
            print_diagnostic(
                "Note: text that a spreadsheet would evaluate as a formula was prefixed with an apostrophe. "
                "A .parquet output keeps it unchanged."
            )
    print_diagnostic(f"Wrote {path}, for use with --ratings")


_with_analysis_options = combine_options(
    "analysis_options",
    SurveyAnalysisOptions,
    click.argument("path", metavar="SURVEY"),
    repeatable_option("--scale", "scales", "SCALE", "A scale to use; by default, all."),
    click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        help="A .csv or .parquet file for the resulting ratings.",
    ),
    *READER_DECORATORS,
)


@click.command()
@click.option("--verdicts", is_flag=True, help="Show the scales that describe each product, not the respondents.")
@click.option("--all", "show_all", is_flag=True, help="Show all rows, not only the first twenty.")
@format_option
@_with_analysis_options
def panel(analysis_options: SurveyAnalysisOptions, verdicts: bool, show_all: bool, output_format: OutputFormat) -> None:
    """Rank respondents by competence, the lowest first.

    --output writes the ratings with a weight for each respondent.
    """
    result = analysis_options.run_analysis(Panel, limits=analysis_options.limits)
    print_result(result.verdicts if verdicts else result, output_format, truncate=not show_all)


@click.command()
@click.option("--factors", "n_factors", type=int, help="The number of factors; by default, eigenvalues above 1.")
@format_option
@_with_analysis_options
def factors(analysis_options: SurveyAnalysisOptions, n_factors: int | None, output_format: OutputFormat) -> None:
    """Reduce a survey's scales to a few named factors.

    --output writes the ratings with the factors in place of the scales.
    """
    print_result(analysis_options.run_analysis(fit_factors, n_factors=n_factors), output_format)
