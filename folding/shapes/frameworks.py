"""Shape rules for the `onnxfold.*` operators. They refuse what the source system would, as far as they can tell."""

from collections.abc import Sequence

from folding.errors import NotChanged, Reason, required
from folding.kernels.frameworks import caffe2, ge, oneflow, paddle  # noqa: F401 (they register)
from folding.kernels.frameworks.conventions import CONVENTIONS, Extent, Sizes
from folding.ops.operations import Operation
from folding.shapes.dims import Shape
from folding.shapes.facts import Fact
from folding.shapes.indexing import slice_length
from folding.shapes.registry import ShapeOrFact, Site, shape_rule


def sizes_of(shape: Shape | None) -> Sizes | None:
    return None if shape is None else [size if isinstance(size, int) else None for size in shape]


def extent_of(operation: Operation, x: Fact, bounds: Sequence[Fact | None]) -> Extent:
    """Give the extent that a framework's Slice takes, or that its SliceGradient fills."""
    arrays = [
        required(fact.tensor if fact.tensor and fact.tensor.poison is None else None).array() if fact else None
        for fact in bounds
    ]
    return CONVENTIONS[f"{operation.domain}::Slice"](sizes_of(x.shape), *arrays, **operation.attributes)


def _selected(site: Site, x: Fact, bounds: Sequence[Fact | None]) -> Shape | None:
    try:
        extent = extent_of(site.operation, x, bounds)
    except NotChanged as refusal:
        if refusal.reason != Reason.RUNTIME_INPUT:
            raise
        return None if x.shape is None else site.unknown(len(x.shape))
    if x.shape is None:
        return None
    shape = list(x.shape)
    for axis, cut in extent.cuts.items():
        shape[axis] = slice_length(site, *cut, shape[axis], axis) + sum(extent.margins.get(axis, ()))
    return tuple(shape)


@shape_rule(*CONVENTIONS)
def slice_(site: Site, x: Fact, *bounds: Fact | None) -> ShapeOrFact:
    return _selected(site, x, bounds)


@shape_rule("onnxfold.caffe2::SliceGradient")
def slice_gradient(site: Site, x: Fact, *others: Fact) -> ShapeOrFact:
    *bounds, dy = others
    caffe2.check_gradient([x.dtype, dy.dtype], sizes_of(dy.shape), sizes_of(_selected(site, x, bounds)))
    return x.shape


@shape_rule("onnxfold.oneflow::DimScatter")
def dim_scatter(site: Site, data: Fact, index: Fact, src: Fact) -> ShapeOrFact:
    sizes = [sizes_of(fact.shape) for fact in (data, index, src)]
    if None not in sizes:
        oneflow.check_scatter(*map(required, sizes), **site.attributes)
        if index.tensor:
            oneflow.check_index(index.tensor.array(), (sizes[0] or [1])[site.attributes["dim"]])
    return data.shape
