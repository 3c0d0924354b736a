"""Principal component analysis with varimax rotation, which reduces many rated scales to a few named factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress

import numpy as np
import polars as pl

from emocell.arrays import BoolArray, FloatArray
from emocell.data.ratings import ResponseMatrix
from emocell.display import TabularResult
from emocell.errors import Argument, InputError, format_count, format_list
from emocell.fork_proxy import fork_safe
from emocell.io.survey.reader import SurveyLike
from emocell.validation import check_integer

MIN_SALIENT_LOADING = 0.4  # The conventional threshold for assigning a scale to a factor.

_MAX_VARIMAX_SWEEPS = 200
_VARIMAX_TOLERANCE = 1e-10  # In radians.


@dataclass(frozen=True, repr=False, eq=False)
class Factors(TabularResult):
    """The result of `factors`.

    Attributes
    ----------
    names : tuple of str
        The factors, by decreasing variance. Each is named after its highest positive loadings.
    scales : tuple of str
        The scales that were analysed.
    loadings : ndarray of shape (n_scales, n_factors)
        The correlation of each scale with each factor.
    explained : ndarray of shape (n_factors,)
        Each factor's proportion of the variance of the standardised scales.
    ratings : polars.DataFrame
        The ratings with standardised factor scores in place of the scales.
    constant : tuple of str
        The scales that were excluded because they have no variance.
    """

    names: tuple[str, ...]
    scales: tuple[str, ...]
    loadings: FloatArray
    explained: FloatArray
    ratings: pl.DataFrame
    constant: tuple[str, ...]

    def to_polars(self) -> pl.DataFrame:
        """Convert the loadings to a Polars frame.

        Returns
        -------
        polars.DataFrame
            One row per scale, with the column `scale` and one column per factor.
        """
        label_column = "(scale)" if "scale" in self.names else "scale"
        return pl.DataFrame({label_column: self.scales, **dict(zip(self.names, self.loadings.T, strict=True))})

    def _format_heading(self) -> list[str]:
        return [
            f"{format_count(len(self.names), 'factor')} with {self.explained.sum():.0%} of the variance of "
            f"{format_count(len(self.scales), 'scale')}"
        ]

    def _build_display_table(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "factor": self.names,
                "variance": [f"{proportion:.0%}" for proportion in self.explained],
                "loadings": [self._format_salient_loadings(column) for column in self.loadings.T],
            }
        )

    def _format_salient_loadings(self, loadings: FloatArray) -> str:
        salient_count = max(1, (np.abs(loadings) >= MIN_SALIENT_LOADING).sum())
        order = np.argsort(-np.abs(loadings), kind="stable")[:salient_count]
        return ", ".join(f"{self.scales[index]} {loadings[index]:.2f}" for index in order)

    def _format_notes(self) -> list[str]:
        notes = []
        if unassigned_scales := list(compress(self.scales, np.abs(self.loadings).max(axis=1) < MIN_SALIENT_LOADING)):
            notes.append(f"No loading of {MIN_SALIENT_LOADING} or more: {format_list(unassigned_scales)}.")
        if self.constant:
            notes.append(f"Excluded as constant: {format_list(self.constant)}.")
        return notes


@fork_safe
def factors(
    ratings: SurveyLike,
    n_factors: int | None = None,
    *,
    id: str | Sequence[str] | None = None,
    scales: Sequence[str] | None = None,
) -> Factors:
    """Reduce a survey's scales to the varimax-rotated principal components of their correlation matrix.

    Parameters
    ----------
    ratings : path or frame
        One row per answer or product, and one column per scale. It can have missing values and a `respondent_weight`.
    n_factors : int, optional
        The number of factors. By default, the number of eigenvalues above 1 (Kaiser's rule).
    id : str or list of str, optional
        The columns that identify the product, if not `id`.
    scales : list of str, optional
        The columns to use, as in `read_survey`.

    Returns
    -------
    Factors
        The loadings, and the ratings as factor scores.

    Raises
    ------
    InputError
        If fewer than 2 scales vary, or `n_factors` exceeds the rank of the correlation matrix.

    Examples
    --------
    >>> ratings = pl.DataFrame({"id": list("abcde"), "soft": [1, 2, 4, 6, 7], "round": [1, 3, 4, 5, 7],
    ...                         "hard": [7, 5, 5, 2, 1], "fast": [6, 1, 4, 2, 7], "sporty": [7, 2, 3, 1, 6]})
    >>> result = factors(ratings)
    >>> len(result.names), result.ratings.shape
    (2, (5, 3))
    """
    if n_factors is not None:
        n_factors = check_integer(n_factors, "n_factors")
    survey = ResponseMatrix.read(ratings, id, scales)
    is_varying, z_scores = _standardize_columns(survey.values, survey.weights)
    varying_scales = tuple(compress(survey.scales, is_varying))
    if len(varying_scales) < 2:
        raise InputError(f"Factors need at least 2 scales that vary, and the ratings have {len(varying_scales)}.")

    variances, axes = compute_principal_axes(_compute_pairwise_correlations(z_scores, survey.weights), n_factors)
    rank = int((variances > 1e-9).sum())
    if n_factors is not None and n_factors > rank:
        raise InputError(
            t"The correlation matrix has rank {rank}, so it cannot give {n_factors} factors. "
            t"Ask for fewer, at most {Argument('n_factors', rank)}."
        )
    loadings = rotate_varimax(axes * np.sqrt(variances))
    loadings = loadings[:, np.argsort(-(loadings**2).sum(axis=0), kind="stable")]

    key_columns = survey.table.drop(survey.scales)
    names = _name_factors(loadings, varying_scales, key_columns.columns)
    scores = _impute_missing(z_scores, loadings) @ np.linalg.pinv(loadings).T
    score_columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(names, scores.T, strict=True)]
    return Factors(
        names=names,
        scales=varying_scales,
        loadings=loadings,
        explained=(loadings**2).mean(axis=0),
        ratings=pl.DataFrame([*key_columns, *score_columns]),
        constant=tuple(compress(survey.scales, ~is_varying)),
    )


def compute_principal_axes(covariance: FloatArray, count: int | None = None) -> tuple[FloatArray, FloatArray]:
    """Return the `count` largest eigenvalues, by default those above the mean, and their eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    count = count or max(1, int((eigenvalues > eigenvalues.mean() * (1 + 1e-9)).sum()))
    return eigenvalues[::-1][:count].clip(0), eigenvectors[:, ::-1][:, :count]


def rotate_varimax(loadings: FloatArray) -> FloatArray:
    """Rotate the columns of `loadings` to maximise the variance of their squares, with each largest entry positive.

    It uses pairwise (Jacobi) rotations, whose optimal angle has a closed form. The SVD iteration that rotates all
    columns at once can oscillate between two poor solutions without converging.
    """
    components = loadings.T.copy()
    for _ in range(_MAX_VARIMAX_SWEEPS):
        angles = [_rotate_pair(components, first, second) for first, second in combinations(range(len(components)), 2)]
        if max(angles, default=0) < _VARIMAX_TOLERANCE:
            break
    largest_entries = np.take_along_axis(components, np.abs(components).round(9).argmax(axis=1)[:, None], axis=1)
    return np.where(largest_entries < 0, -components, components).T


def _rotate_pair(components: FloatArray, first: int, second: int) -> float:
    """Rotate two rows of `components` in place, as complex numbers, and return the magnitude of the angle."""
    points = components[first] + 1j * components[second]
    squares = points * points
    criterion = squares @ squares - squares.sum() ** 2 / len(squares)
    angle = float(np.angle(criterion)) / 4 if abs(criterion) > 1e-14 else 0.0
    points *= np.exp(-1j * angle)
    components[first] = points.real
    components[second] = points.imag
    return abs(angle)


def _standardize_columns(values: FloatArray, weights: FloatArray) -> tuple[BoolArray, FloatArray]:
    """Return a mask of the columns that vary, and the weighted z-scores of those columns."""
    weighted_rows = values[weights > 0]
    is_varying = np.fmax.reduce(weighted_rows) > np.fmin.reduce(weighted_rows)
    # Scaling to a magnitude of 1 keeps the squares from overflowing or underflowing.
    values = values[:, is_varying] / np.fmax.reduce(np.abs(weighted_rows[:, is_varying]))
    total_weights = weights @ ~np.isnan(values)
    centered = values - weights @ np.nan_to_num(values) / total_weights
    return is_varying, centered / np.sqrt(weights @ np.nan_to_num(centered) ** 2 / total_weights)


def _compute_pairwise_correlations(z_scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute correlations over pairwise-complete rows, shrunk toward 0 for pairs with few such rows."""
    is_present = (~np.isnan(z_scores)).astype(float)
    zero_filled = np.nan_to_num(z_scores)
    cross_products = (zero_filled.T * weights) @ zero_filled
    sums_of_squares = (zero_filled.T**2 * weights) @ is_present
    pair_counts = is_present.T @ is_present
    overlap_fractions = pair_counts / np.minimum.outer(pair_counts.diagonal(), pair_counts.diagonal())
    shrinkage = pair_counts / (pair_counts + 3 * (1 - overlap_fractions))
    correlations: FloatArray = shrinkage * cross_products / np.sqrt(sums_of_squares * sums_of_squares.T).clip(1e-300)
    return correlations


def _impute_missing(z_scores: FloatArray, loadings: FloatArray) -> FloatArray:
    """Impute missing values with their conditional mean under the factor model. A row with no values stays NaN.

    Imputing the column mean would shrink the row's factor scores toward 0.
    """
    is_present = ~np.isnan(z_scores)
    imputed = np.nan_to_num(z_scores)
    incomplete_rows = np.flatnonzero(~is_present.all(axis=1))
    uniquenesses = (1 - (loadings**2).sum(axis=1)).clip(0.05)
    weighted_loadings = loadings.T / uniquenesses
    scale_precisions = np.einsum("fj,jg->jfg", weighted_loadings, loadings)
    precisions = np.tensordot(is_present[incomplete_rows], scale_precisions, 1) + np.eye(loadings.shape[1])
    scores = np.linalg.solve(precisions, (imputed[incomplete_rows] @ weighted_loadings.T)[..., None])[..., 0]
    imputed[incomplete_rows] = np.where(is_present[incomplete_rows], imputed[incomplete_rows], scores @ loadings.T)
    imputed[~is_present.any(axis=1)] = np.nan
    return imputed


def _name_factors(loadings: FloatArray, scales: Sequence[str], reserved_names: Sequence[str]) -> tuple[str, ...]:
    """Name each factor after the scale with its highest loading, and the second highest if that is salient."""
    names: list[str] = []
    for column in loadings.T:
        first, second = np.argsort(-column.round(9), kind="stable")[:2]
        name = f"{scales[first]}/{scales[second]}" if column[second] >= MIN_SALIENT_LOADING else scales[first]
        while name in names or name in reserved_names:
            name += "'"
        names.append(name)
    return tuple(names)
