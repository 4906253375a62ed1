"""Lowerings of normalizations. ONNX's function bodies take a variance as a difference of squares, which cancels."""

from folding.analysis.arguments import axis_of, operand, optional
from folding.dtypes import FLOAT
from folding.errors import Reason, require
from folding.graph.ir import Node, Value
from passes.engine.builder import cast, dtype_of, known_shape, number, reduced, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.terms import Term, formula

_WITHOUT_MEAN = ("RMSNormalization", "SimplifiedLayerNormalization")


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
    """LayerNormalization(x, scale, bias) -> (x - mean) / Sqrt(variance + epsilon) * scale + bias, also for RMS"""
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
    """GroupNormalization(x) -> (x - mean) / Sqrt(variance + epsilon) in each group, also for InstanceNormalization"""
    emit, x, rank = proposal.emit, widened(proposal, operand(node)), len(known_shape(operand(node)))
    if groups := node.operation.attributes.get("num_groups"):
        y = _standardized(node, proposal, emit("Reshape", x, proposal.integers([0, groups, -1])), [2])[0]
        if node.operation.version < 21:  # it has a scale and a bias for each group
            return [emit("Reshape", _scaled(node, proposal, y, 3), emit("Shape", x))]
        y = emit("Reshape", y, emit("Shape", x))
    else:
        require(rank > 2, Reason.RANK_MISMATCH, "its input has no axis beside batch and channels")
        y = _standardized(node, proposal, x, list(range(2, rank)))[0]
    return [_scaled(node, proposal, y, rank)]


def _scaled(node: Node, proposal: Proposal, y: Value, rank: int) -> Value:
    """Apply the scale and the bias of a normalization along axis 1."""
    emit, by_channel = proposal.emit, proposal.integers([-1] + [1] * (rank - 2))
    scale, bias = (emit("Reshape", operand(node, position), by_channel) for position in (1, 2))
    return emit("Add", emit("Mul", cast(proposal, y, dtype_of(scale)), scale), bias)


@formula("BatchNormalization", exact=False, wide=True)
def batch_norm_formula(x: Term, *parameters: Term, node: Node, epsilon: float, spatial: int = 1) -> Term:
    """BatchNormalization(x, scale, bias, mean, variance) -> (x - mean) * (scale / Sqrt(variance + epsilon)) + bias"""
    require(len(node.outputs) == 1, Reason.NO_LOWERING, "it has the outputs of training")
    by_channel = x.like(x.proposal.integers([-1] + [1] * (len(known_shape(x.value)) - 2)))
    shaped = (each.apply("Reshape", by_channel) if spatial else each for each in parameters)
    scale, bias, mean, variance = (each.to(x.dtype) for each in shaped)
    return (x - mean) * (scale / (variance + epsilon).apply("Sqrt")) + bias
