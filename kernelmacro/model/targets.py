"""The machines that a kernel is compiled for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from kernelmacro.model.records import NamedTuple

WARP_SIZE = 32  # the host back ends imitate a GPU's warps
# What only some GPUs have, with the least architecture that has it.
FEATURES = {
    **dict.fromkeys(("ldmatrix", "mma"), 75),
    **dict.fromkeys(("cp_async", "mma_sm80"), 80),
    "mma_sm89": 89,
    **dict.fromkeys(("clusters", "mbarrier", "mma_sm90", "setmaxnreg", "stmatrix", "tensor_copy", "wgmma"), 90),
}
# What no later architecture has. Such code is compiled for `sm_90a` or its like.
_EXCLUSIVE = frozenset(["setmaxnreg", "wgmma"])
_SHARED_KILOBYTES = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, **dict.fromkeys((0, 90, 100, 101, 103, 110), 227)}


class Target(NamedTuple):
    """In a request, the machine to compile for. In an instance, the least machine that can run the text.

    A text that uses no feature has the architecture 0, and serves every GPU.
    """

    backend: Literal["cuda", "cpu", "sanitize"]
    arch: int = 0  # 90 for sm_90
    warp_size: int = WARP_SIZE
    features: tuple[str, ...] = ()  # keys of FEATURES

    @property
    def on_gpu(self) -> bool:
        return self.backend == "cuda"

    @property
    def traces(self) -> bool:
        """Whether every access and barrier is reported to the race detector."""
        return self.backend == "sanitize"

    @property
    def is_exclusive(self) -> bool:
        """Whether the text runs on its own architecture alone."""
        return not _EXCLUSIVE.isdisjoint(self.features)

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that a block can have. With no architecture, it is the most on any GPU."""
        return _SHARED_KILOBYTES.get(self.arch, 99) << 10

    def has(self, feature: str) -> bool:
        """Whether code for this request's machine may use the feature."""
        return self.arch == FEATURES[feature] if feature in _EXCLUSIVE else self.arch >= FEATURES[feature]

    def using(self, features: Iterable[str]) -> Target:
        """The least target of this back end that has the features."""
        used = tuple(sorted(set(features))) if self.on_gpu else ()
        return self._replace(arch=max((FEATURES[name] for name in used), default=0), features=used)


CUDA, CPU, SANITIZE = Target("cuda"), Target("cpu"), Target("sanitize")
