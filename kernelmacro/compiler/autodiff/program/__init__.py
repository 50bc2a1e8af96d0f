"""The form in which a kernel is differentiated, and what can be known of it."""
