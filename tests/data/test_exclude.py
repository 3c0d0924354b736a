import polars as pl
import pytest
from click.testing import CliRunner

import emocell as ec
from emocell.cli import main

CATALOG = pl.DataFrame(
    {
        "id": [1, 2, 3, 4, 5],
        "brand": ["Nokia", "Sony", "Moto", None, "Nokia"],
        "year": [2001, 2002, 2003, 2004, None],
        "uses": ["home, work", "home", "work", "toy, home", "toy, work"],
        "size": [1, 2, 3, 4, 5],
    }
)


@pytest.fixture(scope="module")
def base():
    return ec.CaseBase(CATALOG, features="size", kinds={"uses": "tags"})


@pytest.mark.parametrize(
    ("where", "expected_ids"),
    [
        ({"brand": ec.exclude("nokia")}, [2, 3, 4]),
        ({"brand": ec.exclude("Nokia", "Sony")}, [3, 4]),
        ({"brand": [ec.exclude("Nokia"), ec.exclude(["Sony"])]}, [3, 4]),
        ({"year": ec.exclude(ec.between(2002, 2003))}, [1, 4, 5]),
        ({"year": [ec.between(2002, None), ec.exclude(2003)]}, [2, 4]),
        ({"uses": ec.exclude("work")}, [2, 4]),
        ({"id": ec.exclude(1, 3), "brand": ["Nokia", "Moto"]}, [5]),
    ],
)
def test_exclude_removes_only_its_values(base, where, expected_ids):
    assert base.retrieve({"size": 1}, where=where).ids.tolist() == expected_ids


def test_excluding_an_unknown_level_or_every_product_raises(base):
    with pytest.raises(ec.InputError, match='Did you mean "Nokia"'):
        base.retrieve({"size": 1}, where={"brand": ec.exclude("Nokya")})
    with pytest.raises(ec.InputError, match="no product has brand = Sony and brand ≠ Sony"):
        base.retrieve({"size": 1}, where={"brand": ["Sony", ec.exclude("Sony")]})


@pytest.mark.parametrize("values", [(), ([],), (ec.exclude(1),)])
def test_exclude_needs_plain_values(values):
    with pytest.raises(ec.InputError, match="one or more values"):
        ec.exclude(*values)


def test_style_of_an_exclusion_equals_that_of_the_other_levels():
    base = ec.CaseBase(ec.datasets.simulate().catalog, labels="brand")
    expected = base.style(where={"brand": "Planted"}).to_polars()
    assert base.style(where={"brand": ec.exclude("Other")}).to_polars().equals(expected)


def test_partitioned_search_excludes_values(base, tmp_path):
    pytest.importorskip("dask")
    for index, partition in enumerate(CATALOG.iter_slices(2)):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    matches = ec.dask.retrieve(tmp_path, {"size": 1}, base=base, where={"brand": ec.exclude("Nokia", "Moto")})
    assert matches.ids.tolist() == [2, 4]


def test_command_excludes_with_not_equal(tmp_path):
    CATALOG.write_csv(path := tmp_path / "catalog.csv")
    options = "--feature size --set size=1 --where brand!=Nokia --where year!=2003.. --format csv"
    output = CliRunner().invoke(main, ["similar", str(path), *options.split()]).stdout
    assert pl.read_csv(output.encode())["id"].to_list() == [2]
