"""The kernels of `km.algorithms`.

Those that run none of the user's code are `unchecked`, as the host works out every offset. Tests turn the checks on.
"""
