"""Write the simulated catalog of the tutorial: `python examples/lamp_catalog.py examples/lamps.csv`."""

import sys

import numpy as np
import polars as pl

LEVELS = {
    "shade": ["cone", "dome", "drum", "globe"],
    "material": ["brass", "glass", "steel", "wood"],
    "colour": ["black", "green", "grey", "white"],
    "foot": ["clamp", "disc", "tripod"],
    "switch": ["cord", "dial", "touch"],
}
# Each brand's product lines. Lumo's two lines share no level, so its style lies in combinations.
PRODUCT_LINES = {
    "Aster": [{"shade": "dome", "material": "brass", "colour": "green"}],
    "Birk": [{"material": "wood", "foot": "tripod", "colour": "white"}],
    "Fjell": [{"material": "wood", "foot": "tripod", "shade": "cone"}],
    "Lumo": [{"shade": "globe", "material": "glass"}, {"shade": "drum", "material": "steel"}],
    "Orbit": [{"shade": "globe", "material": "steel", "switch": "touch"}],
    "Verre": [{"shade": "drum", "material": "glass", "switch": "dial"}],
}
MEAN_HEIGHTS_CM = {"Birk": 60, "Fjell": 60}
LAMPS_PER_BRAND = 60
PLANTED_PROBABILITY = 0.85

rng = np.random.default_rng(0)
lamps = []
for brand, lines in PRODUCT_LINES.items():
    for index in range(LAMPS_PER_BRAND):
        lamp = {feature: str(rng.choice(levels)) for feature, levels in LEVELS.items()}
        planted = lines[index % len(lines)]
        lamp |= {feature: level for feature, level in planted.items() if rng.random() < PLANTED_PROBABILITY}
        lamps.append({"brand": brand, **lamp, "height_cm": round(rng.normal(MEAN_HEIGHTS_CM.get(brand, 45), 8))})

pl.DataFrame(lamps).with_row_index("id", offset=1).write_csv(sys.argv[1])
