import numpy as np
import pytest

from emocell.cells.gaussian_mixture import GroupedPoints, MixtureBatch, clip_eigenvalues, run_em_step
from tests.kernels.reference_dense import make_random_mixture, make_sklearn_mixture


@pytest.mark.parametrize("axis_count", [1, 2, 5])
def test_em_step_matches_reference_for_small_and_large_groups(axis_count):
    rng = np.random.default_rng(axis_count)
    offsets = np.array([0, 40, 90, 70_000])
    groups = GroupedPoints(2 * rng.normal(size=(offsets[-1], axis_count)), rng.random(offsets[-1]), offsets)
    parameters = make_random_mixture(rng, 3, axis_count)
    group_indices = np.array([0, 2])
    initial = MixtureBatch(*(np.array([array, array]) for array in parameters))

    actual, log_likelihoods = run_em_step(groups, group_indices, initial, np.full((2, axis_count), 1e-9))

    reference = make_sklearn_mixture(*parameters)
    for row, group_index in enumerate(group_indices):
        points = groups.points[groups.get_rows(group_index)]
        weights = groups.weights[groups.get_rows(group_index)]
        assert log_likelihoods[row] == pytest.approx(reference.score_samples(points) @ weights)
        for component, masses in enumerate(reference.predict_proba(points).T * weights):
            expected_covariance = np.cov(points.T, aweights=masses, ddof=0)
            assert actual.weights[row, component] == pytest.approx(masses.sum() / weights.sum())
            np.testing.assert_allclose(actual.means[row, component], np.average(points, 0, masses), atol=1e-9)
            np.testing.assert_allclose(actual.covariances[row, component], expected_covariance, atol=1e-9)


def test_clip_eigenvalues_changes_only_small_eigenvalues():
    covariances = np.array([[[[4.0, 4], [4, 4]], [[3, 1], [1, 3]]]])
    clipped = clip_eigenvalues(covariances, np.array([[2.0, 2]]))
    np.testing.assert_allclose(np.linalg.eigvalsh(clipped), [[[4 / 3, 8], [2, 4]]])
