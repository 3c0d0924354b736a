"""Reshaping of a survey to long format: one row per respondent and product, and one column per scale."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.parsing import format_as_text, is_text, map_values, normalize_value, normalize_values, to_numbers
from emocell.io.raw_table import RawTable
from emocell.io.survey import multi_select, pivot
from emocell.io.survey.answers import DECLINED_CELL, is_declined
from emocell.io.survey.blanks import find_empty_cells
from emocell.io.survey.column_names import (
    RESPONDENT_COLUMN,
    RESPONDENT_COLUMNS,
    WEIGHT_COLUMN,
    is_metadata_name,
)
from emocell.io.survey.header_rows import GENERATED_CODE
from emocell.io.survey.layout import SCALE_KEY, SurveyLayout
from emocell.io.survey.linguistic_scale import normalize_answer
from emocell.io.survey.options import SurveyEncoding, SurveyOptions
from emocell.io.survey.wide_format import CatalogIds, split_templated_headers
from emocell.io.type_inference import clean_text_columns, try_cast_to_integers

_MAX_SEARCHED_IDS = 1000
# For a column that marks trial responses: a column that identifies the tool, and the marks.
_PREVIEW_MARKS = [
    ("Status", "Status", ["Survey Preview", "Survey Test", "Spam"]),
    ("Status", "StartDate", ["1", "2", "8", "9", "12", "17"]),
    ("DistributionChannel", "StartDate", ["preview", "test"]),
    ("MODE", "QUESTNNR", ["admin", "debug", "orgtest", "pretest"]),
]


def drop_preview_rows(table: RawTable) -> RawTable:
    """Drop the previews, tests and spam that Qualtrics and SoSci Survey export among the responses."""
    frame = table.frame
    names = {name.lower(): name for name in frame.columns}
    is_preview = pl.repeat(False, frame.height, eager=True)
    for name, tool_name, marks in _PREVIEW_MARKS:
        if name.lower() in names and tool_name.lower() in names:
            cells = normalize_values(frame[names[name.lower()]])
            is_preview |= cells.is_in([mark.lower() for mark in marks]).fill_null(False)
    return table if is_preview.all() else table.drop_rows(is_preview, "as a preview, a test or spam")


def clean_keys(table: RawTable, layout: SurveyLayout, segments: Sequence[str]) -> tuple[RawTable, SurveyLayout]:
    """Convert the key columns to their output dtypes, and drop the rows that have no product or no scale."""
    keys = layout.keys.with_columns(map(try_cast_to_integers, layout.keys))
    keys = clean_text_columns(keys, table.name, set(layout.keys.columns) - {RESPONDENT_COLUMN, *segments})
    if RESPONDENT_COLUMN in keys.columns and is_text(keys[RESPONDENT_COLUMN]):
        respondents = try_cast_to_integers(normalize_values(keys[RESPONDENT_COLUMN]))  # "7" equals "7.0".
        if not is_text(respondents):
            keys = keys.with_columns(respondents)
    keys = keys.with_columns(key.fill_nan(None) if key.dtype.is_float() else try_cast_to_integers(key) for key in keys)
    keys = keys.with_columns(_format_segment(keys[name]) for name in segments)
    if WEIGHT_COLUMN in keys.columns:
        keys = keys.with_columns(to_numbers(keys[WEIGHT_COLUMN]))

    required_names = [name for name in keys.columns if name not in (*RESPONDENT_COLUMNS, *segments)]
    if not required_names:
        return table, replace(layout, keys=keys)
    if required_names == ["id"] and _has_merged_cells(keys["id"]):
        warn_input(f"{table.name}: each product id is forward-filled into the empty cells below it.")
        keys = keys.with_columns(keys["id"].forward_fill())
    has_no_key = _is_all_null([keys[name] for name in required_names])
    if SCALE_KEY in required_names:
        has_no_key |= keys[SCALE_KEY].is_null()
    if has_no_key.all():
        raise InputError(f"{table.name}: no row names the product and the scale that it rates. Fill in the ids.")
    return table.drop_rows(has_no_key, "for having no product or scale"), replace(layout, keys=keys.filter(~has_no_key))


def _format_segment(column: pl.Series) -> pl.Series:
    """Convert `column` to text, so that it is never taken for a scale. 2 and 2.0 both give "2"."""
    values = column.drop_nulls().unique()
    if column.dtype.is_nested():
        return pl.Series(column.name, map(format_as_text, column.to_list()), dtype=pl.String)
    return map_values(column, values, pl.Series(map(format_as_text, values), dtype=pl.String))


def _is_all_null(columns: list[pl.Series]) -> pl.Series:
    return pl.DataFrame(columns).select(pl.all_horizontal(pl.all().is_null())).to_series()


def _has_merged_cells(ids: pl.Series) -> bool:
    """Return whether each id occurs once, followed by nulls, which is how a spreadsheet exports merged cells."""
    has_adjacent_ids = (ids.is_not_null() & ids.shift(-1).is_not_null()).any()
    return (
        ids[0] is not None
        and 1 < ids.count() <= len(ids) / 2
        and not has_adjacent_ids
        and ids.drop_nulls().is_unique().all()
    )


def expand_multi_select(
    table: RawTable, layout: SurveyLayout, options: SurveyOptions, encoding: SurveyEncoding
) -> tuple[RawTable, SurveyLayout, SurveyEncoding]:
    """Replace each multi-select column with one indicator column per choice, and add the choices to `encoding`."""
    scale_by_column = dict(layout.scale_by_column)
    product_by_column = dict(layout.product_by_column)
    choices = dict(encoding.choices)
    indicator_columns = []
    missing_keys = set(map(normalize_answer, options.missing))
    decimal = options.decimal or encoding.decimal_mark
    for question, columns in layout.group_columns(table.frame).items():
        if question not in choices:
            is_classified = question in encoding.scales or question in encoding.excluded_names
            if is_classified or not multi_select.is_multi_select(columns, separator=table.separator, decimal=decimal):
                continue
            if is_metadata_name(question):
                continue
        scale_by_choice = dict(choices.get(question, {}))
        saved_keys = set(map(normalize_answer, scale_by_choice))
        new_choices = [
            choice
            for choice in multi_select.find_choices(columns, saved_keys | missing_keys)
            if not is_declined(choice)
        ]
        if len(saved_keys) + len(new_choices) > multi_select.MAX_CHOICES:
            raise InputError(
                f"{table.name}: the multi-select question {format_value(question)} has {len(new_choices):,} new "
                f"choices ({format_list(new_choices)}); the limit is {multi_select.MAX_CHOICES} in all."
            )
        if new_choices:
            advice = t" If these are decimals, pass {Argument('decimal', ',')}." if new_choices[0].isdigit() else t""
            warn_input(
                t"{table.name}: {format_list([column.name for column in columns], 3)} is read as a multi-select "
                t"question, with a 0/1 scale for each of {format_list(new_choices)}.{advice}"
            )
        # Another question may offer the same choice.
        used_names = {*table.frame.columns, *layout.keys.columns, *scale_by_column.values(), *encoding.scales}
        scale_by_choice |= {
            choice: f"{question} [{choice}]" if choice in used_names or choice.isdigit() else choice
            for choice in new_choices
        }
        choices[question] = scale_by_choice

        for column in columns:
            del scale_by_column[column.name]
            product = product_by_column.pop(column.name, None)
            indicators = _compute_indicators(column, list(scale_by_choice))
            for (choice, scale_name), indicator in zip(scale_by_choice.items(), indicators, strict=True):
                name = f"{column.name} [{choice}]"
                indicator_columns.append(indicator.alias(name))
                scale_by_column[name] = scale_name
                if product is not None:
                    product_by_column[name] = product
    if not indicator_columns:
        return table, layout, encoding
    return (
        table.with_frame(table.frame.with_columns(indicator_columns)),
        replace(layout, scale_by_column=scale_by_column, product_by_column=product_by_column),
        replace(encoding, choices=choices),
    )


def _compute_indicators(column: pl.Series, choices: list[str]) -> list[pl.Series]:
    """Return one column per choice: 1 where the cell lists it, and 0 where it lists only others.

    An empty cell stays empty, and a cell with no choice, such as a missing-value code, is declined.
    """
    selections = multi_select.split_choices(column).list.eval(pl.element().str.to_lowercase())
    indicators = [selections.list.contains(choice.lower()) for choice in choices]
    is_empty = find_empty_cells(column)
    has_choice = pl.any_horizontal(indicators) | (selections.list.len() == 0)
    return [
        pl.select(
            pl.when(is_empty)
            .then(None)
            .when(has_choice)
            .then(indicator.cast(pl.Int8).cast(pl.String))
            .otherwise(pl.lit(DECLINED_CELL))
        ).to_series()
        for indicator in indicators
    ]


def pivot_scales(table: RawTable, layout: SurveyLayout) -> tuple[RawTable, SurveyLayout]:
    """Split each answer column into one column per value of `SCALE_KEY`."""
    table, keys, origins = pivot.pivot_scales(table, layout.keys, SCALE_KEY, list(layout.scale_by_column))
    products = layout.product_by_column
    return table, replace(
        layout,
        keys=keys,
        scale_by_column={name: scale for name, (_, scale) in origins.items()},
        product_by_column={name: products[column] for name, (column, _) in origins.items() if products},
    )


def to_long_format(layout: SurveyLayout, ratings: pl.DataFrame) -> pl.DataFrame:
    """Combine `layout.keys` with the answer columns `ratings`, in one row per respondent and product."""
    if not layout.product_by_column:
        return layout.keys.hstack([column.alias(layout.scale_by_column[column.name]) for column in ratings])
    columns_by_product: dict[str, list[pl.Series]] = {}
    for column in ratings:
        product = layout.product_by_column[column.name]
        columns_by_product.setdefault(product, []).append(column.alias(layout.scale_by_column[column.name]))
    blocks = [
        pl.DataFrame([*layout.keys, pl.Series(layout.header_key, [product]).new_from_index(0, len(ratings)), *columns])
        for product, columns in columns_by_product.items()
    ]
    return pl.concat(blocks, how="diagonal_relaxed", rechunk=True)


def drop_unrated_rows(survey: pl.DataFrame, scale_names: Sequence[str]) -> pl.DataFrame:
    """Drop the products that a respondent of a wide survey did not rate on any scale."""
    return survey.filter(~_is_all_null([survey[name] for name in scale_names]))


def extract_catalog_ids(ids: pl.Series, catalog_ids: CatalogIds, source_name: str) -> pl.Series:
    """Replace texts such as "How does the N95 look?" with the catalog id in them, if none of `ids` is an id itself."""
    if not catalog_ids or not is_text(ids) or catalog_ids.compute_match_rate(ids) > 0:
        return ids
    texts = ids.drop_nulls().unique(maintain_order=True)
    if len(texts) > _MAX_SEARCHED_IDS:
        return ids
    id_by_text = {text: product for text in texts if (product := catalog_ids.search_id(text))}
    questions = {text: re.sub(rf"^(?:{GENERATED_CODE.pattern}) ", "", text) for text in texts}
    if len(set(id_by_text.values())) < len(texts):
        templated_map = split_templated_headers(questions.values(), catalog_ids, "")
        id_by_text |= {
            text: templated_map[question][0] for text, question in questions.items() if question in templated_map
        }
    is_one_to_one = len(set(map(normalize_value, id_by_text.values()))) == len(id_by_text)
    if 2 * len(id_by_text) <= len(texts) or not is_one_to_one:
        return ids
    text, product = next(iter(id_by_text.items()))
    warn_input(
        f"{source_name}: products are matched by the id in their names; "
        f"for example, {format_value(text)} is read as {format_value(product)}."
    )
    return ids.cast(pl.String).replace(id_by_text)
