"""`StyleSet`: the styles of all values of a column, and their similarities."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import FloatArray
from emocell.display import TabularResult, concat_columns, make_unique_name
from emocell.errors import InputError, format_count, format_suggestion, format_value
from emocell.fork_proxy import fork_safe
from emocell.style.critical_features import StyleFeature
from emocell.style.style import Style, tabulate_features
from emocell.validation import check_integer

MAX_COMPARED_STYLES = 5_000
_MAX_PRINTED_FEATURES = 3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StyleSet(TabularResult, Mapping[Any, Style]):
    """A mapping from each value of a column to its `Style`, the largest first. See `CaseBase.extract_styles`.

    All tests are complete. A `Style` object is assembled when it is first accessed, and fits its membership on first
    use. Pickling does both for every style.

    Attributes
    ----------
    by : tuple of str
        The columns. With several, each key is a tuple.
    sizes : dict
        The number of products of each key.
    """

    by: tuple[str, ...]
    sizes: dict[Any, int]
    _profiles: FloatArray  # (n_styles, n_levels). Their inner products are the similarities.
    _build_style: Callable[[int], Style]
    _find_features: Callable[[int], Sequence[StyleFeature] | None]  # None if that needs the whole `Style`.
    _styles: dict[Any, Style] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cases, which `_build_style` and `_find_features` refer to."""
        styles = tuple(self.values())
        features = tuple(style.features for style in styles)
        return vars(self) | {"_build_style": styles.__getitem__, "_find_features": features.__getitem__}

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.sizes)

    def __contains__(self, key: object) -> bool:
        return key in self.sizes

    def __getitem__(self, key: Any) -> Style:
        if key not in self._styles:
            self._styles.setdefault(key, self._build_style(self._get_index(key)))
        return self._styles[key]

    @property
    def names(self) -> list[str]:
        """Each key as text."""
        return [", ".join(map(str, key)) if len(self.by) > 1 else str(key) for key in self]

    @property
    def similarities(self) -> FloatArray:
        """The numbers of `compute_similarity`, with shape (n_styles, n_styles)."""
        if len(self) > MAX_COMPARED_STYLES:
            raise InputError(
                f"There are {len(self):,} styles, and a similarity matrix is limited to {MAX_COMPARED_STYLES:,}. "
                "Extract fewer with a larger min_size."
            )
        similarities: FloatArray = self._profiles @ self._profiles.T
        np.fill_diagonal(similarities, 1)
        return similarities

    @fork_safe
    def compute_similarity(self) -> pl.DataFrame:
        """Compute how alike each two styles are: the cosine of their vectors of level gaps, shrunk for small styles.

        Returns
        -------
        polars.DataFrame
            The column `style` with `names`, and then one column per style. The values are from -1 to 1, and are
            positive for styles that depart from the catalog in the same directions.

        Raises
        ------
        InputError
            If there are more than 5,000 styles.
        """
        columns = {"style": pl.Series(self.names)}
        for name, similarities in zip(self.names, self.similarities, strict=True):
            columns[make_unique_name(name, columns)] = pl.Series(similarities)
        return pl.DataFrame(columns)

    def find_rivals(self, key: Any, n: int = 3) -> list[tuple[Any, float]]:
        """Find the styles that are most similar to one.

        Parameters
        ----------
        key : object
            The key of a style.
        n : int, default=3
            The maximum number of other styles.

        Returns
        -------
        list of tuple
            Their keys and similarities, the most similar first.

        Raises
        ------
        InputError
            If `n` is not a positive integer.
        KeyError
            If there is no such style.
        """
        n = check_integer(n, "n")
        index = self._get_index(key)
        similarities = self._profiles @ self._profiles[index]
        order = np.argsort(-similarities, kind="stable")
        keys = list(self)
        return [(keys[other], float(similarities[other])) for other in order[order != index][:n]]

    @fork_safe
    def to_polars(self) -> pl.DataFrame:
        """Concatenate the critical features of all styles.

        Returns
        -------
        polars.DataFrame
            The columns in `by` and `size`, followed by those of `Style.to_polars`. A style without critical features
            has one row, with nulls in those.
        """
        features = [self._get_features(key) for key in self]
        counts = np.array([len(each) for each in features])
        style_indices = np.arange(len(self)).repeat(np.maximum(counts, 1))
        has_feature = counts[style_indices] > 0
        feature_indices = pl.Series(has_feature.cumsum() - 1).scatter(np.flatnonzero(~has_feature), None)
        table = tabulate_features([feature for each in features for feature in each])
        return concat_columns(self._build_key_table()[style_indices], table.select(pl.all().gather(feature_indices)))

    def _get_features(self, key: Any) -> Sequence[StyleFeature]:
        """Return `self[key].features`, if possible without assembling the style."""
        features = None if key in self._styles else self._find_features(self._get_index(key))
        return self[key].features if features is None else features

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {key: index for index, key in enumerate(self)}

    def _get_index(self, key: Any) -> int:
        if key not in self._indices:
            raise KeyError(f"There is no style {format_value(key)}. {format_suggestion(key, self.names)}")
        return self._indices[key]

    def _build_key_table(self) -> pl.DataFrame:
        key_columns = zip(*self, strict=True) if len(self.by) > 1 else [self]
        keys = [pl.Series(name, list(values), strict=False) for name, values in zip(self.by, key_columns, strict=True)]
        return concat_columns(pl.DataFrame(keys), pl.DataFrame({"size": list(self.sizes.values())}))

    def _format_heading(self) -> list[str]:
        return [f"{format_count(len(self), 'style')} by {' and '.join(self.by)}, the largest first"]

    def _build_display_head(self, max_rows: int | None) -> tuple[pl.DataFrame, int]:
        texts = [format_strongest_features(self[key]) or "none" for key in list(self)[:max_rows]]
        table = concat_columns(self._build_key_table()[:max_rows], pl.DataFrame({"strongest features": texts}))
        return table, len(self)

    def _format_truncation_note(self, hidden_count: int) -> str:
        return f"… and {format_count(hidden_count, 'more style')}."


def format_strongest_features(style: Style) -> str:
    """Return the labels of the strongest critical features of `style` that repeat no other."""
    return "; ".join([feature.label for feature in style.features if feature.repeats is None][:_MAX_PRINTED_FEATURES])
