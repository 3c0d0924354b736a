"""The case study of Shi, Xu and Sun (2012), on 78 simulated phones of one brand with the style B3 C1 D2 M3.

People rate each level of each feature for valence and arousal. The phones are retained one by one, and the style is
tracked until it converges. A new design then goes through retrieve, reuse, revise and retain.
"""

import warnings

import emocell as ec

# Some rated levels do not occur in this brand's phones.
warnings.filterwarnings("ignore", ".* has no level", ec.InputWarning)

study = ec.datasets.simulate(share=1)

print("Each level's ratings make an emotional cell.")
cells = ec.fit_cells(study.feature_ratings, by="level", axes=["valence", "arousal"], ranges=(1, 9))
print(cells["B3"], end="\n\n")

# Density weights are higher for levels whose raters agree.
base = ec.CaseBase(study.catalog[:1], labels=["brand"], feature_ratings=study.feature_ratings, weights="density")
for phone in study.catalog[1:].to_dicts():
    base.retain(phone)

print(base.history(base.style()), end="\n\n")  # With no contrast group, the paper's rule applies.

base.refit()  # The similarity was fitted to the first phone only.
style = base.style()
print(style, end="\n\n")

partial_design = {"A": "A1", "B": "B3", "C": "C1", "D": "D4", "M": "M1"}
print(f"Retrieve the precedents of {partial_design}:", base.retrieve(partial_design, k=3), sep="\n", end="\n\n")
print("Reuse their levels' ratings:", base.reuse(partial_design), sep="\n", end="\n\n")

revisions = base.revise(partial_design, toward=style, target=0.99)
print("Revise it toward the style:", revisions, sep="\n", end="\n\n")

completed_design = base.reuse(revisions[0].design).completed
print(base.retain(completed_design | {"id": 79}, only=style))  # Requires at least the mean membership.
