"""The axis map: along which axis of each input an axis of a node's result runs, position for position.

An axis that the map leaves out is one that the op mixes, makes or resizes, or one of which too little is known.
"""

from collections.abc import Callable, Iterable

from folding.analysis.arguments import axis_of, constant_of, list_of, operand, optional, perm_of, result, shape_of
from folding.analysis.modelled import ANY_NUMBER, INTERPOLATION, WINDOW, Modelled
from folding.analysis.views import factor_in
from folding.analysis.windows import cuts_of
from folding.errors import NotChanged, Reason, matched, require, required
from folding.graph.ir import Node
from folding.kernels.checks import checked_axes
from folding.kernels.linear import einsum_labels
from folding.kernels.padding import margins
from folding.kernels.reductions import reduced_axes
from folding.ops.traits import ELEMENTWISE, REDUCTIONS, RESHAPES
from folding.shapes.dims import product

AxisMap = dict[int, dict[int, int]]  # for an axis of the result: by the position of an input, its axis
Mapper = Callable[[Node], AxisMap]


_PER_ELEMENT = "alpha beta gamma bias lambd approximate min max detect_negative detect_positive direction fmod"
_MAPPERS: dict[str, tuple[Mapper, Modelled]] = {}


def axis_map(node: Node) -> AxisMap:
    """Give the axis map of a node. It is empty if the op has no mapper, or if the mapper refuses the node."""
    if node.kind not in _MAPPERS or not node.outputs[0]:
        return {}
    mapper, modelled = _MAPPERS[node.kind]
    try:
        modelled.require(node)
        return mapper(node)
    except NotChanged:
        return {}


def _maps(*kinds: str, attributes: str = "", inputs: int = 1) -> Callable[[Mapper], Mapper]:
    """Register the mapper of these ops, with the attributes and the number of inputs that it models."""

    def register(mapper: Mapper) -> Mapper:
        _MAPPERS.update(dict.fromkeys(kinds, (mapper, Modelled(attributes, inputs))))
        return mapper

    return register


def _rank(node: Node) -> int:
    return len(shape_of(result(node)))


def _same_but(node: Node, mixed: Iterable[int]) -> AxisMap:
    """Map each axis of the result to the same axis of the first input, except those that the op mixes."""
    return {axis: {0: axis} for axis in sorted(set(range(_rank(node))).difference(mixed))}


@_maps(*ELEMENTWISE, attributes=f"{_PER_ELEMENT} to saturate round_mode", inputs=ANY_NUMBER)
def _aligned(node: Node) -> AxisMap:
    """Map the axes of an elementwise op, whose inputs line up from the last axis."""
    rank = _rank(node)
    inputs = node.inputs[:1] if node.kind == "Clip" else node.inputs
    missing = {position: rank - len(shape_of(value)) for position, value in enumerate(inputs) if value}
    return {axis: {position: axis - n for position, n in missing.items() if axis >= n} for axis in range(rank)}


@_maps("Concat", "Split", attributes="axis split num_outputs", inputs=ANY_NUMBER)
def _along_one_axis(node: Node) -> AxisMap:
    count = len(node.inputs) if node.kind == "Concat" else 1
    return {axis: dict.fromkeys(range(count), axis) for axis in _same_but(node, [axis_of(node)])}


@_maps("Slice", attributes="starts ends axes", inputs=5)
def _slice(node: Node) -> AxisMap:
    return _same_but(node, cuts_of(node))


@_maps("Gather", attributes="axis", inputs=2)
def _gather(node: Node) -> AxisMap:
    axis, count = axis_of(node), len(shape_of(operand(node, 1)))
    return {
        i: {0: i} if i < axis else {1: i - axis} if i < axis + count else {0: i - count + 1} for i in range(_rank(node))
    }


@_maps("Transpose", attributes="perm")
def _transpose(node: Node) -> AxisMap:
    return {axis: {0: source} for axis, source in enumerate(perm_of(node))}


@_maps(*RESHAPES, attributes="allowzero axes axis", inputs=2)
def _reshape(node: Node) -> AxisMap:
    source, shape = shape_of(operand(node)), shape_of(result(node))
    found = {axis: factor_in(source, size, product(shape[axis + 1 :])) for axis, size in enumerate(shape)}
    return {axis: {0: place[0]} for axis, place in found.items() if place and source[place[0]] == shape[axis]}


@_maps("MatMul", inputs=2)
def _matmul(node: Node) -> AxisMap:
    """Map the batch axes to the operands that have them, the rows to the first and the columns to the second."""
    a, b = (len(shape_of(operand(node, position))) for position in (0, 1))
    batch = max(a, b, 2) - 2
    axes = [{i: rank - 2 - back for i, rank in enumerate((a, b)) if rank - 2 >= back} for back in range(batch, 0, -1)]
    axes += [{0: a - 2}] if a > 1 else []
    axes += [{1: b - 1}] if b > 1 else []
    return dict(enumerate(axes))


@_maps("Gemm", attributes="alpha beta transA transB", inputs=3)
def _gemm(node: Node) -> AxisMap:
    attributes = node.operation.attributes
    axes = {0: {0: int(bool(attributes["transA"]))}, 1: {1: int(not attributes["transB"])}}
    rank = len(shape_of(bias)) if (bias := optional(node, 2)) else 0
    for own, axis in enumerate(range(2)[2 - rank :]):
        axes[axis][2] = own
    return axes if _rank(node) == 2 and rank <= 2 else {}


@_maps("Einsum", attributes="equation", inputs=ANY_NUMBER)
def _einsum(node: Node) -> AxisMap:
    shapes = [shape_of(matched(value)) for value in node.inputs]
    operands, kept = einsum_labels(node.operation.attributes["equation"], list(map(len, shapes)))
    # ONNX infers a label's size from the first operand that has it. Where that one is stretched, onnxruntime plans
    # its buffers by a wrong shape, and only luck lets the model run.
    first = {label: size for labels, shape in zip(operands[::-1], shapes[::-1]) for label, size in zip(labels, shape)}
    if tuple(first[label] for label in kept) != shape_of(result(node)):
        return {}
    return {
        axis: {position: labels.index(label) for position, labels in enumerate(operands) if label in labels}
        for axis, label in enumerate(kept)
        if all(labels.count(label) < 2 for labels in operands)
    }


def reduced_by(node: Node) -> tuple[int, ...]:
    """Give the axes of its input that a reduction, ArgMax or ArgMin works along."""
    if node.kind in ("ArgMax", "ArgMin"):
        return (axis_of(node),)
    noop = node.operation.attributes.get("noop_with_empty_axes", 0)
    return reduced_axes(list_of(node, 1, "axes"), len(shape_of(operand(node))), noop)


@_maps(
    *REDUCTIONS, "ArgMax", "ArgMin", attributes="axes axis keepdims noop_with_empty_axes select_last_index", inputs=2
)
def _reduction(node: Node) -> AxisMap:
    mixed = reduced_by(node)
    if node.operation.attributes["keepdims"]:
        return _same_but(node, mixed)
    kept = (axis for axis in range(len(shape_of(operand(node)))) if axis not in mixed)
    return {axis: {0: source} for axis, source in enumerate(kept)}


@_maps("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", attributes="axis p")
def _softmax(node: Node) -> AxisMap:
    flattens = node.kind != "LpNormalization" and node.operation.version < 13
    return _same_but(node, range(axis_of(node), _rank(node)) if flattens else [axis_of(node)])


@_maps("LayerNormalization", "RMSNormalization", attributes="axis epsilon stash_type", inputs=3)
def _layer_normalisation(node: Node) -> AxisMap:
    return {axis: inputs for axis, inputs in _aligned(node).items() if axis < axis_of(node)}


@_maps("BatchNormalization", "InstanceNormalization", attributes="epsilon momentum", inputs=5)
def _channel_normalisation(node: Node) -> AxisMap:
    axes = _same_but(node, range(2, _rank(node)) if node.kind == "InstanceNormalization" else ())
    if 1 not in axes:
        return {}
    return axes | {1: dict.fromkeys(range(1, len(node.inputs)), 0) | {0: 1}}


@_maps(
    "GroupNormalization",
    "LRN",
    "DepthToSpace",
    "SpaceToDepth",
    attributes="num_groups epsilon stash_type alpha beta bias size blocksize mode",
    inputs=3,
)
def _batch_only(node: Node) -> AxisMap:
    return _same_but(node, range(1, _rank(node)))


@_maps(
    "MaxPool",
    "AveragePool",
    "LpPool",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GlobalLpPool",
    attributes=f"{WINDOW} ceil_mode count_include_pad p",
)
def _pool(node: Node) -> AxisMap:
    """Map the batch and the channels, unless onnxruntime plans its buffers for another size than it computes."""
    attributes = node.operation.attributes
    if attributes.get("auto_pad", "").startswith("SAME") and set(attributes.get("dilations") or ()) - {1}:
        return {}
    return _same_but(node, range(2, _rank(node)))


@_maps("Conv", "ConvTranspose", attributes=f"{WINDOW} group output_padding", inputs=3)
def _convolution(node: Node) -> AxisMap:
    """Map the batch axis, and the channels if there is one group or one for each channel.

    In the second case, whoever cuts the channels must change `group` too.
    """
    group, weights = node.operation.attributes["group"], shape_of(operand(node, 1))
    bias = {2: 0} if optional(node, 2) else {}
    if group == 1:
        return {0: {0: 0}, 1: {1: int(node.kind == "ConvTranspose")} | bias}
    return {0: {0: 0}} | ({1: {0: 1, 1: 0} | bias} if weights[:2] == (group, 1) else {})


@_maps("Pad", attributes="mode pads value", inputs=4)
def _pad(node: Node) -> AxisMap:
    widths = margins(required(list_of(node, 1, "pads")), list_of(node, 3, "axes"), _rank(node))
    return _same_but(node, (axis for axis, width in enumerate(widths) if width != (0, 0)))


@_maps("Resize", "Upsample", attributes=f"{INTERPOLATION} axes scales", inputs=4)
def _resize(node: Node) -> AxisMap:
    """Map the axes that are neither resized nor interpolated. Whoever cuts one must change `sizes` too, if given."""
    get, rank = node.operation.attributes.get, _rank(node)
    if get("coordinate_transformation_mode", "").startswith("tf_"):
        return {}  # these shift an axis that seems to be left alone
    listed = checked_axes(get("axes") or range(rank), rank)
    if (sizes := optional(node, 3)) and sizes.fact.shape != (0,):
        mixed = {axis for axis in listed if shape_of(operand(node))[axis] != shape_of(result(node))[axis]}
    else:
        given = optional(node, 2 if node.operation.version >= 11 else 1)
        scales = required(constant_of(given)).array().ravel() if given else matched(get("scales"))
        mixed = {axis for axis, scale in zip(listed, scales) if scale != 1}
    # onnxruntime weighs the neighbours on all spatial axes, be it by 0, which NaN survives.
    if get("mode") != "nearest":
        mixed.update(range(rank) if rank < 4 else range(1, rank - 1) if 1 in mixed else range(2, rank))
    return _same_but(node, mixed)


def has_one_scale(node: Node) -> bool:
    """Tell whether a quantization node has one scale. Refuse several before opset 13, which only onnxruntime takes."""
    is_one = shape_of(operand(node, 1)) in ((), (1,))
    require(is_one or node.operation.version >= 13, Reason.RANK_MISMATCH, "its scale must be a scalar at this opset")
    return is_one


@_maps("QuantizeLinear", "DequantizeLinear", attributes="axis block_size output_dtype precision saturate", inputs=3)
def _quantizing(node: Node) -> AxisMap:
    parameters = [position for position in (1, 2) if optional(node, position)]
    if node.operation.attributes.get("block_size"):
        return {axis: dict.fromkeys((0, *parameters), axis) for axis in _same_but(node, [axis_of(node)])}
    if has_one_scale(node):
        return _same_but(node, ())
    return _same_but(node, ()) | {axis_of(node): dict.fromkeys(parameters, 0) | {0: axis_of(node)}}
