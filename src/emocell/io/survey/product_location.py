"""Detection of where a survey names its products: in a column, in the headers, or in the file names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.files import strip_extensions
from emocell.io.parsing import is_numeral, is_text, normalize_column_name, normalize_value, normalize_values, to_numbers
from emocell.io.raw_table import RawTable
from emocell.io.survey import structure
from emocell.io.survey.answers import has_text_answers
from emocell.io.survey.column_names import (
    PRODUCT_NAME,
    SCALE_NAME,
    UNAMBIGUOUS_PRODUCT_NAME,
    find_name,
    is_metadata_name,
    matches_role,
)
from emocell.io.survey.wide_format import (
    BRACKETED_HEADER,
    CatalogIds,
    WideColumnMap,
    split_bracketed_headers,
    split_delimited_headers,
    split_question_headers,
    split_templated_headers,
)

_MAX_KEY_POSITION = 10


@dataclass(frozen=True)
class ProductLocation:
    """The products are in the cells of `column`, in the headers of `column_map`, or else in the file names."""

    column: str | None = None
    column_map: WideColumnMap = field(default_factory=dict)


@dataclass(frozen=True)
class ProductLocator:
    """Finds where a survey names its products, among the `columns` that have no other role."""

    table: RawTable
    columns: list[str]
    key_columns: Sequence[str]
    catalog_ids: CatalogIds
    respondents: pl.Series | None
    default_scale_name: str

    def locate_products(self) -> ProductLocation:
        """Try each kind of evidence, strongest first."""
        if column := self.find_named_column():
            return ProductLocation(column)
        file_stems = None if self.table.file_names is None else strip_extensions(self.table.file_names)
        if file_stems is not None and self.catalog_ids.compute_match_rate(file_stems) > 0.5:
            return ProductLocation()
        if column_map := self.find_wide_columns():
            return ProductLocation(column_map=_unify_spelling(column_map, self.table.name))
        if column := self._find_column_by_values() or self._find_crossed_column():
            return ProductLocation(column)
        if file_stems is not None and not self._prefers_id_to_file_names(file_stems):
            return ProductLocation()
        if column := self._id_column or next(iter(self._named_candidates), None):
            return ProductLocation(column)
        return self._guess_location()

    def find_named_column(self) -> str | None:
        """Return a column that is named like a product column, and whose values do not contradict that."""
        if column := next(filter(self._may_hold_ids, self._named_candidates), None):
            return column
        if self._id_column and self.table.file_names is None and self._may_hold_ids(self._id_column):
            has_repeats = self.respondents is not None or self.table.frame[self._id_column].is_duplicated().any()
            if has_repeats or self._is_table_of_means():
                return self._id_column
        return None

    def find_wide_columns(self) -> WideColumnMap:
        """Return the columns whose headers name a product, or none if the survey is not in wide format."""
        catalog_ids = self.catalog_ids
        bracketed_map = split_bracketed_headers(self.columns, catalog_ids)
        column_map = bracketed_map or self._match_product_headers()
        column_map = column_map or split_question_headers(self._question_columns, catalog_ids)
        if not column_map:
            headers = (
                [name for name in self.columns if name != self._id_column] if catalog_ids else self._question_columns
            )
            column_map = split_delimited_headers(headers, catalog_ids)
            products = {product for product, _ in column_map.values()}
            if catalog_ids and (match_count := sum(catalog_ids.search_id(name) is not None for name in products)) < 2:
                templated_map = split_templated_headers(self._question_columns, catalog_ids, self.default_scale_name)
                column_map = templated_map or (column_map if match_count else {})
        if not (column_map and self._id_column and self._may_hold_ids(self._id_column)) or self._is_export:
            return column_map

        # "id" either numbers the responses, or names the products of a table of means with headers like look_modern.
        ids = self.table.frame[self._id_column]
        if catalog_ids:
            product_count = len({product for product, _ in column_map.values() if catalog_ids.search_id(product)})
            is_crossed = product_count > 1 and len({scale for _, scale in column_map.values()}) > 1
            matched_row_count = self._compute_match_rate(self._id_column) * len(ids)
            is_wide = is_crossed or 2 * product_count > matched_row_count or product_count == len(catalog_ids.ids)
        else:
            has_means = any(has_fractions(self.table.frame[column]) for column in column_map)
            is_wide = not has_means and (bool(bracketed_map) or is_numeric(ids))
        return column_map if is_wide else {}

    @cached_property
    def _is_export(self) -> bool:
        return structure.is_tool_export(self.table.frame)

    @cached_property
    def _question_columns(self) -> list[str]:
        return [column for column in self.columns if not is_metadata_name(column, is_export=self._is_export)]

    @cached_property
    def _text_columns(self) -> list[pl.Series]:
        columns = map(self.table.frame.get_column, self.columns)
        return [column for column in columns if is_text(column) and not is_numeric(column)]

    @cached_property
    def _id_column(self) -> str | None:
        """The column named "id", which may identify either the product or the response."""
        return find_name("id", self.columns)

    @cached_property
    def _named_candidates(self) -> list[str]:
        """The columns that are named like the catalog's id column, or "product", "stimulus" and so on."""
        candidates = [find_name(key, self.columns) for key in self.key_columns if normalize_value(key) != "id"]
        candidates += [column for column in self.columns if matches_role(column, PRODUCT_NAME)]
        return [column for column in candidates if column and not self._prefers_id_to(column)]

    def _prefers_id_to(self, column: str) -> bool:
        """Return whether "id" names the products, so that `column`, such as "design", is a scale or a comment."""
        if self._id_column is None or any(find_name(key, [column]) for key in self.key_columns):
            return False
        ids = self.table.frame[self._id_column]
        cells = self.table.frame[column]
        may_be_scale = not matches_role(column, UNAMBIGUOUS_PRODUCT_NAME)
        if _has_indicators_or_means(cells) or has_text_answers(cells):
            return may_be_scale
        id_match_rate = self._compute_match_rate(self._id_column)
        if (match_rate := self._compute_match_rate(column)) != id_match_rate:
            return may_be_scale and match_rate < id_match_rate
        if ids.is_duplicated().any():
            # "id" holds products or respondents, and a respondent rates each product once.
            has_repeated_pairs = pl.DataFrame([ids, cells]).is_duplicated().any()
            return self.respondents is not None or (may_be_scale and is_numeric(cells) and has_repeated_pairs)
        return is_numeric(cells) and normalize_column_name(column) in ("design", "image", "concept")

    def _compute_match_rate(self, column: str | None) -> float:
        return self.catalog_ids.compute_match_rate(self.table.frame[column]) if column else 0

    def _may_hold_ids(self, column: str) -> bool:
        return not self.catalog_ids or self._compute_match_rate(column) > 0

    def _is_table_of_means(self) -> bool:
        """Return whether "id" mostly holds catalog ids, and some question has fractional values."""
        if self._is_export or any(map(BRACKETED_HEADER.fullmatch, self.columns)):
            return False
        return self._compute_match_rate(self._id_column) > 0.5 and any(
            has_fractions(self.table.frame[column]) for column in self._question_columns
        )

    def _find_column_by_values(self) -> str | None:
        """Return a text column that mostly holds catalog ids. Numbers can match ids by chance, so they do not count."""
        if not self.catalog_ids:
            return None
        best_column = max((column.name for column in self._text_columns), key=self._compute_match_rate, default=None)
        min_match_rate = max(0.5, self._compute_match_rate(self._id_column))
        return best_column if self._compute_match_rate(best_column) > min_match_rate else None

    def _find_crossed_column(self) -> str | None:
        """Return a column of integer catalog ids that is crossed with the respondents, or keys a table of means."""
        if not self.catalog_ids or (self._id_column and self._may_hold_ids(self._id_column)):
            return None
        frame = self.table.frame
        leading_columns = [frame[name] for name in self.columns[:_MAX_KEY_POSITION]]
        possible_respondents = leading_columns if self.respondents is None else [self.respondents]
        candidates = [
            column
            for column in leading_columns
            if column.name in self._question_columns
            and structure.holds_integers(column)
            and self._compute_match_rate(column.name) >= 0.9
        ]
        names = [
            column.name
            for column in candidates
            if any(other is not column and structure.is_crossed(other, column) for other in possible_respondents)
        ]
        if len(names) > 1:
            raise InputError(
                t"{self.table.name}: each of {format_list(names)} may hold the product ids. "
                t"Name the column with {Argument('product')}."
            )
        if not names and candidates and candidates[0] is leading_columns[0] and candidates[0].is_unique().all():
            has_means = any(has_fractions(column) for column in leading_columns[1:] if is_numeric(column))
            names = [candidates[0].name] if has_means and self.respondents is None and not self._is_export else []
        if names:
            warn_input(
                t"{self.table.name}: {format_value(names[0])} is read as the product column. "
                t"To choose another, pass {Argument('product')}."
            )
        return next(iter(names), None)

    def _prefers_id_to_file_names(self, file_stems: pl.Series) -> bool:
        """In a survey of several files, return whether the "id" column names the products."""
        if self._id_column is None or self._is_export or not self._may_hold_ids(self._id_column):
            return False
        if self.catalog_ids or self.respondents is not None or not is_numeric(self.table.frame[self._id_column]):
            return True
        warn_input(
            t"{self.table.name}: each file is read as a product, such as {format_value(file_stems[0])}. "
            t"If the id column names the products, pass {Argument('product', 'id')}."
        )
        return False

    def _match_product_headers(self) -> WideColumnMap:
        """Return the columns whose whole header is a catalog id."""
        frame = self.table.frame
        products = {column: product for column in self.columns if (product := self.catalog_ids.find_id(column))}
        if not products or len(products) < min(2, len(self._question_columns)):
            return {}
        if 2 * len(products) > len(self._question_columns):
            # Keep columns with the same answers too, so that products not in the catalog are reported as unmatched.
            answer_keys = pl.concat([normalize_values(frame[column].drop_nulls().unique()) for column in products])
            answers = CatalogIds(answer_keys.unique())
            similar_columns = [name for name in self._question_columns if answers.compute_match_rate(frame[name]) > 0.5]
            products = {column: column for column in similar_columns} | products
        return {column: (products[column], self.default_scale_name) for column in self.columns if column in products}

    def _guess_location(self) -> ProductLocation:
        """Fall back on headers that contain an id, then on the first column of labels, then on one column each."""
        source_name = self.table.name
        frame = self.table.frame
        column_map = {
            column: (product, self.default_scale_name)
            for column in self._question_columns
            if (product := self.catalog_ids.search_id(column))
        }
        if len(column_map) > 1:
            return ProductLocation(column_map=_unify_spelling(column_map, source_name))

        question_names = set(self._question_columns)
        label_columns = _find_label_columns([cells for cells in self._text_columns if cells.name in question_names])
        candidates = [
            column
            for column in label_columns
            if not (matches_role(column, SCALE_NAME) and frame[column].is_duplicated().any())
        ]
        if candidates and not (self._is_export and frame[candidates[0]].is_unique().all()):
            warn_input(
                t"{source_name}: {format_value(candidates[0])} is read as the product column. "
                t"To choose another, pass {Argument('product')}."
            )
            return ProductLocation(candidates[0])

        answer_columns = [column for column in self._question_columns if column not in label_columns]
        if self.catalog_ids or not answer_columns:
            examples = f", such as {format_list(self.catalog_ids.ids.head(2))}" if self.catalog_ids else ""
            raise InputError(
                t"{source_name} does not say which product each answer is about: its columns are "
                t'{format_list(frame.columns)}. Add a column "id" with the product ids{examples}, '
                t"or pass {Argument('product', function='read_survey')}."
            )
        warn_input(
            t"{source_name}: each column is read as a product ({format_list(answer_columns, 3)}). "
            t"If one column names the products, pass {Argument('product')}."
        )
        return ProductLocation(column_map={column: (column, self.default_scale_name) for column in answer_columns})


def _find_label_columns(text_columns: list[pl.Series]) -> list[str]:
    """Return the mostly filled columns whose values occur in no other column. Answer columns share their values."""
    value_sets = [set(column.drop_nulls().unique()) for column in text_columns]
    column_counts = Counter(value for values in value_sets for value in values)
    return [
        column.name
        for column, values in zip(text_columns, value_sets, strict=True)
        if 2 * sum(column_counts[value] == 1 for value in values) > len(values)
        and 2 * column.count() > len(column)
        and not has_text_answers(column)
    ]


def _unify_spelling(column_map: WideColumnMap, source_name: str) -> WideColumnMap:
    """Use the first spelling of each product and scale. Raise if two columns then have the same pair."""
    spellings: dict[str, str] = {}

    def get_spelling(name: str) -> str:
        return spellings.setdefault(normalize_value(name), name)

    column_map = {
        column: (get_spelling(product), get_spelling(scale)) for column, (product, scale) in column_map.items()
    }
    [(most_common_pair, count)] = Counter(column_map.values()).most_common(1)
    if count > 1:
        duplicates = [column for column, pair in column_map.items() if pair == most_common_pair]
        raise InputError(
            f"{source_name}: {format_list(duplicates)} all rate {format_value(most_common_pair[0])} on the same scale. "
            "Name the columns as product[scale]."
        )
    return column_map


def is_numeric(column: pl.Series) -> bool:
    """Return whether `column` has a numeric dtype, or mostly numerals."""
    if not is_text(column):
        return column.dtype.is_numeric()
    sample = column.drop_nulls().head(100)
    return 2 * sum(map(is_numeral, sample)) > len(sample)


def _has_indicators_or_means(column: pl.Series) -> bool:
    numbers = to_numbers(column).drop_nulls()
    return len(numbers) > 0 and (has_fractions(numbers) or numbers.is_in([0.0, 1.0]).all())


def has_fractions(column: pl.Series) -> bool:
    """Return whether `column` has a number that is not an integer."""
    return bool((to_numbers(column) % 1 != 0).any())
