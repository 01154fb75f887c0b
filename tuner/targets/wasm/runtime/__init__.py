"""Runs and times a `.wasm` file from Python, under an engine."""
