"""Conversion of the schema, the options and the fit to and from JSON.

Deserialisation validates every shape and range, because the kernels do not check bounds.
"""

import base64
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress, groupby
from types import NoneType
from typing import Any

import numpy as np

from emocell.arrays import MAX_MAGNITUDE, FloatArray
from emocell.cycle.state import BuildOptions, Fit, StoredMeasure
from emocell.data.cases import MAX_CASES, Cases
from emocell.data.colors import COLOR_COMPONENTS, normalize_color
from emocell.data.columns import Column
from emocell.data.rater_offsets import RaterCorrection
from emocell.data.ratings import Ratings
from emocell.data.schema import KINDS, ColumnOptions, Feature, NumericDistribution, Schema
from emocell.data.terms import TERM_KINDS
from emocell.data.vectors import MAX_DIMENSION
from emocell.emotion.level_points import FeatureEffect, LevelPoints
from emocell.errors import format_list, format_value
from emocell.io.survey.options import SurveyOptions
from emocell.kriging.model import MAX_EXACT_CASES, Hyperparameters, KrigingModel
from emocell.similarity.column_measures import ColumnMeasure, PointMeasure, SetMeasure
from emocell.similarity.measures import Measures
from emocell.store.database import check_integrity

type JsonObject = dict[str, Any]

_TAG_CODE_COUNT = 3  # Missing, absent and present.
_MAX_WEIGHT = 1e101
_MAX_DENSITY_FACTOR = 1e100


def read_integer(payload: JsonObject, key: str, max_value: float = np.inf) -> int:
    """Return `payload[key]`, which must be an integer from 0 to `max_value`."""
    value = payload[key]
    check_integrity(
        type(value) is int and 0 <= value <= max_value,
        f'"{key}" is {reprlib.repr(value)}; expected an integer from 0 to {max_value}',
    )
    return int(value)


def read_names(payload: JsonObject, key: str) -> tuple[str, ...]:
    """Return `payload[key]`, which must be a list of distinct strings."""
    names = payload[key]
    check_integrity(_are_distinct_strings(names), f'"{key}" is {reprlib.repr(names)}; expected distinct strings')
    return tuple(names)


def _are_distinct_strings(names: object) -> bool:
    return isinstance(names, list) and all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _read_float(payload: JsonObject, key: str, max_value: float = 1e300) -> float:
    value = payload[key]
    check_integrity(
        type(value) in (int, float) and 0 <= value <= max_value,
        f'"{key}" is {reprlib.repr(value)}; expected a number from 0 to {max_value}',
    )
    return float(value)


def _serialize_array(array: FloatArray | None) -> JsonObject | None:
    if array is None:
        return None
    return {"shape": list(array.shape), "float64": base64.b64encode(np.asarray(array, "<f8").tobytes()).decode()}


def _read_array(
    payload: JsonObject, key: str, shape: tuple[int | None, ...], *, min_value: float = -np.inf, allow_nan: bool = False
) -> FloatArray:
    """Return `payload[key]` as an array of finite numbers. None in `shape` matches any positive length."""
    data = base64.b64decode(payload[key]["float64"], validate=True)
    array = np.frombuffer(data, "<f8").astype(float).reshape(payload[key]["shape"])
    has_expected_shape = array.ndim == len(shape) and all(
        length > 0 if expected is None else length == expected
        for length, expected in zip(array.shape, shape, strict=True)
    )
    check_integrity(has_expected_shape, f'array "{key}" has the shape {array.shape}; expected {shape}')
    is_valid = (np.isfinite(array) & (array >= min_value)) | (allow_nan & np.isnan(array))
    check_integrity(is_valid.all(), f'array "{key}" has a value that is not finite or is below {min_value}')
    return array


def serialize_levels(schema: Schema) -> JsonObject:
    """Serialise the levels separately from the fitted schema, because a retain can add to them."""
    return {name: list(column.levels) for name, column in schema.columns.items()}


def extend_levels(schema: Schema, levels: JsonObject) -> Schema:
    """Return `schema` with the serialised `levels`, which must start with its own."""
    extended_columns = []
    for name, column in schema.columns.items():
        check_integrity(
            tuple(levels[name][: len(column.levels)]) == column.levels,
            f"the levels of column {format_value(name)} do not start with its fitted levels",
        )
        if len(levels[name]) > len(column.levels):
            extended_columns.append(_check_column(replace(column, levels=tuple(levels[name]))))
    return schema.with_columns(extended_columns)


def serialize_schema(schema: Schema) -> JsonObject:
    return {
        "ids": list(schema.id_columns),
        "serial": schema.has_serial_ids,
        "group": schema.group,
        "columns": [
            {"name": column.name, "kind": column.kind, "dated": column.is_date, "levels": len(column.levels)}
            | ({"dimension": column.dimension} if column.dimension else {})
            for column in schema.columns.values()
        ],
        "features": [
            {
                "column": feature.column,
                "tag": feature.tag,
                "counts": _serialize_array(feature.counts),
                "spread": feature.distribution and _serialize_distribution(feature.distribution),
            }
            | ({"component": feature.component, "axis": _serialize_array(feature.axis)} if feature.component else {})
            for feature in schema.features
        ],
    }


def deserialize_schema(payload: JsonObject, levels: JsonObject) -> Schema:
    """Return the fitted schema. Its levels are a prefix of the serialised `levels`."""
    id_columns = read_names(payload, "ids")
    has_serial_ids = bool(payload["serial"])
    check_integrity(
        len(id_columns) == 1 or (id_columns and not has_serial_ids),
        f'the schema has {len(id_columns)} id columns with "serial" {has_serial_ids}',
    )
    column_names = [*id_columns, *(entry["name"] for entry in payload["columns"])]
    check_integrity(_are_distinct_strings(column_names), "the column names are not distinct strings")
    group = payload["group"]
    check_integrity(group is None or group in column_names, f"the group {reprlib.repr(group)} is not a column")

    columns = {}
    for entry in payload["columns"]:
        name = entry["name"]
        level_count = read_integer(entry, "levels", max_value=len(levels[name]))
        dimension = read_integer(entry, "dimension", MAX_DIMENSION) if entry["kind"] == "vector" else 0
        columns[name] = _check_column(
            Column(name, entry["kind"], tuple(levels[name][:level_count]), bool(entry["dated"]), dimension=dimension)
        )

    features = tuple(_deserialize_feature(entry, columns[entry["column"]]) for entry in payload["features"])
    check_integrity(
        len({(feature.column, feature.name) for feature in features}) == len(features) > 0,
        "the features are empty or contain duplicates",
    )
    check_integrity(
        _are_distinct_strings([name for name, _ in groupby(feature.column for feature in features)]),
        "the features of one column are not consecutive",
    )
    return Schema(columns, features, id_columns, has_serial_ids, group)


def _check_column(column: Column) -> Column:
    subject = f"column {format_value(column.name)} of kind {reprlib.repr(column.kind)}"
    check_integrity(column.kind in KINDS, f"{subject} has none of the kinds {format_list(KINDS)}")
    check_integrity(column.has_levels or not column.levels, f"{subject} has levels")
    check_integrity(column.kind != "vector" or column.dimension, f"{subject} has the dimension 0")
    check_integrity(column.kind != "color" or all(map(normalize_color, column.levels)), f"{subject} has a non-colour")
    check_integrity(column.kind == "number" or not column.is_date, f"{subject} is marked as dates")
    check_integrity(
        all(isinstance(level, str | int | float) for level in column.levels)
        and all(column.get_code(level) == code for code, level in enumerate(column.levels, 1)),
        f"{subject} has duplicate or non-scalar levels",
    )
    return column


def _deserialize_feature(payload: JsonObject, column: Column) -> Feature:
    subject = f"feature column {format_value(column.name)} of kind {format_value(column.kind)}"
    tag = payload["tag"]
    expected_type = str if column.kind in TERM_KINDS else NoneType
    check_integrity(
        isinstance(tag, expected_type), f"{subject} has the tag {reprlib.repr(tag)}; expected {expected_type.__name__}"
    )
    if column.kind == "number":
        return Feature(column.name, distribution=_deserialize_distribution(payload["spread"]))
    if column.kind in ("color", "vector"):
        component = payload["component"]
        axis = _read_array(payload, "axis", (column.dimension,)) if column.kind == "vector" else None
        is_valid = component in COLOR_COMPONENTS if axis is None else np.abs(axis).max() < 2
        check_integrity(is_valid and isinstance(component, str), f"{subject} has an invalid component")
        return Feature(column.name, None, _deserialize_distribution(payload["spread"]), None, component, axis)
    if column.kind in TERM_KINDS:
        return Feature(column.name, tag, counts=_read_array(payload, "counts", (_TAG_CODE_COUNT,), min_value=0))
    counts = _read_array(payload, "counts", (None,), min_value=0)
    check_integrity(
        1 < len(counts) <= len(column.levels) + 1, f"{subject} has {len(counts)} counts for {len(column.levels)} levels"
    )
    return Feature(column.name, counts=counts)


def _serialize_distribution(distribution: NumericDistribution) -> JsonObject:
    return {
        "lows": _serialize_array(distribution.lows),
        "highs": _serialize_array(distribution.highs),
        "means": _serialize_array(distribution.means),
        "counts": _serialize_array(distribution.counts),
        "sd": distribution.sd,
    }


def _deserialize_distribution(payload: JsonObject) -> NumericDistribution:
    lows = _read_array(payload, "lows", (None,))
    highs = _read_array(payload, "highs", lows.shape)
    check_integrity(
        (lows <= highs).all() and (highs[:-1] < lows[1:]).all(), 'the bins in "lows" and "highs" are not increasing'
    )
    means = _read_array(payload, "means", lows.shape)
    counts = _read_array(payload, "counts", lows.shape, min_value=np.finfo(float).tiny)
    return NumericDistribution(lows, highs, means, counts, _read_float(payload, "sd"))


def serialize_options(options: BuildOptions) -> JsonObject:
    """Serialise `options`, except for `seed` and `survey_options`, which other documents hold."""
    column_options = options.column_options
    return {
        "features": column_options.features,
        "labels": column_options.labels,
        "kinds": dict(column_options.kinds),
        "group": column_options.group,
        "axes": options.axes,
        "rated_in_catalog": options.rated_in_catalog,
        "measures": {name: _serialize_measure(measure) for name, measure in options.measures.items()},
        "weights": options.weights,
        "rater_effects": options.rater_effects,
    }


def deserialize_options(payload: JsonObject, schema: Schema, survey_options: SurveyOptions, seed: int) -> BuildOptions:
    """Return the options. The values of the measures and weights are validated when a refit uses them."""
    column_names = [*schema.id_columns, *schema.columns]
    axes = None if payload["axes"] is None else read_names(payload, "axes")
    rated_in_catalog = bool(payload["rated_in_catalog"])
    check_integrity(
        not rated_in_catalog or (axes and set(axes) <= set(column_names)),
        f'"rated_in_catalog" is true, but the axes {reprlib.repr(axes)} are not columns',
    )
    rater_effects = payload.get("rater_effects")
    check_integrity(isinstance(rater_effects, bool | NoneType), f'"rater_effects" is {reprlib.repr(rater_effects)}')
    return BuildOptions(
        column_options=ColumnOptions.from_arguments(
            column_names, payload["features"], payload["labels"], payload["kinds"], payload["group"]
        ),
        survey_options=survey_options,
        axes=axes,
        rated_in_catalog=rated_in_catalog,
        measures={name: _deserialize_measure(entry) for name, entry in payload["measures"].items()},
        weights=payload["weights"],
        rater_effects=rater_effects,
        seed=seed,
    )


def _serialize_measure(measure: StoredMeasure) -> JsonObject:
    if isinstance(measure, Mapping):
        return {"pairs": [[*pair, similarity] for pair, similarity in measure.items()]}
    return {"order": measure}


def _deserialize_measure(payload: JsonObject) -> StoredMeasure:
    if "order" in payload:
        return list(payload["order"])
    return {(query_level, case_level): similarity for query_level, case_level, similarity in payload["pairs"]}


def serialize_rater_correction(correction: RaterCorrection | None) -> JsonObject | None:
    if correction is None:
        return None
    return {name: _serialize_array(array) for name, array in correction._asdict().items()}


def deserialize_rater_correction(
    payload: JsonObject | None, ratings: Ratings, case_count: int
) -> RaterCorrection | None:
    if payload is None:
        return None
    return RaterCorrection(
        _read_array(payload, "mean_shifts", (case_count, len(ratings.axes))),
        _read_array(payload, "noise_variance", (len(ratings.axes),), min_value=0),
    )


def serialize_fit(fit: Fit, seed: int) -> JsonObject:
    measures = fit.measures
    return {
        "seed": seed,
        "kriging": fit.kriging and _serialize_kriging(fit.kriging),
        "model": fit.model and _serialize_level_points(fit.model),
        "points": None if fit.points is fit.model else fit.points and _serialize_level_points(fit.points),
        "compared_by_points": measures.level_points is not None,
        "tables": {name: _serialize_array(table) for name, table in measures.custom_tables.items()},
        "weights": _serialize_array(measures.weights),
        "densities": measures.densities and [_serialize_effect(density) for density in measures.densities],
        "columns": {name: _serialize_column_measure(measure) for name, measure in measures.column_measures.items()},
    }


def deserialize_fit(payload: JsonObject, schema: Schema, rated_cases: Cases | None) -> Fit:
    model = None if payload["model"] is None else _deserialize_level_points(payload["model"], schema)
    points = model if payload["points"] is None else _deserialize_level_points(payload["points"], schema)
    model_axes = None if model is None else model.axes
    rated_axes = None if rated_cases is None or rated_cases.ratings is None else rated_cases.ratings.axes
    check_integrity(model_axes == rated_axes, f"the model has the axes {model_axes}; its answers have {rated_axes}")
    measures = _deserialize_measures(payload, schema, points)

    kriging = None
    if rated_cases is not None and model is not None:
        kriging = _deserialize_kriging(payload["kriging"], rated_cases, measures, model, read_integer(payload, "seed"))
    return Fit(model=model, points=points, measures=measures, rated_cases=rated_cases, kriging=kriging)


def _deserialize_measures(payload: JsonObject, schema: Schema, points: LevelPoints | None) -> Measures:
    uses_points = payload["compared_by_points"]
    check_integrity(points is not None or not uses_points, '"compared_by_points" is true, but there are no points')

    custom_tables = {}
    for name in payload["tables"]:
        column = schema.columns[name]
        code_count = len(column.levels) + 1
        custom_tables[name] = _read_array(payload["tables"], name, (code_count, code_count), min_value=0)
        check_integrity(
            column.kind == "category" and custom_tables[name].max() <= 1,
            f"the measure of {format_value(name)} exceeds 1, or the column is not a category",
        )

    weights = _read_array(payload, "weights", (len(schema.features),), min_value=0)
    check_integrity(0 < weights.max() < _MAX_WEIGHT, f"the largest feature weight is {weights.max()}")

    densities = None if payload["densities"] is None else _deserialize_effects(payload["densities"], schema, 1)
    for density in densities or ():
        factors = density.points + density.offset
        check_integrity(
            0 <= factors.min() <= factors.max() < _MAX_DENSITY_FACTOR,
            f"the density factors run from {factors.min()} to {factors.max()}",
        )
    # A file without "columns" compares its tags one by one.
    column_measures = {
        name: _deserialize_column_measure(entry, schema.feature_columns[name])
        for name, entry in payload.get("columns", {}).items()
    }
    return Measures(schema, points if uses_points else None, custom_tables, weights, densities, column_measures)


def _serialize_column_measure(measure: ColumnMeasure) -> JsonObject:
    if isinstance(measure, PointMeasure):
        center = _serialize_array(measure.center)
        return {"center": center, "scale": measure.scale, "effective_dimension": measure.effective_dimension}
    return {
        "cases": measure.case_count,
        "terms": base64.b64encode(np.asarray(measure.term_ids, "<i8").tobytes()).decode(),
        "frequencies": _serialize_array(measure.frequencies),
        "mean_weights": _serialize_array(measure.mean_weights),
    }


def _deserialize_column_measure(payload: JsonObject, column: Column) -> ColumnMeasure:
    subject = f"the measure of {format_value(column.name)}"
    if column.kind in ("color", "vector"):
        scale = _read_float(payload, "scale")
        dimension = _read_float(payload, "effective_dimension", 2 * MAX_DIMENSION)
        check_integrity(scale >= 1e-30 and dimension >= 1, f"{subject} has the scale {scale} in {dimension} dimensions")
        return PointMeasure(_read_array(payload, "center", (column.dimension or 3,)), scale, dimension)
    case_count = read_integer(payload, "cases", MAX_CASES)
    term_ids = np.frombuffer(base64.b64decode(payload["terms"], validate=True), "<i8")
    frequencies = _read_array(payload, "frequencies", (len(term_ids),), min_value=0)
    mean_weights = _read_array(payload, "mean_weights", (len(term_ids),), min_value=0)
    check_integrity(
        column.kind in TERM_KINDS and (term_ids[:-1] < term_ids[1:]).all() and 0 < frequencies.max() <= case_count,
        f"{subject} has unsorted terms or invalid frequencies, or the column has no terms",
    )
    return SetMeasure(column.kind, case_count, term_ids, frequencies, mean_weights)


def _serialize_kriging(kriging: KrigingModel) -> JsonObject:
    is_exact, nonlinear_weight, decay_rate = kriging.select_hyperparameters()
    inflation = _serialize_array(kriging.variance_inflation)
    limits = (
        None if kriging.limits is None else _serialize_array(np.where(np.isinf(kriging.limits), np.nan, kriging.limits))
    )
    return {"joint": is_exact, "h": nonlinear_weight, "t": decay_rate, "inflation": inflation, "limits": limits}


def _deserialize_kriging(
    payload: JsonObject, rated_cases: Cases, measures: Measures, model: LevelPoints, seed: int
) -> KrigingModel:
    is_exact = payload["joint"]
    check_integrity(
        is_exact is False or (is_exact is True and len(rated_cases) <= MAX_EXACT_CASES),
        f'"joint" is {reprlib.repr(is_exact)} for {len(rated_cases)} rated cases',
    )
    nonlinear_weight = _read_float(payload, "h", max_value=0.99)
    decay_rate = _read_float(payload, "t", max_value=100)
    inflation = None
    if payload.get("inflation") is not None:
        inflation = _read_array(payload, "inflation", (len(model.axes),), min_value=1)
    limits = None
    if payload.get("limits") is not None:
        limits = _read_array(payload, "limits", (len(model.axes), 2), allow_nan=True)
        limits = np.where(np.isnan(limits), [-np.inf, np.inf], limits)
        check_integrity((limits[:, 0] <= limits[:, 1]).all(), 'a lower limit in "limits" exceeds the upper one')
    hyperparameters = Hyperparameters(is_exact, nonlinear_weight, decay_rate)
    return KrigingModel(rated_cases, measures, model, seed, limits, hyperparameters, inflation)


def _serialize_level_points(points: LevelPoints) -> JsonObject:
    return {
        "axes": points.axes,
        "curves": [_serialize_effect(effect) for effect in points.effects],
        "stretch": _serialize_array(points.axis_scale),
        "average": _serialize_array(points.intercept),
        "explained": _serialize_array(points.explained),
        "logarithmic": list(compress(points.axes, points.is_logarithmic)),
    }


def _deserialize_level_points(payload: JsonObject, schema: Schema) -> LevelPoints:
    axes = read_names(payload, "axes")
    check_integrity(axes, "the level points have no axes")
    shape = (len(axes),)
    logarithmic_axes = read_names(payload, "logarithmic") if "logarithmic" in payload else ()
    return LevelPoints(
        schema=schema,
        axes=axes,
        effects=_deserialize_effects(payload["curves"], schema, len(axes)),
        axis_scale=_read_array(payload, "stretch", shape, min_value=0),
        intercept=_read_array(payload, "average", shape, allow_nan=True),
        explained=None if payload["explained"] is None else _read_array(payload, "explained", shape, allow_nan=True),
        is_logarithmic=np.array([axis in logarithmic_axes for axis in axes]),
    )


def _serialize_effect(effect: FeatureEffect) -> JsonObject:
    return {
        "knots": _serialize_array(effect.knots),
        "points": _serialize_array(effect.points),
        "centre": _serialize_array(effect.offset),
    }


def _deserialize_effects(payloads: list[JsonObject], schema: Schema, axis_count: int) -> tuple[FeatureEffect, ...]:
    check_integrity(
        len(payloads) == len(schema.features), f"there are {len(payloads)} curves for {len(schema.features)} features"
    )
    effects = []
    for feature, payload in zip(schema.features, payloads, strict=True):
        points = _read_array(payload, "points", (None, axis_count))
        knots = None if feature.distribution is None else _read_array(payload, "knots", (len(points),))
        check_integrity(
            knots is None or (np.diff(knots) > 0).all(), f"the knots of {format_value(feature.name)} are not increasing"
        )
        effects.append(FeatureEffect(knots, points, _read_array(payload, "centre", (axis_count,), allow_nan=True)))
    return tuple(effects)


def deserialize_rated_levels(payload: list[Any], schema: Schema) -> tuple[tuple[int, float], ...]:
    """Return the `(feature index, code or number)` of each level that has feature ratings."""
    levels = []
    for feature_index, value in payload:
        check_integrity(
            type(feature_index) is int and 0 <= feature_index < len(schema.features),
            f"a rated level has the feature index {reprlib.repr(feature_index)}",
        )
        feature = schema.features[feature_index]
        if feature.distribution is not None:
            is_valid = abs(value) <= MAX_MAGNITUDE
        elif feature.tag is not None:
            is_valid = value == _TAG_CODE_COUNT - 1
        else:
            is_valid = value == int(value) and 1 <= value <= len(schema.columns[feature.column].levels)
        check_integrity(is_valid, f"feature {format_value(feature.name)} has no level {reprlib.repr(value)} to rate")
        levels.append((feature_index, float(value)))
    return tuple(levels)
