"""Kernels as PyTorch operators. Importing this registers them, which a program that loads an exported one needs.

library     chooses between a direct launch, autograd and the operators, and has the rules for `torch.func`
operators   `kernelmacro::call` and `kernelmacro::launch`, which tracers record
tensors     tensors as a `Library` that only launches
tokens      a `Step` as the arguments of an operator
dynamo      what `torch.compile` traces in place of a call
"""

from kernelmacro.integrations.pytorch.library import as_operator, library_of, traced_launch

__all__ = ["as_operator", "library_of", "traced_launch"]
