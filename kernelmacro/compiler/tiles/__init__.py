"""Tile kernels on a GPU.

`splitting` turns sweeps into flat, bounded steps, and writes those as marked loops. The ordinary passes then see one
thread that runs the whole tile. Afterwards, `planning` shares each step among a block's threads, and `writing` gives
each thread's code.
"""
