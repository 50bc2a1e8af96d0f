"""Which updates stay plain, which become atomic, and which races are refused. Nothing here is launched."""

import re

import pytest

import kernelmacro as km
from kernelmacro.model.targets import CUDA
from kernelmacro.model.variants import FIRST, GENERAL

POINTS, PLANE, BLOCKS, FREE = "over=N", "over=(H, W)", "grid=km.ceil_div(N, 64), block=64", ""
OPENINGS = {
    POINTS: "i = km.index()",
    PLANE: "i, j = km.index()",
    "over=1": "i = 0",
    "over=H * W": "i = km.index()",
}
MODULE = """
#[struct]
class P:
    n: i32
    m: i32
    def add(self, k):
        self.n += k
#[device]
def bump(a, k):
    a[k] += 1
#[device]
def row(a, k):
    return a[k]
#[kernel({})]
def k[N, H, W](
    x: Array[i32, N], y: MutArray[i32], z: MutArray[i32, H, W], p: MutArray[P], c: MutArray[c128], n: int
):
"""


def kernel(load, options, body):
    opening = OPENINGS.get(options, "t, b, i = km.thread_idx.x, km.block_idx.x, km.global_id.x")
    return load(MODULE.format(options) + "".join(f"    {line}\n" for line in [opening, *body.splitlines()])).k


def atomic_in_each_variant(k):
    texts = (k._family.instance({}, k._description.options, variant, CUDA).source for variant in (FIRST, GENERAL))
    return [bool(re.search(r"km::(try_)?update\b", text)) for text in texts]


SHARED = "s = km.shared(i32, 256)\ns[t] = 0\nkm.sync_threads()\n"
APART = [
    (POINTS, "y[i] += x[i]\ny[i] *= 2"),
    (POINTS, "y[2 * i + 1] += 1\ny[2 * i] -= 1"),
    (POINTS, "y[N - 1 - i] += 1"),
    (POINTS, "y[i + n] += 1"),
    (POINTS, "for j in range(3):\n    y[3 * i + j] += 1"),
    (PLANE, "y[i * W + j] += 1"),
    (POINTS, "y[1::2][i] += 1"),
    (POINTS, "for j in range(W):\n    z[i, j] += 1\nz[i, 0] += 1\nz[i, -1] += 1"),
    (POINTS, "for j in range(H):\n    z[j, i] += 1"),
    (POINTS, "z[0, i] += 1\nz[1, i] += 1"),
    (POINTS, "z[i, x[i]] += 1"),
    (POINTS, "r = row(z, i)\nfor j in range(W):\n    bump(r, j)"),
    (POINTS, "if i == 0:\n    y[0] += 1"),
    (POINTS, "if i != N - 1:\n    return\ny[x[0]] = max(y[x[0]], 1)"),
    (POINTS, "p[i].add(2)\nc[i] *= 2j"),
    (POINTS, "y[0] = 1"),
    (POINTS, "if y[0]:\n    return\nif x[i]:\n    y[0] = 1"),
    (POINTS, "if i % 2 == 0 and i + 1 < len(y):\n    y[i] = y[i + 1]"),
    (POINTS, "y[i], y[len(y) - 1 - i] = y[len(y) - 1 - i], y[i]"),
    (POINTS, "own = km.local(i32, 4)\nown[:] = 0\nown[x[i]] += 1\ny[i] = own[0]"),
    (PLANE, "z[i, j] += 1"),
    (PLANE, "z.T[j, i] += 1"),
    (PLANE, "z[i + 1, j + 1] += 1"),
    (PLANE, "if j == 0:\n    y[i] += 1"),
    (PLANE, "if i == j:\n    y[i] += 1"),
    ("over=H * W", "z[i // W, i % W] += 1"),
    ("over=1", "for v in x:\n    y[v] += 1\n    c[0] *= 2j"),
    (BLOCKS, "y[i] += 1\ny[b * 64 + t] += 1"),
    (BLOCKS, "if t == 0:\n    y[b] += 1"),
    (BLOCKS, "if km.lane_id() == 0:\n    y[i // 32] += 1"),
    (BLOCKS, "for j in range(t, W, 64):\n    z[b, j] += 1"),
    (BLOCKS, "while i < N:\n    y[i] += 1\n    i += km.global_size.x"),
    (
        BLOCKS,
        SHARED
        + "gap = 32\nwhile gap:\n    if t < gap:\n        s[t] += s[t + gap]\n    km.sync_threads()\n    gap //= 2",
    ),
    (BLOCKS, "for turn in range(64):\n    if t == turn:\n        c[b] *= 2j\n    km.sync_threads()"),
    (FREE, "y[b * km.block_dim.x + t] += 1"),
    (FREE, "if i == 0:\n    y[0] += 1"),
    (FREE, "for j in range(i, N, km.global_size.x):\n    y[j] += 1"),
    (FREE, "j = km.global_id.y\nif j < H and i < W:\n    z[j, i] += 1"),
]
SHARING = [
    (POINTS, "y[0] += x[i]"),
    (POINTS, "y[x[i]] = 1 + y[x[i]]"),
    (POINTS, "y[x[i]] = max(y[x[i]], i)"),
    (POINTS, "y[i // 2] += 1"),
    (POINTS, "y[i * n] += 1"),
    (POINTS, "y[u8(i)] += 1"),
    (POINTS, "y[i] += 1\ny[i + 1] += 1"),
    (POINTS, "y[i] += 1\nkm.atomic_add(y, 0, 1)"),
    (POINTS, "for j in range(3):\n    y[2 * i + j] += 1"),
    (POINTS, "for j in range(n):\n    y[i * W + j] += 1"),
    (POINTS, "if i < 2:\n    y[0] += 1"),
    (POINTS, "if i == 0:\n    y[0] += 1\nif i == 1:\n    y[0] += 1"),
    (POINTS, "y[i:][x[i]] += 1"),
    (POINTS, "bump(y, i)\nbump(y, i + 1)"),
    (POINTS, "r = z[i] if x[i] else z[0]\nr[0] += 1"),
    (POINTS, "p[0].add(2)"),
    (POINTS, "c[0] -= 2j"),
    (PLANE, "y[i] += 1"),
    (PLANE, "y[i + j] += 1"),
    (PLANE, "y[i * H + j] += 1"),
    (BLOCKS, "y[t] += 1"),
    (BLOCKS, "y[b] += 1"),
    (BLOCKS, "y[b * 32 + t] += 1"),
    (BLOCKS, "for j in range(i, N, 64):\n    y[j] += 1"),
    (BLOCKS, SHARED + "s[x[i]] += 1"),
    (BLOCKS, SHARED + "s[t % 4] += 1"),
    (BLOCKS, SHARED + "j = 0\nwhile j < 9:\n    if x[j] > i:\n        break\n    j += 1\ns[j] += 1"),
    ("grid=(4, 2), block=64", "y[i] += 1"),
    (FREE, "y[0] += 1"),
]


@pytest.mark.parametrize(("options", "body"), APART)
def test_an_update_of_a_threads_own_element_is_plain(load, options, body):
    assert atomic_in_each_variant(kernel(load, options, body)) == [False, False]


@pytest.mark.parametrize(("options", "body"), SHARING)
def test_any_other_update_is_atomic(load, options, body):
    assert atomic_in_each_variant(kernel(load, options, body)) == [True, True]


@pytest.mark.parametrize("extents", ["A, B, C", "A, B, C, D", "A, 3, C", "A, B, B - A + 1"])
def test_more_axes(load, extents):
    names = ", ".join(sorted(set(re.findall("[A-D]", extents))))
    k = load(f"#[kernel(over=({extents}))]\ndef k[{names}](y: MutArray[f32, {extents}]):\n    y[km.index()] += 1").k
    assert atomic_in_each_variant(k) == [False, False]


def test_options_that_change_it(load):
    assert not any(atomic_in_each_variant(kernel(load, POINTS, "y[0] += 1").with_options(unchecked=True)))
    assert all(atomic_in_each_variant(kernel(load, POINTS, "y[i] += 1\nz[0, i] += 1").with_options(may_alias=True)))
    # Only the general variant may be launched with more blocks than `grid=` declares.
    assert atomic_in_each_variant(kernel(load, "grid=1, block=64", "y[t] += 1")) == [False, True]


@pytest.mark.parametrize(
    ("options", "body", "remedy"),
    [
        (POINTS, "y[0] = max(y[0], x[i])", r"km.atomic_max\(y"),
        (POINTS, "y[i % 2] = min(x[i], y[i % 2])", r"km.atomic_min\(y"),
        (POINTS, "if x[i] > y[0]:\n    y[0] = x[i]", "atomic_max"),
        (POINTS, "slot = y[0]\ny[0] = slot + 1", "atomic_add"),
        (POINTS, "y[0] = 2 * y[0] + 1", "atomic_cas"),
        (POINTS, "if i == 0:\n    y[0] = 0\ny[0] += x[i]", "split the kernel"),
        (POINTS, "y[0] += x[i]\nz[0, i] = y[0]", "split the kernel"),
        (POINTS, "if i:\n    y[i] += y[i - 1]", "second array"),
        (POINTS, "c[x[i]] *= 2j", "no atomic can update a `c128`"),
        (PLANE, "if 0 < i < H - 1:\n    z[i, j] = z[i - 1, j] + z[i + 1, j]", "second array"),
        (BLOCKS, "v = km.block_max(t)\nif t == 0:\n    y[0] = max(y[0], v)", "atomic_max"),
        (BLOCKS, SHARED + "s[0] += t", "atomic_add"),
        (BLOCKS, "s = km.shared(i32, 64)\ns[t] = t\ny[i] = s[63 - t]", "km.sync_threads"),
        (FREE, "if i < N:\n    y[0] = max(y[0], x[i])", "atomic_max"),
    ],
)
def test_a_race_is_refused(load, options, body, remedy):
    with pytest.raises(km.CompileError, match=f"(?s)race.*{remedy}"):
        kernel(load, options, body)


def test_a_lint_shows_the_atomic_updates(load):
    with pytest.warns(km.LintWarning, match="atomic_update") as caught:
        load(
            "#[kernel(over=N)]\n#[warn(atomic_update)]\ndef k[N](y: MutArray[i32, N], z: MutArray[i32]):\n"
            "    y[km.index()] += 1\n    z[0] += 1\n"
        )
    assert [warning.lineno for warning in caught] == [6]
