"""Commands that search a catalog against itself: `neighbors` and `duplicates`."""

import click
lazy import numpy as np
lazy import polars as pl

from emocell.cli.backends import load_base
from emocell.cli.options import SourceOptions, format_option, with_source_options
from emocell.cli.output import OutputFormat, print_result, show_progress
from emocell.errors import format_count
lazy from emocell.casebase import get_state
lazy from emocell.cli.results import TableResult
lazy from emocell.display import concat_columns


@click.command()
@click.option("-k", type=int, default=15, show_default=True, help="The number of neighbours of each product.")
@click.option("--include-self", is_flag=True, help="Count each product as its own first neighbour.")
@format_option
@with_source_options
def neighbors(source: SourceOptions, k: int, include_self: bool, output_format: OutputFormat) -> None:
    """List the edges from each product to its most similar ones."""
    base = load_base(source)
    with show_progress("Searching"):
        graph = base.build_neighbor_graph(k, include_self=include_self)
    cases = get_state(base).cases
    id_columns = cases.schema.id_columns
    edges = concat_columns(
        cases.decode_rows(np.repeat(np.arange(len(cases)), np.diff(graph.indptr)), id_columns),
        cases.decode_rows(graph.indices, id_columns).rename(lambda name: f"neighbor_{name}"),
        pl.DataFrame({"distance": graph.data}),
    )
    print_result(TableResult("The nearest neighbours of each product, by 1 − similarity", edges), output_format)


@click.command()
@click.option("--threshold", type=float, default=0.99, show_default=True, help="The similarity of duplicates.")
@format_option
@with_source_options
def duplicates(source: SourceOptions, threshold: float, output_format: OutputFormat) -> None:
    """List the clusters of products that are nearly identical."""
    base = load_base(source)
    with show_progress("Searching"):
        table = base.find_duplicates(threshold)
    cluster_count = table.to_series(-1).n_unique()
    heading = f"{format_count(len(table), 'product')} in {format_count(cluster_count, 'cluster')} of duplicates"
    print_result(TableResult(heading, table), output_format)
