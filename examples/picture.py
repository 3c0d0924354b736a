"""Draw the README's picture, of a simulated study.

Usage: python examples/picture.py OUTPUT.png
"""

import sys

from matplotlib.figure import Figure

import emocell as ec


def main(output_path):
    study = ec.datasets.simulate()
    base = ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])
    style = base.style(where={"brand": "Planted"})
    planted_ids = study.catalog.filter(brand="Planted")["id"]
    answers = study.ratings.filter(study.ratings["id"].is_in(planted_ids.to_list()))
    means = answers.group_by("id", maintain_order=True).mean()
    cell = ec.EmotionalCell.fit(means, axes=["valence", "arousal"], kernel="disc", name="emotional cell")

    figure = Figure((9.6, 3.7), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(4, 5), wspace=0.04)
    left.suptitle("What sets the brand apart", x=0.02, ha="left", fontweight="bold")
    right.suptitle("How it feels (simulated ratings)", x=0.02, ha="left", fontweight="bold")
    ec.plot.critical_features(style, ax=left.add_subplot()).get_legend().set_title("")
    ec.plot.emotion_map(base, style, cells=cell, label=[], ax=right.add_subplot())
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
