"""Cell fitting, compared with scikit-learn's GaussianMixture."""

import numpy as np
import polars as pl
import pytest
from sklearn.mixture import GaussianMixture

from emocell import EmotionalCell, fit_cells
from emocell.cells.gaussian_mixture import GroupedPoints, MixtureBatch, run_em_step
from tests.kernels.reference_dense import make_random_mixture, make_sklearn_mixture


def select_mixture_by_bic(points):
    """Initialise with k-means++, which is faster than the default of a full k-means run."""
    models = [GaussianMixture(count, init_params="k-means++", random_state=0).fit(points) for count in (1, 2, 3)]
    return min(models, key=lambda model: model.bic(points))


def test_one_em_iteration(comparison):
    rng = np.random.default_rng(0)
    point_count = 1_000_000
    points = 2 * rng.normal(size=(point_count, 2))
    parameters = make_random_mixture(rng, 16, 2)
    groups = GroupedPoints(points, np.ones(point_count), np.array([0, point_count]))
    mixtures = MixtureBatch(*(array[None] for array in parameters))

    def run_sklearn_iteration():
        """Run only the E and M steps. `fit` would add validation, initialisation and a final E step."""
        model = make_sklearn_mixture(*parameters)
        model._m_step(points, model._e_step(points)[1])
        return model

    workload = "One EM iteration, 1,000,000 points, 16 components, 2-D"
    actual, _ = comparison.measure(
        workload, lambda: run_em_step(groups, np.array([0]), mixtures, np.full((1, 2), 1e-6))
    )
    expected = comparison.measure_baseline("scikit-learn GaussianMixture", run_sklearn_iteration, target=30)
    np.testing.assert_allclose(actual.means[0], expected.means_, atol=1e-9)
    np.testing.assert_allclose(actual.covariances[0], expected.covariances_, atol=1e-9)
    assert comparison.benchmark.extra_info["peak_bytes"] < point_count  # No per-point array is allocated.


def compare_fit_cells(comparison, workload, ratings):
    ratings_by_word = ratings.partition_by("term", as_dict=True)
    subset = {term: group["E", "A"].to_numpy() for (term,), group in list(ratings_by_word.items())[::5]}
    lexicon = comparison.measure(workload, lambda: fit_cells(ratings, "term", ["E", "A"]))
    models = comparison.measure_baseline(
        "a loop of GaussianMixture, 1 to 3 components by BIC",
        lambda: {term: select_mixture_by_bic(points) for term, points in subset.items()},
        target=20,
        fraction=len(subset) / len(ratings_by_word),
    )
    for term, model in models.items():  # Any fitted mixture has the sample mean.
        cell = lexicon[term]
        np.testing.assert_allclose(cell.shares @ cell.centres, model.weights_ @ model.means_, atol=1e-9)


def test_fit_cells_on_real_words(comparison, data):
    compare_fit_cells(comparison, "fit_cells, 660 rated words", pl.read_csv(data / "words" / "ratings.csv.gz"))


def test_fit_cells_on_simulated_words(comparison):
    rng = np.random.default_rng(0)
    terms = np.repeat(np.arange(1000), 40)
    points = np.clip(rng.uniform(2, 6, (1000, 2))[terms] + rng.normal(size=(len(terms), 2)), 1, 7).round()
    ratings = pl.DataFrame({"term": terms, "E": points[:, 0], "A": points[:, 1]})
    compare_fit_cells(comparison, "fit_cells, 1,000 simulated words", ratings)


@pytest.mark.parametrize(("point_count", "target"), [(10, 1), (300, None), (200_000, None)])
def test_one_cell(comparison, point_count, target):
    points = np.random.default_rng(0).normal(size=(point_count, 2))
    cell = comparison.measure(f"EmotionalCell.fit, {point_count:,} points", lambda: EmotionalCell.fit(points))
    model = comparison.measure_baseline(
        "GaussianMixture, 1 to 3 components by BIC", lambda: select_mixture_by_bic(points), target=target
    )
    np.testing.assert_allclose(cell.centres[0], model.weights_ @ model.means_, atol=1e-9)
