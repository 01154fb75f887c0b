"""A handler for an operator that ONNX has no schema for. Its signature checks the node instead."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import AttributeProto, NodeProto

from tuner.base.dtypes import DType
from tuner.frontends.onnx.handler import Handler
from tuner.nn.terms import Numbers, Tensor

_ATTRIBUTE_TYPES = {
    AttributeProto.INT: (int, int | None, bool, DType | None),
    AttributeProto.FLOAT: (float, float | None),
    AttributeProto.STRING: (str,),
    AttributeProto.INTS: (Numbers, Numbers | None),
}


@dataclass(frozen=True)
class Extension(Handler):
    refused: Mapping[int, str] = field(default_factory=dict)
    """The optional inputs that are not supported, by position. They have no parameters."""
    typed_as: int = 0
    """The input whose type the results that are floats have, if it is a float itself."""

    def input_names(self, node: NodeProto) -> Sequence[str]:
        return [name for position, name in enumerate(node.input) if position not in self.refused]

    def refused_inputs(self, node: NodeProto) -> list[str]:
        return [role for at, role in self.refused.items() if any(node.input[at : at + 1])]

    def faults(self, node: NodeProto) -> Iterator[str]:
        names = self.input_names(node)
        single = [p for p in self.inputs if p.kind != p.VAR_POSITIONAL]
        if len(names) > len(single) == len(self.inputs):
            yield f"it has {len(node.input)} inputs, which is too many"
        for at, parameter in enumerate(single):
            may_be_blank = at < len(names) and parameter.annotation == Tensor | None
            if parameter.default is parameter.empty and not (may_be_blank or any(names[at:][:1])):
                yield f"it lacks its input {parameter.name}"
        theirs = {ours: name for name, ours in self.renamed.items()}
        given = [self.renamed.get(a.name, a.name) for a in node.attribute]
        for name, parameter in self.parameters.items():
            is_needed = name in self._attribute_types and parameter.default is parameter.empty
            if is_needed and name not in (*given, *self._groups):
                yield f"it lacks its attribute {theirs.get(name, name)}"
        types = self._attribute_types | {name: type(value) for name, value in self.only.items()}
        for name, attribute in zip(given, node.attribute, strict=True):
            if name in types and types[name] not in _ATTRIBUTE_TYPES.get(attribute.type, ()):
                yield f"its attribute {attribute.name} has the wrong type"
