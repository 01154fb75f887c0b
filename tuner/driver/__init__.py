"""Tuning and compiling, as the commands, the Python API and the service do them."""
