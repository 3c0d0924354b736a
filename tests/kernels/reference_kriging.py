"""NumPy reference implementations of the kriging kernels (`compute_*`), and wrappers of the kernels (`run_*`)."""

import numpy as np

from emocell.arrays import as_readonly_array
from emocell.kernels.kriging import add_pair_similarities, fill_covariances, fill_posteriors, solve_local_kriging


def compute_covariances(grid_positions, table, nonlinear_weight, decay_rate):
    lower_rows = table[np.floor(grid_positions).astype(int)]
    upper_rows = table[np.ceil(grid_positions).astype(int)]
    fractions = grid_positions[..., None] % 1
    linear, similarity = np.split(((1 - fractions) * lower_rows + fractions * upper_rows).sum(axis=1), 2, axis=1)
    return (1 - nonlinear_weight) * linear + 2 * nonlinear_weight * np.exp(decay_rate * (similarity - 1))


def run_covariance_kernel(grid_positions, table, nonlinear_weight, decay_rate):
    out = np.empty((len(grid_positions), table.shape[1] // 2))
    arrays = as_readonly_array(grid_positions), as_readonly_array(table)
    fill_covariances(*arrays, nonlinear_weight, decay_rate, np.empty(table.shape[1]), out)
    return out


def compute_posteriors(covariances, weights, eigenvectors, inverse_eigenvalues):
    return np.stack([covariances @ weights.T, (covariances @ eigenvectors) ** 2 @ inverse_eigenvalues.T])


def run_posterior_kernel(covariances, weights, panels, inverse_eigenvalues):
    out = np.empty((2, len(covariances), len(weights)))
    fill_posteriors(
        as_readonly_array(covariances), as_readonly_array(weights), panels, as_readonly_array(inverse_eigenvalues), out
    )
    return out


def compute_pair_similarities(grid_indices, table):
    return table[grid_indices[:, None], grid_indices] * np.tri(len(grid_indices))[..., None]


def run_pair_kernel(grid_indices, table):
    out = np.zeros((len(grid_indices), *grid_indices.shape))
    add_pair_similarities(as_readonly_array(grid_indices, np.uint16), as_readonly_array(table), out)
    return out


def compute_kriging_weights(similarities, noise_variances, nonlinear_weight, decay_rate):
    """Return the weights of all members but the last, followed by the posterior variance, for each neighbourhood."""
    noise = noise_variances.T[:, None] * np.eye(len(noise_variances))
    covariances = nonlinear_weight * np.exp(decay_rate * (similarities.T - 1)) + (1 - nonlinear_weight) * noise
    cross_covariances = covariances[:, :-1, -1:]
    weights = np.linalg.solve(covariances[:, :-1, :-1], cross_covariances)
    variances = covariances[:, -1, -1] - (weights * cross_covariances).sum(axis=(1, 2))
    return np.vstack([weights[..., 0].T, variances])


def run_local_kriging_kernel(similarities, noise_variances, nonlinear_weight, decay_rate):
    out = np.empty(similarities.shape)
    arrays = as_readonly_array(similarities), as_readonly_array(noise_variances)
    solve_local_kriging(*arrays, nonlinear_weight, decay_rate, out)
    return out[-1]


def make_neighborhoods(rng, member_count, neighborhood_count):
    """Return simulated similarity matrices and noise variances."""
    levels = rng.integers(3, size=(6, member_count, neighborhood_count))
    similarities = (levels[:, :, None] == levels[:, None]).mean(axis=0)
    return similarities, rng.uniform(0.5, 2, (member_count, neighborhood_count))
