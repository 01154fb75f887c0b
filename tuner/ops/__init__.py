"""Tensor expressions, their index notation, tasks and the operator catalogue."""
