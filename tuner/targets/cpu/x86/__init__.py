"""Writes kernels as x86 assembly, which is several times as quick as having C compiled."""
