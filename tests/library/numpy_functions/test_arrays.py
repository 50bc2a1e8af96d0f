"""NumPy's functions on arrays, with constant lengths and with run-time ones."""

import numpy as np
import pytest

rng = np.random.default_rng(12)
INPUTS = {
    "v": rng.normal(size=3),
    "w": rng.normal(size=3).astype("f4"),
    "x": rng.normal(size=7),
    "a": rng.normal(size=(3, 3)),
    "b": rng.normal(size=(2, 3)).astype("f4"),
    "t": rng.normal(size=(2, 3, 2)),
    "z": rng.normal(size=3) + 1j * rng.normal(size=3),
    "p": np.array([2, 0, 1], "i4"),
    "n": 3,
}
ANY_LENGTH = {
    "products": """
        np.dot(v, w); a.dot(v); np.dot(b, a); np.dot(2, w); np.dot(p, [1, 2, 3]); np.vdot(z, z + 1); np.vdot(a, a.T)
        np.inner(b, a); np.inner(z, z); np.outer(b, p); np.trace(a); b.trace(1); np.trace(t, 0, 1, 2); np.trace(a > 0)
        np.cross(v, w); np.cross(p, (1, 0, 0)); np.cross(b, z); np.cross(a, a.T, axis=0)
    """,
    "making": """
        np.eye(n); np.eye(n, 2, -1, dtype=i32); np.identity(n, f32); np.tri(n, 4, 1); np.tril(a); np.triu(b, n - 2)
        np.triu(p); np.diag(v); np.diag(p, -1); np.diag(w, n); np.diag(a, 1); np.linspace(v[0], 2, n)
        np.linspace(0, w[0], 4, endpoint=False, retstep=True); np.linspace(v, 1, 2); np.linspace(-5, n, 4, dtype=int)
        np.linspace(v[0], 2, 1, retstep=True)
    """,
    "norms": """
        np.linalg.norm(x); np.linalg.norm(p); np.linalg.norm(z); np.linalg.norm(b, axis=1, keepdims=True)
        np.linalg.norm(w, 1); np.linalg.norm(w, n); np.linalg.norm(z, np.inf); np.linalg.norm(v, -np.inf)
        np.linalg.norm(p, 0); np.linalg.norm(b, "fro"); np.linalg.norm(b, 1); np.linalg.norm(b, -np.inf)
        np.linalg.norm(t, np.inf, (2, 1), True); np.linalg.norm([v[0], 1]); np.linalg.matrix_norm(t)
        np.linalg.vector_norm(a, ord=1); np.linalg.norm(v[0])
    """,
}


def split(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


@pytest.mark.parametrize("static", [True, False], ids=["constant", "run_time"])
@pytest.mark.parametrize("family", ANY_LENGTH)
def test_any_length(agree, family, static):
    agree(split(ANY_LENGTH[family]), INPUTS, static=static)
