"""Shape rules for onnxruntime's own ops, as its CPU kernels size their results. Imported when a model has one."""

from onnx import TensorProto

from folding.dtypes import FLOAT
from folding.errors import Reason, require, required
from folding.kernels.checks import checked_axis
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Dim, Shape
from folding.shapes.elementwise import broadcasting, like_first, product_shape
from folding.shapes.facts import Fact, static_shape
from folding.shapes.indexing import joined_shape, with_size
from folding.shapes.registry import ShapeOrFact, Site, shape_rule
from folding.shapes.spatial import window_counts


def _kinds(names: str, domain: str = "com.microsoft") -> list[str]:
    return [f"{domain}::{name}" for name in names.split()]


def _blocked(names: str) -> list[str]:
    """Give the kinds of these ops on channels in blocks.

    The width of a block depends on the processor, but their shapes still read N, C, H, W.
    """
    return _kinds(names, "com.microsoft.nchwc")


def _of_rank(site: Site, fact: Fact, rank: int) -> Shape:
    shape = site.unknown(rank) if fact.shape is None else fact.shape
    require(len(shape) == rank, Reason.RANK_MISMATCH, "an input has rank {}, not {}", len(shape), rank)
    return shape


def _number(site: Site, name: str) -> int:
    require(name in site.attributes, Reason.BAD_ATTRIBUTE, "{} is missing", name)
    return int(site.attributes[name])


def _share(site: Site, size: Dim, parts: int) -> Dim:
    quotient = exact_quotient(size, parts)
    return site.algebra.fresh() if quotient is None else quotient


shape_rule(
    "SimplifiedLayerNormalization",
    *_kinds("Gelu FastGelu BiasGelu QuickGelu RotaryEmbedding DequantizeLinear"),
    *_kinds("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax"),
)(like_first)


@shape_rule(*_kinds("QuantizeLinear"))
def quantize(site: Site, data: Fact, scale: Fact, zero_point: Fact | None = None) -> ShapeOrFact:
    return Fact(zero_point.dtype if zero_point else TensorProto.UINT8, data.shape)


@shape_rule(*_kinds("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def skip_normalization(site: Site, data: Fact, *others: Fact | None) -> list[ShapeOrFact]:
    return [data.shape, None, None, data.shape]


@shape_rule(*_kinds("EmbedLayerNormalization QEmbedLayerNormalization"))
def embeddings(site: Site, ids: Fact, segments: Fact | None, words: Fact, *others: Fact | None) -> list[ShapeOrFact]:
    batch, length = _of_rank(site, ids, 2)
    shape = (batch, length, _of_rank(site, words, 2)[1])
    return [shape, (batch,), shape]


@shape_rule(*_kinds("QLinearAdd QLinearMul"))
def quantized_binary(site: Site, a: Fact, scale: Fact, zero: Fact | None, b: Fact, *others: Fact) -> ShapeOrFact:
    return broadcasting(site, a, b)


@shape_rule(*_kinds("QLinearWhere"))
def quantized_where(site: Site, *inputs: Fact) -> ShapeOrFact:
    return broadcasting(site, inputs[0], inputs[1], inputs[4])


@shape_rule(*_kinds("QLinearConcat"))
def quantized_concat(site: Site, *inputs: Fact) -> ShapeOrFact:
    return joined_shape(site, [part.shape for part in inputs[2::3]], _number(site, "axis"))


def _factor(site: Site, fact: Fact, side: str) -> Shape:
    shape = required(fact.shape)
    if site.attributes.get(f"transBatch{side}"):
        require(len(shape) >= 3, Reason.RANK_MISMATCH, "there is no batch axis to transpose")
        shape = (*shape[1:-1], shape[0], shape[-1])
    return shape[:-2] + shape[-2:][::-1] if site.attributes.get(f"trans{side}") else shape


@shape_rule(*_kinds("FusedMatMul FusedGemm DynamicQuantizeMatMul MatMulIntegerToFloat"))
def fused_matmul(site: Site, a: Fact, b: Fact, *others: Fact | None) -> ShapeOrFact:
    return product_shape(site, _factor(site, a, "A"), _factor(site, b, "B"))


@shape_rule(*_kinds("QGemm"))
def quantized_gemm(site: Site, *inputs: Fact | None) -> ShapeOrFact:
    a, b = required(inputs[0]), required(inputs[3])
    dtype = site.dtypes[0] if any(inputs[7:]) else FLOAT
    return Fact(dtype, product_shape(site, _factor(site, a, "A"), _factor(site, b, "B")))


@shape_rule(*_kinds("MatMulNBits MatMulBnb4"))
def packed_matmul(site: Site, a: Fact, *others: Fact | None) -> ShapeOrFact:
    rows = required(a.shape)[:-1]
    return *rows, _number(site, "N" if site.attributes.get("transB", 1) else "K")


@shape_rule(*_kinds("GatherBlockQuantized"))
def packed_gather(site: Site, data: Fact, indices: Fact, *others: Fact | None) -> ShapeOrFact:
    shape = required(data.shape)
    axis = checked_axis(site.attributes.get("gather_axis", 0), len(shape))
    if required(data.dtype or None) == TensorProto.UINT8:  # a byte then holds several elements of the last axis
        shape = with_size(shape, len(shape) - 1, shape[-1] * (8 // max(site.attributes.get("bits", 4), 1)))
    return shape[:axis] + required(indices.shape) + shape[axis + 1 :]


@shape_rule(*_kinds("DynamicQuantizeLSTM"))
def quantized_lstm(site: Site, data: Fact, *others: Fact | None) -> list[ShapeOrFact]:
    length, batch, _ = _of_rank(site, data, 3)
    directions = 2 if site.attributes.get("direction") == "bidirectional" else 1
    state = (directions, batch, _number(site, "hidden_size"))
    return [(length, *state), state, state]


@shape_rule(*_kinds("Attention QAttention"))
def attention(site: Site, data: Fact, weights: Fact, *others: Fact | None) -> list[ShapeOrFact]:
    """Give the shapes of the result and of the cache.

    As in all attentions, the cache's length is unknown: it depends on whether the runtime shares its buffer with the
    past.
    """
    batch, length, _ = _of_rank(site, data, 3)
    sizes = site.attributes.get("qkv_hidden_sizes")
    width = sizes[-1] if sizes else _share(site, _of_rank(site, weights, 2)[1], 3)
    heads = _number(site, "num_heads")
    return [(batch, length, width), (2, batch, heads, site.algebra.fresh(), _share(site, width, heads))]


@shape_rule(*_kinds("MultiHeadAttention"))
def multi_head_attention(site: Site, query: Fact, *others: Fact | None) -> list[ShapeOrFact]:
    batch, length, _ = _of_rank(site, query, 3)
    values = required(required(others[1] if len(others) > 1 else None).shape)
    require(len(values) in (3, 4), Reason.RANK_MISMATCH, "value has rank {}", len(values))
    return [(batch, length, values[2] if len(values) == 3 else values[1] * values[3])]


@shape_rule(*_kinds("GroupQueryAttention"))
def group_query_attention(site: Site, query: Fact, key: Fact | None, *others: Fact | None) -> list[ShapeOrFact]:
    batch, length, width = _of_rank(site, query, 3)
    heads, groups = _number(site, "num_heads"), _number(site, "kv_num_heads")
    size = _share(site, width, heads if key else heads + 2 * groups)  # without a key, the query holds all three
    for past in filter(None, others[1:3]):
        site.needs_equal(_of_rank(site, past, 4)[3], size)
    caches: list[ShapeOrFact] = [(batch, groups, site.algebra.fresh(), size) for _ in range(2)]
    return [(batch, length, width if key else size * heads), *caches]


def _channels_last(site: Site) -> bool:
    return bool(site.attributes.get("channels_last")) or site.operation.op_type.startswith("Nhwc")


def _image(site: Site, data: Fact) -> tuple[Dim, Dim, Shape]:
    """Give the batch size, the channels and the other sizes of an image."""
    shape = required(data.shape)
    require(len(shape) >= 3, Reason.RANK_MISMATCH, "an image has rank {}", len(shape))
    return (shape[0], shape[-1], shape[1:-1]) if _channels_last(site) else (shape[0], shape[1], shape[2:])


def _laid_out(site: Site, batch: Dim, channels: Dim, sizes: Shape) -> Shape:
    return (batch, *sizes, channels) if _channels_last(site) else (batch, channels, *sizes)


@shape_rule(*_kinds("FusedConv QLinearConv"), *_blocked("Conv"))
def conv(site: Site, data: Fact, *others: Fact) -> ShapeOrFact:
    filters = required(others[2 if site.operation.op_type == "QLinearConv" else 0].shape)
    batch, _, sizes = _image(site, data)
    counts = window_counts(site, sizes, required(static_shape(filters[2:])))
    return _laid_out(site, batch, filters[0], counts)


@shape_rule(*_kinds("QLinearAveragePool NhwcMaxPool"), *_blocked("MaxPool AveragePool"))
def pool(site: Site, data: Fact, *others: Fact | None) -> ShapeOrFact:
    batch, channels, sizes = _image(site, data)
    return _laid_out(site, batch, channels, window_counts(site, sizes, required(site.attributes.get("kernel_shape"))))


@shape_rule(*_kinds("QLinearGlobalAveragePool"), *_blocked("GlobalMaxPool GlobalAveragePool"))
def global_pool(site: Site, data: Fact, *others: Fact | None) -> ShapeOrFact:
    batch, channels, sizes = _image(site, data)
    return _laid_out(site, batch, channels, (1,) * len(sizes))


@shape_rule(*_blocked("Upsample"))
def upsample(site: Site, data: Fact) -> ShapeOrFact:
    scales = required(site.attributes.get("scales"))
    return tuple(size * scale for size, scale in zip(_of_rank(site, data, len(scales)), scales))


@shape_rule(*_blocked("ReorderInput"))
def into_blocks(site: Site, data: Fact) -> ShapeOrFact:
    batch, _, sizes = _image(site, data)
    return batch, site.algebra.fresh(), *sizes


@shape_rule(*_blocked("ReorderOutput"))
def out_of_blocks(site: Site, data: Fact) -> ShapeOrFact:
    shape = _of_rank(site, data, 4)
    return _laid_out(site, shape[0], _number(site, "channels"), shape[2:])
