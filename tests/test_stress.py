"""Unusual tables and arguments through every public call.

Only `InputError` and `InputWarning` may come out, and a base that was built must support the core operations.
For a wider search: pytest tests/test_stress.py -m "" --hypothesis-profile thorough
"""

import pickle
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import emocell as ec
from emocell.casebase import get_state
from emocell.display import TabularResult
from tests.fixtures import decode_cases
from tests.strategies import ANSWER_POOLS, SCALE_NAMES, random_sources, sample_survey, studies

fewer_examples = settings(max_examples=settings().max_examples // 4)


def call_strictly(function, *arguments, **options):
    """Call `function` and format its result in every way. Any warning but an `InputWarning` is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ec.InputWarning)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # Depends on the installed fonts.
        result = function(*arguments, **options)
        for item in [result, *result[:2]] if isinstance(result, list) else [result]:
            repr(item)
            if isinstance(item, TabularResult):
                assert item._repr_html_().startswith("<div")
                assert item.to_pandas().shape == item.to_polars().shape
        return result


def call_or_none(function, *arguments, **options):
    """Like `call_strictly`, but return None if the input is refused."""
    with suppress(ec.InputError):
        return call_strictly(function, *arguments, **options)


def assert_unit_interval(values):
    assert np.all((values >= 0) & (values <= 1)), values


def assert_unit_interval_or_refused(function, *arguments):
    if (values := call_or_none(function, *arguments)) is not None:
        assert_unit_interval(values)


def build_base(study, catalog=None, ratings=None):
    """Build the study's base, or that of a part of it. Hypothesis discards the example if it is refused."""
    tables = (study.catalog, study.ratings) if catalog is None else (catalog, ratings)
    base = call_or_none(ec.CaseBase, *tables, feature_ratings=study.feature_ratings, **study.options)
    assume(base is not None)
    return base


def get_first_id(base):
    return get_state(base).cases.get_ids(np.array([0])).tolist()[0]


def extract_valid_styles(base, study):
    row = study.catalog.row(0, named=True)
    word = study.scales[0]
    first_column = list(row)[min(1, len(row) - 1)]
    last_column = list(row)[-1]
    selectors = [
        {"where": {first_column: row[first_column]}},
        {"where": {last_column: ec.between(row[last_column], None)}, "rule": "average"},
        {"examples": [get_first_id(base)], "within": last_column},
        {"word": word},
        {"word": f"very low {word} or not {study.scales[-1]}", "against": {last_column: row[last_column]}},
        {"cell": call_or_none(base.cell, get_first_id(base))},
    ]
    styles = [call_strictly(base.style), *(call_or_none(base.style, **selector) for selector in selectors)]
    return [style for style in styles if style is not None]


def find_queryable_rows(base):
    """Return the indices of the cases that have a value in every feature, and so are valid queries."""
    if not any(base.weights.values()):
        return []
    is_complete = [column.is_not_null().to_numpy() for column in decode_cases(base) if column.name in base.features]
    return np.flatnonzero(np.all(is_complete, axis=0)).tolist()


@given(studies())
def test_retrieval(study):
    base = build_base(study)
    catalog = study.catalog
    row = catalog.row(0, named=True)
    if row_indices := find_queryable_rows(base):
        matches = call_strictly(base.retrieve, catalog[row_indices], 1)
        np.testing.assert_allclose(matches.similarity, 1)
    call_strictly(lambda: base.points)
    call_or_none(base.measure, base.features[0])
    assert_unit_interval(call_strictly(base.build_neighbor_graph).data)
    call_strictly(base.find_duplicates)
    for designs in (catalog, row, catalog.to_dicts()[:3], {base.features[0]: "new"}, {base.features[-1]: -9e149}):
        assert_unit_interval_or_refused(base.similarity, designs)
        assert_unit_interval_or_refused(base.similarity, designs, designs)
        call_or_none(lambda designs=designs: list(base.retrieve_above(designs, 0.5)))
        if (matches := call_or_none(base.retrieve, designs, 3)) is not None:
            assert_unit_interval(matches.similarity)
            call_strictly(matches.explain)
    for column in catalog.columns:
        call_or_none(base.retrieve, row, where={column: [row[column], None]}, distinct=catalog.columns[-1])


@fewer_examples
@given(studies())
def test_styles(study):
    base = build_base(study)
    discovered_styles = (call_or_none(base.discover) or []) + (call_or_none(base.discover, 2) or [])[:1]
    for style in extract_valid_styles(base, study) + discovered_styles:
        assert_unit_interval_or_refused(style.membership, study.catalog)
        assert_unit_interval_or_refused(style.membership, style.average_case)
        assert_unit_interval(call_strictly(base.members, style).membership)
        call_or_none(base.stability, style, samples=3)
        call_or_none(base.find_combinations, style)
        call_or_none(base.history, style, over=base.features[-1])
    if styles := call_or_none(base.extract_styles, base.features[0], min_size=1):
        assert_unit_interval(np.abs(styles.similarities))
        call_strictly(styles.to_polars)


@fewer_examples
@given(studies())
def test_reuse_and_revise(study):
    base = build_base(study)
    row_indices = find_queryable_rows(base)[:3]
    if study.ratings is not None and row_indices:
        assert len(call_strictly(base.reuse, study.catalog[row_indices]).emotion) == len(row_indices)
    for method in ("kriging", "vote"):
        call_or_none(base.reuse, study.catalog[:3], method=method)
        call_or_none(base.reuse, {base.features[0]: study.catalog[0, -1]}, method=method)
    call_or_none(base.validate)
    call_or_none(lambda: base.estimate_effects().to_text())
    for goal in [*extract_valid_styles(base, study)[:2], study.scales[0], call_or_none(base.cell, get_first_id(base))]:
        call_or_none(base.revise, study.catalog[-1], toward=goal)
    call_or_none(base.revise, {}, toward=study.scales[0], n=2)


@fewer_examples
@given(studies(), st.sampled_from([None, "novel"]))
def test_retain_save_forget_and_refit(study, only):
    first_batch = study.catalog[: len(study.catalog) // 2 + 1]
    ratings = study.ratings
    if ratings is not None:
        ratings = ratings.filter(ratings["id"].is_in(first_batch["id"].implode()))
    base = build_base(study, first_batch, ratings)
    style = call_strictly(base.style, examples=[get_first_id(base)])
    call_or_none(base.retain, study.catalog[len(first_batch) :], study.ratings, only=only)
    call_strictly(base.history, style)
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory, "base.emocell")
        call_strictly(base.save, path)
        opened_base = call_strictly(ec.CaseBase.open, path)
    for restored_base in (opened_base, pickle.loads(pickle.dumps(base))):
        assert restored_base.weights == base.weights
        assert_frame_equal(decode_cases(restored_base), decode_cases(base), check_exact=True, check_dtypes=False)

    case_count = len(base)
    call_strictly(opened_base.refit)
    assert len(opened_base) == case_count
    if case_count > 1:
        call_strictly(base.forget, [get_first_id(base)])
        assert len(base) == case_count - 1
    call_or_none(base.retrieve, study.catalog)
    call_or_none(base.refit)
    call_or_none(base.style)


@pytest.mark.slow
@fewer_examples
@given(studies())
def test_plots_and_reports(study):
    from matplotlib.figure import Figure

    def render_plot(plot, *arguments):
        plot(*arguments, ax=Figure().subplots()).figure.draw_without_rendering()

    base = build_base(study)
    call_strictly(render_plot, ec.plot.weights, base)
    for plot in (ec.plot.level_points, ec.plot.emotion_map):
        call_or_none(render_plot, plot, base)
    call_or_none(render_plot, ec.plot.profile, base, get_first_id(base))
    call_or_none(render_plot, ec.plot.why_matched, call_or_none(base.retrieve, study.catalog[0]))
    with tempfile.TemporaryDirectory() as output_directory:
        call_strictly(ec.report, base, extract_valid_styles(base, study)[-1], Path(output_directory, "style.html"))
        effects = call_or_none(base.estimate_effects)
        for subject in (effects, call_or_none(base.extract_styles, base.features[0], min_size=2)):
            if subject is not None:
                call_strictly(ec.report, base, subject, Path(output_directory, "report.html"))
    for plot in (ec.plot.effect_map, ec.plot.scores):
        call_or_none(render_plot, plot, effects)


@given(random_sources)
def test_surveys_and_cells(random):
    scales = random.sample(SCALE_NAMES, random.randint(1, 4))
    survey = sample_survey(pl.DataFrame({"id": range(random.choice([12, 3, 2, 1]))}), scales, random)
    call_or_none(ec.read_survey, survey)
    if (factors := call_or_none(ec.factors, survey)) is not None:
        call_or_none(lambda: factors.ratings)
    if (panel := call_or_none(ec.Panel, survey)) is not None:
        call_or_none(lambda: panel.verdicts)
        call_or_none(panel.relation, "respondent", "respondent", via="word")
        call_or_none(panel.predict, panel.respondents[0], panel.products[-1])
    weights = "respondent_weight" if "respondent_weight" in survey.columns else None
    kernel = random.choice(["auto", "point", "disc", "flat"])
    if (lexicon := call_or_none(ec.fit_cells, survey, "id", scales, weights=weights, kernel=kernel)) is None:
        return
    points = survey.drop_nulls()
    (cell, *_, other) = [*lexicon.values()] * 2
    call_or_none(lexicon.nearest, points)
    call_or_none(lexicon.rescaled, (0, 1))
    for fuzzy_set in (lexicon, cell, call_or_none(lambda: cell.very() & ~other)):
        assert_unit_interval_or_refused(fuzzy_set.membership, points)
    assert_unit_interval_or_refused(cell.overlap, other)
    call_or_none(cell.logpdf, points)
    call_or_none(cell.sample, 3)
    call_or_none(lambda: cell.shell)


@fewer_examples
@given(studies())
def test_estimators_on_catalogs(study):
    catalog = study.catalog
    target = np.arange(len(study.catalog)) % 2
    options = {name: value for name, value in study.options.items() if name != "weights"}
    if (fitted := call_or_none(ec.estimators.StyleClassifier(**options).fit, catalog, target)) is not None:
        assert_unit_interval_or_refused(fitted.predict_proba, catalog)
    if (fitted := call_or_none(ec.estimators.EmotionRegressor(**options).fit, catalog, target)) is not None:
        call_or_none(fitted.predict, catalog)


@given(
    st.lists(st.sampled_from(list(ANSWER_POOLS)), min_size=1, max_size=3),
    st.sampled_from([30, 6, 2, 1]),
    st.integers(1, 3),
)
def test_estimators_and_kernels_on_points(columns, row_count, class_count):
    rng = np.random.default_rng(0)
    estimators = ec.estimators
    X = np.column_stack([rng.choice(ANSWER_POOLS[name], row_count) for name in columns])
    y = np.arange(row_count) % class_count
    for classifier in (
        estimators.CellClassifier(),
        estimators.DataCloudClassifier(),
        estimators.FuzzyKNeighborsClassifier(2),
        *map(estimators.FuzzyPatternClassifier, ["single", "several", "complement", "density"]),
        estimators.ConvexPartition(),
    ):
        if call_or_none(classifier.fit, X, y) is not None:
            call_or_none(classifier.predict, X)
            if hasattr(classifier, "predict_proba"):
                assert_unit_interval_or_refused(classifier.predict_proba, X)
    call_or_none(estimators.VarimaxPCA().fit_transform, X)
    call_or_none(ec.kernels.pseudodistances, X, X)
    call_or_none(ec.kernels.gaussian_logpdf, X, X[0], X.T @ X)
    assert_unit_interval_or_refused(ec.kernels.fnn_similarity, X[..., None], X[..., None], np.abs(X[0]), np.abs(X[-1]))


INVALID_VALUES = [
    None,
    -1,
    0,
    2.5,
    np.nan,
    10**30,
    True,
    "",
    "nope",
    b"A",
    [],
    [None],
    [[1]],
    {},
    {"A": None},
    {1: {}},
    object,
]
SMALL_STUDY = ec.datasets.simulate(24, features=3, levels=2, raters=3)
DESIGN = {"A": "A1"}
POINTS = [[1, 2], [2, 4], [4, 3]]


def get_valid_calls():
    """Each public call, with a valid value for each of its arguments."""
    base = ec.CaseBase(SMALL_STUDY.catalog, SMALL_STUDY.ratings, labels="brand")
    style = base.style(word="valence")
    cell = base.cell(1)
    where = {"brand": "Other"}
    lexicon = ec.fit_cells(SMALL_STUDY.ratings, "id", ["valence", "arousal"], ranges=(1, 9))
    panel = ec.Panel(SMALL_STUDY.ratings)

    def bind_to_copy(method):
        return lambda **arguments: getattr(pickle.loads(pickle.dumps(base)), method)(**arguments)

    return {
        "CaseBase": (
            ec.CaseBase,
            {"catalog": SMALL_STUDY.catalog, "ratings": SMALL_STUDY.ratings, "seed": 0}
            | dict.fromkeys(
                ["id", "features", "labels", "kinds", "group", "axes", "feature_ratings", "measures", "weights"]
            )
            | {"segments": (), "rater_effects": True, "catalog_options": None, "survey_options": None},
        ),
        "similarity": (base.similarity, {"a": DESIGN, "b": DESIGN}),
        "design": (lambda A: base.retrieve({"A": A}), {"A": "A1"}),
        "filter": (
            lambda **arguments: base.retrieve(DESIGN, where=arguments),
            {"brand": "Other", "id": list(range(1, 25)), "valence": ec.between(1, 9)},
        ),
        "between": (lambda **bounds: base.style(where={"valence": ec.between(**bounds)}), {"low": 1, "high": 5}),
        "retrieve": (base.retrieve, {"designs": DESIGN, "k": 2, "where": where, "distinct": "B"}),
        "exclude": (lambda value: base.retrieve(DESIGN, where={"A": ec.exclude(value)}), {"value": "A1"}),
        "build_neighbor_graph": (base.build_neighbor_graph, {"k": 2, "include_self": False}),
        "find_duplicates": (base.find_duplicates, {"threshold": 0.9}),
        "retrieve_above": (
            lambda **arguments: list(base.retrieve_above(**arguments)),
            {"designs": DESIGN, "threshold": 0.5},
        ),
        "style": (
            base.style,
            dict.fromkeys(["where", "examples", "word", "cell", "against", "within", "ignore", "rule"]),
        ),
        "membership": (style.membership, {"designs": DESIGN}),
        "to_text": (style.to_text, {"rows": 1}),
        "members": (base.members, {"style": style}),
        "find_combinations": (base.find_combinations, {"style": style, "max_size": 2, "n": 1}),
        "stability": (lambda style: base.stability(style, samples=2), {"style": style}),
        "history": (base.history, {"style": style, "steps": 2, "over": None}),
        "extract_styles": (base.extract_styles, {"by": "brand", "min_size": 5, "within": None, "ignore": ()}),
        "discover": (base.discover, {"n_styles": 2}),
        "cell": (base.cell, {"id": 1}),
        "measure": (base.measure, {"feature": "A"}),
        "reuse": (base.reuse, {"designs": DESIGN, "method": "vote"}),
        "revise": (
            base.revise,
            {"design": DESIGN, "toward": style, "target": 0.9, "lock": (), "max_changes": 2, "n": 2},
        ),
        "complete designs": (partial(base.revise, {}, toward=style, n=1), {"allowed": DESIGN, "require": None}),
        "constraints": (
            lambda A, valence: base.revise(DESIGN, toward=style, allowed={"A": A}, require={"valence": valence}),
            {"A": ec.exclude("A1"), "valence": ec.between(1, 9)},
        ),
        "estimate_effects": (base.estimate_effects, {"scales": "valence", "by": None}),
        "find_rivals": (partial(base.extract_styles("brand").find_rivals, "Other"), {"n": 1}),
        "retain": (
            bind_to_copy("retain"),
            {"cases": {"id": 99, **DESIGN}, "ratings": None, "only": "novel", "threshold": 1},
        ),
        "forget": (bind_to_copy("forget"), {"ids": [1]}),
        "refit": (bind_to_copy("refit"), {"measures": None}),
        "open": (ec.CaseBase.open, {"path": "absent.emocell"}),
        "fit": (
            ec.EmotionalCell.fit,
            {"points": POINTS, "kernel": "auto"} | dict.fromkeys(["weights", "axes", "ranges", "name"]),
        ),
        "from_moments": (ec.EmotionalCell.from_moments, {"mean": [1, 2], "sd": 1, "kernel": "disc"}),
        "cell.membership": (cell.membership, {"X": POINTS}),
        "overlap": (cell.overlap, {"other": cell}),
        "rescaled": (lexicon.rescaled, {"ranges": (0, 1), "rename": None}),
        "concept": (lexicon.concept, {"phrase": "not 1"}),
        "nearest": (lexicon.nearest, {"X": POINTS, "k": 1}),
        "fit_cells": (ec.fit_cells, {"table": SMALL_STUDY.ratings, "by": "id", "axes": "valence", "weights": None}),
        "Panel": (ec.Panel, {"ratings": SMALL_STUDY.ratings} | dict.fromkeys(["limits", "id", "scales"])),
        "relation": (panel.relation, {"rows": "word", "columns": "word", "via": "product", "form": "sum"}),
        "predict": (panel.predict, {"respondent": 1, "product": 1}),
        "factors": (ec.factors, {"ratings": SMALL_STUDY.ratings} | dict.fromkeys(["n_factors", "id", "scales"])),
    }


def test_an_invalid_value_in_any_one_argument():
    for call, valid_arguments in get_valid_calls().values():
        if call != ec.CaseBase.open:
            call_strictly(call, **valid_arguments)
        for name in valid_arguments:
            for invalid_value in INVALID_VALUES:
                call_or_none(call, **{**valid_arguments, name: invalid_value})
