"""The root causes that keep a node in the result, each with the option that removes it."""

from collections.abc import Hashable
from shlex import quote
from typing import NamedTuple

from onnx import FunctionProto, SparseTensorProto

from folding.errors import NotChanged, Reason, Stopped
from folding.graph.annotations import InputAxis
from folding.graph.ir import Graph, Node, Value, label_of

_TIED = "; its weight is tied to another use, and quantizers pass over a MatMul that reads it through a Transpose"
_WAYS_OUT = {
    Reason.OVERRIDABLE_INITIALIZER: "--freeze-initializers",
    Reason.QUANTIZED: "--fold-quantized",
    Reason.GROWTH: "--max-growth SIZE",
    Reason.TOO_LARGE: "--max-growth SIZE",
    Reason.NEEDS_RANK: "--rank R",
    Reason.INEXACT: "a run without --exact",
    Reason.FUSION_PATTERN: "--skip-passes idioms",
    Reason.UNEVEN_SCALE: "--skip-passes scale_limit",
    Reason.LAST_BITS: "--skip-passes last_bits",
    Reason.EXCLUDED: "a run that does not exclude it",
}


class Cause(NamedTuple):
    reason: Reason
    subject: str  # a noun phrase: the input, axis or node
    way_out: str = ""  # the option that lifts it, if any does
    detail: str = ""
    node: Node | None = None

    @property
    def family(self) -> Hashable:
        """Give the key under which causes count as one.

        Refusals of one op for one reason share a key, and so do all overridable initializers, and all axes of one name.
        """
        if self.node:
            return self.reason, self.node.operation.op_type, self.way_out
        if self.reason == Reason.DYNAMIC_AXIS and self.way_out.startswith("--dim"):
            return self.way_out
        return self.reason if self.reason == Reason.OVERRIDABLE_INITIALIZER else self

    def __str__(self) -> str:
        return f"{self.subject} ({self.detail})" if self.detail else self.subject


def way_out(reason: Reason) -> str:
    return _WAYS_OUT.get(reason, "")


def own_refusal(node: Node) -> NotChanged | None:
    """Give the refusal that would keep a node even if all that it reads were constant, or None."""
    refusal = node.frozen or node.refusal
    if refusal and refusal.reason == Reason.RUNTIME_INPUT and not node.operation.fault:
        refusal = None
    wants_room = not node.frozen and node.remark and node.remark.reason == Reason.GROWTH  # that can be lifted
    if wants_room or (refusal is None and not isinstance(node.remark, Stopped)):
        refusal = node.remark
    if refusal and refusal.reason == Reason.GROWTH and _is_tied(node):
        return NotChanged(Reason.GROWTH, refusal.detail + _TIED)
    if refusal is None and all(value.fact.constant for value in node.reads()):
        if all(value.fact.constant for value in node.outputs if value):
            return NotChanged(Reason.EXCLUDED, "the pass that folds it is in --skip-passes")
        return NotChanged(Reason.NO_KERNEL, f"onnxfold cannot evaluate this {node.operation.op_type}")
    return refusal


def named(node: Node) -> str:
    return f'{node.operation.op_type} "{label_of(node)}"'


def shape_subject(node: Node) -> str:
    return f"the shape of the result of {named(node)}"


def _is_tied(node: Node) -> bool:
    """Tell whether a node transposes a weight for a MatMul while others read it as it is, like an embedding table."""
    weight, turned = (node.inputs[0], node.outputs[0]) if node.kind == "Transpose" else (None, None)
    return bool(weight and turned and len(weight.uses) > 1 and any(reader.kind == "MatMul" for reader in turned.uses))


def decider_cause(value: Value) -> Cause:
    subject = f'the input "{value.name}", which decides an If or the length of a Loop'
    return Cause(Reason.RUNTIME_INPUT, subject, f"--input-value {quote(f'{value.name}=VALUE')}")


def variable_cause(value: Value, graph: Graph) -> Cause:
    if isinstance(value.proto, SparseTensorProto):
        return Cause(Reason.NO_KERNEL, f'the sparse initializer "{value.name}"', detail="it is kept sparse")
    if graph.owner:
        return Cause(
            Reason.RUNTIME_INPUT, f'"{value.name}", which differs in each iteration of "{label_of(graph.owner)}"'
        )
    if isinstance(graph.proto, FunctionProto):
        return Cause(Reason.RUNTIME_INPUT, f'the argument "{value.name}" of the function "{graph.proto.name}"')
    if value.proto is None:
        return Cause(Reason.RUNTIME_INPUT, f'the input "{value.name}"')
    if value not in graph.inputs:
        return Cause(Reason.RUNTIME_INPUT, f'the initializer "{value.name}", which training changes')
    subject = f'the initializer "{value.name}", which is also an input that callers may feed'
    return Cause(Reason.OVERRIDABLE_INITIALIZER, subject, way_out(Reason.OVERRIDABLE_INITIALIZER))


def axis_cause(axis: InputAxis) -> Cause:
    subject = f'axis {axis.axis} of "{axis.input}"'
    if axis.name:
        return Cause(Reason.DYNAMIC_AXIS, f'{subject}, named "{axis.name}"', f"--dim {quote(f'{axis.name}=N')}")
    return Cause(Reason.DYNAMIC_AXIS, subject, f"--input-shape {quote(f'{axis.input}:SHAPE')}")
