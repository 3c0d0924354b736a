import numba
import numpy as np
import pytest

from emocell import InputError, kernels
from emocell.kernels import scalar
from tests.kernels.reference_dense import make_random_mixture


def test_scalar_functions_match_array_functions_in_user_numba_code():
    @numba.njit
    def call_scalar_functions(a, b, weights, means, covariances):
        return (
            scalar.pseudodistance(a[0], b[0], 0.1),
            scalar.gaussian_logpdf(a[0], means[0], covariances[0]),
            scalar.mixture_logpdf(a[0], weights, means, covariances),
            scalar.fnn_similarity(a, b, weights, 5 * weights),
            scalar.membership(0.5, 1.0, 0.5),
        )

    rng = np.random.default_rng(0)
    a, b = np.asfortranarray(rng.normal(size=(2, 4, 3)), np.float32)
    weights, means, covariances = make_random_mixture(rng, 4, 3)
    expected = (
        kernels.pseudodistances(a, b, radii_a=0.1)[0, 0],
        kernels.gaussian_logpdf(a, means[0], covariances[0])[0],
        kernels.mixture_logpdf(a, weights, means, covariances)[0],
        kernels.fnn_similarity([a], [b], weights, 5 * weights)[0, 0],
    )

    *actual, membership = call_scalar_functions(a, b, weights, means, covariances)

    assert actual == pytest.approx(expected, rel=1e-12)
    assert membership == pytest.approx(0.860931, abs=1e-6)
    assert np.isnan(call_scalar_functions(a, b, weights, means, -covariances)[1:3]).all()
    with pytest.raises(InputError, match="same number of axes"):
        call_scalar_functions(a, b[:, :2], weights, means, covariances)
