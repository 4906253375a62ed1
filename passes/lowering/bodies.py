"""Lowerings by the function body that ONNX itself gives for an op. Runtimes without a kernel run that body too."""

from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, defs, helper

from folding.analysis.arguments import result
from folding.dtypes import FLOATS
from folding.errors import Reason, matched, require
from folding.graph.functions import specialised
from folding.graph.indexing import constant_tensor
from folding.graph.ir import Node, Value
from folding.storage.elements import array_of
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import dtype_of
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering


@lowering(
    *("BlackmanWindow", "HammingWindow", "HannWindow", "CausalConvWithState", "CenterCropPad", "GeGLU", "SwiGLU"),
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
    exact=False,
)
def function_body(node: Node, proposal: Proposal) -> list[Value]:
    """An op that ONNX defines as a function -> the body of that function"""
    is_whole = node.kind.endswith("Window") and result(node).fact.dtype not in FLOATS
    require(not is_whole, Reason.RUNTIMES_DISAGREE, "a rounding error would change its integers")
    body = _body_of(node)
    values = dict(zip(body.input, filter(None, node.inputs)))
    for inner in body.node:
        inputs = [values[name] if name else None for name in inner.input]
        if inner.op_type == "Constant":
            tensor = matched(constant_tensor(inner.attribute[0]))
            results = [proposal.constant(ArrayTensor(array_of(tensor)))]
        elif inner.op_type == "CastLike":  # its second input is there only for its type
            results = [proposal.emit("Cast", inputs[0], to=dtype_of(values[inner.input[1]]))]
        else:
            operations = proposal.graph.operations.at(proposal.opset)
            results = proposal.add(
                operations.get("", inner.op_type, inner.attribute, (True,) * len(inner.output)), inputs
            )
        values.update(zip(inner.output, results))
    return [values[name] for name in body.output if name in values]


def _body_of(node: Node) -> FunctionProto:
    """Give the body for the node's opset, attributes and types."""
    operation = node.operation
    schema: Any = defs.get_schema(operation.op_type, operation.opset)
    defaults = [own.default_value for own in schema.attributes.values() if own.default_value.type]
    names = [f"in{position}" if value else "" for position, value in enumerate(node.inputs)]
    outputs = [f"out{position}" if value else "" for position, value in enumerate(node.outputs)]
    proto = NodeProto(op_type=operation.op_type, input=names, output=outputs, attribute=operation.protos)
    if schema.has_context_dependent_function:
        types = [_type_of(value).SerializeToString() for value in node.inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            operation.opset, proto.SerializeToString(), types
        )
    else:
        data = schema.get_function_with_opset_version(operation.opset)
    require(data, Reason.NO_LOWERING, "onnx has no function body for this form of {}", operation.op_type)
    return specialised(FunctionProto.FromString(data), [*defaults, *operation.protos], map(bool, names))


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    sizes = [size if isinstance(size, int) else None for size in value.fact.shape or ()]
    return helper.make_tensor_type_proto(dtype_of(value), None if value.fact.shape is None else sizes)
