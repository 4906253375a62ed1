"""Shape rules for convolutions, pooling and resizing."""

from collections.abc import Sequence

import numpy as np

from folding.errors import Reason, require, required
from folding.kernels.checks import checked_axes
from folding.kernels.sliding import slides
from folding.shapes.calculus import at_most, ceil_div, floor_div, maximum
from folding.shapes.dims import Dim, Shape, resembling
from folding.shapes.facts import Fact, static_shape
from folding.shapes.registry import ShapeOrFact, Site, shape_rule


def _geometry(site: Site, kernel: Sequence[int]) -> list[tuple[int, int, int, int]]:
    return [(slide.reach, slide.stride, slide.before, slide.after) for slide in slides(site.attributes, kernel)]


def window_counts(site: Site, sizes: Shape, kernel: Sequence[int]) -> Shape:
    """Count how many times a window fits along each axis. Where runtimes differ on that, give an unknown."""
    require(len(sizes) == len(kernel), Reason.RANK_MISMATCH, "the kernel does not fit the rank")
    same = site.attributes.get("auto_pad", "NOTSET").startswith("SAME")
    ceil_mode = site.attributes.get("ceil_mode", 0)
    result = []
    for size, k, (reach, stride, before, after) in zip(sizes, kernel, _geometry(site, kernel)):
        slack = size + (before + after - reach)
        count: Dim | None = None
        if same:
            count = (
                ceil_div(size, stride) if reach == k and not ceil_mode and (stride == 1 or at_most(1, size)) else None
            )
        elif stride == 1 and not ceil_mode:
            count = maximum(slack + 1, 0)
        elif at_most(0, slack):  # below 0, the spec rounds down and runtimes toward 0
            count = (ceil_div if ceil_mode else floor_div)(slack, stride) + 1
            if ceil_mode and not at_most((count - 1) * stride + 1, size + before):
                count = None  # the last window may start in the padding
        key = (reach, k, stride, before, after, same, ceil_mode, site.operation.kind)
        result.append(
            resembling(site.algebra.size("windows", size, key=key), size, 1 / stride) if count is None else count
        )
    return tuple(result)


def _operands(site: Site, data: Fact, weights: Fact) -> tuple[Shape, Shape, Sequence[int]]:
    filters = required(weights.shape)
    shape = site.unknown(len(filters)) if data.shape is None else data.shape
    require(len(shape) == len(filters) >= 3, Reason.RANK_MISMATCH, "data and weights differ in rank")
    return shape, filters, site.attributes.get("kernel_shape") or required(static_shape(filters[2:]))


@shape_rule("Conv", "ConvInteger", "QLinearConv")
def conv(site: Site, data: Fact, *others: Fact) -> ShapeOrFact:
    shape, filters, kernel = _operands(site, data, others[2 if site.operation.kind == "QLinearConv" else 0])
    site.needs_equal(shape[1], filters[1] * site.attributes["group"])
    return shape[0], filters[0], *window_counts(site, shape[2:], kernel)


@shape_rule("ConvTranspose")
def conv_transpose(site: Site, data: Fact, weights: Fact, bias: Fact | None = None) -> ShapeOrFact:
    shape, filters, kernel = _operands(site, data, weights)
    extras = site.attributes.get("output_padding") or (0,) * len(kernel)
    require(len(extras) == len(kernel) == len(shape) - 2, Reason.BAD_ATTRIBUTE, "an invalid window")
    if "output_shape" in site.attributes or site.attributes["auto_pad"].startswith("SAME"):
        spatial = site.unknown(len(kernel))
    else:
        spatial = tuple(
            maximum((size - 1) * stride + (extra + reach - before - after), 0)
            for size, extra, (reach, stride, before, after) in zip(shape[2:], extras, _geometry(site, kernel))
        )
    return shape[0], filters[1] * site.attributes["group"], *spatial


@shape_rule("MaxPool", "AveragePool", "LpPool")
def pool(site: Site, data: Fact) -> list[ShapeOrFact]:
    shape = required(data.shape)
    return [(*shape[:2], *window_counts(site, shape[2:], required(site.attributes.get("kernel_shape"))))] * 2


@shape_rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(site: Site, data: Fact) -> ShapeOrFact:
    shape = required(data.shape)
    return shape[:2] + (1,) * (len(shape) - 2)


def _scaled(site: Site, size: Dim, scale: float) -> Dim:
    require(0 < scale < 2**31, Reason.BAD_ARGUMENT, "a scale is {}", scale)
    if isinstance(size, int):
        same = int(size * scale) == int(np.float32(size) * np.float32(scale))  # runtimes multiply in either type
        require(same, Reason.RUNTIMES_DISAGREE, "rounding decides what a size of {} is scaled to", size)
        return int(size * scale)
    if scale.is_integer():
        return size * int(scale)
    if (1 / scale).is_integer() and int(1 / scale).bit_count() == 1:
        return floor_div(size, int(1 / scale))
    return resembling(site.algebra.size("scaled", size, key=scale), size, float(scale))


@shape_rule("Resize", "Upsample")
def resize(site: Site, data: Fact, *arguments: Fact | None) -> ShapeOrFact:
    get = site.attributes.get
    scales, sizes, *_ = (*arguments[site.version >= 11 :], None, None)
    shape = list(required(data.shape))
    axes = checked_axes(get("axes") or range(len(shape)), len(shape))
    targets: Sequence[Dim] = ()
    if sizes is not None and sizes.shape != (0,):
        if get("keep_aspect_ratio_policy", "stretch") == "stretch":
            targets = [maximum(size, 0) for size in site.facts.elements(sizes) or ()]
    elif get("coordinate_transformation_mode") != "tf_crop_and_resize":
        factors = (
            scales.tensor.array().ravel()[: len(axes) + 1].tolist() if scales and scales.tensor else get("scales", ())
        )
        targets = [_scaled(site, shape[axis], f) for axis, f in zip(axes, factors)] if len(factors) == len(axes) else ()
    for axis, size in zip(axes, targets if len(targets) == len(axes) else site.unknown(len(axes))):
        shape[axis] = size
    return tuple(shape)
