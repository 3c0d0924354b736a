"""Recognition of the frames that `read_survey` returns, whose values must not be screened a second time."""

from collections.abc import Sequence

import polars as pl

from emocell.io.parsing import is_text
from emocell.io.raw_table import RawTable
from emocell.io.survey import screening
from emocell.io.survey.column_names import RESPONDENT_COLUMN, RESPONDENT_COLUMNS, WEIGHT_COLUMN
from emocell.io.survey.layout import SurveyLayout
from emocell.io.survey.options import SurveyOptions
from emocell.io.survey.product_location import ProductLocator
from emocell.io.survey.wide_format import CatalogIds

_SCREENED_TEXT_DTYPE = pl.Categorical(pl.Categories("screened", "emocell"))
_MAX_SCREENED_INTEGER = 2**53  # Other UInt64 keys are hashes, which exceed it.


def is_marked(frame: pl.DataFrame) -> bool:
    """Return whether a key of `frame` has a dtype that `mark_if_ambiguous` assigns."""
    return any(
        column.dtype == _SCREENED_TEXT_DTYPE
        or (
            column.dtype == pl.UInt64
            and column.name in (RESPONDENT_COLUMN, "id")
            and (column < _MAX_SCREENED_INTEGER).all()
        )
        for column in frame
    )


def mark_if_ambiguous(survey: pl.DataFrame, key_columns: Sequence[str]) -> pl.DataFrame:
    """If the typed `survey` looks unscreened, as a 99 within `limits` does, record in a key's dtype that it is not.

    Other surveys keep their plain dtypes, which are easier to join. The respondent is the key that is joined least.
    """
    key_names = (*RESPONDENT_COLUMNS, *key_columns)
    scales = {column.name: column for column in survey if column.dtype == pl.Float64 and column.name not in key_names}
    is_ambiguous = (
        any(screening.find_missing_codes(scales, None, {}).values())
        or screening.find_checkbox_scales(survey, list(scales))
        or screening.find_non_rating_columns(survey, key_columns, list(scales), is_typed=True)
    )
    if not is_ambiguous:
        return survey
    for key in (survey[name] for name in key_names if name != WEIGHT_COLUMN and name in survey.columns):
        if is_text(key):
            return survey.with_columns(key.cast(pl.String).cast(_SCREENED_TEXT_DTYPE))
        if key.dtype.is_integer() and key.is_between(0, _MAX_SCREENED_INTEGER, closed="left").all():
            return survey.with_columns(key.cast(pl.UInt64))
    return survey


def detect_typed_layout(
    table: RawTable, options: SurveyOptions, key_columns: Sequence[str], catalog_ids: CatalogIds
) -> SurveyLayout | None:
    """Return the layout of `table` if it has the form that `read_survey` returns, and otherwise None.

    That form is a frame or a Parquet file with the product keys, optionally `RESPONDENT_COLUMNS` and segments, and
    otherwise only Float64 columns without NaN. It is preserved by row selection, copying and serialization.
    """
    frame = table.frame
    product_columns = list(key_columns) if len(key_columns) > 1 else ["id"]
    has_declared_dtypes = table.line_numbers is None and table.separator is None
    if not has_declared_dtypes or not {*product_columns, *options.segments} <= set(frame.columns):
        return None
    if options.respondent not in (None, RESPONDENT_COLUMN):
        return None
    key_names = [name for name in frame.columns if name in (*product_columns, *RESPONDENT_COLUMNS, *options.segments)]
    has_mark = is_marked(frame)
    other_segments = [column.name for column in frame if has_mark and is_text(column) and column.name not in key_names]
    scales = [column for column in frame if column.name not in (*key_names, *other_segments)]
    if not scales or not all(
        column.dtype == pl.Float64 and (has_mark or not column.is_nan().any()) for column in scales
    ):
        return None
    if catalog_ids and product_columns == ["id"] and RESPONDENT_COLUMN not in key_names and not has_mark:
        # "id" may instead number the responses of a wide survey, whose headers name the products.
        locator = ProductLocator(table, frame.columns, key_columns, catalog_ids, None, "rating")
        if locator.find_named_column() is None and locator.find_wide_columns():
            return None
    keys = pl.DataFrame([frame[name] for name in key_names])
    return SurveyLayout(keys, {column.name: column.name for column in scales}, unused_columns=other_segments)
