"""Rule evaluation and greedy boosting in plain NumPy."""

import numpy as np

OPEN_CODE = 255


def match_condition(codes, condition):
    feature, first, width = condition
    return (codes[feature].astype(int) - first) % 256 <= width


def compute_rule_scores(codes, rules, pass_rates):
    """Return each rule's score on each row, of shape (n_rules, n_rows)."""
    scores = np.repeat(rules.weights[:, None], codes.shape[1], axis=1)
    for row_scores, conditions, length, rates in zip(scores, rules.conditions, rules.lengths, pass_rates, strict=True):
        for condition, rate in zip(conditions[:length], rates, strict=False):
            row_scores *= np.where(codes[condition[0]] == OPEN_CODE, rate, match_condition(codes, condition))
    return scores


def list_condition_masks(values, is_ordered):
    """Return the rows of every condition that the kernel considers on one feature."""
    if not is_ordered:
        return [mask for code in np.unique(values) for mask in (values == code, values != code)]
    sides = [mask for code in np.unique(values[values > 0]) for mask in (values <= code, values > code)]
    return [values == 0, values > 0, *(mask & (values > 0) for mask in sides)]


def boost_rules(codes, is_ordered, targets, settings, rule_count, max_conditions):
    """Return the scores after `rule_count` rounds from logits of 0, without sampling of rows or features."""
    scores = np.zeros(len(targets))
    for _ in range(rule_count):
        probabilities = 1 / (1 + np.exp(-scores))
        gradients = targets - probabilities
        hessians = probabilities * (1 - probabilities)
        is_match = np.ones(len(targets), bool)
        features = []
        previous_gain = 0
        for position in range(max_conditions):
            penalty = settings.l2_penalty if position else settings.root_l2_penalty
            candidates = [
                (gradients[mask].sum() ** 2 / (hessians[mask].sum() + penalty), feature, mask)
                for feature, values in enumerate(codes)
                for mask in is_match & list_condition_masks(values, is_ordered[feature])
                if 0 < mask.sum() < is_match.sum() and features != [feature]
            ]
            gain, feature, mask = max(candidates, key=lambda candidate: candidate[0])
            if position >= 2 and gain <= previous_gain:
                break
            previous_gain = gain
            is_match = mask
            features.append(feature)
        step = gradients[is_match].sum() / (hessians[is_match].sum() + settings.l2_penalty)
        scores[is_match] += settings.learning_rate * step
    return scores
