"""Scaled dot-product attention. `onnx.reference` gets it wrong up to onnx 1.21."""

import numpy as np

from folding.dtypes import Array, is_float
from folding.errors import Reason, require
from folding.kernels.checks import inexact, reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import finite, rounded, wide
from folding.ops.operations import Operation


@kernel("Attention")
def attention(q: Array, k: Array, v: Array, *others: Array | None, operation: Operation) -> tuple[Array, ...]:
    mask, past_key, past_value, lengths = (*others, None, None, None, None)[:4]
    attributes, dtype, flat = operation.attributes, q.dtype, q.ndim == 3
    inexact("Attention")
    require(all(a is None or a.size for a in (q, k, v, *others)), Reason.UNDEFINED_RESULT, "an input is empty")
    require(k.ndim == v.ndim == q.ndim in (3, 4), Reason.RANK_MISMATCH, "Q, K and V must all have rank 3 or 4")
    if flat:
        q = _split_heads(q, attributes.get("q_num_heads", 0))
        k, v = (_split_heads(x, attributes.get("kv_num_heads", 0)) for x in (k, v))
    batch, heads, queries, width = q.shape
    fits = k.shape[:3] == v.shape[:3] and (len(k), k.shape[3], heads % k.shape[1]) == (batch, width, 0)
    require(fits, Reason.SHAPE_MISMATCH, "Q, K and V do not fit each other")
    new_keys = k.shape[2]
    if past_key is not None or past_value is not None:
        _agreed(not attributes["is_causal"] or queries == new_keys, "a causal mask beside a cache")
        _agreed(lengths is None, "padding beside a cache")
        k, v = _after(past_key, k), _after(past_value, v)
        require(k.shape[2] == v.shape[2], Reason.SHAPE_MISMATCH, "past_key and past_value differ in length")
    shape = (batch, heads, queries, k.shape[2])
    reserve(shape, np.float64)
    reserve((batch, heads, queries + k.shape[2], width + v.shape[3]), np.float64)
    spend(batch * heads * queries * k.shape[2] * (20 + (width + v.shape[3]) // 4))
    visible = _visible(shape, k.shape[2] - new_keys, lengths, operation)
    bias = np.where(visible, 0.0 if mask is None else _bias(mask, shape, visible, lengths), -np.inf)

    cap, mode = attributes["softcap"], attributes["qk_matmul_output_mode"]
    require(cap >= 0 and 0 <= mode <= 3, Reason.BAD_ATTRIBUTE, "softcap or qk_matmul_output_mode is out of range")
    gives_scores = operation.outputs[3:] == (True,)
    _agreed(not (gives_scores and cap and mode == 0), "whether the scores that it gives out are capped")
    _agreed(attributes.get("scale", 1) > 0, "a scale that is not positive")
    keys, values = (finite(x).repeat(heads // x.shape[1], 1) for x in (k, v))
    scores = finite(q) @ keys.swapaxes(2, 3) * attributes.get("scale", width**-0.5)
    capped = cap * np.tanh(scores / cap) if cap else scores
    biased = capped + bias
    weights = np.exp(biased - biased.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    y = (weights @ values).swapaxes(1, 2).reshape(batch, queries, -1) if flat else weights @ values
    results = (rounded(finite(y), dtype), k, v)
    if gives_scores:
        return *results, rounded(finite((scores, capped, biased, weights)[mode]), dtype)
    return (*results, k)[: len(operation.outputs)]  # a fourth output without a name is dropped


def _agreed(condition: object, what: str) -> None:
    require(condition, Reason.RUNTIMES_DISAGREE, "the spec and onnxruntime differ on {}", what)


def _split_heads(x: Array, heads: int) -> Array:
    require(heads > 0 and x.shape[2] % heads == 0, Reason.SHAPE_MISMATCH, "the number of heads does not fit")
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _after(past: Array | None, new: Array) -> Array:
    fits = past is not None and past.ndim == 4 and past.shape[:2] + past.shape[3:] == new.shape[:2] + new.shape[3:]
    require(fits, Reason.SHAPE_MISMATCH, "the cache does not fit K and V")
    return np.concatenate([np.asarray(past), new], 2)


def _visible(shape: tuple[int, ...], past: int, lengths: Array | None, operation: Operation) -> Array:
    """Mark the keys that each query sees, going by positions alone."""
    batch, _, queries, keys = shape
    causal = operation.attributes["is_causal"]
    left, right = (operation.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    key, position, end = np.arange(keys), np.arange(queries)[:, None] + past, np.array(keys)
    if lengths is not None:
        require(lengths.shape == (batch,), Reason.SHAPE_MISMATCH, "nonpad_kv_seqlen does not fit the batch")
        _agreed(((lengths >= (queries if causal else 1)) & (lengths <= keys)).all(), "this padding")
        end = lengths.reshape(batch, 1, 1, 1)
        position = position + end - queries
    visible = np.broadcast_to(key < end, (batch, 1, queries, keys))
    if left >= 0:
        visible = visible & (position - key <= left)
    if causal or right >= 0:
        visible = visible & (key - position <= (0 if causal else right))
    return visible


def _bias(mask: Array, shape: tuple[int, ...], visible: Array, lengths: Array | None) -> Array:
    fits = 2 <= mask.ndim <= 4 and all(size in (1, whole) for size, whole in zip(mask.shape[-2::-1], shape[-2::-1]))
    require(fits and mask.shape[-1] <= shape[-1], Reason.SHAPE_MISMATCH, "the mask does not fit the scores")
    _agreed(mask.dtype == bool or is_float(mask.dtype), "a mask of integers")
    _agreed(mask.shape[-1] >= (shape[-1] if lengths is None else lengths.max()), "a mask that is shorter than the keys")
    _agreed(mask.shape[-2] == shape[-2] or (visible == visible[:, :, :1]).all(), "a causal mask that the queries share")
    bias = np.full((*mask.shape[:-1], shape[-1]), -np.inf)
    bias[..., : mask.shape[-1]] = np.where(mask, 0, -np.inf) if mask.dtype == bool else wide(mask)
    # Beside a huge finite mask, float32 loses the scores and float64 does not.
    _agreed((visible & (bias >= -100)).any(-1).all(), "a hidden row")
    _agreed((bias < 100).all(), "a mask of large values")
    return bias
