"""From a processor's C to a `.wasm` file and its JavaScript loader."""
