"""Hexadecimal sRGB colours as points in CIELAB, and their lightness, chroma and hue."""

import re
from collections.abc import Sequence

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.data.terms import compact_levels

COLOR_COMPONENTS = ("lightness", "chroma", "hue")

_HEX_REGEX = re.compile(r"#?([0-9a-fA-F]{3}|[0-9a-fA-F]{6})")
_RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])  # D65
_MIN_CHROMA_FOR_HUE = 2.0  # The hue of a greyer colour is not visible.
_MIN_COLOR_FRACTION = 0.9


def normalize_color(value: object) -> str | None:
    """Return `value` as "#rrggbb", or None unless it has three or six hexadecimal digits."""
    if (match := _HEX_REGEX.fullmatch(str(value).strip())) is None:
        return None
    digits = match[1].lower()
    return "#" + (digits if len(digits) == 6 else "".join(digit * 2 for digit in digits))


def are_colors(distinct_values: Sequence[str]) -> bool:
    """Return whether `distinct_values` are mostly colours. Order numbers such as "#100123" have no letters."""
    colors = [value for value in distinct_values if value.startswith("#") and normalize_color(value)]
    return len(colors) >= _MIN_COLOR_FRACTION * len(distinct_values) and not all(
        color[1:].isdigit() for color in colors
    )


def convert_to_lab(colors: Sequence[object]) -> FloatArray:
    """Return the CIELAB coordinates of the valid `colors`, of shape (n_colors, 3).

    >>> convert_to_lab(["#fff", "#FF0000"]).round().tolist()
    [[100.0, 0.0, 0.0], [53.0, 80.0, 67.0]]
    """
    digits = "".join(str(normalize_color(color))[1:] for color in colors)
    rgb = np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, 3) / 255
    linear_rgb = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    # Unlike BLAS, this gives a colour the same bits in every batch.
    xyz = (linear_rgb[:, None, :] * _RGB_TO_XYZ).sum(axis=2) / _RGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (29 / 6) ** 2 / 3 + 4 / 29).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=1)


def decode_colors(levels: Sequence[object], codes: Array) -> FloatArray:
    """Return the CIELAB coordinates of the `codes` of `levels`, of shape (n_rows, 3), with NaN for code 0."""
    used_levels, used_codes = compact_levels(levels, codes)
    return np.vstack([np.full(3, np.nan), convert_to_lab(used_levels)]).take(used_codes, axis=0)


def compute_color_component(lab: FloatArray, component: str) -> FloatArray:
    """Return one of `COLOR_COMPONENTS`, to one decimal. The hue is in degrees, and NaN for a grey."""
    lightness, a, b = lab.T
    if component == "lightness":
        return np.asarray(lightness.round(1))
    chroma = np.hypot(a, b).round(1)
    if component == "chroma":
        return np.asarray(chroma)
    return np.where(chroma >= _MIN_CHROMA_FOR_HUE, (np.degrees(np.arctan2(b, a)) % 360).round(1), np.nan)
