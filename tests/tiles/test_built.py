"""A built package of tile kernels runs with no compiler, on arrays of any layout."""

from kernelmacro import cli

USE = """
import numpy as np, kernelmacro as km
from built import products
a, b = np.arange(600, dtype="f4").reshape(20, 30) % 7, np.arange(900, dtype="f4").reshape(30, 30) % 5
for right in (b, b.T):
    products.matmul(a, right, c := np.zeros_like(a))
    assert (c == a @ right).all()
"""


def test_a_built_tile_kernel(write, python, tmp_path):
    write("src/built/__init__.py", "")
    write(
        "src/built/products.kpy",
        """
        #[kernel(over=M, tile=16)]
        def matmul[M, K](a: Array[f32, M, K], b: Array[f32, K, 30], c: MutArray[f32, M, 30]):
            c[km.index()] = a[km.index()] @ b
        """,
    )
    assert not cli.main(["build", str(tmp_path / "src/built"), "-o", str(tmp_path / "out"), "--cpu", "-j", "1"])
    assert "matmul" in (tmp_path / "out/built/products.pyi").read_text()
    variables = {"CXX": "no-such-compiler", "KERNELMACRO_CACHE_DIR": str(tmp_path / "cache")}
    python("-c", USE, PYTHONPATH=str(tmp_path / "out"), KERNELMACRO_BACKEND="cpu", **variables)
