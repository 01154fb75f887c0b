"""Runs one part of a traced graph as a module, which is compiled when it is first called."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tuner.base.errors import InputError
from tuner.compiling.compile import cached_or_built
from tuner.compiling.given import Options
from tuner.compiling.workloads import Compilable, from_graph
from tuner.frontends.aten.importer import Importer, hint_of, inverse, memory_order, traced
from tuner.frontends.aten.partition import Part
from tuner.ir.functions import Array
from tuner.runtime.module import Module
from tuner.torch_backend.parameters import Watch, array_of, digest_of, doubted, watch

_MANY_NODES = 100
_MOST_CHANGES = 2
"""A parameter that changes more often is passed to each run, like any input."""


@dataclass(frozen=True)
class Settings:
    options: Options
    winograd: bool
    report: Callable[[str], None]


@dataclass
class _Variant:
    """The module for one set of parameters. Their positions are among the part's inputs."""

    module: Module | None
    """None if it could not be compiled."""
    digests: dict[int, str]
    watches: dict[int, Watch]
    changes: Counter[int]


class CompiledPart:
    """PyTorch uses one graph for all models of a class, so each gets its own variant here."""

    def __init__(self, part: Part, parameters: Collection[Node], settings: Settings) -> None:
        self._part, self._settings, self._lock = part, settings, threading.Lock()
        self._parameters = [at for at, node in enumerate(part.inputs) if node in parameters]
        self._input_orders = list(map(memory_order, part.inputs))
        self._output_orders = [inverse(memory_order(node)) for node in part.outputs]
        self._variants: dict[tuple[int, ...], _Variant] = {}

    def run(self, *given: Any) -> Sequence[Any]:
        """Takes the part's inputs, and then the values of its symbols."""
        if not (module := self._module_for(given)):
            return self._in_pytorch(*given)
        inputs = {}
        for name in module.inputs:
            if (at := int(name[1:])) < len(self._input_orders):
                inputs[name] = array_of(given[at]).transpose(self._input_orders[at])
            else:
                inputs[name] = np.empty(given[at], np.uint8)
        try:
            results = module.run(inputs)
        except InputError:
            # Such as an index that is out of range, for which callers expect PyTorch's own error.
            return self._in_pytorch(*given)
        orders = enumerate(self._output_orders)
        return [_as_tensor(results[f"y{at}"].transpose(order)) for at, order in orders]

    def _module_for(self, given: Sequence[Any]) -> Module | None:
        key = tuple([id(given[at]) for at in self._parameters])
        with self._lock:
            if not (variant := self._variants.get(key)):
                variant = self._variants[key] = self._compile(given, Counter())
                for at in self._parameters[:1]:
                    weakref.finalize(given[at], _forget, weakref.ref(self), key).atexit = False
            elif changed := self._changed(variant, given):
                variant = self._variants[key] = self._compile(given, variant.changes + changed)
            return variant.module

    def _changed(self, variant: _Variant, given: Sequence[Any]) -> Counter[int]:
        unsure = doubted(variant.watches, given)
        changed = Counter(at for at in unsure if digest_of(given[at]) != variant.digests[at])
        if not changed:
            variant.watches |= watch({at: given[at] for at in unsure})
        return changed

    def _compile(self, given: Sequence[Any], changes: Counter[int]) -> _Variant:
        def build(folder: Path) -> tuple[Compilable, bool]:
            from tuner.compiling.building import build_folder  # A cached start needs none of it.

            constants = {at: array_of(given[at]) for at in digests}
            source = from_graph(self._imported(constants).graph, self._settings.winograd)
            return source, build_folder(folder, source, self._settings.options)

        packed = [at for at in self._parameters if changes[at] <= _MOST_CHANGES]
        digests = {at: digest_of(given[at]) for at in packed}
        content = {"part": {"code": self._description, "parameters": digests}}
        try:
            is_large = len(self._part.nodes) >= _MANY_NODES
            module = cached_or_built(content, build, self._settings.options, is_large).module
        except InputError as error:
            if self._settings.options.strict:
                raise
            self._settings.report(f"{len(self._part.nodes)} operators: {error}")
            return _Variant(None, {}, {}, changes)
        return _Variant(module, digests, watch({at: given[at] for at in packed}), changes)

    def _imported(self, constants: Mapping[int, Array]) -> Importer:
        part = self._part
        importer = Importer({own: hint_of(traced(node)) for own, node in part.sizes.items()})
        bound = set()
        for at, node in enumerate(part.inputs):
            if at in constants:
                importer.add_constant(node, constants[at])
            else:
                importer.add_input(f"x{at}", node)
                bound |= {s.node.expr for s in traced(node).shape if isinstance(s, torch.SymInt)}
        for at, own in enumerate(part.sizes, len(part.inputs)):
            if own not in bound:
                importer.add_size(f"x{at}", own)
        for node in part.nodes:
            importer.add_node(node)
        for at, node in enumerate(part.outputs):
            importer.add_output(f"y{at}", node)
        return importer

    @property
    def _description(self) -> list[object]:
        """All that importing reads."""

        def about(value: Any) -> object:
            if isinstance(value, list | tuple):
                return list(map(about, value))
            is_tensor = isinstance(value, torch.Tensor)
            return str((value.dtype, value.shape, value.stride()) if is_tensor else value)

        part = self._part
        read = dict.fromkeys(own for node in part.nodes for own in (*node.all_input_nodes, node))
        return [
            (str(torch.__version__), self._settings.winograd),
            [str((node.name, str(node.target), node.args, node.kwargs)) for node in part.nodes],
            [(node.name, about(traced(node))) for node in read],
            [node.name for node in (*part.inputs, *part.outputs)],
            [str(own) for own in part.sizes],
        ]

    @cached_property
    def _in_pytorch(self) -> Callable[..., Sequence[Any]]:
        def argument(node: Node) -> Any:
            if node in copies:
                return copies[node]
            if not isinstance(size := traced(node), torch.SymInt):
                return size
            return graph.call_function(_evaluator(size.node.expr, list(part.sizes)), tuple(sizes))

        part, graph = self._part, torch.fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in part.inputs}
        sizes = [graph.placeholder(str(own)) for own in part.sizes]
        for node in part.nodes:
            copies[node] = graph.node_copy(node, argument)
        graph.output([copies[node] for node in part.outputs])
        forward: Callable[..., Sequence[Any]] = torch.fx.GraphModule({}, graph)
        return forward


def _evaluator(formula: Any, symbols: Sequence[Any]) -> Callable[..., int]:
    def size(*values: int) -> int:
        return int(formula.subs(dict(zip(symbols, values, strict=True))))

    return size


def _forget(part: weakref.ref[CompiledPart], key: tuple[int, ...]) -> None:
    if alive := part():
        alive._variants.pop(key, None)


def _as_tensor(array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)
