"""`km.Tensor` as a field, a hint and a parameter, and arrays of vectors in array expressions."""

import pickle

import numpy as np
import pytest

import kernelmacro as km
from kernelmacro.model.layout import most_lanes

BODIES = """
import copy
import numpy as np
Mat3 = km.Tensor[f64, 3, 3]
IDENTITY = np.eye(3)
#[struct]
class Body:
    tag: i32
    v: km.Tensor[f64, 3]
    m: Mat3 = IDENTITY
    def turn(self):
        self.v = self.m @ self.v
        self.m[0] *= 2
        return self.speed()
    def speed(self):
        return copy.copy(self).v.sum() + self.m[0, 0]
#[struct]
class Pair:
    first: Body
    weight: f64
#[device]
def through_a_field(p):
    body = p.first
    body.v += 1
    body.v[0] *= 3
    return body.speed()
#[kernel(over=N)]
def step[N](a: MutArray[Body, N], pairs: MutArray[Pair, N], w: km.Tensor[f64, 3], given: Body, j: int,
            out: MutArray[f64, N, 8]):
    i = km.index()
    before = a[i]
    a[i].m[j, j - 1] = 5
    a[i].v += w
    row = a[i].m[j]
    row -= 1
    out[i, :3] = a[i].m @ before.v + given.m[j]
    out[i, 3] = a[i].turn()
    own = Body(1, w * 2)
    for k in range(j):
        own.m[k, 2] += before.m[j, 1]
        own.turn()
    out[i, 4:7] = own.v
    pairs[i].first = own
    out[i, 7] = through_a_field(pairs[i])
    a[i] = Body(7, a[i].m[:, 0], a[i].m.T)
#[kernel(over=N)]
def gather[N](a: Array[Body, N], total: MutArray[Body, 1], means: MutArray[f64, 3, 3]):
    total[0].v += a[km.index()].v
    total[0].tag += 1
    if km.index() == 0:
        means[:] = a.m.mean(axis=0) + a["v"][-1]
#[kernel(over=1)]
def drift(a: MutArray[Body]):
    a.v += a.m[:, 1] * a.tag[:, None]
    a.m[:, 0] = a.v
    a.tag = a.v[:, 0]
"""


@pytest.mark.parametrize("backend", ["sanitize", "python"], indirect=True)
def test_fields(load, backend):
    module, rng = load(BODIES), np.random.default_rng(0)
    body = module.Body
    assert body.dtype == np.dtype([("tag", "i4"), ("v", "f8", (3,)), ("m", "f8", (3, 3))], align=True)
    a, pairs, out = np.zeros(40, body.dtype), np.zeros(40, module.Pair.dtype), np.zeros((40, 8))
    a["v"], a["m"], w = rng.normal(size=(40, 3)), rng.normal(size=(40, 3, 3)), rng.normal(size=3)
    given, old = pickle.loads(pickle.dumps(body(0, w, rng.normal(size=(3, 3))))), a.copy()
    module.step(a, pairs, w, given, 2, out)
    for before, after, found in zip(old, a, out, strict=True):
        host, own = body(0, before["v"] + w, before["m"].copy()), body(1, w * 2)
        host.m[2, 1] = 5
        host.m[2] -= 1
        expected = [*(host.m @ before["v"] + given.m[2]), host.turn()]
        for k in range(2):
            own.m[k, 2] += before["m"][2, 1]
            own.turn()
        expected += [*own.v, module.through_a_field(module.Pair(own, 0))]
        np.testing.assert_allclose(found, expected, atol=1e-12)
        np.testing.assert_allclose([after["v"], *after["m"]], [host.m[:, 0], *host.m.T], atol=1e-12)
    np.testing.assert_allclose(pairs["first"]["v"][-1], own.v)
    total, means = np.zeros(1, body.dtype), np.zeros((3, 3))
    module.gather(a, total, means)
    np.testing.assert_allclose([total["v"][0], *means], [a["v"].sum(0), *a["m"].mean(0) + a["v"][-1]], atol=1e-12)
    assert total["tag"] == 40
    v = a["v"] + a["m"][:, 1] * 7
    module.drift(a)
    np.testing.assert_allclose([a["v"], a["m"][:, 0]], [v, v], atol=1e-12)
    np.testing.assert_array_equal(a["tag"], v[:, 0].astype("i4"))


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_generics_hints_and_parameters(load, backend):
    module = load("""
        import numpy as np
        #[struct]
        class Affine[T, D]:
            linear: km.Tensor[T, D, D]
            shift: km.Tensor[T, D]
        #[device]
        def apply[T, D](f: Affine[T, D], x: km.Tensor[T, D]) -> km.Tensor[f32, D]:
            return f.linear @ x + f.shift * D
        #[kernel(over=N)]
        def k[T, N, D](m: km.Tensor[T, D, D], x: Array[T], out: MutArray[km.Tensor[f64, D], N],
                       scale: km.Tensor[f64, 2] = np.array([2.0, 0.5])):
            i = km.index()
            third: km.Tensor[f32, 2] = (1 / 3, 0)
            out[i] = apply(Affine(m, m[0]), x[D * i : D * i + D]) * scale[0] + third[0]
    """)
    for dtype, d in (np.float64, 2), (np.int64, 3):
        m, x, out = np.arange(d * d, dtype=dtype).reshape(d, d), np.arange(4 * d, dtype=dtype), np.zeros((4, d))
        for kernel, given in (
            (module.k, m),
            (pickle.loads(pickle.dumps(module.k)), m.tolist()),
            (module.k, m.T.copy().T),
        ):
            out[:] = 0
            kernel(given, x, out)
            np.testing.assert_array_equal(out, (x.reshape(4, d) @ m.T + m[0] * d) * 2 + np.float64(np.float32(1 / 3)))
    assert module.Affine[km.f32, 2].dtype["linear"] == np.dtype(("f4", (2, 2)))
    with pytest.raises(ValueError, match="length 3"):
        module.k(m, x[:-1], out)
        km.synchronize()
    for wrong in m[0], m[:, :2], [[1, 2, 3], [1], [2]], km.zeros((3, 3), km.i64):
        with pytest.raises(km.ArgumentError, match="`m"):
            module.k(wrong, x, out)


@pytest.mark.parametrize("backend", ["cuda", "python"], indirect=True)
def test_arrays_of_vectors(load, backend):
    module = load("""
        import numpy as np
        Vec3 = km.Vector[f32, 3]
        #[struct]
        class Atom:
            mass: f64
            pos: Vec3
        #[kernel(over=1)]
        def k(points: MutArray[Vec3], a: MutArray[Atom], j: int, out: MutArray[f32, 6, 3]):
            out[0] = points.sum(axis=0) + np.abs(-a.pos).max(axis=0)
            out[1] = a.pos[j, 0], points[..., j][1], (points[np.array([j, 0])] * 2)[0, 1]
            out[2:5] = points.T @ a.pos
            a.pos[1, j] = 9
            a.pos += points * 2
            points[:] = points - out[0]
            points[0].y += a[1].pos.z
            out[5:] = points[:1]
    """)
    points, a = np.arange(12, dtype="f4").reshape(4, 3), np.zeros(4, module.Atom.dtype)
    a["pos"], out = points[::-1] - 5, np.zeros((6, 3), "f4")
    p, q = points.copy(), a["pos"].copy()
    module.k(points, a, 2, out)
    expected = [p.sum(0) + abs(q).max(0), [q[2, 0], p[1, 2], 2 * p[2, 1]], *(p.T @ q)]
    q[1, 2] = 9
    q += p * 2
    p -= expected[0]
    p[0, 1] += q[1, 2]
    np.testing.assert_array_equal([*out, *points, *a["pos"]], [*expected, p[0], *p, *q])
    assert most_lanes(module.Atom.dtype) == 6


@pytest.mark.parametrize("backend", ["cpu", "python"], indirect=True)
def test_threads_exchange_tensor_fields(load, backend):
    module = load("""
        #[struct]
        class Map:
            m: km.Tensor[i64, 2, 2]
        #[kernel(grid=1, block=40)]
        def k(x: Array[i64, 40, 2, 2], out: MutArray[Map, 40]):
            t = km.thread_idx.x
            out[t] = km.block_scan(Map(x[t]), f=lambda a, b: Map(a.m @ b.m % 1009))
    """)
    x, out = np.random.default_rng(0).integers(1009, size=(40, 2, 2)), np.zeros(40, module.Map.dtype)
    module.k(x, out)
    for t in range(1, 40):
        x[t] = x[t - 1] @ x[t] % 1009
    np.testing.assert_array_equal(out["m"], x)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_an_update_of_a_thread_s_own_field_is_not_atomic(load, backend):
    module = load("""
        #[struct]
        class Body:
            v: km.Tensor[f32, 3]
            age: f32
        #[deny(atomic_update)]
        #[kernel(over=N)]
        def k[N](a: MutArray[Body, N], j: int):
            i = km.index()
            a[i].v += 1
            a[i].v[j] *= 3
            a[i].age += a.v[i, j]
    """)
    a = np.zeros(5, module.Body.dtype)
    module.k(a, 1)
    assert a.view("f4").reshape(5, 4).tolist() == [[1, 3, 1, 3]] * 5
