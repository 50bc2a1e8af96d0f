"""A target says what a request may use, and what an instance needs."""

import pytest

from kernelmacro.abi import v1
from kernelmacro.model.targets import CPU, CUDA, Target
from kernelmacro.model.variants import FIRST

KERNEL = """
    #[kernel(grid=2, block=32{})]
    def k(y: MutArray[i32, 64]):
        y[km.global_id.x] = 1
"""
HOPPER = Target("cuda", 90, features=("clusters",))


def instance(k, target):
    return k._family.instance({}, k.options, FIRST, target)


def test_a_kernel_that_uses_no_feature_has_one_text_for_every_gpu(load):
    k = load(KERNEL.format("")).k
    assert instance(k, HOPPER) == instance(k, CUDA)
    assert instance(k, HOPPER).target == CUDA


def test_an_instance_names_the_features_that_it_needs(load):
    k = load(KERNEL.format(", cluster=2")).k
    assert instance(k, CUDA).target == HOPPER
    assert instance(k, CPU).target == CPU


@pytest.mark.parametrize(("spelled", "target"), [({}, CUDA), ({"min_arch": 90}, HOPPER)])
def test_a_module_that_names_only_the_back_end_still_loads(spelled, target):
    fields = {"tag": 1, "argument_format": "Q", "path": "k.kpy", "line": 1, **spelled}
    assert v1.Instance(entry_point="k", source="", target="cuda", **fields).target == target
