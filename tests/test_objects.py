"""Properties of every public object, and of the package."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import emocell as ec
from emocell.display import TabularResult

STUDY = ec.datasets.simulate(40, features=5, raters=5)
AXES = ["valence", "arousal"]
DESIGNS = STUDY.catalog[:3].to_pandas().set_axis(pd.Index(["x", "y", "x"], name="sketch"))


@pytest.fixture(scope="module")
def base():
    return ec.CaseBase(STUDY.catalog, STUDY.ratings, labels="brand")


def extract_planted_style(base):
    return base.style(where={"brand": "Planted"})


def capture_unknown_word_error():
    with pytest.raises(KeyError) as exc_info:
        ec.fit_cells(STUDY.ratings, "id", AXES)["x"]
    return exc_info.value


OBJECT_FACTORIES = {
    "base": lambda base: base,
    "points": lambda base: base.points,
    "matches": lambda base: base.retrieve(DESIGNS),
    "explanation": lambda base: base.retrieve(DESIGNS).explain(),
    "pairs": lambda base: next(base.retrieve_above(DESIGNS, 0.8)),
    "style": extract_planted_style,
    "style feature": lambda base: extract_planted_style(base).features[0],
    "average style": lambda base: base.style(),
    "style of a cell": lambda base: base.style(cell=base.cell(1).quite()),
    "members": lambda base: base.members(extract_planted_style(base)),
    "combinations": lambda base: base.find_combinations(extract_planted_style(base)),
    "stability": lambda base: base.stability(extract_planted_style(base), samples=3),
    "history": lambda base: base.history(extract_planted_style(base)),
    "trends": lambda base: base.history(extract_planted_style(base), over="A"),
    "style set": lambda base: base.extract_styles("brand"),
    "discovered": lambda base: base.discover(2),
    "estimate": lambda base: base.reuse(DESIGNS),
    "revisions": lambda base: base.revise(DESIGNS[:1], toward="valence", target=0.9),
    "complete designs": lambda base: base.revise({}, toward="valence", n=2),
    "effects": lambda base: base.estimate_effects(),
    "validation": lambda base: base.validate(),
    "change": lambda base: copy.copy(base).forget(1),
    "cell": lambda base: base.cell(1),
    "concept": lambda base: base.cell(1) & ~base.cell(2),
    "lexicon": lambda _: ec.fit_cells(STUDY.ratings, "id", AXES),
    "nearest words": lambda _: ec.fit_cells(STUDY.ratings, "id", AXES).nearest([[5, 5]]),
    "panel": lambda _: ec.Panel(STUDY.ratings),
    "verdicts": lambda _: ec.Panel(STUDY.ratings).verdicts,
    "relation": lambda _: ec.Panel(STUDY.ratings).relation("product", "word"),
    "factors": lambda _: ec.factors(STUDY.ratings),
    "exclude": lambda _: ec.exclude("A1", ec.between(1, 2)),
    "between": lambda _: ec.between(1, None),
    "linguistic scale": lambda _: ec.LinguisticScale(["cold", "mild", "warm"]),
    "study": lambda _: STUDY,
    "error": lambda _: capture_unknown_word_error(),
}


@pytest.mark.parametrize("name", OBJECT_FACTORIES)
def test_a_pickle_round_trip_preserves_the_object(base, name):
    original = OBJECT_FACTORIES[name](base)
    restored = pickle.loads(pickle.dumps(original))
    assert (type(restored), repr(restored)) == (type(original), repr(original))
    if isinstance(original, TabularResult):
        assert restored.to_polars().equals(original.to_polars())


def test_a_pickled_base_and_style_answer_as_before(base):
    style = extract_planted_style(base)
    other_base, other_style = (pickle.loads(pickle.dumps(original)) for original in (base, style))
    np.testing.assert_array_equal(other_base.similarity(DESIGNS), base.similarity(DESIGNS))
    np.testing.assert_array_equal(other_base.reuse(DESIGNS).emotion, base.reuse(DESIGNS).emotion)
    np.testing.assert_array_equal(other_style.membership(DESIGNS), style.membership(DESIGNS))


@pytest.mark.parametrize(
    "index", [DESIGNS.index, pd.Index([30, 10, 20]), pd.MultiIndex.from_arrays([[1, 1, 2], [*"aba"]])]
)
def test_to_pandas_keeps_the_callers_index(base, index):
    designs = DESIGNS.set_axis(index)
    matches = base.retrieve(designs, 2)
    pairs = next(base.retrieve_above(designs, 0.9)).to_pandas()
    pd.testing.assert_index_equal(matches.to_pandas().index, index.repeat(2))
    pd.testing.assert_index_equal(matches.explain().to_pandas().index, index.repeat(2))
    pd.testing.assert_index_equal(base.reuse(designs).to_pandas().index, index)
    pd.testing.assert_index_equal(pairs.index, index[pairs["design"]])


def test_nearest_words_keep_the_pandas_index():
    points = pd.DataFrame({"valence": [2, 7], "arousal": [5, 5]}, ["x", "y"])
    assert list(ec.fit_cells(STUDY.ratings, "id", AXES).nearest(points, 2).to_pandas().index) == [*"xxyy"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, emocell; print({'numba', 'polars', 'numpy', 'sklearn', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_exists():
    assert all(getattr(ec, name) is not None for name in ec.__all__)


@pytest.mark.parametrize("table", [dict, lambda columns: pd.DataFrame(columns, copy=False), pl.DataFrame])
def test_a_base_does_not_change_with_the_arrays_that_it_was_built_from(table):
    indices = np.arange(50)
    columns = {"id": indices.copy(), "real": indices / 7, "small": indices.astype(np.int8), "large": indices * 2**40}
    ratings = {"id": indices.copy(), "warm": indices / 9, "respondent_weight": indices + 1.0}
    base = ec.CaseBase(table(columns), table(ratings))
    before = pickle.dumps(base)
    for array in (*columns.values(), *ratings.values()):
        array[:] = array[::-1].copy()
    assert pickle.dumps(base) == before


WITHOUT_EXTRAS = """
import inspect, pydoc, sys
sys.modules.update(dict.fromkeys(["dask", "pyarrow", "pandas", "matplotlib", "jinja2", "fastexcel"]))
import emocell
from emocell import *

for owner in (emocell, plot, kernels, estimators, CaseBase, Style, Matches, Members):
    pydoc.render_doc(owner)
    for _, function in inspect.getmembers(owner, inspect.isfunction):
        inspect.signature(function)
print(inspect.signature(Style.to_pandas))
"""


def test_help_and_signatures_need_no_extra():
    process = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert "DataFrame" in process.stdout, process.stderr
