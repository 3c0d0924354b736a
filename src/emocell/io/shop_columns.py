"""The roles of the standard columns of Shopify and WooCommerce exports, which are recognised by their English names."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from emocell.io.parsing import normalize_value

_SHOPIFY_SIGNATURE_KEYS = {"url handle", "variant sku", "variant price", "body (html)"}
_WOOCOMMERCE_SIGNATURE_KEYS = {"type", "sku", "name", "regular price", "parent"}
_DISPLAYED_LABEL_KEYS = {"title", "name", "vendor", "brands", "price", "variant price", "regular price"}
_SHOPIFY_LABEL_REGEX = re.compile(
    r"(url )?handle|title|body \(html\)|description|vendor|published( on online store)?|status|gift card"
    r"|variant (?!grams$).+|sku|barcode|(compare.at )?price( / .+)?|cost per item|included / .+|unit price .+"
    r"|charge tax|tax code|inventory .+|continue selling .+|weight unit .+|requires shipping|fulfillment service"
    r"|image (src|position|alt text)|product image url|seo .+|google shopping / .+"
)
_WOOCOMMERCE_LABEL_REGEX = re.compile(
    r"type|sku|gtin.*|name|published|is featured\?|visibility in catalog|(short )?description|date sale price .+"
    r"|tax (status|class)|in stock\?|stock|low stock amount|backorders allowed\?|sold individually\?|purchase note"
    r"|allow customer reviews\?|(sale|regular) price|shipping class|images|download .+|parent|grouped products"
    r"|upsells|cross-sells|external url|button text|position|brands|meta: _.+"
)


class ShopColumns(NamedTuple):
    """The columns of a shop's export that do not describe form. Any other table has none."""

    labels: frozenset[str] = frozenset()
    group: str | None = None  # The label that the variants of one product share.
    handle: str | None = None  # This and the following are set only for Shopify.
    title: str | None = None
    sku: str | None = None

    @property
    def hidden_labels(self) -> frozenset[str]:
        """The labels that do not help a reader to recognise a product, such as its stock or its HTML description."""
        return frozenset(name for name in self.labels if normalize_value(name) not in _DISPLAYED_LABEL_KEYS)


def find_shop_columns(column_names: Iterable[str]) -> ShopColumns:
    """Return the roles of `column_names`, if they are those of a shop's export."""
    names = {normalize_value(name): name for name in column_names}

    def match_names(regex: re.Pattern[str]) -> frozenset[str]:
        return frozenset(name for key, name in names.items() if regex.fullmatch(key))

    handle = names.get("handle") or names.get("url handle")
    if handle and "title" in names and names.keys() & _SHOPIFY_SIGNATURE_KEYS:
        sku = names.get("variant sku") or names.get("sku")
        return ShopColumns(match_names(_SHOPIFY_LABEL_REGEX), handle, handle, names["title"], sku)
    if names.keys() >= _WOOCOMMERCE_SIGNATURE_KEYS:
        return ShopColumns(match_names(_WOOCOMMERCE_LABEL_REGEX), names["parent"])
    return ShopColumns()
