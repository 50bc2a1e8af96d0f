"""From a kernel and its bindings to C++ text: `lower` makes the `ir`, the `PASSES` improve it, and `emit` writes it."""

from kernelmacro.compiler.generic_check import check_generic
from kernelmacro.compiler.pipeline import PASSES, ir_text, plan_derivative, signature_of, specialise, uses_float_atomics

__all__ = ["PASSES", "check_generic", "ir_text", "plan_derivative", "signature_of", "specialise", "uses_float_atomics"]
