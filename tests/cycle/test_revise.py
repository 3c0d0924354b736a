import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import emocell as ec
from emocell.casebase import get_state
from emocell.kriging.model import Hyperparameters
from tests.cycle.reference_revise import list_levels, list_revised_designs, list_target_levels

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

FEATURE_NAMES = list("abcde")
NON_MEMBER_DESIGN = {"B": "B1", "C": "C2", "D": "D1", "M": "M1"}


@pytest.fixture(scope="module")
def study():
    return ec.datasets.simulate(300, rated=100)


@pytest.fixture(scope="module")
def base(study):
    return ec.CaseBase(study.catalog, ratings=study.ratings, labels=["brand"])


@pytest.fixture(scope="module")
def style(base):
    return base.style(where={"brand": "Planted"})


def simulate_small_catalog(rng, row_count=70):
    """Return a rated catalog with a rare level, a pair of levels that never occurs, a number and missing values."""
    codes = rng.choice(4, size=(5, row_count), p=[0.4, 0.3, 0.26, 0.04])
    codes[1, (codes[0] == 0) & (codes[1] == 0)] = 1
    effects = rng.normal(size=(2, 5, 4))
    x, y = effects[:, np.arange(5)[:, None], codes].sum(axis=1) + rng.normal(0, 0.3, (2, row_count))
    categories = {name: [f"{name}{code}" for code in column] for name, column in zip("abcd", codes[:4], strict=True)}
    catalog = pl.DataFrame(categories | {"e": codes[4] * 10, "x": x, "y": y})
    return catalog.with_columns(c=pl.when(pl.Series(rng.random(row_count) > 0.2)).then("c"))


@given(
    seed=st.integers(0, 10**6),
    use_cell=st.booleans(),
    target=st.floats(0.05, 0.999),
    lock=st.sets(st.sampled_from(FEATURE_NAMES), max_size=2),
    max_changes=st.integers(1, 4),
)
def test_revise_matches_an_exhaustive_search(seed, use_cell, target, lock, max_changes):
    rng = np.random.default_rng(seed)
    catalog = simulate_small_catalog(rng)
    base = ec.CaseBase(catalog, axes=["x", "y"])
    # Skip the tuning of kriging, on which the search does not depend.
    get_state(base).fit.kriging.hyperparameters = Hyperparameters(is_exact=True, nonlinear_weight=0.0, decay_rate=1.0)
    design = {
        name: value
        for name, value in catalog[FEATURE_NAMES].row(0, named=True).items()
        if value is not None and (name == "a" or rng.random() < 0.8)
    }
    features = catalog[FEATURE_NAMES]
    if use_cell:
        toward = ec.EmotionalCell.fit(catalog.sort("x")["x", "y"][-25:], kernel="disc")

        def compute_memberships(designs):
            return toward.membership(base.points.predict(base.reuse(designs).designs.encoded))

        distances = toward.distance(base.points.predict(get_state(base).cases.encoded))
        is_member = (compute_memberships(features) >= 0.5) | (distances <= np.quantile(distances, 0.1))
        levels = list_levels(features, 1.0 * is_member, must_be_favoured=True)
    else:
        toward = base.style(word="x")
        compute_memberships = toward.membership
        levels = list_target_levels(features, base, toward, must_be_favoured=True)
    unlocked_levels = {name: values for name, values in levels.items() if name not in lock}
    designs = list_revised_designs(features, design, unlocked_levels, max_changes)
    shortfalls = np.zeros(len(designs)) if use_cell else toward.cutoffs["x"] - base.reuse(designs).emotion[:, 0]
    # For each set of changed features: how far the estimate is below the word's cut-off, and the negated membership.
    best = {}
    for revised, shortfall, membership in zip(designs, shortfalls, compute_memberships(designs), strict=True):
        names = frozenset(name for name in revised if revised[name] != design.get(name))
        best[names] = min((max(shortfall, 0), -membership), best.get(names, (np.inf, 0)))
    best_memberships = {names: -score for names, (_, score) in best.items()}
    solutions = {names: -score for names, (shortfall, score) in best.items() if not shortfall and -score >= target}
    expected_ranking = sorted(
        (len(names), -membership)
        for names, membership in solutions.items()
        if not any(other_names < names for other_names in solutions)
    )

    revisions = base.revise(design, toward=toward, target=target, lock=lock, max_changes=max_changes, n=4)

    memberships = [revision.membership for revision in revisions]
    assert revisions.exhaustive
    assert memberships == pytest.approx([best_memberships[frozenset(revision.changes)] for revision in revisions])
    assert memberships == pytest.approx(compute_memberships([revision.design for revision in revisions]))
    assert {revision.reached for revision in revisions} == {bool(solutions)}
    if solutions:
        assert_allclose([(len(revision.changes), -revision.membership) for revision in revisions], expected_ranking[:4])
    else:
        assert memberships[0] == pytest.approx(-min(best.values())[1])


def revise_each(base, designs, styles, **options):
    return [
        revision
        for style in styles
        for design in designs
        for revision in base.revise(design, toward=style, target=0.9, **options)
    ]


def has_lips_without_mouth(revision):
    return revision.design.get("lips") == 1 and revision.design.get("mouth") == 0


def test_real_robots_never_get_lips_without_a_mouth(data):
    catalog_path = data / "robots/catalog.csv"
    base = ec.CaseBase(catalog_path, ratings=data / "robots/ratings.csv", labels=["year", "country_of_origin"])
    designs = [get_state(base).cases.encoded.decode_row(row) for row in range(0, 166, 21)]
    word_styles = [base.style(word="feminine"), base.style(word="low social")]
    revisions = revise_each(base, [*designs, {"mouth": 0}, {"lips": 1}], word_styles, n=8)
    assert not any(map(has_lips_without_mouth, revisions))
    assert any("mouth" in revision.changes for revision in revisions)

    ids_with_lips = [case_id for case_id, lips in pl.read_csv(catalog_path, columns=["id", "lips"]).rows() if lips]
    designs_without_mouth = [design for design in designs if not design["mouth"]]
    revisions = revise_each(base, designs_without_mouth, [base.style(where={"id": ids_with_lips})])
    assert {revision.design["mouth"] for revision in revisions if revision.design["lips"]} == {1}


def test_conflict_adds_a_change_that_lowers_the_membership():
    rng = np.random.default_rng(0)
    mouth, arms = rng.integers(2, size=(2, 200))
    lips = mouth * rng.integers(2, size=200)
    warm = 3 * lips - 0.5 * mouth + rng.normal(0, 0.2, 200)
    base = ec.CaseBase(pl.DataFrame({"mouth": mouth, "lips": lips, "arms": arms, "warm": warm}), axes=["warm"])
    design = {"mouth": 0, "lips": 0, "arms": 0}
    revisions = revise_each(base, [design, design | {"mouth": 1}], [base.style(word="warm")], n=8)
    assert not any(map(has_lips_without_mouth, revisions))
    assert base.revise(design, toward="warm")[0].changes == {"mouth": (0, 1), "lips": (0, 1)}
    assert not any(revision.reached for revision in base.revise(design, toward="warm", lock="mouth"))


@pytest.mark.parametrize(("group", "is_proposed"), [((), True), ("model", False)])
def test_support_counts_each_group_once(group, is_proposed):
    models = pl.DataFrame(
        {"model": range(60), "wing": ["huge"] + ["none", "small"] * 29 + ["none"], "paint": ["red", "red", "blue"] * 20}
    )
    catalog = pl.concat([models, *[models[0]] * 9]).with_columns(sporty=pl.col("model") < 3)
    base = ec.CaseBase(catalog, labels=["model", "sporty"], group=group)
    revisions = base.revise({"wing": "none"}, toward=base.style(where={"sporty": True}), target=0.99)
    assert any(revision.design["wing"] == "huge" for revision in revisions) == is_proposed


def test_revision_agrees_with_membership_reuse_and_retrieve(base, style):
    best = base.revise(NON_MEMBER_DESIGN, toward=style)[0]
    assert best.design == NON_MEMBER_DESIGN | {name: new for name, (_, new) in best.changes.items()}
    assert (best.before, best.membership) == pytest.approx(style.membership([NON_MEMBER_DESIGN, best.design]))
    original_ratings, revised_ratings = base.reuse([NON_MEMBER_DESIGN, best.design]).emotion
    assert_allclose([best.emotion, best.shift], [revised_ratings, revised_ratings - original_ratings])
    assert best.precedents.ids.tolist() == base.retrieve(best.design, 3).ids.tolist()


def test_revisions_are_a_list_that_prints_and_converts(base, style):
    revisions = base.revise(NON_MEMBER_DESIGN, toward=style, n=2)
    assert isinstance(revisions, list)
    assert len(revisions.to_pandas()) == len(revisions) == 2
    for text in (repr(revisions), revisions._repr_html_(), repr(revisions[0])):
        assert all(fragment in text.lower() for fragment in ("membership", "arousal", "nearest"))


def test_design_at_the_target_is_returned_unchanged(base, style, study):
    revisions = base.revise(study.style, toward=style)
    assert [(revision.changes, revision.reached) for revision in revisions] == [({}, True)]
    assert "needs no change" in repr(revisions)


def test_fully_locked_design_is_returned_unchanged(base, style):
    revisions = base.revise(NON_MEMBER_DESIGN, toward=style, lock=base.features)
    assert [(revision.changes, revision.reached) for revision in revisions] == [({}, False)]
    assert "No allowed change" in repr(revisions)


def test_unreachable_target_is_reported(base, style):
    assert "No proposal reaches" in repr(base.revise(NON_MEMBER_DESIGN, toward=style, max_changes=1, target=0.999))


def test_tags_are_added_and_removed_and_numbers_take_observed_values():
    rng = np.random.default_rng(0)
    has_tag = rng.random((400, 4)) < 0.5
    size = rng.uniform(0, 9, 400).round(2)
    tags = [", ".join(np.array(["gold", "matte", "ribbed", "slim"])[mask]) or None for mask in has_tag]
    posh = 2 * has_tag[:, 0] - 2 * has_tag[:, 1] + size / 3 + rng.normal(0, 0.2, 400)
    base = ec.CaseBase(pl.DataFrame({"finish": tags, "size": size, "posh": posh}), axes=["posh"])
    best = base.revise({"finish": "matte, slim", "size": 0.5}, toward="posh", target=0.9)[0]
    assert "gold" in best.design["finish"]
    assert "matte" not in best.design["finish"]
    assert best.design["size"] in size[size > 5]
    assert best.membership == pytest.approx(base.style(word="posh").membership(best.design))
    assert base.revise({"size": 8}, toward="posh", lock="size")[0].reached


@pytest.mark.parametrize(
    "shape", [{"products": 2000, "features": 200}, {"products": 30_000, "features": 13, "levels": 2000}]
)
def test_beam_search_recovers_the_planted_levels(shape):
    study = ec.datasets.simulate(**shape, rated=1, raters=1)
    base = ec.CaseBase(study.catalog, features=study.catalog.columns[2:])
    design = study.catalog.filter(**study.style).row(0, named=True) | NON_MEMBER_DESIGN
    revisions = base.revise(design, toward=base.style(where={"brand": "Planted"}), target=1, max_changes=4)
    assert not revisions.exhaustive
    assert {name: new for name, (_, new) in revisions[0].changes.items()} == study.style


def test_style_from_a_base_with_different_codes(study, style):
    other_base = ec.CaseBase(study.catalog.filter(pl.col("B") != "B2").drop("A"), labels=["brand"])
    best = other_base.revise(NON_MEMBER_DESIGN, toward=style)[0]
    assert best.reached
    assert best.membership == pytest.approx(style.membership(best.design))


def test_revise_toward_a_cell_with_feature_ratings(study):
    base = ec.CaseBase(study.catalog, feature_ratings=study.feature_ratings, labels=["brand"])
    pleasant = ec.EmotionalCell.from_moments({"valence": 6}, 1, ranges=(1, 9))
    best = base.revise(NON_MEMBER_DESIGN, toward=pleasant.very(), target=0.9)[0]
    assert best.membership > best.before
    assert best.shift[0] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lock": "Z9"}, "lock: there is no"),
        ({"target": 50}, "from 0 to 1"),
        ({"target": float("nan")}, "from 0 to 1"),
        ({"max_changes": 0}, "max_changes must be"),
        ({"n": 1.5}, "n must be"),
        ({"toward": {"brand": "Planted"}}, "not a dict"),
        ({"toward": ec.EmotionalCell.from_moments({"power": 1}, 1)}, "was not rated"),
        ({"design": [NON_MEMBER_DESIGN, NON_MEMBER_DESIGN]}, "one design, not 2"),
        ({"design": {"B": None}}, "is empty"),
    ],
)
def test_invalid_arguments_raise_input_error(base, style, options, message):
    with pytest.raises(ec.InputError, match=message):
        base.revise(**{"design": NON_MEMBER_DESIGN, "toward": style} | options)
