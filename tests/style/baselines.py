"""scikit-learn's logistic regression on one-hot columns, and a split that holds out whole models."""

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


def split_by_model(catalog, seed=0):
    """Return the training and test rows. The test rows are those of a third of the models."""
    models = catalog["model"].unique().sort().to_numpy()
    is_test = pl.col("model").is_in(np.random.default_rng(seed).permutation(models)[: len(models) // 3].tolist())
    return catalog.filter(~is_test), catalog.filter(is_test)


def predict_one_hot_logistic(train, test, feature_names, is_positive, bin_count=8):
    """Return the probabilities of `test`. Numbers are cut at their quantiles, and a missing value is a level."""

    def discretize(frame):
        columns = []
        for name in feature_names:
            column = frame[name]
            if column.dtype.is_numeric():
                edges = np.unique(np.nanquantile(train[name].to_numpy(), np.arange(1, bin_count) / bin_count))
                column = pl.Series(name, np.where(column.is_null(), -1, np.searchsorted(edges, column.to_numpy())))
            columns.append(column.cast(pl.String).fill_null("missing"))
        return pl.DataFrame(columns).to_numpy()

    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression(max_iter=1000))
    return model.fit(discretize(train), is_positive).predict_proba(discretize(test))[:, 1]
