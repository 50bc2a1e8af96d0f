"""Generated programs of array expressions, which must give what their own text gives with plain NumPy, or raise.

The long run is `python -m array_oracle`, in `tests/`.
"""
