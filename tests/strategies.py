"""Hypothesis strategies for catalogs and surveys with unusual dtypes, values and names."""

import datetime as dt
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import polars as pl
from hypothesis import strategies as st

START_DATE = dt.date(2020, 1, 1)
# Each column draws its cells from one of these.
VALUE_POOLS = {
    "missing": pl.Series([None]),
    "missing text": pl.Series(["", " ", "n/a", None]),
    "missing numbers": pl.Series([np.nan, None]),
    "constant": pl.Series(["same"]),
    "zeros": pl.Series([0.0, -0.0]),
    "words": pl.Series(["oak", "ash", "elm"]),
    "spellings": pl.Series(["Café", "CAFE\u0301", " café ", "NA", "None", "-", "1", "1.0", "TRUE"]),
    "special characters": pl.Series(
        ["<b>", "$x_{$", "[red]", "a\nb", "\x00", '"', "木", "🙂", "{0}", "%s", "\\", "x" * 300]
    ),
    "names": pl.Series([f"model {number}" for number in range(45)]),
    "numerals": pl.Series(["1", "2,5", "3-4", "1e400", "007", "5%", "UNK", "²"]),
    "tags": pl.Series(["a", "a, b", "b,c", "A , c", "c", ",", "a,a"]),
    "paths": pl.Series(["a > b", "a > b > c", "A>c", "d", ">"]),
    "colors": pl.Series(["#000", "#FFFFFF", "#ff0001", "#808080"]),
    "vectors": pl.Series([[0.5, 1.0, 0.0], [0.0, 0.0, 0.0], [-1e29, 1e-40, 2.5]]),
    "lists": pl.Series([["a"], ["a", "b"], [], [None], ["b, c"]]),
    "empty lists": pl.Series([[]], dtype=pl.List(pl.String)),
    "arrays": pl.Series([[1, 2], [2, 3]], dtype=pl.Array(pl.Int8, 2)),
    "records": pl.Series([{"x": 1, "y": "a"}, {"x": 2, "y": None}]),
    "bytes": pl.Series([b"a", b"\xff", b""]),
    "booleans": pl.Series([True, False]),
    "categories": pl.Series(["a", "b", ""], dtype=pl.Categorical),
    "enum": pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "unused", "hi"])),
    "int8": pl.Series([-128, 0, 127], dtype=pl.Int8),
    "int64": pl.Series([-(2**63), 0, 2**63 - 2, 2**63 - 1]),
    "uint64": pl.Series([0, 2**64 - 1], dtype=pl.UInt64),
    "int128": pl.Series([1, 2**100], dtype=pl.Int128),
    "float32": pl.Series([0.1, 0.2, 3e38], dtype=pl.Float32),
    "counts": pl.Series(range(40)),
    "measures": pl.Series(np.linspace(-1, 1, 50)),
    "huge": pl.Series([-9e149, 1.0, 9e149]),
    "tiny": pl.Series([0, 5e-324, 1e-310, 1e-200], dtype=pl.Float64),
    "close": pl.Series([1e15 + 0.125, 1e15 + 0.25, 1e15]),
    "decimals": pl.Series([Decimal("1.10"), Decimal("2.25")]),
    "dates": pl.Series([dt.date.min, START_DATE, dt.date.max]),
    "datetimes": pl.Series([dt.datetime(2020, 1, 1, hour, tzinfo=dt.UTC) for hour in (0, 5, 23)]),
    "times": pl.Series([dt.time(1), dt.time(2, 30)]),
    "durations": pl.Series([dt.timedelta(0), dt.timedelta(days=3)]),
}
# Names that results use for their own columns, and names that Polars, Rich or Matplotlib might interpret.
COLUMN_NAMES = [
    *("a", "A", "b", "", "0", "*", "^a.*$", "a b", "$_$", "[/x]", "木", "a\nb", "index", "len", "count", "literal"),
    *("rank", "design", "similarity", "membership", "feature", "level", "weight", "reasons", "kept", "respondent"),
]
SCALE_NAMES = ["warm", "bold", "not", "low key", "feature", "level", "design", "rank", "word", "*", "^w.*$", "$_$", "a"]
ANSWER_POOLS = {
    "likert": np.arange(1.0, 8),
    "ticks": np.array([0.0, 1]),
    "constant": np.array([4.0]),
    "zeros": np.array([0.0]),
    "means": np.linspace(-2.9, 2.9, 30),
    "huge": np.array([-9e99, 1e99, 9e99]),
    "tiny": np.array([0, 1e-310, 1e-200]),
    "close": 1e15 + np.arange(3) / 8,
}
ID_GENERATORS = {
    "numbers": lambda row_count: pl.Series(range(row_count)),
    "text": lambda row_count: pl.Series([f"p{number}" for number in range(row_count)]),
    "differ in case": lambda row_count: pl.Series([f"{'pP'[number % 2]}{number // 2}" for number in range(row_count)]),
    "fractions": lambda row_count: pl.Series(np.arange(row_count) / 2),
    "huge": lambda row_count: pl.Series([2**64 - 1 - number for number in range(row_count)], dtype=pl.UInt64),
    "dates": lambda row_count: pl.Series([START_DATE + dt.timedelta(number) for number in range(row_count)]),
}
MISSING_FRACTIONS = [0, 0, 0, 0.3, 0.3, 1]
# A true random source makes examples differ in every respect at once, so that a few of them cover many cases.
random_sources = st.randoms(use_true_random=True)


@dataclass
class Study:
    catalog: pl.DataFrame
    ratings: pl.DataFrame | None
    feature_ratings: pl.DataFrame | None
    options: dict
    scales: list


def sample_column(pool, row_count, random):
    """The first cell is never missing, and most cells follow the row's parity, so that a model has a signal."""
    rng = np.random.default_rng(random.getrandbits(32))
    parity_indices = np.arange(row_count) % 2 * (len(pool) - 1)
    indices = np.where(rng.random(row_count) < 0.6, parity_indices, rng.integers(len(pool), size=row_count))
    missing_rows = np.flatnonzero(rng.random(row_count - 1) < random.choice(MISSING_FRACTIONS)) + 1
    return pool.gather(pl.Series(indices).scatter(missing_rows, None))


def sample_survey(keys, scales, random):
    """Return answers about each row of the frame `keys`."""
    respondent_count = random.choice([1, 2, 5])
    survey = pl.concat([keys.with_columns(respondent=pl.lit(f"r{index}")) for index in range(respondent_count)])
    for scale in scales:
        if scale not in keys.columns:
            pool = pl.Series(ANSWER_POOLS[random.choice(["likert"] * 4 + list(ANSWER_POOLS))])
            survey = survey.hstack([sample_column(pool, len(survey), random).alias(scale)])
    if weights := random.choice([None, None, None, [0.0, 1.0], [1e-200, 1e-29, 1e29]]):
        survey = survey.with_columns(respondent_weight=pl.Series(random.choices(weights, k=len(survey))))
    return survey.drop("respondent") if random.random() < 0.25 else survey


@st.composite
def studies(draw):
    random = draw(random_sources)
    row_count = random.choice([60, 60, 24, 6, 3, 2, 1])
    names = random.sample(COLUMN_NAMES, random.randint(1, 5))
    columns = {name: sample_column(random.choice(list(VALUE_POOLS.values())), row_count, random) for name in names}
    catalog = pl.DataFrame({"id": random.choice(list(ID_GENERATORS.values()))(row_count), **columns})

    scales = random.sample(SCALE_NAMES, random.randint(1, 3))
    ratings = None
    if random.random() < 0.75:
        rated_count = random.choice([row_count, row_count, row_count, 6, 1])
        ratings = sample_survey(catalog[["id"]][:rated_count], scales, random)
    elif random.random() < 0.5:
        catalog = catalog.drop("id")
    feature_ratings = None
    if random.random() < 0.25:
        levels = sorted({str(level) for level in columns[names[0]].to_list() if level is not None}) or ["none"]
        feature_ratings = sample_survey(pl.DataFrame({"feature": names[0], "level": levels}), scales, random)

    name = random.choice(names)
    options = [
        {},
        {"labels": name},
        {"group": name},
        {"kinds": {name: random.choice(["category", "tags", "number", "text", "hierarchy", "color", "vector"])}},
        {"id": ["id", name]},
        {"weights": {name: random.choice([0, 1e-300, 1e90])}},
        {"weights": "equal" if feature_ratings is None else "density"},
    ]
    return Study(catalog, ratings, feature_ratings, random.choice([{}, *options]), scales)
