"""The entry points that read a survey file or frame into a typed frame of ratings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import polars as pl

from emocell.errors import InputError
from emocell.fork_proxy import fork_safe
from emocell.io.catalog import Table
from emocell.io.dataframes import to_polars
from emocell.io.files import read_raw_tables
from emocell.io.raw_table import RawTable
from emocell.io.survey import long_format
from emocell.io.survey.column_names import find_name
from emocell.io.survey.converter import Provenance, Survey, SurveyConverter
from emocell.io.survey.layout import detect_layout
from emocell.io.survey.linguistic_scale import LinguisticScaleLike
from emocell.io.survey.options import ScaleEncoding, SurveyEncoding, SurveyOptions
from emocell.io.survey.screening import RatingSummary
from emocell.io.survey.spss import is_spss_path, read_spss
from emocell.io.survey.typed_survey import detect_typed_layout, is_marked, mark_if_ambiguous
from emocell.io.survey.wide_format import CatalogIds
from emocell.validation import as_list


@dataclass(frozen=True)
class SurveySource:
    """An unread survey with options of its own. It is accepted wherever a table of ratings is."""

    table: Table | Sequence[str | PathLike[str]]
    options: SurveyOptions


type SurveyLike = Table | Sequence[str | PathLike[str]] | SurveySource


@fork_safe
def read_survey(
    path: Table | Sequence[str | PathLike[str]],
    *,
    product: str | Sequence[str] | None = None,
    respondent: str | None = None,
    segments: str | Sequence[str] = (),
    scales: str | Sequence[str] | Mapping[str, str] | None = None,
    answers: LinguisticScaleLike | Mapping[str, LinguisticScaleLike] | None = None,
    missing: float | str | Iterable[float | str] = (),
    limits: tuple[float, float] | None = None,
    reverse: str | Sequence[str] = (),
    blank: float | None = None,
    products: Iterable[object] | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_broken: bool = False,
) -> pl.DataFrame:
    """Read product ratings into a frame with one row per respondent and product.

    The survey may be in long or wide format, a table of means, or an export from Qualtrics, LimeSurvey,
    SurveyMonkey, SoSci Survey, Google Forms or Microsoft Forms.

    Parameters
    ----------
    path : path, list of paths, or frame
        Any input of `read_catalog`, an SPSS .sav file, or a directory or list of files with one file per product or
        respondent.
    product : str or list of str, optional
        The column of product ids. By default it is detected. Several columns form a composite id and keep their names.
    respondent : str, optional
        The column of respondent ids. By default it is detected.
    segments : str or list of str, optional
        The columns that describe respondents and are kept, such as gender. Any other such column is dropped.
    scales : str, list of str, or mapping of str to str, optional
        The scales to keep, or a mapping from each of them to its new name, which the other options then use.
        If there is one column per product, the name to give the single scale.
    answers : LinguisticScale, list of str, or mapping, optional
        The text answers from lowest to highest, a mapping from answer to value, or a mapping from scale name to either.
        Standard English answers are recognized by default.
    missing : list of float or str, optional
        The codes for "not answered". Conventional codes far off the scale, such as -9, are detected by default.
    limits : (float, float), optional
        The lowest and highest valid rating. No value between them is inferred to be a missing-value code.
    reverse : str or list of str, optional
        The scales to reverse-score, so that 1 to 7 becomes 7 to 1.
    blank : float, optional
        The rating that an empty cell stands for, such as 0 for "absent". By default it is missing. A declined
        answer or a missing-value code is always missing.
    products : list, optional
        The catalog's ids, used to split headers such as `warm_A12` into a scale and a product.
    sheet, encoding, separator, decimal, skip_broken
        As in `read_catalog`.

    Returns
    -------
    polars.DataFrame
        The columns `respondent` (if known), `id`, `respondent_weight` (if present), one String column per segment,
        and one Float64 column per scale, with null for a missing rating.

    Raises
    ------
    InputError
        If an option is invalid, the layout is not recognized, or a cell is not a valid rating.

    Warns
    -----
    InputWarning
        For each row, column or value that is dropped or reinterpreted.

    Examples
    --------
    >>> wide = {"respondent": ["ann"], "A[warm]": [6], "A[bold]": [2], "B[warm]": [3], "B[bold]": [0]}
    >>> survey = read_survey(wide, missing=[0])
    >>> survey.columns, survey.rows()
    (['respondent', 'id', 'warm', 'bold'], [('ann', 'A', 6.0, 2.0), ('ann', 'B', 3.0, None)])
    """
    options = SurveyOptions.from_keywords(
        {
            "product": product,
            "respondent": respondent,
            "segments": segments,
            "scales": scales,
            "answers": answers,
            "missing": missing,
            "limits": limits,
            "reverse": reverse,
            "blank": blank,
            "sheet": sheet,
            "encoding": encoding,
            "separator": separator,
            "decimal": decimal,
            "skip_broken": skip_broken,
        }
    )
    catalog_ids = CatalogIds(None if products is None else to_polars({"id": products}).to_series())
    table = _read_responses(path, options, (), catalog_ids)
    layout = detect_layout(table, options, (), catalog_ids, SurveyEncoding())
    survey = SurveyConverter(table, layout, options, SurveyEncoding()).convert(catalog_ids, {}).frame
    if not options.to_keywords():  # Without options, screening it again would find nothing.
        return survey
    return mark_if_ambiguous(survey, options.product if len(set(options.product)) > 1 else ["id"])


def load_survey(
    source: SurveyLike,
    options: SurveyOptions | None = None,
    *,
    key_columns: Sequence[str] = (),
    catalog_ids: pl.Series | None = None,
    scales: str | Iterable[str] | None = None,
    encoding: SurveyEncoding | None = None,
    prior: Mapping[str, RatingSummary] | None = None,
) -> Survey:
    """Read the ratings that are passed to a base or to another analysis.

    Unlike `read_survey`, it never alters a table that is already typed (see `detect_typed_layout`) by inference: where
    it would drop a column or replace a value, it raises instead, unless `mark_if_ambiguous` has marked the table.
    Options and `encoding` apply to any table.

    Parameters
    ----------
    source : table or SurveySource
        The survey. The non-default options of a `SurveySource` override `options`.
    options : SurveyOptions, optional
        The user's options. If `encoding` has scales, they may name columns that this batch does not have.
    key_columns : list of str
        The names of the catalog's id columns.
    catalog_ids : polars.Series, optional
        The catalog's ids, if they are a single column.
    scales : str or list of str, optional
        Overrides `options.scales`.
    encoding : SurveyEncoding, optional
        The encoding of the earlier batches. Its scales are decoded as before, and are not screened again.
    prior : mapping of str to RatingSummary, optional
        The stored ratings of each scale, which show its range better than a small batch does. A scale that
        `encoding` lacks, as in a file of format 1, counts as having had numeric answers.
    """
    options = options or SurveyOptions()
    prior = prior or {}
    encoding = encoding or SurveyEncoding()
    encoding = replace(encoding, scales={**dict.fromkeys(prior, ScaleEncoding()), **encoding.scales})
    if scale_names := tuple(map(str, as_list(scales))):
        options = replace(options, scales=scale_names)
    optional_names = options.list_names() if encoding.scales else set()
    if isinstance(source, SurveySource):
        options = options.override(source.options)
        source = source.table

    ids = CatalogIds(catalog_ids)
    table = _read_responses(source, options, key_columns, ids)
    options = _drop_absent_columns(options, optional_names, table.frame.columns)
    provenance = Provenance.SCREENED if is_marked(table.frame) else Provenance.TYPED
    may_be_output = provenance is Provenance.SCREENED or isinstance(
        source, pl.DataFrame | pl.LazyFrame | str | PathLike
    )
    has_output_keys = options.product in ((), ("id",)) or (
        len(key_columns) > 1 and {*options.product} == {*key_columns}
    )
    layout = None
    if may_be_output and has_output_keys:
        layout = detect_typed_layout(table, options, key_columns, CatalogIds(None) if options.product else ids)
    if layout is None:
        provenance = Provenance.RAW
        layout = detect_layout(table, options, key_columns, ids, encoding)
    return SurveyConverter(table, layout, options, encoding, optional_names, provenance).convert(ids, prior)


def _drop_absent_columns(options: SurveyOptions, optional_names: set[str], columns: list[str]) -> SurveyOptions:
    """Remove from `options` the key columns that are in `optional_names` but not in `columns`."""

    def is_absent(name: str | None) -> bool:
        return name in optional_names and find_name(name, columns) is None

    return replace(
        options,
        product=() if any(map(is_absent, options.product)) else options.product,
        respondent=None if is_absent(options.respondent) else options.respondent,
        segments=tuple(name for name in options.segments if not is_absent(name)),
    )


def _read_responses(
    source: Table | Sequence[str | PathLike[str]],
    options: SurveyOptions,
    key_columns: Sequence[str],
    catalog_ids: CatalogIds,
) -> RawTable:
    if is_spss_path(source):
        table = read_spss(source, options, catalog_ids)
    else:
        table = read_raw_tables(source, options.to_read_options(), [*key_columns, *options.product, *options.segments])
    if table.frame.is_empty():
        raise InputError(f"{table.name} has no answers: there are no rows below its header.")
    return long_format.drop_preview_rows(table)
