"""Runs the command line in this process. An unexpected exception propagates, so a traceback fails the test."""

import json
import shlex

import polars as pl
from click.testing import CliRunner

from emocell.cli import main


def run_cli(command_line, *extra_arguments, exit_code=0):
    """Run `command_line`, split as by a shell, and assert its `exit_code` unless that is None."""
    arguments = [*shlex.split(command_line), *map(str, extra_arguments)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert exit_code in (None, result.exit_code), result.output
    return result


def run_as_csv(command_line, *extra_arguments):
    return pl.read_csv(run_cli(command_line, *extra_arguments, "--format", "csv").stdout_bytes)


def run_as_json(command_line, *extra_arguments):
    return json.loads(run_cli(command_line, *extra_arguments, "--format", "json").stdout)


def get_input_error(command_line, *extra_arguments):
    """Run a command that must reject its input, and return the error message."""
    result = run_cli(command_line, *extra_arguments, exit_code=2)
    assert result.stdout == ""
    return result.stderr.partition("Error: ")[2]
