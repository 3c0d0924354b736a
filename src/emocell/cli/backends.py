"""Loading a command's catalog: into memory, or as Parquet partitions that Dask processes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import click
lazy import numpy as np
lazy import polars as pl

from emocell.cli.options import SourceOptions
from emocell.cli.output import print_diagnostic, show_progress
from emocell.errors import InputError, format_count, import_optional
lazy from emocell import dask
lazy from emocell.casebase import CaseBase, get_state
lazy from emocell.cli.results import TableResult
lazy from emocell.cycle.retrieve import Matches
lazy from emocell.cycle.state import summarize_state
lazy from emocell.dask import sampling
lazy from emocell.dask.partitions import PartitionedCatalog
lazy from emocell.dask.retrieval import fetch_cases_by_id
lazy from emocell.dask.scoring import rank_top_members
lazy from emocell.data.cases import CaseId, Cases
lazy from emocell.data.designs import DesignsLike
lazy from emocell.data.diagnostics import summarize_columns
lazy from emocell.display import TabularResult, get_max_printed_rows, summarize_result
lazy from emocell.store.database import is_case_base_path
lazy from emocell.style.members import Members, tabulate_members
lazy from emocell.style.style import Style
lazy from emocell.style.style_set import StyleSet
lazy from emocell.thread_limits import resolve_thread_count

MAX_RANKED_PRODUCTS = 5_000_000  # Of a partitioned catalog, without --top.

scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="A Dask scheduler for a directory of Parquet files; by default, local threads.",
)


# The backends are not dataclasses, which would evaluate their annotations and so trigger the lazy imports.
class Backend(Protocol):
    """The queries that commands run on a catalog, wherever it is stored."""

    @property
    def base(self) -> CaseBase:
        """The case base with the schema and the fit. It may hold only a sample of the catalog."""

    def extract_style(self, **selectors: Any) -> Style:
        """Extract a style, with the arguments of `CaseBase.style`."""

    def extract_styles(self, by: Sequence[str], **options: Any) -> StyleSet:
        """Extract many styles, with the arguments of `CaseBase.extract_styles`."""

    def retrieve(self, designs: DesignsLike, k: int, **options: Any) -> Matches:
        """Find the top `k` matches, with the arguments of `CaseBase.retrieve`."""

    def get_cases(self, ids: Sequence[CaseId]) -> Cases:
        """Return cases that include every product of `ids` that exists."""

    def resolve_top(self, top: int | None, is_truncated: bool) -> int | None:
        """Return the `top` to pass to `rank_members`. `is_truncated` is true if only the first rows will be printed."""

    def rank_members(self, style: Style, top: int | None, only_mislabelled: bool) -> TabularResult:
        """Return the `top` products by membership in `style`, or all of them if `top` is None."""


class InMemoryBackend:
    def __init__(self, base: CaseBase) -> None:
        self.base = base

    def extract_style(self, **selectors: Any) -> Style:
        return self.base.style(**selectors)

    def extract_styles(self, by: Sequence[str], **options: Any) -> StyleSet:
        return self.base.extract_styles(by, **options)

    def retrieve(self, designs: DesignsLike, k: int, **options: Any) -> Matches:
        return self.base.retrieve(designs, k, **options)

    def get_cases(self, ids: Sequence[CaseId]) -> Cases:
        return get_state(self.base).cases

    def resolve_top(self, top: int | None, is_truncated: bool) -> int | None:
        return top

    def rank_members(self, style: Style, top: int | None, only_mislabelled: bool) -> TabularResult:
        members = self.base.members(style)
        if top is None and not only_mislabelled:
            return members  # It formats reasons only for the rows that are printed.
        heading = summarize_result(members, max_rows=1).heading[0]
        return TableResult(heading, _take_top_members(members, top, only_mislabelled))


class DaskBackend:
    def __init__(self, catalog: PartitionedCatalog, base: CaseBase) -> None:
        self.catalog = catalog
        self.base = base

    def extract_style(self, **selectors: Any) -> Style:
        return dask.style(self.catalog, base=self.base, **selectors)

    def extract_styles(self, by: Sequence[str], **options: Any) -> StyleSet:
        return dask.extract_styles(self.catalog, by, base=self.base, **options)

    def retrieve(self, designs: DesignsLike, k: int, **options: Any) -> Matches:
        return dask.retrieve(self.catalog, designs, k, base=self.base, **options)

    def get_cases(self, ids: Sequence[CaseId]) -> Cases:
        return fetch_cases_by_id(self.catalog, self.base, list(ids))

    def resolve_top(self, top: int | None, is_truncated: bool) -> int | None:
        if top is not None:
            return top
        if is_truncated:
            return get_max_printed_rows(TableResult)
        if len(self.catalog) > MAX_RANKED_PRODUCTS:
            raise InputError(
                f"The catalog has {len(self.catalog):,} products, and a full ranking is limited to "
                f"{MAX_RANKED_PRODUCTS:,}. Pass --top N, or compute all memberships in Python with ec.dask.membership."
            )
        return None

    def rank_members(self, style: Style, top: int | None, only_mislabelled: bool) -> TabularResult:
        product_count = len(self.catalog)
        members = rank_top_members(self.catalog, self.base, style, top or product_count, mislabelled=only_mislabelled)
        subject = "likely mislabelled products" if only_mislabelled else "members"
        heading = f"The highest {subject} of the style {style.name}, of {product_count:,} products"
        return TableResult(heading, _take_top_members(members, top, only_mislabelled))


def _take_top_members(members: Members, top: int | None, only_mislabelled: bool) -> pl.DataFrame:
    ranks = np.flatnonzero(members.mislabelled) if only_mislabelled else np.arange(len(members))
    return tabulate_members(members, ranks[:top])


def open_base(path: str, *, write: bool = False, n_jobs: int | None = None) -> CaseBase:
    """Open a saved base, and print its size."""
    with show_progress(f"Opening {path}"):
        base = CaseBase.open(path, write=write, n_jobs=n_jobs)
    mutations = summarize_state(get_state(base)).mutations
    suffix = f". {mutations}" if mutations else ""
    print_diagnostic(f"Opened {format_count(len(base), 'product')} from {path}{suffix}")
    return base


def load_base(source: SourceOptions) -> CaseBase:
    """Open `source.path` if it is a saved base, and otherwise build a base from it."""
    if is_case_base_path(source.path):
        source.check_no_build_options()
        return open_base(source.path, n_jobs=source.n_jobs)
    return _build_base(partial(CaseBase, source.path), source)


def _build_base(constructor: Callable[..., CaseBase], source: SourceOptions) -> CaseBase:
    """Call `constructor` with the arguments of `CaseBase` after the catalog, and print how the columns were read."""
    with show_progress(f"Reading {source.path}"):
        base = constructor(
            source.ratings,
            feature_ratings=source.feature_ratings,
            weights=source.parse_weights(),
            rater_effects=source.rater_effects is not False,
            **source.get_input_arguments(),
        )
    print_diagnostic(f"Read {format_count(len(base), 'product')} from {source.path}")
    state = get_state(base)
    summary = summarize_state(state)
    for line in filter(None, [*summarize_columns(state.cases), *summary.ratings, summary.feature_ratings]):
        print_diagnostic(f"  {line}")
    return base


def is_partitioned(source: SourceOptions, scheduler: str | None) -> bool:
    return scheduler is not None or Path(source.path).expanduser().is_dir()


@contextmanager
def open_backend(source: SourceOptions, scheduler: str | None) -> Iterator[Backend]:
    """Yield the backend for `source`. A `DaskBackend` is connected to `scheduler` until the block ends."""
    if not is_partitioned(source, scheduler):
        yield InMemoryBackend(load_base(source))
        return
    catalog = PartitionedCatalog.from_source(source.path)
    with _use_scheduler(scheduler, source.n_jobs):
        base = _build_base(partial(dask.fit, catalog, sample=sampling.DEFAULT_SAMPLE_SIZE), source)
        if len(base) < len(catalog):
            print_diagnostic(
                f"The fit uses that sample. The results cover all {format_count(len(catalog), 'product')}, "
                f"in {format_count(len(catalog.partitions), 'partition')}."
            )
        yield DaskBackend(catalog, base)


@contextmanager
def _use_scheduler(address: str | None, n_jobs: int | None) -> Iterator[None]:
    """Make Dask use the cluster at `address` or, if it is None, `n_jobs` local threads."""
    if address is None:
        with import_optional("dask", "dask").config.set(num_workers=resolve_thread_count(n_jobs)):
            yield
        return
    distributed = import_optional("distributed", "dask")
    try:
        with show_progress(f"Connecting to {address}"):
            client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler: no Dask scheduler answers at {address} ({error}). Pass the address that the scheduler "
            "printed at startup, or omit the option to run locally."
        ) from None
    if not client.nthreads():
        print_diagnostic(f"The scheduler has no workers. Waiting for one: dask worker {address}")
    with client:
        try:
            yield
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"The cluster at {address} gave up on a task. See its logs, and retry. {error}") from None
