"""The axis map: along which axis of each input an axis of a node's result runs, position for position.

An axis that the map leaves out is one that the op mixes, makes or resizes, or one of which too little is known.
"""

from collections.abc import Callable, Iterable

from folding.descriptions.arguments import (
    RESHAPES,
    axis_of,
    constant_of,
    cuts_of,
    list_of,
    operand,
    optional,
    perm_of,
    result,
    shape_of,
)
from folding.dtypes import DOUBLE, FLOAT, FLOATS
from folding.errors import NotChanged, required
from folding.graph.ir import Node
from folding.kernels.checks import checked_axes
from folding.kernels.linear import einsum_labels
from folding.kernels.padding import margins
from folding.kernels.reductions import reduced_axes
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Dim, Shape, product
from folding.shapes.elementwise import BROADCASTING, REDUCTIONS, UNARY

AxisMap = dict[int, dict[int, int]]  # for an axis of the result: by the position of an input, its axis
Mapper = Callable[[Node], AxisMap]

ELEMENTWISE = frozenset({*UNARY, *BROADCASTING, "Cast", "Clip", "PRelu", "Identity"})
QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
# Where one of these has an axis of size 1 in the map, that is stretched. Any other op needs the result's size there.
STRETCHING = ELEMENTWISE | {"MatMul", "Gemm", "Einsum", "LayerNormalization", "RMSNormalization"}

_MOVING = frozenset({*RESHAPES, "Identity", "Transpose", "Slice", "Split", "Concat", "Gather", "Pad"})
_ROUNDED_ONCE = frozenset("Add Sub Mul Div Neg Abs Sqrt Cast Equal Less Greater IsNaN DequantizeLinear".split())  # noqa: SIM905
_MAPPERS: dict[str, Mapper] = {}


def axis_map(node: Node) -> AxisMap:
    try:
        return _MAPPERS[node.kind](node) if node.kind in _MAPPERS and node.outputs[0] else {}
    except NotChanged:
        return {}


def rounds_by_shape(node: Node) -> bool:
    """Whether a runtime may give an element other last bits in a tensor of another shape, as it sums or vectorises."""
    dtypes = {value.fact.dtype for value in (*node.inputs, *node.outputs) if value} & {0, *FLOATS}
    return bool(dtypes) and node.kind not in _MOVING and not (node.kind in _ROUNDED_ONCE and dtypes <= {FLOAT, DOUBLE})


def _maps(*kinds: str) -> Callable[[Mapper], Mapper]:
    def register(mapper: Mapper) -> Mapper:
        _MAPPERS.update(dict.fromkeys(kinds, mapper))
        return mapper

    return register


def _rank(node: Node) -> int:
    return len(shape_of(result(node)))


def _same_but(node: Node, mixed: Iterable[int]) -> AxisMap:
    """For a result that is laid out like the first input."""
    return {axis: {0: axis} for axis in sorted(set(range(_rank(node))).difference(mixed))}


@_maps(*ELEMENTWISE)
def _aligned(node: Node) -> AxisMap:
    """The axes of all inputs line up from the last one."""
    rank = _rank(node)
    inputs = node.inputs[:1] if node.kind == "Clip" else node.inputs
    missing = {position: rank - len(shape_of(value)) for position, value in enumerate(inputs) if value}
    return {axis: {position: axis - n for position, n in missing.items() if axis >= n} for axis in range(rank)}


@_maps("Concat", "Split")
def _along_one_axis(node: Node) -> AxisMap:
    count = len(node.inputs) if node.kind == "Concat" else 1
    return {axis: dict.fromkeys(range(count), axis) for axis in _same_but(node, [axis_of(node)])}


@_maps("Slice")
def _slice(node: Node) -> AxisMap:
    return _same_but(node, cuts_of(node))


@_maps("Gather")
def _gather(node: Node) -> AxisMap:
    axis, count = axis_of(node), len(shape_of(operand(node, 1)))
    return {
        i: {0: i} if i < axis else {1: i - axis} if i < axis + count else {0: i - count + 1} for i in range(_rank(node))
    }


@_maps("Transpose")
def _transpose(node: Node) -> AxisMap:
    return {axis: {0: source} for axis, source in enumerate(perm_of(node))}


@_maps(*RESHAPES)
def _reshape(node: Node) -> AxisMap:
    source, shape = shape_of(operand(node)), shape_of(result(node))
    found = {axis: factor_in(source, size, product(shape[axis + 1 :])) for axis, size in enumerate(shape)}
    return {axis: {0: place[0]} for axis, place in found.items() if place and source[place[0]] == shape[axis]}


def factor_in(shape: Shape, size: Dim, stride: Dim) -> tuple[int, Dim] | None:
    """Where a shape has an axis of this size and stride, perhaps merged with others: the axis, and its stride there."""
    for axis in reversed(range(len(shape))):
        inner = exact_quotient(stride, product(shape[axis + 1 :]))
        if inner is not None and size != 1 and exact_quotient(shape[axis], size * inner) is not None:
            return axis, inner
    return None


@_maps("MatMul")
def _matmul(node: Node) -> AxisMap:
    a, b = (len(shape_of(operand(node, position))) for position in (0, 1))
    batch = max(a, b, 2) - 2
    axes = [{i: rank - 2 - back for i, rank in enumerate((a, b)) if rank - 2 >= back} for back in range(batch, 0, -1)]
    axes += [{0: a - 2}] if a > 1 else []
    axes += [{1: b - 1}] if b > 1 else []
    return dict(enumerate(axes))


@_maps("Gemm")
def _gemm(node: Node) -> AxisMap:
    attributes = node.operation.attributes
    axes = {0: {0: int(bool(attributes["transA"]))}, 1: {1: int(not attributes["transB"])}}
    rank = len(shape_of(bias)) if (bias := optional(node, 2)) else 0
    for own, axis in enumerate(range(2)[2 - rank :]):
        axes[axis][2] = own
    return axes if _rank(node) == 2 and rank <= 2 else {}


@_maps("Einsum")
def _einsum(node: Node) -> AxisMap:
    ranks = [len(shape_of(required(value))) for value in node.inputs]
    operands, kept = einsum_labels(node.operation.attributes["equation"], ranks)
    return {
        axis: {position: labels.index(label) for position, labels in enumerate(operands) if label in labels}
        for axis, label in enumerate(kept)
        if all(labels.count(label) < 2 for labels in operands)
    }


def reduced_by(node: Node) -> tuple[int, ...]:
    """The axes of its input that a reduction, ArgMax or ArgMin works along."""
    if node.kind in ("ArgMax", "ArgMin"):
        return (axis_of(node),)
    noop = node.operation.attributes.get("noop_with_empty_axes", 0)
    return reduced_axes(list_of(node, 1, "axes"), len(shape_of(operand(node))), noop)


@_maps(*REDUCTIONS, "ArgMax", "ArgMin")
def _reduction(node: Node) -> AxisMap:
    mixed = reduced_by(node)
    if node.operation.attributes["keepdims"]:
        return _same_but(node, mixed)
    kept = (axis for axis in range(len(shape_of(operand(node)))) if axis not in mixed)
    return {axis: {0: source} for axis, source in enumerate(kept)}


@_maps("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def _softmax(node: Node) -> AxisMap:
    flattens = node.kind != "LpNormalization" and node.operation.version < 13
    return _same_but(node, range(axis_of(node), _rank(node)) if flattens else [axis_of(node)])


@_maps("LayerNormalization", "RMSNormalization")
def _layer_normalisation(node: Node) -> AxisMap:
    return {axis: inputs for axis, inputs in _aligned(node).items() if axis < axis_of(node)}


@_maps("BatchNormalization", "InstanceNormalization")
def _channel_normalisation(node: Node) -> AxisMap:
    axes = _same_but(node, range(2, _rank(node)) if node.kind == "InstanceNormalization" else ())
    if 1 not in axes or not node.operation.attributes.get("spatial", 1):
        return {}
    return axes | {1: dict.fromkeys(range(1, len(node.inputs)), 0) | {0: 1}}


@_maps("GroupNormalization", "LRN", "DepthToSpace", "SpaceToDepth")
def _batch_only(node: Node) -> AxisMap:
    return _same_but(node, range(1, _rank(node)))


@_maps("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _pool(node: Node) -> AxisMap:
    return _same_but(node, range(2, _rank(node)))


@_maps("Conv", "ConvTranspose")
def _convolution(node: Node) -> AxisMap:
    """With one group for each channel, `group` has to follow the channels."""
    group, weights = node.operation.attributes["group"], shape_of(operand(node, 1))
    bias = {2: 0} if optional(node, 2) else {}
    if group == 1:
        return {0: {0: 0}, 1: {1: int(node.kind == "ConvTranspose")} | bias}
    return {0: {0: 0}} | ({1: {0: 1, 1: 0} | bias} if weights[:2] == (group, 1) else {})


@_maps("Pad")
def _pad(node: Node) -> AxisMap:
    widths = margins(required(list_of(node, 1, "pads")), list_of(node, 3, "axes"), _rank(node))
    return _same_but(node, (axis for axis, width in enumerate(widths) if width != (0, 0)))


@_maps("Resize", "Upsample")
def _resize(node: Node) -> AxisMap:
    """Where it is given `sizes`, these have to follow the input's."""
    get, rank = node.operation.attributes.get, _rank(node)
    if (
        get("coordinate_transformation_mode", "").startswith("tf_")
        or get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        return {}  # these shift or scale an axis that seems to be left alone
    listed = checked_axes(get("axes") or range(rank), rank)
    if (sizes := optional(node, 3)) and sizes.fact.shape != (0,):
        return _same_but(
            node, (axis for axis in listed if shape_of(operand(node))[axis] != shape_of(result(node))[axis])
        )
    given = optional(node, 2 if node.operation.version >= 11 else 1)
    scales = required(constant_of(given)).array().ravel() if given else required(get("scales"))
    return _same_but(node, (axis for axis, scale in zip(listed, scales) if scale != 1))


def has_one_scale(node: Node) -> bool:
    return node.operation.version < 13 or shape_of(operand(node, 1)) in ((), (1,))


@_maps(*QUANTIZING)
def _quantizing(node: Node) -> AxisMap:
    parameters = [position for position in (1, 2) if optional(node, position)]
    if node.operation.attributes.get("block_size"):
        return {axis: dict.fromkeys((0, *parameters), axis) for axis in _same_but(node, [axis_of(node)])}
    if has_one_scale(node):
        return _same_but(node, ())
    return _same_but(node, ()) | {axis_of(node): dict.fromkeys(parameters, 0) | {0: axis_of(node)}}
