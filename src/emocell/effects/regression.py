"""Hayashi's quantification theory type I on one scale: least-squares scores, with intervals and type II F tests."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from emocell.arrays import FloatArray, IntArray
from emocell.data.schema import Feature
from emocell.effects.design import Design
from emocell.effects.selection import ResidualScatter, compute_f_tails
from emocell.numerics.least_squares import fit_least_squares
from emocell.style.critical_features import FALSE_DISCOVERY_RATE
from emocell.style.significance import compute_q_values

_MIN_MINORITY_COUNT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureScores:
    """The scores of one feature's levels on one scale.

    Attributes
    ----------
    feature : Feature
    levels : tuple
        The levels that rated products have. Those of a number are its values, or ranges of them.
    counts, scores, margins : ndarray of shape (n_levels,)
        Each level's product count, its effect on the mean rating, and the half-width of its 95% interval.
    partial_correlation, p, q : float
        The feature's partial correlation, its type II p-value, and the q-value among the scale's features.
    """

    feature: Feature
    levels: tuple[object, ...]
    counts: IntArray
    scores: FloatArray
    margins: FloatArray
    partial_correlation: float
    p: float
    q: float

    @property
    def is_rare(self) -> bool:
        """Whether under five products, and under an eighth of all, differ from the commonest level."""
        return bool(self.counts.sum() - self.counts.max() < min(_MIN_MINORITY_COUNT, self.counts.sum() / 8))

    @property
    def is_driver(self) -> bool:
        """Whether `q` is below 0.05, and the feature is not rare."""
        return self.q < FALSE_DISCOVERY_RATE and not self.is_rare

    @property
    def direction(self) -> int:
        """The sign of the slope of a number or a tag, and 0 for a category."""
        is_ordered = self.feature.distribution is not None or self.feature.tag is not None
        return int(np.sign(self.scores[-1] - self.scores[0])) if is_ordered else 0


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaleEffects:
    """The regression of one scale.

    Attributes
    ----------
    features : mapping of str to FeatureScores
        By feature name, in ascending order of p.
    model : tuple of str
        The features that are fitted jointly. Each other one in `features` is fitted by adding it alone to them.
    is_selected : bool
        Whether `model` was selected with these ratings, because the design cannot support every feature.
    omitted : mapping of str to str
        The reason why each remaining feature has no scores.
    mean, r2 : float
        The mean rating of the products, and the in-sample R² of `model`.
    product_count : int
        The number of products in the regression.
    """

    features: Mapping[str, FeatureScores]
    model: tuple[str, ...]
    is_selected: bool
    omitted: Mapping[str, str]
    mean: float
    r2: float
    product_count: int

    @property
    def drivers(self) -> list[FeatureScores]:
        """The significant features that are not rare, in ascending order of p."""
        return [scores for scores in self.features.values() if scores.is_driver]


class _TermFit(NamedTuple):
    coefficients: FloatArray
    unscaled_covariance: FloatArray
    extra_squares: float
    score_squares: float  # The extra sum of squares of the term's scores, given the other terms' scores.
    residual_squares: float
    residual_df: int


def standardize_ratings(ratings: FloatArray) -> tuple[FloatArray, float]:
    """Return the centred `ratings` divided by their norm, and the norm. It is 0 if they differ only by rounding."""
    if np.ptp(ratings) <= 1e-12 * np.abs(ratings).max() + 1e-100:
        return np.zeros(len(ratings)), 0.0
    centered = ratings - ratings.mean()
    norm = float(np.linalg.norm(centered))
    return centered / norm, norm


def fit_scale(
    design: Design,
    ratings: FloatArray,
    model: list[int],
    compute_design_effects: Callable[[FloatArray], FloatArray],
    *,
    is_selected: bool,
) -> ScaleEffects:
    """Fit the independent terms `model` jointly and, if `is_selected`, each other term by adding it alone.

    `compute_design_effects` maps the residuals to the factor by which each feature's variance is inflated.
    """
    target, norm = standardize_ratings(ratings)
    fits, residuals = _fit_joint_model(design, target, model)
    if is_selected:
        fits |= _fit_additions(design, target, model)
    fits = {index: fit for index, fit in fits.items() if norm and design.terms[index].levels}

    terms = [design.terms[index] for index in fits]
    statistics = np.reshape([fit[2:] for fit in fits.values()], (-1, 4))
    extra_squares, score_squares, residual_squares, residual_df = statistics.T
    inflated_squares = residual_squares * compute_design_effects(residuals)[[term.feature_index for term in terms]]
    p_values = compute_f_tails(extra_squares, design.widths[list(fits)], inflated_squares, residual_df)
    q_values = compute_q_values(p_values)
    unit_margins = norm * stdtrit(residual_df, 0.975) * np.sqrt(inflated_squares / residual_df)
    score_squares = np.where(score_squares > 1e-12, score_squares, 0)
    correlations = np.sqrt(score_squares / np.maximum(score_squares + residual_squares, 1e-24))
    features = [
        FeatureScores(
            feature=term.feature,
            levels=term.levels,
            counts=term.counts,
            scores=norm * term.coding @ fit.coefficients,
            margins=unit_margins[index] * np.sqrt(np.vecdot(term.coding @ fit.unscaled_covariance, term.coding)),
            partial_correlation=float(correlations[index]),
            p=float(p_values[index]),
            q=float(q_values[index]),
        )
        for index, (term, fit) in enumerate(zip(terms, fits.values(), strict=True))
    ]

    reason = "not separable from other features with these products" if norm else "the ratings do not vary"
    unfitted_terms = [term for index, term in enumerate(design.terms) if term.levels and index not in fits]
    return ScaleEffects(
        features={scores.feature.name: scores for scores in sorted(features, key=lambda scores: scores.p)},
        model=tuple(design.terms[index].feature.name for index in model if index in fits),
        is_selected=is_selected,
        omitted=design.omitted | {term.feature.name: reason for term in unfitted_terms},
        mean=float(ratings.mean()),
        r2=max(1 - float(residuals @ residuals), 0) if norm else 0.0,
        product_count=len(ratings),
    )


def _fit_joint_model(design: Design, target: FloatArray, model: list[int]) -> tuple[dict[int, _TermFit], FloatArray]:
    """Return the fit of each term of `model`, and the residuals."""
    if not model:
        return {}, target
    columns = design.get_columns(model)
    X = design.matrix[:, columns]
    fit = fit_least_squares(X, target[:, None], np.ones(len(target)))
    coefficients = fit.coefficients[:, 0]
    offsets = np.cumsum([0, *design.widths[model]])
    extra_squares = fit.compute_extra_squares(offsets)[0][:, 0]
    score_squares = _compute_score_squares(design.scatter[columns[:, None], columns], coefficients, offsets)
    fits = {}
    for position, index in enumerate(model):
        block = slice(offsets[position], offsets[position + 1])
        fits[index] = _TermFit(
            coefficients[block],
            fit.unscaled_covariance[block, block],
            extra_squares[position],
            score_squares[position],
            fit.residual_squares[0],
            fit.residual_df,
        )
    return fits, target - X @ coefficients


def _compute_score_squares(scatter: FloatArray, coefficients: FloatArray, offsets: IntArray) -> FloatArray:
    """Return the residual sum of squares of each term's scores, regressed on the other terms' scores.

    The regression coefficient of every term's scores is 1, so this is also their extra sum of squares.
    """
    starts = offsets[:-1]
    weighted_scatter = scatter * np.outer(coefficients, coefficients)
    score_scatter = np.add.reduceat(np.add.reduceat(weighted_scatter, starts), starts, axis=1)
    variances = score_scatter.diagonal()
    norms = np.sqrt(np.maximum(variances, 1e-24))
    correlations = score_scatter / np.outer(norms, norms)
    np.fill_diagonal(correlations, 1)
    return np.asarray(variances / np.linalg.inv(correlations).diagonal())


def _fit_additions(design: Design, target: FloatArray, model: list[int]) -> dict[int, _TermFit]:
    scatter = ResidualScatter(design, target)
    scatter.add_terms(model)
    additions = scatter.fit_additions()
    return {
        index: _TermFit(
            additions.coefficients[design.columns[index]],
            covariance,
            additions.extra_squares[index],
            additions.extra_squares[index],
            max(scatter.residual_squares - additions.extra_squares[index], 0),
            scatter.residual_df - len(covariance),
        )
        for index, covariance in additions.unscaled_covariances.items()
    }
