"""Tile kernels on a GPU."""
