"""Validation of scalar arguments."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

lazy import numpy as np

from emocell.errors import InputError, format_list, format_value


def check_integer(value: object, name: str, min_value: int = 1) -> int:
    """Return the argument `name` as an int, or raise unless it is an integer of at least `min_value`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < min_value:
        raise InputError(
            f"{name} must be an integer of at least {min_value}, not {format_value(value)}.", parameter=name
        )
    return int(value)


def check_real(value: object, name: str, low: float, high: float = math.inf, *, inclusive: bool = False) -> float:
    """Return the argument `name` as a float, or raise unless it is a number between `low` and `high`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (inclusive and number in (low, high)):
            return number
    if inclusive:
        interval = f"from {low} to {high}"
    else:
        interval = f"above {low} and below {high}" if high < math.inf else f"above {low}"
    raise InputError(f"{name} must be a number {interval}, not {format_value(value)}.", parameter=name)


def check_boolean(value: object, name: str) -> None:
    """Raise unless the argument `name` is a Python or NumPy bool."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {format_value(value)}.", parameter=name)


def check_option(value: object, name: str, options: Collection[str]) -> str:
    """Return the entry of `options` that equals the argument `name`, ignoring case and outer spaces, or raise."""
    for option in options:
        if isinstance(value, str) and value.strip().casefold() == option.casefold():
            return option
    raise InputError(f"{name} must be one of {format_list(options, 12)}, not {format_value(value)}.", parameter=name)


def as_list(values: object) -> list[Any]:
    """Convert None, a scalar or an iterable to a list. A string is a scalar."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
