"""Write the simulated format 1 fixtures in this directory, and the results that their release computed from them.

Run it only with a release that writes format 1. Later releases must reproduce the recorded results.
"""

import datetime as dt
import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import emocell as ec

OUTPUT_DIRECTORY = Path(__file__).parent
QUERY_COUNT = 3
MAX_RECORDED_CASES = 40


def make_chairs(row_count):
    """Return a catalog with every column kind, missing values, and a tag that first occurs in row 44."""
    rng = np.random.default_rng(0)
    uses = rng.choice(["office", "office, home", "home, garden", "garden", "Home,office,garden"], row_count).tolist()
    uses[44] = "garden, boat"
    uses[7] = None
    return pl.DataFrame(
        {
            "id": [f"C{index}" for index in range(row_count)],
            "series": [f"series {index // 2}" for index in range(row_count)],
            "wood": rng.choice(["oak", "ash", "elm", None], row_count, p=[0.4, 0.3, 0.2, 0.1]).tolist(),
            "uses": uses,
            "legs": rng.choice([1, 3, 4, None], row_count).tolist(),
            "height": rng.normal(80, 8, row_count).round(1),
            "folds": rng.random(row_count) < 0.3,
            "launched": [
                dt.date(2015, 1, 1) + dt.timedelta(days=int(days)) for days in rng.integers(999, size=row_count)
            ],
        }
    )


def make_means(catalog):
    noise = np.random.default_rng(1).normal(0, 0.3, (2, len(catalog)))
    return catalog.select(
        "id",
        warm=(3 + 2 * pl.col("wood").eq_missing("oak") + pl.col("uses").str.contains("garden").fill_null(0) + noise[0]),
        bold=(pl.col("height") - 50) / 8 + pl.col("folds") + noise[1],
    ).with_columns(pl.col("warm", "bold").round(2))


def make_answers(catalog):
    answers = pl.concat(
        make_means(catalog).with_columns(
            (pl.col("warm", "bold") + offset).round().clip(1, 7),
            respondent=pl.lit(f"rater {index}"),
            respondent_weight=1 + index / 2,
        )
        for index, offset in enumerate([-0.6, 0, 0.7])
    )
    return answers.with_columns(bold=pl.when(pl.int_range(pl.len()) % 9 > 0).then("bold"))


def build_tags():
    catalog = make_chairs(50)
    base = ec.CaseBase(catalog[:44], make_answers(catalog[:44]), labels="series")
    base.retain(catalog[44:], make_answers(catalog[44:]))
    base.forget("C3")
    answers = pl.concat([make_answers(catalog[:44]), make_answers(catalog[44:])])
    return base, catalog.filter(pl.col("id") != "C3"), answers.filter(pl.col("id") != "C3")


def build_serial():
    catalog = make_chairs(50).drop("id").with_columns(note=pl.format("note {}", pl.int_range(50)))
    base = ec.CaseBase(catalog[:45], kinds={"legs": "category"}, weights={"uses": 3})
    base.retain(catalog[45:])
    base.forget(49)
    return base, catalog.with_row_index("id")[:49], None


def build_composite():
    catalog = make_chairs(60)
    catalog = catalog.join(make_means(catalog), "id", maintain_order="left").drop("id")
    catalog = catalog.with_columns(variant=pl.int_range(60) % 2)
    base = ec.CaseBase(catalog, id=["series", "variant"], group="series", axes=["warm", "bold"], seed=5)
    return base, catalog, catalog.select("series", "variant", "warm", "bold")


def build_local_kriging():
    catalog = make_chairs(1600).drop("series", "launched")
    return ec.CaseBase(catalog, make_means(catalog)), catalog, make_means(catalog)


def record_results(base, queries, has_ratings):
    results = {
        "queries": queries,
        "weights": base.weights,
        "similarity": base.similarity(queries)[:, :MAX_RECORDED_CASES].round(9).tolist(),
    }
    if has_ratings:
        estimate = base.reuse(queries)
        results |= {"emotion": estimate.emotion.round(9).tolist(), "sd": estimate.sd.round(9).tolist()}
    return results


def to_records(frame):
    return frame.with_columns(pl.col(pl.Date).cast(pl.String)).to_dicts()


def write_fixtures():
    for build in (build_tags, build_serial, build_composite, build_local_kriging):
        path = OUTPUT_DIRECTORY / f"{build.__name__.removeprefix('build_')}.emocell"
        base, catalog, answers = build()
        base.save(path)
        queries = to_records(catalog.select(base.features).tail(QUERY_COUNT))
        expected = record_results(base, [*queries, {"uses": "office, garden"}], answers is not None) | {
            "case_count": len(catalog),
            "answer_count": 0 if answers is None else len(answers),
            "last_cases": catalog.tail(MAX_RECORDED_CASES).pipe(to_records),
            "last_answers": None if answers is None else answers.tail(MAX_RECORDED_CASES).pipe(to_records),
        }
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")

    # This file has feature ratings, density weights and custom measures; `tests.fixtures.build_lamp_base` wrote it.
    path = OUTPUT_DIRECTORY / "lamps.emocell"
    queries = [{"shade": "cone", "size": "M", "finish": "satin", "arms": 2}, {"rooms": "hall, porch", "height": 25.5}]
    expected = record_results(ec.CaseBase.open(path), queries, has_ratings=True)
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ec.InputWarning)
    write_fixtures()
