"""The gradient twins in Warp. A loop of run-time length lies in a function, or Warp's gradient would be wrong."""

import numpy as np
import warp as wp

wp.config.quiet = True
Row, Rows = wp.array(dtype=float), wp.array2d(dtype=float)


@wp.kernel
def swiglu(gate: Row, up: Row, y: Row):
    i = wp.tid()
    y[i] = gate[i] / (1.0 + wp.exp(-gate[i])) * up[i]


@wp.func
def squares(x: Rows, r: int):
    total = float(0.0)  # noqa: UP018
    for c in range(x.shape[1]):
        total += x[r, c] * x[r, c]
    return total


@wp.kernel
def rms_norm_of_rows(x: Rows, weight: Row, y: Rows):
    r = wp.tid()
    length = wp.sqrt(squares(x, r) / float(x.shape[1]) + 1e-6)
    for c in range(x.shape[1]):
        y[r, c] = x[r, c] / length * weight[c]


@wp.func
def largest(x: Rows, r: int):
    top = x[r, 0]
    for c in range(x.shape[1]):
        top = wp.max(top, x[r, c])
    return top


@wp.func
def powers(x: Rows, r: int, top: float):
    total = float(0.0)  # noqa: UP018
    for c in range(x.shape[1]):
        total += wp.exp(x[r, c] - top)
    return total


@wp.kernel
def softmax_of_rows(x: Rows, y: Rows):
    r = wp.tid()
    top = largest(x, r)
    total = powers(x, r, top)
    for c in range(x.shape[1]):
        y[r, c] = wp.exp(x[r, c] - top) / total


@wp.kernel
def stencil(x: Rows, y: Rows):
    i, j = wp.tid()
    y[i + 1, j + 1] = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2] - 4.0 * x[i + 1, j + 1]


@wp.kernel
def gather(table: Rows, ids: wp.array(dtype=int), y: Rows):
    i, j = wp.tid()
    y[i, j] = table[ids[i], j]


def backward(name, inputs, cotangent):
    """Gives a launch, and its gradients. Warp adds to those, and clears the cotangent, so the launch sets both."""
    arrays = [wp.array(each, device="cpu", requires_grad=each.dtype.kind == "f") for each in (*inputs, cotangent)]
    gradients = [each.grad.numpy() for each in arrays[:-1] if each.grad]
    shape = {"stencil": np.subtract(cotangent.shape, 2).tolist(), "gather": cotangent.shape}.get(name, len(cotangent))
    adjoints = [each.grad for each in arrays]

    def launch():
        for each in gradients:
            each.fill(0)
        adjoints[-1].numpy()[...] = cotangent
        wp.launch(globals()[name], shape, arrays, adj_inputs=adjoints, device="cpu", adjoint=True)

    return launch, gradients
