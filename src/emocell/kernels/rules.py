"""Gradient boosting of conjunctive rules under the log loss, and their evaluation.

`codes` has shape (n_features, n_rows) and dtype uint8. A condition is (feature index, first code, width), and holds if
`(code - first) % 256 <= width`. So the complement of a range is a range too, and one comparison vectorises over both.
"""

from typing import NamedTuple

import numpy as np

from emocell.arrays import Array, BoolArray, FloatArray, IntArray
from emocell.kernels.jit import fastmath_function, fastmath_kernel, inline_function, kernel
from emocell.kernels.simd import exp

OPEN_CODE = 255  # An unspecified feature, or an unseen level.
RARE_CODE = 254  # The levels that have no code of their own.
_RULES_PER_SAMPLE = 4
_MIN_CONDITIONS = 2  # These need not increase the gain, or a pure interaction would never be found.
_MIN_HESSIAN = 1e-6
_MAX_NEWTON_STEP = 4.0
_ONE = np.float32(1)
_ZERO = np.float32(0)


class RuleArrays(NamedTuple):
    """Weighted conjunctions."""

    conditions: IntArray  # (n_rules, max_conditions, 3), int32
    lengths: IntArray  # The number of conditions of each rule.
    weights: FloatArray


class BoostingRows(NamedTuple):
    """The training data, with float32 weights. A held-out row has weights of 0."""

    codes: Array
    code_counts: IntArray  # (n_features,)
    is_ordered: BoolArray  # (n_features,)
    positive_weights: Array
    weights: Array
    strata: Array
    stratum_count: int


class BoostingSettings(NamedTuple):
    """The hyperparameters of `boost_rules`."""

    learning_rate: float
    l2_penalty: float
    root_l2_penalty: float  # For the first condition, which should leave enough rows for the others.
    feature_fraction: float  # Of the features that compete for each condition.
    sampling_threshold: float  # Rows whose |gradient| + Hessian is below this are sampled at a lower rate.
    max_sampling_rate: float
    max_sample_size: float  # In expectation.


class _Sample(NamedTuple):
    rows: Array
    derivatives: Array  # (n_rows, 2): gradients and Hessians, weighted by the inverse sampling rate.


@inline_function
def _draw_uniform(state: Array) -> float:
    """Advance a 64-bit linear congruential generator, with Knuth's constants, and return a number in [0, 1)."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(np.int64(state[0] >> np.uint64(40))) * 2.0**-24


@inline_function
def _is_met(code: int, first: int, width: int) -> bool:
    return bool(np.uint8(np.uint8(code) - np.uint8(first)) <= np.uint8(width))


@inline_function
def _fill_ones(is_match: Array) -> None:
    for i in range(len(is_match)):
        is_match[i] = 1


@inline_function
def _apply_condition(codes: Array, condition: IntArray, is_match: Array) -> None:
    """Clear `is_match` for the rows that do not meet `condition`."""
    feature, first, width = condition[0], condition[1], condition[2]
    for i in range(len(is_match)):
        is_match[i] &= _is_met(codes[feature, i], first, width)


@inline_function
def _compute_derivatives(positive_weight: float, weight: float, odds: float) -> tuple[np.float32, np.float32]:
    complement = _ONE / (_ONE + odds)
    expected = weight * odds * complement
    return positive_weight - expected, expected * complement


@fastmath_function
def _update_intercepts(data: BoostingRows, odds: Array, sums: FloatArray) -> None:
    """Take one Newton step on the intercept of each stratum. `sums` is a buffer of shape (n_strata, 2)."""
    for stratum in range(len(sums)):
        sums[stratum, 0] = sums[stratum, 1] = 0
    for i in range(len(odds)):
        gradient, hessian = _compute_derivatives(data.positive_weights[i], data.weights[i], odds[i])
        sums[data.strata[i], 0] += gradient
        sums[data.strata[i], 1] += hessian
    for stratum in range(len(sums)):
        sums[stratum, 0] = exp(min(max(sums[stratum, 0] / (sums[stratum, 1] + 0.1), -1.0), 1.0))
    for i in range(len(odds)):
        odds[i] *= sums[data.strata[i], 0]


@fastmath_function
def _sample_rows(
    data: BoostingRows, settings: BoostingSettings, odds: Array, state: Array, rates: Array, rows: Array
) -> int:
    """Sample `rows` by the size of their derivatives, and return their count. `rates` gets all relative rates."""
    scale = np.float32(1 / settings.sampling_threshold)
    rate_sum = _ONE
    for i in range(len(odds)):
        gradient, hessian = _compute_derivatives(data.positive_weights[i], data.weights[i], odds[i])
        rates[i] = min((abs(gradient) + hessian) * scale, _ONE)
        rate_sum += rates[i]
    max_rate = min(settings.max_sampling_rate, settings.max_sample_size / rate_sum)
    count = 0
    for i in range(len(odds)):
        rows[count] = i
        count += _draw_uniform(state) < rates[i] * max_rate
    return count


@fastmath_function
def _find_best_condition(
    histogram: FloatArray, code_count: int, is_ordered: bool, penalty: float
) -> tuple[float, int, int]:
    """Return the largest Newton gain among the conditions on one feature, and that condition's first code and width.

    The conditions are each level and its complement or, if `is_ordered`, missing, present, and the present values on
    either side of each threshold.
    """
    gradient_total = hessian_total = 0.0
    for code in range(code_count):
        gradient_total += histogram[code, 0]
        hessian_total += histogram[code, 1]
    best_gain = gradient = hessian = 0.0
    best_first = best_width = 0
    for code in range(min(code_count, RARE_CODE)):
        first = code
        complement_width = 254
        if is_ordered and code:
            gradient += histogram[code, 0]
            hessian += histogram[code, 1]
            first = 1
            complement_width = 255 - code - 1
        else:
            gradient = histogram[code, 0]
            hessian = histogram[code, 1]
        if histogram[code, 1] > 0 and hessian_total - hessian > _MIN_HESSIAN:
            gain = gradient**2 / (hessian + penalty)
            if gain > best_gain:
                best_gain, best_first, best_width = gain, first, code - first
            gain = (gradient_total - gradient) ** 2 / (hessian_total - hessian + penalty)
            if gain > best_gain:
                best_gain, best_first, best_width = gain, code + 1, complement_width
        if is_ordered and not code:
            gradient_total -= gradient
            hessian_total -= hessian
            gradient = hessian = 0.0
    return best_gain, best_first, best_width


@fastmath_function
def _grow_rule(
    data: BoostingRows,
    settings: BoostingSettings,
    sample: _Sample,
    state: Array,
    histogram: FloatArray,
    conditions: IntArray,
) -> int:
    """Choose `conditions` greedily, and return their count, or 0 if they do not span two features.

    This overwrites `sample`.
    """
    rows, derivatives = sample
    row_count = len(rows)
    previous_gain = 0.0
    for position in range(len(conditions)):
        penalty = settings.l2_penalty if position else settings.root_l2_penalty
        best_gain = previous_gain if position >= _MIN_CONDITIONS else 0.0
        best_feature = -1
        for feature in range(len(data.codes)):
            if _draw_uniform(state) >= settings.feature_fraction or (position == 1 and feature == conditions[0, 0]):
                continue
            values = data.codes[feature]
            code_count = data.code_counts[feature]
            for code in range(code_count):
                histogram[code, 0] = histogram[code, 1] = 0
            for i in range(row_count):
                code = values[rows[i]]
                gradient, hessian = derivatives[i, 0], derivatives[i, 1]
                histogram[code, 0] += gradient
                histogram[code, 1] += hessian
            gain, first, width = _find_best_condition(histogram, code_count, data.is_ordered[feature], penalty)
            if gain > best_gain:
                best_gain = gain
                best_feature = conditions[position, 0] = feature
                conditions[position, 1] = first
                conditions[position, 2] = width
        if best_feature < 0:
            return position if position >= _MIN_CONDITIONS else 0
        previous_gain = best_gain

        values = data.codes[best_feature]
        first = conditions[position, 1]
        width = conditions[position, 2]
        kept_count = 0
        for i in range(row_count):
            row = rows[i]
            rows[kept_count] = row
            derivatives[kept_count, 0] = derivatives[i, 0]
            derivatives[kept_count, 1] = derivatives[i, 1]
            kept_count += _is_met(values[row], first, width)
        row_count = kept_count
    return len(conditions)


@fastmath_function
def _apply_rule(data: BoostingRows, settings: BoostingSettings, is_match: Array, odds: Array, scores: Array) -> float:
    """Take a damped Newton step on the rows of `is_match`, and return it."""
    gradient_sum = hessian_sum = _ZERO
    positive_weights = data.positive_weights
    weights = data.weights
    for i in range(len(odds)):
        gradient, hessian = _compute_derivatives(positive_weights[i], weights[i], odds[i])
        gradient_sum += gradient * np.float32(is_match[i])
        hessian_sum += hessian * np.float32(is_match[i])
    newton_step = float(gradient_sum) / (float(hessian_sum) + settings.l2_penalty)
    step = np.float32(settings.learning_rate * min(max(newton_step, -_MAX_NEWTON_STEP), _MAX_NEWTON_STEP))
    growth = np.float32(exp(np.float64(step)) - 1)
    for i in range(len(odds)):
        odds[i] *= _ONE + growth * np.float32(is_match[i])
        scores[i] += step * np.float32(is_match[i])
    return float(step)


@fastmath_kernel
def boost_rules(
    data: BoostingRows, settings: BoostingSettings, state: Array, odds: Array, scores: Array, rules: RuleArrays
) -> None:
    """Fill `rules`, one after the other, and update every row's float32 `odds` and sum of rule weights, `scores`.

    A rule's conditions are chosen on a sample, and its weight is fitted on all rows. `state` is one uint64, the state
    of the random number generator.
    """
    row_count = len(odds)
    rates = np.empty(row_count, np.float32)
    sampled_rows = np.empty(row_count, np.uint32)
    rows = np.empty(row_count, np.uint32)
    derivatives = np.empty((row_count, 2), np.float32)
    is_match = np.empty(row_count, np.uint8)
    histogram = np.empty((256, 2))
    stratum_sums = np.empty((data.stratum_count, 2))
    sample_size = 0
    for rule_index in range(len(rules.weights)):
        if rule_index % _RULES_PER_SAMPLE == 0:
            if data.stratum_count > 1:
                _update_intercepts(data, odds, stratum_sums)
            sample_size = _sample_rows(data, settings, odds, state, rates, sampled_rows)
        for i in range(sample_size):
            row = rows[i] = sampled_rows[i]
            gradient, hessian = _compute_derivatives(data.positive_weights[row], data.weights[row], odds[row])
            derivatives[i, 0] = gradient / rates[row]
            derivatives[i, 1] = hessian / rates[row]
        conditions = rules.conditions[rule_index]
        length = _grow_rule(data, settings, _Sample(rows[:sample_size], derivatives), state, histogram, conditions)
        _fill_ones(is_match)  # A rule without conditions updates the intercept.
        for position in range(length):
            _apply_condition(data.codes, conditions[position], is_match)
        rules.lengths[rule_index] = length
        rules.weights[rule_index] = _apply_rule(data, settings, is_match, odds, scores)


@fastmath_kernel
def compute_pass_rates(codes: Array, row_weights: Array, rules: RuleArrays, out: FloatArray) -> None:
    """Write the weighted proportion of rows that meet each condition, among those that meet the rule's earlier ones."""
    is_match = np.empty(len(row_weights), np.uint8)
    for rule_index in range(len(rules.weights)):
        _fill_ones(is_match)
        previous_total = _ONE  # `row_weights` are float32, and sum to 1.
        for position in range(rules.lengths[rule_index]):
            _apply_condition(codes, rules.conditions[rule_index, position], is_match)
            total = _ZERO
            for i in range(len(is_match)):
                total += row_weights[i] * np.float32(is_match[i])
            out[rule_index, position] = total / previous_total if total else 0.0
            previous_total = total


@kernel
def add_rule_scores(
    codes: Array,
    has_open: BoolArray,
    rules: RuleArrays,
    pass_rates: FloatArray,
    term_indices: IntArray,
    out: FloatArray,
) -> None:
    """Add each rule's weight to `out[term_indices[rule], row]` for the rows that meet its conditions.

    A condition on an `OPEN_CODE` is met to the degree of its pass rate. `has_open` says which features have that code.
    """
    row_count = codes.shape[1]
    is_match = np.empty(row_count, np.uint8)
    row_weights = np.empty(row_count)
    for rule_index in range(len(rules.weights)):
        weight = rules.weights[rule_index]
        is_fractional = False
        _fill_ones(is_match)
        for position in range(rules.lengths[rule_index]):
            condition = rules.conditions[rule_index, position]
            feature, first, width = condition[0], condition[1], condition[2]
            if not has_open[feature]:
                _apply_condition(codes, condition, is_match)
                continue
            pass_rate = pass_rates[rule_index, position]
            for i in range(row_count):
                code = codes[feature, i]
                factor = pass_rate if code == OPEN_CODE else np.float64(_is_met(code, first, width))
                row_weights[i] = (row_weights[i] if is_fractional else weight) * factor
            is_fractional = True
        scores = out[term_indices[rule_index]]
        if is_fractional:
            for i in range(row_count):
                scores[i] += row_weights[i] * is_match[i]
        else:
            for i in range(row_count):
                scores[i] += weight * is_match[i]
