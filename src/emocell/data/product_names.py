"""The join of a survey to a Shopify export, whose products it may name by handle, title or SKU instead of by id."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from emocell.data.ids import find_rows, require_rows
from emocell.errors import InputError, format_list, warn_input
from emocell.io.shop_columns import find_shop_columns


def list_name_columns(column_names: list[str], id_columns: tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns that `ProductNames` reads, or none if it does not apply to a catalog of `column_names`."""
    shop = find_shop_columns(column_names)
    if shop.handle is None or len(id_columns) > 1:
        return ()
    return tuple(dict.fromkeys(filter(None, [*id_columns, shop.handle, shop.title, shop.sku, *shop.labels])))


@dataclass(frozen=True, eq=False)
class ProductNames:
    """The names by which a survey may refer to the rows of a catalog.

    Attributes
    ----------
    ids : polars.DataFrame
        The catalog's id column.
    table : polars.DataFrame
        For each `name` and each product that has it, the `row` of its first variant, and its `variant_count`.
    """

    ids: pl.DataFrame
    table: pl.DataFrame

    @classmethod
    def from_catalog(cls, frame: pl.DataFrame, id_columns: tuple[str, ...], has_serial_ids: bool) -> Self | None:
        """Collect the names in `frame`, or return None if it is not a Shopify export with one id column."""
        shop = find_shop_columns(frame.columns)
        if shop.handle is None or len(id_columns) > 1:
            return None
        name_columns = dict.fromkeys([*(() if has_serial_ids else id_columns), shop.handle, shop.title, shop.sku])
        handles = frame[shop.handle].cast(pl.String)
        table = (
            pl.concat(
                pl.DataFrame({"name": frame[name].cast(pl.String), "handle": handles}).with_row_index("row")
                for name in filter(None, name_columns)
            )
            .drop_nulls("name")
            .group_by("name", "handle", maintain_order=True)
            .agg(pl.col("row").first(), variant_count=pl.col("row").n_unique())
        )
        return cls(frame[list(id_columns)], table)

    @property
    def names(self) -> pl.Series:
        """The distinct names, as the `catalog_ids` of `load_survey`."""
        return self.table["name"].unique(maintain_order=True).alias(self.ids.columns[0])

    def replace_names(self, survey: pl.DataFrame) -> pl.DataFrame | None:
        """Return the typed `survey` with ids in place of its names, or None if it uses no name other than an id."""
        rated_names = survey[["id"]]
        names = self.names.to_frame()
        if not ((find_rows(self.ids, rated_names) < 0) & (find_rows(names, rated_names) >= 0)).any():
            return None
        table = self.table.with_columns(is_shared=pl.col("name").is_duplicated())
        matches = table.unique("name", keep="first", maintain_order=True)[
            require_rows(names, rated_names, "The ratings")
        ]
        if shared_names := matches.filter("is_shared")["name"].unique(maintain_order=True).to_list():
            raise InputError(
                f"The ratings: several products are named {format_list(shared_names)}. Name them by their handles."
            )
        if parent_names := matches.filter(pl.col("variant_count") > 1)["name"].unique(maintain_order=True).to_list():
            warn_input(
                f"The ratings of {format_list(parent_names, 3)} are joined to each product's first variant. "
                "To rate another variant, name it by its SKU."
            )
        return survey.with_columns(id=self.ids.to_series().gather(matches["row"]))
