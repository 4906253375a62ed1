"""Checks on what a rule builds, made in one place so that no rule has to be trusted with them."""

from folding.analysis.arguments import result, shape_of
from folding.dtypes import FLOATS, NAMES
from folding.errors import Declined, NotChanged, Reason, bug, require
from folding.graph.ir import Node, Value
from folding.ops.traits import VARIADIC
from folding.shapes.calculus import differ
from folding.shapes.dims import Shape

_VARIADIC_BROADCASTS_FROM = 8  # the opset
_NEGATIVE_AXES_FROM = 11


def require_allowed(node: Node, original: Node | None) -> None:
    """Refuse what the opset forbids only in prose. The schema's own rules are checked when the node gets its facts."""
    opset = node.operation.opset if not node.operation.domain else node.graph.opset
    if opset < _VARIADIC_BROADCASTS_FROM and node.kind in VARIADIC:
        shapes = {shape_of(value) for value in node.inputs if value}
        require(len(shapes) == 1, Reason.UNSUPPORTED_OPSET, "{} does not broadcast before opset 8", node.kind)
    if opset < _NEGATIVE_AXES_FROM and _counts_from_end(node) and not (original and _counts_from_end(original)):
        raise NotChanged(Reason.UNSUPPORTED_OPSET, f"{node.kind} takes no negative axis before opset 11")


def _counts_from_end(node: Node) -> bool:
    attributes = node.operation.attributes
    return min(attributes.get("axis", 0), 0, *attributes.get("axes", ())) < 0


def require_consistent(old: Value, new: Value) -> None:
    """Refuse a replacement whose facts, as inferred from the new nodes, contradict those of the old value."""
    before, after = old.fact, new.fact
    if before.dtype and after.dtype and before.dtype != after.dtype:
        problem = f"the type {NAMES[after.dtype]} for {NAMES[before.dtype]}"
    elif _contradict(before.shape, after.shape):
        problem = "another shape"
    elif _contradict(before.symbols, after.symbols):
        problem = "other sizes"
    else:
        return
    raise bug(f'a rewrite was dropped, as it would have given "{old.name}" {problem}')


def _contradict(a: Shape | None, b: Shape | None) -> bool:
    return a is not None and b is not None and a != b and (len(a) != len(b) or any(map(differ, a, b)))


def check_signed_zeros(node: Node, exact: bool) -> None:
    """Refuse to rewrite a Where that may hold floats, if every bit must stay.

    onnxruntime's Where turns -0.0 into 0.0 from one side, and not from the other.
    """
    dtype = result(node).fact.dtype
    if exact and node.kind == "Where" and (dtype in FLOATS or not dtype):
        raise Declined(Reason.INEXACT, "rewriting it could change the sign of a zero")
