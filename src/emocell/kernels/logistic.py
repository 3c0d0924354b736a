"""Penalised logistic regression on binned features, by Newton's method with preconditioned conjugate gradients.

A row's logit is the sum of one coefficient per feature and the unpenalised intercept of its stratum. The intercepts are
profiled out: they are included in the logits, and never stored.
"""

from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, FloatArray
from emocell.kernels.histogram import gather_add, scatter_add
from emocell.kernels.jit import fastmath_function, fastmath_kernel, inline_function, ir_inline_function
from emocell.kernels.simd import exp, log

_MAX_NEWTON_ITERATIONS = 50
_MAX_STEP_HALVINGS = 20
_MAX_CG_ITERATIONS = 30
_CG_TOLERANCE = 0.01  # relative, on the squared norm of the preconditioned residual
_MAX_INTERCEPT_ITERATIONS = 30
_INTERCEPT_TOLERANCE = 1e-3
_PSEUDOCOUNT = 1e-3  # keeps the intercept of a single-class stratum finite


class TrainingRows(NamedTuple):
    """Weighted rows with fractional targets."""

    flat_bin_indices: Array  # (n_features, n_rows)
    positive_weights: FloatArray  # the part of each row's weight that belongs to the positive class
    weights: FloatArray
    strata: Array
    stratum_count: int


class Penalty(NamedTuple):
    """The quadratic penalty ½·Σ l2[j]·β[j]² + ½·Σ smoothness[j]·(β[j + 1] − β[j])² on the coefficients β."""

    l2: FloatArray
    smoothness: FloatArray


@inline_function
def _allocate_zeros(size: int) -> FloatArray:
    # One shared instantiation of `np.zeros` compiles faster than one per call site.
    return np.zeros(size)


@fastmath_function
def _dot(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@fastmath_function
def _scale_and_add(target: FloatArray, target_scale: float, source: FloatArray, source_scale: float) -> None:
    for i in range(len(target)):
        target[i] = target_scale * target[i] + source_scale * source[i]


@fastmath_function
def _sum_by_stratum(rows: TrainingRows, values: FloatArray) -> FloatArray:
    sums = _allocate_zeros(rows.stratum_count)
    if len(sums) > 1:
        for i in range(len(values)):
            sums[rows.strata[i]] += values[i]
        return sums
    total = 0.0  # a scalar accumulator vectorises
    for i in range(len(values)):
        total += values[i]
    sums[0] = total
    return sums


@fastmath_function
def _shift_logits(rows: TrainingRows, logits: FloatArray, stratum_shifts: FloatArray) -> None:
    for i in range(len(logits)):
        logits[i] += stratum_shifts[rows.strata[i]]


@fastmath_function
def _compute_derivatives(rows: TrainingRows, logits: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first and the negated second derivative of each row's log likelihood with respect to its logit."""
    gradients = _allocate_zeros(len(logits))
    hessians = _allocate_zeros(len(logits))
    positive_weights = rows.positive_weights
    weights = rows.weights
    for i in range(len(logits)):
        probability = 1 / (1 + exp(-logits[i]))
        gradients[i] = positive_weights[i] - weights[i] * probability
        hessians[i] = weights[i] * probability * (1 - probability) + 1e-12
    return gradients, hessians


@fastmath_kernel
def compute_log_loss(rows: TrainingRows, logits: FloatArray) -> float:
    """Return the weighted negative log likelihood."""
    positive_weights = rows.positive_weights
    weights = rows.weights
    total = 0.0
    for i in range(len(logits)):
        softplus = max(logits[i], 0.0) + log(1 + exp(-abs(logits[i])))
        total += weights[i] * softplus - positive_weights[i] * logits[i]
    return total


@fastmath_kernel
def add_intercepts(rows: TrainingRows, logits: FloatArray) -> None:
    """Add the maximum-likelihood intercept of each stratum to `logits`, in place."""
    weighted_logits = _allocate_zeros(len(logits))
    for i in range(len(logits)):
        weighted_logits[i] = rows.weights[i] * logits[i]
    total_weights = _sum_by_stratum(rows, rows.weights)
    positive_weights = _sum_by_stratum(rows, rows.positive_weights)

    # Start from each stratum's log odds minus its mean logit.
    shifts = _sum_by_stratum(rows, weighted_logits)
    for stratum in range(len(shifts)):
        negative_weight = total_weights[stratum] - positive_weights[stratum]
        log_odds = log((positive_weights[stratum] + _PSEUDOCOUNT) / (negative_weight + _PSEUDOCOUNT))
        shifts[stratum] = log_odds - shifts[stratum] / (total_weights[stratum] + 2 * _PSEUDOCOUNT)
    _shift_logits(rows, logits, shifts)

    for _ in range(_MAX_INTERCEPT_ITERATIONS):
        gradients, hessians = _compute_derivatives(rows, logits)
        shifts = _sum_by_stratum(rows, gradients)
        stratum_hessians = _sum_by_stratum(rows, hessians)
        max_shift = 0.0
        for stratum in range(len(shifts)):
            newton_step = (shifts[stratum] + _PSEUDOCOUNT) / (stratum_hessians[stratum] + _PSEUDOCOUNT)
            shifts[stratum] = min(max(newton_step, -1.0), 1.0) if total_weights[stratum] else 0.0
            max_shift = max(max_shift, abs(shifts[stratum]))
        _shift_logits(rows, logits, shifts)
        if max_shift < _INTERCEPT_TOLERANCE:
            break


@fastmath_function
def _apply_penalty(penalty: Penalty, coefficients: FloatArray) -> FloatArray:
    """Return the product of the tridiagonal penalty matrix and `coefficients`."""
    l2 = penalty.l2
    smoothness = penalty.smoothness
    product = _allocate_zeros(len(coefficients))
    for j in range(len(coefficients)):
        product[j] = l2[j] * coefficients[j]
    for j in range(len(smoothness)):
        product[j] -= smoothness[j] * (coefficients[j + 1] - coefficients[j])
    for j in range(len(smoothness)):
        product[j + 1] += smoothness[j] * (coefficients[j + 1] - coefficients[j])
    return product


@fastmath_function
def _factor_preconditioner(rows: TrainingRows, penalty: Penalty, hessians: FloatArray) -> FloatArray:
    """Return the inverse LDLᵀ pivots of the Hessian without its cross-feature terms, which is tridiagonal."""
    smoothness = penalty.smoothness
    inverse_pivots = _allocate_zeros(len(penalty.l2))
    scatter_add(rows.flat_bin_indices, hessians, inverse_pivots)
    carry = 0.0
    for j in range(len(inverse_pivots)):
        coupling = smoothness[j] if j < len(smoothness) else 0.0
        inverse_pivots[j] = 1 / (inverse_pivots[j] + penalty.l2[j] + coupling + carry)
        carry = coupling - coupling * coupling * inverse_pivots[j] if coupling else 0.0
    return inverse_pivots


@fastmath_function
def _apply_preconditioner(smoothness: FloatArray, inverse_pivots: FloatArray, residual: FloatArray) -> FloatArray:
    """Solve the tridiagonal system of `_factor_preconditioner` by forward and back substitution."""
    solution = _allocate_zeros(len(residual))
    for j in range(len(solution)):
        solution[j] = residual[j] * inverse_pivots[j]
    for j in range(len(smoothness)):
        if smoothness[j]:
            solution[j + 1] += smoothness[j] * inverse_pivots[j + 1] * solution[j]
    for j in range(len(smoothness) - 1, -1, -1):
        if smoothness[j]:
            solution[j] += smoothness[j] * inverse_pivots[j] * solution[j + 1]
    return solution


@fastmath_function
def _profile_out_intercepts(
    rows: TrainingRows,
    hessians: FloatArray,
    stratum_hessians: FloatArray,
    gradients: FloatArray,
    logit_updates: FloatArray,
) -> None:
    """Add the intercepts' Newton step to `logit_updates`, and update `gradients`, which then sum to 0 per stratum."""
    shifts = _sum_by_stratum(rows, gradients)
    for stratum in range(len(shifts)):
        shifts[stratum] /= stratum_hessians[stratum]
    for i in range(len(gradients)):
        shift = shifts[rows.strata[i]]
        gradients[i] -= hessians[i] * shift
        logit_updates[i] += shift


@ir_inline_function
def _compute_newton_step(
    rows: TrainingRows, penalty: Penalty, coefficients: FloatArray, logits: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the updates of `coefficients` and `logits`, by truncated preconditioned conjugate gradients."""
    gradients, hessians = _compute_derivatives(rows, logits)
    stratum_hessians = _sum_by_stratum(rows, hessians)
    inverse_pivots = _factor_preconditioner(rows, penalty, hessians)
    coefficient_updates = _allocate_zeros(len(coefficients))
    logit_updates = _allocate_zeros(len(logits))

    residual = _allocate_zeros(len(coefficients))
    _profile_out_intercepts(rows, hessians, stratum_hessians, gradients, logit_updates)
    scatter_add(rows.flat_bin_indices, gradients, residual)
    _scale_and_add(residual, 1.0, _apply_penalty(penalty, coefficients), -1.0)
    direction = _apply_preconditioner(penalty.smoothness, inverse_pivots, residual)
    squared_norm = initial_squared_norm = _dot(residual, direction)

    for _ in range(_MAX_CG_ITERATIONS):
        if squared_norm <= _CG_TOLERANCE * initial_squared_norm:
            break
        logit_direction = _allocate_zeros(len(logits))
        hessian_product = _allocate_zeros(len(coefficients))
        gather_add(rows.flat_bin_indices, direction, logit_direction)
        for i in range(len(logit_direction)):
            gradients[i] = -hessians[i] * logit_direction[i]
        _profile_out_intercepts(rows, hessians, stratum_hessians, gradients, logit_direction)
        scatter_add(rows.flat_bin_indices, gradients, hessian_product)
        _scale_and_add(hessian_product, -1.0, _apply_penalty(penalty, direction), 1.0)

        step_size = squared_norm / max(_dot(direction, hessian_product), 1e-300)
        _scale_and_add(coefficient_updates, 1.0, direction, step_size)
        _scale_and_add(logit_updates, 1.0, logit_direction, step_size)
        _scale_and_add(residual, 1.0, hessian_product, -step_size)

        preconditioned_residual = _apply_preconditioner(penalty.smoothness, inverse_pivots, residual)
        previous_squared_norm = squared_norm
        squared_norm = _dot(residual, preconditioned_residual)
        _scale_and_add(direction, squared_norm / previous_squared_norm, preconditioned_residual, 1.0)
    return coefficient_updates, logit_updates


@fastmath_kernel
def fit_newton_cg(
    rows: TrainingRows, penalty: Penalty, coefficients: FloatArray, logits: FloatArray, tolerance: float
) -> None:
    """Minimise the penalised log loss, updating `coefficients` and their `logits` in place.

    Stop when the relative decrease of the objective is below `tolerance`. Since the intercepts are not penalised, a
    feature that is constant within each stratum gets coefficients of 0.
    """
    objective = compute_log_loss(rows, logits) + _dot(coefficients, _apply_penalty(penalty, coefficients)) / 2
    for _ in range(_MAX_NEWTON_ITERATIONS):
        coefficient_updates, logit_updates = _compute_newton_step(rows, penalty, coefficients, logits)
        # Backtracking line search, in place: each retry undoes half of the step that remains.
        step_size = 1.0
        for halving_count in range(_MAX_STEP_HALVINGS):
            _scale_and_add(coefficients, 1.0, coefficient_updates, step_size)
            _scale_and_add(logits, 1.0, logit_updates, step_size)
            log_loss = compute_log_loss(rows, logits)
            new_objective = log_loss + _dot(coefficients, _apply_penalty(penalty, coefficients)) / 2
            if new_objective <= objective:
                break
            step_size = -(0.5 ** (halving_count + 1))
        if objective - new_objective < tolerance * new_objective:
            break
        objective = new_objective
