"""Detection of a survey's layout: which columns hold the respondents, the products and the scales."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from emocell.errors import Argument, InputError, format_list, format_value, warn_input
from emocell.io.files import strip_extensions
from emocell.io.parsing import is_text, normalize_value, to_numbers
from emocell.io.raw_table import RawTable
from emocell.io.survey import structure
from emocell.io.survey.answers import has_text_answers
from emocell.io.survey.column_names import (
    RESPONDENT_COLUMN,
    RESPONDENT_COLUMNS,
    RESPONDENT_NAME,
    SCALE_NAME,
    VALUE_NAME,
    WEIGHT_COLUMN,
    WEIGHT_NAME,
    find_by_role,
    find_name,
    is_metadata_name,
    require_name,
)
from emocell.io.survey.options import ColumnRoles, SurveyEncoding, SurveyOptions
from emocell.io.survey.product_location import ProductLocation, ProductLocator, has_fractions, is_numeric
from emocell.io.survey.wide_format import BRACKETED_HEADER, CatalogIds, WideColumnMap

SCALE_KEY = "\0scale"
"""The key column that names each row's scale, in a survey with one row per rating. No user's column has this name."""


@dataclass(frozen=True)
class SurveyLayout:
    """The role of each column of a survey.

    Attributes
    ----------
    keys : polars.DataFrame
        Those that exist of the respondent, the weight, the segments, the product's key columns and `SCALE_KEY`,
        under their output names.
    scale_by_column : dict of str to str
        The scale name of each column that may hold answers.
    product_by_column : dict of str to str
        The product of each such column. It is empty unless the survey is in wide format.
    unused_columns : list of str
        The columns with no role.
    header_key : str
        The key that `product_by_column` holds. It is the respondent if there is one column per respondent.
    roles : ColumnRoles
        The roles to save for later batches.
    """

    keys: pl.DataFrame
    scale_by_column: dict[str, str]
    product_by_column: dict[str, str] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    header_key: str = "id"
    roles: ColumnRoles = field(default_factory=ColumnRoles)

    @property
    def scale_names(self) -> list[str]:
        """The distinct candidate scales, in column order."""
        return list(dict.fromkeys(self.scale_by_column.values()))

    def group_columns(self, frame: pl.DataFrame) -> dict[str, list[pl.Series]]:
        """Group the answer columns of `frame` by scale."""
        groups: dict[str, list[pl.Series]] = {}
        for column in frame:
            if column.name in self.scale_by_column:
                groups.setdefault(self.scale_by_column[column.name], []).append(column)
        return groups

    def rename_scales(self, renames: Mapping[str, str]) -> SurveyLayout:
        """Rename the scales in `renames`. Another scale that has one of the new names is no longer used."""
        new_names = set(renames.values())
        scale_by_column = {
            column: renames.get(name, name)
            for column, name in self.scale_by_column.items()
            if name in renames or name not in new_names
        }
        return replace(self, scale_by_column=scale_by_column)

    def match_spelling(self, saved_names: Iterable[str]) -> SurveyLayout:
        """Rename each scale that differs from one of `saved_names` only in case or Unicode form."""
        scale_names = dict.fromkeys(self.scale_names)
        name_by_key = {normalize_value(name): name for name in scale_names}
        saved_names = dict.fromkeys(saved_names)
        renames = {name_by_key.get(normalize_value(name)): name for name in saved_names if name not in scale_names}
        scale_by_column = {
            column: name if name in saved_names else renames.get(name, name)
            for column, name in self.scale_by_column.items()
        }
        return replace(self, scale_by_column=scale_by_column)


def detect_layout(
    table: RawTable,
    options: SurveyOptions,
    key_columns: Sequence[str],
    catalog_ids: CatalogIds,
    encoding: SurveyEncoding,
) -> SurveyLayout:
    """Assign a role to each column of `table`.

    `key_columns` are the names of the catalog's id columns. The roles and scales in `encoding` are kept.
    """
    return _LayoutDetector(table, options, encoding).detect(key_columns, catalog_ids)


class _LayoutDetector:
    """Assigns the keys of one table, strongest evidence first: options, saved roles, then names and values."""

    def __init__(self, table: RawTable, options: SurveyOptions, encoding: SurveyEncoding) -> None:
        self.table = table
        self.frame = table.frame
        self.options = options
        self.encoding = encoding
        self.unassigned = table.frame.columns
        self.keys: dict[str, pl.Series] = {}
        self.roles = ColumnRoles()
        self.default_scale_name = options.scales[0] if len(options.scales) == 1 else "rating"
        if options.scale_renames:
            self.default_scale_name = "rating"

    def detect(self, key_columns: Sequence[str], catalog_ids: CatalogIds) -> SurveyLayout:
        product_keys = self._assign_named_keys(key_columns)
        counter = None if "id" in self.keys else structure.find_response_counter(self.frame)
        location = ProductLocation()
        if not product_keys:
            columns = [name for name in self._list_candidates() if name != counter]
            respondents = self.keys.get(RESPONDENT_COLUMN)
            locator = ProductLocator(
                self.table, columns, key_columns, catalog_ids, respondents, self.default_scale_name
            )
            location = locator.locate_products()
        if location.column is not None:
            self._assign_key("id", location.column)
            product_keys = ["id"]
            if find_name("id", [location.column]) is None:  # A later export may number its responses in "id".
                self.roles = replace(self.roles, product=location.column)

        if product_keys:
            layout = self._build_long_layout(product_keys, counter)
        else:
            layout = self._build_header_layout(location.column_map, counter)
        return replace(layout, roles=self.roles)

    def _assign_key(self, key_name: str, column: str | None) -> None:
        if column is not None and column in self.unassigned and key_name not in self.keys:
            self.keys[key_name] = self.frame[column]
            self.unassigned.remove(column)

    def _list_candidates(self) -> list[str]:
        """Return the columns that may still become keys."""
        return [name for name in self.unassigned if name not in self.encoding.scales]

    def _assign_named_keys(self, key_columns: Sequence[str]) -> list[str]:
        """Assign the keys that the options, the saved roles or a conventional name give. Return the product's."""
        options = self.options

        def require_column(name: str) -> str:
            return require_name(name, self.unassigned, "column", self.table.name)

        product_columns = list(dict.fromkeys(options.product or (key_columns if len(key_columns) > 1 else ())))
        for name in product_columns:
            self._assign_key(name if len(product_columns) > 1 else "id", require_column(name))
        if options.respondent is not None:
            self._assign_key(RESPONDENT_COLUMN, require_column(options.respondent))
        if not product_columns:
            self._assign_key("id", self.encoding.roles.product)
        product_keys = [name for name in self.keys if name != RESPONDENT_COLUMN]
        for name in options.segments:
            if name in ("id", *RESPONDENT_COLUMNS, *self.keys):
                raise InputError(f"segments: {format_value(name)} names a key column.", parameter="segments")
            self._assign_key(name, require_column(name))
        self._assign_key(WEIGHT_COLUMN, find_by_role(self.unassigned, WEIGHT_NAME))
        self._assign_key(RESPONDENT_COLUMN, find_name(RESPONDENT_COLUMN, self.unassigned))
        self._assign_key(RESPONDENT_COLUMN, self.encoding.roles.respondent)
        self._assign_key(RESPONDENT_COLUMN, find_by_role(self._list_candidates(), RESPONDENT_NAME))
        return product_keys

    def _build_header_layout(self, column_map: WideColumnMap, counter: str | None) -> SurveyLayout:
        """Build the layout of a survey whose products are in `column_map`, or else in the file names."""
        if not column_map and self.table.file_names is not None:
            self.keys["id"] = strip_extensions(self.table.file_names)
        respondents = self.keys.get(RESPONDENT_COLUMN)
        self._assign_key(SCALE_KEY, _find_scale_key_column(self.frame, self.unassigned, column_map, respondents))
        self._assign_key(RESPONDENT_COLUMN, counter or find_name("id", self.unassigned))
        if not column_map:
            return self._build_named_pivot_layout() or self._build_plain_layout()
        if SCALE_KEY not in self.keys:
            self.keys.setdefault(RESPONDENT_COLUMN, pl.int_range(1, self.frame.height + 1, eager=True))
        return SurveyLayout(
            pl.DataFrame(self.keys),
            scale_by_column={column: scale for column, (_, scale) in column_map.items()},
            product_by_column={column: product for column, (product, _) in column_map.items()},
            unused_columns=[column for column in self.unassigned if column not in column_map],
        )

    def _build_long_layout(self, product_keys: list[str], counter: str | None) -> SurveyLayout:
        """Build the layout of a survey whose products are in the columns `product_keys`."""
        file_names = self.table.file_names
        has_respondents = RESPONDENT_COLUMN in self.keys
        if file_names is not None and not has_respondents and _is_file_per_respondent(self.keys, file_names):
            self.keys[RESPONDENT_COLUMN] = strip_extensions(file_names)
        layout = self._build_named_pivot_layout()
        if layout is not None and RESPONDENT_COLUMN in self.keys:
            return layout
        product_frame = pl.DataFrame({name: self.keys[name] for name in product_keys})
        products = product_frame.to_series() if product_frame.width == 1 else product_frame.hash_rows()
        if layout is not None:
            [value_column] = layout.scale_by_column
            self._assign_crossed_respondent(_combine_keys(products, self.keys[SCALE_KEY]), product_keys, [value_column])
            return self._build_pivot_layout(value_column)

        if RESPONDENT_COLUMN not in self.keys and (layout := self._build_respondent_columns_layout(products)):
            return layout
        if layout := self._build_inferred_pivot_layout(products, product_keys):
            return layout
        self._assign_crossed_respondent(products, product_keys)
        self._assign_key(RESPONDENT_COLUMN, counter)
        return self._build_plain_layout()

    def _build_plain_layout(self) -> SurveyLayout:
        return SurveyLayout(pl.DataFrame(self.keys), _extract_scale_names(self.unassigned))

    def _build_pivot_layout(self, value_column: str) -> SurveyLayout:
        unused_columns = [name for name in self.unassigned if name != value_column]
        scale_by_column = {value_column: self.default_scale_name}
        return SurveyLayout(pl.DataFrame(self.keys), scale_by_column, unused_columns=unused_columns)

    def _build_named_pivot_layout(self) -> SurveyLayout | None:
        """Build the layout of one row per rating, if columns are named like "word" and "rating"."""
        if value_column := find_by_role(self.unassigned, VALUE_NAME):
            self._assign_key(SCALE_KEY, find_by_role(_select_label_columns(self.frame, self.unassigned), SCALE_NAME))
            if SCALE_KEY in self.keys:
                return self._build_pivot_layout(value_column)
        return None

    def _build_inferred_pivot_layout(self, products: pl.Series, product_keys: list[str]) -> SurveyLayout | None:
        """Build the layout of one row per rating, if the last two columns are a label and its rating."""
        if len(self.unassigned) < 2:
            return None
        *other_columns, label_column, value_column = self.unassigned
        if value_column in self._list_scale_names() or is_metadata_name(label_column):
            return None
        if not (_select_label_columns(self.frame, [label_column]) and is_numeric(self.frame[value_column])):
            return None
        labels = self.frame[label_column]
        items = _combine_keys(products, labels)
        respondent_column = self._find_crossed_respondent(items, product_keys, [label_column, value_column])
        if not labels.cast(pl.String).is_in(list(self.encoding.scales)).all():
            respondents = self.frame[respondent_column] if respondent_column else self.keys.get(RESPONDENT_COLUMN)
            # Any other numeric column would be a second scale, and the label would be a condition.
            if respondents is None or any(
                is_numeric(self.frame[name]) for name in {*other_columns} - {respondent_column}
            ):
                return None
            if not (
                _combine_keys(respondents, products).is_duplicated().all()
                and _combine_keys(respondents, items).is_unique().all()
            ):
                return None
            warn_input(
                t"{self.table.name}: each value of {format_value(label_column)} is read as a scale. To read "
                t"{format_value(value_column)} as one scale, pass {Argument('scales', [value_column])}."
            )
        self._assign_key(SCALE_KEY, label_column)
        self._assign_crossed_respondent(items, product_keys, [value_column])
        return self._build_pivot_layout(value_column)

    def _build_respondent_columns_layout(self, products: pl.Series) -> SurveyLayout | None:
        """Build the layout of one row per product and one column per respondent, if the headers number those."""
        scale_names = self._list_scale_names()
        candidates = [name for name in self.unassigned if name not in scale_names]
        columns = structure.find_numbered_respondents(self.frame, candidates, self.encoding.roles.respondent_prefix)
        if not columns or len(candidates) < len(self.unassigned) or not products.is_unique().all():
            return None
        if self.encoding.roles.respondent_prefix is None:
            warn_input(
                t"{self.table.name}: each of {format_list(columns, 3)} is read as a respondent on one scale. "
                t"If they are scales, list them in {Argument('scales')}."
            )
        self.roles = replace(self.roles, respondent_prefix=structure.get_header_prefix(columns[0]))
        scale_by_column = dict.fromkeys(columns, self.default_scale_name)
        return SurveyLayout(
            pl.DataFrame(self.keys),
            scale_by_column,
            product_by_column={name: name for name in columns},
            unused_columns=[name for name in self.unassigned if name not in scale_by_column],
            header_key=RESPONDENT_COLUMN,
        )

    def _list_scale_names(self) -> set[str]:
        """Return the columns that the options or the earlier batches call scales."""
        names = (*self.options.scales, *self.options.scale_renames, *self.options.reverse, *self.options.answers)
        columns = dict.fromkeys(self.unassigned)
        return {*self.encoding.scales, *filter(None, (name and find_name(name, columns) for name in names))}

    def _find_crossed_respondent(
        self, items: pl.Series, product_keys: list[str], other_columns: Collection[str]
    ) -> str | None:
        """Return a column outside `other_columns` that is crossed with `items`, if the respondent is unknown."""
        if RESPONDENT_COLUMN in self.keys:
            return None
        excluded_names = {*self._list_scale_names(), *self.encoding.excluded_names, *other_columns}
        product_index = max(self.frame.get_column_index(self.keys[name].name) for name in product_keys)
        user_scales = self.options.answers.values()

        def is_candidate(column: pl.Series) -> bool:
            if column.name in excluded_names or is_metadata_name(column.name) or column.dtype.is_nested():
                return False
            if is_text(column) and not is_numeric(column):
                is_answer = any(cell in scale for scale in user_scales for cell in column.head(20))
                return not is_answer and not has_text_answers(column)
            # Ratings are integers too, but they follow the keys, and are not in ascending order.
            index = self.frame.get_column_index(column.name)
            is_key_position = index < product_index or (index <= product_index + 2 and _is_ascending(column, items))
            return is_key_position and structure.holds_integers(column)

        candidates = [column for column in map(self.frame.get_column, self.unassigned) if is_candidate(column)]
        return structure.find_respondent_column(candidates, items) if len(self.unassigned) > 1 else None

    def _assign_crossed_respondent(
        self, items: pl.Series, product_keys: list[str], other_columns: Collection[str] = ()
    ) -> None:
        if column := self._find_crossed_respondent(items, product_keys, other_columns):
            warn_input(
                t"{self.table.name}: {format_value(column)} is read as the respondent column. "
                t"To choose another, pass {Argument('respondent')}; if it is a scale, list it in {Argument('scales')}."
            )
            self._assign_key(RESPONDENT_COLUMN, column)
            self.roles = replace(self.roles, respondent=column)


def _combine_keys(first: pl.Series, second: pl.Series) -> pl.Series:
    """Return one key for each distinct pair of values."""
    return pl.DataFrame({"first": first, "second": second}).hash_rows()


def _is_ascending(column: pl.Series, items: pl.Series) -> bool:
    """Return whether the numbers in `column` never decrease from one row of an item to its next."""
    rows = pl.DataFrame({"number": to_numbers(column), "item": items})
    return bool(rows.select((pl.col("number").diff().over("item") >= 0).all()).item())


def _is_file_per_respondent(keys: dict[str, pl.Series], file_names: pl.Series) -> bool:
    """Return whether products recur across files, and occur at most once in each."""
    return pl.DataFrame(keys).is_duplicated().any() and pl.DataFrame(keys | {"": file_names}).is_unique().all()


def _select_label_columns(frame: pl.DataFrame, columns: list[str]) -> list[str]:
    """Return those of `columns` that hold text other than answers."""
    return [
        name
        for name in columns
        if is_text(frame[name]) and not is_numeric(frame[name]) and not has_text_answers(frame[name])
    ]


def _find_scale_key_column(
    frame: pl.DataFrame, columns: list[str], column_map: WideColumnMap, respondents: pl.Series | None
) -> str | None:
    """In a survey with one column per product, return the column that names each row's scale, if there is one."""
    if len({scale for _, scale in column_map.values()}) != 1:
        return None
    label_columns = _select_label_columns(frame, [column for column in columns if column not in column_map])
    if named_column := find_by_role(label_columns, SCALE_NAME):
        return named_column
    if len(label_columns) != 1 or frame[label_columns[0]].has_nulls():
        return None
    [candidate] = label_columns
    if respondents is None:
        is_table_of_means = any(has_fractions(frame[column]) for column in column_map)
        return candidate if is_table_of_means else None
    pairs = pl.DataFrame({"respondent": respondents, "scale": frame[candidate]})
    is_crossed = all(column.is_duplicated().all() for column in pairs) and pairs.is_unique().all()
    return candidate if is_crossed else None


def _extract_scale_names(columns: list[str]) -> dict[str, str]:
    """Shorten the headers of a matrix question, "How does it look? [elegant]", to their items, if those are unique."""
    matches = {column: match for column in columns if (match := BRACKETED_HEADER.fullmatch(column))}
    short_names = [matches[column][2] if column in matches else column for column in columns]
    question_count = len({match[1] for match in matches.values()})
    is_matrix = question_count < len(matches) and len(set(short_names)) == len(columns)
    return dict(zip(columns, short_names if is_matrix else columns, strict=True))
