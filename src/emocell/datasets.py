"""Simulated studies with a planted style."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
import polars as pl

from emocell.arrays import FloatArray
from emocell.errors import InputError, format_list, format_suggestion, format_value
from emocell.fork_proxy import fork_safe
from emocell.validation import as_list, check_integer, check_real

__all__ = ["Study", "simulate"]

_DEFAULT_STYLE = {"B": 3, "C": 1, "D": 2, "M": 3}  # The style of the paper's case study.
_SCALE_BOUNDS = (1, 9)
_RATER_SD = 1.0
_DEFAULT_MAX_RATED = 1000
_RESERVED_COLUMNS = ("respondent", "id", "feature", "level")


@dataclass(frozen=True, eq=False)
class Study:
    """A simulated catalog with its surveys.

    Attributes
    ----------
    catalog : polars.DataFrame
        `id`, `brand` and the features. The brand "Planted" has the style, and "Other" does not.
    ratings : polars.DataFrame
        Answers from 1 to 9 about products: `respondent`, `id` and one column per axis.
    feature_ratings : polars.DataFrame
        Answers from 1 to 9 about levels: `respondent`, `feature`, `level` and one column per axis.
    style : dict of str to str
        The planted level of each feature in the style.
    """

    catalog: pl.DataFrame
    ratings: pl.DataFrame
    feature_ratings: pl.DataFrame
    style: dict[str, str]


@fork_safe
def simulate(
    products: int = 78,
    *,
    features: int = 18,
    levels: int = 4,
    style: Mapping[str, int] | None = None,
    share: float = 1 / 3,
    strength: float = 0.9,
    rated: int | None = None,
    raters: int = 20,
    axes: Sequence[str] = ("valence", "arousal"),
    seed: int = 0,
) -> Study:
    """Simulate a study. The defaults follow the paper's: 78 phones, features A to R, and the style B3 C1 D2 M3.

    Parameters
    ----------
    products, features, levels : int
        The number of products, of features, and of levels per feature. Feature B has the levels B1, B2 and so on.
    style : mapping of str to int, optional
        The planted level of each feature in the style, counted from 1. Each raises the rating on the first axis.
    share : float, default=1/3
        The proportion of products in the planted brand. 1 gives a single brand, as in the paper.
    strength : float, default=0.9
        The probability that a product of that brand is assigned each planted level, rather than a random one.
    rated : int, optional
        The number of rated products. By default all, up to 1,000.
    raters : int, default=20
        The number of answers per rated product and per level.
    axes : list of str, default=("valence", "arousal")
        The names of the rating scales.
    seed : int, default=0
        The random seed.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If a count or proportion is out of range, `style` has an unknown feature or level, or `axes` is invalid.

    Examples
    --------
    >>> study = simulate()
    >>> study.catalog.shape, study.style
    ((78, 20), {'B': 'B3', 'C': 'C1', 'D': 'D2', 'M': 'M3'})
    """
    product_count = check_integer(products, "products")
    feature_count = check_integer(features, "features")
    level_count = check_integer(levels, "levels")
    rater_count = check_integer(raters, "raters")
    rated_count = min(product_count, _DEFAULT_MAX_RATED if rated is None else check_integer(rated, "rated"))
    share = check_real(share, "share", 0, 1, inclusive=True)
    strength = check_real(strength, "strength", 0, 1, inclusive=True)
    axes = as_list(axes)
    if not axes or len(set(axes) - set(_RESERVED_COLUMNS)) < len(axes):
        raise InputError(f"axes must be one or more distinct names other than {format_list(_RESERVED_COLUMNS)}.")
    feature_names = [_format_feature_name(index) for index in range(feature_count)]
    planted_levels = _resolve_planted_levels(style, feature_names, level_count)
    rng = np.random.default_rng(check_integer(seed, "seed", min_value=0))

    codes = rng.integers(level_count, size=(feature_count, product_count), dtype=np.min_scalar_type(level_count))
    is_planted = rng.permutation(product_count) < round(share * product_count)
    effects = rng.normal(scale=0.3 / np.sqrt(feature_count), size=(feature_count, level_count, len(axes)))
    for feature_index, level_index in planted_levels.items():
        codes[feature_index, is_planted & (rng.random(product_count) < strength)] = level_index
        direction = np.array([1.0, *rng.normal(scale=0.5, size=len(axes) - 1)])
        effects[feature_index, level_index] += direction * 4 / len(planted_levels)
    effects -= effects.mean(axis=1, keepdims=True)

    level_names = [pl.Series(name, [f"{name}{index + 1}" for index in range(level_count)]) for name in feature_names]
    ids = pl.int_range(1, product_count + 1, eager=True).alias("id")
    brands = pl.Series("brand", ["Other", "Planted"]).gather(is_planted.astype(np.uint8))
    catalog = pl.DataFrame([ids, brands, *map(pl.Series.gather, level_names, codes, strict=True)])

    product_effects = np.sum([effects[index, codes[index, :rated_count]] for index in range(feature_count)], axis=0)
    rated_ids = ids.head(rated_count).to_frame()
    ratings = _simulate_survey(rated_ids, product_effects - 0.5, _RATER_SD, rater_count, axes, rng)

    # Raters agree more on the planted levels, which is the signal that the paper's density weights use.
    level_sds = np.full((feature_count, level_count, 1), 1.5 * _RATER_SD)
    level_sds[list(planted_levels), list(planted_levels.values())] = 0.7 * _RATER_SD
    all_levels = pl.DataFrame({"feature": np.repeat(feature_names, level_count), "level": pl.concat(level_names)})
    level_effects = 3 * effects.reshape(-1, len(axes))
    feature_ratings = _simulate_survey(all_levels, level_effects, level_sds.reshape(-1, 1), rater_count, axes, rng)

    planted_style = {feature_names[index]: level_names[index][level] for index, level in planted_levels.items()}
    return Study(catalog, ratings, feature_ratings, planted_style)


def _format_feature_name(index: int) -> str:
    """Return the spreadsheet column name for `index`: A to Z, then AA."""
    prefix = "" if index < 26 else _format_feature_name(index // 26 - 1)
    return prefix + ascii_uppercase[index % 26]


def _resolve_planted_levels(
    style: Mapping[str, int] | None, feature_names: list[str], level_count: int
) -> dict[int, int]:
    """Validate `style`, and return it as a mapping from feature index to level index."""
    if style is None:
        style = {name: min(level, level_count) for name, level in _DEFAULT_STYLE.items() if name in feature_names}
    for name, level in style.items():
        if name not in feature_names:
            raise InputError(
                f"style: there is no feature {format_value(name)}. {format_suggestion(name, feature_names)}"
            )
        if check_integer(level, f"style[{format_value(name)}]") > level_count:
            raise InputError(f"style: {name} has {level_count} levels, so it has no level {level}.")
    return {feature_names.index(name): level - 1 for name, level in style.items()}


def _simulate_survey(
    items: pl.DataFrame,
    effects: FloatArray,
    sd: float | FloatArray,
    rater_count: int,
    axes: Sequence[str],
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Simulate each rater's answer for each row of `items`: the scale midpoint + its row of `effects` + noise."""
    latent_answers = np.mean(_SCALE_BOUNDS) + effects + sd * rng.normal(size=(rater_count, *effects.shape))
    answers = np.rint(latent_answers).clip(*_SCALE_BOUNDS).astype(np.int64).reshape(-1, len(axes))
    respondents = pl.DataFrame({"respondent": np.arange(1, rater_count + 1)})
    return respondents.join(items, how="cross", maintain_order="left_right").with_columns(
        pl.Series(axis, column) for axis, column in zip(axes, answers.T, strict=True)
    )
