import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from emocell.arrays import as_readonly_array
from emocell.kernels.latent_class import CLASS_LANES, accumulate_class_counts, compute_responsibilities
from tests.kernels.strategies import float_arrays, index_arrays

BIN_COUNT = 9


@given(st.data(), st.integers(0, 600), st.integers(1, 6), st.integers(1, 13), st.sampled_from([0.1, 100]))
def test_em_steps_match_numpy(data, row_count, feature_count, class_count, scale):
    padded_class_count = math.ceil(class_count / CLASS_LANES) * CLASS_LANES
    flat_bin_indices = as_readonly_array(data.draw(index_arrays((feature_count, row_count), BIN_COUNT)), np.uint32)
    log_probabilities = as_readonly_array(scale * data.draw(float_arrays((BIN_COUNT, padded_class_count))))
    log_priors = as_readonly_array(data.draw(float_arrays(class_count)))
    responsibilities = np.empty((class_count, row_count))
    log_likelihoods = np.empty(row_count)
    counts = np.zeros((BIN_COUNT, padded_class_count))

    compute_responsibilities(flat_bin_indices, log_probabilities, log_priors, responsibilities, log_likelihoods)
    accumulate_class_counts(flat_bin_indices, as_readonly_array(responsibilities), counts)

    logits = log_probabilities[flat_bin_indices].sum(axis=0)[:, :class_count] + log_priors
    one_hot = np.eye(BIN_COUNT)[flat_bin_indices].sum(axis=0)
    assert_allclose(responsibilities.T, softmax(logits, axis=1), atol=1e-12)
    assert_allclose(log_likelihoods, logsumexp(logits, axis=1), atol=1e-12)
    assert_allclose(counts[:, :class_count], one_hot.T @ responsibilities.T, atol=1e-9)
    assert not counts[:, class_count:].any()
