"""Exception classes, and the formatting that their messages share."""

import difflib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import islice
from string.templatelib import Template, convert
from types import ModuleType
from typing import NamedTuple

IMPORTING_PROCESS_ID = os.getpid()  # Set here because `import emocell` loads no other module.

_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep
_MAX_SUGGESTION_CANDIDATES = 20_000


class Argument(NamedTuple):
    """A keyword argument that a message recommends. The command line prints the equivalent option instead.

    Interpolate it into a template string: `InputError(t"Pass {Argument('limits', (1, 7))}.")`. The default `value`
    prints as `limits=`. `function` names the reader that takes the argument.
    """

    name: str
    value: object = ...
    function: str | None = None

    def __str__(self) -> str:
        suffix = f" to {self.function}" if self.function else ""
        return f"{self.name}={'' if self.value is ... else _format_literal(self.value)}{suffix}"


type Message = str | Template


class StructuredMessage(Exception):
    """An error or warning that keeps each recommended `Argument` separate from the text around it.

    `parameter` names the argument that caused it, for callers that handle the error.
    """

    def __init__(self, message: Message = "", *, parameter: str | None = None) -> None:
        self.parts = tuple(_flatten_message(message))
        self.parameter = parameter
        super().__init__(self.format_message(str))

    def format_message(self, format_argument: Callable[[Argument], str]) -> str:
        """Return the message, with each `Argument` formatted by `format_argument`."""
        return "".join(format_argument(part) if isinstance(part, Argument) else part for part in self.parts)


class InputError(StructuredMessage, ValueError):
    """The input is invalid. The message names the location, the cause and the fix."""


class InputWarning(StructuredMessage, UserWarning):
    """The input was accepted, but part of it was dropped or reinterpreted."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def _flatten_message(message: Message) -> Iterator[str | Argument]:
    """Yield the text and the arguments of `message`, and of any templates and errors that it interpolates."""
    for part in message if isinstance(message, Template) else [str(message)]:
        if isinstance(part, str):
            yield part
        elif isinstance(part.value, Argument):
            yield part.value
        elif isinstance(part.value, StructuredMessage):
            yield from part.value.parts
        elif isinstance(part.value, Template):
            yield from _flatten_message(part.value)
        else:
            yield format(convert(part.value, part.conversion), part.format_spec)


def _format_literal(value: object) -> str:
    """Format `value` as Python source, with strings in double quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_value(key)}: {_format_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_format_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return format_value(value)


def warn_input(message: Message) -> None:
    """Issue an `InputWarning`, attributed to the first stack frame outside this package."""
    warnings.warn(InputWarning(message), stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))


def format_value(value: object) -> str:
    """Format a string in double quotes, and any other value with `str`."""
    return f'"{value}"' if isinstance(value, str) else str(value)


def format_list(values: Iterable[object], max_count: int = 5) -> str:
    """Format the first `max_count` values, followed by the count of the others."""
    values = list(values)
    head = ", ".join(map(format_value, values[:max_count]))
    return f"{head} and {len(values) - max_count:,} more" if len(values) > max_count else head


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: "1 product", "1,200 products"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def find_closest_match(value: object, candidates: Iterable[object]) -> object | None:
    """Return the candidate whose spelling is closest to `value`, or None if none is close."""
    by_spelling = {str(candidate).casefold(): candidate for candidate in islice(candidates, _MAX_SUGGESTION_CANDIDATES)}
    matches = difflib.get_close_matches(str(value).casefold(), by_spelling, n=1)
    return by_spelling[matches[0]] if matches else None


def format_suggestion(value: object, candidates: Iterable[object]) -> str:
    """Return a sentence that suggests the candidate closest to `value`, or else lists the candidates."""
    candidates = list(candidates)
    match = find_closest_match(value, candidates)
    if match is not None:
        return f"Did you mean {format_value(match)}?"
    return f"The choices are {format_list(candidates, 12)}." if candidates else "There is none to choose from."


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise a `MissingExtraError` that names the `extra` which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{module} is not installed. Install the "{extra}" extra, in the emocell directory: '
            f'pip install ".[{extra}]"'
        ) from error
