"""From an ONNX model to a graph of tasks: import, graph passes, fusion."""
