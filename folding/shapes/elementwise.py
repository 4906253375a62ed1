"""Shape rules for ops that keep or broadcast their inputs' shapes, and for reductions and products."""

from onnx import TensorProto

from folding.dtypes import BOOL, DOUBLE, FLOAT, INT64, NUMPY
from folding.errors import Reason, require, required
from folding.kernels.checks import checked_axis
from folding.kernels.linear import einsum_labels
from folding.kernels.reductions import reduced_axes
from folding.ops.traits import BROADCASTING, REDUCTIONS, UNARY
from folding.shapes.calculus import broadcast, broadcast_shapes
from folding.shapes.dims import Dim, Shape, low
from folding.shapes.facts import Fact
from folding.shapes.registry import ShapeOrFact, Site, shape_rule

_SHAPED_LIKE_FIRST = """BatchNormalization CastLike Clip CumProd CumSum GroupNormalization Hardmax InstanceNormalization
    LRN LayerNormalization LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization RMSNormalization
    RegexFullMatch ReverseSequence RotaryEmbedding Softmax TensorScatter Trilu""".split()  # noqa: SIM905


@shape_rule(*UNARY, *_SHAPED_LIKE_FIRST)
def like_first(site: Site, data: Fact, *others: Fact | None) -> ShapeOrFact:
    return data.shape


@shape_rule(*BROADCASTING)
def broadcasting(site: Site, first: Fact, *others: Fact) -> ShapeOrFact:
    shape = first.shape
    if "broadcast" in site.attributes:
        return shape  # before opset 7 only the second input is stretched
    for other in others:
        shape = None if shape is None or other.shape is None else broadcast_shapes(shape, other.shape)
    return shape


@shape_rule("PRelu")
def prelu(site: Site, data: Fact, slope: Fact) -> ShapeOrFact:
    """Give no shape where onnxruntime surely stretches the data to fit the slope, since ONNX's inference does not."""
    if site.version < 7:
        return data.shape
    if data.shape is None or slope.shape is None:
        return None
    pairs = zip(reversed(data.shape), reversed(slope.shape))
    is_stretched = len(slope.shape) > len(data.shape) or any(own == 1 and other != 1 for own, other in pairs)
    return None if is_stretched else broadcast_shapes(data.shape, slope.shape)


@shape_rule("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
def loss(site: Site, scores: Fact, labels: Fact, weights: Fact | None = None) -> list[ShapeOrFact]:
    is_vector = weights is None or weights.shape is None or len(weights.shape) == 1
    require(is_vector, Reason.RANK_MISMATCH, "its weights are no vector")
    shapes: list[ShapeOrFact] = [labels.shape if site.attributes["reduction"] == "none" else (), scores.shape]
    return shapes[: len(site.operation.outputs)]


@shape_rule("Identity")
def identity(site: Site, data: Fact) -> ShapeOrFact:
    return data


@shape_rule("Cast", "BitCast")
def cast(site: Site, data: Fact) -> ShapeOrFact:
    to = site.attributes["to"]
    if to == data.dtype and to:
        return data
    fact = Fact(to if to in NUMPY else 0, data.shape)
    if site.operation.kind == "Cast" and to in (FLOAT, DOUBLE) and data.symbols and len(data.symbols) == 1:
        fact.rounded = data.symbols[0]
    return fact


@shape_rule("Dropout")
def dropout(site: Site, data: Fact, *others: Fact | None) -> list[ShapeOrFact]:
    return [data.shape, Fact(BOOL if site.version >= 10 else 0, data.shape)]


@shape_rule("RandomNormalLike", "RandomUniformLike", "Bernoulli", "EyeLike")
def typed_like(site: Site, data: Fact) -> ShapeOrFact:
    dtype = site.attributes.get("dtype", data.dtype)
    return Fact(dtype if dtype in NUMPY else 0, data.shape)


@shape_rule("QuantizeLinear")
def quantize(site: Site, data: Fact, scale: Fact, zero_point: Fact | None = None) -> ShapeOrFact:
    dtype = zero_point.dtype if zero_point else site.attributes.get("output_dtype") or TensorProto.UINT8
    return Fact(dtype if dtype in NUMPY else 0, data.shape)


@shape_rule("DequantizeLinear")
def dequantize(site: Site, data: Fact, scale: Fact, zero_point: Fact | None = None) -> ShapeOrFact:
    dtype = site.attributes.get("output_dtype") or (scale.dtype if site.version >= 19 else FLOAT)
    return Fact(dtype if dtype in NUMPY else 0, data.shape)


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize(site: Site, data: Fact) -> list[ShapeOrFact]:
    return [data.shape, (), ()]


def _reduced(shape: Shape, axes: tuple[int, ...], keepdims: int) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


@shape_rule(*REDUCTIONS)
def reduce(site: Site, data: Fact, axes: Fact | None = None) -> ShapeOrFact:
    keepdims, noop = site.attributes["keepdims"], site.attributes.get("noop_with_empty_axes", 0)
    if axes is not None and axes.tensor is None:
        return site.unknown(len(required(data.shape))) if keepdims else None
    listed = site.integers("axes", axes)
    if not listed and not keepdims and not noop:
        return ()
    shape = required(data.shape)
    reduced = _reduced(shape, reduced_axes(listed, len(shape), noop), keepdims)
    # onnxruntime's sum of one element clears the sign of -0.0, and its int64 product goes through a double.
    kind = site.operation.kind
    keeps_one_element = kind in ("ReduceMax", "ReduceMin") or (kind == "ReduceProd" and data.dtype != INT64)
    return data if keeps_one_element and data.dtype and reduced == shape else reduced


@shape_rule("ArgMax", "ArgMin")
def arg_extreme(site: Site, data: Fact) -> ShapeOrFact:
    shape = required(data.shape)
    return _reduced(shape, (checked_axis(site.attributes["axis"], len(shape)),), site.attributes["keepdims"])


def product_shape(site: Site, a: Shape, b: Shape) -> Shape:
    require(a and b, Reason.RANK_MISMATCH, "an operand has rank 0")
    site.needs_equal(a[-1], b[-2:][0])
    for sizes in zip(a[-3::-1], b[-3::-1]):
        if max(map(low, sizes)) > 1:  # an empty axis does not broadcast to that
            site.needs_positive(min(sizes, key=low))
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@shape_rule("MatMul", "MatMulInteger")
def matmul(site: Site, a: Fact, b: Fact, *zero_points: Fact | None) -> ShapeOrFact:
    return product_shape(site, required(a.shape), required(b.shape))


@shape_rule("QLinearMatMul")
def quantized_matmul(site: Site, a: Fact, a_scale: Fact, a_zero: Fact, b: Fact, *others: Fact) -> ShapeOrFact:
    return product_shape(site, required(a.shape), required(b.shape))


@shape_rule("Gemm")
def gemm(site: Site, a: Fact, b: Fact, c: Fact | None = None) -> ShapeOrFact:
    operands = []
    for operand, flipped in ((a, site.attributes["transA"]), (b, site.attributes["transB"])):
        shape = required(site.unknown(2) if operand.shape is None and site.version < 29 else operand.shape)
        require(len(shape) == 2 or site.version >= 29, Reason.RANK_MISMATCH, "an operand is no matrix")
        operands.append(shape[:-2] + shape[-2:][::-1] if flipped else shape)
    return product_shape(site, *operands)


@shape_rule("Einsum")
def einsum(site: Site, *operands: Fact) -> ShapeOrFact:
    """Broadcast the sizes of each label. ONNX's own inference takes the first, though a 1 there may broadcast."""
    shapes = [required(operand.shape) for operand in operands]
    labels, kept = einsum_labels(site.attributes["equation"], list(map(len, shapes)))
    sizes: dict[str, Dim] = {}
    for own, shape in zip(labels, shapes):
        for label, size in zip(own, shape):
            sizes[label] = broadcast(sizes.get(label, 1), size)
    return tuple(sizes[label] for label in kept)
