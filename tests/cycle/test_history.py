import polars as pl
import pytest

import emocell as ec

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")


@pytest.mark.parametrize("seed", range(3))
def test_simulated_paper_study_converges_to_its_planted_levels(seed):
    study = ec.datasets.simulate(share=1, seed=seed)
    base = ec.CaseBase(study.catalog[:1], labels="brand", feature_ratings=study.feature_ratings, weights="density")
    for phone in study.catalog[1:].to_dicts():
        base.retain(phone)
    history = base.history(base.style(rule="average"))
    assert history.products.tolist() == list(range(1, 79))
    assert sorted(feature.level for feature in history.features[-1]) == ["B3", "C1", "D2", "M3"]
    assert 1 < history.settled_at < 78
    assert f"Settled since {history.settled_at} products: B: B3, C: C1, D: D2, M: M3." in repr(history)


def test_history_equals_the_style_after_each_retain():
    study = ec.datasets.simulate(120)
    base = ec.CaseBase(study.catalog[:20], study.ratings.filter(pl.col("id") <= 20), labels="brand")
    earlier_features = []
    for start in range(20, 120, 25):
        earlier_features.append(base.style(word="valence").features)
        batch = study.catalog[start : start + 25]
        base.retain(batch, study.ratings.join(batch, "id", "semi"))
    style = base.style(word="valence")
    assert base.history(style).features == (*earlier_features, style.features)
    assert base.history(style, steps=3).steps.tolist() == [0, 2, 4]
    base.forget([1, 2, 50])
    base.refit()
    assert base.history(style).products.tolist() == [18, 43, 67, 92, 117]


def test_style_has_no_features_before_its_first_example():
    catalog = ec.datasets.simulate().catalog.sort("brand", maintain_order=True)
    base = ec.CaseBase(catalog[:40], labels="brand")
    base.retain(catalog[40:])
    history = base.history(base.style(where={"brand": "Planted"}))
    assert [len(features) for features in history.features] == [0, 4]
    assert history.settled_at is None
