"""Generated kernels, whose two derivatives must agree with each other and with central differences of plain Python.

Compiling C++ takes most of a check's time, so `machine` can run a derived kernel's first IR in its place.
The long run is `python -m gradient_oracle`, in `tests/`.
"""
