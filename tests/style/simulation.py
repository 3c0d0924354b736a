"""Simulated catalogs with several planted styles."""

import numpy as np
import polars as pl


def simulate_codes(case_count, style_count, *, feature_count=18, level_count=4, strength=0.6, priors=None, seed=0):
    """Return level codes of shape (case_count, feature_count), and each case's style.

    Each value is the style's level with probability `strength`, and otherwise uniformly random.
    """
    rng = np.random.default_rng(seed)
    labels = rng.choice(style_count, case_count, p=priors)
    style_codes = rng.integers(level_count, size=(style_count, feature_count), dtype=np.uint8)[labels]
    random_codes = rng.integers(level_count, size=style_codes.shape, dtype=np.uint8)
    return np.where(rng.random(style_codes.shape, np.float32) < strength, style_codes, random_codes), labels


def decode_catalog(codes):
    level_names = pl.Series([f"level {code}" for code in range(int(codes.max()) + 1)])
    return pl.DataFrame({f"f{index}": level_names.gather(column) for index, column in enumerate(codes.T)})


def predict_labels(base, styles):
    """Return the index of the style in which each case of `base` has the highest degree."""
    rankings = [base.members(style) for style in styles]
    return np.argmax([members.degree[np.argsort(members.rows)] for members in rankings], axis=0)


def simulate_binary_catalog(case_count, get_probabilities, *, feature_count=14, seed=0):
    """Return independent "on"/"off" features f0, f1... and a brand that is "A" with `get_probabilities(bits)`."""
    rng = np.random.default_rng(seed)
    bits = rng.random((feature_count, case_count)) < 0.5
    columns = {f"f{index}": np.where(values, "on", "off") for index, values in enumerate(bits)}
    return pl.DataFrame(columns | {"brand": np.where(rng.random(case_count) < get_probabilities(bits), "A", "B")})


def get_xor_probabilities(bits):
    return np.where(bits[3] ^ bits[8], 0.85, 0.1)
