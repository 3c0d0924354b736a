"""Reference implementations of the dense kernels in NumPy and SciPy, and simulated input for them."""

import numpy as np
from scipy import special, stats
from sklearn.mixture import GaussianMixture


def compute_pseudodistances(a, b, radii_a=0.0, radii_b=0.0):
    return np.maximum(np.linalg.norm(a[:, None] - b, axis=-1) - np.reshape(radii_a, (-1, 1)) - radii_b, 0)


def compute_mixture_logpdf(points, weights, means, covariances):
    log_densities = [
        np.log(weight / weights.sum()) + np.reshape(stats.multivariate_normal(mean, covariance).logpdf(points), -1)
        for weight, mean, covariance in zip(weights, means, covariances, strict=True)
        if weight
    ]
    return special.logsumexp(log_densities, axis=0)


def compute_fnn_similarity(a, b, weights, sigma):
    differences = a[:, None] - b
    distances = np.sqrt(np.einsum("...a,...a", differences, differences))
    return special.erfc(distances / (sigma * np.sqrt(2))) @ weights / weights.sum()


def make_random_mixture(rng, component_count, axis_count):
    """Return the weights, means and covariances of a Gaussian mixture."""
    factors = rng.normal(size=(component_count, axis_count, axis_count)) / np.sqrt(axis_count)
    means = 2 * rng.normal(size=(component_count, axis_count))
    weights = rng.dirichlet(np.full(component_count, 5))
    return weights, means, factors @ factors.mT + 0.3 * np.eye(axis_count)


def make_sklearn_mixture(weights, means, covariances):
    model = GaussianMixture(len(weights), reg_covar=0)
    model.weights_ = weights
    model.means_ = means
    model.covariances_ = covariances
    model.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(covariances)).mT
    return model
