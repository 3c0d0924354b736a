"""Discovery and stability, on simulated catalogs."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score

import emocell as ec
from emocell.arrays import as_readonly_array
from emocell.casebase import get_state
from emocell.kernels.latent_class import accumulate_class_counts, compute_responsibilities
from emocell.style.extraction import find_style_features
from tests.style.simulation import decode_catalog, predict_labels, simulate_codes


@pytest.mark.parametrize(
    ("case_count", "style_count", "target"), [(1_000_000, 6, 20), (1_000_000, 3, 20), (2_000, 6, None)]
)
def test_discover(comparison, case_count, style_count, target):
    """Only emocell also finds each style's critical features. The baselines use one start, and stop early."""
    stepmix = pytest.importorskip("stepmix.stepmix")
    kmodes = pytest.importorskip("kmodes.kmodes")
    codes, labels = simulate_codes(case_count, style_count)
    base = ec.CaseBase(decode_catalog(codes))
    sample_size = 10_000 * max(style_count, 5)
    styles = comparison.measure(
        f"discover {style_count} styles in {case_count:,} products",
        lambda: base.discover(style_count),
        approximation=f"fitted on {sample_size:,} rows" if sample_size < case_count else None,
    )
    rand_index = adjusted_rand_score(labels, predict_labels(base, styles))
    assert rand_index > 0.95

    options = {"init_params": "kmeans", "abs_tol": 1e-3, "random_state": 0, "progress_bar": 0}
    mixture = stepmix.StepMix(style_count, measurement="categorical", **options)
    predicted = comparison.measure_baseline("StepMix", lambda: mixture.fit(codes).predict(codes), target=target)
    baseline_rand_index = adjusted_rand_score(labels, predicted)
    assert baseline_rand_index > 0.9
    comparison.add_metric(f"adjusted Rand index {{:.3f}}; StepMix {baseline_rand_index:.3f}", rand_index)

    subset = codes[:20_000]
    modes = kmodes.KModes(style_count, init="Cao", n_init=1, random_state=0)
    predicted = comparison.measure_baseline(
        "kmodes", lambda: modes.fit_predict(subset), target=target, fraction=len(subset) / case_count
    )
    assert adjusted_rand_score(labels[: len(subset)], predicted) > 0.6


def test_em_step(comparison):
    rng = np.random.default_rng(0)
    case_count = 100_000
    bin_indices = as_readonly_array(rng.integers(4, size=(18, case_count)) + 4 * np.arange(18)[:, None], np.uint32)
    log_ratios = as_readonly_array(rng.normal(size=(72, 8)))
    log_priors = as_readonly_array(rng.normal(size=8))
    one_hot = np.zeros((case_count, len(log_ratios)))
    np.put_along_axis(one_hot, bin_indices.T, 1, axis=1)

    def run_em_step():
        responsibilities = np.empty((8, case_count))
        counts = np.zeros(log_ratios.shape)
        compute_responsibilities(bin_indices, log_ratios, log_priors, responsibilities, np.empty(case_count))
        accumulate_class_counts(bin_indices, as_readonly_array(responsibilities), counts)
        return counts

    actual = comparison.measure("an EM step of 8 latent classes on 100,000 products", run_em_step)
    expected = comparison.measure_baseline("NumPy", lambda: one_hot.T @ softmax(one_hot @ log_ratios + log_priors, 1))
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("case_count", [200, 1_000_000])
def test_stability(comparison, case_count):
    base = ec.CaseBase(ec.datasets.simulate(case_count).catalog, labels=["brand"])
    state = get_state(base)
    style = base.style(where={"brand": "Planted"})
    stability = comparison.measure(
        f"stability in 200 samples of {case_count:,} products",
        lambda: base.stability(style),
        approximation="resamples 200 blocks of each class" if case_count > 200 else None,
    )
    assert {name for name, frequency in stability.shares.items() if frequency == 1} == set("BCDM")

    labeled = style.spec.label_cases(state.cases)
    rng = np.random.default_rng(0)

    def resample_rows():
        samples = (labeled.take(rng.integers(case_count, size=case_count)) for _ in range(10))
        return [find_style_features(style.spec, state.cases, sample, state.fit.measures, None) for sample in samples]

    for features in comparison.measure_baseline("resampling the rows", resample_rows, fraction=10 / 200):
        assert {feature.feature for feature in features[:4]} == set("BCDM")
