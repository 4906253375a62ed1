"""Forms that are right with onnxruntime's optimizations off, and go wrong in a default session. No rewrite makes one.

Most forms are a matter of which node reads which value, so a rewrite is judged by the edges that it adds and removes.
"""

from collections.abc import Callable, Iterable, Mapping

from onnx import TensorProto

from folding.errors import Declined, Reason
from folding.graph.ir import Node, Value
from folding.shapes.dims import Expr, Shape, low

_OUTPUT_DTYPE_FROM = 21  # the opset in which QuantizeLinear got that attribute
_CROSSED = (
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Slice",
    "MaxPool",
)  # onnxruntime moves Q/DQ pairs past these
_FOLDED_AT_LOAD = (*_CROSSED, "QuantizeLinear", "DequantizeLinear")


def objection(gone: Iterable[Node], new: Iterable[Node], replacements: Mapping[Value, Value]) -> Declined | None:
    """Give the reason why a rewrite must not be made, if it leaves more of these forms than there were."""
    after = [(value, node, position) for node in new for position, value in enumerate(node.inputs) if value]
    if not any(map(_is_near_dequantizer, (*replacements.values(), *(value for value, _, _ in after)))):
        return None
    before = [(value, node, position) for node in gone for position, value in enumerate(node.inputs) if value]
    for old, value in replacements.items():
        for reader, positions in old.uses.items():
            before += ((old, reader, position) for position in positions)
            after += ((value, reader, position) for position in positions)
    for is_harmful, detail in _FORMS:
        if sum(is_harmful(*edge) for edge in after) > sum(is_harmful(*edge) for edge in before):
            return Declined(Reason.RUNTIMES_DISAGREE, detail)
    return None


def takes_target(target: Shape, shape: Shape) -> bool:
    """Tell whether a Reshape without `allowzero` may have this target, which gives this shape.

    onnxruntime replaces a computed entry by -1, and that fails if one of the other sizes is 0.
    """
    may_be_empty = {axis for axis, size in enumerate(shape) if low(size) < 1}
    return all(may_be_empty <= {axis} for axis, entry in enumerate(target) if isinstance(entry, Expr))


def _dequantized(value: Value | None) -> Value | None:
    """Give the integers of which this value is the DequantizeLinear, or None."""
    node = value.producer if value else None
    return node.inputs[0] if node and node.operation.op_type == "DequantizeLinear" and node.inputs else None


def _is_near_dequantizer(value: Value) -> bool:
    return any(map(_dequantized, (value, *(value.producer.inputs[:1] if value.producer else ()))))


def _quantizes_activations(value: Value, reader: Node, position: int) -> bool:
    """Tell whether onnxruntime makes a MatMulNBits of a product, which rounds the float activations to int8."""
    weights = _dequantized(value)
    if reader.kind not in ("MatMul", "Gemm") or position != 1 or reader.operation.attributes.get("transB"):
        return False
    return weights is not None and _is_stored(weights) and not _dequantized(reader.inputs[0])


def _is_stored(value: Value) -> bool:
    """Tell whether a value is constant for onnxruntime, which folds the quantization of a weight when it loads."""
    while (node := value.producer) and not value.fact.constant and node.kind in _FOLDED_AT_LOAD and node.inputs[0]:
        value = node.inputs[0]
    return value.fact.constant


def _breaks_int8_pair(value: Value, reader: Node, position: int) -> bool:
    """Tell whether onnxruntime would add an int8 Q/DQ pair after a move, with which the model then fails to load."""
    if reader.graph.opset < _OUTPUT_DTYPE_FROM:
        return False
    if reader.kind in _CROSSED and position == 0 and _is_int8_activation(value):
        return any(after.kind != "QuantizeLinear" for made in reader.outputs if made for after in made.uses)
    move = value.producer
    is_moved = move is not None and move.kind in _CROSSED and _is_int8_activation(move.inputs[0])
    return is_moved and reader.kind != "QuantizeLinear"


def _is_int8_activation(value: Value | None) -> bool:
    integers = _dequantized(value)
    return integers is not None and integers.fact.dtype == TensorProto.INT8 and not _is_stored(integers)


_FORMS: tuple[tuple[Callable[[Value, Node, int], bool], str], ...] = (
    (_quantizes_activations, "without it, onnxruntime would round the activations of the next MatMul to 8 bits"),
    (_breaks_int8_pair, "onnxruntime cannot load a Reshape or a similar op right after an int8 DequantizeLinear"),
)
