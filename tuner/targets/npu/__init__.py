"""A simulated accelerator with its own instruction set, beside a host processor."""
