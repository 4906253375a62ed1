"""Refuse the folds that would plainly show ONNX's shape inference a node that it rejects.

Such a node is invalid but need not run, or has a shape that the runtime computes otherwise.
"""

from collections.abc import Sequence

from folding.dtypes import INTEGERS
from folding.errors import NotChanged, Reason
from folding.graph.ir import Node, Value, computed_constants, label_of

_INVALID = (Reason.RANK_MISMATCH, Reason.SHAPE_MISMATCH, Reason.BAD_AXIS, Reason.BAD_ARGUMENT)
DISPUTED = (Reason.RUNTIMES_DISAGREE, Reason.UNDEFINED_RESULT)
_SIZED_BY_ARGUMENTS = ("Slice", "Squeeze", "Reshape", "Resize", "Upsample", "Concat")


def kept_from_inference(nodes: Sequence[Node]) -> set[Node]:
    """Refuse the nodes that compute the constants which such a node reads."""
    unseen: dict[Node, Node] = {}  # with the node that it would reject
    for node in reversed(nodes):
        if not (node.refusal or node.graph.owner or node in unseen):
            continue
        reads = node.inputs if node in unseen else _inputs_to_hide(node)
        for producer in filter(None, (value.producer for value in computed_constants(reads))):
            rejected = unseen[producer] = unseen.get(node, node)
            detail = f'with its result in sight, ONNX\'s shape inference may reject "{label_of(rejected)}"'
            producer.refusal = NotChanged(Reason.RUNTIMES_DISAGREE, detail)
    return set(unseen)


def _inputs_to_hide(node: Node) -> Sequence[Value | None]:
    """List the inputs that inference must not see as constants."""
    reason = node.refusal and node.refusal.reason
    if node.graph.owner and (reason in _INVALID or _divides_by_zero(node)):  # in a branch, it may never run
        return node.inputs
    if reason in DISPUTED and node.kind in _SIZED_BY_ARGUMENTS:
        return node.inputs if node.kind == "Concat" else node.inputs[1:]
    return []


def _divides_by_zero(node: Node) -> bool:
    """Tell whether an integer Div or Mod has a constant divisor with a 0.

    onnxruntime looks at a stored divisor when it loads the model.
    """
    divisor = node.inputs[-1].fact.tensor if node.kind in ("Div", "Mod") and node.inputs and node.inputs[-1] else None
    return divisor is not None and divisor.dtype in INTEGERS and not divisor.array().all()
