"""Loads and runs a compiled module. Needs NumPy alone."""
