"""The main workload from end to end: build a base, extract a style and score every row."""

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

import emocell as ec


@pytest.mark.parametrize("library", ["Polars", "pandas"])
@pytest.mark.parametrize(("column_type", "target"), [("text", 8), ("integer codes", 3)])
def test_style(comparison, column_type, target, library):
    catalog = ec.datasets.simulate(10**6, share=0.1, strength=0.6).catalog.drop("id")
    is_positive = (catalog["brand"] == "Planted").to_numpy()
    if column_type != "text":
        catalog = catalog.with_columns(pl.exclude("brand").str.slice(1).cast(pl.Int64))
    features = catalog.drop("brand")
    if library == "pandas":
        catalog = catalog.to_pandas()
        features = features.to_pandas()

    def extract_style():
        return ec.CaseBase(catalog, labels="brand").style(where={"brand": "Planted"})

    sample_rows = extract_style().model.training.labeled.rows

    def fit_on_all_rows():
        one_hot = OneHotEncoder().fit_transform(features)
        return LogisticRegression().fit(one_hot, is_positive).predict_proba(one_hot)[:, 1]

    def fit_on_sample():
        """Encode with Polars and train on emocell's sample. Unlike emocell, skip tuning and critical features."""
        frame = pl.DataFrame(features)
        codes = frame.with_columns(pl.col(pl.String).cast(pl.Categorical).to_physical()).to_numpy()
        encoder = OneHotEncoder(handle_unknown="ignore")
        model = LogisticRegression().fit(encoder.fit_transform(codes[sample_rows]), is_positive[sample_rows])
        return model.predict_proba(encoder.transform(codes))[:, 1]

    memberships = comparison.measure(
        f"build, style and score 1M rows of {column_type}, from {library}",
        lambda: extract_style().membership(catalog),
        approximation=f"fitted on {len(sample_rows):,} rows",
    )
    auc = roc_auc_score(is_positive, memberships)
    probabilities = comparison.measure_baseline("scikit-learn on all rows", fit_on_all_rows, target=target)
    baseline_auc = roc_auc_score(is_positive, probabilities)
    comparison.add_metric(f"AUC {{:.4f}}; scikit-learn on all rows {baseline_auc:.4f}", auc)
    assert auc > baseline_auc - 0.001

    probabilities = comparison.measure_baseline(
        "scikit-learn on Polars codes, fitted on emocell's sample", fit_on_sample, target=2
    )
    assert roc_auc_score(is_positive, probabilities) == pytest.approx(auc, abs=0.001)
