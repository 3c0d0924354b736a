"""Simulated studies with known effects, and statsmodels as the reference."""

import numpy as np
import polars as pl

import emocell as ec


def build_base(columns, **ratings):
    return ec.CaseBase(pl.DataFrame(columns).with_row_index("id"), pl.DataFrame(ratings).with_row_index("id"))


def simulate_codes(rng, product_count, feature_count, level_count=3, correlation=0.0):
    """Return level codes of shape (feature_count, product_count), cut from equicorrelated normal variables."""
    shared = correlation**0.5 * rng.normal(size=product_count)
    latent = shared + (1 - correlation) ** 0.5 * rng.normal(size=(feature_count, product_count))
    return latent.argsort(axis=1).argsort(axis=1) * level_count // product_count


def name_levels(codes):
    return {f"f{index}": [f"L{code}" for code in column] for index, column in enumerate(codes)}


def simulate_segments(seed, difference=1.0, sizes=(20, 20), leniency=0.0, answer_rate=1.0, noise_sds=(1, 1)):
    """Return a catalog of 24 products and a survey in which only segment "b" likes level L1 of f0, by `difference`."""
    rng = np.random.default_rng(seed)
    codes = simulate_codes(rng, 24, 6, level_count=2)
    segments = np.repeat([0, 1], sizes)[:, None]
    ratings = codes[1] + segments * (difference * codes[0] + leniency) + rng.normal(0, 0.5, (len(segments), 1))
    ratings += rng.normal(size=ratings.shape) * np.take(noise_sds, segments)
    respondents, products = np.nonzero(rng.random(ratings.shape) < answer_rate)
    survey = {
        "respondent": [f"person{index:03}" for index in respondents],
        "id": products,
        "team": np.array(["a", "b"])[segments[respondents, 0]],
        "liking": ratings[respondents, products],
    }
    return pl.DataFrame(name_levels(codes)).with_row_index("id"), pl.DataFrame(survey)


def fit_statsmodels(table, scale, features):
    """Return the OLS fit of `scale` on the pandas `table`, and its type II analysis of variance."""
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    fit = ols(f"{scale} ~ {' + '.join(features)}", table).fit()
    return fit, anova_lm(fit, typ=2)
