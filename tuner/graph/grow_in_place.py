"""Makes a state that is its past and then something new grow where it is, without a copy.

It is stored with the growing axis outermost. So the new part lies right after the past, and no
kernel needs to know how much room there is.
"""

from collections.abc import Mapping
from dataclasses import replace

from tuner.ir.program import Statement
from tuner.ir.simplify import simplify_value
from tuner.ir.sized import resized
from tuner.ir.value import Load, substitute
from tuner.nn.builder import Graph, Growing
from tuner.nn.terms import Point, Term, with_item


def grow_in_place(graph: Graph, pairs: Mapping[str, str]) -> dict[str, Growing]:
    """`pairs` give outputs their inputs. Returns the states that grow, by those inputs."""
    joins = {output: _join(graph, output, past) for output, past in pairs.items()}
    grown = {out: _grow(graph, out, pairs[out], *join) for out, join in joins.items() if join}
    graph.outputs = {grown[n].whole if n in grown else n: i for n, i in graph.outputs.items()}
    graph.rearrange({s.past: _stored_order(graph, s.past, s.axis) for s in grown.values()})
    return {state.past: state for state in grown.values()}


def _join(graph: Graph, output: str, past: str) -> tuple[Statement, int] | None:
    """The statement that gives the output, and the axis along which that starts with the past."""
    statement = graph.statements.get(_original(graph, output))
    if not statement or statement.combine or statement.stands_alone:
        return None
    statement, shape = resized(statement, graph.resolve), graph.current(graph.tensors[past]).shape
    longer = [axis for axis, size in enumerate(shape) if size != statement.shape[axis]]
    if len(longer) != 1 or isinstance(shape[longer[0]], int) or 0 in shape:
        return None
    [axis] = longer
    if not graph.assumptions.proves(statement.shape[axis] - shape[axis]):
        return None
    shorter = replace(statement.axes[axis], size=shape[axis])
    start = replace(statement, axes=with_item(statement.axes, axis, shorter))
    source = _copied(replace(start, body=simplify_value(start.body, start.facts())))
    return (statement, axis) if source and _original(graph, source) == past else None


def _grow(graph: Graph, output: str, past: str, join: Statement, axis: int) -> Growing:
    def added(at: Point) -> Term:
        point = {join.axes[d].name: index for d, index in zip(order, at, strict=True)}
        point[join.axes[axis].name] += length
        return Term(substitute(join.body, point))

    graph.origin = graph.origins[join.name]
    order, length = _stored_order(graph, past, axis), graph.resolve(graph.shapes[past][axis])
    whole = graph.new_tensor([join.shape[d] for d in order], join.dtype)
    new = graph.define(with_item(whole.shape, 0, whole.shape[0] - length), added)
    graph.add_growing(state := Growing(past, graph.add_end(new), whole.name, axis))
    graph.set_body(join, whole[(join.axes[d].index for d in order)].value)
    graph.shapes[whole.name] = graph.shapes.pop(output)
    return state


def _stored_order(graph: Graph, past: str, axis: int) -> list[int]:
    return sorted(range(len(graph.shapes[past])), key=lambda d: d != axis)


def _original(graph: Graph, name: str) -> str:
    """The tensor of which it is a plain copy, or itself."""
    while (statement := graph.statements.get(name)) and (source := _copied(statement)):
        if graph.current(graph.tensors[source]).shape != graph.current(graph.tensors[name]).shape:
            break
        name = source
    return name


def _copied(statement: Statement) -> str | None:
    """The tensor that it merely reads, at its own position."""
    body, own = statement.body, simplify_value(statement.element(), statement.facts())
    if statement.combine or not isinstance(body, Load) or not isinstance(own, Load):
        return None
    return body.tensor if body.subscripts == own.subscripts else None
