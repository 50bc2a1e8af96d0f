"""Kernels as JAX primitives. Only the first file imports JAX.

library   a function's call and its tangents, as primitives with rules for `jit`, `grad`, `jvp` and `vmap`
handler   XLA's custom call: a native handler for most launches, and one in Python for the rest
replays   a launch as the native handler takes it
frames    the structs of XLA's C API
"""
