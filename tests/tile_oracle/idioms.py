"""Programs that the generator does not draw: the forms that the manual gives for Triton's idioms."""

import re
import textwrap

from tile_oracle.program import PLACES, Parameter, Program

_PARAMETERS = (
    Parameter("x", "f32", ("M", "N"), "data", "contiguous"),
    Parameter("wide", "f32", ("M", "N + 2"), "data", "contiguous"),
    Parameter("heads", "bf16", ("M", "32"), "data", "contiguous"),
    Parameter("weights", "bf16", (PLACES, "32", "N"), "data", "contiguous"),
    Parameter("stack", "bf16", ("M", "16", "32"), "data", "contiguous"),
    Parameter("table", "f32", (PLACES, "N"), "data", "contiguous"),
    Parameter("places", "i32", ("M",), "places", "contiguous"),
    Parameter("y", "f32", ("M", "N"), "output", "contiguous"),
    Parameter("near", "f32", ("M", "N"), "rounded", "contiguous"),
    Parameter("turned", "f32", ("M", "32"), "output", "contiguous"),
    Parameter("blocks", "f32", ("M", "16", "16"), "output", "contiguous"),
    Parameter("bins", "i32", (PLACES,), "output", "contiguous"),
    Parameter("merged", "f32", (PLACES, "N"), "output", "contiguous"),
)
# `i` and `j` are both tiles, unless the body has no `j`.
BODIES = {
    "masked gather": "ok = places[i] > 1\ny[i, j] = np.where(ok[:, None], table[np.where(ok, places[i], 0), j], 0)",
    "masked store": "np.copyto(y[i, j], x[i, j], where=x[i, j] > 0)",
    "store by a mask": "y[i, j][x[i, j] > 0] = 7",
    "halo": "y[i, j] = sum(wide[i, j.start + d : j.stop + d] for d in range(3))",
    "halo in a loop": """
        t = np.zeros_like(y[i, j])
        for d in range(n % 3):
            t += wide[i, j.start + d : j.stop + d]
        y[i, j] = t
    """,
    "padding": "at = np.arange(j.start, j.stop) - 1\ny[i, j] = np.where(at >= 0, x[i, np.maximum(at, 0)], 0)",
    "triangle": "y[i, j] = np.tril(x[i, j], i.start - j.start)",
    "atomic max": "np.maximum.at(merged, (places[i], j), x[i, j])",
    "histogram": "np.add.at(bins, places[i], 1)",
    "scan": "y[i, j] = np.maximum.accumulate(x[i, j], axis=1) + x[i, j].cumsum(axis=0)",
    "carried scan": """
        t = np.zeros(len(x[i]), f32)
        for k in km.tiles(N, 16):
            s = x[i, k].cumsum(axis=1) + t[:, None]
            y[i, k] = s
            t = s[:, -1]
    """,
    "whole scan": "y[i] = x[i].cumsum(axis=1)",
    "recurrence": "t = np.zeros(len(x[i]), f32)\nfor k in range(N):\n    t = -t + x[i, k]\n    y[i, k] = t",
    "sort": "turned[i] = np.sort(heads[i].astype(f32), axis=1)",
    "gather in a tile": """
        t = heads[i].astype(f32)
        turned[i] = np.take_along_axis(t, t.argmax(axis=1)[:, None], axis=1) - t
    """,
    "halves": "t = heads[i].astype(f32)\nturned[i] = np.concatenate((-t[:, 16:], t[:, :16]), axis=1)",
    "pairs": "t = heads[i].astype(f32)\nturned[i, 0::2], turned[i, 1::2] = -t[:, 1::2], t[:, 0::2]",
    "interleave": "t = heads[i].astype(f32)\nturned[i] = np.stack((t[:, :16], t[:, 16:]), axis=-1).reshape(-1, 32)",
    "groups": """
        t = heads[i].astype(f32).reshape(-1, 4, 8)
        turned[i] = (t - t.max(axis=2, keepdims=True)).reshape(-1, 32)
    """,
    "repeat": "turned[i] = np.repeat(heads[i, :4], 8, axis=1) * heads[i]",
    "expert": "y[i, j] = heads[i] @ weights[places[i.start], :, j]",
    "gathered rows": "y[i, j] = heads[places[i] % M] @ weights[0, :, j]",
    "scattered product": "np.add.at(merged, (places[i], j), heads[i] @ weights[1, :, j])",
    "stack of products": "blocks[i] = stack[i] @ stack[i].transpose(0, 2, 1)",
    "einsum": "y[i, j] = np.einsum('md,dn->mn', heads[i].astype(f32), weights[2, :, j].astype(f32))",
    "bits": "y[i, j] = (km.bitcast(x[i, j], i32) >> 23).astype(f32)",
    "random": """
        at = np.arange(i.start, i.stop)[:, None] * N + np.arange(j.start, j.stop)
        y[i, j] = km.random.at(7, at)
    """,
    "functions": """
        near[i, j] = scipy.special.expit(x[i, j]) + scipy.special.erf(x[i, j]) ** 2 + 1 / np.sqrt(x[i, j] + 4)
    """,
    "variance": "near[i] = x[i].var(axis=1, keepdims=True) + np.linalg.norm(x[i], axis=1)[:, None]",
    "bounds from data": """
        t = np.zeros(len(x[i]), f32)
        for k in km.tiles(min(places[i.start], N), N, 16):
            t += x[i, k].sum(axis=1)
        y[i] = t[:, None]
    """,
    "backwards": """
        t = np.zeros((len(x[i]), 1), f32)
        for k in reversed(km.tiles(N, 16)):
            t += x[i, k].max(axis=1, keepdims=True)
            y[i, k] = t
    """,
    "a truth's type": "y[i, j] = (x[i, j] > 2).any().astype(f32)",
}


def idiom(name):
    body = textwrap.dedent(BODIES[name]).strip()
    words = {"x", *re.findall(r"\w+", body)}
    over = {"M": 16, "N": 24} if "j" in words else {"M": 16}
    head = "i, j = km.index()" if "j" in words else "i = km.index()"
    parameters = tuple(each for each in _PARAMETERS if each.name in words)
    runs = {"M": 37, "N": 51, PLACES: 5}, {"M": 1, "N": 33, PLACES: 5}
    return Program(list(BODIES).index(name), over, (), parameters, (head, *body.splitlines()), runs)
