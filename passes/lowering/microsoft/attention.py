"""onnxruntime's attention ops, with their masks and caches."""

from math import inf
from typing import Any

from folding.analysis.range_rules import largest_finite
from folding.dtypes import FLOAT, FLOAT16, INT64
from folding.errors import Reason, require
from folding.graph.ir import Node
from passes.lowering.heads import HEADS_FIRST, in_heads, joined_heads, rotated
from passes.lowering.terms import Term, fused

_FILTER = -10000.0  # what a mask adds to the scores of a hidden key
_SHARED = "it writes into a cache that is shared between runs, which no standard op can do"


def _heads(x: Term, count: int) -> Term:
    return in_heads(x, count).transposed(*HEADS_FIRST)


def _wide(x: Term) -> Term:
    return x.to(FLOAT) if x.dtype == FLOAT16 else x


def _scores(q: Term, k: Term, scale: float) -> Term:
    return (_wide(q) @ _wide(k).transposed(0, 1, 3, 2)) * (scale or max(q.fixed(3), 1) ** -0.5)


def _attended(
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    bias: Term | None,
    *,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> Term:
    """Attend with q, k and v of the shape [batch, heads, length, size], and join the heads."""
    scores, keys = _scores(q, k, scale), k.size(2).counted()
    mask = None if mask and mask.shape[1:] == (1,) else mask  # it treats all keys alike, so onnxruntime ignores it
    added = scores.like(0).where(_hidden(mask, q.size(0), keys), mask_filter_value) if mask else None
    if unidirectional:
        queries = (q.size(2).counted() + (k.size(2) - q.size(2))).unsqueezed(1)
        added = (added or scores.like(0)).where(keys > queries, -largest_finite(FLOAT))
    scores = scores + _wide(bias) if bias else scores
    weights = (scores + added if added else scores).apply("Softmax", axis=-1)
    return joined_heads((weights @ _wide(v)).to(q.dtype).transposed(*HEADS_FIRST))


def _hidden(mask: Term, batch: Term, keys: Term) -> Term:
    """Tell which keys a mask hides. A vector has the end of each row's keys, and may go on with their starts."""
    require(len(mask.shape) in (1, 2, 3), Reason.RANK_MISMATCH, "onnxruntime takes no such mask on the CPU")
    if len(mask.shape) > 1:
        return (mask < 1).unsqueezed(*range(1, 5 - len(mask.shape)))
    rows, mask = batch.counted(), mask.to(INT64)
    has_starts = mask.size(0).apply("Equal", batch * 2).to(INT64)
    hidden = (keys + 1) > mask.at(rows).unsqueezed(1)
    if not has_starts.value.fact.constant or has_starts.value.fact.integers() != [0]:
        hidden = hidden | (keys < (mask.at(rows + batch * has_starts) * has_starts).unsqueezed(1))
    return hidden.unsqueezed(1, 2)


def _with_cache(
    parts: list[Term], past: Term | None, mask: Term | None, bias: Term | None, heads: int, how: dict[str, Any]
) -> list[Term]:
    """Attend with projected inputs. The cache holds the keys and the values in one tensor."""
    require(not how.pop("past_present_share_buffer", 0), Reason.NO_LOWERING, _SHARED)
    how.pop("rotary_embedding_dim", None)
    require(not how.pop("do_rotary", 0), Reason.BAD_ATTRIBUTE, "onnxruntime has no kernel for do_rotary on the CPU")
    q, k, v = (_heads(part, heads) for part in parts)
    if past:
        k, v = past.at(0).joined(k, axis=2), past.at(1).joined(v, axis=2)
    y = _attended(q, k, v, mask, bias, **how)
    return [y, k.unsqueezed(0).joined(v.unsqueezed(0), axis=0)] if k.shape == v.shape or past else [y]


def _spans(sizes: tuple[int, ...], width: int) -> list[tuple[int, int]]:
    sizes = sizes or (width // 3,) * 3
    return [(sum(sizes[:part]), sum(sizes[: part + 1])) for part in range(3)]


@fused("Attention")
def fused_attention(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    past_length: Term | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    **how: Any,
) -> list[Term]:
    """Attention(x, w, b, mask, past) -> three MatMuls for q, k and v, and Softmax(q @ k + mask) @ v"""
    require(not past_length, Reason.NO_LOWERING, _SHARED)
    spans = _spans(qkv_hidden_sizes, weights.fixed(1))
    parts = [x @ weights.cut(1, *span) for span in spans]
    parts = [part + bias.cut(0, *span) for part, span in zip(parts, spans)] if bias else parts
    return _with_cache(parts, past, mask, attention_bias, num_heads, how)


@fused("QAttention")
def quantized_attention(
    x: Term,
    weights: Term,
    bias: Term,
    x_scale: Term,
    weight_scale: Term,
    mask: Term | None = None,
    x_zero: Term | None = None,
    zero: Term | None = None,
    past: Term | None = None,
    *,
    num_heads: int,
    **how: Any,
) -> list[Term]:
    """QAttention(x, w, ...) -> a MatMulInteger for q, k and v, and Softmax(q @ k + mask) @ v"""
    product = x.apply("MatMulInteger", weights, x_zero or 0, zero or weights.like(0))
    projected = product.to(bias.dtype) * (x_scale * weight_scale) + bias
    parts = [projected.cut(2, *span) for span in _spans((), weights.fixed(1))]
    return _with_cache(parts, past, mask, None, num_heads, how)


@fused("MultiHeadAttention")
def multi_head_attention(
    q: Term,
    k: Term | None = None,
    v: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    attention_bias: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    *shared: Term | None,
    node: Node,
    num_heads: int,
    **how: Any,
) -> list[Term]:
    """MultiHeadAttention(q, k, v, bias, mask, ...) -> Softmax(q @ k + mask) @ v"""
    require(not any(shared), Reason.NO_LOWERING, _SHARED)
    require(k and v and len(q.shape) == 3, Reason.NO_LOWERING, "onnxruntime takes no packed inputs on the CPU")
    assert k and v
    width, is_projected = q.fixed(2), len(k.shape) == 4
    is_square = q.shape[1] == k.shape[-2] or not how.get("unidirectional")
    require(is_square, Reason.DYNAMIC_AXIS, "it is causal, and its queries may not be as many as its keys")
    q = _heads(q + bias.cut(0, 0, width) if bias else q, num_heads)
    if is_projected:  # as the keys of an encoder are, which have their bias already
        require(
            not (past_key or past_value), Reason.NO_LOWERING, "it has a cache beside keys that are in heads already"
        )
        return [_attended(q, k, v, mask, attention_bias, **how)]
    k = _heads(k + bias.cut(0, width, 2 * width) if bias else k, num_heads)
    v = _heads(v + bias.cut(0, 2 * width) if bias else v, num_heads)
    if past_key and past_value:
        require(
            all(node.outputs[1:3]) and len(node.outputs) > 2, Reason.RUNTIMES_DISAGREE, "it has a past but no present"
        )
        k, v = past_key.joined(k, axis=2), past_value.joined(v, axis=2)
    return [_attended(q, k, v, mask, attention_bias, **how), k, v]


def _rotated_at(x: Term, positions: Term, cos: Term, sin: Term, interleaved: int, heads_axis: int) -> Term:
    """Rotate the heads by the rows of the tables at these positions, which are [batch or 1, length]."""
    width = 2 * cos.fixed(1)
    cos, sin = (table.at(positions).unsqueezed(heads_axis) for table in (cos, sin))
    return rotated(x, cos, sin, width, interleaved)


@fused("RotaryEmbedding")
def fused_rotary(
    x: Term,
    positions: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Term:
    """RotaryEmbedding(x, positions, cos, sin) -> the formula of the standard op"""
    require(scale == 1 and not is_packed_batching, Reason.BAD_ATTRIBUTE, "it has a scale, or packed batches")
    is_flat, width = len(x.shape) == 3, 2 * cos.fixed(1)
    if is_flat:
        x = in_heads(x, num_heads if rotary_embedding_dim else x.fixed(2) // max(width, 1))
    if len(positions.shape) < 2:  # it is the position of the first token
        positions = (x.size(1 if is_flat else 2).counted() + positions).unsqueezed(0)
    require(
        rotary_embedding_dim in (0, width),
        Reason.RUNTIMES_DISAGREE,
        "its tables are wider than the part that it rotates",
    )
    y = _rotated_at(x, positions, cos, sin, interleaved, 2 if is_flat else 1)
    return joined_heads(y) if is_flat else y


@fused("GroupQueryAttention")
def group_query_attention(
    q: Term,
    k: Term | None,
    v: Term | None,
    past_key: Term | None,
    past_value: Term | None,
    last_keys: Term,
    total: Term,
    cos: Term | None = None,
    sin: Term | None = None,
    positions: Term | None = None,
    bias: Term | None = None,
    sinks: Term | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> list[Term]:
    """GroupQueryAttention(q, k, v, cache, lengths) -> causal attention, after the new keys have gone into the cache"""
    if not (k and v):  # q holds all three
        packed, middle = _heads(q, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        q, k, v = packed.cut(1, 0, num_heads), packed.cut(1, num_heads, middle), packed.cut(1, middle)
    else:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    # Each row of the batch has its own length. A prompt starts at 0 even where it is padded to be longer than that.
    length, total, lengths = q.size(2), total.to(INT64).reshaped([]), (last_keys.to(INT64) + 1).reshaped([-1, 1])
    starts = (lengths - length) * (length < total).to(INT64)
    queries = starts + length.counted()
    if do_rotary:
        require(cos and sin, Reason.BAD_ARITY, "do_rotary needs the tables cos and sin")
        assert cos and sin
        if positions:  # of a prompt, only the first is read
            is_prompt = (length + 1 > total).to(INT64)
            positions += (positions.reshaped([-1]).at(0) + queries - positions) * is_prompt
        q, k = (_rotated_at(x, positions or queries, cos, sin, rotary_interleaved, 1) for x in (q, k))
    keys = (total.apply("Max", past_key.size(2)) if past_key else total).counted()
    k, v = _cached(past_key, k, keys, starts), _cached(past_value, v, keys, starts)
    # The heads of a group become more rows of one product, so the cache is not copied for each of them.
    scores = _scores(q.reshaped([0, kv_num_heads, -1, 0]), k, scale).reshaped([0, num_heads, -1, 0])
    scores = (scores / softcap).apply("Tanh") * softcap if softcap > 0 else scores
    if bias:
        scores += _wide(bias).at(keys.apply("Min", bias.size(3) - 1), axis=3)
    queries, is_padding = queries.unsqueezed(1, 3), (keys + 1 > lengths).unsqueezed(1, 2)
    hidden = (keys > queries) | is_padding
    # The padding of a prompt keeps its own window. Beside a sink or a softcap it has that of the last real token.
    last, has_sink = lengths.unsqueezed(1, 2) - 1, sinks or smooth_softmax == 1
    if local_window_size >= 0:
        first = (queries.apply("Min", last) if has_sink or softcap > 0 else queries) - (local_window_size - 1)
        hidden |= keys < first.apply("Min", last)
    scores += scores.like(0).where(hidden, -inf)
    if has_sink:  # one more score takes part, which belongs to no key
        sink = _wide(sinks).reshaped([-1, 1, 1]) if sinks else scores.like(0)
        column = sink.apply("Expand", scores.cut(3, 0, 1).apply("Shape"))
        weights = scores.joined(column, axis=3).apply("Softmax", axis=-1).cut(3, 0, -1)
    else:
        weights = scores.apply("Softmax", axis=-1)
        if local_window_size >= 0 and softcap <= 0:  # such padding may see no key at all
            weights *= (queries - local_window_size < last).to(weights.dtype)
    y = (weights.reshaped([0, kv_num_heads, -1, 0]) @ _wide(v)).reshaped([0, num_heads, -1, 0]).to(q.dtype)
    return [y.transposed(*HEADS_FIRST).reshaped([0, 0, num_heads * q.fixed(3)]), k, v]


def _cached(past: Term | None, new: Term, keys: Term, starts: Term) -> Term:
    """Give a cache that has, in each row of the batch, the past up to its start, then the new entries, and then zeros.

    The past is either just as long as it was filled, or a buffer of the greatest length. This serves both.
    """
    before, length = past.size(2) if past else keys.like(0), new.size(2)
    zeros = new.like(0).apply("Expand", new.cut(2, 0, 1).apply("Shape"))
    whole = past.joined(new, zeros, axis=2) if past else new.joined(zeros, axis=2)
    sources = ((keys - starts).apply("Min", length) + before).where(keys < starts, keys)
    firsts = (new.size(0) * new.size(1)).counted().reshaped([-1, new.fixed(1), 1]) * (before + length + 1)
    return whole.reshaped([-1, new.fixed(3)]).at(firsts + sources.unsqueezed(1))
