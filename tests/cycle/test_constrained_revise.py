"""`revise` with `allowed` and `require`, from an empty design, and its rules for levels and for `reached`."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emocell as ec
from tests.cycle.reference_revise import find_conflicting_pairs, list_revised_designs, list_target_levels
from tests.cycle.test_revise import FEATURE_NAMES, simulate_small_catalog
from tests.style.simulation import get_xor_probabilities, simulate_binary_catalog

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

ALLOWED = {"a": ["a0", "a1"], "e": ec.between(5, 25)}


def build_problem(seed):
    """Return a catalog, its base, the style of a word, and a function that lists the designs that meet everything."""
    catalog = simulate_small_catalog(np.random.default_rng(seed))
    base = ec.CaseBase(catalog, axes=["x", "y"])
    style = base.style(word="x")
    max_y = catalog["y"].median()

    def select_solutions(designs):
        x, y = base.reuse(designs).emotion.T
        return [
            (design, membership)
            for design, membership, is_met in zip(
                designs, style.membership(designs), (x >= style.cutoffs["x"]) & (y <= max_y), strict=True
            )
            if is_met and membership >= 0.5 and all(design[name] in values for name, values in ALLOWED.items())
        ]

    options = {"toward": style, "allowed": ALLOWED, "require": {"y": ec.between(None, max_y)}}
    return catalog[FEATURE_NAMES], base, options, select_solutions


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_constrained_revision_matches_an_exhaustive_search(seed):
    catalog, base, options, select_solutions = build_problem(seed)
    design = catalog.drop_nulls().row(0, named=True)
    levels = list_target_levels(catalog, base, options["toward"], must_be_favoured=False, allowed=ALLOWED)
    solutions = select_solutions(list_revised_designs(catalog, design, levels, max_changes=3))

    revisions = base.revise(design, **options)

    assert revisions.exhaustive
    assert revisions[0].reached == bool(solutions)
    if solutions:
        expected = min((sum(design[name] != item[name] for name in design), -score) for item, score in solutions)
        assert (len(revisions[0].changes), -revisions[0].membership) == pytest.approx(expected)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_complete_designs_match_an_exhaustive_search(seed):
    catalog, base, options, select_solutions = build_problem(seed)
    levels = list_target_levels(catalog, base, options["toward"], must_be_favoured=False, allowed=ALLOWED)
    conflicts = find_conflicting_pairs(catalog)
    designs = [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]
    designs = [item for item in designs if not any((item[a], item[b]) == (x, y) for a, x, b, y in conflicts)]
    min_differences = -(-sum(len(values) > 1 for values in levels.values()) // 4)
    expected = []
    for design, membership in sorted(select_solutions(designs), key=lambda solution: -solution[1]):
        if all(sum(design[name] != other[name] for name in design) >= min_differences for other, _ in expected):
            expected.append((design, membership))

    revisions = base.revise({}, n=3, **options)

    assert revisions.exhaustive
    memberships = [revision.membership for revision in revisions if revision.reached]
    assert memberships == pytest.approx([membership for _, membership in expected[:3]])


def test_revision_uses_the_rules_of_a_membership():
    catalog = simulate_binary_catalog(1500, get_xor_probabilities, feature_count=9)
    base = ec.CaseBase(catalog, labels="brand")
    style = base.style(where={"brand": "A"})
    designs = [dict(zip(base.features, values, strict=True)) for values in product(["off", "on"], repeat=9)]
    memberships = style.membership(designs)
    assert not style.model.is_additive

    revisions = base.revise(designs[0], toward=style, n=2)
    assert {tuple(revision.changes) for revision in revisions} == {("f3",), ("f8",)}
    assert all(revision.membership == pytest.approx(style.membership(revision.design)) for revision in revisions)
    complete = base.revise({}, toward=style)
    assert complete.exhaustive
    assert complete[0].membership == pytest.approx(memberships.max())


@pytest.fixture(scope="module")
def lamp_base():
    """Gold and height make a lamp elegant, and height makes it heavy."""
    rng = np.random.default_rng(0)
    catalog = pl.DataFrame(
        {"finish": rng.choice(["gold", "steel", "wood"], 200), "height": rng.uniform(80, 160, 200).round()}
        | {f"detail {index}": rng.choice(list("abcd"), 200) for index in range(10)}
    ).with_columns(
        elegant=2 * (pl.col("finish") == "gold") + pl.col("height") / 40 + rng.normal(0, 0.2, 200),
        heavy=pl.col("height") / 20 + rng.normal(0, 0.2, 200),
    )
    return ec.CaseBase(catalog, axes=["elegant", "heavy"])


def test_complete_designs_meet_the_constraints_and_differ(lamp_base):
    revisions = lamp_base.revise(
        {}, toward="elegant", allowed={"height": ec.between(100, 150)}, require={"heavy": ec.between(None, 6.5)}
    )
    assert len(revisions) == 5
    assert not revisions.exhaustive
    assert len({tuple(revision.design.values()) for revision in revisions}) == 5
    for revision in revisions:
        assert revision.reached
        assert tuple(revision.design) == lamp_base.features
        assert revision.design["finish"] == "gold"
        assert 100 <= revision.design["height"] <= 150
        assert revision.emotion[1] <= 6.5
        assert revision.interval == pytest.approx(lamp_base.reuse(revision.design).interval)
    assert all(text in repr(revisions) for text in ("90% intervals", "Nearest to #5", "finish = gold"))


@pytest.mark.parametrize("design", [{}, {"finish": "steel", "height": 90}])
def test_binding_constraints_are_named(lamp_base, design):
    allowed = {"height": ec.between(140, 160), "detail 0": ["a", "b"]}
    revisions = lamp_base.revise(design, toward="elegant", allowed=allowed, require={"heavy": ec.between(None, 6)})
    assert not any(revision.reached for revision in revisions)
    assert revisions.binding == ("allowed height", "require heavy")
    assert "Binding: allowed height; require heavy." in repr(revisions)


def test_allowed_forces_a_change_to_a_number_that_no_product_has(lamp_base):
    best = lamp_base.revise({"finish": "gold", "height": 159}, toward="elegant", allowed={"height": 140.5})[0]
    assert (best.changes, best.reached) == ({"height": (159, 140.5)}, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allowed": {"heavy": 1}}, "allowed: there is no feature"),
        ({"allowed": {"finish": "golf"}}, 'Did you mean "gold"'),
        ({"allowed": ["gold"]}, "allowed must map"),
        ({"allowed": {"finish": "gold"}, "lock": "finish"}, "must change to meet"),
        ({"allowed": {"finish": "gold", "height": 100}, "max_changes": 1}, "max_changes=2"),
        ({"require": {"height": ec.between(1, 2)}}, "require: there is no scale"),
        ({"require": {"heavy": 3}}, "needs an interval"),
        ({"require": {"heavy": ec.between(3, 2)}}, "needs an interval"),
    ],
)
def test_invalid_constraints_raise_input_error(lamp_base, options, message):
    with pytest.raises(ec.InputError, match=message):
        lamp_base.revise({"finish": "steel", "height": 90}, toward="elegant", **options)


def test_a_value_is_not_proposed_merely_because_it_beats_a_blank():
    rng = np.random.default_rng(0)
    is_sporty = np.arange(400) < 40
    fuel = np.where(
        is_sporty, "premium", rng.choice(["premium", "regular", "diesel", ""], 400, p=[0.2, 0.3, 0.05, 0.45])
    )
    catalog = pl.DataFrame({"sporty": is_sporty, "fuel": fuel, "doors": np.where(fuel == "premium", "two", "four")})
    base = ec.CaseBase(catalog, labels="sporty", group=())
    revisions = base.revise({"fuel": None, "doors": "four"}, toward=base.style(where={"sporty": True}), lock="doors")
    assert [revision.changes for revision in revisions] == [{}]


def test_real_corolla_never_becomes_a_diesel(data):
    catalog = ec.read_catalog(data / "cars/catalog.csv.gz")
    base = ec.CaseBase(catalog, labels=["brand", "model", "year"])
    design = catalog.filter(model="Corolla").select(base.features).row(0, named=True)
    ferraris = catalog.filter(brand="Ferrari")
    for revision in base.revise(design, toward=base.style(where={"brand": "Ferrari"}), max_changes=4):
        for name, (_, value) in revision.changes.items():
            assert not isinstance(value, str) or value in ferraris[name].to_list()


def test_real_robots_are_social_not_scary_and_of_the_allowed_height(data):
    base = ec.CaseBase(data / "robots/catalog.csv", data / "robots/ratings.csv", labels=["year", "country_of_origin"])
    style = base.style(word="social and not scary")
    revisions = base.revise({}, toward=style, allowed={"height_cm": ec.between(100, 160)})
    assert len(revisions) == 5
    for revision in revisions:
        estimates = dict(zip(revision.axes, revision.emotion, strict=True))
        assert revision.reached
        assert estimates["social"] >= style.cutoffs["social"]
        assert estimates["scary"] <= style.cutoffs["scary"]
        assert 100 <= revision.design["height_cm"] <= 160
        assert revision.design["mouth"] >= revision.design["lips"]
