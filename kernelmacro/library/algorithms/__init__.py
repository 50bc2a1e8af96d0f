"""The host side of `km.algorithms`. Its kernels are in `kernels/`, and each file of them is loaded on first use."""
