"""Pairs a graph's outputs with the inputs that they feed in a stream's next run."""

from collections.abc import Iterator, Mapping

from tuner.base.errors import InputError, suggest
from tuner.graph.grow_in_place import grow_in_place
from tuner.ir.sizes import Size, as_symbol
from tuner.nn.builder import Graph, variable_of
from tuner.tasks.flow import Carried, Growth, InputAxis, Run, walk

_WILDCARD = "*"


def carry_state(graph: Graph, patterns: Mapping[str, str]) -> None:
    """Before any pass. `patterns` map outputs' names to inputs', where `*` is the same text."""
    if not patterns:
        return
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    pairs = _pairs(graph, patterns)
    for output, own in pairs.items():
        _check_fit(graph, output, own)
    starts = _starts(graph, pairs)
    grown = grow_in_place(graph, pairs)
    for output, own in pairs.items():
        state = grown.get(own)
        growth = Growth(state.axis, variable_of(state.whole)) if state else None
        graph.carried.append(Carried(outputs.index(output), inputs.index(own), starts[own], growth))


def _pairs(graph: Graph, patterns: Mapping[str, str]) -> dict[str, str]:
    """Each output's input, by the graph's names."""
    inputs, outputs = (
        {i.name: n for n, i in side.items()} for side in (graph.inputs, graph.outputs)
    )
    feeders: dict[str, str] = {}
    pairs: dict[str, str] = {}
    for source, target in patterns.items():
        if not (matches := list(_matches(source, target, outputs))):
            raise InputError(
                f"--carry: no output matches {source!r:.80}; {suggest(source, outputs)}"
            )
        for output, own in matches:
            if own not in inputs:
                raise InputError(
                    f"--carry: there is no input {own!r:.80} for the output {output!r:.80}; "
                    f"{suggest(own, inputs)}"
                )
            if feeders.setdefault(own, output) != output:
                both = f"{feeders[own]!r:.80} and {output!r:.80}"
                raise InputError(f"--carry: the input {own!r:.80} is fed twice, by {both}")
            if pairs.setdefault(outputs[output], inputs[own]) != inputs[own]:
                raise InputError(f"--carry: the output {output!r:.80} can feed only one input")
    return pairs


def _matches(source: str, target: str, outputs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    if (source.count(_WILDCARD), target.count(_WILDCARD)) not in ((0, 0), (1, 1)):
        raise InputError(
            f"--carry: {source!r:.80} and {target!r:.80} must have one * each, or none"
        )
    start, wildcard, end = source.partition(_WILDCARD)
    for name in outputs:
        text = name[len(start) : len(name) - len(end)] if wildcard else ""
        if name == start + text + end:
            yield name, target.replace(_WILDCARD, text)


def _check_fit(graph: Graph, output: str, own: str) -> None:
    """Where a free size meets a fixed one, each run of a stream compares the two."""
    source, target = graph.outputs[output], graph.inputs[own]
    given, taken = [*map(graph.resolve, graph.shapes[output])], list(graph.shapes[own])
    start = f"--carry: {source.name!r:.80} cannot feed {target.name!r:.80}"
    if source.dtype != target.dtype:
        raise InputError(f"{start}: their types are {source.dtype} and {target.dtype}")
    if source.name in graph.lengths or source.name in graph.lengths.values():
        raise InputError(f"{start}: its length depends on data")
    gaps = (a - b for a, b in zip(given, taken, strict=True) if isinstance(b, int))
    if len(given) != len(taken) or any(g and (isinstance(g, int) or as_symbol(g)) for g in gaps):
        raise InputError(f"{start}: their shapes are {given} and {taken}")


def _starts(graph: Graph, pairs: Mapping[str, str]) -> dict[str, tuple[int | InputAxis, ...]]:
    """The shape of each carried input in a stream's first run."""

    def start(own: str, axis: int, size: Size) -> int | InputAxis:
        if isinstance(fixed := graph.resolve(size), int):
            return fixed
        if size in given:
            return given[size]
        for scope in scopes:
            for other, place in given.items():
                if scope.resolve(other) == scope.resolve(size):
                    return place
        if fixed in changing:
            return 0
        raise InputError(
            f"--carry: no other input tells the size {size} along axis {axis} of "
            f"{graph.inputs[own].name!r:.80}; bind it with --input-shape"
        )

    given: dict[Size, InputAxis] = {}
    for number, name in enumerate(graph.inputs):
        for axis, size in enumerate(() if name in pairs.values() else graph.shapes[name]):
            if not isinstance(size, int):
                given.setdefault(size, InputAxis(number, axis))
    scopes = list(_with_inner_graphs(graph))
    changing = {
        graph.resolve(before)
        for output, own in pairs.items()
        for before, after in zip(graph.shapes[own], graph.shapes[output], strict=True)
        if graph.resolve(before) != graph.resolve(after)
    }
    return {
        own: tuple(start(own, axis, size) for axis, size in enumerate(graph.shapes[own]))
        for own in pairs.values()
    }


def _with_inner_graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for step in (step for pause in graph.pauses.values() for step in walk(pause.steps)):
        if isinstance(step, Run):
            yield from _with_inner_graphs(step.block)
