"""Units and currencies around numbers: their recognition, and conversion among metric and byte units."""

import re
from typing import NamedTuple

import polars as pl

# These are units even where the numbers give no evidence. Case-sensitive, so that 2G, 3G and 4G are not grams.
UNIT_PATTERN = (
    r"(?:[%‰$€£¥₹₩°\x22]|°[CF]|[µμmck]?m[23²³]?|in|inch|inches|ft|[mk]?g|Kg|lbs?|oz|[mc]?[lL]|cc|ms|sec|min|"
    r"[kMG]?Hz|[kKMGT]B|MP|mAh|k?Wh?|V|hp|dB|px|rpm|mph|mpg|km/h|USD|EUR|GBP|CHF|JPY|CNY)"
)
_SYMBOL_PATTERN = "[$¢-¥֏؋৳฿៛₠-₿]"
CURRENCY_PATTERN = rf"(?:{_SYMBOL_PATTERN}|USD|EUR|GBP|CHF)"

_LETTER_PATTERN = r"[^\s\d!#&'()*+,\-.:;<=>?@\[\]^_{|}~\\]"
_WORD_PATTERN = rf"{_LETTER_PATTERN}{{1,12}}\.?"
# ASCII letters that touch the number, as in B3 and V6, make a code.
_PREFIX_PATTERN = (
    rf"(?:[A-Z]{{1,3}} ?)?{CURRENCY_PATTERN} ?|[A-Z]{{3}} |[A-Za-z]{{1,2}}(?:\. ?| )|[^\x00-\x7f\d]{{1,3}}\.? ?"
)
_SUFFIX_PATTERN = rf" ?(?:[a-z]?m[23]|{_WORD_PATTERN}(?:[ .]{_LETTER_PATTERN}{{1,2}}\.?)?)"
QUANTITY_PATTERN = rf"^(-?)({_PREFIX_PATTERN})?([-+]?[.,]?\d(?:[\d.,'’ ]*\d)?(?:[eE][-+]?\d+)?)({_SUFFIX_PATTERN})?$"
"""Its groups are a minus sign, the text before the number, the number, and the text after it."""

_KNOWN_UNIT_REGEX = re.compile(rf"{UNIT_PATTERN}|.*{_SYMBOL_PATTERN}.*")
_METRIC_FACTORS = {"n": 1e-9, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "d": 0.1, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIXES_BY_BASE = {"g": "μmk", "m": "nμmck", "l": "mcd", "L": "mcd", "Hz": "kMG", "W": "mk", "Wh": "k", "V": "mk"}
_SCALES: dict[str, tuple[str, float]] = {
    **{
        prefix + base: (base.lower(), _METRIC_FACTORS[prefix])
        for base, prefixes in (_PREFIXES_BY_BASE | {"Ah": "m"}).items()
        for prefix in ("", *prefixes)
    },
    **{prefix + base: ("byte", 1024.0**power) for power, prefix in enumerate("KMGT") for base in ("B", "iB")},
}
"""The dimension of each convertible unit, and its size."""
# A single letter keeps its case, and so does milli before a unit that also takes mega.
_SCALES_BY_LOWER_CASE = {
    unit.lower(): scale for unit, scale in _SCALES.items() if len(unit) > 1 and unit not in ("mW", "mV")
}
_MIN_PRICE = 100  # Below this, integers after letters are model numbers, as in "Mk 2".


class Quantities(NamedTuple):
    """The result of `split_quantities`."""

    numerals: pl.Series  # Without their unit. Other cells are unchanged.
    units: list[str]  # The units that occur, sorted.
    unit: str | None  # The unit of the result; None if there is none, or `units` cannot be converted to one.
    factors: pl.Series | None = None  # Converts each numeral to `unit`, if any needs that. Null if it has no unit.

    def convert(self, numbers: pl.Series) -> pl.Series:
        """Convert `numbers`, which were parsed from `numerals`, to `unit`."""
        # Rounding removes the binary error of products such as 1.1 × 1000.
        return numbers if self.factors is None else (numbers * self.factors).round(10)


def split_quantities(cells: pl.Series, catalog_unit: str | None = None, *, infers_units: bool = True) -> Quantities:
    """Separate the numerals in the distinct, normalised `cells` from their units.

    The result is in `catalog_unit`, or else in the smallest unit that occurs. If `infers_units`, any text that most
    numbers share is a unit, unless the numbers look like codes.

    >>> quantities = split_quantities(pl.Series(["900 g", "1.2kg", "heavy"]))
    >>> quantities.numerals.to_list(), quantities.unit, quantities.factors.to_list()
    (['900', '1.2', 'heavy'], 'g', [1.0, 1000.0, None])
    """
    sign, prefix, number, suffix = cells.str.extract_groups(QUANTITY_PATTERN).struct.unnest()
    cell_units = (prefix.fill_null("") + suffix.fill_null("")).str.strip_chars().str.replace_all(" +", " ")
    spellings_by_scale: dict[tuple[str, float], list[str]] = {}
    for spelling in cell_units.filter(cell_units != "").unique().sort():
        spellings_by_scale.setdefault(_get_scale(spelling), []).append(spelling)

    catalog_scale = _get_scale(catalog_unit) if catalog_unit else None
    majority_unit = None
    if infers_units and spellings_by_scale:
        majority_unit = cell_units.filter(cell_units != "").mode().sort()[0]
    scales: dict[str, tuple[str, float]] = {}
    for scale, spellings in spellings_by_scale.items():
        is_unit = scale == catalog_scale or any(map(_is_known_unit, spellings))
        if not is_unit and majority_unit in spellings:
            mask = cell_units.is_in(spellings)
            is_majority = 2 * mask.sum() > number.count()
            is_unit = is_majority and _are_measurements(*(part.filter(mask) for part in (prefix, number, suffix)))
        if is_unit:
            scales |= dict.fromkeys(spellings, scale)

    units = sorted(scales)
    dimensions = {scale[0] for scale in (*scales.values(), catalog_scale) if scale}
    if not units or len(dimensions) > 1:
        return Quantities(cells, units, None)
    unit = catalog_unit or min(reversed(units), key=scales.__getitem__)
    numerals = (sign + number).zip_with(cell_units.is_in(units), cells).alias(cells.name)
    factors = {spelling: size / _get_scale(unit)[1] for spelling, (_, size) in scales.items()}
    if set(factors.values()) == {1}:
        return Quantities(numerals, units, unit)
    cell_factors = cell_units.replace_strict(factors, default=None, return_dtype=pl.Float64)
    return Quantities(numerals, units, unit, cell_factors.set(cells == "0", 1.0))  # Zero needs no unit.


def _get_scale(unit: str) -> tuple[str, float]:
    """Return the dimension and the size of `unit`. Any other unit is its own dimension, in singular and plural."""
    key = unit.lower().removesuffix(".")
    return _SCALES.get(unit) or _SCALES_BY_LOWER_CASE.get(key) or ("unit " + re.sub(r"(?<=..)s$", "", key), 1.0)


def _is_known_unit(unit: str) -> bool:
    return unit in _SCALES or unit.lower() in _SCALES_BY_LOWER_CASE or _KNOWN_UNIT_REGEX.fullmatch(unit) is not None


def _are_measurements(prefixes: pl.Series, numerals: pl.Series, suffixes: pl.Series) -> bool:
    """Return whether numbers that share an affix are measurements, rather than codes such as 4G or "No. 12"."""
    if numerals.n_unique() < 2:
        return False
    integers = numerals.cast(pl.Int64, strict=False)
    if integers.has_nulls():
        return True
    values = integers.to_numpy()
    if prefixes.count():
        is_counter = values.max() - values.min() < 2 * len(values)
        return bool(values.max() >= _MIN_PRICE and not is_counter)
    return bool(values.max() >= 10 or not suffixes.str.contains("^[A-Za-z]").all())
