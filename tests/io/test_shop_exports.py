"""Simulated exports in the layouts that Shopify and WooCommerce document."""

import io

import pandas as pd
import pytest
from click.testing import CliRunner

import emocell as ec
from emocell.casebase import get_state
from emocell.cli import main
from tests.io.helpers import decode_cases
from tests.reporting.pages import extract_text

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

SHOPIFY = """\
Title,URL handle,Vendor,Option1 name,Option1 value,Option2 name,Option2 value,Price,Compare-at price,Product image URL
Mug,mug,Kiln,Size,Small,Color,Blue,12,15,a.jpg
,mug,,,Large,,Blue,14,,b.jpg
,mug,,,,,,,,c.jpg
Bowl,bowl,Clay,Color,Red,,,20,,d.jpg
,bowl,,,Green,,,20,,
Vase,vase,,Title,Default Title,,,30,,e.jpg
,vase,,,,,,,,f.jpg
"""
WOOCOMMERCE = """\
ID,Type,SKU,Name,Regular price,Categories,Parent,Attribute 1 name,Attribute 1 value(s),Attribute 1 visible
10,variable,mug,Mug,,Cups,,Size,"Small, Large",1
11,variation,,Mug - Small,12,,mug,Size,Small,
12,"variation, virtual",mug-l,Mug - Large,14,,mug,Size,Large,
20,variable,,Bowl,,Dishes,,Color,Red,1
21,variation,bowl-r,Bowl - Red,20,,id:20,Color,Red,
30,simple,vase,Vase,30,,,,,
"""


@pytest.fixture
def write_export(tmp_path):
    def write_file(content):
        (tmp_path / "export.csv").write_text(content)
        return tmp_path / "export.csv"

    return write_file


def test_shopify_variants_inherit_product_fields(write_export):
    with pytest.warns(ec.InputWarning, match="lines 4, 8: dropped, as further images"):
        frame = ec.read_catalog(write_export(SHOPIFY))
    assert frame["Title", "Vendor", "Size", "Color", "Price", "Compare-at price"].rows() == [
        ("Mug", "Kiln", "Small", "Blue", 12, 15),
        ("Mug", "Kiln", "Large", "Blue", 14, None),
        ("Bowl", "Clay", None, "Red", 20, None),
        ("Bowl", "Clay", None, "Green", 20, None),
        ("Vase", None, None, None, 30, None),
    ]


def test_woocommerce_variations_replace_their_parents(write_export):
    frame = ec.read_catalog(write_export(WOOCOMMERCE))
    assert frame["ID", "SKU", "Categories", "Size", "Color"].rows() == [
        (11, None, "Cups", "Small", None),
        (12, "mug-l", "Cups", "Large", None),
        (21, "bowl-r", "Dishes", None, "Red"),
        (30, "vase", None, None, None),
    ]


def test_woocommerce_headers_may_be_translated(write_export):
    content = (
        "ID,Typ,Artikelnummer,Name,Preis,Kategorien,Übergeordnetes Produkt,A,B,C\n" + WOOCOMMERCE.partition("\n")[2]
    )
    assert ec.read_catalog(write_export(content))["Kategorien"].to_list() == ["Cups", "Cups", "Dishes", None]


@pytest.mark.parametrize("content", [SHOPIFY, WOOCOMMERCE], ids=["Shopify", "WooCommerce"])
def test_file_frame_and_read_frame_are_equal(write_export, content):
    expected = ec.read_catalog(write_export(content))
    assert ec.read_catalog(expected).equals(expected)
    assert ec.read_catalog(pd.read_csv(io.StringIO(content))).rows() == expected.rows()


def test_retain_expands_a_later_export(write_export):
    base = ec.CaseBase(write_export(SHOPIFY))
    base.retain(
        write_export(SHOPIFY.partition("Mug")[0] + "Jug,jug,Kiln,Color,Red,Size,Small,9,,\n,jug,,,Red,,Large,9,,\n")
    )
    assert decode_cases(base)["Vendor", "Size", "Color"].row(-1) == ("Kiln", "Large", "Red")


def make_export(handles, has_skus=True):
    """Return a Shopify export with a small and a large variant of each of `handles`."""
    header = "Handle,Title,Vendor,Option1 Name,Option1 Value,Variant SKU,Variant Grams,Variant Price,Status\n"
    return header + "".join(
        f"{handle},The {handle},Kiln,Size,Small,{f'{handle}-s' if has_skus else ''},200,12,active\n"
        f"{handle},,,,Large,{handle}-l,300,14,\n"
        for handle in handles
    )


def get_rated_variants(base):
    return decode_cases(base)["Handle", "Size"][get_state(base).cases.ratings.means.rows].rows()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (SHOPIFY, ["Size", "Color"]),
        (WOOCOMMERCE, ["Categories", "Size", "Color"]),
        (make_export(["mug", "jug"]), ["Variant Grams", "Size"]),
        ("handle,title,price\nloop,Kettle,20\nknob,Teapot,30\nloop,Kettle,25\n", ["handle", "title", "price"]),
    ],
    ids=["Shopify", "WooCommerce", "legacy Shopify", "not an export"],
)
def test_standard_shop_columns_are_labels(write_export, content, expected):
    base = ec.CaseBase(write_export(content))
    assert list(base.weights) == expected
    base.refit()
    assert list(base.weights) == expected


def test_variants_are_grouped_by_handle_and_not_by_price(write_export):
    rows = "".join(
        f"p{index},Pot {index},Size,{size},{10 + index // 2},glaze{index // 2 % 4},shape{index % 3}\n"
        for index in range(40)
        for size in ("Small", "Large")
    )
    base = ec.CaseBase(write_export("Handle,Title,Option1 Name,Option1 Value,Variant Price,Glaze,Shape\n" + rows))
    assert get_state(base).cases.find_group_column() == "Handle"


def test_report_and_matches_omit_administrative_text(write_export, tmp_path):
    rows = "".join(
        f"p{index},Pot {index},<p>Fired twice</p>,{('Kiln', 'Clay')[index % 2]},{('matte', 'gloss')[index % 2]}\n"
        for index in range(30)
    )
    base = ec.CaseBase(write_export("Handle,Title,Body (HTML),Vendor,Glaze (product.metafields.custom.glaze)\n" + rows))
    printed = str(base.retrieve({base.features[0]: "matte"}))
    assert "Pot 0" in printed
    assert "Fired" not in printed
    style = base.style(where={"Vendor": "Kiln"})
    assert "Fired" not in str(base.members(style))
    page = ec.report(base, style, tmp_path / "report.html").read_text()
    sections = extract_text(page).partition("How the data was read")[0]
    assert "Glaze" in sections
    assert "Fired" not in sections
    assert "metafields" not in sections


def test_kinds_makes_a_shop_label_a_feature(write_export):
    assert "Price" in ec.CaseBase(write_export(SHOPIFY), kinds={"Price": "number"}).weights


@pytest.mark.parametrize("has_skus", [True, False])
@pytest.mark.parametrize(("template", "size"), [("{}", "Small"), ("the {}", "Small"), ("{}-l", "Large")])
def test_survey_names_products_by_handle_title_or_sku(write_export, has_skus, template, size):
    def make_survey(*handles):
        return {f"warm_{template.format(handle)}": [2 + index, 5, 3] for index, handle in enumerate(handles)}

    path = write_export(make_export(["mug", "jug", "vase"], has_skus))
    base = ec.CaseBase(path, make_survey("jug", "vase"))
    assert get_rated_variants(base) == [("jug", size), ("vase", size)]

    base.retain(write_export(make_export(["bowl"], has_skus)), make_survey("mug", "bowl"))
    assert get_rated_variants(base) == [(handle, size) for handle in ("mug", "jug", "vase", "bowl")]


def test_join_to_first_variant_is_reported(write_export, tmp_path):
    path = write_export(make_export(["mug", "jug"]))
    (tmp_path / "survey.csv").write_text("id,warm\nmug,2\njug,5\n")
    result = CliRunner().invoke(main, ["check", str(path), "--ratings", str(tmp_path / "survey.csv")])
    assert result.exit_code == 0
    assert '"mug", "jug" are joined to each product\'s first variant' in result.output


def test_check_does_not_list_category_paths_as_unsearched(write_export):
    rows = "".join(f"{index},Home > {('Cups', 'Bowls')[index % 2]} > Clay,{index % 5}\n" for index in range(30))
    result = CliRunner().invoke(main, ["check", str(write_export("id,path,size\n" + rows))])
    assert "hierarchy" in result.output
    assert "not searched" not in result.output


def test_shared_title_and_unknown_name_are_refused(write_export):
    path = write_export(make_export(["mug", "jug", "cup"]).replace("The cup", "The mug"))
    with pytest.raises(ec.InputError, match='several products are named "The mug"'):
        ec.CaseBase(path, {"id": ["The mug", "The jug"], "warm": [2, 5]})
    with pytest.raises(ec.InputError, match='no product "The jugg" in'):
        ec.CaseBase(path, {"id": ["mug", "The jugg"], "warm": [2, 5]})


def test_partitioned_export_is_refused(tmp_path):
    pd.read_csv(io.StringIO(SHOPIFY)).to_parquet(tmp_path / "export.parquet")
    with pytest.raises(ec.InputError, match="shop's export"):
        ec.dask.fit(tmp_path / "export.parquet")
