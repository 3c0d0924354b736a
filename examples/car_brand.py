"""A brand's style in a real catalog: what set a Volkswagen apart from 1970 to 1982, and which other cars shared it.

The 392 cars were compiled by David Donoho and Ernesto Ramos for the 1983 ASA Data Exposition (CC0). Bokeh ships them:
pip install bokeh-sampledata
"""

import polars as pl
from bokeh_sampledata.autompg import autompg_clean

import emocell as ec

column_names = {"mfr": "brand", "yr": "year", "cyl": "cylinders", "displ": "cubic inches", "accel": "seconds to 60"}
base = ec.CaseBase(autompg_clean.rename(columns=column_names), labels=["brand", "year", "origin"])
print(base, end="\n\n")

# Car sizes fell over this period, so the comparison is stratified by year.
style = base.style(where={"brand": "volkswagen"}, within="year")
print(style, end="\n\n")

print("Other makers' cars that are most in the style:")
others = base.members(style).to_polars().filter(pl.col("brand") != "volkswagen")
for car in others.head(5).iter_rows(named=True):
    print("{membership:.2f}  19{year} {name} ({reasons})".format(**car))
