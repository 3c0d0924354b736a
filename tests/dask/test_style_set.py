import numpy as np
import pytest

import emocell as ec
from emocell.dask import set_extraction
from tests.dask.helpers import assert_styles_equal, build_bases, simulate_mixed_catalog, write_partitions

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
CATALOG = simulate_mixed_catalog(200)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_partitions(CATALOG, tmp_path_factory.mktemp("catalog"), [1, 700])


@pytest.mark.parametrize(
    ("by", "within", "has_all_levels"), [("brand", ["year", "flag"], True), (["era", "shape"], None, False)], ids=str
)
def test_styles_equal_in_memory_styles(directory, by, within, has_all_levels):
    """One brand has boosted rules, whose ties depend on the order of the levels that the base lacks."""
    sample_base, full_base = build_bases(CATALOG, group=None)
    actual = ec.dask.extract_styles(directory, by, base=full_base if has_all_levels else sample_base, within=within)
    expected = full_base.extract_styles(by, within=within)
    assert list(actual.sizes.items()) == list(expected.sizes.items())
    np.testing.assert_allclose(actual.similarities, expected.similarities, atol=1e-9)
    for key in list(expected)[::3]:
        assert_styles_equal(actual[key], expected[key], CATALOG[:50])


def test_samples_share_a_budget_and_the_counts_stay_exact(directory, monkeypatch):
    monkeypatch.setattr(set_extraction, "SAMPLE_BUDGET", 500)
    sample_base, full_base = build_bases(CATALOG)
    actual = ec.dask.extract_styles(directory, "brand", base=sample_base)["Nova"]
    expected = full_base.style(where={"brand": "Nova"})
    assert actual.model.training.labeled.degrees.sum() < 0.6 * actual.size
    assert (actual.size, actual.features[0].gap) == (expected.size, expected.features[0].gap)
    assert actual.design_effect == pytest.approx(expected.design_effect, rel=0.3)
