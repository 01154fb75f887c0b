"""Looks a model's nodes over before any is imported, so that all it lacks is named at once."""

from collections.abc import Iterable, Iterator, Sequence

import onnx
from onnx import ModelProto, NodeProto, OperatorSetIdProto

from tuner.base.errors import InputError, UnsupportedError
from tuner.frontends.onnx.extension import Extension
from tuner.frontends.onnx.handler import NEWEST_OPSET, OLDEST_OPSET, Handler
from tuner.frontends.onnx.microsoft import find_extension
from tuner.frontends.onnx.operators import COMPOUND, WITH_GRAPHS, find_handler
from tuner.ir.order import sources_first

_STANDARD_DOMAINS = ("", "ai.onnx")
_NODES_NAMED = 3


Surveyed = list[tuple[NodeProto, Handler | None]]
"""Each node after those that it reads. One that stands for other nodes has no handler."""


def survey(model: ModelProto) -> Surveyed:
    outputs = [value.name for value in model.graph.output]
    return survey_nodes(model.graph.node, outputs, opset_of(model.opset_import))


def opset_of(imports: Iterable[OperatorSetIdProto]) -> int:
    opset = max((o.version for o in imports if o.domain in _STANDARD_DOMAINS), default=0)
    if not 0 <= opset <= (known := onnx.defs.onnx_opset_version()):
        raise InputError(
            f"the model's opset is {opset}, and the onnx package knows them up to {known}; "
            "upgrade it, or export an older opset"
        )
    return opset


def survey_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str], opset: int) -> Surveyed:
    """Those that the outputs need."""
    found, lacking = [], dict[str, list[str]]()
    for node in _needed_nodes(nodes, outputs):
        handler = _handler_or_problem(node, opset)
        if not isinstance(handler, str):
            found.append((node, handler))
        else:
            lacking.setdefault(handler, []).append(node_name(node))
    if lacking:
        listed = "; ".join(f"{problem} ({_some(names)})" for problem, names in lacking.items())
        raise UnsupportedError(f"the model uses what is not supported: {listed}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    for node, handler in found:
        if isinstance(handler, Extension):
            if fault := next(handler.faults(node), None):
                raise InputError(f"{describe(node)} is malformed: {fault}")
        # The checker would take the names that a branch reads from outside it for unknown ones.
        elif node.op_type not in WITH_GRAPHS:
            _check_schema(node, context)
    return found


def node_name(node: NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


def describe(node: NodeProto) -> str:
    return f"{node.op_type} node {node_name(node)!r:.120}"


def _needed_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    producers: dict[str, str] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, str(number)) != str(number):
                raise InputError(f"the model is malformed: two nodes compute {name!r:.80}")

    def sources(number: str) -> list[str]:
        return [producers[name] for name in _names_read(nodes[int(number)]) if name in producers]

    ends = [producers[name] for name in outputs if name in producers]
    return [nodes[int(number)] for number in sources_first(ends, sources)]


def _names_read(node: NodeProto) -> Iterator[str]:
    """Its branches read the names around it too."""
    yield from node.input
    for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {name for inner in branch.node for name in inner.output}
        own.update(value.name for value in (*branch.initializer, *branch.input))
        read = [name for inner in branch.node for name in _names_read(inner)]
        yield from (n for n in (*read, *(value.name for value in branch.output)) if n not in own)


def _handler_or_problem(node: NodeProto, opset: int) -> Handler | str | None:
    op = str(node.op_type)[:80]
    if extension := find_extension(node, opset):
        refused = extension.refused_inputs(node)
        return f"input {refused[0]} of {op}" if refused else _if_it_takes_all(extension, node)
    if node.domain not in _STANDARD_DOMAINS:
        return f"operator {node.domain!s:.80}.{op}"
    if not (handler := find_handler(op, opset)) and op not in COMPOUND:
        return f"operator {op}"
    if not onnx.defs.has(op, opset):
        return f"operator {op} in opset {opset}, which has none"
    version = onnx.defs.get_schema(op, opset).since_version
    # What did not change up to the oldest opset means the same in those before it.
    oldest = max(handler.since if handler else 1, OLDEST_OPSET)
    if version != onnx.defs.get_schema(op, max(opset, oldest)).since_version:
        return f"operator {op} in opset {opset}; convert the model to opset {oldest} or later"
    if version > NEWEST_OPSET:
        return f"operator {op} in opset {opset}; it is supported up to opset {NEWEST_OPSET}"
    return handler and _if_it_takes_all(handler, node)


def _if_it_takes_all(handler: Handler, node: NodeProto) -> Handler | str:
    for attribute in node.attribute:
        if not handler.takes_attribute(attribute.name):
            return f"attribute {attribute.name!s:.80} of {handler.op}"
    return handler


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NODES_NAMED} more" if len(names) > _NODES_NAMED else ""
    shown = ", ".join(f"{name!r:.120}" for name in names[:_NODES_NAMED])
    return f"node{'s' * (len(names) > 1)} {shown}{more}"


def _check_schema(node: NodeProto, context: onnx.checker.C.CheckerContext) -> None:
    """Against ONNX's own: the numbers of inputs and outputs, and the attributes' types."""
    if node.domain:
        node = NodeProto(
            input=node.input,
            output=node.output,
            op_type=node.op_type,
            name=node.name,
            attribute=node.attribute,
        )
    opset = context.opset_imports[""]
    if (
        node.op_type == "GroupNormalization"
        and onnx.defs.get_schema(node.op_type, opset).deprecated
    ):
        # The checker refuses it, though runtimes do not. Its successor has the same form.
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": NEWEST_OPSET}
    try:
        onnx.checker.check_node(node, context)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        problem = str(error).partition("==>")[0].strip()
        raise InputError(f"{describe(node)} is malformed: {problem:.300}") from None
