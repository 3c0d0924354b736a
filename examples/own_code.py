"""Calling emocell's kernels from Numba and scikit-learn code, on simulated points."""

import numba
import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from emocell import kernels
from emocell.kernels import scalar

rng = np.random.default_rng(0)


@numba.njit
def count_steps_to_cell(start, centre, radius):
    """Count the steps, each a tenth of the remaining distance to `centre`, until the membership reaches 0.5."""
    point = start.copy()
    step_count = 0
    while scalar.membership(scalar.pseudodistance(point, centre, radius), 1.0, 0.5) < 0.5:
        point += (centre - point) / 10
        step_count += 1
    return step_count


print("Steps to reach the cell:", count_steps_to_cell(np.zeros(2), np.array([3.0, 4.0]), 0.5))

# Three families of products, each with a point in emotion space for each of 18 features.
family = rng.integers(3, size=150)
cases = rng.normal(size=(3, 18, 2))[family] + rng.normal(scale=0.5, size=(150, 18, 2))
distances = 1 - kernels.fnn_similarity(cases, cases, weights=1.0, sigma=1.5)
clusters = AgglomerativeClustering(3, metric="precomputed", linkage="average").fit_predict(distances)
print(f"Agreement of the clusters with the families: {adjusted_rand_score(family, clusters):.2f}")

# Fit a mixture with scikit-learn, and score points with emocell.
points = cases[:, 0]
mixture = GaussianMixture(3, random_state=0).fit(points)
log_densities = kernels.mixture_logpdf(points, mixture.weights_, mixture.means_, mixture.covariances_)
print("The log densities equal scikit-learn's:", np.allclose(log_densities, mixture.score_samples(points)))
