import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import scale

from emocell import InputError
from emocell.estimators import DataCloudClassifier
from tests.estimators import reference


@pytest.mark.parametrize(
    ("load_dataset", "cloud_counts", "correct_count"), [(load_iris, [9, 9, 7], 72), (load_wine, [6, 7, 8], 70)]
)
def test_accuracy_on_odd_rows_after_fitting_even_rows(load_dataset, cloud_counts, correct_count):
    X, y = load_dataset(return_X_y=True)
    model = DataCloudClassifier().fit(X[::2], y[::2])
    assert np.bincount(model.cloud_labels_).tolist() == cloud_counts
    assert (model.predict(X[1::2]) == y[1::2]).sum() == correct_count


@given(st.sampled_from([1, 2, 60, 900]), st.integers(2, 9), st.integers(0, 99))
def test_both_forms_match_reference(sample_count, feature_count, seed):
    initial_points, stream = np.split(
        np.random.default_rng(seed).normal(0.5, size=(sample_count + 3, feature_count)), [3]
    )
    np.testing.assert_allclose(
        DataCloudClassifier().fit(stream, [0] * sample_count).focal_points_, reference.evolve_clouds(stream)
    )
    model = DataCloudClassifier("self-learning").fit(initial_points, [0, 1, 2]).partial_fit(stream)
    expected_focal_points, expected_labels = reference.assign_to_clouds(initial_points, stream)
    np.testing.assert_allclose(model.focal_points_, expected_focal_points)
    assert (model.labels_ == expected_labels).all()


@pytest.mark.parametrize("form", ["evolving", "self-learning"])
@given(split_indices=st.sets(st.integers(1, 149), max_size=4))
def test_partial_fit_in_batches_equals_fit(form, split_indices):
    X, y = load_iris(return_X_y=True)
    y = np.array(["z", "mid", "a longer name"])[y]
    incremental = DataCloudClassifier(form, n_jobs=1)
    for rows in np.split(np.arange(150), sorted(split_indices)):
        incremental.partial_fit(X[rows], y[rows].tolist())
    batch = DataCloudClassifier(form).fit(X, y)
    np.testing.assert_allclose(incremental.focal_points_, batch.focal_points_)
    assert list(incremental.cloud_labels_) == list(batch.cloud_labels_)


def test_identical_samples_form_one_cloud():
    model = DataCloudClassifier().fit([[0.3, 0.7, 0.1]] * 500 + [[0, 0, 0]] * 5, [0] * 500 + [1] * 5)
    assert model.cloud_sizes_.tolist() == [500, 5]


def test_partial_fit_accepts_classes_without_samples():
    for form in ("evolving", "self-learning"):
        model = DataCloudClassifier(form).partial_fit([[1, 2]], ["b"], classes=["a", "b"])
        assert (list(model.classes_), list(model.predict([[2, 1]]))) == (["a", "b"], ["b"])


def test_rules_use_the_original_units():
    signals = pd.DataFrame({"pulse": [60, 62, 90], "sweat": [2, 2, 60]})
    rules = DataCloudClassifier().fit(signals, ["calm", "calm", "tense"]).rules()
    assert "IF like (pulse 61, sweat 2) THEN calm" in repr(rules)
    assert rules.to_polars().rows() == [("calm", 2, 61, 2), ("tense", 1, 90, 60)]


def test_first_partial_fit_requires_labels():
    with pytest.raises(InputError, match="labelled sample of each class"):
        DataCloudClassifier("self-learning").partial_fit([[1, 2]])


def compute_one_shot_accuracies(X, y):
    """Return the accuracy of self-learning clouds and of fixed centroids, fitted to the first sample of each class."""
    first_rows = np.unique(y, return_index=True)[1]
    stream = np.delete(X, first_rows, axis=0)
    stream_labels = np.delete(y, first_rows)
    clouds = DataCloudClassifier("self-learning").fit(X[first_rows], y[first_rows]).partial_fit(stream)
    _, nearest_indices = reference.find_nearest(X[first_rows], stream, 1)
    return (clouds.labels_ == stream_labels).mean(), (y[first_rows][nearest_indices[:, 0]] == stream_labels).mean()


def compute_prequential_accuracies(X, y):
    """Return the accuracy of evolving clouds and of running centroids, predicting each sample before learning it."""
    clouds = DataCloudClassifier()
    centroids = DataCloudClassifier("self-learning")
    is_correct = []
    for row in range(len(X)):
        if y[row] in y[:row]:
            is_correct.append([model.predict(X[[row]])[0] == y[row] for model in (clouds, centroids)])
        for model in clouds, centroids:
            model.partial_fit(X[[row]], y[[row]])
    return np.mean(is_correct, axis=0)


def test_accuracy_on_physiology_streams(data):
    subjects = pl.read_csv(data / "physiology" / "features.csv").partition_by("subject", include_key=False)
    streams = [(scale(subject.drop("condition").to_numpy()), subject["condition"].to_numpy()) for subject in subjects]
    one_shot = np.mean([compute_one_shot_accuracies(*stream) for stream in streams], axis=0)
    prequential = np.mean([compute_prequential_accuracies(*stream) for stream in streams], axis=0)
    np.testing.assert_allclose([*one_shot, *prequential], [0.672, 0.479, 0.967, 0.972], atol=0.002)


def test_clouds_beat_fixed_centroids_under_simulated_drift():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = np.column_stack([4 * y + np.linspace(0, 2.5, 600), np.full(600, 3)]) + rng.normal(0, 0.3, (600, 2))
    cloud_accuracy, centroid_accuracy = compute_one_shot_accuracies(X, y)
    assert cloud_accuracy > 0.97 > 0.93 > centroid_accuracy
    assert compute_prequential_accuracies(X[:100], y[:100]).min() > 0.95
