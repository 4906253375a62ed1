"""Turn a linear layer back into nodes, unless its weights would not fit their type or would quantize badly."""

from math import sqrt

import ml_dtypes
import numpy as np

from folding import limits
from folding.analysis.arguments import operand, result
from folding.dtypes import DOUBLE, FLOAT, FLOAT16, NUMPY, Array
from folding.errors import Declined, Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.ops.traits import runtime_takes
from folding.storage.tensors import Tensor
from passes.engine.proposal import Proposal
from passes.linear.decoding import is_quantized, is_transposed, layer_of, weights_position
from passes.linear.layer import Layer
from passes.linear.weights import RoundedBias, RoundedWeights, Weights, peaks, refusing_underflow, stored, swapped

# Weights that are quantized to int8 with one scale have an error that grows with their peak. Up to these bounds
# onnxruntime's dynamic quantizer errs by at most a quarter more on the median channel.
PEAK_GROWTH = 4 / 3
_SPREAD = 3  # of the largest scale over the smallest
_MATRIX_SHIFT = 2  # a smaller shift is as likely to take the input away from 0 as to centre it
_LARGEST_WEIGHT = 2**20  # far beyond trained models, even after a normalization by a variance near 0
_PROBES = 16
_PROBE_LOW, _PROBE_HIGH = 16, 4  # they find a length so much too low or too high less than once in 10^15
LARGEST_SHIFT = {FLOAT16: 4, FLOAT: 256, DOUBLE: 65536}


def placed(proposal: Proposal, layer: Layer, data: Value, add: Node | None = None) -> Value:
    """Emit the layer on this value, by the op of its node. `add` is the node that was the bias of that MatMul."""
    node = matched(layer.node)
    position = weights_position(node)
    weights = operand(node, position)
    old = required(weights.tensor)
    dtype, changes = old.dtype, _window(layer, node)
    require(not is_quantized(data), Reason.QUANTIZED, "it would read through a quantizer")
    if not layer.is_stored:
        tensor = RoundedWeights(swapped(layer.weights, layer.groups) if is_transposed(node) else layer.weights, dtype)
        proposal.conditions.append(lambda _: _check_weights(tensor, layer.groups, old))
        proposal.on_success.append(tensor.shorten_chain)
        weights = proposal.constant(tensor, f"{weights.name}_scaled")
        changes |= {"alpha": None}
    inputs = [data, weights] if position else [weights, data]
    if layer.bias is None:
        return proposal.copy(node, *inputs, **changes)
    if node.kind != "MatMul":
        return proposal.copy(node, *inputs, bias_of(proposal, layer.bias, dtype), **changes, beta=None)
    require(layer.bias.ndim == 1, Reason.RANK_MISMATCH, "the bias has rows")
    bias = bias_of(proposal, layer.bias if position else layer.bias[:, None], dtype)
    is_matrix = position and len(result(node).fact.shape or ()) == 2 and runtime_takes("Gemm", proposal.opset, dtype)
    if is_matrix and not add:
        return proposal.inheriting(node, proposal.emit("Gemm", *inputs, bias))
    product = proposal.copy(node, *inputs)
    return proposal.copy(add, product, bias) if add else proposal.emit("Add", product, bias)


def bias_of(proposal: Proposal, values: Array, dtype: int) -> Value:
    """Store a bias, which must be finite. It may vanish, since the sum that it is part of is rounded as much."""
    proposal.conditions.append(lambda _: _check_finite(values, dtype))
    return proposal.constant(RoundedBias(values, dtype), "bias")


def _window(layer: Layer, node: Node) -> dict[str, object]:
    """Give the attributes in which a convolution differs from its node."""
    old = layer_of(node)
    changes: dict[str, object] = {} if layer.groups == old.groups else {"group": layer.groups}
    if layer.slides != old.slides:
        taps, dilations, strides, before, after = map(list, zip(*layer.slides))
        changes |= {"kernel_shape": taps, "dilations": dilations, "strides": strides, "pads": before + after}
        changes["auto_pad"] = None
    return changes


def _check_weights(new: RoundedWeights, groups: int, old: Tensor) -> None:
    """Refuse new weights that take too long to compute, or that would overflow or vanish in their dtype."""
    if new.work > limits.WORK + limits.WORK_PER_BYTE * new.nbytes:
        raise Declined(Reason.TOO_MUCH_WORK, "multiplying the weights is over the limit")
    if new.exact.is_large and _is_far_from_limits(new):
        return
    sizes, tiny = np.concatenate(peaks(new.exact, groups)), float(ml_dtypes.finfo(NUMPY[new.dtype]).tiny)
    _check_finite(sizes, new.dtype)
    if sizes.max() > _LARGEST_WEIGHT:
        raise Declined(Reason.PRECISION, f"with weights of {sizes.max():.3g}, terms that cancel might overflow first")
    lost = (sizes > 0) & (sizes < tiny)
    if lost.any() and new.dtype != FLOAT16 and new.shape == old.shape:
        # Training leaves dead channels below 1e-38, which many processors read as 0 already.
        before = np.concatenate(peaks(stored(old), groups))
        lost &= (before == 0) | (before >= tiny)
    if lost.any():
        raise Declined(Reason.PRECISION, f"a channel of the new weights would lose its digits in {NUMPY[new.dtype]}")


def _is_far_from_limits(new: RoundedWeights) -> bool:
    """Tell, without computing a matrix, that the peak of each row and column is 0 or well within the dtype's range.

    A row times a random normal vector is normal, with the row's length as its deviation. So a few such probes give that
    length, and the peak lies between the length and the length over the root of the row's size.
    """
    info, rng = ml_dtypes.finfo(NUMPY[new.dtype]), np.random.default_rng(0)
    for transposed, size in zip((False, True), new.shape):
        with refusing_underflow():
            images = new.exact.times(rng.standard_normal((_PROBES, size)), transposed).astype(np.float64)
        lengths = np.hypot.reduce(images[:, images.any(0)]) / sqrt(_PROBES)
        lowest, highest = lengths / (_PROBE_HIGH * sqrt(size)), lengths * _PROBE_LOW
        if not ((lowest >= float(info.tiny)) & (highest <= min(float(info.max), _LARGEST_WEIGHT))).all():
            return False
    return True


def _check_finite(values: Array, dtype: int) -> None:
    if not (np.abs(values) <= float(ml_dtypes.finfo(NUMPY[dtype]).max)).all():
        raise Declined(Reason.PRECISION, f"the new weights would not be finite in {NUMPY[dtype]}")


def limits_scales(proposal: Proposal, layer: Layer) -> bool:
    """Tell whether scales must be even. Matrices are quantized with one scale, convolutions with one a channel."""
    return not layer.slides and "scale_limit" not in proposal.run.skipped


def check_scale(proposal: Proposal, scaling: Layer) -> None:
    """Refuse a layer without a node whose scales are too uneven to go into the weights of another."""
    if not limits_scales(proposal, scaling):
        return
    sizes = peaks(scaling.weights, scaling.groups)[0]
    sizes = np.sort(sizes[sizes > 0])
    if sizes.size and sizes[-1] > min(PEAK_GROWTH * sizes[len(sizes) // 2], _SPREAD * sizes[0]):
        detail = f"the scale runs from {sizes[0]:.3g} to {sizes[-1]:.3g}; int8 weights would lose the small channels"
        raise Declined(Reason.UNEVEN_SCALE, detail)


def check_input(proposal: Proposal, front: Layer, dtype: int) -> None:
    """Refuse such a layer before another for its scales or its shift. What it gives is taken to be about 1."""
    check_scale(proposal, front)
    if front.bias is None:
        return
    # A shift takes away a mean. Without it the products are that much larger than their sum, and so are their errors.
    shift = float(np.abs(front.bias).max())
    if shift > LARGEST_SHIFT.get(dtype, 1):
        raise Declined(Reason.PRECISION, f"a shift by {shift:.3g} would cancel digits of the sum in {NUMPY[dtype]}")
    if limits_scales(proposal, front) and np.linalg.norm(front.bias) > _MATRIX_SHIFT * sqrt(front.outputs):
        raise Declined(Reason.UNEVEN_SCALE, f"without the shift by up to {shift:.3g}, int8 inputs would lose digits")


def check_evenness(proposal: Proposal, layers: list[Layer]) -> None:
    """Refuse a matrix whose largest channel stands out more than it does in the weights of the layer's node."""

    def prominence(weights: Weights) -> float:
        probes = np.random.default_rng(0).standard_normal((4 * _PROBES, weights.shape[1]))
        lengths = np.hypot.reduce(weights.times(probes, True))
        return float(lengths.max() / np.median(lengths[lengths > 0])) if lengths.any() else 1

    for layer in layers:
        old = layer_of(matched(layer.node))
        is_comparable = limits_scales(proposal, layer) and old.weights.shape == layer.weights.shape
        if is_comparable and prominence(layer.weights) > PEAK_GROWTH * prominence(old.weights):
            raise Declined(Reason.UNEVEN_SCALE, "merged, its channels would be too uneven for int8 weights")
