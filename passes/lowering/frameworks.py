"""Lower the `onnxfold.*` operators on run-time data to standard ops of the model's opset.

The conventions are imported only when a model has such a node.
"""

import numpy as np

from folding.analysis.arguments import (
    constant_of,
    operand,
    result,
)
from folding.dtypes import INT64, NAMES, NUMPY
from folding.errors import Reason, matched, require
from folding.graph.ir import Node, Value, input_facts
from folding.kernels.registry import OWN_DOMAINS
from folding.kernels.slicing import Cut
from folding.ops.schemas import signature_of
from folding.shapes.facts import static_shape
from folding.shapes.indexing import position
from folding.storage.elements import proto_of
from passes.engine.builder import known_shape, sliced
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering


def _needs(proposal: Proposal, op_type: str, dtype: int, since: int = 1) -> None:
    require(proposal.opset, Reason.UNSUPPORTED_OPSET, "the model imports no standard opset to lower it to")
    require(proposal.opset >= since, Reason.UNSUPPORTED_OPSET, "it needs {} of opset {} or later", op_type, since)
    signature = signature_of("", op_type, proposal.opset)
    allowed = (signature.outputs if op_type == "ConstantOfShape" else signature.inputs)[0].dtypes
    detail = "the dtype of its data is not known (--trust-shapes may tell it), and {} takes only some before opset 13"
    require(dtype or proposal.opset >= 13, Reason.UNSUPPORTED_OPSET, detail, op_type)
    detail = "{} of opset {} does not take {}"
    require(not dtype or dtype in allowed, Reason.UNSUPPORTED_OPSET, detail, op_type, proposal.opset, NAMES[dtype])


@lowering(*(f"{domain}::Slice" for domain in OWN_DOMAINS), family="lower")
def lower_slice(node: Node, proposal: Proposal) -> Value:
    """A framework's Slice(x) -> Slice(x), and for a partial sum a Pad around it"""
    from folding.shapes.frameworks import extent_of

    x = operand(node)
    cuts, margins = extent_of(node.operation, x.fact, input_facts(node)[1:])
    sizes = dict(enumerate(x.fact.shape or ()))
    cuts = {
        axis: cut
        for axis, cut in cuts.items()
        if (cut.start, cut.step) != (0, 1) or axis not in sizes or position(cut.end, sizes[axis]) != sizes[axis]
    }
    _needs(proposal, "Slice", x.fact.dtype, 10 if any(cut.step != 1 for cut in cuts.values()) else 1)
    if margins:
        _needs(proposal, "Pad", x.fact.dtype, 2)
    part = sliced(proposal, x, cuts)
    pads = [margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in sizes]
    return proposal.emit_with_lists("Pad", part, pads=pads) if margins else part


@lowering("onnxfold.caffe2::SliceGradient", family="lower")
def lower_slice_gradient(node: Node, proposal: Proposal) -> Value:
    """SliceGradient(x, dy) -> Pad(dy)"""
    from folding.shapes.frameworks import extent_of

    x, dy = operand(node), operand(node, -1)
    shape, listed = known_shape(x), extent_of(node.operation, x.fact, input_facts(node)[1:-1]).cuts
    cuts = [listed.get(axis, Cut(0, 2**62)) for axis in range(len(shape))]
    starts = [matched(position(cut.start, size)) for cut, size in zip(cuts, shape)]
    pads = static_shape((*starts, *(size - matched(position(cut.end, size)) for cut, size in zip(cuts, shape))))
    if pads is not None:
        _needs(proposal, "Pad", result(node).fact.dtype, 2)
        return proposal.emit_with_lists("Pad", dy, pads=pads) if any(pads) else dy
    _needs(proposal, "Pad", result(node).fact.dtype, 11)
    _needs(proposal, "Min", INT64, 12)
    sizes, offsets = proposal.emit("Shape", x), proposal.integers([cut.start for cut in cuts])
    if any(cut.start < 0 for cut in cuts):
        offsets = proposal.emit(
            "Add", offsets, proposal.emit("Mul", sizes, proposal.integers([cut.start < 0 for cut in cuts]))
        )
    before = proposal.emit("Min", sizes, offsets)
    after = proposal.emit("Sub", proposal.emit("Sub", sizes, before), proposal.emit("Shape", dy))
    return proposal.emit("Pad", dy, proposal.emit("Concat", before, after, axis=0))


@lowering("onnxfold.oneflow::DimScatter", family="lower")
def lower_dim_scatter(node: Node, proposal: Proposal) -> Value:
    """DimScatter(input, index, src) -> ScatterElements(input or zeros, index, src cut or repeated to fit index)"""
    from folding.kernels.frameworks.oneflow import REDUCTIONS
    from folding.kernels.scatter import check_reduction

    data, index, src = (operand(node, i) for i in range(3))
    shape, places, given = map(known_shape, (data, index, src))
    attributes, dtype = node.operation.attributes, result(node).fact.dtype
    reduction, op_type = REDUCTIONS[attributes["reduction"]], "ScatterElements" if proposal.opset >= 11 else "Scatter"
    _needs(proposal, op_type, dtype, 9 if reduction == "none" else 16)
    if reduction == "none":
        _check_unique(index, attributes["dim"])
    elif dtype:
        check_reduction(NUMPY[dtype], reduction)
    if attributes["like"]:
        require(dtype, Reason.DTYPE_MISMATCH, "the dtype of its zeros is not known")
        _needs(proposal, "ConstantOfShape", dtype)
    trims = bool(given) and given != (places or (1,))
    if trims:
        _needs(proposal, "Slice", dtype, 10 if static_shape(places) is None else 1)

    if attributes["like"]:
        zero = proto_of(np.zeros(1, NUMPY[dtype]))
        data = proposal.emit("ConstantOfShape", proposal.emit("Shape", data), value=zero)
    data, index = (
        v if own else proposal.emit("Reshape", v, proposal.integers([1])) for v, own in ((data, shape), (index, places))
    )
    if not given:
        src = proposal.emit("Expand", src, proposal.emit("Shape", index))
    elif trims and (sizes := static_shape(places or (1,))):
        src = sliced(proposal, src, {axis: Cut(0, size) for axis, size in enumerate(sizes) if size != given[axis]})
    elif trims:
        src = proposal.emit("Slice", src, proposal.integers([0] * len(places)), proposal.emit("Shape", index))
    how = {} if reduction == "none" else {"reduction": reduction}
    scattered = proposal.emit(op_type, data, index, src, axis=attributes["dim"], **how)
    return scattered if shape else proposal.emit("Reshape", scattered, proposal.integers([]))


def _check_unique(index: Value, dim: int) -> None:
    if tensor := constant_of(index):
        ordered = np.sort(np.atleast_1d(tensor.array()), dim)
        detail = "two updates have the same target, which ScatterElements forbids"
        require(np.diff(ordered, axis=dim).all(), Reason.DUPLICATE_INDICES, detail)
