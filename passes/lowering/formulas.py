"""Lowerings of ops that have no function body in `onnx.defs`, or one that overflows or cancels where kernels do not."""

from folding.analysis.arguments import axis_of, operand, optional
from folding.dtypes import BOOL, FLOAT
from folding.errors import Reason, require
from folding.graph.ir import Node, Value
from passes.engine.builder import cast, dtype_of, known_shape, number, reduced, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering

_WITHOUT_MEAN = ("RMSNormalization", "SimplifiedLayerNormalization")


@lowering("And", "Or")
def logic_as_arithmetic(node: Node, proposal: Proposal) -> list[Value]:
    """And(a, b) -> Cast(Cast(a) * Cast(b)), and so for Or with Max"""
    a, b = (cast(proposal, operand(node, position), FLOAT) for position in (0, 1))
    return [cast(proposal, proposal.emit("Mul" if node.kind == "And" else "Max", a, b), BOOL)]


@lowering("com.microsoft::QuickGelu", exact=False)
def quick_gelu_formula(node: Node, proposal: Proposal) -> list[Value]:
    """QuickGelu(x) -> x * Sigmoid(x * alpha)"""
    x, alpha = operand(node), node.operation.attributes.get("alpha", 1.702)
    scaled = x if alpha == 1 else proposal.emit("Mul", x, number(proposal, alpha, x))
    return [proposal.emit("Mul", x, proposal.emit("Sigmoid", scaled))]


@lowering("Softplus", exact=False)
def softplus_formula(node: Node, proposal: Proposal) -> list[Value]:
    """Softplus(x) -> Relu(x) + Log(1 + Exp(-Abs(x)))"""
    emit, x = proposal.emit, widened(proposal, operand(node))
    small = emit("Exp", emit("Neg", emit("Abs", x)))
    one = number(proposal, 1, x)
    rounded = emit("Add", small, one)
    # What the sum with 1 rounds away is added back, or the result would vanish below -17.
    lost = emit("Div", emit("Sub", small, emit("Sub", rounded, one)), rounded)
    total = emit("Add", emit("Relu", x), emit("Add", emit("Log", rounded), lost))
    return [cast(proposal, total, dtype_of(operand(node)))]


def _standardized(node: Node, proposal: Proposal, x: Value, axes: list[int]) -> tuple[Value, Value, Value]:
    """Emit x standardised over these axes, and give it with the mean taken off and the deviation divided by."""
    emit, mean = proposal.emit, x
    detail = "runtimes ignore a stash_type other than float"
    require(node.operation.attributes.get("stash_type", FLOAT) == FLOAT, Reason.RUNTIMES_DISAGREE, detail)
    if node.kind not in _WITHOUT_MEAN:
        mean = reduced(proposal, "ReduceMean", x, axes)
        x = emit("Sub", x, mean)
    variance = reduced(proposal, "ReduceMean", emit("Mul", x, x), axes)
    deviation = emit("Sqrt", emit("Add", variance, number(proposal, node.operation.attributes["epsilon"], x)))
    return emit("Div", x, deviation), mean, deviation


@lowering("LayerNormalization", *_WITHOUT_MEAN, exact=False)
def layer_norm_formula(node: Node, proposal: Proposal) -> list[Value]:
    """LayerNormalization(x, scale, bias) -> (x - mean) / Sqrt(variance + epsilon) * scale + bias, and so for RMS"""
    x, scale, bias = operand(node), operand(node, 1), optional(node, 2)
    axis = node.operation.attributes["axis"]
    axes = list(range(axis if axis < 0 else axis_of(node) - len(known_shape(x)), 0))
    y, mean, deviation = _standardized(node, proposal, widened(proposal, x), axes)
    y = proposal.emit("Mul", cast(proposal, y, dtype_of(scale)), scale)
    y = proposal.emit("Add", y, bias) if bias else y
    if len(node.outputs) == 1:
        return [y]
    inverse = proposal.emit("Div", number(proposal, 1, deviation), deviation)
    statistics = [inverse] if node.kind in _WITHOUT_MEAN else [mean, inverse]
    return [y, *(cast(proposal, value, FLOAT) for value in statistics)]


@lowering("GroupNormalization", "InstanceNormalization", exact=False)
def group_norm_formula(node: Node, proposal: Proposal) -> list[Value]:
    """GroupNormalization(x, scale, bias) -> the same formula over each group, and so for InstanceNormalization"""
    emit, x, rank = proposal.emit, widened(proposal, operand(node)), len(known_shape(operand(node)))
    if groups := node.operation.attributes.get("num_groups"):
        require(node.operation.version >= 21, Reason.UNSUPPORTED_OPSET, "before opset 21 its scale is by group")
        y = _standardized(node, proposal, emit("Reshape", x, proposal.integers([0, groups, -1])), [2])[0]
        y = emit("Reshape", y, emit("Shape", x))
    else:
        require(rank > 2, Reason.RANK_MISMATCH, "its input has no axis beside batch and channels")
        y = _standardized(node, proposal, x, list(range(2, rank)))[0]
    by_channel = proposal.integers([-1] + [1] * (rank - 2))
    scale, bias = (emit("Reshape", operand(node, position), by_channel) for position in (1, 2))
    return [emit("Add", emit("Mul", cast(proposal, y, dtype_of(scale)), scale), bias)]
