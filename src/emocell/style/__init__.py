"""Styles: their critical features, and the membership of any product in them.

`extraction.extract_style` runs these modules in order:

- `selection` converts the arguments of `CaseBase.style` to a degree, a stratum and a group for each case.
- `evidence` measures how dependent those cases are, and finds the features that only restate the filter.
- `contingency` counts the levels of each feature by stratum, and derives the candidate levels.
- `significance` and `critical_features` test the candidates, and `ranges` refines the critical ranges.
- `membership`, `training` and `logistic` model the degree as an additive function of the features.
- If `interactions` finds a pattern in its residuals, `boosting` adds `rules`.
- `combinations` and `combination_search` name and test conjunctions of levels, on request.

`set_extraction` runs the same steps for every value of a column at once, and `trends` follows a style over time.

`members` ranks the cases of a base, with their `reasons`. `stability` bootstraps the critical features, and `discovery`
derives styles from the mixture model in `latent_classes`.
"""
