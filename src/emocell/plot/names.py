"""The display names of columns, scales and levels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

lazy from matplotlib.axes import Axes

from emocell.data.cases import Cases
from emocell.data.filters import between, format_level
from emocell.data.schema import Feature
from emocell.display import format_cell
from emocell.errors import InputError, format_suggestion, format_value

type NameMapping = Mapping[Any, str]
"""Display names, keyed by a column, a scale, a level of any column, or a (column, level) pair."""

_INNER_UNDERSCORE = re.compile(r"(?<=[^\W_])_(?=[^\W_])")
_SNAKE_CASE = re.compile(r"[a-z]+(?:_[a-z]+)+")
_METAFIELD_SUFFIX = re.compile(r"(?<=\S) \(product\.metafields\.[^()]+\)$")  # Shopify appends it to a custom field.
_UNITS = {unit.lower(): unit for unit in ("mm", "cm", "km", "g", "kg", "ml", "ms", "Hz", "dB", "mAh", "MB", "GB", "px")}
_UNITS |= {"eur": "EUR", "usd": "USD", "pct": "%"}
_UNIT_SUFFIX = re.compile(rf"(?<=[^\W_]{{2}})_({'|'.join(_UNITS)})$")


@dataclass(frozen=True)
class DisplayNames:
    """The user's names, keyed by text or by (column, level text). By default, "net_weight_g" is "net weight (g)"."""

    overrides: Mapping[str | tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def from_argument(cls, names: NameMapping | None, cases: Cases) -> Self:
        """Validate `names` against the columns, scales, segments and levels of `cases`."""
        if names is None:
            return cls()
        if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in names.values()):
            raise InputError(
                'names must map columns and levels to text, as in {"h_cm": "height", ("os", "s60"): "Symbian"}.',
                parameter="names",
            )
        levels = _list_levels(cases)
        valid_keys = dict.fromkeys([*levels, *(level for column in levels.values() for level in column or ())])
        overrides: dict[str | tuple[str, str], str] = {}
        for key, name in names.items():
            if isinstance(key, tuple) and len(key) == 2:
                column = _check_key(key[0], levels, "column")
                valid_levels = levels[column]
                level = format_cell(key[1]) if valid_levels is None else _check_key(key[1], valid_levels, "level")
                overrides[column, level] = name
            else:
                overrides[_check_key(key, valid_keys, "column, scale or level")] = name
        return cls(overrides)

    def format_column(self, column: str) -> str:
        """Return the name of a column or a scale."""
        name = _UNIT_SUFFIX.sub(lambda match: f" ({_UNITS[match[1]]})", _METAFIELD_SUFFIX.sub("", column))
        return format_cell(self.overrides.get(column, _INNER_UNDERSCORE.sub(" ", name)))

    def format_feature(self, feature: Feature) -> str:
        """Return the name of the column of `feature`, followed by its tag or component if it has one."""
        column = self.format_column(feature.column)
        if feature.tag is not None:
            return f"{column}: {self.format_value(feature.column, feature.tag)}"
        return column + format_cell(feature.name.removeprefix(feature.column))

    def format_value(self, column: str, value: object) -> str:
        """Return the name of a `value` of `column`."""
        return self.get_override(column, value) or _replace_underscores(format_cell(value))

    def format_level(self, feature: Feature, level: object) -> str:
        """Return the name of a `level` of `feature`. That of a tag is "yes" or "no"."""
        if feature.tag is not None:
            return "yes" if level == feature.tag else "no"
        return self.get_override(feature.column, level) or _replace_underscores(format_level(feature, level))

    def get_override(self, column: str, value: object) -> str | None:
        """Return the user's name for a `value` of `column`, or None if there is none."""
        if isinstance(value, between):
            return None
        text = format_cell(value) if isinstance(value, float) else str(value)
        name = self.overrides.get((column, text)) or (self.overrides.get(text) if isinstance(value, str) else None)
        return name and format_cell(name)

    def substitute(self, text: str, columns: Collection[str]) -> str:
        """Replace each of `columns` in `text` with its name, where it is a whole word."""
        if not columns:
            return text
        pattern = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)(?:{pattern})(?!\w)", lambda match: self.format_column(match[0]), text)

    def rename_axes(self, ax: Axes, columns: Collection[str], legend_names: Mapping[str, str] | None = None) -> None:
        """Substitute `columns` in the axis labels of `ax`, and replace the legend entries in `legend_names`."""
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_text(self.substitute(label.get_text(), columns))
        legend = ax.get_legend()
        for entry in legend.get_texts() if legend else ():
            entry.set_text((legend_names or {}).get(entry.get_text(), entry.get_text()))


def _replace_underscores(level: str) -> str:
    """Convert lower-case words joined by underscores to a phrase. A code such as "A02_b" is unchanged."""
    return level.replace("_", " ") if _SNAKE_CASE.fullmatch(level) else level


def _list_levels(cases: Cases) -> dict[str, Mapping[str, None] | None]:
    """Return the levels of each column, scale and segment column as text, or None where any value is valid."""
    ratings = cases.ratings
    levels: dict[str, Mapping[str, None] | None] = dict.fromkeys(cases.schema.id_columns)
    for name, column in cases.schema.columns.items():
        values = column.tags.values() if column.kind == "tags" else column.levels
        levels[name] = dict.fromkeys(map(str, values)) or None
    if ratings is not None:
        levels |= dict.fromkeys(ratings.axes)
        if ratings.segments is not None:
            levels |= {column.name: dict.fromkeys(column.drop_nulls().unique()) for column in ratings.segments}
    return levels


def _check_key(key: object, valid_keys: Mapping[str, object], noun: str) -> str:
    if str(key) not in valid_keys:
        raise InputError(
            f"names: there is no {noun} {format_value(key)}. {format_suggestion(key, valid_keys)}", parameter="names"
        )
    return str(key)
