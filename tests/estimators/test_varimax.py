import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

from emocell.emotion.factors import rotate_varimax
from emocell.estimators import VarimaxPCA

X = load_iris().data


@given(st.integers(2, 6), st.integers(0, 999))
def test_varimax_recovers_a_simple_structure_from_any_rotation(component_count, seed):
    simple_structure = np.repeat(np.eye(component_count), 3, axis=0) / np.sqrt(3)
    actual = rotate_varimax(simple_structure @ ortho_group.rvs(component_count, random_state=seed))
    np.testing.assert_allclose(actual[:, actual[::3].argmax(axis=1)], simple_structure, atol=1e-7)


def test_rotation_preserves_the_principal_subspace():
    rotated = VarimaxPCA(2).fit(X)
    unrotated = PCA(2).fit(X)
    np.testing.assert_allclose(rotated.smooth(X), unrotated.inverse_transform(unrotated.transform(X)))
    np.testing.assert_allclose(rotated.explained_variance_ratio_.sum(), unrotated.explained_variance_ratio_.sum())
    np.testing.assert_allclose(rotated.transform(X).var(axis=0), rotated.explained_variance_)


def test_weights_equal_repeated_samples():
    weights = np.arange(150) % 4
    weighted = VarimaxPCA(3).fit(X, sample_weight=weights)
    repeated = VarimaxPCA(3).fit(X.repeat(weights, axis=0))
    np.testing.assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-8)


def test_kaiser_rule_selects_components_above_mean_variance():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(500, 3)).repeat(4, axis=1) + rng.normal(0, 0.5, (500, 12))
    assert VarimaxPCA().fit(100 * samples).n_components_ == 3
