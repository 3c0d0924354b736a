import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure((6.8, 5), layout="constrained").add_subplot()
