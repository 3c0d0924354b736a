import numpy as np
import pandas as pd

from emocell import EmotionalCell
from emocell.estimators import CellClassifier


def test_each_class_cell_is_fitted_to_its_samples():
    rng = np.random.default_rng(0)
    y = np.repeat(["divisive", "divisive", "plain"], 150)
    X = pd.DataFrame(rng.normal(np.repeat([[-3, 0], [3, 0], [0, 0]], 150, axis=0), 0.5), columns=["valence", "arousal"])
    model = CellClassifier().fit(X, y)
    assert {label: cell.kind for label, cell in model.cells_.items()} == {"divisive": "flat", "plain": "disc"}
    np.testing.assert_allclose(model.membership(X)[:, 1], EmotionalCell.fit(X[y == "plain"]).membership(X))
    np.testing.assert_allclose(model.class_prior_, [2 / 3, 1 / 3])
    assert model.score(X, y) > 0.98
