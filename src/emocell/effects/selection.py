"""The choice of the terms that are fitted jointly: all that the design supports, or else a forward selection."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from emocell.arrays import Array, FloatArray
from emocell.effects.design import Design

MIN_RESIDUAL_DF = 2
_MIN_PRODUCTS_PER_PARAMETER = 3
_MAX_VARIANCE_INFLATION = 2
_ENTRY_FALSE_DISCOVERY_RATE = 0.05
_COLLINEARITY_TOLERANCE = 1e-8  # On the eigenvalues of a term's residual scatter.


class Additions(NamedTuple):
    """The fit of each term if it alone is added to a model. A term that cannot be added has a p-value of NaN."""

    coefficients: FloatArray  # (n_columns,)
    unscaled_covariances: dict[int, FloatArray]  # By term index.
    extra_squares: FloatArray  # (n_terms,)
    p_values: FloatArray  # (n_terms,)


class ResidualScatter:
    """The scatter matrix of a design's columns and a centred `target`, after regressing out the terms in `model`."""

    def __init__(self, design: Design, target: FloatArray) -> None:
        moments = target @ design.matrix
        self.design = design
        self.matrix = np.block([[design.scatter, moments[:, None]], [moments, target @ target]])
        self.model: list[int] = []
        self.residual_df = len(target) - 1

    @property
    def residual_squares(self) -> float:
        return max(float(self.matrix[-1, -1]), 0)

    def is_independent(self, term_index: int) -> bool:
        """Return whether no combination of the term's columns is determined by the model."""
        columns = self.design.columns[term_index]
        return bool(np.linalg.eigvalsh(self.matrix[columns[:, None], columns])[0] > _COLLINEARITY_TOLERANCE)

    def add_terms(self, term_indices: list[int]) -> None:
        """Regress out terms that are jointly independent of the model."""
        columns = self.design.get_columns(term_indices)
        rows = self.matrix[columns]
        self.matrix -= rows.T @ np.linalg.solve(rows[:, columns], rows)
        self.model += term_indices
        self.residual_df -= len(columns)

    def fit_additions(self) -> Additions:
        """Fit and test the addition of each term that is independent and leaves `MIN_RESIDUAL_DF`."""
        widths = self.design.widths
        coefficients = np.zeros(widths.sum())
        covariances: dict[int, FloatArray] = {}
        extra_squares = np.full(len(widths), np.nan)
        for indices, columns in self.design.batches:
            if self.residual_df - columns.shape[1] < MIN_RESIDUAL_DF:
                continue
            blocks = self.matrix[columns[:, :, None], columns[:, None]]
            is_independent = np.linalg.eigvalsh(blocks)[:, 0] > _COLLINEARITY_TOLERANCE
            indices = indices[is_independent]
            columns = columns[is_independent]
            inverses = np.linalg.inv(blocks[is_independent])
            moments = self.matrix[-1, columns]
            coefficients[columns] = np.matvec(inverses, moments)
            extra_squares[indices] = np.vecdot(coefficients[columns], moments)
            covariances.update(zip(indices.tolist(), inverses, strict=True))
        residual_squares = self.residual_squares - extra_squares
        p_values = compute_f_tails(extra_squares, widths, residual_squares, self.residual_df - widths)
        return Additions(coefficients, covariances, extra_squares, p_values)


def compute_f_tails(
    extra_squares: FloatArray, term_df: Array, residual_squares: FloatArray, residual_df: Array
) -> FloatArray:
    """Return the p-values of F tests on a target of norm 1. In a perfect fit, rounding errors are not significant."""
    ratios = np.where(extra_squares < 1e-12, 0, extra_squares) / np.maximum(residual_squares, 1e-24)
    return np.asarray(fdtrc(term_df, residual_df, ratios * residual_df / term_df))


def find_supported_terms(design: Design) -> list[int] | None:
    """Return every term that is not collinear with earlier ones, or None if the design is too small to fit them all.

    A design with few products per parameter is still large enough if it is nearly orthogonal, as a conjoint study is.
    """
    product_count = len(design.matrix)
    scatter = ResidualScatter(design, np.zeros(product_count))
    for index in range(len(design.terms)):
        if scatter.is_independent(index):
            scatter.add_terms([index])
    columns = design.get_columns(scatter.model)
    if scatter.residual_df < MIN_RESIDUAL_DF:
        return None
    if product_count >= _MIN_PRODUCTS_PER_PARAMETER * len(columns):
        return scatter.model

    within_terms = np.equal.outer(*[np.repeat(scatter.model, design.widths[scatter.model])] * 2)
    correlations = design.scatter[columns[:, None], columns]
    mean_inflation = (np.linalg.inv(correlations) * correlations)[within_terms].sum() / len(columns)
    return scatter.model if mean_inflation <= _MAX_VARIANCE_INFLATION else None


def select_terms(design: Design, target: FloatArray) -> list[int]:
    """Add the most significant term while it passes the Benjamini-Hochberg threshold of its step."""
    scatter = ResidualScatter(design, target)
    max_column_count = len(target) / _MIN_PRODUCTS_PER_PARAMETER
    while True:
        fits_budget = design.widths[scatter.model].sum() + design.widths <= max_column_count
        p_values = np.where(fits_budget, np.nan_to_num(scatter.fit_additions().p_values, nan=1), 1)
        threshold = _ENTRY_FALSE_DISCOVERY_RATE * (len(scatter.model) + 1) / max(len(p_values), 1)
        if p_values.min(initial=1) >= threshold:
            return scatter.model
        scatter.add_terms([int(p_values.argmin())])
