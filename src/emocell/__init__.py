"""Find a product style by fuzzy case-based reasoning over emotional cells.

Names load on first use, so `import emocell` loads neither Numba nor Polars.
"""

from emocell.errors import InputError, InputWarning
lazy from emocell import dask as dask
lazy from emocell import datasets, estimators, kernels, plot
lazy from emocell.casebase import CaseBase
lazy from emocell.cells.cell import EmotionalCell
lazy from emocell.cells.concept import Concept
lazy from emocell.cells.lexicon import Lexicon, fit_cells
lazy from emocell.cycle.cross_validation import Validation
lazy from emocell.cycle.retrieve import Matches
lazy from emocell.cycle.reuse import Estimate
lazy from emocell.cycle.revise import Revision
lazy from emocell.data.filters import between, exclude
lazy from emocell.effects.effects import Effects
lazy from emocell.emotion.factors import factors
lazy from emocell.emotion.panel import Panel
lazy from emocell.io.catalog import read_catalog
lazy from emocell.io.survey.linguistic_scale import LinguisticScale
lazy from emocell.io.survey.reader import read_survey
lazy from emocell.reporting.report import report
lazy from emocell.style.combinations import Combination
lazy from emocell.style.members import Members
lazy from emocell.style.style import Style
lazy from emocell.style.style_set import StyleSet

# Without `dask`, which needs its extra: `help` and `import *` load every name here.
__all__ = [
    "CaseBase",
    "Combination",
    "Concept",
    "Effects",
    "EmotionalCell",
    "Estimate",
    "InputError",
    "InputWarning",
    "Lexicon",
    "LinguisticScale",
    "Matches",
    "Members",
    "Panel",
    "Revision",
    "Style",
    "StyleSet",
    "Validation",
    "between",
    "datasets",
    "estimators",
    "exclude",
    "factors",
    "fit_cells",
    "kernels",
    "plot",
    "read_catalog",
    "read_survey",
    "report",
]


def __dir__() -> list[str]:
    return __all__
