import os

import pytest

import kernelmacro as km
from kernelmacro.runtime.device.current import current_device


@pytest.fixture
def arch(request, cuda):
    """Runs the test on a GPU, and gives its architecture. The stand-in's two are an sm_90 and an sm_80."""
    with km.backend("cuda"):
        if (ordinal := getattr(request, "param", 0)) >= km.device_count():
            pytest.skip("there is no second GPU")
        with km.use_device(ordinal):
            yield current_device().target.arch


def pytest_generate_tests(metafunc):
    """A test runs on both GPUs, unless it is marked with the one that it tells most about."""
    if "arch" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("gpu")
        ordinals = mark.args if mark and not os.environ.get("KERNELMACRO_TEST_EXHAUSTIVE") else (0, 1)
        metafunc.parametrize("arch", ordinals, indirect=True, ids="gpu{}".format)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "gpu(ordinal): the one GPU on which the test runs, unless all cases are asked for"
    )
