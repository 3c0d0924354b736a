"""Find a style from embeddings. emocell loads no model: compute the vectors with any, and pass them as a column.

Here the "model" is a kernel PCA of scikit-learn's images of handwritten digits, and the style is "looks like these 3s".
"""

import polars as pl
from sklearn.datasets import load_digits
from sklearn.decomposition import KernelPCA

import emocell as ec

digits = load_digits()
embeddings = KernelPCA(48, kernel="rbf", gamma=3e-4, random_state=0).fit_transform(digits.data)

catalog = pl.DataFrame({"id": range(len(embeddings)), "digit": digits.target, "picture": embeddings})
base = ec.CaseBase(catalog, labels=["digit"])

examples = catalog.filter(digit=3)["id"].head(30).to_list()
neighbors = base.retrieve({"picture": embeddings[examples[0]]}, k=5)
print(neighbors)

style = base.style(examples=examples)
others = base.members(style).to_polars().filter(~pl.col("id").is_in(examples))
print(others.select("id", "digit", "membership").head(10))
