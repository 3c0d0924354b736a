"""Level points: the position of each level of each feature in emotion space, and the additive model that fits them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import sparse

from emocell.arrays import Array, BoolArray, FloatArray
from emocell.data.cases import Cases
from emocell.data.encoded import EncodedFeatures
from emocell.data.ratings import FeatureRatings, RatingMeans, Ratings
from emocell.data.schema import TAG_PRESENT_CODE, Feature, Schema
from emocell.data.subset import strip_feature_statistics
from emocell.display import TabularResult, concat_columns
from emocell.emotion.scales import find_logarithmic_axes, to_model_units, to_rating_units
from emocell.numerics.ridge import fit_ridge_cv, nan_mean, nan_variance
from emocell.numerics.sampling import assign_group_folds
from emocell.thread_limits import with_serial_blas

MIN_INFORMATIVE_R2 = 0.05  # Below this cross-validated R², a scale counts as unrelated to the features.
_MIN_CASES_FOR_FIVE_FOLDS = 2_000  # Smaller studies use ten folds.
_TAG_ABSENT = 1


@dataclass(frozen=True, eq=False)
class FeatureEffect:
    """The level points of one feature, relative to `offset`."""

    knots: FloatArray | None  # None unless the feature is numeric
    points: FloatArray  # (n_knots, n_axes), or (n_codes, n_axes) indexed by code
    offset: FloatArray  # (n_axes,)

    @classmethod
    def from_points(cls, feature: Feature, values: FloatArray, points: FloatArray, offset: FloatArray) -> FeatureEffect:
        """Build the effect that has `points` at the sorted numbers or codes `values`. Without values it is zero."""
        if not len(values):
            values = np.zeros(1)
            points = np.zeros((1, len(offset)))
        if feature.distribution is not None:
            return cls(values, points, offset)
        points_by_code = np.zeros((int(values[-1]) + 1, len(offset)))
        points_by_code[values.astype(int)] = points
        return cls(None, points_by_code, offset)

    def evaluate(self, values: Array) -> FloatArray:
        """Return the effect at `values`, of shape (n_values, n_axes). It is 0 for missing values and unrated levels."""
        if self.knots is None:
            return self.points[np.where(values < len(self.points), values, 0).astype(np.intp)]
        interpolated: FloatArray = np.stack([np.interp(values, self.knots, axis) for axis in self.points.T], axis=1)
        return np.where(np.isnan(interpolated), 0.0, interpolated)


@dataclass(frozen=True, eq=False, repr=False)
class LevelPoints(TabularResult):
    """The point of each level in emotion space, in the units of the ratings. Returned by `CaseBase.points`.

    With ratings of products, a point is the level's additive effect on the mean rating. With ratings of features, it
    is the level's mean rating. A numeric feature has a point at each knot, and is interpolated linearly between them.

    Attributes
    ----------
    axes : tuple of str
        The rated scales.
    explained : ndarray of shape (n_axes,) or None
        The additive model's cross-validated R² on each scale, or None if the points come from ratings of features
        alone. `CaseBase.validate` gives the R² of the estimates.
    is_logarithmic : ndarray of shape (n_axes,)
        Whether a scale is a skewed count, whose points are effects on log(1 + y).
    """

    schema: Schema
    axes: tuple[str, ...]
    effects: tuple[FeatureEffect, ...]
    axis_scale: FloatArray  # Each axis is multiplied by this before distances are measured.
    intercept: FloatArray
    explained: FloatArray | None
    is_logarithmic: BoolArray

    def __getstate__(self) -> dict[str, object]:
        """Omit the labels and the feature statistics of the base."""
        features = tuple(
            replace(
                strip_feature_statistics(feature), counts=None if feature.counts is None else np.sign(feature.counts)
            )
            for feature in self.schema.features
        )
        columns = {
            name: replace(column, levels=column.levels if column.kind == "category" else ())
            for name, column in self.schema.feature_columns.items()
        }
        return vars(self) | {"schema": Schema(columns, features, id_columns=(), has_serial_ids=False, group=None)}

    @property
    def is_informative(self) -> bool:
        """Whether the features explain at least one scale, so that the points can define the similarity."""
        return self.explained is None or bool(self.explained.max() >= MIN_INFORMATIVE_R2)

    def predict(self, designs: EncodedFeatures) -> FloatArray:
        """Predict ratings with the additive model.

        Parameters
        ----------
        designs : EncodedFeatures
            Rows in the codes of the base. `CaseBase.reuse` takes tables and mappings.

        Returns
        -------
        ndarray of shape (n_designs, n_axes)
            The intercept plus the sum of the effects or, with ratings of features alone, plus their mean.
        """
        return to_rating_units(predict_linear(self, designs), self.is_logarithmic)

    def to_polars(self) -> pl.DataFrame:
        """Convert the points to a table that `feature_ratings` accepts.

        Returns
        -------
        polars.DataFrame
            One row per level or knot, with the columns `feature`, `level` and one for each scale. A component of a
            colour or a vector has a name such as "shade: lightness", and cannot be rated.
        """
        column_names = []
        levels = []
        points = []
        for feature, effect in zip(self.schema.features, self.effects, strict=True):
            if feature.tag is not None:
                values: Array = np.array([TAG_PRESENT_CODE])
                points.append(effect.evaluate(values) - effect.evaluate(np.array([_TAG_ABSENT])) + effect.offset)
            else:
                values = feature.support[0] if effect.knots is None else effect.knots
                points.append(effect.evaluate(values) + effect.offset)
            column_names += [feature.column if feature.component is None else feature.name] * len(values)
            levels += [str(self.schema.decode_level(feature, value)) for value in values]
        coordinates = pl.DataFrame(np.vstack(points), list(self.axes), orient="row")
        return concat_columns(pl.DataFrame({"feature": column_names, "level": levels}), coordinates)


def predict_linear(points: LevelPoints, designs: EncodedFeatures) -> FloatArray:
    """Return `points.predict(designs)` in the units in which the effects add up."""
    total_effect = sum(
        effect.evaluate(designs.get_values(feature))
        for feature, effect in zip(points.schema.features, points.effects, strict=True)
    )
    return np.asarray(points.intercept + total_effect / (len(points.effects) if points.explained is None else 1))


def compute_linear_basis(numbers: Array, knots: FloatArray) -> FloatArray:
    """Evaluate a piecewise-linear basis whose column j rises from 0 at `knots[j]` to 1 at `knots[j + 1]`."""
    return np.asarray(np.clip((numbers[:, None] - knots[:-1]) / np.diff(knots), 0, 1))


@dataclass(frozen=True, eq=False)
class FeatureBasis:
    """One feature's columns of the design matrix: one-hot for levels, and piecewise linear for numbers."""

    feature: Feature
    nodes: FloatArray  # the knots, or the codes that occur among the rated cases
    column_means: FloatArray  # over the rated cases in which the feature is present

    @classmethod
    def fit(cls, feature: Feature, encoded: EncodedFeatures, weights: FloatArray) -> FeatureBasis:
        """Fit the basis to the rated cases `encoded`, which have the given `weights`."""
        values = encoded.get_values(feature)
        weights = weights * encoded.is_present(feature)
        total_weight = max(weights.sum(), 1e-300)
        if feature.distribution is not None:
            knots = feature.distribution.compute_knots()
            return cls(feature, knots, weights @ np.nan_to_num(compute_linear_basis(values, knots)) / total_weight)
        codes = np.flatnonzero(np.bincount(values))
        return cls(feature, codes.astype(float), np.bincount(values, weights)[codes] / total_weight)

    def transform(self, encoded: EncodedFeatures) -> sparse.csr_array:
        """Return the columns for `encoded`.

        A missing number is imputed with the column means. A missing level has its own column, which keeps them sparse.
        """
        values = encoded.get_values(self.feature)
        if self.feature.distribution is not None:
            basis = compute_linear_basis(values, self.nodes)
            return sparse.csr_array(np.where(np.isnan(basis), self.column_means, basis))
        indices = np.minimum(np.searchsorted(self.nodes, values), len(self.nodes) - 1)
        indicators = (self.nodes[indices] == values).astype(float)
        return sparse.csr_array((indicators, indices, np.arange(len(values) + 1)), shape=(len(values), len(self.nodes)))

    def build_effect(self, coefficients: FloatArray) -> FeatureEffect:
        """Convert `coefficients` of shape (n_columns, n_axes) to an effect with mean 0 over the rated cases."""
        mean_effect = self.column_means @ coefficients
        zeros = np.zeros(coefficients.shape[1])
        if self.feature.distribution is not None:
            return FeatureEffect(self.nodes, np.vstack([zeros, np.cumsum(coefficients, axis=0)]) - mean_effect, zeros)
        effect = FeatureEffect.from_points(self.feature, self.nodes, coefficients - mean_effect, zeros)
        effect.points[0] = 0  # A missing value has no effect, whatever the coefficient of its column.
        return effect


def compute_reliability_weights(means: RatingMeans) -> FloatArray:
    """Return the Spearman-Brown reliability of each case's mean rating, normalised to a mean of 1."""
    answer_counts = np.maximum(means.counts.max(axis=1), 1)
    observed_variance = nan_variance(means.values, 0)
    signal_variance = np.maximum(
        observed_variance - means.noise_variance * np.mean(1 / answer_counts), 0.1 * observed_variance + 1e-300
    )
    noise_ratio = np.median(means.noise_variance / np.maximum(signal_variance, means.noise_variance / 1e6))
    weights: FloatArray = answer_counts / (answer_counts + noise_ratio)
    return weights / float(weights.mean())


@with_serial_blas
def fit_additive_model(
    cases: Cases, ratings: Ratings, seed: int, is_logarithmic: BoolArray | None = None
) -> LevelPoints:
    """Fit level points by ridge regression of the mean `ratings` on the features of `cases`.

    By default, `is_logarithmic` is inferred from the ratings.
    """
    if is_logarithmic is None:
        is_logarithmic = find_logarithmic_axes(ratings)
    means = ratings.means
    targets = to_model_units(means.values, is_logarithmic)
    encoded = cases.encoded.take(means.rows)
    weights = compute_reliability_weights(means)
    centers = nan_mean(targets, 0)
    sds = np.sqrt(nan_variance(targets, 0))
    sds = np.where(sds > 1e-12 * np.abs(centers), sds, np.inf)  # Ignore a scale that is constant up to rounding.

    bases = [FeatureBasis.fit(feature, encoded, weights) for feature in cases.schema.features]
    design_matrix = sparse.hstack([basis.transform(encoded) for basis in bases], format="csr")
    groups = cases.find_groups()
    fold_count = 10 if len(encoded) < _MIN_CASES_FOR_FIVE_FOLDS else 5
    folds = assign_group_folds(means.rows if groups is None else groups.codes[means.rows], fold_count, seed)
    coefficients, r2 = fit_ridge_cv(design_matrix, (targets - centers) / sds, weights, folds)
    coefficients *= np.nan_to_num(sds, posinf=0)

    coefficients_by_feature = np.split(coefficients, np.cumsum([len(basis.column_means) for basis in bases])[:-1])
    return LevelPoints(
        schema=cases.schema,
        axes=ratings.axes,
        effects=tuple(map(FeatureBasis.build_effect, bases, coefficients_by_feature, strict=True)),
        # Scaling by the square root of R² keeps scales that are mostly noise from dominating the distances.
        axis_scale=np.sqrt(np.maximum(r2, 0)) / sds,
        intercept=np.ma.filled(np.ma.average(np.ma.masked_invalid(targets), axis=0, weights=weights), np.nan),
        explained=r2,
        is_logarithmic=is_logarithmic,
    )


def fit_feature_rating_points(
    schema: Schema, feature_ratings: FeatureRatings, model: LevelPoints | None
) -> LevelPoints:
    """Place each rated level at the mean of its `feature_ratings`.

    Unrated features keep their points from the additive `model`, if it is informative and has the same units.
    """
    ratings = feature_ratings.ratings
    axes = ratings.axes
    means = ratings.means.values
    feature_indices, values = np.array(feature_ratings.levels)[ratings.means.rows].T
    if model is not None and model.is_informative and set(model.axes) == set(axes) and not model.is_logarithmic.any():
        means = means[:, [axes.index(axis) for axis in model.axes]]
    else:
        intercept = nan_mean(means)
        zero_effects = tuple(
            FeatureEffect.from_points(feature, values[:0], means[:0], intercept) for feature in schema.features
        )
        model = LevelPoints(schema, axes, zero_effects, np.ones(len(axes)), intercept, None, np.zeros(len(axes), bool))

    effects = list(model.effects)
    for index in np.unique(feature_indices).astype(int):
        feature = schema.features[index]
        feature_mask = feature_indices == index
        points = means[feature_mask]
        offset = effects[index].offset if feature.tag else nan_mean(points, 0)
        effects[index] = FeatureEffect.from_points(
            feature, values[feature_mask], np.nan_to_num(points - offset), offset
        )
    return replace(model, schema=schema, effects=tuple(effects))
