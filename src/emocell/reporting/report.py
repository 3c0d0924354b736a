"""`emocell.report`: argument checks, template rendering and the atomic write."""

import copy
import secrets
from os import PathLike
from pathlib import Path

lazy import jinja2

from emocell.casebase import CaseBase, get_state
from emocell.cycle.state import describe_size, summarize_state
from emocell.display import escape_control_characters, format_cell
from emocell.effects.effects import Effects
from emocell.errors import InputError, format_count, format_value, import_optional
from emocell.fork_proxy import fork_safe
from emocell.plot.names import DisplayNames, NameMapping
from emocell.plot.products import check_base
from emocell.reporting.figures import ThumbnailLoader
from emocell.reporting.overview_report import build_overview_context
from emocell.reporting.scores import format_rating
from emocell.reporting.study_report import build_study_context
from emocell.reporting.style_report import build_style_context
from emocell.style.style import Style
from emocell.style.style_set import StyleSet

type ReportSubject = Style | StyleSet | Effects


@fork_safe
def report(
    base: CaseBase,
    style: ReportSubject,
    path: str | PathLike[str],
    *,
    image: str | None = None,
    image_folder: str | PathLike[str] = ".",
    title: str | None = None,
    names: NameMapping | None = None,
) -> Path:
    """Write a self-contained, printable HTML report on a style, on all styles of a column, or on a study.

    Parameters
    ----------
    base : CaseBase
        The products to report on. Changes that another thread makes during the call are not reflected.
    style : Style, StyleSet or Effects
        The subject: a result of `CaseBase.style`, `discover`, `extract_styles` or `estimate_effects`.
    path : str or path-like
        The output file, ending in .html or .htm. An existing file is replaced atomically.
    image : str, optional
        For a `Style`, a label column with the path of each product's image file. URLs are never fetched.
    image_folder : str or path-like, default="."
        The directory that relative paths in the `image` column start from. Only files under it are embedded, after
        symbolic links and ".." are resolved.
    title : str, optional
        The heading. By default, it describes the subject.
    names : mapping, optional
        Display names, keyed by a column, a scale, a level of any column, or a (column, level) pair.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Raises
    ------
    InputError
        If `path` has another suffix or its directory does not exist, `image` is unknown or is a feature, or a key of
        `names` is unknown.
    ImportError
        If the `report` extra is not installed.

    Warns
    -----
    InputWarning
        If an image is missing, unreadable or outside `image_folder`. The report is written without it.

    Examples
    --------
    >>> import tempfile
    >>> import emocell as ec
    >>> base = ec.CaseBase(ec.datasets.simulate().catalog, labels=["brand"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     ec.report(base, base.style(where={"brand": "Planted"}), f"{directory}/style.html").name
    'style.html'
    """
    snapshot = copy.copy(check_base(base))  # Shares the immutable state, so that every section describes the same one.
    if not isinstance(style, Style | StyleSet | Effects):
        raise InputError(
            f"style must be a Style, from base.style(), a StyleSet or Effects, not a {type(style).__name__}.",
            parameter="style",
        )
    if not isinstance(title, str | None):
        raise InputError(f"title must be text, not {format_value(title)}.", parameter="title")
    if image is not None and not isinstance(style, Style):
        raise InputError("image applies only to a report on one style. Omit it.", parameter="image")
    output_path = check_report_path(path)
    cases = get_state(snapshot).cases
    display_names = DisplayNames.from_argument(names, cases)

    if isinstance(style, Effects):
        template = "study.html"
        context = build_study_context(snapshot, style, display_names)
    elif isinstance(style, StyleSet):
        template = "overview.html"
        context = build_overview_context(style, display_names)
    else:
        template = "style.html"
        loader = None if image is None else ThumbnailLoader.from_arguments(cases, image, Path(image_folder))
        context = build_style_context(snapshot, style, display_names, loader)
    context |= {
        "title": title,
        "base_notes": _format_base_notes(snapshot, display_names),
        "column_table": snapshot.to_polars(),
    }
    html = _create_environment(display_names).get_template(template).render(context)

    temporary_path = output_path.with_name(f".{secrets.token_hex(8)}.html")
    try:
        temporary_path.write_text(html, "utf-8")
        temporary_path.replace(output_path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return output_path


def check_report_path(path: str | PathLike[str]) -> Path:
    """Return the expanded `path`, or raise if the report could not be written or its dependencies are missing."""
    for module in ("jinja2", "matplotlib"):
        import_optional(module, "report")
    output_path = Path(path).expanduser()
    # Requiring the suffix prevents a mistyped path from overwriting the catalog.
    if output_path.suffix.lower() not in (".html", ".htm") or output_path.is_dir():
        raise InputError(
            f'The report path must be a file that ends in .html, such as "style.html", not {format_value(str(path))}.',
            parameter="path",
        )
    if not output_path.parent.is_dir():
        raise InputError(
            f"The report's directory {format_value(str(output_path.parent))} does not exist. Create it first.",
            parameter="path",
        )
    return output_path


def _format_base_notes(base: CaseBase, names: DisplayNames) -> list[str]:
    """Describe the base without its R², which the rating evaluation gives."""
    state = get_state(base)
    summary = summarize_state(state)
    scales = state.cases.ratings.axes if state.cases.ratings else ()
    rating_notes = [names.substitute(note, scales) for note in summary.ratings]
    notes = [describe_size(get_state(base)), *rating_notes, summary.feature_ratings, summary.mutations]
    return [note for note in notes if note]


def _create_environment(names: DisplayNames) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_percent="{:.0%}".format,
        format_integer="{:,}".format,
        format_decimal=lambda value, sign="-": format(value, f"{sign}z.2f").replace("-", "−"),
        format_rating=format_rating,
        format_name=names.format_column,
        format_cell=format_cell,
        format_count=format_count,
        escape_controls=escape_control_characters,
    )
    environment.globals.update(names=names, macros=environment.get_template("macros.html").module)
    return environment
