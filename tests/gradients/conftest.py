import pytest
from plain_oracle.batch import little_optimisation


@pytest.fixture(autouse=True)
def quick_compiler():
    with little_optimisation():
        yield
