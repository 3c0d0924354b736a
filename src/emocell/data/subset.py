"""Self-contained copies of a few cases, so that a pickled result discloses nothing about the rest of the base.

Results are also pickled in forked processes, so nothing here may use Polars' thread pool.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from emocell.arrays import Array, IntArray
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.data.schema import Feature, NumericDistribution, Schema


def extract_cases(cases: Cases, rows: IntArray, column_names: Collection[str]) -> tuple[Cases, IntArray]:
    """Copy the ids and `column_names` of `rows`, and return the copy with the position of each of `rows` in it.

    The copy can be decoded and displayed, but not searched or fitted: it has no ratings, no statistics of its features,
    and only the levels that occur in it.
    """
    subset, subset_rows, _ = extract_cases_and_designs(cases, rows, column_names, EncodedFeatures(cases.schema, {}, 0))
    return subset, subset_rows


def extract_cases_and_designs(
    cases: Cases, rows: IntArray, column_names: Collection[str], designs: EncodedFeatures
) -> tuple[Cases, IntArray, EncodedFeatures]:
    """Return the result of `extract_cases`, and `designs` recoded to the schema of the copy.

    The schema of `designs` must be that of `cases`, possibly with more levels.
    """
    schema = designs.schema
    names = tuple(name for name in schema.columns if name in column_names)
    unique_rows, subset_rows = np.unique(rows, return_inverse=True)
    series_by_name = {
        series.name: _copy_series(series) for series in cases.select_encoded(unique_rows, (*schema.id_columns, *names))
    }
    design_arrays = dict(designs.arrays)

    columns = {}
    for name in names:
        column = schema.columns[name]
        if not column.has_levels:
            columns[name] = replace(column)
            continue
        case_codes = series_by_name[name].to_numpy()
        is_used = np.zeros(len(column.levels) + 1, bool)
        is_used[case_codes] = True
        if name in design_arrays:
            is_used[design_arrays[name]] = True
        is_used[0] = False
        if not is_used.any() and name in schema.labels:
            # A column without levels would decode to the Null dtype.
            columns[name] = replace(column, kind="text", levels=())
            dtype = pl.Series(column.levels, strict=False).dtype
            series_by_name[name] = pl.Series(name, [None] * len(unique_rows), dtype)
            continue
        new_codes: Array = np.cumsum(is_used, dtype=np.uint32)
        columns[name] = replace(column, levels=tuple(column.levels[code - 1] for code in np.flatnonzero(is_used)))
        series_by_name[name] = pl.Series(name, new_codes[case_codes].astype(case_codes.dtype))
        if name in design_arrays:
            design_arrays[name] = new_codes[design_arrays[name]]

    # One unnamed tag stands for all those of a column.
    features = {
        feature.column: replace(strip_feature_statistics(feature), tag=None if feature.tag is None else "")
        for feature in schema.features
        if feature.column in columns
    }
    group = schema.group if schema.group in series_by_name else None
    subset_schema = Schema(columns, tuple(features.values()), schema.id_columns, schema.has_serial_ids, group)
    return (
        Cases(subset_schema, pl.DataFrame(list(series_by_name.values()))),
        subset_rows.reshape(rows.shape),
        replace(designs, schema=subset_schema, arrays=design_arrays),
    )


def strip_feature_statistics(feature: Feature) -> Feature:
    """Return `feature` without counts and observed numbers. A 0/1 feature stays one, since it prints as no or yes."""
    if feature.distribution is None:
        return Feature(feature.column, feature.tag)
    is_binary = np.array_equal(feature.distribution.lows, [0, 1])
    distribution = NumericDistribution.from_values(np.arange(2.0 if is_binary else 1.0))
    return Feature(feature.column, distribution=distribution, component=feature.component)


def _copy_series(series: pl.Series) -> pl.Series:
    """Copy the values of a string series, which otherwise refers to the buffers of the column it was gathered from."""
    return series if series.dtype.is_numeric() else pl.Series(series.name, series.to_list(), series.dtype)
