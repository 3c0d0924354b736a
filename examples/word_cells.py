"""Emotional cells for words, from simulated ratings: nearest words, fuzzy logic, and the style of a phrase."""

import numpy as np
import polars as pl

import emocell as ec

AXES = ["valence", "arousal"]
# "wild" is bimodal in valence.
MEAN_RATINGS = {"calm": [(7, 2)], "pleasing": [(7.3, 4.8)], "dull": [(3, 2.5)], "wild": [(8, 8), (2, 7.5)]}

rng = np.random.default_rng(0)
ratings = pl.concat(
    pl.DataFrame(rng.normal(mean, 0.9, (100, 2)).round().clip(1, 9), AXES).with_columns(word=pl.lit(word))
    for word, means in MEAN_RATINGS.items()
    for mean in means
)
lexicon = ec.fit_cells(ratings, by="word", axes=AXES, ranges=(1, 9))
print(lexicon, end="\n\n")

point = {"valence": 7, "arousal": 4}
print(f"The words nearest to {point}:", lexicon.nearest(point, k=2), sep="\n", end="\n\n")

# The survey has no "pleasing" scale. The lexicon applies to it through the shared axes, valence and arousal.
study = ec.datasets.simulate()
base = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])
concept = lexicon.concept("quite pleasing and not dull").rescaled((1, 9))  # Confirms the survey's scale.
print(base.style(cell=concept))
