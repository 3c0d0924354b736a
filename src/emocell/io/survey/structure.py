"""Roles that a column's values show in any language: respondents, sessions, serving orders and product attributes.

Ratings repeat at random, whereas a study's design is regular. Each test estimates the negative log probability that
random ratings would be as regular as the column is, which is called its evidence.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from emocell.io.parsing import NUMERIC_MISSING_TOKENS, is_date, is_text
from emocell.io.survey.column_names import RESPONDENT_COLUMN, TIMESTAMP_NAME, is_metadata_name, matches_role

_MIN_EVIDENCE = 7.0
_MIN_EVIDENCE_WITH_PRIOR = 2.0  # For a column whose name or dtype already suggests the role.
_MAX_F_WITHOUT_EFFECT = 3.0
_MIN_DISPERSION = 0.12  # Counts are discrete, so perfect balance is not infinitely improbable.
_MAX_DISPERSION = 0.3
_MAX_SCALE_POINTS = 201  # A slider from -100 to 100.
_SAMPLE_RESPONDENT_COUNT = 200
_SAMPLE_ROW_COUNT = 5000
_METADATA_COLUMN_COUNT = 8
_LIMESURVEY_FIELDS = ("submitdate", "lastpage", "startlanguage", "seed")
_NUMBERED_HEADER = re.compile(r"(\D*)\d+")
_QUESTION_PREFIX = re.compile(r"(?i)(?:q|v|x|f|pc|dim|var|item|scale|question|factor)[\W_]*")


def _is_timestamp(column: pl.Series) -> bool:
    if matches_role(column.name, TIMESTAMP_NAME) or isinstance(column.dtype, pl.Datetime):
        return True
    cells = column.head(20).drop_nulls().to_list() if is_text(column) else []
    return bool(cells) and all(":" in cell and is_date(cell) for cell in cells)


def is_tool_export(frame: pl.DataFrame) -> bool:
    """Return whether `frame` comes from a survey tool, which always adds a timestamp."""
    has_named_timestamp = any(matches_role(name, TIMESTAMP_NAME) for name in frame.columns)
    return has_named_timestamp or any(map(_is_timestamp, frame.get_columns()[:_METADATA_COLUMN_COUNT]))


def find_response_counter(frame: pl.DataFrame) -> str | None:
    """Return the first column if it is unique, and is followed by the fields that a survey tool adds to a response."""
    first_column, *next_columns = frame.get_columns()[:_METADATA_COLUMN_COUNT]
    field_count = sum(column.name in _LIMESURVEY_FIELDS or _is_timestamp(column) for column in next_columns)
    is_counter = field_count >= 2 and first_column.cast(pl.String).str.contains(r"^\d+$").all(ignore_nulls=False)
    return first_column.name if is_counter and first_column.is_unique().all() else None


def find_numbered_respondents(frame: pl.DataFrame, names: Sequence[str], saved_prefix: str | None) -> list[str]:
    """In a table with one row per product, return the columns that number respondents, such as C1 to C80."""
    prefixes = {name: match[1] for name in names if (match := _NUMBERED_HEADER.fullmatch(name))}
    if saved_prefix is not None or not prefixes:
        return [name for name, prefix in prefixes.items() if prefix == saved_prefix]
    [(common_prefix, count)] = Counter(prefixes.values()).most_common(1)
    if count < max(5, 0.8 * len(names)) or _QUESTION_PREFIX.fullmatch(common_prefix):
        return []
    numbered_names = [name for name, prefix in prefixes.items() if prefix == common_prefix]
    # Fractions are means, unless the columns are too many for scales.
    is_individual = count >= max(30, 2 * frame.height) or all(holds_integers(frame[name]) for name in numbered_names)
    return numbered_names if is_individual else []


def get_header_prefix(name: str) -> str:
    """Return a numbered header without its number."""
    return re.sub(r"\d+$", "", name)


def holds_integers(column: pl.Series) -> bool:
    """Return whether the first cells of `column` are integers, in any dtype."""
    cells = column.head(_SAMPLE_ROW_COUNT).drop_nulls()
    if not (cells.dtype.is_numeric() or is_text(cells)):
        return False
    if is_text(cells):
        cells = _drop_missing_tokens(cells).drop_nulls()
    numbers = cells.cast(pl.Float64, strict=False).fill_nan(0)
    return bool((numbers % 1 == 0).all(ignore_nulls=False))


def _drop_missing_tokens(column: pl.Series) -> pl.Series:
    """Replace the missing-value tokens of a text `column` with null."""
    cells = column.cast(pl.String)
    return cells.set(cells.str.to_lowercase().is_in(list(NUMERIC_MISSING_TOKENS)).fill_null(False), None)


def is_crossed(respondents: pl.Series, products: pl.Series) -> bool:
    """Return whether each value of `respondents` meets several `products`, and each of them equally often."""
    respondents, products = (_drop_missing_tokens(keys) if is_text(keys) else keys for keys in (respondents, products))
    pairs = pl.DataFrame({"respondent": respondents, "product": products}).drop_nulls()
    respondent_count = pairs["respondent"].n_unique()
    product_count = pairs["product"].n_unique()
    if min(respondent_count, product_count) < 2 or len(pairs) < max(0.9 * len(products), 2 * respondent_count):
        return False
    pair_counts = pairs.group_by("respondent", "product").len()["len"]
    is_label = respondent_count > _MAX_SCALE_POINTS or not holds_integers(respondents)
    replicate_count = pair_counts.mode().sort()[0]
    cell_count = respondent_count * product_count
    is_complete = len(pair_counts) >= 0.9 * cell_count and (pair_counts == replicate_count).sum() >= 0.75 * cell_count
    if is_complete and cell_count >= 16 and respondent_count > replicate_count:
        return True
    if len(pair_counts) < (0.9 if is_label else 1) * len(pairs):
        return False
    evidence = _compute_distinctness_evidence(pairs, ["product"], respondent_count)
    return evidence >= (_MIN_EVIDENCE_WITH_PRIOR if is_label else _MIN_EVIDENCE)


def _compute_distinctness_evidence(frame: pl.DataFrame, group_columns: list[str], value_count: int) -> float:
    """Return the evidence in the fact that no group repeats one of `value_count` values."""
    repeat_probability = pl.int_range(pl.len()).over(group_columns).clip(0, value_count - 1) / value_count
    return float(frame.select(-(-repeat_probability).log1p().sum()).item())


def find_respondent_column(candidates: Sequence[pl.Series], products: pl.Series) -> str | None:
    """Return the candidate with the most values among those that are crossed with `products`.

    A session has fewer values. A balanced serving order may have as many, but changes in every row.
    """
    crossed_columns = [column for column in candidates if is_crossed(column, products)]
    if not crossed_columns:
        return None
    return max(crossed_columns, key=lambda column: (column.n_unique(), -len(column.rle()))).name


def find_design_columns(survey: pl.DataFrame, key_columns: Sequence[str], scale_names: Sequence[str]) -> list[str]:
    """Return those of `scale_names` that are a session, a serving order, a row counter or a product's attribute."""
    products = pl.DataFrame([survey[name] for name in key_columns]).hash_rows()
    has_respondents = RESPONDENT_COLUMN in survey.columns
    respondents = survey[RESPONDENT_COLUMN] if has_respondents else pl.zeros(len(survey), eager=True)
    if has_respondents:
        first_respondents = respondents.head(_SAMPLE_ROW_COUNT).unique(maintain_order=True)
        sample_rows = respondents.is_in(first_respondents.head(_SAMPLE_RESPONDENT_COUNT).implode()).arg_true()
    else:
        sample_rows = pl.int_range(min(len(survey), _SAMPLE_ROW_COUNT), eager=True)
    sample_keys = pl.DataFrame({"respondent": respondents[sample_rows], "product": products[sample_rows]})
    has_repeated_products = sample_keys["product"].is_duplicated().any()

    design_names = []
    for name in scale_names:
        min_evidence = _MIN_EVIDENCE_WITH_PRIOR if is_metadata_name(name) else _MIN_EVIDENCE
        sample = sample_keys.with_columns(value=survey[name][sample_rows]).drop_nulls("value")
        is_attribute = _is_constant(sample) and _is_product_attribute(products, survey[name], min_evidence)
        is_index = has_repeated_products and _is_design_index(sample, has_respondents, min_evidence)
        if is_attribute or is_index:
            design_names.append(name)
    return design_names


def _is_constant(rows: pl.DataFrame) -> bool:
    """Return whether each "product" of `rows` has one "value"."""
    return rows.n_unique(["product", "value"]) == rows["product"].n_unique()


def _is_product_attribute(products: pl.Series, values: pl.Series, min_evidence: float) -> bool:
    rows = pl.DataFrame({"product": products, "value": values}).drop_nulls()
    repeat_count = len(rows) - rows["product"].n_unique()
    if not repeat_count or not _is_constant(rows):
        return False
    # Respondents agree more often than chance would have it, so each repeat counts for half.
    agreement_probability = ((rows["value"].unique_counts() / len(rows)) ** 2).sum()
    return -repeat_count / 2 * math.log(agreement_probability) >= min_evidence


def _is_design_index(sample: pl.DataFrame, has_respondents: bool, min_evidence: float) -> bool:
    """Return whether the "value" of `sample` counts rows, replicates, or the positions of a balanced order."""
    values = sample["value"]
    value_count = values.n_unique()
    if value_count < 2 or not holds_integers(values) or values.is_in([0.0, 1.0]).all():
        return False
    steps = sample.select(pl.col("value").diff().over("respondent")).to_series().drop_nulls()
    if len(steps) >= 2 * min_evidence and (steps == 1).sum() >= 0.9 * len(steps):
        return True
    if not has_respondents or values.min() not in (0, 1) or values.max() != values.sort()[0] + value_count - 1:
        return False

    pair_columns = ["respondent", "product"]
    is_replicate_index = sample.is_unique().all() and sample.group_by(pair_columns).len()["len"].max() == value_count
    if is_replicate_index and _compute_distinctness_evidence(sample, pair_columns, value_count) >= min_evidence:
        return True
    # A ranking by preference is balanced too, but it depends on the product.
    return _compute_balance_evidence(sample, value_count) >= min_evidence and not _has_product_effect(sample)


def _compute_balance_evidence(sample: pl.DataFrame, value_count: int) -> float:
    """Return the evidence in how nearly each respondent has every value equally often.

    It is the Chernoff bound on the lower tail of Pearson's chi-square.
    """
    count = pl.col("len").cast(pl.Float64)
    counts = sample.group_by("respondent", "value").len()
    chi_square = value_count * (count**2).sum() / count.sum() - count.sum()
    statistics = counts.group_by("respondent").agg(chi_square=chi_square)["chi_square"]
    degrees_of_freedom = len(statistics) * (value_count - 1)
    ratio = max(float(statistics.sum()) / degrees_of_freedom, _MIN_DISPERSION)
    return degrees_of_freedom * (ratio - 1 - math.log(ratio)) / 2 if ratio <= _MAX_DISPERSION else 0.0


def _has_product_effect(sample: pl.DataFrame) -> bool:
    """Return whether the F statistic of a one-way analysis of variance by product is large."""
    value = pl.col("value")
    product_mean = value.mean().over("product")
    between, within = sample.select(
        between=((product_mean - value.mean()) ** 2).sum(), within=((value - product_mean) ** 2).sum()
    ).row(0)
    product_count = sample["product"].n_unique()
    return bool(between * (len(sample) - product_count) > _MAX_F_WITHOUT_EFFECT * within * (product_count - 1))
