"""Kernels as pure functions, and their derivatives. Nothing imports this package before `kernel.function` is called.

Each file imports only those under it.

    checking      `km.testing.check_gradients`
    transforms    `km.vjp` and `km.jvp`
    function      `Function`, which remembers what it has worked out for each kind of arguments
    keys          the keys under which it remembers that
    derivatives   a step's gradients and tangents, by its `vjp=` or by the derived kernels
    derived       runs a derived kernel as a step of its own
    binding       works out a call's results from shapes and dtypes alone
    libraries     makes arrays in the arguments' library, and runs a `Step` eagerly
    held_numbers  launches with scalars that lie in a GPU's memory
    forms         `Form` and `Step`: a pure launch as a flat list of operands and one of results
    trees         takes structs, tuples and vectors apart, and puts them together

PyTorch and JAX each have a `Library` in `kernelmacro/integrations/`, which runs a `Step` as one of their operators.
"""
