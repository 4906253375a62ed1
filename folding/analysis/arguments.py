"""Read the operands and arguments of a node, at any opset. Each function refuses if the answer is not known."""

from collections.abc import Sequence

from folding.errors import required
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.kernels.movement import permutation
from folding.shapes.dims import Shape
from folding.storage.tensors import Tensor


def operand(node: Node, position: int = 0) -> Value:
    """Give an input that the schema requires."""
    value = node.inputs[position]
    assert value
    return value


def optional(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def result(node: Node) -> Value:
    value = node.outputs[0]
    assert value
    return value


def shape_of(value: Value) -> Shape:
    return required(value.fact.shape)


def constant_of(value: Value | None) -> Tensor | None:
    tensor = value.fact.tensor if value else None
    return tensor if tensor and tensor.poison is None else None


def list_of(node: Node, position: int, name: str) -> list[int] | None:
    """Give a constant list from an input, or from the attribute that older opsets have instead.

    Give None if it is omitted, and refuse if it is not constant.
    """
    if value := optional(node, position):
        return required(value.fact.integers())
    attributes = node.operation.attributes
    return list(attributes[name]) if name in attributes else None


def axis_of(node: Node) -> int:
    """Give the attribute `axis`, counted from the front of the first input."""
    axis: int = node.operation.attributes["axis"]
    return axis if axis >= 0 else checked_axis(axis, len(shape_of(operand(node))))


def perm_of(node: Node) -> Sequence[int]:
    perm = node.operation.attributes.get("perm")
    return list(permutation(perm, len(shape_of(operand(node)) if perm is None else perm)))
