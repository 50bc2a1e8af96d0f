"""The parts of `km.random`."""
