"""Attention and RotaryEmbedding, as exporters wrote them before these ops.

Their function bodies differ between releases of onnx, and from onnxruntime where a mask hides a whole row.
"""

import numpy as np

from folding.analysis.arguments import operand, optional
from folding.analysis.ranges import is_all
from folding.dtypes import BOOL, FLOAT, FLOAT16, NUMPY, is_float
from folding.errors import Reason, require
from folding.graph.ir import Node, Value
from passes.engine.builder import cast, dtype_of, known_shape, number, reduced, transposed, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.heads import HEADS_FIRST, in_heads, joined_heads, rotated
from passes.lowering.terms import Term, formula


def _agreed(condition: object, what: str) -> None:
    require(condition, Reason.RUNTIMES_DISAGREE, "the spec and onnxruntime differ on {}", what)


@lowering("Attention", exact=False)
def attention_formula(node: Node, proposal: Proposal) -> list[Value]:
    """Attention(q, k, v, mask) -> MatMul(Softmax(MatMul(q * scale, Transpose(k)) + mask), v)"""
    emit, attributes = proposal.emit, node.operation.attributes
    q, k, v = (operand(node, position) for position in range(3))
    dtype, is_flat = dtype_of(q), len(known_shape(q)) == 3
    if is_flat:
        counts = (attributes.get(f"{name}_num_heads", 0) for name in ("q", "kv", "kv"))
        q, k, v = (in_heads(Term(proposal, x), n).transposed(*HEADS_FIRST).value for x, n in zip((q, k, v), counts))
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

    scale, cap = (
        attributes["scale"] if "scale" in attributes else max(Term(proposal, q).fixed(3), 1) ** -0.5,
        attributes["softcap"],
    )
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
    results = [joined_heads(Term(proposal, y).transposed(*HEADS_FIRST)).value if is_flat else y, k, v]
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


@formula("RotaryEmbedding", exact=False)
def rotary_formula(
    x: Term,
    cos: Term,
    sin: Term,
    positions: Term | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Term:
    """RotaryEmbedding(x, cos, sin) -> Concat(x1 * cos - x2 * sin, x1 * sin + x2 * cos), for the halves of each head"""
    is_flat = len(x.shape) == 3
    x = in_heads(x, num_heads) if is_flat else x
    width = rotary_embedding_dim or x.fixed(3)
    for table in (cos, sin):
        _agreed(table.shape[-1] == width // 2 or not isinstance(table.shape[-1], int), "tables of this width")
    cos, sin = ((table.at(positions) if positions else table).unsqueezed(2 if is_flat else 1) for table in (cos, sin))
    y = rotated(x, cos, sin, width, interleaved)
    return joined_heads(y) if is_flat else y
