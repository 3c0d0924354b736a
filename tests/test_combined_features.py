"""Calls that combine column kinds, segments, rater offsets, storage and Dask, on one simulated study."""

import copy
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import emocell as ec

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

PRODUCT_COUNT = 120
RESPONDENT_COUNT = 12
KINDS = {"title": "text", "department": "hierarchy", "paint": "color", "embedding": "vector", "uses": "tags"}
FORMAT_1_DIRECTORY = Path(__file__).parent / "store" / "format_1"


def simulate_catalog():
    """Brand "Alder" is marked in every column. The last product repeats the first."""
    rng = np.random.default_rng(0)
    brands = np.resize(["Alder", "Birch", "Cedar"], PRODUCT_COUNT)

    def sample_marked(marked_value, values):
        is_marked = (brands == "Alder") & (rng.random(PRODUCT_COUNT) < 0.85)
        return np.where(is_marked, marked_value, rng.choice(values, PRODUCT_COUNT)).tolist()

    adjectives = sample_marked("rustic", ["plain", "modern", "compact"])
    features = pl.DataFrame(
        {
            "title": [f"{word} {rng.choice(['chair', 'stool', 'bench'])} for the home" for word in adjectives],
            "department": sample_marked("Home > Garden > Seats", ["Home > Hall > Seats", "Office > Desks", "Office"]),
            "paint": sample_marked("#aa2211", ["#1133cc", "#22aa44", "#eeeeee", "#111111"]),
            "embedding": (rng.normal(size=(PRODUCT_COUNT, 4)) + 2 * (brands == "Alder")[:, None]).astype(np.float32),
            "uses": sample_marked("garden, patio", ["office", "office, hall", "hall"]),
            "wood": sample_marked("oak", ["ash", "elm", "oak"]),
            "height": rng.normal(80, 8, PRODUCT_COUNT).round(1),
        }
    )
    is_missing = pl.int_range(pl.len()) % 17 == 5
    features = features.with_columns(pl.when(~is_missing).then(pl.col(name)) for name in KINDS)
    features = pl.concat([features[:-1], features[:1]])
    indices = np.arange(PRODUCT_COUNT)
    return features.with_columns(id=indices, brand=pl.Series(brands), year=2020 + indices // 3 % 4)


def simulate_survey(catalog):
    """Each respondent rates half of the products, with an offset. Only the team "north" likes oak."""
    rng = np.random.default_rng(1)
    frames = []
    for index in range(RESPONDENT_COUNT):
        products = catalog.sample(fraction=0.5, seed=index)
        noise = rng.normal(rng.normal(0, 0.7), 0.5, (2, len(products)))
        frames.append(
            products.select(
                "id",
                respondent=pl.lit(f"secret-rater-{index}"),
                team=pl.lit("north" if index % 2 else "south"),
                warm=3 + 2 * pl.col("paint").eq_missing("#aa2211") + index % 2 * (pl.col("wood") == "oak") + noise[0],
                bold=(pl.col("height") - 48) / 8 + noise[1],
            )
        )
    return pl.concat(frames).with_columns(pl.col("warm", "bold").round().clip(1, 7))


CATALOG = simulate_catalog()
SURVEY = simulate_survey(CATALOG)
ALDER = {"brand": "Alder"}


def build_base(catalog=CATALOG, survey=SURVEY, **options):
    return ec.CaseBase(catalog, survey, **{"labels": ["brand", "year"], "kinds": KINDS, "segments": "team"} | options)


@pytest.fixture(scope="module")
def base():
    return build_base()


@pytest.fixture(scope="module", params=KINDS)
def one_feature_base(request):
    return build_base(features=request.param)


def test_the_graph_has_the_distances_of_the_similarity_matrix(one_feature_base):
    is_present = CATALOG[one_feature_base.features[0]].is_not_null().to_numpy()
    graph = one_feature_base.build_neighbor_graph(3)
    distances = 1 - one_feature_base.similarity(CATALOG.filter(is_present))
    distances[np.arange(is_present.sum()), np.flatnonzero(is_present)] = np.inf
    np.testing.assert_array_equal(np.diff(graph.indptr), 3 * is_present)
    np.testing.assert_allclose(graph.data.reshape(-1, 3), np.sort(distances)[:, :3], atol=1e-5)


def test_duplicates_are_found_in_each_kind(one_feature_base):
    clusters = dict(one_feature_base.find_duplicates().rows())
    assert clusters[0] == clusters[PRODUCT_COUNT - 1]
    assert 5 not in clusters  # It has no value.


def test_duplicates_are_found_in_all_kinds_together(base):
    assert base.find_duplicates(0.9999)["id"].to_list() == [0, PRODUCT_COUNT - 1]


@pytest.mark.parametrize("within", [None, "year"])
def test_a_style_set_equals_the_single_styles(one_feature_base, within):
    for brand, style in one_feature_base.extract_styles("brand", within=within).items():
        expected = one_feature_base.style(where={"brand": brand}, within=within)
        assert_frame_equal(style.to_polars(), expected.to_polars())


def test_each_kind_has_trends_and_effects(one_feature_base):
    style = one_feature_base.style(where=ALDER)
    assert ("Vectors are not tested" in repr(style)) == (one_feature_base.features == ("embedding",))
    assert bool(style.features) == (one_feature_base.features != ("embedding",))
    assert len(one_feature_base.history(style, over="year").to_polars()) == 4 * len(style.features)
    assert one_feature_base.estimate_effects(by="team").to_text()


@pytest.mark.parametrize("toward", ["style", "warm"])
def test_a_complete_design_is_a_valid_query_with_its_membership(base, toward):
    style = base.style(where=ALDER) if toward == "style" else base.style(word=toward)
    revision = base.revise({}, toward=style)[0]
    assert set(revision.design) == set(base.features) - {"title", "embedding"}
    assert style.membership(revision.design) == pytest.approx(revision.membership, abs=1e-4)


@pytest.mark.parametrize("column", ["title", "department", "paint", "uses"])
def test_exclude_is_the_complement_of_a_filter(base, column):
    value = {"title": "rustic", "department": "Home > Garden", "paint": "#AA2211", "uses": "patio"}[column]
    included, excluded = (
        set(base.retrieve({"wood": "oak"}, PRODUCT_COUNT, where={column: condition}).ids.tolist())
        for condition in (value, ec.exclude(value))
    )
    assert included
    assert not included & excluded
    assert included | excluded >= set(CATALOG.drop_nulls(column)["id"])


@pytest.mark.parametrize("column", ["department", "paint", "uses"])
def test_a_revision_avoids_excluded_levels(base, column):
    value = {"department": "Home > Garden", "paint": "#aa2211", "uses": "patio"}[column]
    for design in ({}, CATALOG[0]):
        for revision in base.revise(design, toward=base.style(where=ALDER), allowed={column: ec.exclude(value)}):
            assert value not in str(revision.design[column])


@pytest.mark.parametrize("values", [["a", "b"], [1.5, 2.5], ["#000000", "#ffffff"], ["a > b", "a > c"]])
def test_a_revision_never_meets_exclude_with_a_missing_value(values):
    catalog = {"brand": ["Alder", "Birch"] * 20, "part": [values[0], None] * 19 + [values[0], values[1]]}
    base = ec.CaseBase(catalog, labels="brand")
    for design in ({}, {"part": values[0]}):
        revision = base.revise(design, toward=base.style(where=ALDER), allowed={"part": ec.exclude(values[0])})[0]
        assert revision.design == {"part": values[1]}


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("text", ["rustic chair", "modern chair"]),
        ("hierarchy", ["Home > Garden > Seats", "Home > Hall"]),
        ("color", ["#aa2211", "#1133cc"]),
        ("tags", ["garden, patio", "office, patio"]),
    ],
)
def test_the_conditions_of_a_combination_select_its_products(kind, values):
    first, second = np.random.default_rng(0).integers(2, size=(2, 300))
    catalog = {
        "brand": np.where(first == second, "Alder", "Birch"),
        "part": np.array(values)[first],
        "wood": np.array(["oak", "ash"])[second],
    }
    base = ec.CaseBase(catalog, labels="brand", kinds={"part": kind}, group=())
    combinations = base.find_combinations(base.style(where=ALDER))
    assert len(combinations) == 2
    for combination in combinations:
        matches = base.retrieve({"wood": "oak"}, len(base), where=combination.conditions)
        assert len(matches.ids) == round(combination.in_style * (first == second).sum())


def test_stratified_rules_agree_in_memory_and_on_dask(tmp_path):
    """The brand is an exclusive or of two features, and `finish` follows the year, in which its share changes."""
    rng = np.random.default_rng(0)
    first, second, year = rng.integers(2, size=(3, 1_200))
    is_alder = (first == second) & (rng.random(1_200) < 0.4 + 0.6 * year)
    catalog = pl.DataFrame(
        {
            "brand": np.where(is_alder, "Alder", "Birch"),
            "year": 2020 + year,
            "paint": np.array(["#aa2211", "#1133cc"])[first],
            "wood": np.array(["oak", "ash"])[second],
            "finish": np.array(["matte", "gloss"])[year ^ (rng.random(1_200) < 0.1)],
        }
    )
    for index, partition in enumerate(catalog.iter_slices(500)):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    base = ec.CaseBase(catalog, labels=["brand", "year"], group=())
    memberships = base.style(where=ALDER, within="year").membership(catalog)
    assert memberships[first == second].min() > 0.5 > memberships[first != second].max()
    style = ec.dask.style(tmp_path, base=base, where=ALDER, within="year")
    np.testing.assert_allclose(ec.dask.membership(tmp_path, style).compute()["membership"], memberships, atol=1e-6)


@pytest.mark.parametrize("column", KINDS)
def test_each_kind_is_accepted_or_refused_as_a_grouping_column(base, column):
    style = base.style(where=ALDER)
    calls = [
        lambda: base.extract_styles(column),
        lambda: base.extract_styles("brand", within=column),
        lambda: base.history(style, over=column),
        lambda: base.find_combinations(base.style(where=ALDER, within=[column, "year"])),
        lambda: base.retrieve(CATALOG[0], distinct=column),
        lambda: base.revise(CATALOG[1], toward=style, lock=column),
        lambda: base.measure(column),
        lambda: build_base(group=column).style(where=ALDER),
        lambda: build_base(labels=["brand", column]).extract_styles("brand"),
    ]
    messages = []
    for call in calls:
        try:
            repr(call())
        except ec.InputError as error:
            messages.append(str(error))
    assert [message for message in messages if column not in message] == []


@pytest.mark.parametrize("column", KINDS)
def test_a_column_with_one_value_survives_folds_forget_and_refit(column, tmp_path):
    catalog = CATALOG[:30].with_columns(pl.when(pl.col("id") == 0).then(column))
    base = build_base(catalog, SURVEY.filter(pl.col("id") < 30), features=[column, "height"])
    assert np.isfinite(base.validate().predicted).all()
    base.forget(0)
    base.save(tmp_path / "base")
    base = ec.CaseBase.open(tmp_path / "base")
    assert np.isfinite(base.validate().predicted).all()
    assert base.build_neighbor_graph(2).nnz == 2 * 29
    base.refit()
    assert base.features == ("height",)


def test_the_effects_of_a_palette_are_those_of_a_category(base):
    category_base = build_base(kinds=KINDS | {"paint": "category"})
    actual, expected = (
        each.estimate_effects("warm", by="team").to_polars().filter(feature="paint").sort("segment", "level")
        for each in (base, category_base)
    )
    assert_frame_equal(actual, expected)
    assert actual["score"].abs().max() < 2


@pytest.mark.parametrize(("color_count", "product_count"), [(13, 60), (12, 35)])
def test_many_colors_have_the_effects_of_their_components(color_count, product_count):
    channels = np.resize(np.random.default_rng(0).integers(256, size=(color_count, 3)), (product_count, 3))
    catalog = {"paint": [f"#{bytes(row).hex()}" for row in channels.tolist()], "bright": channels[:, 1] / 40}
    effects = ec.CaseBase(catalog, axes="bright", kinds={"paint": "color"}).estimate_effects().scales["bright"]
    assert effects.features["paint: lightness"].direction == 1


def compute_results(base):
    style = base.style(where=ALDER)
    return {
        "style": style,
        "word style": base.style(word="warm"),
        "styles": base.extract_styles("brand"),
        "members": base.members(style),
        "combinations": base.find_combinations(style),
        "trends": base.history(style, over="year"),
        "effects": base.estimate_effects(by="team"),
        "matches": base.retrieve(CATALOG[:3]),
        "estimate": base.reuse(CATALOG[:3]),
        "designs": base.revise({}, toward="warm", require={"bold": ec.between(None, 4)}),
        "validation": base.validate(),
    }


@pytest.fixture(scope="module")
def results(base):
    return compute_results(base)


def assert_results_equal(actual, expected):
    for name, result in expected.items():
        assert_frame_equal(actual[name].to_polars(), result.to_polars(), abs_tol=1e-4)


def test_pickled_results_hold_no_respondent_ids(results):
    assert [name for name, result in results.items() if b"secret-rater" in pickle.dumps(result)] == []


def test_a_saved_base_gives_the_same_results(base, results, tmp_path):
    copy.copy(base).save(tmp_path / "base")
    assert_results_equal(compute_results(ec.CaseBase.open(tmp_path / "base")), results)


@pytest.mark.slow
def test_retain_and_refit_in_a_file_equal_one_build(tmp_path):
    waves = SURVEY.filter(pl.col("id") < 90), SURVEY.filter(pl.col("id") >= 90)
    build_base(CATALOG[:90], waves[0]).save(tmp_path / "base")
    ec.CaseBase.open(tmp_path / "base", write=True).retain(CATALOG[90:], waves[1])
    assert compute_results(ec.CaseBase.open(tmp_path / "base"))["effects"].to_polars()["segment"].n_unique() > 1
    ec.CaseBase.open(tmp_path / "base", write=True).refit()
    expected = compute_results(build_base(survey=pl.concat(waves)))
    assert_results_equal(compute_results(ec.CaseBase.open(tmp_path / "base")), expected)


def test_forget_leaves_no_respondent_or_segment_and_refit_no_value(tmp_path):
    product = CATALOG[1].with_columns(
        id=pl.lit(999, pl.Int64),
        title=pl.lit("erasedword chair"),
        department=pl.lit("Home > erasedpath"),
        uses=pl.lit("erasedtag"),
        brand=pl.lit("erasedbrand"),
    )
    answer = SURVEY[0].with_columns(
        id=pl.lit(999, pl.Int64), respondent=pl.lit("erasedrespondent"), team=pl.lit("erasedsegment")
    )
    path = tmp_path / "base"
    build_base(pl.concat([CATALOG, product]), pl.concat([SURVEY, answer])).save(path)
    base = ec.CaseBase.open(path, write=True)
    expected = base.reuse(CATALOG[:3])
    base.forget(999)
    for content in (pickle.dumps(base), pickle.dumps(ec.CaseBase.open(path)), path.read_bytes()):
        assert [text for text in (b"erasedrespondent", b"erasedsegment", b"erasedbrand") if text in content] == []
    assert_frame_equal(ec.CaseBase.open(path).reuse(CATALOG[:3]).to_polars(), expected.to_polars())
    assert base.estimate_effects(by="team").to_text()
    base.refit()
    for content in (pickle.dumps(base), pickle.dumps(ec.CaseBase.open(path)), path.read_bytes()):
        assert b"erased" not in content


@pytest.mark.slow
@pytest.mark.parametrize("name", ["style", "word style", "styles", "effects"])
def test_each_report_shows_every_kind_and_no_respondent(base, results, tmp_path, name):
    page = ec.report(base, results[name], tmp_path / "report.html").read_text(encoding="utf-8")
    assert "paint" in page
    assert "secret-rater" not in page


@pytest.mark.parametrize("within", [None, "year"])
def test_dask_equals_the_base(tmp_path, within):
    for index, partition in enumerate(CATALOG.iter_slices(50)):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    base = ec.dask.fit(tmp_path, labels=["brand", "year"], kinds=KINDS)
    expected = base.style(where=ALDER, within=within)
    style = ec.dask.style(tmp_path, base=base, where=ALDER, within=within)
    assert_frame_equal(style.to_polars(), expected.to_polars())
    styles = ec.dask.extract_styles(tmp_path, "brand", base=base, within=within)
    assert_frame_equal(styles.to_polars(), base.extract_styles("brand", within=within).to_polars())
    memberships = ec.dask.membership(tmp_path, style).compute()["membership"]
    np.testing.assert_allclose(memberships, style.membership(CATALOG), atol=1e-6)
    where = {"title": ec.exclude("rustic"), "department": "Office"}
    matches = ec.dask.retrieve(tmp_path, CATALOG[:2], base=base, where=where)
    np.testing.assert_array_equal(matches.ids, base.retrieve(CATALOG[:2], where=where).ids)


@pytest.mark.parametrize("name", ["tags", "composite", "serial"])
def test_a_format_1_file_supports_the_later_calls(name):
    base = ec.CaseBase.open(FORMAT_1_DIRECTORY / f"{name}.emocell")
    styles = base.extract_styles("wood")
    assert_frame_equal(styles["oak"].to_polars(), base.style(where={"wood": "oak"}).to_polars())
    assert base.build_neighbor_graph(2).nnz == 2 * len(base)
    assert len(base.find_duplicates(0.5))
    assert base.find_combinations(styles["oak"]) == []
    assert repr(base.history(styles["oak"], over="legs"))
    revision = base.revise({}, toward=styles["oak"], allowed={"uses": ec.exclude("garden")})[0]
    assert "garden" not in str(revision.design["uses"])
    if name != "serial":
        scores = base.estimate_effects("warm").to_polars()
        assert scores.sort("score")[-1, "level"] == "oak"
        assert base.revise({}, toward="warm", require={"bold": ec.between(None, 4)})[0].design["wood"] == "oak"
        with pytest.raises(ec.InputError, match="no attributes of respondents"):
            base.estimate_effects(by="team")
