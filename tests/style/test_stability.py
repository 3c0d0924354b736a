from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.style.extraction import find_style_features

PLANTED = {"brand": "Planted"}


def build_base(catalog, **options):
    return ec.CaseBase(catalog, labels=["brand"], **options)


def simulate_weak_style(case_count=200):
    return ec.datasets.simulate(case_count, features=6, style=dict.fromkeys("ABCD", 1), strength=0.25).catalog


def test_only_planted_features_are_stable():
    base = build_base(ec.datasets.simulate(200).catalog)
    stability = base.stability(base.style(where=PLANTED), samples=50)
    assert set(stability.shares) == set(base.features)
    assert {name for name, frequency in stability.shares.items() if frequency > 0.8} == set("BCDM")
    assert np.median(list(stability.shares.values())) < 0.3
    assert "100%" in repr(stability)
    assert stability.to_polars()["critical"].sum() == 4


@pytest.mark.parametrize(("case_count", "within"), [(200, None), (200, "F"), (600, None)])
def test_block_bootstrap_matches_row_bootstrap(case_count, within):
    base = build_base(simulate_weak_style(case_count))
    state = get_state(base)
    style = base.style(where=PLANTED, within=within)
    labeled = replace(style.spec.label_cases(state.cases), groups=None)
    class_rows = [np.flatnonzero(labeled.degrees == degree) for degree in (0, 1)]
    rng = np.random.default_rng(1)
    selection_counts = Counter()
    for _ in range(200):
        sample = labeled.take(np.concatenate([rng.choice(rows, len(rows)) for rows in class_rows]))
        features = find_style_features(style.spec, state.cases, sample, state.fit.measures, 1)
        selection_counts.update(feature.feature for feature in features if feature.critical)

    actual = base.stability(style).shares
    assert any(0.15 < frequency < 0.9 for frequency in actual.values())
    assert actual == pytest.approx({name: selection_counts[name] / 200 for name in actual}, abs=0.15)


def test_duplicates_within_a_group_do_not_change_stability():
    catalog = simulate_weak_style().rename({"id": "model"})
    original_base = build_base(catalog, group="model")
    duplicated_base = build_base(pl.concat([catalog] * 10), group="model")
    expected = original_base.stability(original_base.style(where=PLANTED), samples=40).shares
    assert duplicated_base.stability(duplicated_base.style(where=PLANTED), samples=40).shares == expected
    assert min(expected.values()) < 0.5


@pytest.mark.parametrize(
    "arguments", [{}, {"word": "valence"}, {"examples": [1]}, {"where": PLANTED, "rule": "average"}]
)
@pytest.mark.filterwarnings("error")
def test_stability_is_independent_of_thread_count(study, arguments):
    bases = [build_base(study.catalog, ratings=study.ratings, n_jobs=n_jobs) for n_jobs in (1, 2)]
    serial, parallel = (base.stability(base.style(**arguments), samples=20) for base in bases)
    assert serial.shares == parallel.shares
    assert all(0 <= frequency <= 1 for frequency in serial.shares.values())
    assert "20 bootstrap samples" in repr(serial)


@pytest.mark.filterwarnings("error")
def test_feature_that_is_entirely_missing_in_some_samples():
    catalog = simulate_weak_style(40).with_columns(rare=pl.when(pl.col("id") < 3).then("id"), tags=pl.lit("a, b"))
    base = build_base(catalog, kinds={"tags": "tags"})
    assert base.stability(base.style(where=PLANTED), samples=40).shares["rare"] == 0
    assert base.stability(base.style(), samples=40).shares["tags: a"] == 1


def test_zero_samples_raises(rated_base):
    with pytest.raises(ec.InputError, match="samples must be"):
        rated_base.stability(rated_base.style(where=PLANTED), samples=0)


def test_strongest_nokia_features_are_stable(data):
    base = ec.CaseBase(data / "phones/catalog.csv", labels=["brand", "year"])
    frequencies = base.stability(base.style(where={"brand": "Nokia"}, within="year"), samples=30).shares
    assert frequencies["radio"] == frequencies["os"] == 1
    assert min(frequencies.values()) == 0
