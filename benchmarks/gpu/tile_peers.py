"""The peers of the tile kernels. Each takes PyTorch's tensors, and returns a function that gives the result."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


def cublas(a, b, c):
    return lambda: torch.matmul(a, b, out=c)


def cudnn(q, k, v, _):
    def launch():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]

    return launch


def triton_matmul(a, b, c):
    from benchmarks.to_cubin.triton_tiles import matmul

    def launcher(rows, columns, warps, stages):
        arrays = _descriptors((a, rows, 64), (b, 64, columns), (c, rows, columns))
        grid, sizes = (len(a) // rows * (c.shape[1] // columns),), (*c.shape, len(b), rows, columns)
        return lambda: matmul[grid](*arrays, *sizes, num_warps=warps, num_stages=stages)

    return _fastest(launcher, [(128, 256, 8, 3), (128, 256, 8, 4), (128, 128, 4, 3)], c)


def triton_attention(q, k, v, out):
    from benchmarks.to_cubin.triton_tiles import attention

    def launcher(queries, keys, warps, stages):
        heads, length, width = q.shape
        boxes = zip((q, k, v, out), (queries, keys, keys, queries), strict=True)
        arrays = _descriptors(*((array.view(-1, width), rows, width) for array, rows in boxes))
        grid = length // queries, heads
        return lambda: attention[grid](*arrays, length, queries, keys, num_warps=warps, num_stages=stages)

    return _fastest(launcher, [(128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3)], out)


def _descriptors(*boxes):
    from triton.tools.tensor_descriptor import TensorDescriptor

    return [TensorDescriptor.from_tensor(array, box) for array, *box in boxes]


def _fastest(launcher, settings, result):
    """Triton gets the best of a few settings, among those that fit this GPU."""
    from triton.runtime.errors import OutOfResources
    from triton.testing import do_bench

    def time_of(launch):
        try:
            return do_bench(launch)
        except OutOfResources:
            return float("inf")

    best = min((launcher(*each) for each in settings), key=time_of)
    return lambda: (best(), result)[1]
