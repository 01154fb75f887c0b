"""Language models as ONNX files whose cache is named as on the hub, in float32 and in 4 bits.

They are exported once, into the user's cache.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper
from sized_models import cached

PAST, PRESENT = "past_key_values.", "present."


@dataclass(frozen=True)
class Decoder:
    family: str
    repository: str
    longest_context: int
    is_four_bit: bool = False

    def path(self) -> Path:
        exact = cached(self.family, partial(_export, self))
        return cached(f"{self.family}-q4", partial(_quantise, exact)) if self.is_four_bit else exact

    def in_pytorch(self) -> Any:
        """Always in float32."""
        import torch
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(self.repository, dtype=torch.float32).eval()


DECODERS = {
    family + suffix: Decoder(family, repository, longest_context, is_four_bit=bool(suffix))
    for family, repository, longest_context in (
        ("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", 8192),
        ("gpt2", "openai-community/gpt2", 1024),
    )
    for suffix in ("", "-q4")
}


@dataclass(frozen=True)
class Traffic:
    """The bytes that a step of decoding must read."""

    weights: int
    cache_per_token: int

    def at(self, context: float) -> float:
        return self.weights + context * self.cache_per_token


def traffic(path: Path) -> Traffic:
    """A table that is only gathered from does not count."""
    graph = onnx.load(path).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    weights = sum(numpy_helper.to_array(t).nbytes for t in graph.initializer if t.name in read)
    caches = (value.type.tensor_type for value in graph.input if value.name.startswith(PAST))
    per_token = sum(
        math.prod(axis.dim_value or 1 for axis in cache.shape.dim)
        * helper.tensor_dtype_to_np_dtype(cache.elem_type).itemsize
        for cache in caches
    )
    return Traffic(weights, per_token)


def _export(decoder: Decoder, folder: Path) -> Path:
    import torch
    from transformers import DynamicCache

    def flat(cache: DynamicCache) -> list[torch.Tensor]:
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    class OneRun(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.whole = decoder.in_pytorch()

        def forward(self, given: dict[str, torch.Tensor], past: list[torch.Tensor]) -> Any:
            cache = DynamicCache()
            for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(*pair, layer)
            return self.whole(**given, past_key_values=cache).logits, *flat(cache)

    network, earlier, new = OneRun().eval(), 5, 3
    with torch.no_grad():
        past = flat(network.whole(torch.arange(earlier)[None]).past_key_values)
    given = {
        "input_ids": torch.arange(new)[None],
        "attention_mask": torch.ones(1, earlier + new, dtype=torch.int64),
        "position_ids": earlier + torch.arange(new)[None],
    }
    free = {name: {1: "total" if name == "attention_mask" else "sequence"} for name in given}
    parts = [f"{layer}.{kind}" for layer in range(len(past) // 2) for kind in ("key", "value")]
    torch.onnx.export(
        network,
        (given, past),
        folder / "model.onnx",
        input_names=[*given, *(PAST + part for part in parts)],
        output_names=["logits", *(PRESENT + part for part in parts)],
        dynamic_shapes=(free, [{2: "past"}] * len(past)),
        verbose=False,
    )
    return folder / "model.onnx"


def _quantise(exact: Path, folder: Path) -> Path:
    """As llama.cpp's Q4_0: symmetric blocks of 32 weights, which multiply bytes."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(exact)
    _expose_matrices(model.graph)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    model = quantiser.model.model
    weights = {tensor.name for tensor in model.graph.initializer}
    products = (node for node in model.graph.node if node.op_type in ("MatMul", "Gemm"))
    if left := [node.name for node in products if weights.intersection(node.input)]:
        raise SystemExit(f"these products stayed in float32: {', '.join(left)}")
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def _expose_matrices(graph: onnx.GraphProto) -> None:
    """The quantiser takes only a `MatMul` by a weight: no `Gemm`, and no tied output layer."""
    weights, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    plain_gemm = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    for node in graph.node:
        given = {own.name: helper.get_attribute_value(own) for own in node.attribute}
        if node.op_type == "Transpose" and node.input[0] in weights:
            matrix = numpy_helper.to_array(weights[node.input[0]]).transpose(given.get("perm"))
            graph.initializer.append(numpy_helper.from_array(matrix, node.output[0]))
        elif node.op_type == "Gemm" and plain_gemm | given == plain_gemm:
            (x, matrix, bias), product = node.input, f"{node.output[0]}.product"
            nodes.append(helper.make_node("MatMul", [x, matrix], [product], product))
            nodes.append(helper.make_node("Add", [product, bias], node.output, node.name))
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
