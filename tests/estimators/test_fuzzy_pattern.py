import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gaussian_kde
from sklearn.datasets import load_iris, load_wine, make_circles
from sklearn.model_selection import StratifiedKFold, cross_val_score

from emocell.estimators import FuzzyPatternClassifier
from emocell.kernels.fuzzy_classifiers import compute_log_kde_sums
from tests.estimators import reference

LEARNED = {"border": "learn", "steepness": "learn"}
SHAPES = ["single", "several", "complement", "density"]


@pytest.mark.parametrize(
    ("load_dataset", "options", "min_accuracy"),
    [(load_iris, {}, 0.960), (load_wine, {}, 0.966), (load_iris, LEARNED, 0.953), (load_wine, LEARNED, 0.955)],
)
def test_five_fold_accuracy(load_dataset, options, min_accuracy):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_score(FuzzyPatternClassifier(**options), *load_dataset(return_X_y=True), cv=folds)
    assert scores.mean().round(3) >= min_accuracy


@given(st.sampled_from([1, 255, 600]), st.integers(1, 9), st.sampled_from([{}, LEARNED, {"steepness": 20}]))
def test_potentials_match_reference(sample_count, feature_count, options):
    samples, X = np.split(np.random.default_rng(sample_count).gamma(2, size=(40 + sample_count, feature_count)), [40])
    model = FuzzyPatternClassifier("several", **options).fit(samples, [0] * 40)
    expected = np.max([reference.compute_potential(X, pattern) for pattern in model.shapes_[0].patterns], axis=0)
    np.testing.assert_allclose(model.membership(X)[:, 0], expected, rtol=1e-9)


@given(st.sampled_from([1, 255, 600]), st.integers(1, 9), st.sampled_from([1, 20, 1e6]))
def test_log_kde_sums_match_reference_in_the_tails(sample_count, feature_count, scale):
    X, points = np.split(np.random.default_rng(sample_count).normal(size=(20 + sample_count, feature_count)), [20])
    np.testing.assert_allclose(
        compute_log_kde_sums(X * scale, points), reference.compute_log_kde_sums(X * scale, points), atol=1e-12
    )


def test_extent_is_the_outermost_sample_plus_the_uncertainty():
    model = FuzzyPatternClassifier(border=0.3, uncertainty=0.5).fit([[0], [1], [8]], [0, 0, 0])
    np.testing.assert_allclose(model.membership([[-0.5], [3], [8.5]])[:, 0], [0.3, 1, 0.3])


def test_rotation_aligns_with_a_diagonal_class():
    line = np.linspace(-1, 1, 21)[:, None] * [1, 1]
    rotated, axis_aligned = (
        FuzzyPatternClassifier(rotate=rotate, uncertainty=0.04).fit(line, [0] * 21) for rotate in (True, False)
    )
    along, across = rotated.membership([[0.5, 0.5], [0.5, -0.5]])[:, 0]
    assert along > 0.8
    assert across < 0.01
    assert np.ptp(axis_aligned.membership([[0.5, 0.5], [0.5, -0.5]])) < 1e-12


def test_learned_steepness_and_border_depend_on_sample_spacing():
    even, uneven = (
        FuzzyPatternClassifier(uncertainty=1, **LEARNED).fit(x[:, None], [0] * 21).shapes_[0].patterns[0]
        for x in (np.arange(-10.0, 11), np.arange(-10.0, 11) ** 5 / 1e4)
    )
    np.testing.assert_allclose(even.steepness, 20, atol=1e-4)
    assert uneven.steepness.max() < 3
    assert uneven.borders.max() < 0.1


@pytest.mark.parametrize("shape", SHAPES)
def test_memberships_are_invariant_to_units(shape):
    X, y = load_wine(return_X_y=True)
    units = 8.0 ** np.arange(-6, 7)
    actual = [FuzzyPatternClassifier(shape).fit(features, y).membership(features) for features in (X, X * units)]
    np.testing.assert_allclose(*actual, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_nonconvex_shapes_exclude_the_centre_of_a_ring(shape):
    X, y = make_circles(600, noise=0.05, factor=0.3, random_state=0)
    single, model = (FuzzyPatternClassifier(shape_name).fit(X[:400], y[:400]) for shape_name in ("single", shape))
    assert single.membership([[0, 0]])[0, 0] > 0.9
    assert model.membership([[0, 0]])[0, 0] < 0.25
    assert model.score(X[400:], y[400:]) > 0.97 > 0.7 > single.score(X[400:], y[400:])


def test_holes_exclude_samples_and_convex_classes():
    X, y = make_circles(300, noise=0.05, factor=0.3, random_state=0)
    single, with_holes = (
        FuzzyPatternClassifier(shape_name).fit(X, y).membership(X)[range(300), y]
        for shape_name in ("single", "complement")
    )
    assert (with_holes >= np.minimum(single, 0.9) - 1e-9).all()
    square = np.random.default_rng(0).random((300, 2))
    assert not FuzzyPatternClassifier("complement").fit(square, [0] * 300).shapes_[0].holes


def test_density_matches_peak_normalized_gaussian_kde():
    samples = np.random.default_rng(0).gamma(3, size=(50, 2))
    grid = np.mgrid[0:6:0.05, 0:6:0.05].reshape(2, -1)
    actual = FuzzyPatternClassifier("density", uncertainty=1e-6).fit(samples, [0] * 50).membership(grid.T)[:, 0]
    density = gaussian_kde(samples.T)(grid)
    np.testing.assert_allclose(actual, density / density.max(), rtol=2e-3)


@pytest.mark.parametrize(
    ("labels", "reject_label"), [(["a", "b"], "none"), (["none", "some"], "(none)"), ([0, 1], -1), ([-1, 1], -2)]
)
def test_reject_label_is_predicted_below_threshold_and_is_not_a_class(labels, reject_label):
    model = FuzzyPatternClassifier(threshold=0.2).fit([[0], [1], [9], [10]], np.repeat(labels, 2))
    assert model.predict([[0.5], [5], [9.5]]).tolist() == [labels[0], reject_label, labels[1]]
    assert model.none_ == reject_label


@pytest.mark.parametrize("shape", ["several", "complement"])
def test_random_state_accepts_a_seed_a_generator_or_none(shape):
    X, y = make_circles(300, noise=0.05, factor=0.3, random_state=0)
    seeded, from_generator, unseeded = (
        FuzzyPatternClassifier(shape, random_state=random_state).fit(X, y)
        for random_state in (3, np.random.RandomState(3), None)
    )
    np.testing.assert_allclose(seeded.membership(X), from_generator.membership(X))
    assert unseeded.score(X, y) > 0.9


def test_predict_is_correct_where_densities_underflow():
    model = FuzzyPatternClassifier("density").fit([[0], [1], [9], [10]], list("aabb"))
    assert model.predict([[-1e4], [1e4]]).tolist() == ["a", "b"]
