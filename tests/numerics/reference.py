"""Cross-validated ridge regression, by refitting scikit-learn's `Ridge` for each fold and penalty."""

import numpy as np
from sklearn.linear_model import Ridge

from emocell.numerics.ridge import PENALTIES


def fit_reference_ridge_cv(X, y, weights, folds):
    """Return the model with the penalty of lowest held-out error, and its cross-validated R²."""

    def compute_squared_error(penalty):
        predicted = np.empty(len(y))
        for fold in set(folds):
            is_test = folds == fold
            predicted[is_test] = Ridge(penalty).fit(X[~is_test], y[~is_test], weights[~is_test]).predict(X[is_test])
        return weights @ (y - predicted) ** 2

    min_error, best_penalty = min((compute_squared_error(penalty), penalty) for penalty in PENALTIES)
    total_squares = weights @ (y - np.average(y, weights=weights)) ** 2
    return Ridge(best_penalty).fit(X, y, weights), 1 - min_error / total_squares
