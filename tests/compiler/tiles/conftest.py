import pytest
import standin


@pytest.fixture
def strict(cuda):
    """For kernels that are wrong on purpose."""
    if standin.has_gpu():
        pytest.skip("only the stand-in reports such mistakes, and a GPU might hang")
