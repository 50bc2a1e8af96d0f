"""Where the elements of arrays lie, and the loops that visit them."""
