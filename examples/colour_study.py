"""Jäger's study of colour names: a few factors explain them, and their regions in colour space are nearly convex.

    python examples/colour_study.py DIRECTORY [--components 15] [--every 1]

DIRECTORY holds the World Color Survey (Kay, Berlin et al.) as two files: terms.csv.gz, with the columns language,
speaker, chip and term; and chips.csv, with chip, grid_coord, L_star, a_star and b_star.
"""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from emocell.estimators import ConvexPartition, VarimaxPCA

PRIMARIES = {"white": "A0", "black": "J0", "red": "G1", "yellow": "C9", "green": "F17", "blue": "F29"}


def read_color_survey(directory):
    """Return the chips, and each speaker's language and term masks. Speakers with a missing answer are dropped."""
    chips = pl.read_csv(directory / "chips.csv").sort("chip")
    answers = pl.read_csv(directory / "terms.csv.gz", schema_overrides={"term": pl.String}).drop_nulls("term")
    speakers = (
        answers.unique(["language", "speaker", "chip"], keep="first")
        .sort("language", "speaker", "chip")
        .group_by("language", "speaker", maintain_order=True)
        .agg("term")
        .filter(pl.col("term").list.len() == len(chips))
    )
    return chips, [(language, get_term_masks(terms)) for language, _, terms in speakers.rows()]


def get_term_masks(terms):
    """Map each distinct term to a boolean mask of the chips that it names."""
    terms = np.array(terms)
    return {term: terms == term for term in np.unique(terms)}


def fit_factors(speakers, n_components):
    """Fit the PCA to one row per language and term: the proportion of its users who applied it to each chip."""
    masks_by_term = {}
    for language, terms in speakers:
        for term, mask in terms.items():
            masks_by_term.setdefault((language, term), []).append(mask)
    profiles = [np.mean(masks, axis=0) for masks in masks_by_term.values()]
    user_counts = [len(masks) for masks in masks_by_term.values()]
    return VarimaxPCA(n_components).fit(profiles, sample_weight=user_counts), len(masks_by_term)


def format_partition(terms):
    """Format the term of each primary colour as a partition: "white | black | red | yellow | green+blue"."""
    groups = {}
    for colour, term in zip(PRIMARIES, terms, strict=True):
        groups.setdefault(term, []).append(colour)
    return " | ".join("+".join(colours) for colours in groups.values())


def run_study(directory, n_components=15, speaker_stride=1):
    """Return the statistics that `main` prints. Convexity is measured on every `speaker_stride`-th speaker."""
    chips, speakers = read_color_survey(Path(directory))
    pca, term_count = fit_factors(speakers, n_components)
    smoothed = [pca.smooth(list(terms.values())).argmax(axis=0) for _, terms in speakers]
    lab = chips["L_star", "a_star", "b_star"].to_numpy()
    with ThreadPoolExecutor() as pool:
        accuracies = list(
            pool.map(lambda terms: ConvexPartition().fit(lab, terms).score(lab, terms), smoothed[::speaker_stride])
        )
    primary_indices = [chips["grid_coord"].index_of(coordinate) for coordinate in PRIMARIES.values()]
    # Each primary colour is assigned to the term with the highest score on the main component of its chip.
    components = np.abs(pca.components_[:, primary_indices]).argmax(axis=0)
    scores = [pca.transform(list(terms.values()))[:, components] for _, terms in speakers]
    partitions = Counter(format_partition(terms.argmax(axis=0)) for terms in scores)
    return {
        "speakers": len(speakers),
        "languages": len({language for language, _ in speakers}),
        "terms": term_count,
        "variance": pca.explained_variance_ratio_.sum(),
        "convex": np.mean(accuracies),
        "partitions": {name: count / len(speakers) for name, count in partitions.most_common(3)},
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--components", type=int, default=15, help="the number of components")
    parser.add_argument("--every", type=int, default=1, help="measure convexity on every n-th speaker, to save time")
    options = parser.parse_args(arguments)
    for name in ("chips.csv", "terms.csv.gz"):
        if not (options.directory / name).is_file():
            parser.error(f"{options.directory} has no {name}")
    result = run_study(options.directory, options.components, options.every)
    print("{speakers:,} speakers of {languages} languages, {terms:,} terms".format(**result))
    print(f"Variance in {options.components} components: {result['variance']:.2%}")
    print(f"Chips kept by the convex approximation: {result['convex']:.2%}")
    print("Commonest partitions of the primary colours:")
    for name, proportion in result["partitions"].items():
        print(f"  {proportion:5.1%}  {name}")


if __name__ == "__main__":
    main()
