"""Makes functions into operators of PyTorch and JAX. A folder is imported when its framework's arrays appear."""
