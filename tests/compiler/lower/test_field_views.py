"""`a["mass"]` and `a.mass` are arrays, as in NumPy."""

import numpy as np
import pytest

import kernelmacro as km

STRUCTS = """
#[struct]
class Cell:
    flag: u8
    x: f32
    y: f32
    memory: float
    size: i32
    v: km.Vector[f32, 3]

#[struct]
class Site:
    cell: Cell
    pair: tuple[i16, c64]
"""


@pytest.mark.parametrize("backend", ["cpu", "cuda", "sanitize", "python"], indirect=True)
def test_a_field_view_is_an_ordinary_array(backend, load):
    text = """
TABLE = np.array([(0, 1, 2, 3, 4, (5, 6, 7))] * 2, Cell.dtype)

#[device]
def total(values: Array[f64]):
    return sum(values)

#[device]
def clear_and_read(cell, cells):
    cells["size"] = 7
    return cell.size

#[kernel(over=1)]
def k(sites: MutArray[Site, 2, 4], out: MutArray[f64, 6]):
    row = sites.cell[1]
    out[0] = total(row.memory[1:])
    row.x[:] = row["y"][::-1]
    row.y[1:] = row.y[:-1]
    sites["cell"].v.z.T[2, 0] += 0.5
    sites.pair["f1"][0] = 1j
    row.v[3] = km.Vector(1, 2, 3)
    out[1] = km.load_vector(row.y, 1, 2).y
    out[2] = clear_and_read(row[0], row)
    out[3] = TABLE["y"][row.flag[0]] + TABLE.v[1].z
    out[4], out[5] = len(row.x), sites.cell.x.itemsize
"""
    module = load(STRUCTS + text)
    sites, out = np.zeros((2, 4), module.Site.dtype), np.zeros(6)
    sites["cell"]["y"] = sites["cell"]["memory"] = np.arange(8).reshape(2, 4)
    expected = sites.copy()
    row = expected["cell"][1]
    row["x"], row["size"], row["v"][3] = row["y"][::-1], 7, (1, 2, 3)
    row["y"][1:] = row["y"][:-1].copy()
    expected["cell"]["v"][0, 2, 2], expected["pair"]["f1"][0] = 0.5, 1j
    module.k(sites, out)
    assert (sites == expected).all()
    assert out.tolist() == [18, 5, 7, 9, 4, 4]


def test_no_update_through_a_field_view_is_lost(backend, load):
    module = load(STRUCTS + '#[kernel(over=300)]\ndef k(a: MutArray[Cell]):\n    a["size"][km.index() % 2] += 1')
    cells = np.zeros(2, module.Cell.dtype)
    module.k(cells)
    assert cells["size"].tolist() == [150, 150]
    with pytest.raises(IndexError, match="out of bounds"):
        module.k(cells[:1])
        km.synchronize()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.flags[0]", "has no attribute `flags`"),
        ('a["flog"][0]', "has no field `flog`(.|\n)*`flag`"),
        ('a.x["x"]', "`f32` has no field `x`"),
        ("a.x[0] = 1", "`a.x` is read-only"),
        ("(a.x if n else a.y)[0]", "the field `a.y`"),
    ],
)
def test_mistakes(load, line, message):
    with pytest.raises(km.CompileError, match=message):
        load(f"{STRUCTS}#[kernel(over=1)]\ndef k(a: Array[Cell], n: int):\n    {line}")
