import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import emocell as ec
from emocell.estimators import (
    CellClassifier,
    ConvexPartition,
    DataCloudClassifier,
    FuzzyKNeighborsClassifier,
    FuzzyPatternClassifier,
    VarimaxPCA,
)

CLASSIFIERS = [
    CellClassifier(),
    ConvexPartition(),
    DataCloudClassifier(),
    DataCloudClassifier("self-learning"),
    FuzzyKNeighborsClassifier(),
    FuzzyKNeighborsClassifier(init_neighbors=3, prototypes=True),
    FuzzyPatternClassifier(border="learn", steepness="learn"),
    *map(FuzzyPatternClassifier, ["single", "several", "complement", "density"]),
]
IRIS = load_iris(as_frame=True)
X = IRIS.data
SPECIES = IRIS.target_names[IRIS.target]


@pytest.mark.parametrize("estimator", [*CLASSIFIERS, VarimaxPCA()], ids=repr)
def test_check_estimator(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
def test_frames_match_arrays_after_pickling(classifier):
    expected = clone(classifier).fit(X.to_numpy(), SPECIES).predict(X.to_numpy())
    assert (expected == SPECIES).mean() > 0.9
    for frame, y in [(X, pd.Series(SPECIES, dtype="category")), (pl.from_pandas(X), pl.Series(SPECIES))]:
        model = pickle.loads(pickle.dumps(clone(classifier).fit(frame, y)))
        assert list(model.feature_names_in_) == list(X.columns)
        assert list(model.predict(frame)) == list(expected)
        with pytest.raises(ec.InputError, match="same order"):
            model.predict(X[X.columns[::-1]])


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
def test_one_sample_per_class_with_a_constant_feature(classifier):
    samples = [[0, 9, 5], [9, 0, 5]]
    y = [True, False]
    assert list(clone(classifier).fit(samples, y).predict([[1, 8, 5], [8, 1, 5]])) == y


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(VarimaxPCA().set_output(transform="pandas"), FuzzyKNeighborsClassifier())
    grid = {"varimaxpca__n_components": [1, 3], "fuzzykneighborsclassifier__m": [1.5, 3]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc_ovr", error_score="raise").fit(X, SPECIES)
    assert search.best_params_["varimaxpca__n_components"] == 3
    assert search.best_score_ > 0.98


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (FuzzyKNeighborsClassifier(0), "n_neighbors must be an integer"),
        (FuzzyKNeighborsClassifier(m=1), "m must be a number above 1"),
        (DataCloudClassifier("evolve"), 'form must be one of "evolving"'),
        (FuzzyPatternClassifier(border=1), "border"),
        (FuzzyPatternClassifier(steepness="auto"), "steepness"),
        (FuzzyPatternClassifier(threshold=np.nan), "from 0 to 1"),
        (FuzzyPatternClassifier(uncertainty=[1, 2]), "one for each of 4 features"),
        (FuzzyPatternClassifier(uncertainty=0), "above 0"),
        (FuzzyPatternClassifier(random_state="0"), "random_state must be"),
        (ConvexPartition(C=0), "C must be"),
        (CellClassifier("round"), "round"),
        (VarimaxPCA(5), "4 features"),
    ],
)
def test_invalid_parameter_raises(estimator, message):
    with pytest.raises(ec.InputError, match=message):
        estimator.fit(X, SPECIES)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e200, "too large"), ("tall", "tall")])
def test_invalid_samples_raise(value, message):
    with pytest.raises(ec.InputError, match=message):
        ec.estimators.FuzzyKNeighborsClassifier().fit(pd.DataFrame({"size": [1.0, value]}), [0, 1])
