"""From a kernel and its bindings to C++ text: `lower` makes the `ir`, the `PASSES` improve it, and `emit` writes it."""

from kernelmacro.compiler.autodiff import plan_derivative, uses_float_atomics
from kernelmacro.compiler.generic_check import check_generic
from kernelmacro.compiler.pipeline import PASSES, ir_text, specialise

__all__ = ["PASSES", "check_generic", "ir_text", "plan_derivative", "specialise", "uses_float_atomics"]
