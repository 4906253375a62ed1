"""Lower an op through the function body that `onnx.defs` gives for it, node by node at the model's opset."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import ml_dtypes
import numpy as np
from onnx import FunctionProto, NodeProto, TypeProto, defs, helper, numpy_helper

from folding.analysis.arguments import operand, optional
from folding.dtypes import DOUBLE, NUMPY, is_float
from folding.errors import NotChanged, Reason, require
from folding.graph.functions import specialised
from folding.graph.indexing import constant_tensor
from folding.graph.ir import Node, Value
from folding.ops.schemas import attribute_value
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import cast, dtype_of, number, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering

# Only these bodies agree with onnxruntime's kernels. Others overflow (Softplus, ReduceLogSumExp), or take a variance
# as a difference of large squares (the normalizations), or have changed from one release of onnx to the next.
_ELEMENTWISE = "Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Shrink Softsign Swish"
_SUMMING = ("LogSoftmax", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare", "Softmax")

_FIRST_WITH_BODIES = 18  # the opset that gave them to older ops


@lowering("GreaterOrEqual", "LessOrEqual", "ThresholdedRelu")
def comparison_body(node: Node, proposal: Proposal) -> list[Value]:
    """GreaterOrEqual, LessOrEqual or ThresholdedRelu -> its function body in `onnx.defs`"""
    if node.operation.attributes.get("alpha", 0) < 0:  # -0.0 passes, and onnxruntime's Where makes it 0.0
        require(not proposal.run.options.exact, Reason.INEXACT, "its function body may lose the sign of a zero")
        proposal.rounds_anew = True
    return _through_body(node, proposal, node.inputs)


@lowering(*_ELEMENTWISE.split(), *_SUMMING, exact=False)
def function_body(node: Node, proposal: Proposal) -> list[Value]:
    """Gelu, HardSwish, Mish, Softmax, ReduceL2 and their kin -> the function body in `onnx.defs`"""
    dtype = dtype_of(operand(node))
    is_sound = is_float(NUMPY[dtype]) or node.kind in ("Clip", "Relu")
    detail = "its function body is not known to agree with runtimes for this dtype"
    require(is_sound and (node.kind, dtype) != ("ReduceL2", DOUBLE), Reason.NO_LOWERING, detail)
    since = 13 if node.kind in _SUMMING else 11 if node.kind == "Clip" else 0  # they had other arguments before
    require(proposal.opset >= since, Reason.UNSUPPORTED_OPSET, "it has no function body before opset {}", since)
    axes = node.operation.attributes.get("axes")
    inputs = [*node.inputs, proposal.integers(axes)] if axes else node.inputs
    if node.kind == "Celu":
        require(node.operation.attributes["alpha"] > 0, Reason.NO_LOWERING, "its body is right only for alpha > 0")
    if node.kind == "Clip" and is_float(NUMPY[dtype]):  # a bound that is left out is the largest finite number
        largest = float(ml_dtypes.finfo(NUMPY[dtype]).max)
        bounds = [
            optional(node, at) or number(proposal, sign * largest, operand(node)) for at, sign in ((1, -1), (2, 1))
        ]
        inputs = [operand(node), *bounds]
    if node.kind in (*_SUMMING, "Celu"):  # the body of Celu has float32 constants
        inputs = [value and widened(proposal, value) for value in inputs]
    return [cast(proposal, value, dtype) for value in _through_body(node, proposal, inputs)]


def _through_body(node: Node, proposal: Proposal, inputs: list[Value | None]) -> list[Value]:
    """Emit the first of the op's function bodies that the model's opset takes, and give its results.

    A body may be written for another opset. Its ops here differ between opsets only in what the schemas check.
    """
    refusal = NotChanged(Reason.NO_LOWERING, f"ONNX has no function body for {node.kind} of opset {proposal.opset}")
    for body in _bodies(node, inputs):
        try:
            values = dict(zip(body.input, filter(None, inputs)))
            for step in body.node:
                given = [values[name] if name else None for name in step.input]
                values.update(zip(step.output, _emitted(proposal, step, given)))
            return [values[name] for name in body.output]
        except NotChanged as error:
            if error.reason not in (Reason.BAD_ATTRIBUTE, Reason.BAD_ARITY, Reason.UNKNOWN_OP):
                raise
    raise refusal


def _bodies(node: Node, inputs: list[Value | None]) -> Iterator[FunctionProto]:
    """Yield the op's function bodies, specialised for this node, the oldest and plainest first."""
    schema: Any = defs.get_schema(node.kind, max(node.graph.opset, _FIRST_WITH_BODIES))
    attributes = [helper.make_attribute(name, value) for name, value in node.operation.attributes.items()]
    names = ["" if value is None else f"input_{position}" for position, value in enumerate(inputs)]
    call = NodeProto(op_type=node.kind, input=names, output=["output"], attribute=attributes).SerializeToString()
    types = [helper.make_tensor_type_proto(dtype_of(value), None) if value else TypeProto() for value in inputs]
    for opset in sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions}):
        if opset in schema.function_opset_versions:
            body = schema.get_function_with_opset_version(opset)
        else:
            serialized = [each.SerializeToString() for each in types]
            body = schema.get_context_dependent_function_with_opset_version(opset, call, serialized)
        if body:
            yield specialised(FunctionProto.FromString(body), attributes, map(bool, names))


def _emitted(proposal: Proposal, step: NodeProto, inputs: list[Value | None]) -> list[Value]:
    """Emit one node of a body, in the form that exporters would give it."""
    given = [value for value in inputs if value]
    if step.op_type == "Constant":
        tensor = constant_tensor(step.attribute[0])
        assert tensor
        array = numpy_helper.to_array(tensor)
        # A float of shape [1] would make a vector of a scalar.
        return [proposal.constant(ArrayTensor(array.reshape(()) if array.dtype == np.float32 else array))]
    if step.op_type == "Identity":
        return given
    if step.op_type == "CastLike":
        source, dtype = given[0].fact.tensor, dtype_of(given[1])
        if source:
            return [proposal.constant(ArrayTensor(source.array().astype(NUMPY[dtype])))]
        return [cast(proposal, given[0], dtype)]
    if step.op_type == "Cast":
        return [cast(proposal, given[0], step.attribute[0].i)]
    if step.op_type == "Sum":
        return [reduce(partial(proposal.emit, "Add"), given)]
    while inputs[-1] is None:
        inputs.pop()
    attributes = {attribute.name: attribute_value(attribute) for attribute in step.attribute}
    return proposal.emit_all(step.op_type, inputs, len(step.output), **attributes)
