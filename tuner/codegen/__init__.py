"""Loop IR to C, and C to a shared library."""
