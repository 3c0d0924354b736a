"""`CaseBase.estimate_effects`: one regression for each scale, and for each segment of respondents."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from emocell.arrays import FloatArray, IntArray
from emocell.data.cases import Cases
from emocell.data.ratings import Ratings
from emocell.data.schema import resolve_name
from emocell.effects.design import Design, find_palettes
from emocell.effects.effects import Effects, Segment
from emocell.effects.regression import ScaleEffects, fit_scale, standardize_ratings
from emocell.effects.segments import (
    Segmentation,
    compute_contributions,
    compute_difference_q_values,
    find_segments,
    sum_residuals,
)
from emocell.effects.selection import MIN_RESIDUAL_DF, ResidualScatter, find_supported_terms, select_terms
from emocell.errors import Argument, InputError
from emocell.numerics.sampling import sample_rows
from emocell.validation import as_list

MAX_PRODUCTS = 50_000  # More rated products are sampled.


class _Regression(NamedTuple):
    rows: IntArray
    design: Design
    model: list[int]
    effects: ScaleEffects


class _ScaleFitter:
    """Fits scales on `cases`. Those that are rated on the same products share one design."""

    def __init__(self, cases: Cases, rated_rows: IntArray, seed: int) -> None:
        self.cases = cases
        self.seed = seed
        palettes = find_palettes(cases.take(sample_rows(rated_rows, MAX_PRODUCTS, seed)))
        self._get_design = cache(
            lambda row_bytes: Design.from_cases(cases.take(np.frombuffer(row_bytes, np.int64)), palettes)
        )
        self._get_supported_terms = cache(find_supported_terms)

    def fit(self, ratings: Ratings, scale: str, panel_fit: _Regression | None = None) -> _Regression:
        """Fit `scale`. A segment uses the terms of its `panel_fit`, so that its scores have the same meaning."""
        means = ratings.means.values[:, ratings.axes.index(scale)]
        indices = sample_rows(np.flatnonzero(~np.isnan(means)), MAX_PRODUCTS, self.seed)
        rows = ratings.means.rows[indices].astype(np.int64)
        design = self._get_design(rows.tobytes())
        if panel_fit is not None:
            model = _match_terms(design, panel_fit)
            is_selected = panel_fit.effects.is_selected
        else:
            supported_terms = self._get_supported_terms(design)
            is_selected = supported_terms is None
            target, _ = standardize_ratings(means[indices])
            model = select_terms(design, target) if supported_terms is None else supported_terms
        compute_design_effects = partial(self.cases.dependence.compute_design_effects, self.cases, rows)
        effects = fit_scale(design, means[indices], model, compute_design_effects, is_selected=is_selected)
        return _Regression(rows, design, model, effects)


def estimate_effects(cases: Cases, scales: str | Sequence[str] | None, by: str | None, seed: int) -> Effects:
    """Fit quantification theory type I on each of `scales`. See `CaseBase.estimate_effects`."""
    ratings = cases.ratings
    if ratings is None:
        raise InputError(t"Effects need ratings of whole products. Pass {Argument('ratings')} when you build the base.")
    names = dict.fromkeys(resolve_name(name, ratings.axes, "scales", "scale") for name in as_list(scales))
    segmentation = None if by is None else find_segments(ratings, by)

    fitter = _ScaleFitter(cases, ratings.means.rows, seed)
    fits = {scale: fitter.fit(ratings, scale) for scale in names or ratings.axes}
    effects = {scale: fit.effects for scale, fit in fits.items()}
    rated_count = len(ratings.means.rows)
    if segmentation is None:
        return Effects(scales=effects, is_sampled=rated_count > MAX_PRODUCTS)
    return Effects(
        scales=effects,
        is_sampled=rated_count > MAX_PRODUCTS,
        by=segmentation.column,
        segments=_fit_segments(fitter, ratings, fits, segmentation),
        difference_q=_test_differences(ratings, fits, segmentation, seed),
    )


def _match_terms(design: Design, panel_fit: _Regression) -> list[int]:
    """Return the terms of `design` that are in the model of `panel_fit`, as far as `design` can estimate them."""
    indices = {(term.feature_index, not term.levels): index for index, term in enumerate(design.terms)}
    scatter = ResidualScatter(design, np.zeros(len(design.matrix)))
    for term in (panel_fit.design.terms[index] for index in panel_fit.model):
        index = indices.get((term.feature_index, not term.levels))
        has_enough_df = index is not None and scatter.residual_df - design.widths[index] >= MIN_RESIDUAL_DF
        if index is not None and has_enough_df and scatter.is_independent(index):
            scatter.add_terms([index])
    return scatter.model


def _fit_segments(
    fitter: _ScaleFitter, ratings: Ratings, fits: Mapping[str, _Regression], segmentation: Segmentation
) -> dict[str, Segment]:
    segments = {}
    for index, name in enumerate(segmentation.names):
        answers = ratings.filter(segmentation.answer_segments == index)
        scales = {
            scale: fitter.fit(answers, scale, fit).effects
            for scale, fit in fits.items()
            if answers is not None and scale in answers.axes
        }
        segments[name] = Segment(int((segmentation.respondent_segments == index).sum()), scales)
    return segments


def _test_differences(
    ratings: Ratings, fits: Mapping[str, _Regression], segmentation: Segmentation, seed: int
) -> dict[tuple[str, str], float]:
    contributions: dict[tuple[str, str], FloatArray] = {}
    for scale, fit in fits.items():
        residuals = sum_residuals(ratings, ratings.axes.index(scale), fit.rows, segmentation)
        for term, block in zip(fit.design.terms, compute_contributions(fit.design, fit.model, residuals), strict=True):
            if term.levels and term.feature.name in fit.effects.features:
                contributions[scale, term.feature.name] = block
    q_values = compute_difference_q_values(list(contributions.values()), segmentation.respondent_segments, seed)
    return dict(zip(contributions, q_values.tolist(), strict=True))
