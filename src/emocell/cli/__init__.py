"""The `emocell` command. The library is imported lazily, so that `--help` loads neither NumPy nor Polars."""

import gc
import os
import sys

import click

from emocell.cli.effects_command import effects
from emocell.cli.input_commands import check, factors, panel
from emocell.cli.neighbor_commands import duplicates, neighbors
from emocell.cli.output import CommandGroup
from emocell.cli.query_commands import discover, estimate, revise, score, similar, style, validate
from emocell.cli.storage_commands import build, forget, history, refit, retain

main = CommandGroup(
    "emocell",
    commands=[
        *(check, panel, factors),
        *(style, score, similar, discover, effects, estimate, revise, validate),
        *(neighbors, duplicates),
        *(build, retain, forget, refit, history),
    ],
    help="Find a product style: the form features that distinguish a brand, or make a robot look friendly.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="emocell")(main)


def run() -> None:
    """Run `main` as the entry point of a process."""
    # Garbage collection during imports and at exit would take a fifth of a short run.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        if main.was_interrupted:
            # Files are closed by now. A normal exit would join the worker threads, and one may be compiling.
            sys.stderr.flush()
            os._exit(1)
        gc.freeze()
