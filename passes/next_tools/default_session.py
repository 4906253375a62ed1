"""Forms that are right with onnxruntime's optimizations off, and go wrong in a default session. No rewrite makes one.

Each form is a matter of which node reads which value, so a rewrite is judged by the edges that it adds and removes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from onnx import TensorProto

from folding.analysis.arguments import operand, result
from folding.errors import Declined, Kept, Reason
from folding.graph.claims import CARELESS_SLICE, may_be_misnamed
from folding.graph.ir import Module, Node, Value, input_facts
from folding.shapes.dims import Expr, Shape, is_static, low

_OUTPUT_DTYPE_FROM = 21  # the opset in which QuantizeLinear got that attribute
_ROUND_FROM = 11
_KEEPS_UNFUSED = Kept(Reason.QUANTIZED, "without it, onnxruntime might round the activations of a MatMul to 8 bits")
# onnxruntime moves Q/DQ pairs past these.
_CROSSED = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "MaxPool")
_MOST_MOVES = 64  # in a row, that are looked through
_PAIRED = (TensorProto.UINT8, TensorProto.UINT16, TensorProto.INT16)
_FOLDED_AT_LOAD = (*_CROSSED, "QuantizeLinear", "DequantizeLinear")


def objection(gone: Iterable[Node], new: Iterable[Node], replacements: Mapping[Value, Value]) -> Declined | None:
    """Give the reason why a rewrite must not be made, if it leaves more of these forms than there were."""
    moved = [(old, new_value, *use) for old, new_value in replacements.items() for use in old.uses.items()]
    after = _edges(new) + [(value, reader, i) for _, value, reader, positions in moved for i in positions]
    if not (suspects := [edge for edge in after if _may_be_harmful(*edge)]):
        return None
    before = _edges(gone) + [(value, reader, i) for value, _, reader, positions in moved for i in positions]
    for is_harmful, detail in _FORMS:
        # An old form may have done no harm: onnxruntime cancels Transposes first, and does not look through every
        # Reshape. So the ops must agree too.
        harmful = [Counter(_ops_of(*edge) for edge in edges if is_harmful(*edge)) for edges in (suspects, before)]
        if harmful[0] - harmful[1]:
            return Declined(Reason.RUNTIMES_DISAGREE, detail)
    return None


def keep_unfused_weights(module: Module) -> None:
    """Keep the nodes that stop onnxruntime from rounding the activations of `x @ Transpose(DequantizeLinear(w))`.

    It does so only if nothing else reads the Transpose, or an equal scale or zero point. So in a model with such a
    product, the readers of that Transpose and all quantization nodes are kept, even where they are not needed.
    """
    if turned := _turned_weights(module):
        readers = [reader for value in turned if len(value.uses) > 1 for reader in value.uses]
        quantizers = (node for node in module.nodes() if node.kind in ("QuantizeLinear", "DequantizeLinear"))
        for node in (*readers, *quantizers, *(value.producer for value in turned if value.producer)):
            node.frozen = node.frozen or _KEEPS_UNFUSED


def has_lost_product(module: Module) -> bool:
    """Tell whether nodes were kept for the sake of such a product, which has been removed since."""
    kept = (result(node) for node in module.nodes() if node.frozen is _KEEPS_UNFUSED and node.kind == "Transpose")
    return any(all(reader.kind not in ("MatMul", "Gemm") for reader in value.uses) for value in kept)


def weight_that_needs_whole_model(module: Module) -> Value | None:
    """Find such a weight with one scale. In a part of the model, the nodes that share that scale could be missing."""
    sources = ((weight, _before_moves(weight).producer) for weight in _turned_weights(module))
    return next((weight for weight, node in sources if node and operand(node, 1).fact.shape in ((), (1,))), None)


def _turned_weights(module: Module) -> list[Value]:
    products = [node for node in module.nodes() if node.kind in ("MatMul", "Gemm") and len(node.inputs) > 1]
    weights = [w for node in products if (w := node.inputs[1]) and w.producer and w.producer.kind == "Transpose"]
    return [w for w in weights if any(_quantizes_activations(_before_moves(w), node, 1) for node in w.uses)]


def broken_by_opset(nodes: Iterable[Node]) -> Iterator[tuple[Node, Declined]]:
    """Yield each node with which the model would load at other opsets, but does not at its own."""
    detail = f"from opset {_OUTPUT_DTYPE_FROM}, onnxruntime cannot load it right after a DequantizeLinear of int8"
    for node in nodes:
        data = node.inputs[0] if node.kind in _CROSSED else None
        integers = _dequantized(data)
        if data and integers and integers.fact.dtype == TensorProto.INT8 and _adds_broken_pair(data, node, 0):
            yield node, Declined(Reason.RUNTIMES_DISAGREE, detail)
        is_careless = node.kind == "Slice" and node.operation.version == CARELESS_SLICE
        if is_careless and data and _dequantized(_before_moves(data)) and not is_static(data.fact.shape):
            why = f"at opset {CARELESS_SLICE}, onnxruntime would give the nodes that it adds after it the wrong sizes"
            yield node, Declined(Reason.RUNTIMES_DISAGREE, why)
        bias = node.inputs[2] if node.kind in ("Conv", "ConvTranspose", "Gemm") and len(node.inputs) > 2 else None
        if bias and node.graph.opset < _ROUND_FROM and _dequantized(node.inputs[0]) and not _dequantized(bias):
            why = f"onnxruntime would quantize its bias with a Round, which exists only from opset {_ROUND_FROM}"
            yield node, Declined(Reason.RUNTIMES_DISAGREE, why)


def _may_be_harmful(value: Value, reader: Node, position: int) -> bool:
    if reader.kind == "Reshape" and position == 1:
        return value.producer is not None and value.producer.kind == "Concat"
    return reader.kind in ("QuantizeLinear", "DequantizeLinear") or _dequantized(_before_moves(value)) is not None


def _ops_of(value: Value, reader: Node, position: int) -> tuple[str, bool]:
    source = value.producer.kind if value.producer else ""
    return source if source in ("Transpose", "DequantizeLinear") else "", reader.kind == "Transpose"


def _before_moves(value: Value) -> Value:
    for _ in range(_MOST_MOVES):
        if not ((move := value.producer) and move.kind in _CROSSED and move.inputs[0]):
            break
        value = move.inputs[0]
    return value


def _edges(nodes: Iterable[Node]) -> list[tuple[Value, Node, int]]:
    return [(value, node, position) for node in nodes for position, value in enumerate(node.inputs) if value]


def fails_as_minus_one(target: Shape, shape: Shape) -> bool:
    """Tell whether a target that gives this shape has one computed entry, and would fail with -1 in its place.

    onnxruntime puts -1 there if a Concat builds the target. That fails when one of the other sizes is 0.
    """
    computed = [axis for axis, entry in enumerate(target) if isinstance(entry, Expr)]
    others = (size for axis, size in enumerate(shape) if axis not in computed)
    return len(computed) == 1 and -1 not in target and any(low(size) < 1 for size in others)


def _fails_on_empty_axis(value: Value, reader: Node, position: int) -> bool:
    if reader.kind != "Reshape" or position != 1 or reader.operation.attributes.get("allowzero"):
        return False
    target, shape = value.fact.symbols, reader.outputs[0] and reader.outputs[0].fact.shape
    return bool(value.producer and value.producer.kind == "Concat" and fails_as_minus_one(target or (), shape or ()))


def _dequantized(value: Value | None) -> Value | None:
    """Give the integers of which this value is the DequantizeLinear, or None."""
    node = value.producer if value else None
    return node.inputs[0] if node and node.operation.op_type == "DequantizeLinear" and node.inputs else None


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
    return value.fact.constant or value.tensor is not None


def _adds_broken_pair(value: Value, reader: Node, position: int) -> bool:
    """Tell whether onnxruntime would add a Q/DQ pair after a move, with which the model then fails to load."""
    if reader.kind in _CROSSED and position == 0 and cannot_be_paired(value):
        return any(after.kind != "QuantizeLinear" for made in reader.outputs if made for after in made.uses)
    if reader.kind == "DequantizeLinear" and position == 0 and cannot_be_paired(made := reader.outputs[0]):
        return any(after.kind == "Transpose" for after in (made.uses if made else ()))  # it cancels with one before
    move = value.producer
    if move is None or move.kind not in _CROSSED:
        return False
    if reader.kind == "QuantizeLinear":  # the pair before the move would give the type of the scale
        return position == 0 and any(scale and scale.fact.dtype != value.fact.dtype for scale in reader.inputs[1:2])
    return cannot_be_paired(move.inputs[0])


def cannot_be_paired(value: Value | None) -> bool:
    """Tell whether a value is a dequantized activation for which onnxruntime makes a QuantizeLinear that is invalid."""
    integers = _dequantized(value)
    if integers is None or integers.fact.dtype in _PAIRED or _is_stored(integers):
        return False
    return integers.fact.dtype != TensorProto.INT8 or integers.graph.opset >= _OUTPUT_DTYPE_FROM


def _joins_two_pairs(value: Value, reader: Node, position: int) -> bool:
    """Tell whether two Q/DQ pairs of different scales meet. onnxruntime makes them one, which rounds otherwise."""
    if reader.operation.op_type != "QuantizeLinear" or position != 0:
        return False
    integers = _dequantized(value := _before_moves(value))
    if integers is None or value.producer is None or _is_stored(integers):
        return False
    return input_facts(value.producer)[1:] != input_facts(reader)[1:]


def _quantizes_misnamed_input(value: Value, reader: Node, position: int) -> bool:
    """Tell whether onnxruntime would add a Q/DQ pair on an input, and size its buffers by a name that may be false."""
    source = _before_moves(value)
    return reader.kind == "QuantizeLinear" and position == 0 and source is not value and may_be_misnamed(source)


_FORMS: tuple[tuple[Callable[[Value, Node, int], bool], str], ...] = (
    (_quantizes_activations, "without it, onnxruntime would round the activations of the next MatMul to 8 bits"),
    (_adds_broken_pair, "onnxruntime could not load a Reshape or a similar op right beside this quantization node"),
    (_joins_two_pairs, "without it, onnxruntime would join the quantizations around it, and round otherwise"),
    (_quantizes_misnamed_input, "onnxruntime would rely on the input's axis names; --trust-dim-names allows that"),
    (_fails_on_empty_axis, "onnxruntime would put -1 into the target of a Reshape, which fails on an empty axis"),
)
