import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import emocell as ec
from emocell.style.logistic import Observations
from tests.catalogs import make_variant_catalog
from tests.style.baselines import predict_one_hot_logistic, split_by_model

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
NOVA = {"brand": "Nova"}
PLANTED = {"brand": "Planted"}


@pytest.fixture(scope="module")
def catalog():
    return make_variant_catalog(1500)


@pytest.fixture(scope="module")
def base(catalog):
    return ec.CaseBase(catalog, labels=["brand", "year"])


def assert_auc_matches_baseline(catalog, brands):
    train, test = split_by_model(catalog)
    base = ec.CaseBase(train, labels=["brand", "year"])
    for brand in brands:
        memberships = base.style(where={"brand": brand}).membership(test)
        baseline = predict_one_hot_logistic(train, test, base.features, (train["brand"] == brand).to_numpy())
        is_positive = test["brand"] == brand
        assert roc_auc_score(is_positive, memberships) > roc_auc_score(is_positive, baseline) - 0.01


def test_auc_on_simulated_brands(catalog):
    assert_auc_matches_baseline(catalog, ["Nova", "Orb"])


@pytest.mark.parametrize(
    ("path", "brands"),
    [
        ("phones/catalog.csv", ["Nokia", "Samsung", "LG", "Motorola", "HTC", "Sony Ericsson"]),
        ("cars/catalog.csv.gz", ["Subaru", "BMW", "Ford", "Toyota", "Porsche", "Honda"]),
    ],
)
def test_auc_on_real_brands(data, path, brands):
    assert_auc_matches_baseline(pl.read_csv(data / path, infer_schema_length=None), brands)


def test_feature_that_is_constant_within_strata_has_no_effect(base):
    designs = [{"shape": "bar", "era": era} for era in ("early", "late")]
    assert np.ptp(base.style(where=NOVA).membership(designs)) > 0.1
    assert np.ptp(base.style(where=NOVA, within="year").membership(designs)) < 1e-6


def test_membership_uses_equal_priors_and_probability_uses_prevalence(catalog, base):
    members = base.members(base.style(where=NOVA))
    is_positive = members.degree == 1
    memberships = members.style.membership(catalog)[members.ids]
    assert memberships[is_positive].mean() + memberships[~is_positive].mean() == pytest.approx(1, abs=1e-3)
    assert members.probability.mean() == pytest.approx(is_positive.mean(), abs=0.02)
    assert (np.diff(members.membership) <= 0).all()
    assert_array_equal(catalog["brand"].to_numpy()[members.ids] == "Nova", is_positive)


def test_members_are_scored_out_of_fold_by_group():
    catalog = make_variant_catalog(200).with_columns(badge="model")
    base = ec.CaseBase(catalog, labels=["brand", "year", "model"], kinds={"badge": "category"})
    members = base.members(base.style(where={"brand": "Pike"}, ignore=["shape", "height", "era"]))
    assert roc_auc_score(members.degree, members.membership) < 0.62


def test_swapped_labels_are_flagged_as_mislabelled():
    catalog = ec.datasets.simulate(600, strength=1).catalog
    positive_id = catalog.filter(brand="Planted")["id"][0]
    negative_id = catalog.filter(pl.col("B") != "B3", pl.col("C") != "C1", pl.col("D") != "D2")["id"][0]
    brands = pl.col("id").replace_strict({positive_id: "Other", negative_id: "Planted"}, default=pl.col("brand"))
    base = ec.CaseBase(catalog.with_columns(brand=brands), labels="brand")
    table = base.members(base.style(where=PLANTED)).to_polars()
    assert {positive_id, negative_id} <= set(table.filter("mislabelled")["id"])
    assert set(re.split("; | and ", table["reasons"][0])) <= {"B: B3", "C: C1", "D: D2", "M: M3"}


def test_missing_value_has_a_coefficient_but_omitted_feature_and_unseen_level_do_not(catalog):
    has_colour = (pl.col("brand") != "Nova") | (pl.col("colour") == "red")
    base = ec.CaseBase(catalog.with_columns(pl.when(has_colour).then("colour")), labels=["brand", "year"])
    style = base.style(where=NOVA)
    design = {"shape": "bar"}
    omitted, unseen, missing = style.membership([design, design | {"colour": "mauve"}, design | {"colour": None}])
    assert style.membership(design) == style.membership(pl.DataFrame([design]))[0] == omitted == unseen
    assert missing > omitted


def test_style_ranks_the_cases_of_another_base(base):
    style = base.style(where=NOVA)
    other_catalog = make_variant_catalog(40, seed=1).filter(pl.col("shape") != "bar").drop("brand")
    members = ec.CaseBase(other_catalog).members(style)
    assert_allclose(members.membership, style.membership(other_catalog)[members.ids])
    assert np.isnan(members.degree).all()


def test_sampled_fit_is_calibrated_and_independent_of_thread_count():
    catalog = ec.datasets.simulate(150_000, features=6, share=0.1, strength=0.5).catalog
    serial, parallel = (ec.CaseBase(catalog, labels="brand", n_jobs=n_jobs).style(where=PLANTED) for n_jobs in (1, 3))
    assert_array_equal(serial.membership(catalog), parallel.membership(catalog))
    odds = (0.625 / 0.25) ** 3
    assert serial.membership({"B": "B3", "C": "C1", "D": "D2"}) == pytest.approx(odds / (1 + odds), abs=0.01)


def test_single_example_ranks_first(study):
    base = ec.CaseBase(study.catalog)
    assert base.members(base.style(examples=[7])).ids[0] == 7


@pytest.mark.parametrize("where", [None, PLANTED])
def test_reasons_are_independent_of_the_other_listed_rows(where):
    catalog = ec.datasets.simulate(5000).catalog
    catalog = catalog.with_columns(size=(pl.col("brand") == "Planted") + pl.col("id") / 7001)
    base = ec.CaseBase(catalog, labels="brand")
    members = base.members(base.style(where=where))
    reasons = members.to_polars()["reasons"]
    assert reasons[:3].to_list() == members.head(3)["reasons"].to_list()
    if where is not None:
        assert reasons.str.contains(r"size: \d\.\d\d?(;|$)").mean() > 0.3


@pytest.mark.parametrize("within", [None, "year"])
def test_deduplication_does_not_change_the_fit(catalog, monkeypatch, within):
    catalog = catalog["brand", "year", "shape", "era"].with_columns(pl.col("year") // 5)
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    style = base.style(where=NOVA, within=within)
    assert len(style.model.training.build_observations().deduplicate()) < len(catalog) / 10
    actual = style.membership(catalog)

    monkeypatch.setattr(Observations, "deduplicate", lambda observations: observations)
    assert_allclose(actual, base.style(where=NOVA, within=within).membership(catalog), atol=1e-6)
