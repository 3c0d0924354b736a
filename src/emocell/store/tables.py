"""Conversion and validation of the file's Parquet tables: cases, answers and steps."""

from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import MAX_MAGNITUDE
from emocell.cycle.state import STEP_SCHEMA
from emocell.data.cases import Cases
from emocell.data.columns import Column
from emocell.data.ratings import Ratings
from emocell.data.schema import Schema
from emocell.data.vectors import MAX_COORDINATE
from emocell.errors import format_list, format_value
from emocell.store.database import check_integrity

_CODE_DTYPES = (pl.UInt8, pl.UInt16, pl.UInt32)
_NUMBER_DTYPES = (*_CODE_DTYPES, pl.UInt64, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Float64)
_MAX_EPOCH_DAYS = 1e9


def check_case_table(frame: pl.DataFrame, schema: Schema) -> None:
    """Raise `CorruptFileError` unless `frame` has the columns, dtypes and value ranges of `schema`."""
    expected_names = [*schema.id_columns, *schema.columns]
    check_integrity(
        frame.columns == expected_names,
        f"the cases have the columns {format_list(frame.columns)}; expected {format_list(expected_names)}",
    )
    id_dtypes = (pl.UInt32,) if schema.has_serial_ids else (pl.Int64, pl.String)
    for name in schema.id_columns:
        dtype = frame[name].dtype
        check_integrity(dtype in id_dtypes, f"id column {format_value(name)} has the dtype {dtype}")
    for name, column in schema.columns.items():
        check_integrity(
            _is_valid_encoding(column, frame[name]),
            f"column {format_value(name)} has values that are invalid for the kind {format_value(column.kind)}",
        )


def _is_valid_encoding(column: Column, encoded: Any) -> bool:
    if column.kind == "text":
        return bool(encoded.dtype == pl.String)
    if column.kind == "vector":
        if encoded.dtype != pl.Array(pl.Float32, column.dimension):
            return False
        vectors = encoded.to_numpy()
        is_valid = np.where(np.isnan(vectors[:, :1]), np.isnan(vectors), np.abs(vectors) <= MAX_COORDINATE)
        return bool(is_valid.all())
    if column.kind == "number":
        max_magnitude = _MAX_EPOCH_DAYS if column.is_date else MAX_MAGNITUDE
        return encoded.dtype in _NUMBER_DTYPES and not any(
            abs(bound or 0) > max_magnitude for bound in (encoded.min(), encoded.max())
        )
    return encoded.dtype in _CODE_DTYPES and not encoded.has_nulls() and bool(encoded.max() <= len(column.levels))


def check_ids(ids: pl.DataFrame, next_serial: int | None) -> None:
    """Raise `CorruptFileError` unless `ids` are present, unique and, if they are serial, below `next_serial`."""
    check_integrity(not any(column.has_nulls() for column in ids), "a case has a null id")
    first_column: Any = ids.to_series()
    check_integrity(
        next_serial is None or first_column.max() < next_serial, f"a serial id is not below next_serial={next_serial}"
    )
    # The two sufficient conditions are faster than counting the unique rows.
    if not (first_column.dtype.is_integer() and (first_column[1:] > first_column[:-1]).all()):
        hashes = np.sort(ids.hash_rows().to_numpy())
        check_integrity((hashes[1:] > hashes[:-1]).all() or ids.n_unique() == len(ids), "the cases have duplicate ids")


def serialize_ratings(ratings: Ratings, start_row: int = 0) -> pl.DataFrame:
    """Convert the answers from `start_row` onward to a table. Scales are numbered, so that no name can collide."""
    columns = [pl.Series("row", ratings.rows[start_row:], pl.Int64), pl.Series("weight", ratings.weights[start_row:])]
    if ratings.respondents is not None:
        columns.append(ratings.respondents.slice(start_row).alias("respondent"))
    if ratings.segments is not None:
        columns += [column.slice(start_row).alias(f"segment {index}") for index, column in enumerate(ratings.segments)]
    columns += [pl.Series(f"scale {index}", values) for index, values in enumerate(ratings.values[start_row:].T)]
    return pl.DataFrame(columns)


def deserialize_ratings(
    table: pl.DataFrame, axes: tuple[str, ...], segment_names: tuple[str, ...], target_count: int
) -> Ratings:
    """Convert a table of answers about `target_count` cases or levels to `Ratings`."""
    scale_columns = [f"scale {index}" for index in range(len(axes))]
    expected_dtypes = {"row": pl.Int64, "weight": pl.Float64, **dict.fromkeys(scale_columns, pl.Float64)}
    segments = pl.DataFrame([table[f"segment {index}"].alias(name) for index, name in enumerate(segment_names)])
    check_integrity(all(dtype == pl.String for dtype in segments.dtypes), "a segment column is not text")
    numeric_table = table.drop("respondent", *(f"segment {index}" for index in range(segments.width)), strict=False)
    check_integrity(
        axes and dict(numeric_table.schema) == expected_dtypes,
        f"the answers do not have the columns and dtypes of {len(axes)} scales",
    )
    check_integrity(not any(column.has_nulls() for column in numeric_table), "the answers contain nulls")
    respondents = table.get_column("respondent", default=None)
    check_integrity(respondents is None or respondents.dtype == pl.String, 'column "respondent" is not text')

    rows = table["row"].to_numpy()
    weights = table["weight"].to_numpy()
    values = table[scale_columns].to_numpy(order="c")
    check_integrity(
        0 <= rows.min() <= rows.max() < target_count, f"an answer refers to a row outside 0 to {target_count - 1}"
    )
    check_integrity((np.isfinite(weights) & (weights >= 0)).all(), "an answer has a negative or non-finite weight")
    check_integrity(not np.isinf(values).any(), "an answer is infinite")
    return Ratings(axes, rows, values, weights, respondents, segments=segments if segment_names else None)


def check_step_table(steps: pl.DataFrame, cases: Cases, version: int) -> None:
    """Raise `CorruptFileError` unless `steps` increase to the counts of `cases`, and end with `version`."""
    check_integrity(
        steps.schema == STEP_SCHEMA and not any(column.has_nulls() for column in steps),
        f'table "steps" does not consist of the non-null integer columns {format_list(STEP_SCHEMA)}',
    )
    for name, final_count in (("cases", len(cases)), ("answers", len(cases.ratings or ()))):
        counts = steps[name]
        check_integrity(
            counts[0] >= 0 and counts.is_sorted() and counts[-1] == final_count,
            f'the counts of {name} in table "steps" do not increase to {final_count}',
        )
    check_integrity(steps["stamp"][-1] == version, f"the last step does not have the head's stamp {version}")
