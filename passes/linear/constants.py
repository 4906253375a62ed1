"""Merge constant scales and shifts in a row, where there is no layer to take them."""

from math import prod

import ml_dtypes
import numpy as np

from folding.analysis.arguments import constant_of, operand, result, shape_of
from folding.dtypes import FLOATS, NUMPY, Array
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.storage.tensors import WEIGHT_BYTES, ArrayTensor
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.linear.decoding import data_of
from passes.linear.placing import LARGEST_SHIFT
from passes.next_tools.idioms import ends_fused_pattern

_FACTORS, _SHIFTS = ("Mul", "Div"), ("Add", "Sub")
_ROUNDINGS = 4  # of the smaller of two shifts, which their sum may lose


def _step(node: Node) -> tuple[Value, Array]:
    """Give the data of a node, and the factor or the shift that it applies."""
    data = matched(data_of(node))
    leads = data is operand(node)
    tensor = required(constant_of(operand(node, int(leads))))
    fits = data.fact.dtype in FLOATS and 0 < tensor.nbytes <= 16 * WEIGHT_BYTES
    require(fits and (leads or node.kind in ("Mul", "Add")), Reason.BAD_ARGUMENT, "it is neither a factor nor a shift")
    numbers = tensor.array().astype(np.float64)
    return data, 1 / numbers if node.kind == "Div" else -numbers if node.kind == "Sub" else numbers


def _require_nested(a: Array, b: Array) -> None:
    is_nested = prod(np.broadcast_shapes(a.shape, b.shape)) <= max(a.size, b.size)
    require(is_nested, Reason.GROWTH, "the constants run along different axes")


def _rounded(numbers: Array, dtype: int) -> Array:
    return np.asarray(numbers).astype(NUMPY[dtype]).astype(np.float64)


def _applied(proposal: Proposal, op_type: str, data: Value, numbers: Array) -> Value:
    constant = ArrayTensor(np.asarray(numbers).astype(NUMPY[data.fact.dtype]))
    return proposal.emit(op_type, data, proposal.constant(constant))


def _scaled(proposal: Proposal, data: Value, first: Array, second: Array) -> Value:
    info, sizes = ml_dtypes.finfo(NUMPY[data.fact.dtype]), np.abs(first * second)
    is_normal = ((sizes >= float(info.tiny)) & (sizes <= float(info.max))).all()
    require(is_normal, Reason.PRECISION, "the product does not fit")
    return _applied(proposal, "Mul", data, first * second)


@rule("weights", *_FACTORS, *_SHIFTS, after=[*_FACTORS, *_SHIFTS], when=data_of, exact=False)
def constants_in_a_row(node: Node, proposal: Proposal) -> Value | None:
    """x * a * b -> x * (a * b); x + a + b -> x + (a + b); (x * a + b) * c -> x * (a * c) + b * c if that is exact"""
    inner = proposal.sole_source(matched(data_of(node)), *_FACTORS, *_SHIFTS)
    if inner is None or not data_of(inner) or (inner.kind in _FACTORS and node.kind in _SHIFTS):
        return None
    (data, first), second, dtype = _step(inner), _step(node)[1], result(node).fact.dtype
    _require_nested(first, second)
    if inner.kind in _FACTORS:
        return None if ends_fused_pattern(data) else _scaled(proposal, data, first, second)
    gain = proposal.source(data, *_FACTORS)
    if gain and (before := data_of(gain)) and ends_fused_pattern(before):
        return None
    if np.abs(first).max() > LARGEST_SHIFT.get(dtype, 1):  # adding a large number and taking it off is a way to round
        return None
    if node.kind in _SHIFTS:
        # The epsilon of `x - 1 + 1e-8` must not get lost beside the 1.
        total, eps = first + second, float(ml_dtypes.finfo(NUMPY[dtype]).eps)
        stored = _rounded(total, dtype)
        is_kept = (
            np.abs(stored - a - b) <= _ROUNDINGS * eps * np.abs(b) for a, b in ((first, second), (second, first))
        )
        return _applied(proposal, "Add", data, total) if all(each.all() for each in is_kept) else None
    # Rounded products would move the point where the sum is 0, and a root or a logarithm may follow.
    data, factor = _step(matched(proposal.sole_source(data, *_FACTORS)))
    _require_nested(factor, second)
    products = (factor * second, first * second)
    is_exact = all((_rounded(each, dtype) == each).all() for each in products) and np.abs(second).max() <= 2**10
    if not is_exact:
        return None
    return _applied(proposal, "Add", _scaled(proposal, data, factor, second), products[1])


@rule("weights", *_FACTORS, *_SHIFTS, after=["BatchNormalization"], when=data_of, exact=False)
def scale_into_batch_norm(node: Node, proposal: Proposal) -> Value | None:
    """BatchNormalization(x, scale, bias) * a + b -> BatchNormalization(x, scale * a, bias * a + b)"""
    data, numbers = _step(node)
    norm, rank = matched(proposal.sole_source(data, "BatchNormalization")), len(shape_of(data))
    scale, bias = (required(constant_of(operand(norm, position))).array() for position in (1, 2))
    sizes = (1,) * (rank - numbers.ndim) + numbers.shape
    if len(norm.outputs) > 1 or scale.ndim != 1 or len(sizes) != rank or rank < 2:
        return None
    if numbers.size != 1 and not numbers.size == sizes[1] == scale.size:
        return None
    numbers, info = numbers.ravel(), ml_dtypes.finfo(scale.dtype)
    if node.kind in _SHIFTS and max(np.abs(each).max() for each in (numbers, bias)) > LARGEST_SHIFT.get(
        data.fact.dtype, 1
    ):
        return None
    new = (scale * numbers, bias * numbers) if node.kind in _FACTORS else (scale, bias + numbers)
    magnitudes = np.abs(np.concatenate(new).astype(np.float64))
    fits = (magnitudes == 0) | (
        (magnitudes >= float(info.tiny) / float(info.eps)) & (magnitudes <= float(info.max) * float(info.eps))
    )
    require(fits.all(), Reason.PRECISION, "the product does not fit")
    parameters = (proposal.constant(ArrayTensor(each.astype(scale.dtype)), "scale") for each in new)
    return proposal.copy(norm, operand(norm), *parameters, *norm.inputs[3:])
