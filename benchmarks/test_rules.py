"""Memberships with boosted rules beside LightGBM, and the search for combinations beside pysubgroup."""

from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import emocell as ec
from emocell.data.designs import read_designs
from emocell.parallel import resolve_thread_count
from emocell.style import training
from tests.kernels import reference_rules
from tests.style.baselines import split_by_model

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")
LIGHTGBM = "LightGBM with 500 trees"
PHONE_BRANDS = ["Nokia", "Samsung", "LG", "Motorola", "HTC"]
CAR_BRANDS = ["Subaru", "Ford", "Toyota", "Honda"]


class Study:
    """A base of two thirds of a catalog's models, and the same features in pandas for LightGBM."""

    def __init__(self, catalog, labels=("brand", "year")):
        self.train, self.test = split_by_model(catalog)
        self.base = ec.CaseBase(self.train, labels=labels)
        features = pl.concat([self.train, self.test]).select(self.base.features)
        features = features.to_pandas().astype({each.name: "category" for each in features if each.dtype == pl.String})
        self.train_features = features[: len(self.train)]
        self.test_features = features[len(self.train) :]

    def get_style(self, brand):
        return self.base.style(where={"brand": brand})

    def fit_lightgbm(self, brand):
        model = lightgbm.LGBMClassifier(
            n_estimators=500,
            learning_rate=0.03,
            colsample_bytree=0.5,
            subsample=0.8,
            subsample_freq=1,
            n_jobs=resolve_thread_count(None),
            random_state=0,
            verbose=-1,
        )
        return model.fit(self.train_features, (self.train["brand"] == brand).to_numpy())


def read_catalog(path):
    return pl.read_csv(path, infer_schema_length=None)


def refit_membership(style):
    """Return a copy of `style` with a new fit of its membership."""
    sample = replace(style.model.training)
    assert sample.parameters
    return replace(style, model=replace(style.model, training=sample))


def compute_additive_scores(style, designs):
    sample = style.model.training
    indices = sample.layout.transform_designs(read_designs(designs, style.schema).encoded)
    return np.append(sample.additive_parameters.coefficients, 0)[indices].sum(axis=0)


@pytest.fixture(scope="module")
def phones(data):
    study = Study(read_catalog(data / "phones/catalog.csv"))
    refit_membership(study.get_style("Nokia"))  # Load the kernels.
    return study


def compare_fits(comparison, workload, jobs):
    """Fit both models for each (study, brand) of `jobs`, and record their accuracy on the held-out models."""
    styles = [study.get_style(brand) for study, brand in jobs]
    approximation = "each rule's conditions are chosen on a sample; the fit uses up to 20,000 rows per class"
    styles = comparison.measure_once(workload, lambda: list(map(refit_membership, styles)), approximation=approximation)
    models = comparison.measure_baseline(LIGHTGBM, lambda: [study.fit_lightgbm(each) for study, each in jobs], target=1)

    metrics = []
    for (study, brand), style, model in zip(jobs, styles, models, strict=True):
        predictions = [
            style.membership(study.test),
            model.predict_proba(study.test_features)[:, 1],
            compute_additive_scores(style, study.test),
        ]
        scorers = (roc_auc_score, average_precision_score)
        metrics.append([[scorer(study.test["brand"] == brand, each) for each in predictions] for scorer in scorers])
        print(brand, np.round(metrics[-1], 3).tolist())
    for name, (mean, peer, additive) in zip(("AUC", "average precision"), np.mean(metrics, axis=0), strict=True):
        comparison.add_metric(f"mean {name} {{:.3f}}; LightGBM {peer:.3f}; without rules {additive:.3f}", mean)
    aucs, peer_aucs, additive_aucs = np.array(metrics)[:, 0].T
    comparison.add_metric("smallest gain in AUC from rules {:+.3f}", (aucs - additive_aucs).min(), min_value=-0.01)
    return aucs.mean() - peer_aucs.mean()


def test_fit_phones_and_cars(comparison, data, phones):
    cars = Study(read_catalog(data / "cars/catalog.csv.gz"))
    jobs = [(phones, brand) for brand in PHONE_BRANDS] + [(cars, brand) for brand in CAR_BRANDS]
    advantage = compare_fits(comparison, "fit the memberships of nine brands of phones and cars", jobs)
    comparison.add_metric("AUC over LightGBM's {:+.3f}", advantage, min_value=0)
    assert advantage > -0.01


@pytest.mark.usefixtures("phones")
def test_fit_fashion(comparison, data):
    """No setting was chosen on this catalog. Products with one title are one model."""
    catalog = read_catalog(data / "fashion/catalog.csv.gz").rename({"productDisplayName": "model"})
    study = Study(catalog.drop("path").drop_nulls(["model", "brand"]), labels=["brand", "year", "model"])
    brands = catalog["brand"].value_counts(sort=True)["brand"][:10]
    assert (
        compare_fits(comparison, "fit those of the ten largest fashion brands", [(study, each) for each in brands])
        > -0.02
    )


def test_score(comparison, phones):
    rows = np.random.default_rng(0).integers(len(phones.test), size=10**6)
    catalog = phones.test[rows]
    features = phones.test_features.iloc[rows[:50_000]]
    style = phones.get_style("Samsung")
    model = phones.fit_lightgbm("Samsung")
    workload = f"score 1M resampled phones with {len(style.model.training.rules):,} rules"
    memberships = comparison.measure(workload, lambda: style.membership(catalog))
    comparison.measure_baseline(LIGHTGBM, lambda: model.predict_proba(features), target=10, fraction=0.05)
    np.testing.assert_array_equal(memberships, style.membership(phones.test)[rows])


def test_rule_kernel(comparison, phones):
    style = phones.get_style("Samsung")
    rules = style.model.training.rules
    indices = style.model.training.layout.transform_designs(read_designs(phones.train, style.schema).encoded)
    codes = rules.coding.transform(indices)
    actual = comparison.measure(
        f"evaluate those rules on {codes.shape[1]:,} rows", lambda: rules.compute_scores(indices)
    )
    expected = comparison.measure_baseline(
        "NumPy", lambda: reference_rules.compute_rule_scores(codes, rules.arrays, rules.pass_rates).sum(axis=0)
    )
    np.testing.assert_allclose(actual, expected - rules.mean_scores.sum(), atol=1e-9)


@pytest.mark.parametrize("case_count", [300, 5000, 100_000])
def test_style_without_rules(comparison, monkeypatch, case_count):
    catalog = ec.datasets.simulate(case_count, strength=0.5).catalog
    style = ec.CaseBase(catalog, labels="brand").style(where={"brand": "Planted"})
    actual = comparison.measure(f"fit an additive style of {case_count:,} products", lambda: refit_membership(style))
    monkeypatch.setattr(training, "has_interaction", lambda *args: False)
    expected = comparison.measure_baseline("the additive fit alone", lambda: refit_membership(style), target=1 / 1.3)
    np.testing.assert_array_equal(actual.membership(catalog), expected.membership(catalog))


def test_combinations(comparison, data):
    pysubgroup = pytest.importorskip("pysubgroup")
    catalog = read_catalog(data / "phones/catalog.csv")
    base = ec.CaseBase(catalog, labels=["brand", "year"])
    style = base.style(where={"brand": "Samsung"})
    table = catalog.select(base.features).to_pandas()
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), object))
    labeled_table = table.assign(is_member=(catalog["brand"] == "Samsung").to_numpy())

    def run_apriori():
        selectors = pysubgroup.create_selectors(table, nbins=8)
        target = pysubgroup.BinaryTarget("is_member", True)
        task = pysubgroup.SubgroupDiscoveryTask(
            labeled_table, target, selectors, result_set_size=10, depth=3, qf=pysubgroup.WRAccQF()
        )
        return pysubgroup.Apriori().execute(task).to_descriptions()

    combinations = comparison.measure(
        "combinations of three among 8,628 phones, with an additive fit and tests",
        lambda: base.find_combinations(style),
        approximation="a beam search on a sample; the tests use all rows",
    )
    subgroups = comparison.measure_baseline("pysubgroup.Apriori, which only ranks by gap", run_apriori, target=10)
    assert len(subgroups) == 10
    assert combinations
    for combination in combinations:
        members = base.members(base.style(examples=combination.conditions))
        brands = catalog["brand"][members.rows[members.degree == 1]]
        assert combination.in_style == pytest.approx((brands == "Samsung").sum() / style.size)
