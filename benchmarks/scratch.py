"""The memory that the GPU's algorithms allocate beside their result. It is the same when `cpu` runs their kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np

import kernelmacro as km
from benchmarks.harness import OURS, Row
from kernelmacro.library.algorithms import calls
from kernelmacro.runtime.device.queues import Queue

LENGTH = 1 << 20
TARGETS = {"sum": 0.01, "argmax": 0.01, "cumsum": 0.01, "sort": 1.1, "argsort": None}


def scratch_bytes(algorithm: Callable[[], km.DeviceArray]) -> tuple[int, km.DeviceArray]:
    """All that the call allocates but its result, and that result."""
    with mock.patch.object(Queue, "allocate", autospec=True, side_effect=Queue.allocate) as allocate:
        result = algorithm()
    return sum(call.args[1] for call in allocate.call_args_list) - result.nbytes, result


def algorithms() -> Iterator[Row]:
    x = np.random.default_rng(0).integers(0, 16, LENGTH).astype(np.float32)
    with km.backend("cpu"), mock.patch.object(calls, "takes_gpu_forms", lambda device: True):
        ours = km.to_device(x)
        for name, target in TARGETS.items():
            used, result = scratch_bytes(partial(getattr(km.algorithms, name), ours))
            expected = np.argsort(x, stable=True) if name == "argsort" else getattr(np, name)(x)
            np.testing.assert_array_equal(result.numpy(), expected)
            samples = {OURS: [float(used)], "its input": [float(x.nbytes)]}
            targets = {} if target is None else {"its input": target}
            yield Row(f"scratch memory of `{name}`, 2^20 `f32`s", "bytes", samples, targets, in_chart=False)


BENCHMARKS = [algorithms]
