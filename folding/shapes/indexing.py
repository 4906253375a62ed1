"""Shape rules for ops that slice, join, pad, index or create tensors."""

from itertools import pairwise

from folding import limits
from folding.dtypes import FLOAT, INT64, NUMPY
from folding.errors import Reason, require, required
from folding.kernels.checks import checked_axis
from folding.kernels.padding import margins
from folding.kernels.slicing import check_step, clamped, slice_arguments, split_sizes
from folding.shapes.calculus import at_most, broadcast_shapes, ceil_div, floor_div, maximum, minimum, simplest
from folding.shapes.dims import Dim, Shape, high, low, product
from folding.shapes.facts import Fact
from folding.shapes.overflow import note_tensor
from folding.shapes.registry import ShapeOrFact, Site, shape_rule


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _sizes(site: Site, fact: Fact) -> Shape:
    """Read a tensor's elements as the sizes of axes. The node fails on a negative one."""
    elements = site.elements(fact)
    require(all(high(size) >= 0 for size in elements), Reason.BAD_ARGUMENT, "a size is negative")
    return tuple(maximum(size, 0) for size in elements)


def position(bound: Dim, size: Dim, lowest: int = 0, margin: int = 0) -> Dim | None:
    """Count a bound of Slice from the front, and clamp it to [lowest, size - margin].

    Give None if its sign is unknown.
    """
    if low(bound) >= limits.AXIS_SIZE:
        return size - margin
    if high(bound) < -limits.AXIS_SIZE:
        return minimum(lowest, size - margin)
    if at_most(0, bound):
        return minimum(bound, size - margin)
    return minimum(maximum(bound + size, lowest), size - margin) if at_most(bound, -1) else None


def slice_length(site: Site, start: Dim, end: Dim, step: Dim, size: Dim, axis: int) -> Dim:
    if isinstance(step, int):
        check_step(end, step, axis)
        if isinstance(start, int) and isinstance(end, int) and isinstance(size, int):
            return len(clamped(start, end, step, size, axis, site.version))
        if step > 0:
            first, last = position(start, size), position(end, size)
        elif isinstance(end, int) and (site.version >= 13 or at_most(-1, start)):
            last, first = position(start, size, 0, 1), position(end, size, -1, 1)
        else:
            first = last = None
        if first is not None and last is not None:
            return ceil_div(maximum(last - first, 0), abs(step))
    return site.algebra.size("slice", start, end, step, size)


@shape_rule("Slice")
def slice_(
    site: Site,
    data: Fact,
    starts: Fact | None = None,
    ends: Fact | None = None,
    axes: Fact | None = None,
    steps: Fact | None = None,
) -> ShapeOrFact:
    shape = required(data.shape)
    given = [fact for fact in (starts, ends, axes, steps) if fact]
    require(all(f.shape is None or len(f.shape) == 1 for f in given), Reason.RANK_MISMATCH, "an argument is not 1-D")
    if (axes and axes.tensor is None) or any(site.facts.elements(fact) is None for fact in given):
        return site.unknown(len(shape))
    first = site.elements(starts) if starts else site.attributes["starts"]
    last = site.elements(ends) if ends else site.attributes["ends"]
    cuts = slice_arguments(
        len(shape), first, last, site.integers("axes", axes), site.elements(steps) if steps else None
    )
    for axis, cut in cuts.items():
        shape = with_size(shape, axis, slice_length(site, *cut, shape[axis], axis))
    return data if shape == data.shape and all(low(step) > 0 for _, _, step in cuts.values()) else shape


@shape_rule("Split")
def split(site: Site, data: Fact, sizes: Fact | None = None) -> list[ShapeOrFact]:
    shape, count = required(data.shape), len(site.operation.outputs)
    axis = checked_axis(site.attributes.get("axis", 0), len(shape))
    size = shape[axis]
    parts: Shape
    if sizes is not None and sizes.tensor is None:
        parts = _sizes(site, sizes) if site.facts.elements(sizes) is not None else site.unknown(count)
    elif isinstance(size, int):
        num_outputs = site.attributes.get("num_outputs")
        parts = tuple(split_sizes(size, site.integers("split", sizes), count, num_outputs, site.version))
    elif listed := site.integers("split", sizes):
        parts = tuple(listed)
    elif site.version < 18:
        parts = (floor_div(size, count),) * count
    else:
        part = ceil_div(size, count)
        parts = (*[part] * (count - 1), maximum(size - part * (count - 1), 0))
    require(len(parts) == count and min(map(high, parts)) >= 0, Reason.SHAPE_MISMATCH, "the sizes do not fit")
    site.needs_equal(sum(parts), size)
    return [data] if count == 1 else [with_size(shape, axis, part) for part in parts]


def joined_shape(site: Site, shapes: list[Shape | None], axis: int) -> Shape:
    ranked = [shape for shape in shapes if shape is not None]
    require(len(set(map(len, ranked))) == 1, Reason.RANK_MISMATCH, "the ranks are unknown or differ")
    axis = checked_axis(axis, len(ranked[0]))
    total = sum(shape[axis] for shape in ranked) if len(ranked) == len(shapes) else site.algebra.fresh()
    # The other sizes must be equal, but onnxruntime does not check those of an empty input, and ignores them.
    filled = [shape for shape in ranked if all(low(size) > 0 for size in shape)]

    def common(position: int, sizes: Shape) -> Dim:
        fits = len({size for size in sizes if isinstance(size, int)}) <= 1
        require(fits, Reason.RUNTIMES_DISAGREE, "the inputs differ in size on axis {}", position)
        for before, after in pairwise(filled):
            site.needs_equal(before[position], after[position])
        if filled:
            return simplest(shape[position] for shape in filled)
        if len(ranked) < len(shapes):
            return site.algebra.fresh()
        # Otherwise the first input that is not empty decides, which depends on all their sizes.
        everything = (size for shape in ranked for size in shape)
        return sizes[0] if len(set(sizes)) == 1 else site.algebra.size("joined", *sizes, *everything, key=len(sizes))

    return tuple(total if position == axis else common(position, sizes) for position, sizes in enumerate(zip(*ranked)))


@shape_rule("Concat")
def concat(site: Site, *inputs: Fact) -> ShapeOrFact:
    return (
        inputs[0] if len(inputs) == 1 else joined_shape(site, [f.shape for f in inputs], site.attributes.get("axis", 1))
    )


@shape_rule("Expand")
def expand(site: Site, data: Fact, shape: Fact) -> ShapeOrFact:
    result = broadcast_shapes(required(data.shape), _sizes(site, shape))
    return data if result == data.shape else result


@shape_rule("Tile")
def tile(site: Site, data: Fact, repeats: Fact, axis: Fact | None = None) -> ShapeOrFact:
    shape = required(data.shape)
    if axis or site.facts.elements(repeats) is None:
        return site.unknown(len(shape))
    counts = _sizes(site, repeats)
    require(len(counts) == len(shape), Reason.RANK_MISMATCH, "the repeats do not fit the rank")
    return data if all(count == 1 for count in counts) else tuple(size * n for size, n in zip(shape, counts))


@shape_rule("Pad")
def pad(
    site: Site, data: Fact, pads: Fact | None = None, value: Fact | None = None, axes: Fact | None = None
) -> ShapeOrFact:
    shape = required(data.shape)
    amounts = site.facts.elements(pads) if pads else site.attributes.get("pads")
    if amounts is None or (axes and axes.tensor is None):
        return site.unknown(len(shape))
    widths = margins(amounts, site.integers("axes", axes), len(shape))
    if all(width == (0, 0) for width in widths):
        return data
    return tuple(
        size + before + after
        if at_most(0, size + minimum(before, 0) + minimum(after, 0))
        else site.algebra.size("pad", size, before, after, key=site.operation)  # it may remove more than there is
        for size, (before, after) in zip(shape, widths)
    )


@shape_rule("Gather")
def gather(site: Site, data: Fact, indices: Fact) -> ShapeOrFact:
    shape = required(data.shape)
    axis = checked_axis(site.attributes["axis"], len(shape))
    return shape[:axis] + required(indices.shape) + shape[axis + 1 :]


@shape_rule("GatherElements")
def gather_elements(site: Site, data: Fact, indices: Fact) -> ShapeOrFact:
    _within(site, indices.shape, data.shape)
    return indices.shape


def _within(site: Site, indices: Shape | None, data: Shape | None) -> None:
    """Note that indices of single elements are no longer than the data, except on the axis that they count along."""
    if indices and data and len(indices) == len(data):
        for axis in set(range(len(data))) - {site.attributes["axis"] % len(data)}:
            site.needs_at_most(indices[axis], data[axis])


@shape_rule("GatherND")
def gather_nd(site: Site, data: Fact, indices: Fact) -> ShapeOrFact:
    shape, tuples = required(data.shape), required(indices.shape)
    if not tuples or not isinstance(tuples[-1], int):
        return None
    return tuples[:-1] + shape[site.attributes.get("batch_dims", 0) + tuples[-1] :]


@shape_rule("Scatter", "ScatterElements")
def scatter_elements(site: Site, data: Fact, indices: Fact, updates: Fact) -> ShapeOrFact:
    site.needs_shape(updates.shape, indices.shape)
    _within(site, indices.shape, data.shape)
    return data.shape


@shape_rule("ScatterND")
def scatter_nd(site: Site, data: Fact, indices: Fact, updates: Fact) -> ShapeOrFact:
    if data.shape and indices.shape and isinstance(depth := indices.shape[-1], int):
        site.needs_shape(updates.shape, indices.shape[:-1] + data.shape[depth:])
    return data.shape


@shape_rule("NonZero")
def non_zero(site: Site, data: Fact) -> ShapeOrFact:
    return len(data.shape) if data.shape else site.algebra.fresh(), site.algebra.fresh()


@shape_rule("TopK")
def top_k(site: Site, data: Fact, k: Fact | None = None) -> list[ShapeOrFact]:
    shape = required(data.shape)
    counts = _sizes(site, k) if k and site.facts.elements(k) else (site.attributes.get("k") or site.algebra.fresh(),)
    return [with_size(shape, checked_axis(site.attributes["axis"], len(shape)), counts[0])] * 2


@shape_rule("ConstantOfShape")
def constant_of_shape(site: Site, shape: Fact) -> ShapeOrFact:
    dtype = site.attributes["value"].data_type if "value" in site.attributes else FLOAT
    return Fact(dtype if dtype in NUMPY else 0, None if site.facts.elements(shape) is None else _sizes(site, shape))


@shape_rule("Range")
def range_(site: Site, start: Fact, limit: Fact, delta: Fact) -> ShapeOrFact:
    match [site.facts.elements(fact) for fact in (start, limit, delta)]:
        case [(first,), (last,), (int(step),)] if step:
            return (ceil_div(maximum(last - first if step > 0 else first - last, 0), abs(step)),)
    if limit.rounded is not None and _is_number(start, 0) and _is_number(delta, 1):
        return (site.algebra.size("rounded", maximum(limit.rounded, 0)),)
    return site.unknown(1)


def _is_number(fact: Fact, number: int) -> bool:
    return fact.tensor is not None and fact.tensor.poison is None and fact.tensor.array().tolist() == number


@shape_rule("Shape")
def shape_of(site: Site, data: Fact) -> ShapeOrFact:
    if data.shape is None:
        return site.unknown(1)
    sizes = data.shape[site.attributes.get("start", 0) : site.attributes.get("end")]
    note_tensor(site.algebra, data.shape, site.certain)
    return site.facts.symbolic(INT64, (len(sizes),), sizes)


@shape_rule("Size")
def size_of(site: Site, data: Fact) -> ShapeOrFact:
    if data.shape is None:
        return ()
    note_tensor(site.algebra, data.shape, site.certain)
    size = product(data.shape)
    return () if low(size) >= 2**63 else site.facts.symbolic(INT64, (), (size,))
