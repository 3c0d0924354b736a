"""Compiled numerical kernels over plain arrays.

The public functions validate their input:

- `pseudodistances`: pairwise distances between balls.
- `fnn_similarity`: pairwise fuzzy nearest neighbour similarities.
- `gaussian_logpdf`, `mixture_logpdf`: log densities.
- `scalar`: the same formulas for one point or pair, callable from Numba code.

The other modules are internal, and check neither values nor bounds.
"""

lazy from emocell.kernels import scalar
lazy from emocell.kernels.dense import fnn_similarity, gaussian_logpdf, mixture_logpdf, pseudodistances

__all__ = ["fnn_similarity", "gaussian_logpdf", "mixture_logpdf", "pseudodistances", "scalar"]


def __dir__() -> list[str]:
    return __all__
