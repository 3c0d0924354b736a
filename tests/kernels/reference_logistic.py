"""A NumPy reference implementation of penalised logistic regression, and simulated input for it."""

import numpy as np
from scipy.special import expit

from emocell.arrays import as_readonly_array
from emocell.kernels.logistic import Penalty, TrainingRows


def make_logistic_problem(rng, row_count, stratum_count, smoothness, feature_count=4, bin_count=6):
    """Return rows with fractional targets, and a penalty that applies `smoothness` to the first feature."""
    coefficient_count = feature_count * bin_count
    offsets = bin_count * np.arange(feature_count)[:, None]
    flat_bin_indices = rng.integers(bin_count, size=(feature_count, row_count)) + offsets
    weights = rng.uniform(0.5, 2, row_count)
    logits = rng.normal(size=coefficient_count)[flat_bin_indices].sum(axis=0) + rng.normal(size=row_count)
    rows = TrainingRows(
        flat_bin_indices=as_readonly_array(flat_bin_indices, np.uint32),
        positive_weights=weights * expit(logits),
        weights=weights,
        strata=as_readonly_array(np.arange(row_count) % stratum_count, np.uint32),
        stratum_count=stratum_count,
    )
    smoothness_penalty = np.where(np.arange(coefficient_count - 1) < bin_count - 1, smoothness, 0.0)
    return rows, Penalty(l2=rng.uniform(0.1, 2, coefficient_count), smoothness=smoothness_penalty)


def fit_logistic(rows, penalty):
    """Return the coefficients and logits, by Newton's method on a dense one-hot matrix of the bins and strata."""
    bin_count = len(penalty.l2)
    column_count = bin_count + rows.stratum_count
    design = np.zeros((len(rows.weights), column_count))
    design[np.arange(len(design)), np.vstack([rows.flat_bin_indices, bin_count + rows.strata])] = 1
    differences = np.diff(np.eye(bin_count), axis=0)
    penalty_matrix = np.zeros((column_count, column_count))
    penalty_matrix[:bin_count, :bin_count] = np.diag(penalty.l2) + differences.T * penalty.smoothness @ differences

    coefficients = np.zeros(column_count)
    step = np.inf
    while np.abs(step).max() > 1e-4:
        probabilities = expit(design @ coefficients)
        gradient = (rows.positive_weights - rows.weights * probabilities) @ design - penalty_matrix @ coefficients
        hessian = design.T * (rows.weights * probabilities * (1 - probabilities)) @ design + penalty_matrix
        step = np.linalg.solve(hessian, gradient)
        coefficients += step
    return coefficients[:bin_count], design @ coefficients
