"""Estimators whose `X` is a catalog, with its text, numbers, tags and missing values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, overload

import narwhals as nw
import numpy as np
import polars as pl
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from emocell.arrays import Array, FloatArray
from emocell.casebase import CaseBase, ColumnNames, get_state
from emocell.errors import InputError, format_list
from emocell.estimators.base import RandomStateLike, get_feature_names, reraise_as_input_error, resolve_seed
from emocell.fork_proxy import fork_safe_mutator
from emocell.io.dataframes import to_polars
from emocell.style.selection import StyleSpec
from emocell.style.set_extraction import StyleSetSpec, extract_style_set
from emocell.style.style import correct_prior
from emocell.validation import as_list, check_option

type CatalogLike = IntoDataFrame | ArrayLike


class _CatalogEstimator(BaseEstimator):
    """The base class of the estimators that wrap a `CaseBase`."""

    id: ColumnNames | None
    features: ColumnNames | None
    labels: ColumnNames
    kinds: Mapping[str, str] | None
    group: ColumnNames | None
    n_jobs: int | None
    random_state: RandomStateLike

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _validate_catalog(self, X: CatalogLike, *, reset: bool = True) -> pl.DataFrame:
        """Convert `X` to a frame. Columns without string names are matched by position."""
        has_column_names = nw.dependencies.is_into_dataframe(X) and all(
            isinstance(name, str) for name in nw.from_native(X).columns
        )
        with reraise_as_input_error():
            if not has_column_names:
                array = validate_data(self, X, dtype=None, ensure_all_finite=False, reset=reset)
                return to_polars(dict(zip(get_feature_names(self), array.T, strict=True)))
            if reset:
                validate_data(self, X, skip_check_array=True)
        return to_polars(X)

    def _validate_designs(self, X: CatalogLike) -> pl.DataFrame:
        check_is_fitted(self)
        frame = self._validate_catalog(X, reset=False)
        if missing_names := [name for name in self.base_.features if name not in frame.columns]:
            raise InputError(
                f"X has no column {format_list(missing_names)}. To omit a feature, pass a column of missing values."
            )
        return frame

    def _fit_case_base(
        self, catalog: pl.DataFrame, targets: pl.DataFrame, *, axes: Sequence[str] | None = None
    ) -> None:
        """Set `base_`. The columns of `targets` become labels, and replace catalog columns of the same name."""
        if len(targets) != len(catalog):
            raise InputError(f"X has {len(catalog):,} rows and y has {len(targets):,}; they must be equal.")
        self.base_ = CaseBase(
            catalog.with_columns(targets),
            id=self.id,
            features=self.features,
            labels=[*as_list(self.labels), *targets.columns],
            kinds=self.kinds,
            group=self.group,
            axes=axes,
            n_jobs=self.n_jobs,
            seed=resolve_seed(self.random_state),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClassSpec(StyleSpec):
    """The style of one class. A classifier must use even a feature that determines the class."""

    omits_restating_features: ClassVar[bool] = False


class StyleClassifier(ClassifierMixin, _CatalogEstimator):
    """A one-versus-rest classifier with one style per class.

    Parameters
    ----------
    id, features, labels, kinds, group, n_jobs
        As in `CaseBase`.
    within : str or list of str, optional
        As in `CaseBase.style`.
    random_state : int, RandomState or None, default=0
        The seed of the case base, or a generator to draw it from. None uses NumPy's global generator.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    styles_ : dict
        The `Style` of each class.
    base_ : CaseBase
        The training catalog.

    Examples
    --------
    >>> import emocell as ec
    >>> catalog = ec.datasets.simulate().catalog
    >>> model = StyleClassifier().fit(catalog.drop("brand"), catalog["brand"])
    >>> sorted(model.styles_["Planted"].average_case.values())
    ['B3', 'C1', 'D2', 'M3']
    """

    def __init__(
        self,
        *,
        id: ColumnNames | None = None,
        features: ColumnNames | None = None,
        labels: ColumnNames = (),
        kinds: Mapping[str, str] | None = None,
        group: ColumnNames | None = None,
        within: ColumnNames | None = None,
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.id = id
        self.features = features
        self.labels = labels
        self.kinds = kinds
        self.group = group
        self.within = within
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fork_safe_mutator
    def fit(self, X: CatalogLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Extract the style of each class, in one pass.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The catalog. A column with the name of `y` is not a feature.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights of the products, in the proportions, the priors and the memberships. Only their ratios
            matter: they are scaled to sum to the effective sample size. A product of weight 0 is dropped.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `X` is not a valid catalog, or `y` has a missing value, a single class or a different length, or
            `sample_weight` is invalid.
        """
        catalog = self._validate_catalog(X)
        with reraise_as_input_error():
            labels = column_or_1d(y, warn=True)
            if labels.dtype == object and to_polars({"y": labels}).to_series().has_nulls():
                raise InputError("y has missing values. Drop those rows, or assign them a class.")
            check_array(labels, dtype=None, ensure_2d=False, input_name="y")
            check_classification_targets(labels)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, len(labels))
            if len(catalog) == len(labels):
                catalog = catalog.filter(weights > 0)
                labels = labels[weights > 0]
            weights = weights[weights > 0]
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class; at least 2 are required.")
        (target_name,) = _get_target_names(y, 1, catalog)
        self._fit_case_base(catalog, pl.DataFrame({target_name: class_indices}))
        state = get_state(self.base_)
        spec = StyleSetSpec.from_arguments(state.cases.schema, target_name, 1, _ClassSpec(within=self.within))
        styles = extract_style_set(spec, state.cases, state.fit.measures, state.seed, state.n_jobs, weights)
        classes = self.classes_.tolist()
        if omitted := [label for index, label in enumerate(classes) if index not in styles]:
            raise InputError(
                f"within: the classes {format_list(omitted)} share no stratum with another. Choose a coarser column."
            )
        self.styles_ = {label: replace(styles[index], name=str(label)) for index, label in enumerate(classes)}
        return self

    def membership(self, X: CatalogLike) -> FloatArray:
        """Compute the membership of each design in each class's style, at equal priors.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The designs. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Values from 0 to 1. Rows need not sum to 1.

        Raises
        ------
        InputError
            If `X` lacks a feature.
        """
        designs = self._validate_designs(X)
        return np.column_stack([style.membership(designs) for style in self.styles_.values()])

    def predict_proba(self, X: CatalogLike) -> FloatArray:
        """Compute class probabilities, with the training proportions as priors.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The designs, as in `membership`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Rows sum to 1.
        """
        pairs = zip(self.membership(X).T, self.styles_.values(), strict=True)
        probabilities = np.column_stack([correct_prior(style, memberships) for memberships, style in pairs]) + 1e-300
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def decision_function(self, X: CatalogLike) -> FloatArray:
        """Compute scores that increase with the class probabilities.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The designs, as in `membership`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log odds of the second. With more, the log probability of each.
        """
        log_probabilities = np.log(self.predict_proba(X))
        return log_probabilities[:, 1] - log_probabilities[:, 0] if len(self.classes_) == 2 else log_probabilities

    def predict(self, X: CatalogLike) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The designs, as in `membership`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


class EmotionRegressor(MultiOutputMixin, RegressorMixin, _CatalogEstimator):
    """`CaseBase.reuse` as a regressor from a catalog to mean ratings on one or more scales.

    Parameters
    ----------
    method : {"kriging", "vote"}, default="kriging"
        As in `CaseBase.reuse`.
    id, features, labels, kinds, group, n_jobs
        As in `CaseBase`.
    random_state : int, RandomState or None, default=0
        The seed of the case base, or a generator to draw it from. None uses NumPy's global generator.

    Attributes
    ----------
    base_ : CaseBase
        The training catalog with its ratings.

    Examples
    --------
    >>> X = pl.DataFrame({"shape": ["round", "square"] * 10, "size": range(20)})
    >>> model = EmotionRegressor().fit(X, [6, 2] * 10)
    >>> model.predict(pl.DataFrame({"shape": ["square", "round"], "size": [3, 3]})).round()
    array([2., 6.])
    """

    def __init__(
        self,
        method: str = "kriging",
        *,
        id: ColumnNames | None = None,
        features: ColumnNames | None = None,
        labels: ColumnNames = (),
        kinds: Mapping[str, str] | None = None,
        group: ColumnNames | None = None,
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.method = method
        self.id = id
        self.features = features
        self.labels = labels
        self.kinds = kinds
        self.group = group
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fork_safe_mutator
    def fit(self, X: CatalogLike, y: ArrayLike) -> Self:
        """Build the case base.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The catalog. A column with the name of a column of `y` is not a feature.
        y : array-like of shape (n_samples,) or (n_samples, n_scales)
            The mean rating of each product.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `method` is unknown, `X` is not a valid catalog, or `y` is not finite or has a different length.
        """
        check_option(self.method, "method", ("kriging", "vote"))
        if y is None:
            raise InputError("EmotionRegressor requires y to be passed, but the target y is None.")
        catalog = self._validate_catalog(X)
        with reraise_as_input_error():
            targets = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        self._target_shape = targets.shape[1:]
        columns = targets.reshape(len(targets), -1).T
        names = _get_target_names(y, len(columns), catalog)
        self._fit_case_base(catalog, pl.DataFrame(dict(zip(names, columns, strict=True))), axes=names)
        return self

    @overload
    def predict(self, X: CatalogLike, return_std: Literal[False] = False) -> FloatArray: ...
    @overload
    def predict(self, X: CatalogLike, return_std: Literal[True]) -> tuple[FloatArray, FloatArray]: ...
    @overload
    def predict(self, X: CatalogLike, return_std: bool) -> FloatArray | tuple[FloatArray, FloatArray]: ...
    def predict(self, X: CatalogLike, return_std: bool = False) -> FloatArray | tuple[FloatArray, FloatArray]:
        """Predict the mean ratings of each design.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_columns)
            The designs. A frame's columns are matched by name.
        return_std : bool, default=False
            Whether to return the standard deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_scales)
            It has as many dimensions as `y` had in `fit`.
        sd : ndarray
            In the shape of `mean`. Returned only if `return_std` is true.

        Raises
        ------
        InputError
            If `X` lacks a feature.
        """
        designs = self._validate_designs(X)
        estimate = self.base_.reuse(designs, method=self.method)
        mean = estimate.emotion.reshape(-1, *self._target_shape)
        return (mean, estimate.sd.reshape(mean.shape)) if return_std else mean


def _check_sample_weight(sample_weight: ArrayLike, sample_count: int) -> FloatArray:
    """Return the validated weights, scaled so that their sum is Kish's effective sample size."""
    with reraise_as_input_error():
        weights = check_array(
            sample_weight, dtype=np.float64, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
        )
    if weights.shape != (sample_count,):
        raise InputError(f"sample_weight has shape {weights.shape}; expected ({sample_count},).")
    if not weights.any():
        raise InputError("Every sample_weight is zero; at least one must be positive.")
    weights = weights / weights.max()
    return np.asarray(weights * weights.sum() / (weights @ weights))


def _get_target_names(y: Any, target_count: int, catalog: pl.DataFrame) -> list[str]:
    """Return the column names of `y` or, if it has none, generated names that `catalog` does not use."""
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    if all(name and isinstance(name, str) for name in names):
        return names
    prefix = "y"
    while any(name.lower().startswith(prefix) and name[len(prefix) :].isdigit() for name in catalog.columns):
        prefix += "y"
    return [f"{prefix}{index}" for index in range(target_count)]
