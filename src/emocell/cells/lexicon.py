"""Lexicons of cells in one emotion space, and cells fitted to the ratings of a case."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.cells.cell import EmotionalCell
from emocell.cells.concept import FuzzySet, combine_fuzzy_sets
from emocell.cells.fitting import CellParameters, compute_normal_cell_parameters, fit_cell_parameters
from emocell.cells.gaussian_mixture import MixtureBatch
from emocell.cells.phrases import Phrase, parse_phrase
from emocell.cells.points import PointsLike, check_names, select_complete_rows
from emocell.cells.reach import compute_reach_membership
from emocell.cells.space import AffineMap, Range, Ranges, RangeSource, Space, is_rating_scale
from emocell.data.cases import Cases
from emocell.data.ratings import FeatureRatings, Ratings
from emocell.display import TabularResult
from emocell.errors import Argument, InputError, format_count, format_list, format_suggestion, format_value
from emocell.fork_proxy import fork_safe
from emocell.io.catalog import Table, read_typed_frame
from emocell.io.dataframes import get_pandas_index
from emocell.kernels.dense import check_weights, pseudodistances
from emocell.parallel import map_chunks
from emocell.validation import check_integer

_MIN_ROWS_TO_INFER_SCALE = 100  # A table this large is assumed to span its rating scales.
_MEMBERSHIPS_PER_CHUNK = 1 << 16


class UnknownWordError(InputError, KeyError):
    """A word is not in a lexicon. It is also a `KeyError`, as the mapping protocol requires."""

    __str__ = InputError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class NearestWords(TabularResult):
    """The result of `Lexicon.nearest`.

    Attributes
    ----------
    words : ndarray of shape (n_points, k)
        The keys of each point's best words, in rank order.
    membership : ndarray of shape (n_points, k)
        The point's membership in each word.
    distance : ndarray of shape (n_points, k)
        The distance from the point to the centre of the word's nearest disc.
    """

    words: Array
    membership: FloatArray
    distance: FloatArray
    _pandas_index: Any = None

    def to_polars(self) -> pl.DataFrame:
        """Convert the result to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per point and word, with `point`, `rank`, `word`, `membership` and `distance`.
        """
        point_indices, ranks = np.indices(self.words.shape).reshape(2, -1)
        return pl.DataFrame(
            {
                "point": point_indices,
                "rank": ranks + 1,
                "word": [_format_key(key) if isinstance(key, tuple) else key for key in self.words.flat],
                "membership": self.membership.ravel(),
                "distance": self.distance.ravel(),
            }
        )

    def _get_pandas_index(self) -> Any:
        return None if self._pandas_index is None else self._pandas_index.repeat(self.words.shape[1])


@dataclass(frozen=True, eq=False, repr=False)
class Lexicon(TabularResult, Mapping[Any, EmotionalCell]):
    """A read-only mapping from words to their cells. Create one with `fit_cells` or `Lexicon.from_norms`.

    Examples
    --------
    >>> norms = pl.DataFrame({"word": ["glad", "grim"], "valence_mean": [7.5, 2.5], "valence_sd": [1.2, 1.5]})
    >>> lexicon = Lexicon.from_norms(norms, ranges=(1, 9)).rescaled((-3, 3))
    >>> lexicon.nearest({"valence": 1.5}, k=1).words.tolist()
    [['glad']]
    >>> lexicon.concept("very glad or not grim")
    Concept: very glad or not grim
    """

    _keys: pl.DataFrame
    _parameters: CellParameters
    space: Space

    @classmethod
    @fork_safe
    def from_norms(
        cls,
        table: Table,
        by: str | Sequence[str] = "word",
        axes: Sequence[str] | None = None,
        *,
        ranges: Ranges | None = None,
    ) -> Lexicon:
        """Create disc cells from published means and standard deviations.

        Parameters
        ----------
        table : path or frame
            One row per word, with a pair of columns such as `valence_mean` and `valence_sd` per axis. Rows with a
            missing value are dropped, with a warning.
        by : str or list of str, default="word"
            The key column. With several, each key is a tuple.
        axes : list of str, optional
            The axes to use. By default, each that has a pair of columns.
        ranges : (low, high), or a sequence or mapping of them, optional
            The bounds of the rating scales. By default they are inferred, if there are at least 100 words.

        Returns
        -------
        Lexicon

        Raises
        ------
        InputError
            If a column is absent, a key is repeated, or a standard deviation is negative.
        """
        key_names = check_names(by, "by")
        frame = read_typed_frame(table, text=key_names)
        if axes is None:
            prefixes = [name.removesuffix("_mean") for name in frame.columns if name.endswith("_mean")]
            axes = [prefix for prefix in prefixes if f"{prefix}_sd" in frame.columns]
            if not axes:
                raise InputError(
                    f'Norms need columns such as "valence_mean" and "valence_sd", not {format_list(frame.columns)}.'
                )
        axis_names = check_names(axes)
        value_names = [f"{axis}_{statistic}" for statistic in ("mean", "sd") for axis in axis_names]
        keys, values = select_complete_rows(frame, key_names, value_names)
        means, sds = np.hsplit(values, 2)
        if keys.is_duplicated().any():
            key = _format_key(keys.filter(keys.is_duplicated()).row(0))
            raise InputError(
                t"{format_value(key)} has several rows. Keep one, or add a distinguishing column to {Argument('by')}."
            )
        if sds.min() < 0 or not sds.any(axis=0).all():
            key = _format_key(keys.row(int(sds.min(axis=1).argmin())))
            raise InputError(f"{format_value(key)} has a standard deviation of {sds.min():g}; it must be above 0.")

        rounded_range = float(np.floor(means.min())), float(np.ceil(means.max()))
        if ranges is None and len(keys) >= _MIN_ROWS_TO_INFER_SCALE and is_rating_scale(*rounded_range):
            ranges = rounded_range
        parameters = compute_normal_cell_parameters(means, np.where(sds > 0, sds, 0.05 * sds.mean(axis=0)), "disc")
        return cls(keys, parameters, Space.from_points(means, axis_names, ranges))

    @property
    def axes(self) -> tuple[str, ...]:
        """The axis names."""
        return self.space.names

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The (low, high) of each axis: the scale bounds if they are known, or else the observed range."""
        return self.space.ranges

    @cached_property
    def _indices_by_key(self) -> dict[Any, int]:
        keys = self._keys.rows() if self._keys.width > 1 else self._keys.to_series().to_list()
        return {key: index for index, key in enumerate(keys)}

    def __getitem__(self, word: Hashable) -> EmotionalCell:
        if word not in self._indices_by_key:
            raise UnknownWordError(f"The lexicon has no {format_value(word)}. {format_suggestion(word, self)}")
        index = self._indices_by_key[word]
        return EmotionalCell._from_parameters(self._parameters, index, self.space, _format_key(word))

    def __contains__(self, word: object) -> bool:
        return word in self._indices_by_key

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices_by_key)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def centres(self) -> FloatArray:
        """The centre of each cell's disc with the highest weight, of shape (n_words, n_axes)."""
        return self._select_main_discs(self._parameters.density.means)

    @property
    def centre_logpdf(self) -> FloatArray:
        """The log density of each cell at its row of `centres`, of shape (n_words,)."""
        return self._parameters.density.compute_logpdf(self.centres[:, None])[:, 0]

    def membership(self, X: PointsLike) -> FloatArray:
        """Compute the membership of each point in each word.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes) or (n_axes,), table or mapping
            The points. Named columns are matched to `axes`.

        Returns
        -------
        ndarray of shape (n_points, n_words)
            Values from 0 to 1, with the words in iteration order.

        Raises
        ------
        InputError
            If `X` lacks an axis, or has a value that is not finite.
        """
        memberships, _ = self._compute_memberships_and_distances(self.space.check_points(X))
        return memberships

    def nearest(self, X: PointsLike, k: int = 5, *, n_jobs: int | None = None) -> NearestWords:
        """Find the words in which each point has the highest membership.

        Parameters
        ----------
        X : array-like of shape (n_points, n_axes) or (n_axes,), table or mapping
            Points, as in `membership`.
        k : int, default=5
            The maximum number of words per point.
        n_jobs : int, optional
            The number of threads. By default, one per CPU.

        Returns
        -------
        NearestWords
            Words by decreasing membership. Ties are broken by the distance to the nearest centre.

        Raises
        ------
        InputError
            If `X` is invalid, or `k` is not a positive integer.
        """
        points = self.space.check_points(X)
        k = min(check_integer(k, "k"), len(self))

        def find_top_k(chunk: slice) -> tuple[IntArray, FloatArray, FloatArray]:
            memberships, distances = self._compute_memberships_and_distances(points[chunk])
            rows, columns = np.nonzero(memberships >= np.partition(memberships, -k, axis=1)[:, -k, None])
            order = np.lexsort((distances[rows, columns], -memberships[rows, columns], rows))
            top_k = order[np.searchsorted(rows, np.arange(len(memberships)))[:, None] + np.arange(k)]
            entries = rows[top_k], columns[top_k]
            return columns[top_k], memberships[entries], distances[entries]

        chunks = map_chunks(find_top_k, len(points), max(1, _MEMBERSHIPS_PER_CHUNK // len(self)), n_jobs)
        word_indices, memberships, distances = map(np.concatenate, zip(*chunks, strict=True))
        return NearestWords(np.fromiter(self, object)[word_indices], memberships, distances, get_pandas_index(X))

    def concept(self, phrase: str) -> FuzzySet:
        """Build the fuzzy set of a phrase.

        Parameters
        ----------
        phrase : str
            Words of the lexicon, combined with "and", "or", "not", "very", "quite" and parentheses, such as
            "very happy and not scary". "low happy" reflects the cell through the midpoint of the scales.

        Returns
        -------
        Concept or EmotionalCell
            A cell if the phrase is a single word.

        Raises
        ------
        InputError
            If `phrase` is malformed or has an unknown word, or uses "low" and the scale bounds are unknown.
        """
        keys_by_word = {_format_key(key): key for key in self}

        def build_fuzzy_set(node: Phrase) -> FuzzySet:
            if node.operator is not None:
                return combine_fuzzy_sets(node.operator, *map(build_fuzzy_set, node.operands))
            cell = self[keys_by_word[node.word]]
            if node.is_low:
                return replace(cell._transform(AffineMap.from_reflection(self.space)), name=f"low {cell.name}")
            return cell

        return build_fuzzy_set(parse_phrase(phrase, keys_by_word))

    def rescaled(self, ranges: Ranges | None = None, *, rename: Mapping[str, str] | None = None) -> Lexicon:
        """Map all cells linearly onto other rating scales, or rename the axes.

        Parameters
        ----------
        ranges : (low, high), or a sequence or mapping of them, optional
            The bounds of the new scales. A mapping can use old or new axis names, and omit unchanged axes.
        rename : mapping of str to str, optional
            New axis names, by old name.

        Returns
        -------
        Lexicon

        Raises
        ------
        InputError
            If an axis is unknown, or `ranges` is given and the current scale bounds are unknown.
        """
        affine_map = AffineMap.from_ranges(self.space, ranges, rename)
        parameters = self._parameters
        density = MixtureBatch(
            parameters.density.weights,
            affine_map.transform_points(parameters.density.means),
            affine_map.transform_covariances(parameters.density.covariances),
        )
        rescaled_parameters = CellParameters(
            kinds=parameters.kinds,
            density=density,
            radii=parameters.radii * affine_map.distance_factor,
            reach_centres=parameters.reach_centres * affine_map.distance_factor,
            reach_spreads=parameters.reach_spreads * affine_map.distance_factor,
        )
        return Lexicon(self._keys, rescaled_parameters, affine_map.target_space)

    def to_polars(self) -> pl.DataFrame:
        """Convert the lexicon to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per word: the key columns, its row of `centres`, `kind`, that disc's `radius`, and the centre
            (`reach`) and `spread` of the reach. The last four get the prefix `cell_` if their name is in use.
        """
        parameters = self._parameters
        columns = {**self._keys.to_dict(), **dict(zip(self.axes, self.centres.T, strict=True))}
        cell_columns = {
            "kind": parameters.kinds,
            "radius": self._select_main_discs(parameters.radii),
            "reach": parameters.reach_centres,
            "spread": parameters.reach_spreads,
        }
        return pl.DataFrame(
            columns | {f"cell_{name}" if name in columns else name: values for name, values in cell_columns.items()}
        )

    def _format_heading(self) -> list[str]:
        return [f"{format_count(len(self), 'cell')} over {self.space}"]

    def _select_main_discs(self, disc_values: FloatArray) -> FloatArray:
        """Select from `disc_values`, of shape (n_words, n_discs, ...), each word's disc with the highest weight."""
        return np.asarray(disc_values[np.arange(len(self)), self._parameters.density.weights.argmax(axis=1)])

    def _compute_memberships_and_distances(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the memberships, and the distances to each cell's nearest centre, of shape (n_points, n_words)."""
        parameters = self._parameters
        density = parameters.density
        centre_distances = pseudodistances(points, density.means[:, 0], n_jobs=1)
        kernel_distances = centre_distances - parameters.radii[:, 0]
        for disc in range(1, density.component_count):
            cells = np.flatnonzero(density.weights[:, disc])
            distances = pseudodistances(points, density.means[cells, disc], n_jobs=1)
            centre_distances[:, cells] = np.minimum(centre_distances[:, cells], distances)
            kernel_distances[:, cells] = np.minimum(
                kernel_distances[:, cells], distances - parameters.radii[cells, disc]
            )
        memberships = compute_reach_membership(
            np.maximum(kernel_distances, 0), parameters.reach_centres, parameters.reach_spreads
        )
        return memberships, centre_distances


@fork_safe
def fit_cells(
    table: Table,
    by: str | Sequence[str],
    axes: Sequence[str],
    *,
    weights: str | None = None,
    kernel: str = "auto",
    ranges: Ranges | None = None,
    n_jobs: int | None = None,
) -> Lexicon:
    """Fit a cell to each word, product or level in a table of ratings.

    Parameters
    ----------
    table : path or frame
        One row per rating. Rows with a missing value are dropped, with a warning.
    by : str or list of str
        The column that identifies what was rated. With several, each key is a tuple.
    axes : list of str
        The columns of ratings.
    weights : str, optional
        A column of frequency weights.
    kernel, ranges, n_jobs
        As in `EmotionalCell.fit`.

    Returns
    -------
    Lexicon
        The cells, in order of first appearance.

    Raises
    ------
    InputError
        If a column is absent or not numeric, no row is complete, or a rating is outside `ranges`.

    Examples
    --------
    >>> ratings = pl.DataFrame({"word": ["calm", "calm", "wild", "wild"], "arousal": [1, 2, 4, 7]})
    >>> lexicon = fit_cells(ratings, "word", ["arousal"])
    >>> {word: cell.kind for word, cell in lexicon.items()}
    {'calm': 'point', 'wild': 'disc'}
    """
    key_names = check_names(by, "by")
    axis_names = check_names(axes)
    if weights is not None and not isinstance(weights, str):
        raise InputError(f"weights must be a column name, not a value of type {type(weights).__name__}.")
    value_names = [*axis_names, weights] if weights else axis_names
    keys, values = select_complete_rows(read_typed_frame(table, text=key_names), key_names, value_names)
    row_weights = check_weights(values[:, -1], len(values), "row") if weights else np.ones(len(values))
    has_weight = row_weights > 0
    keys = keys.filter(has_weight)
    points = values[has_weight, : len(axis_names)]

    indexed_keys = pl.DataFrame({"key": keys.to_struct()}).with_row_index()
    first_row_of_key = indexed_keys.select(pl.col("index").first().over("key")).to_series()
    first_rows, cell_indices = np.unique(first_row_of_key, return_inverse=True)
    space = Space.from_points(points, axis_names, ranges)
    can_infer_scale = ranges is None and len(points) >= _MIN_ROWS_TO_INFER_SCALE and len(first_rows) > 1
    if can_infer_scale and all(is_rating_scale(low, high) for low, high in space.ranges):
        space = replace(space, range_source=RangeSource.DECLARED)
    parameters = fit_cell_parameters(points, row_weights[has_weight], cell_indices, kernel, n_jobs)
    return Lexicon(keys[first_rows], parameters, space)


def _format_key(key: object) -> str:
    return " ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def fit_product_cell(cases: Cases, feature_ratings: FeatureRatings | None, case_id: Any) -> EmotionalCell:
    """Fit a cell to a case's ratings or, if it has none, to those of its levels (the paper's definition 4.8)."""
    row_index = cases.resolve_ids([case_id], "cell")[0]
    if cases.ratings is not None and (is_selected := cases.ratings.rows == row_index).any():
        return _fit_selected_ratings(cases.ratings, is_selected, case_id)
    if feature_ratings is None:
        raise _make_unrated_error(case_id)
    values = cases.take(np.array([row_index])).to_matrix()[0]
    level_indices = [index for index, (feature, value) in enumerate(feature_ratings.levels) if values[feature] == value]
    return _fit_selected_ratings(feature_ratings.ratings, np.isin(feature_ratings.ratings.rows, level_indices), case_id)


def _fit_selected_ratings(ratings: Ratings, is_selected: BoolArray, case_id: object) -> EmotionalCell:
    """Fit a cell over the axes that the selected ratings answer, imputing missing answers with the axis mean."""
    is_selected = is_selected & (ratings.weights > 0)
    values = ratings.values[is_selected]
    answered_axes = np.flatnonzero(~np.isnan(values).all(axis=0))
    if not len(answered_axes):
        raise _make_unrated_error(case_id)
    values = values[:, answered_axes]
    ranges = ratings.ranges[answered_axes].tolist()
    return EmotionalCell.fit(
        np.where(np.isnan(values), np.nanmean(values, axis=0), values),
        weights=ratings.weights[is_selected],
        axes=[ratings.axes[index] for index in answered_axes],
        ranges=ranges if all(is_rating_scale(low, high) for low, high in ranges) else None,
        name=str(case_id),
    )


def _make_unrated_error(case_id: object) -> InputError:
    return InputError(f"Product {format_value(case_id)} has no ratings, so it has no cell. Estimate them with reuse().")
