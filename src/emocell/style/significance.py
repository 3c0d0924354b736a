"""Tail probabilities of a stratified permutation test, and false discovery rates."""

import numpy as np
from scipy.special import expit, ndtr

from emocell.arrays import FloatArray

_MAX_SADDLEPOINT_TAIL = 0.1  # Larger tails keep the normal approximation.
_MAX_NEWTON_ITERATIONS = 200
_NEWTON_TOLERANCE = 1e-6
_MIN_COUNT = 1e-7  # Smaller counts are rounding errors.


def compute_q_values(p_values: FloatArray) -> FloatArray:
    """Return Benjamini-Hochberg q-values along the last axis.

    Importing `scipy.stats` would take a quarter of a small study's run time.
    """
    test_count = p_values.shape[-1]
    order = np.argsort(-p_values)
    adjusted = np.take_along_axis(p_values, order, -1) * test_count / np.arange(test_count, 0, -1)
    q_values = np.empty(p_values.shape)
    np.put_along_axis(q_values, order, np.minimum.accumulate(adjusted, axis=-1), -1)
    return q_values


def compute_upper_tails(
    sizes: FloatArray, positive_counts: FloatArray, level_counts: FloatArray, joint_counts: FloatArray
) -> FloatArray:
    """Return for each test the probability that at least as many positive cases have the level as were observed.

    Under the null hypothesis the level is permuted within each stratum. The normal approximation is anti-conservative
    for rare levels and small styles, so small tails use a double saddlepoint approximation (Skovgaard 1987), which is
    within a few per cent of the hypergeometric tail and accepts fractional counts.

    Parameters
    ----------
    sizes, positive_counts, level_counts, joint_counts : ndarray of shape (n_tests, n_strata)
        The numbers of all cases, of positive cases, of cases that have the level, and of positive cases that have it.
    """
    # A stratum with a constant class or level adds a constant to the statistic. Substitute one that always adds 0:
    # two negative cases, of which one has the level.
    margins = np.array([positive_counts, level_counts])
    is_random = ((margins > _MIN_COUNT) & (margins < sizes - _MIN_COUNT)).all(axis=0)
    statistics = (joint_counts * is_random).sum(axis=1) - 0.5  # With a continuity correction.
    positive_counts = positive_counts * is_random
    sizes = np.where(is_random, sizes, 2)
    level_counts = np.where(is_random, level_counts, 1)

    expected_counts = positive_counts * level_counts / sizes
    variances = (expected_counts * (1 - level_counts / sizes) * (1 - positive_counts / sizes)).sum(axis=1)
    z_scores = (statistics - expected_counts.sum(axis=1)) / np.sqrt(np.maximum(variances, 1e-12))
    tails = np.where(variances < 1e-12, 1.0, ndtr(-z_scores))

    is_small = tails <= _MAX_SADDLEPOINT_TAIL
    if is_small.any():
        class_counts = np.array([sizes - positive_counts, positive_counts])[:, is_small]
        tails[is_small] = _compute_saddlepoint_tails(class_counts, level_counts[is_small], statistics[is_small])
    return tails


def _compute_saddlepoint_tails(
    class_counts: FloatArray, level_counts: FloatArray, statistics: FloatArray
) -> FloatArray:
    """Return the double saddlepoint tails, in the r* form. `class_counts` has shape (2, n_tests, n_strata).

    The saddlepoint is the maximum likelihood estimate of a logistic regression of the level on the class, with an
    intercept for each stratum. Newton's method finds it for all tests at once.
    """

    def compute_logits(intercepts: FloatArray, slopes: FloatArray) -> FloatArray:
        return np.array([intercepts, intercepts + slopes[:, None]])

    def compute_log_likelihoods(intercepts: FloatArray, slopes: FloatArray) -> FloatArray:
        log_normalizers = (class_counts * np.logaddexp(0, compute_logits(intercepts, slopes))).sum(axis=0)
        return np.asarray((intercepts * level_counts - log_normalizers).sum(axis=1) + slopes * statistics)

    sizes = class_counts.sum(axis=0)
    intercepts = np.log(level_counts / (sizes - level_counts))
    slopes = np.zeros(len(intercepts))
    null_log_likelihoods = compute_log_likelihoods(intercepts, slopes)

    for _ in range(_MAX_NEWTON_ITERATIONS):
        probabilities = expit(compute_logits(intercepts, slopes))
        expected_counts = class_counts * probabilities
        variances = expected_counts * (1 - probabilities) + 1e-300
        intercept_information = variances.sum(axis=0)
        mean_classes = variances[1] / intercept_information
        # The Schur complement that remains after the intercepts are eliminated.
        slope_information = (variances[0] * mean_classes).sum(axis=1)
        residuals = level_counts - expected_counts.sum(axis=0)
        slope_steps = (statistics - (expected_counts[1] + mean_classes * residuals).sum(axis=1)) / slope_information
        intercept_steps = residuals / intercept_information - mean_classes * slope_steps[:, None]
        # Limit each step to 1 in the maximum norm, and stop updating the tests that have converged.
        step_norms = np.maximum(np.abs(slope_steps), np.abs(intercept_steps).max(axis=1))
        step_sizes = (step_norms >= _NEWTON_TOLERANCE) / np.maximum(step_norms, 1)
        if not step_sizes.any():
            break
        intercepts = intercepts + intercept_steps * step_sizes[:, None]
        slopes = slopes + slope_steps * step_sizes

    likelihood_roots = np.sqrt(
        2 * np.maximum(compute_log_likelihoods(intercepts, slopes) - null_log_likelihoods, 1e-12)
    )
    information_ratios = intercept_information * sizes / (level_counts * (sizes - level_counts))
    log_determinants = np.log(information_ratios).sum(axis=1) + np.log(slope_information)
    log_wald_scores = np.log(2 * np.sinh(slopes / 2)) + log_determinants / 2
    return np.asarray(ndtr(-likelihood_roots - (log_wald_scores - np.log(likelihood_roots)) / likelihood_roots))
