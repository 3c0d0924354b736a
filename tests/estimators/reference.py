"""Reference implementations of the estimators' formulas, in plain NumPy."""

import numpy as np
from scipy.special import logsumexp

INITIAL_RADIUS = 1 - np.cos(np.pi / 6)


def find_nearest(points, queries, k):
    """Return the squared distances and the indices of each query's `k` nearest points."""
    squared_distances = np.array([((points - query) ** 2).sum(axis=1) for query in queries])
    indices = np.argsort(squared_distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(squared_distances, indices, axis=1), indices


def predict_fuzzy_neighbors(points, memberships, queries, k, m=2):
    predictions = []
    for squared_distances, indices in zip(*find_nearest(points, queries, k), strict=True):
        has_exact_match = squared_distances[0] == 0
        weights = squared_distances == 0 if has_exact_match else np.sqrt(squared_distances) ** (-2 / (m - 1))
        predictions.append(weights @ memberships[indices] / weights.sum())
    return np.array(predictions)


def assign_to_clouds(initial_points, stream):
    """Return the final focal points of the self-learning form, and the cloud of each sample."""
    focal_points = np.array(initial_points, float)
    sizes = np.ones(len(initial_points))
    assignments = []
    for sample in stream:
        cloud = ((focal_points - sample) ** 2).sum(axis=1).argmin()
        sizes[cloud] += 1
        focal_points[cloud] += (sample - focal_points[cloud]) / sizes[cloud]
        assignments.append(cloud)
    return focal_points, np.array(assignments)


def evolve_clouds(stream, state=None):
    """Return the focal points of one class. `state` resumes from (focal points, sizes, radii, class mean)."""
    stream = stream / np.linalg.norm(stream, axis=1, keepdims=True)
    if state is None:
        state = stream[:1], [1], [INITIAL_RADIUS], stream[0]
        stream = stream[1:]
    focal_points, sizes, radii, mean = (np.array(array, order="F") for array in state)  # The faster order for NumPy.
    for sample_count, sample in enumerate(stream, start=sizes.sum() + 1):
        mean += (sample - mean) / sample_count
        variance = 1 - mean @ mean
        density = 1 / (1 + ((sample - mean) ** 2).sum() / variance)
        focal_densities = 1 / (1 + ((focal_points - mean) ** 2).sum(axis=1) / variance)
        squared_distances = ((focal_points - sample) ** 2).sum(axis=1)
        cloud = squared_distances.argmin()
        is_extreme = density > focal_densities.max() + 1e-12 or density < focal_densities.min() - 1e-12
        if is_extreme or squared_distances[cloud] / 2 > radii[cloud]:
            focal_points = np.vstack([focal_points, sample])
            sizes = np.append(sizes, 1)
            radii = np.append(radii, INITIAL_RADIUS)
        else:
            sizes[cloud] += 1
            focal_points[cloud] += (sample - focal_points[cloud]) / sizes[cloud]
            radii[cloud] = max(radii[cloud] / 2 + (1 - focal_points[cloud] @ focal_points[cloud]) / 4, 1e-12)
    return focal_points


def compute_potential(X, pattern):
    coordinates = (X - pattern.centre) @ pattern.axes
    is_negative = coordinates < 0

    def select_side(values):
        return values[0, 0] if np.ptp(values) == 0 else np.where(is_negative, values[:, 0], values[:, 1])

    powers = np.abs(coordinates / select_side(pattern.extents)) ** select_side(pattern.steepness)
    return 1 / (1 + ((1 / select_side(pattern.borders) - 1) * powers).mean(axis=1))


def compute_log_kde_sums(X, points):
    return np.array([logsumexp(-((points - sample) ** 2).sum(axis=1) / 2) for sample in X])
