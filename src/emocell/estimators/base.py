"""Input validation and label handling that the estimators share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from emocell.arrays import MAX_MAGNITUDE, Array, FloatArray
from emocell.errors import InputError, format_value
from emocell.validation import check_integer

type RandomStateLike = int | np.random.RandomState | None


@contextmanager
def reraise_as_input_error() -> Iterator[None]:
    """Convert the `ValueError` of a scikit-learn validator to an `InputError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def validate_samples(estimator: BaseEstimator, X: ArrayLike, *, reset: bool = False) -> FloatArray:
    """Return `X` as a finite matrix. Record its columns if `reset`, or else compare them with the fitted ones."""
    if not reset:
        check_is_fitted(estimator)
    with reraise_as_input_error():
        return _check_magnitude(validate_data(estimator, X, dtype=np.float64, reset=reset))


def validate_labeled_samples(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, *, reset: bool = True
) -> tuple[FloatArray, Array]:
    """Return `X` as a finite matrix and `y` as a vector of class labels."""
    with reraise_as_input_error():
        samples, labels = validate_data(estimator, X, y, dtype=np.float64, reset=reset)
        check_classification_targets(labels)
    return _check_magnitude(samples), labels


def _check_magnitude(X: FloatArray) -> FloatArray:
    if max(X.max(), -X.min()) > MAX_MAGNITUDE:
        raise InputError(f"X has a value beyond ±{MAX_MAGNITUDE:g}, too large to square. Rescale its column.")
    return X


def validate_sample_weight(sample_weight: ArrayLike | None, sample_count: int) -> FloatArray:
    """Return `sample_weight` as a vector of length `sample_count`; ones if it is None."""
    if sample_weight is None:
        return np.ones(sample_count)
    with reraise_as_input_error():
        weights: FloatArray = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (sample_count,):
        raise InputError(f"sample_weight has shape {weights.shape}; expected ({sample_count},).")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must be non-negative, and not all zero.")
    return weights


def validate_random_state(random_state: RandomStateLike) -> np.random.RandomState:
    """Return the generator for `random_state`. None is NumPy's global one, as in scikit-learn."""
    try:
        generator: np.random.RandomState = check_random_state(random_state)
    except ValueError as error:
        raise InputError(
            f"random_state must be an integer from 0 to 2**32 - 1, a RandomState or None, "
            f"not {format_value(random_state)}."
        ) from error
    return generator


def resolve_seed(random_state: RandomStateLike) -> int:
    """Return an integer `random_state` unchanged, or else draw a seed from its generator."""
    if isinstance(random_state, int | np.integer):
        return check_integer(random_state, "random_state", min_value=0)
    return int(validate_random_state(random_state).randint(np.iinfo(np.int32).max))


def get_feature_names(estimator: BaseEstimator) -> list[str]:
    """Return the fitted column names, or x0, x1 and so on if `estimator` was fitted to an array."""
    return list(getattr(estimator, "feature_names_in_", [f"x{index}" for index in range(estimator.n_features_in_)]))


def make_reject_label(classes: Array) -> str | int:
    """Return a label that is not in `classes` but is comparable with them: by default "none" or −1."""
    if not isinstance(classes[0], str):
        return min(-1, int(classes.min()) - 1)
    label = "none"
    while label in classes:
        label = f"({label})"
    return label


def decode_predictions(classes: Array, class_indices: Array, is_accepted: Any) -> Array:
    """Map `class_indices` to labels, with the reject label where not `is_accepted`. Without one, the dtype is kept."""
    labels = classes if is_accepted.all() else np.append(classes, make_reject_label(classes))
    return labels.take(np.where(is_accepted, class_indices, -1))
