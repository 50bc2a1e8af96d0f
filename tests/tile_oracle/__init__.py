"""Generated tile kernels, which must give what their own text gives with plain NumPy, or raise what it raises.

They compute with small whole numbers, so sums are the same in any order, and one wrong term shows.
The long run is `python -m tile_oracle`, in `tests/`.
"""
