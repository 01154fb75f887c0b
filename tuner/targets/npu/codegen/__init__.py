"""The C of a module: the host's kernels, the instruction streams and the simulator."""
