"""Kernels as JAX primitives.

primitives   a function's call and its tangents, with their rules for `jit`, `grad`, `jvp` and `vmap`
handler      XLA's custom call: a native handler for most launches, and one in Python for the rest
frames       the structs of XLA's C API
"""

from kernelmacro.integrations.jax.primitives import library_of

__all__ = ["library_of"]
