"""The checks on a call. Nothing here copies, compiles or launches.

`description` says what a kernel asks of its calls. `launch.full.check_call` runs the steps in this order:

    arguments     takes structs and tuples apart, and reads each array
    choice        picks the case, if there are optional parameters or a `*B`
    inference     finds the type variables
    binding       checks dtypes, ranks, scalars and lengths, and finds the extents
    array_guards  checks each array's memory; this is the only step that needs addresses
    size_guards   checks conditions on the sizes, such as `requires`
    geometry      works out the launch shape, within the device's limits

A new guard is one function in `array_guards` or in `size_guards`. Repeated launches obey it with no further change.
"""
