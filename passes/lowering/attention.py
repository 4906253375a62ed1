"""Attention and RotaryEmbedding, as exporters wrote them before these ops.

Their function bodies differ between releases of onnx, and from onnxruntime where a mask hides a whole row.
"""

import numpy as np

from folding.analysis.arguments import operand, optional
from folding.analysis.ranges import is_all
from folding.dtypes import BOOL, FLOAT, FLOAT16, INT64_MAX, NUMPY, is_float
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from passes.engine.builder import cast, dtype_of, known_shape, number, reduced, sliced, transposed, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.terms import Term

_HEADS_FIRST = (0, 2, 1, 3)  # its own inverse


def _size(value: Value, axis: int) -> int:
    if isinstance(size := known_shape(value)[axis], int) and size:
        return size
    raise NotChanged(Reason.DYNAMIC_AXIS, "the number or the size of its heads is not fixed")


def _agreed(condition: object, what: str) -> None:
    require(condition, Reason.RUNTIMES_DISAGREE, "the spec and onnxruntime differ on {}", what)


def _in_heads(proposal: Proposal, x: Value, heads: int) -> Value:
    require(heads > 0, Reason.BAD_ATTRIBUTE, "an input of rank 3 needs the number of heads")
    return proposal.emit("Reshape", x, proposal.integers([0, 0, heads, _size(x, 2) // heads]))


def _joined_heads(proposal: Proposal, x: Value) -> Value:
    return proposal.emit("Reshape", x, proposal.integers([0, 0, _size(x, 2) * _size(x, 3)]))


@lowering("Attention", exact=False)
def attention_formula(node: Node, proposal: Proposal) -> list[Value]:
    """Attention(q, k, v, mask) -> MatMul(Softmax(MatMul(q * scale, Transpose(k)) + mask), v)"""
    emit, attributes = proposal.emit, node.operation.attributes
    q, k, v = (operand(node, position) for position in range(3))
    dtype, is_flat = dtype_of(q), len(known_shape(q)) == 3
    if is_flat:
        counts = (attributes.get(f"{name}_num_heads", 0) for name in ("q", "kv", "kv"))
        q, k, v = (transposed(proposal, _in_heads(proposal, x, n), _HEADS_FIRST) for x, n in zip((q, k, v), counts))
    if past := optional(node, 4):
        is_square = known_shape(q)[2] == known_shape(k)[2]
        _agreed(is_square or not attributes["is_causal"], "a causal mask beside a cache, if Q and K differ in length")
        require(optional(node, 5), Reason.BAD_ARITY, "it has past_key without past_value")
        k, v = emit("Concat", past, k, axis=2), emit("Concat", operand(node, 5), v, axis=2)
    keys, values = widened(proposal, k), widened(proposal, v)
    if known_shape(q)[1] != known_shape(k)[1]:
        own, others = (Term(proposal, x).size(1) for x in (q, k))
        shared = (own.counted() / (own / others)).value
        keys, values = (emit("Gather", x, shared, axis=1) for x in (keys, values))

    scale, cap = attributes["scale"] if "scale" in attributes else _size(q, 3) ** -0.5, attributes["softcap"]
    _agreed(scale > 0 and cap >= 0, "a scale or a softcap that is not positive")
    scaled = emit("Mul", widened(proposal, q), number(proposal, scale, keys))
    scores = emit("MatMul", scaled, transposed(proposal, keys, (0, 1, 3, 2)))
    if cap:
        limit = number(proposal, cap, scores)
        scores = emit("Mul", emit("Tanh", emit("Div", scores, limit)), limit)
    bias = _bias(node, proposal, scores, k)
    for condition in _visible(node, proposal, q, k):
        bias = emit("Where", condition, bias or number(proposal, 0, scores), number(proposal, -np.inf, scores))
    masked = emit("Add", scores, bias) if bias else scores
    weights = emit("Softmax", masked, axis=-1)
    y, gives_scores = emit("MatMul", weights, values), any(node.outputs[3:])
    if bias and (optional(node, 3) or optional(node, 6) or attributes.get("left_window_size", -1) >= 0):
        # A query that sees no key gives zeros. Where onnxruntime has a kernel, the lowest number hides a key too.
        has_kernel = node.operation.version < 25 and dtype in (FLOAT, FLOAT16)
        hidden = number(proposal, float(np.finfo(NUMPY[dtype]).min) if has_kernel else -np.inf, bias)
        sees = emit("Greater", reduced(proposal, "ReduceMax", bias, [-1]), hidden)
        if not is_all(sees, 1):
            y, weights = (emit("Where", sees, each, number(proposal, 0, each)) for each in (y, weights))
    y = cast(proposal, y, dtype)
    results = [_joined_heads(proposal, transposed(proposal, y, _HEADS_FIRST)) if is_flat else y, k, v]
    if not gives_scores:
        return results
    stage = attributes["qk_matmul_output_mode"]
    _agreed(stage in (1, 2, 3) or (stage == 0 and not cap), "whether the scores that it gives out are capped")
    is_hiding = _visible(node, proposal, q, k) or ((mask := optional(node, 3)) and mask.fact.dtype == BOOL)
    _agreed(stage != 2 or not is_hiding, "the scores of hidden keys")
    return [*results, cast(proposal, {2: masked, 3: weights}.get(stage, scores), dtype)]


def _length(proposal: Proposal, x: Value, axis: int) -> Value:
    if isinstance(size := known_shape(x)[axis], int):
        return proposal.integers([size])
    return proposal.emit("Shape", x, start=axis, end=axis + 1)


def _bias(node: Node, proposal: Proposal, scores: Value, k: Value) -> Value | None:
    """Emit what the mask adds to the scores, or give None if there is no mask."""
    emit, mask, hidden = proposal.emit, optional(node, 3), number(proposal, -np.inf, scores)
    if mask is None:
        return None
    if mask.fact.dtype == BOOL:
        bias = emit("Where", mask, number(proposal, 0, scores), hidden)
    else:
        _agreed(is_float(NUMPY[dtype_of(mask)]), "a mask of integers")
        bias = cast(proposal, mask, dtype_of(scores))
    if node.operation.version < 24 or known_shape(mask)[-1] == known_shape(k)[2]:
        return bias
    missing = emit("Sub", _length(proposal, k, 2), _length(proposal, mask, len(known_shape(mask)) - 1))
    return emit("Pad", bias, emit("Concat", proposal.integers([0]), missing, axis=0), hidden, proposal.integers([-1]))


def _visible(node: Node, proposal: Proposal, q: Value, k: Value) -> list[Value]:
    """Emit the conditions on which a query sees a key, going by positions alone."""
    emit, attributes = proposal.emit, node.operation.attributes
    past, lengths = optional(node, 4), optional(node, 6)
    left, right = (attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if attributes["is_causal"] else right
    _agreed(not (past and lengths), "padding beside a cache")
    if not lengths and max(left, right) < 0:
        return []

    def length(x: Value) -> Value:
        return emit("Reshape", _length(proposal, x, 2), proposal.integers([]))

    zero, one = proposal.integers(0), proposal.integers(1)
    key = emit("Range", zero, length(k), one)
    query = emit("Reshape", emit("Range", zero, length(q), one), proposal.integers([-1, 1]))
    conditions = []
    if past:
        query = emit("Add", query, length(past))
    if lengths:
        end = emit("Reshape", lengths, proposal.integers([-1, 1, 1, 1]))
        query = emit("Add", query, emit("Sub", end, length(q)))
        conditions.append(emit("Less", key, end))
    if left >= 0:
        conditions.append(emit("Greater", key, emit("Sub", query, proposal.integers(left + 1))))
    if right >= 0:
        conditions.append(emit("Less", key, emit("Add", query, proposal.integers(right + 1))))
    return conditions


@lowering("RotaryEmbedding", exact=False)
def rotary_formula(node: Node, proposal: Proposal) -> list[Value]:
    """RotaryEmbedding(x, cos, sin) -> Concat(x1 * cos - x2 * sin, x1 * sin + x2 * cos), for the halves of each head"""
    emit, attributes, x = proposal.emit, node.operation.attributes, operand(node)
    is_flat = len(known_shape(x)) == 3
    x = _in_heads(proposal, x, attributes.get("num_heads", 0)) if is_flat else x
    width = attributes["rotary_embedding_dim"] or _size(x, 3)
    half = width // 2
    require(width == 2 * half, Reason.SHAPE_MISMATCH, "it rotates an odd number of elements")

    def angles(table: Value) -> Value:
        _agreed(known_shape(table)[-1] == half or not isinstance(known_shape(table)[-1], int), "tables of this width")
        table = emit("Gather", table, positions) if (positions := optional(node, 3)) else table
        return proposal.emit_with_lists("Unsqueeze", table, axes=[2 if is_flat else 1])

    cos, sin = angles(operand(node, 1)), angles(operand(node, 2))
    cuts = (Cut(0, width, 2), Cut(1, width, 2)) if attributes["interleaved"] else (Cut(0, half, 1), Cut(half, width, 1))
    first, second = (sliced(proposal, x, {3: cut}) for cut in cuts)
    parts = [
        emit("Sub", emit("Mul", first, cos), emit("Mul", second, sin)),
        emit("Add", emit("Mul", first, sin), emit("Mul", second, cos)),
    ]
    if attributes["interleaved"]:
        pairs = emit("Concat", *(proposal.emit_with_lists("Unsqueeze", part, axes=[4]) for part in parts), axis=4)
        parts = [emit("Reshape", pairs, proposal.integers([0, 0, 0, width]))]
    if width != known_shape(x)[3]:
        parts.append(sliced(proposal, x, {3: Cut(width, INT64_MAX, 1)}))
    y = emit("Concat", *parts, axis=3) if parts[1:] else parts[0]
    return [_joined_heads(proposal, y) if is_flat else y]
