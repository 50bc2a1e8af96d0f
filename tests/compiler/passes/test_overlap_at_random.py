"""Random updates. Where the compiler leaves them plain, running every thread in Python must show no common element."""

import itertools
import random
import re
import sys
import textwrap
from functools import partial
from types import SimpleNamespace

import kernelmacro as km
from kernelmacro.model.targets import CUDA
from kernelmacro.model.variants import FIRST, GENERAL

HEAD = "import kernelmacro as km\nfrom kernelmacro import MutArray, i32\n#[kernel({})]\n"
SIGNATURE = "def k[H, W](y: MutArray[i32], z: MutArray[i32, H, W], n: int):\n"
SHAPES = {
    "over=(H, W)": "i, j = km.index()",
    "grid=H, block=4": "i, j = km.block_idx.x, km.thread_idx.x",
}
INDICES = (
    "i", "j", "i * W + j", "j * H + i", "i * 4 + j", "i * 3 + j", "(i * 4 + j) // 2", "(i * 4 + j) % 2", "i // 2",
    "i % 2", "W - 1 - j", "i + j", "i * n + j", "0", "1", "k", "j + k * 4", "j + k * 3", "j * 2 + k", "n", "min(j, 2)",
)  # fmt: skip
CHANGES = ("{}", "{}", "{}", "{} + 1", "2 * ({})", "2 * ({}) + 1", "{} + W", "{} + n")
GUARDS = ("True", "True", "j == 0", "i == j", "j < W", "j < n", "i == n", "j == k", "j % 2 == 0", "j != 0", "j < 3")


def program(generator):
    def index():
        return generator.choice(CHANGES).format(generator.choice(INDICES))

    shape, two_axes, shared = generator.choice(list(SHAPES)), generator.random() < 0.5, (index(), index())
    lines = [SHAPES[shape]]
    for _ in range(generator.choice((1, 1, 2))):
        first, second = (each if generator.random() < 0.7 else index() for each in shared)
        target = f"z[{first}, {second}]" if two_axes else f"y[{first}]"
        lines += ["for k in range(2):", f"    if {generator.choice(GUARDS)}:", f"        {target} += 1"]
    return shape, "\n".join(lines)


class Owners:
    """An array that notes which thread touches each element. Out of bounds, that thread ends."""

    def __init__(self, *shape):
        self.shape, self.threads, self.running = shape, {}, None

    def __getitem__(self, index):
        if not all(
            0 <= at < size for at, size in zip(index if type(index) is tuple else [index], self.shape, strict=True)
        ):
            raise IndexError
        self.threads.setdefault(index, set()).add(self.running)
        return 0

    def __setitem__(self, index, value):
        pass


def has_common_element(shape, body):
    code = compile(body, "body", "exec")
    for height, width, n in itertools.product((1, 3, 6), (1, 2, 5, 9), (-1, 0, 1, 3)):
        y, z = Owners(1000), Owners(height, width)
        for i, j in itertools.product(range(height), range(width if "over" in shape else 4)):
            y.running = z.running = i, j
            at = SimpleNamespace(
                index=partial(tuple, (i, j)), block_idx=SimpleNamespace(x=i), thread_idx=SimpleNamespace(x=j)
            )
            try:
                exec(code, {"km": at, "y": y, "z": z, "H": height, "W": width, "n": n})
            except IndexError:
                continue
        if any(len(threads) > 1 for array in (y, z) for threads in array.threads.values()):
            return True
    return False


def test_a_plain_update_is_a_threads_own(seeds=range(60)):
    plain = 0
    for seed in seeds:
        shape, body = program(random.Random(seed))
        k = km.load_source(HEAD.format(shape) + SIGNATURE + textwrap.indent(body, "    "), "updates").k
        texts = (k._family.instance({}, k.options, variant, CUDA).source for variant in (FIRST, GENERAL))
        if any(re.search(r"= km::add\([yz]\[", text) for text in texts):
            plain += 1
            assert not has_common_element(shape, body), f"{shape}\n{body}"
    assert plain > len(seeds) / 5


if __name__ == "__main__":
    test_a_plain_update_is_a_threads_own(range(int(sys.argv[1])))
