import pytest

import emocell as ec


@pytest.fixture(scope="package")
def study():
    return ec.datasets.simulate()


@pytest.fixture(scope="package")
def rated_base(study):
    return ec.CaseBase(study.catalog, study.ratings, labels="brand")
