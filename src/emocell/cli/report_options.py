"""The options that request an HTML report."""

from dataclasses import dataclass
from pathlib import Path

import click

from emocell.cli.options import combine_options, parse_assignments, repeatable_option
from emocell.cli.output import print_diagnostic, show_progress
from emocell.errors import InputError
lazy from emocell.casebase import CaseBase, get_state
lazy from emocell.reporting.report import ReportSubject, check_report_path, report


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The arguments of `report`. Without `report_path`, no report is written."""

    report_path: str | None
    title: str | None
    names: tuple[str, ...]

    def validate(self) -> None:
        """Raise, before any work is done, if the report could not be written."""
        if self.report_path is not None:
            check_report_path(self.report_path)
            parse_assignments(self.names, "--name")
        elif self.title is not None or self.names:
            raise InputError("--title and --name apply only to a report. Add --report report.html.")

    def write_report(
        self, base: CaseBase, subject: ReportSubject, image: str | None = None, image_directory: str | Path = "."
    ) -> None:
        """Write the report, if one was requested."""
        if self.report_path is None:
            return
        columns = get_state(base).cases.schema.columns
        names: dict[str | tuple[str, str], str] = {}
        for key, name in parse_assignments(self.names, "--name"):
            column, separator, level = key.partition(":")
            names[(column, level) if separator and column in columns and key not in columns else key] = name
        with show_progress("Writing the report"):
            output_path = report(
                base,
                subject,
                self.report_path,
                image=image,
                image_folder=image_directory,
                title=self.title,
                names=names,
            )
        print_diagnostic(f"Wrote {output_path}")


with_report_options = combine_options(
    "report_options",
    ReportOptions,
    click.option("--report", "report_path", metavar="FILE.html", help="Also write an HTML report."),
    click.option("--title", help="The report's heading."),
    repeatable_option("--name", "names", "OLD=NEW", "The report's name for a column, a scale, a level or COL:LEVEL."),
)
