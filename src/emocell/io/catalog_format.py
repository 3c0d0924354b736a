"""How a catalog is written: the user's reader options, and what the reader inferred about each column.

A base stores these values, and applies them to later batches and queries.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from emocell.errors import InputError, format_suggestion, format_value
from emocell.io.lists import LIST_SEPARATORS
from emocell.io.parsing import AMBIGUOUS_TOKENS, infer_literal_tokens, is_missing_token
from emocell.io.raw_table import ReadOptions
from emocell.validation import as_list


@dataclass(frozen=True)
class CatalogOptions(ReadOptions):
    """The keyword arguments of `read_catalog`."""

    text: tuple[str, ...] = ()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any] | None) -> Self:
        """Validate a mapping of keyword arguments of `read_catalog`. None gives the defaults."""
        if keywords is None:
            return cls()
        if not isinstance(keywords, Mapping):
            raise InputError(
                f'catalog_options must be a mapping such as {{"decimal": ","}}, not {format_value(keywords)}.',
                parameter="catalog_options",
            )
        valid_names = [option.name for option in fields(cls)]
        if unknown_names := [name for name in keywords if name not in valid_names]:
            raise InputError(
                f"catalog_options: there is no option {format_value(unknown_names[0])}. "
                + format_suggestion(unknown_names[0], valid_names),
                parameter="catalog_options",
            )
        # Convert NumPy scalars, which JSON cannot store.
        values = {name: value.item() if isinstance(value, np.generic) else value for name, value in keywords.items()}
        values["text"] = tuple(sorted(map(str, as_list(values.get("text")))))
        return cls(**values)

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as JSON values."""
        return _dump_non_default_fields(self)

    def with_overrides(self, overrides: Mapping[str, Any] | None) -> Self:
        """Return these options, with the keyword arguments in `overrides` taking precedence."""
        self.from_keywords(overrides)  # Validates `overrides` before it is unpacked.
        return self.from_keywords({**self.to_keywords(), **overrides}) if overrides else self


@dataclass(frozen=True)
class ColumnFormat:
    """How the cells of one column are written.

    Attributes
    ----------
    decimal : {".", ","}, optional
        The decimal mark, if the catalog or the options determine it.
    unit : str, optional
        The unit or currency of the numbers. Cells in another metric or byte unit are converted to it.
    day_first : bool, optional
        Whether the day precedes the month, if the catalog or the options determine it.
    is_text : bool
        Whether the column is known to hold text, so that numerals in it are levels.
    is_verbatim : bool
        Whether only empty cells are missing, because the `text` option names the column.
    literal_tokens : frozenset of str
        The tokens such as "NA" and "-" that are levels in this column.
    list_separator : str, optional
        The separator of the items, if the cells are lists.
    """

    decimal: str | None = None
    unit: str | None = None
    day_first: bool | None = None
    is_text: bool = False
    is_verbatim: bool = False
    literal_tokens: frozenset[str] = frozenset()
    list_separator: str | None = None

    @classmethod
    def from_levels(cls, levels: Iterable[object]) -> Self:
        """Return the format of a text column with the distinct values `levels`."""
        texts = [level for level in levels if isinstance(level, str)]
        literal_tokens = infer_literal_tokens(texts)
        has_values = not all(is_missing_token(text, literal_tokens) for text in texts)
        return cls(is_text=has_values, literal_tokens=literal_tokens)

    def is_missing(self, text: str) -> bool:
        """Return whether the cell `text` of a text column is a missing value."""
        return not text.strip() if self.is_verbatim else is_missing_token(text, self.literal_tokens)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON values."""
        return _dump_non_default_fields(self)

    @classmethod
    def from_json(cls, payload: Mapping[str, Any]) -> Self:
        """Invert `to_json`. Raise `ValueError` or `TypeError` if `payload` is malformed."""
        values: dict[str, Any] = {**payload, "literal_tokens": frozenset(dict(payload).get("literal_tokens", ()))}
        result = cls(**values)
        is_valid = (
            result.decimal in (None, ".", ",")
            and isinstance(result.unit, str | None)
            and isinstance(result.day_first, bool | None)
            and isinstance(result.is_text, bool)
            and isinstance(result.is_verbatim, bool)
            and result.literal_tokens <= AMBIGUOUS_TOKENS
            and result.list_separator in (None, *LIST_SEPARATORS)
        )
        if not is_valid:
            raise ValueError(f"invalid column format {payload!r}")
        return result


@dataclass(frozen=True)
class CatalogFormat:
    """The reader options of a catalog, and the format of each of its columns by name."""

    options: CatalogOptions = field(default_factory=CatalogOptions)
    columns: Mapping[str, ColumnFormat] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return a JSON object that `from_json` inverts."""
        return {
            "options": self.options.to_keywords(),
            "columns": {name: column_format.to_json() for name, column_format in self.columns.items()},
        }

    @classmethod
    def from_json(cls, payload: Mapping[str, Any]) -> Self:
        """Invert `to_json`; an empty object gives the defaults. Raise `ValueError` or `TypeError` if malformed."""
        payload = dict(payload)
        columns = {name: ColumnFormat.from_json(entry) for name, entry in dict(payload.get("columns", {})).items()}
        return cls(CatalogOptions.from_keywords(payload.get("options")), columns)


def _dump_non_default_fields(instance: CatalogOptions | ColumnFormat) -> dict[str, Any]:
    return {
        attribute.name: sorted(value) if isinstance(value, tuple | frozenset) else value
        for attribute in fields(instance)
        if (value := getattr(instance, attribute.name)) != attribute.default
    }
