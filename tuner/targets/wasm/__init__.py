"""WebAssembly: the processor's rules and C, built for browsers and Node."""
