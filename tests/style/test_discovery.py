import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score

import emocell as ec
from emocell.casebase import get_state
from emocell.style.extraction import extract_style
from tests.style.simulation import decode_catalog, predict_labels, simulate_codes


def simulate_catalog(case_count, style_count, **options):
    codes, _ = simulate_codes(case_count, style_count, **options)
    return decode_catalog(codes)


@pytest.mark.parametrize("style_count", range(3, 9))
@pytest.mark.parametrize("seed", range(3))
def test_discovery_recovers_planted_styles(style_count, seed):
    priors = np.random.default_rng(seed).dirichlet([4] * style_count)
    codes, labels = simulate_codes(2000, style_count, priors=priors, seed=seed)
    base = ec.CaseBase(decode_catalog(codes))
    styles = base.discover()
    sizes = [style.size for style in styles]
    assert len(styles) == style_count
    assert adjusted_rand_score(labels, predict_labels(base, styles)) > 0.9
    assert sizes == sorted(sizes, reverse=True)


def test_sampled_numeric_catalog_with_missing_values_is_independent_of_thread_count():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=60_000)
    numbers = rng.normal(scale=2, size=(4, 10))[labels] + rng.normal(size=(len(labels), 10))
    catalog = pl.DataFrame(np.where(rng.random(numbers.shape) < 0.2, np.nan, numbers))
    serial_base = ec.CaseBase(catalog, n_jobs=1)
    styles = serial_base.discover(4)
    assert ec.CaseBase(catalog, n_jobs=2).discover(4).to_polars().equals(styles.to_polars())
    assert adjusted_rand_score(labels, predict_labels(serial_base, styles)) > 0.9


@pytest.mark.parametrize("case_count", [1, 2, 30, 300, 30_000])
def test_uniform_noise_gives_one_style(case_count):
    styles = ec.CaseBase(simulate_catalog(case_count, 1, strength=0)).discover()
    assert [style.size for style in styles] == [case_count]
    assert "One style" in repr(styles)


@pytest.mark.parametrize("strength", [1, 0.8, 0.5])
def test_similar_rows_of_one_group_do_not_form_a_style(strength):
    codes, models = simulate_codes(3000, 30, strength=strength)
    catalog = decode_catalog(codes)
    assert len(ec.CaseBase(catalog, group=()).discover()) > 1
    assert len(ec.CaseBase(catalog.with_columns(model=models), group="model").discover()) == 1


def test_groups_of_independent_rows_do_not_reduce_the_style_count():
    catalog = simulate_catalog(2000, 5).with_columns(maker=pl.int_range(2000) % 25)
    assert len(ec.CaseBase(catalog, group="maker").discover()) == 5


def test_unpickled_discovered_styles_apply_to_another_base():
    codes, labels = simulate_codes(900, 3)
    catalog = decode_catalog(codes)
    base = ec.CaseBase(catalog[:600])
    other_base = ec.CaseBase(catalog[600:, ::-1])
    styles = pickle.loads(pickle.dumps(base.discover()))

    memberships = [style.membership(catalog[600:]) for style in styles]
    assert adjusted_rand_score(labels[600:], np.argmax(memberships, axis=0)) > 0.9
    assert adjusted_rand_score(labels[600:], predict_labels(other_base, styles)) > 0.9
    strongest = styles[0].features[0]
    assert np.isnan(strongest.q)
    assert base.stability(styles[0], samples=20).shares[strongest.feature] == 1
    assert f"{strongest.feature}: {strongest.level}" in repr(styles)


@given(st.integers(1, 30), st.integers(1, 4), st.integers(1, 3), st.sampled_from([None, 1, 2, 4]), st.integers(0, 99))
def test_degrees_sum_to_one(case_count, feature_count, level_count, n_styles, seed):
    base = ec.CaseBase(simulate_catalog(case_count, 2, feature_count=feature_count, level_count=level_count, seed=seed))
    try:
        styles = base.discover(n_styles)
    except ec.InputError as error:
        if n_styles in (None, 1) or "does not divide" not in str(error):
            raise
        reject()
    assert n_styles in (None, len(styles))
    np.testing.assert_allclose(sum(style.spec.compute_degrees(get_state(base).cases) for style in styles), 1)


@pytest.mark.parametrize(("n_styles", "message"), [(0, "integer"), (2.5, "integer"), (3, "Ask for fewer")])
def test_invalid_style_count_raises(n_styles, message):
    with pytest.raises(ec.InputError, match=message):
        ec.CaseBase({"shape": ["round", "square"] * 20, "size": [1, 2] * 20}).discover(n_styles)


@pytest.mark.parametrize("path", ["phones/catalog.csv", "cars/catalog.csv.gz"])
def test_real_catalogs_give_three_to_twelve_distinct_styles(data, path):
    styles = ec.CaseBase(data / path, labels=["brand", "year"]).discover()
    assert 3 <= len(styles) <= 12
    assert all(style.features[0].gap > 0.3 for style in styles)


def test_joint_counting_matches_separate_extraction():
    catalog = simulate_catalog(40_000, 3).with_columns(size=pl.int_range(40_000) % 97)
    base = ec.CaseBase(catalog.with_columns(pl.when(pl.col("size") > 20).then("f0")))
    state = get_state(base)
    for actual in base.discover(3):
        expected = extract_style(actual.spec, state.cases, state.fit.measures, 0, None)
        assert_frame_equal(actual.to_polars(), expected.to_polars())
