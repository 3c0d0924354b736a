"""How a survey is interpreted: the user's options, and the encoding that the reader inferred."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from emocell.errors import InputError, format_list, format_suggestion, format_value
from emocell.io.raw_table import ReadOptions
from emocell.io.survey.column_names import RESPONDENT_COLUMNS
from emocell.io.survey.linguistic_scale import LinguisticScale, get_answer_values
from emocell.validation import as_list

type ValueRange = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """The validated keyword arguments of `read_survey`, which documents them."""

    product: tuple[str, ...] = ()
    respondent: str | None = None
    segments: tuple[str, ...] = ()
    scales: tuple[str, ...] = ()
    scale_renames: Mapping[str, str] = field(default_factory=dict)
    """The keyword `scales`, if it is a mapping from each scale's name in the survey to its name in the result."""
    answers: Mapping[str | None, LinguisticScale] = field(default_factory=dict)
    """The linguistic scale of each rating scale. The key None applies to all of them."""
    missing: tuple[float | str, ...] = ()
    limits: ValueRange | None = None
    reverse: tuple[str, ...] = ()
    blank: float | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_broken: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any] | None) -> Self:
        """Validate keyword arguments of `read_survey`. `products` is ignored, since a base supplies its own ids."""
        if not isinstance(keywords, Mapping | None):
            raise InputError(
                f'survey_options must be a mapping, such as {{"reverse": ["heavy"]}}, not {format_value(keywords)}.',
                parameter="survey_options",
            )
        keywords = keywords or {}
        valid_names = [*(option.name for option in fields(cls) if option.name != "scale_renames"), "products"]
        if unknown_names := [name for name in keywords if name not in valid_names]:
            raise InputError(
                f"survey_options: there is no option {format_value(unknown_names[0])}. "
                f"{format_suggestion(unknown_names[0], valid_names)}",
                parameter="survey_options",
            )
        blank = keywords.get("blank")
        if blank is not None and not _is_finite_number(blank):
            raise InputError(f"blank must be a finite number, not {format_value(blank)}.", parameter="blank")
        sheet = keywords.get("sheet")
        respondent = keywords.get("respondent")
        scales = keywords.get("scales")
        scale_renames = _validate_renames(scales) if isinstance(scales, Mapping) else {}
        options = cls(
            product=tuple(map(str, as_list(keywords.get("product")))),
            respondent=None if respondent is None else str(respondent),
            segments=tuple(dict.fromkeys(map(str, as_list(keywords.get("segments"))))),
            scales=tuple(scale_renames.values() if isinstance(scales, Mapping) else map(str, as_list(scales))),
            scale_renames=scale_renames,
            answers=_validate_answers(keywords.get("answers")),
            missing=tuple(map(_validate_missing_code, as_list(keywords.get("missing")))),
            limits=_validate_limits(keywords.get("limits")),
            reverse=tuple(map(str, as_list(keywords.get("reverse")))),
            blank=None if blank is None else float(blank),
            sheet=int(sheet) if isinstance(sheet, Integral) else sheet,
            encoding=keywords.get("encoding"),
            separator=keywords.get("separator"),
            decimal=keywords.get("decimal"),
            skip_broken=bool(keywords.get("skip_broken")),
        )
        options.to_read_options()  # Validates the file options.
        return options

    def to_keywords(self) -> dict[str, Any]:
        """Return the non-default options as JSON-serializable values that `from_keywords` accepts."""
        keywords = self._get_non_defaults()
        if self.scale_renames:
            keywords["scales"] = dict(keywords.pop("scale_renames"))
        if self.answers:
            answer_values = {name: get_answer_values(scale) for name, scale in self.answers.items()}
            keywords["answers"] = answer_values.get(None, answer_values)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in keywords.items()}

    def to_read_options(self) -> ReadOptions:
        """Return the options that concern the file format."""
        return ReadOptions(
            encoding=self.encoding,
            separator=self.separator,
            sheet=self.sheet,
            decimal=self.decimal,
            skip_broken=self.skip_broken,
        )

    def list_names(self) -> set[str]:
        """Return the names of all columns and scales that the options mention."""
        names = (*self.product, self.respondent, *self.segments, *self.scales, *self.reverse, *self.answers)
        return {name for name in names if name is not None}

    def override(self, overrides: SurveyOptions) -> Self:
        """Return a copy with the non-default options of `overrides`."""
        return replace(self, **overrides._get_non_defaults())

    def _get_non_defaults(self) -> dict[str, Any]:
        defaults = vars(SurveyOptions())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _validate_renames(scales: Mapping[Any, Any]) -> dict[str, str]:
    names = list(scales.values())
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise InputError(
            f'scales must map each scale to a distinct name, as in {{"Q1": "warm"}}, not to {format_list(names)}.',
            parameter="scales",
        )
    if reserved_names := {"id", *RESPONDENT_COLUMNS}.intersection(names):
        raise InputError(f"scales: {format_list(sorted(reserved_names))} names a key column.", parameter="scales")
    return {str(old_name): new_name for old_name, new_name in scales.items()}


def _validate_answers(answers: Any) -> dict[str | None, LinguisticScale]:
    if answers is None:
        return {}
    is_per_scale = isinstance(answers, Mapping) and not any(isinstance(value, Real) for value in answers.values())
    answers_by_scale = {str(name): value for name, value in answers.items()} if is_per_scale else {None: answers}
    return {
        name: value if isinstance(value, LinguisticScale) else LinguisticScale(value)
        for name, value in answers_by_scale.items()
    }


def _validate_missing_code(code: Any) -> float | str:
    return float(code) if _is_finite_number(code) and not isinstance(code, bool) else str(code)


def _validate_limits(limits: Any) -> ValueRange | None:
    match limits:
        case None:
            return None
        case [low, high] if _is_finite_number(low) and _is_finite_number(high) and low < high:
            return float(low), float(high)
    raise InputError(
        f"limits must be the lowest and the highest rating, such as (1, 7), not {limits!r}.", parameter="limits"
    )


@dataclass(frozen=True, kw_only=True)
class ScaleEncoding:
    """How the cells of one rating scale map to ratings."""

    answer_values: LinguisticScale | None = None
    missing_codes: tuple[float, ...] = ()
    """The inferred codes. Those that the user listed are in `SurveyOptions.missing`."""
    blank_value: float | None = None
    """The rating that an empty cell stands for, or None if it is missing."""
    reversal_bounds: ValueRange | None = None
    """For a reversed scale, (low, high): a cell with value x is stored as low + high - x."""


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The key columns that were found by their values, which a small batch may not show."""

    product: str | None = None
    respondent: str | None = None
    respondent_prefix: str | None = None
    """The text before the number in each header, if the survey has one column per respondent."""

    def fill_from(self, other: ColumnRoles) -> Self:
        """Return a copy that takes its unknown roles from `other`."""
        return replace(self, **{role: name for role, name in vars(other).items() if getattr(self, role) is None})


@dataclass(frozen=True, kw_only=True)
class SurveyEncoding:
    """The decisions that the reader made about a survey, to be applied to later batches of it.

    It holds no ids and no ratings.
    """

    scales: Mapping[str, ScaleEncoding] = field(default_factory=dict)
    excluded_names: tuple[str, ...] = ()
    """The questions that had answers, but are not rating scales."""
    choices: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each multi-select question, the name of each choice's indicator scale."""
    decimal_mark: str | None = None
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    has_unshown_products: bool = False
    """Whether a product without any answer was not shown, so that its unchecked boxes are missing and not 0."""

    def select_scales(self, scale_names: Collection[str]) -> Self:
        """Return a copy without the scales that are not in `scale_names`."""
        choices = {
            question: {choice: name for choice, name in indicators.items() if name in scale_names}
            for question, indicators in self.choices.items()
        }
        return replace(
            self,
            scales={name: scale for name, scale in self.scales.items() if name in scale_names},
            choices={question: indicators for question, indicators in choices.items() if indicators},
        )

    def to_json(self) -> dict[str, Any]:
        """Return a JSON-serializable payload for `from_json`."""
        return {
            "scales": {
                name: {
                    "answer_values": scale.answer_values and get_answer_values(scale.answer_values),
                    "missing_codes": list(scale.missing_codes),
                    "blank_value": scale.blank_value,
                    "reversal_bounds": scale.reversal_bounds and list(scale.reversal_bounds),
                }
                for name, scale in self.scales.items()
            },
            "excluded_names": list(self.excluded_names),
            "choices": {question: dict(indicators) for question, indicators in self.choices.items()},
            "decimal_mark": self.decimal_mark,
            "roles": dict(vars(self.roles)),
            "has_unshown_products": self.has_unshown_products,
        }

    @classmethod
    def from_json(cls, payload: Any) -> Self:
        """Rebuild an encoding from the payload of `to_json`, or from `{}`. Raise ValueError if it is malformed."""
        if payload == {}:
            return cls()
        match payload:
            case {
                "scales": dict(scales),
                "excluded_names": list(excluded_names),
                "choices": dict(choices),
                "decimal_mark": None | "." | "," as decimal_mark,
            } if all(isinstance(indicators, dict) for indicators in choices.values()):
                return cls(
                    scales={name: _parse_scale_encoding(scale) for name, scale in scales.items()},
                    excluded_names=tuple(map(str, excluded_names)),
                    choices={
                        question: {choice: str(name) for choice, name in indicators.items()}
                        for question, indicators in choices.items()
                    },
                    decimal_mark=decimal_mark,
                    roles=_parse_roles(payload.get("roles", vars(ColumnRoles()))),
                    has_unshown_products=bool(payload.get("has_unshown_products")),
                )
        raise ValueError(f"invalid survey encoding: {payload!r:.200}")


def _parse_roles(payload: Any) -> ColumnRoles:
    match payload:
        case {
            "product": None | str() as product,
            "respondent": None | str() as respondent,
            "respondent_prefix": None | str() as prefix,
        }:
            return ColumnRoles(product=product, respondent=respondent, respondent_prefix=prefix)
    raise ValueError(f"invalid column roles: {payload!r:.200}")


def _parse_scale_encoding(payload: Any) -> ScaleEncoding:
    match payload:
        case {
            "answer_values": None | dict() as answer_values,
            "missing_codes": list(missing_codes),
            "blank_value": blank_value,
            "reversal_bounds": None | [_, _] as bounds,
        } if all(map(_is_finite_number, [*missing_codes, *(bounds or ()), 0 if blank_value is None else blank_value])):
            return ScaleEncoding(
                answer_values=None if answer_values is None else LinguisticScale(answer_values),
                missing_codes=tuple(map(float, missing_codes)),
                blank_value=None if blank_value is None else float(blank_value),
                reversal_bounds=None if bounds is None else (float(bounds[0]), float(bounds[1])),
            )
    raise ValueError(f"invalid scale encoding: {payload!r:.200}")
