"""Hypothesis strategies for the array arguments of kernels."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

random_generators = st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def float_arrays(draw, shape, min_value=-10.0, max_value=10.0):
    """Generate float64 arrays with zeros, ties and extreme values.

    Hypothesis fills most of a large array with one value, which would hide indexing errors. So the filled elements
    may be replaced by distinct random values.
    """
    elements = st.floats(min_value, max_value)
    if not draw(st.booleans()):
        return draw(arrays(np.float64, shape, elements=elements))
    values = draw(arrays(np.float64, shape, elements=elements, fill=st.just(np.nan)))
    background = draw(random_generators).uniform(max(min_value, -10), min(max_value, 10), shape)
    return np.where(np.isnan(values), background, values)


@st.composite
def index_arrays(draw, shape, stop):
    """Generate uint32 arrays of indices below `stop`, either mostly equal or uniformly distributed."""
    indices = draw(arrays(np.uint32, shape, elements=st.integers(0, stop - 1)))
    if draw(st.booleans()):
        return (indices + draw(random_generators).integers(stop, size=shape, dtype=np.uint32)) % np.uint32(stop)
    return indices


def weight_arrays(size):
    """Generate non-negative weights of which at least one is positive."""
    return arrays(np.float64, size, elements=st.just(0.0) | st.floats(1e-6, 1e6)).map(
        lambda weights: weights if weights.any() else np.ones(size)
    )


@st.composite
def covariance_arrays(draw, component_count, axis_count):
    """Generate well-conditioned covariance matrices."""
    factors = draw(float_arrays((component_count, axis_count, axis_count), -2, 2)) / np.sqrt(axis_count)
    return factors @ factors.mT + 0.3 * np.eye(axis_count)
