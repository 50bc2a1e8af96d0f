"""Arrays of numbers. They are NumPy's own, and these modules add the language's differences where the body uses one."""
