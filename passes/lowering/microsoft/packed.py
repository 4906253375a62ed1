"""Weights of a few bits, which share a scale in blocks along their last axis."""

from typing import Any

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import constant_of
from folding.dtypes import FLOAT, FLOATS, INT32, NUMPY, Array
from folding.errors import NotChanged, Reason, require
from folding.kernels.checks import checked_axis
from folding.storage.tensors import RawTensor, StreamedTensor, Tensor
from passes.lowering.terms import FUSED_OPSET, Term, fused

_UINT8, _NIBBLES = TensorProto.UINT8, (TensorProto.INT4, TensorProto.UINT4)


def _stored(term: Term) -> Tensor:
    if tensor := constant_of(term.value):
        return tensor
    raise NotChanged(Reason.RUNTIME_INPUT, "its packed weights or their scales are known only at run time")


def _viewed(term: Term, dtype: int, shape: tuple[int, ...]) -> Term:
    """Read the bytes of a constant as another type. They stay on disk."""
    tensor = _stored(term)
    view = RawTensor(dtype, shape, tensor.data if isinstance(tensor, RawTensor) else tensor.tobytes())
    require(view.nbytes == tensor.nbytes, Reason.SHAPE_MISMATCH, "its packed weights do not fit its attributes")
    return term.like(term.proposal.constant(view, term.value.name))


def _zero_points(zero: Term | None, shape: tuple[int, ...], bits: int, default: int) -> Array:
    """Give one zero point for each block. In bytes they are packed row by row, from the lowest bits up."""
    if zero is None:
        return np.full(shape, default, np.uint8)
    array = _stored(zero).array()
    if zero.dtype != _UINT8:
        return array.reshape(shape)
    parts = array.reshape(*shape[:-1], -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return np.asarray(parts.reshape(*shape[:-1], -1)[..., : shape[-1]])


@fused("MatMulNBits")
def packed_matmul(
    a: Term,
    packed: Term,
    scales: Term,
    zero: Term | None = None,
    groups: Term | None = None,
    bias: Term | None = None,
    *,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    **sizes: int,
) -> Term:
    """MatMulNBits(a, packed) -> MatMul(a, DequantizeLinear(packed)) from opset 21, and before it MatMul(a, floats)"""
    require(not groups, Reason.NO_LOWERING, "its blocks are not contiguous")
    rows, width = sizes.get("N", 0), sizes.get("K", 0)
    require(bits in (2, 4, 8) and min(rows, width, block_size) > 0, Reason.BAD_ATTRIBUTE, "it has an unusual packing")
    blocks = -(-width // block_size)
    zeros, scales = _zero_points(zero, (rows, blocks), bits, 2 ** (bits - 1)), scales.reshaped([rows, blocks])
    if a.proposal.graph.opset >= FUSED_OPSET and bits > 2 and not (zero and zero.dtype in FLOATS):
        # The Transpose stays: without it, onnxruntime would fuse the two again and round the activations to 8 bits.
        dtype = TensorProto.UINT4 if bits == 4 else _UINT8
        integers = _viewed(packed, dtype, (rows, blocks * block_size))
        weights = integers.apply("DequantizeLinear", scales, a.constant(zeros, dtype), axis=1, block_size=block_size)
    else:
        parts = [
            _viewed(packed, _UINT8, (rows, blocks, block_size * bits // 8, 1)),
            a.constant(range(0, 8, bits), _UINT8),
        ]
        parts += [each.reshaped([rows, blocks, 1, 1]) for each in (a.constant(zeros, FLOAT), scales)]

        def dequantized(data: Array, shifts: Array, zero: Array, scale: Array) -> Any:
            return (((data >> shifts & np.uint8(2**bits - 1)) - zero) * scale).astype(NUMPY[a.dtype])

        floats = StreamedTensor(
            a.dtype, (*_stored(parts[0]).shape[:3], 8 // bits), dequantized, list(map(_stored, parts))
        )
        weights = a.like(a.proposal.constant(floats, packed.value.name)).reshaped([rows, blocks * block_size])
    y = a @ weights.cut(1, 0, width).transposed(1, 0)
    return y + bias if bias else y


@fused("GatherBlockQuantized")
def packed_gather(
    table: Term,
    indices: Term,
    scales: Term,
    zero: Term | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Term:
    """GatherBlockQuantized(table, i) -> DequantizeLinear(the unpacked rows of Gather(table, i))"""
    shape, is_signed = _stored(table).shape, table.dtype == TensorProto.INT4
    axes = checked_axis(gather_axis, len(shape)), checked_axis(quantize_axis, len(shape))
    require(
        axes == (0, len(shape) - 1) != (0, 0), Reason.NO_LOWERING, "it does not gather rows whose blocks lie along them"
    )
    require(
        table.dtype in (_UINT8, *_NIBBLES) and bits in (2, 4, 8), Reason.DTYPE_MISMATCH, "it has an unusual packing"
    )
    zeros = _zero_points(zero, _stored(scales).shape, bits, 2 ** (bits - 1) if table.dtype == _UINT8 else 0)
    if table.dtype in _NIBBLES:  # no Gather takes that type
        table, bits = _viewed(table, _UINT8, (*shape[:-1], shape[-1] // 2)), 4
    is_inside = (indices < shape[0]) & (indices > -shape[0] - 1)  # other indices give zeros
    indices = indices.like(0).where(is_inside, indices)
    rows, lead = table.at(indices), len(indices.shape) + len(shape) - 2
    if bits < 8:
        shifted = rows.to(INT32).unsqueezed(lead + 1) / rows.constant([2**shift for shift in range(0, 8, bits)], INT32)
        fields = shifted - shifted / 2**bits * 2**bits
        fields = fields - fields / 8 * 16 if is_signed else fields
        rows = fields.reshaped([0] * lead + [table.fixed(-1) * 8 // bits]).to(TensorProto.INT8 if is_signed else _UINT8)
    steps = scales.at(indices) * is_inside.to(scales.dtype).unsqueezed(*range(len(indices.shape), lead + 1))
    offsets = (
        rows.constant(zeros.astype(np.int16)).at(indices)
        if zero
        else rows.like(zeros.flat[0]).apply("Expand", steps.apply("Shape"))
    )
    return rows.apply("DequantizeLinear", steps, offsets, axis=lead, block_size=block_size)
