import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import emocell as ec
from emocell.data.designs import read_designs
from emocell.style import reasons, training
from tests.style.baselines import split_by_model
from tests.style.simulation import get_xor_probabilities, simulate_binary_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
BRAND = {"brand": "A"}


@pytest.fixture(scope="module")
def catalog():
    return simulate_binary_catalog(1500, get_xor_probabilities)


@pytest.fixture(scope="module")
def base(catalog):
    return ec.CaseBase(catalog, labels="brand")


@pytest.fixture(scope="module")
def style(base):
    return base.style(where=BRAND)


@pytest.mark.parametrize("seed", range(3))
def test_xor_is_recognised_near_the_optimal_auc(seed):
    train, test = simulate_binary_catalog(6000, get_xor_probabilities, seed=seed).pipe(lambda x: (x[:1000], x[1000:]))
    memberships = ec.CaseBase(train, labels="brand").style(where=BRAND).membership(test)
    is_positive = test["brand"] == "A"
    assert roc_auc_score(is_positive, memberships) > roc_auc_score(is_positive, test["f3"] != test["f8"]) - 0.02
    assert memberships[is_positive].mean() + memberships[~is_positive].mean() == pytest.approx(1, abs=0.05)


def test_reasons_name_the_rule(base, style):
    first_reasons = base.members(style).to_polars()["reasons"].str.split("; ").list.first()
    assert first_reasons.str.contains(r"f3: \w+ and .*f8: ").mean() > 0.95
    assert first_reasons[0] in ("f3: on and f8: off", "f3: off and f8: on")


def test_reasons_do_not_depend_on_the_pruning_of_terms(base, style, monkeypatch):
    tables = []
    for batch_size in (3, 10**6):
        monkeypatch.setattr(reasons, "_TERMS_PER_BATCH", batch_size)
        tables.append(base.members(style).head(200))
    assert tables[0].equals(tables[1])


def test_terms_sum_to_the_score(catalog, style):
    encoded = read_designs(catalog[:50], style.schema).encoded
    rules = style.model.training.rules
    codes = rules.coding.transform(style.model.training.layout.transform_designs(encoded))
    rule_terms = rules.compute_terms(codes, 0, len(rules.term_bounds))
    total = rule_terms.sum(axis=0) + style.model.compute_terms(encoded).sum(axis=0)
    assert_allclose(total, style.model.compute_scores(encoded), atol=1e-9)
    assert (np.abs(rule_terms).max(axis=1) <= rules.term_bounds + 1e-12).all()


def test_open_feature_and_unseen_level_get_the_mean_score(style):
    designs = [{"f3": "on"}, {"f3": "on", "f8": "mauve"}, {"f3": "on", "f8": "off"}, {"f3": "on", "f8": "on"}]
    omitted, unseen, inside, outside = memberships = style.membership(designs)
    assert omitted == unseen
    assert inside > 0.8 > 0.2 > outside
    assert logit(omitted) == pytest.approx(logit([inside, outside]).mean(), abs=0.25)
    assert_array_equal(memberships, [style.membership(design) for design in designs])


def test_missing_value_can_be_a_condition(catalog):
    catalog = catalog.with_columns(f8=pl.when(pl.col("f8") == "on").then(pl.int_range(pl.len()) % 7))
    style = ec.CaseBase(catalog, labels="brand").style(where=BRAND)
    missing, present, omitted = style.membership([{"f3": "on", "f8": None}, {"f3": "on", "f8": 3}, {"f3": "on"}])
    assert missing > 0.8 > omitted > 0.2 > present


def test_feature_that_is_constant_within_strata_is_in_no_rule():
    catalog = simulate_binary_catalog(2000, lambda bits: get_xor_probabilities(bits) * np.where(bits[0], 1, 0.3))
    year = (pl.col("f0") == "on") * 3 + pl.int_range(pl.len()) % 3
    style = ec.CaseBase(catalog.with_columns(year=year), labels=["brand", "year"]).style(where=BRAND, within="year")
    memberships = style.membership([{"f3": "on", "f8": "off", "f0": level} for level in ("on", "off")])
    assert memberships[0] > 0.7
    assert np.ptp(memberships) < 1e-6


def test_feature_with_more_levels_than_codes(catalog):
    catalog = catalog.with_columns(finish=pl.format("finish {}", pl.int_range(pl.len()) % 400))
    base = ec.CaseBase(catalog, labels="brand", kinds={"finish": "category"})
    members = base.members(base.style(where=BRAND))
    assert roc_auc_score(members.degree, members.membership) > 0.85


def test_rules_are_rejected_without_a_gain_on_held_out_groups():
    # The copies make the residuals interact, but no rule carries over to another model.
    models = simulate_binary_catalog(200, lambda bits: 0.4).with_columns(model=pl.format("m{}", pl.int_range(200)))
    style = ec.CaseBase(pl.concat([models] * 8), labels="brand", group="model").style(where=BRAND)
    assert style.model.training._additive_fit.has_interaction
    assert style.model.is_additive


def test_rules_survive_pickling_and_do_not_depend_on_threads_or_row_order(catalog):
    catalog = catalog.with_row_index("id")
    base = ec.CaseBase(catalog, labels="brand", n_jobs=1)
    style = base.style(where=BRAND)
    restored = pickle.loads(pickle.dumps(style))
    reordered = ec.CaseBase(catalog.reverse(), labels="brand", n_jobs=3).style(where=BRAND)
    assert not restored.model.is_additive
    assert_array_equal(restored.membership(catalog), style.membership(catalog))
    assert_array_equal(reordered.membership(catalog), style.membership(catalog))
    assert pickle.loads(pickle.dumps(base.members(restored))).to_polars().equals(base.members(style).to_polars())


def test_rules_do_not_depend_on_the_order_of_levels(catalog):
    memberships = []
    for names in ("pqrst", "tsrqp"):
        renamed = catalog.with_columns(finish=pl.Series(list(names) * 300))
        memberships.append(ec.CaseBase(renamed, labels="brand").style(where=BRAND).membership(renamed))
    assert_allclose(*memberships, atol=1e-5)


def test_revise_reports_the_membership_of_the_whole_model(base, style):
    design = {f"f{index}": "on" for index in range(14)}
    revisions = base.revise(design, toward=style, target=0.7, max_changes=1)
    expected = {name for name in design if style.membership(design | {name: "off"}) >= 0.7}
    assert {name for revision in revisions for name in revision.changes} == expected == {"f3", "f8"}
    assert [each.membership for each in revisions] == [style.membership(each.design) for each in revisions]


def test_dask_scores_with_the_rules(catalog, style, tmp_path):
    catalog.write_parquet(tmp_path / "catalog.parquet")
    scores = ec.dask.membership(tmp_path / "catalog.parquet", style).compute(scheduler="synchronous")
    assert_array_equal(scores["membership"], style.membership(catalog))


@pytest.mark.slow
def test_additive_study_does_not_compile_the_rule_kernels():
    code = """
import emocell as ec
from emocell.kernels import rules
base = ec.CaseBase("examples/phones.csv", ratings="examples/ratings.csv", labels=["brand"])
for style in base.style(word="valence"), base.style(where={"brand": "Planted"}):
    base.members(style).to_polars()
assert not any(kernel.signatures for kernel in (rules.boost_rules, rules.compute_pass_rates, rules.add_rule_scores))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "brands"),
    [
        ("phones/catalog.csv", ["Nokia", "Samsung", "LG", "Motorola", "HTC"]),
        ("cars/catalog.csv.gz", ["Subaru", "Ford", "Toyota", "Honda"]),
    ],
)
def test_rules_improve_on_the_additive_model_for_real_brands(data, monkeypatch, path, brands):
    train, test = split_by_model(pl.read_csv(data / path, infer_schema_length=None))
    base = ec.CaseBase(train, labels=["brand", "year"])

    def compute_aucs():
        styles = {brand: base.style(where={"brand": brand}) for brand in brands}
        return np.array([roc_auc_score(test["brand"] == brand, styles[brand].membership(test)) for brand in brands])

    aucs = compute_aucs()
    monkeypatch.setattr(training, "has_interaction", lambda *args: False)
    gains = aucs - compute_aucs()
    assert gains.min() > -0.01
    assert gains.mean() > 0.015
