"""Shape rules for ops that keep the elements and change the shape."""

from collections import Counter

from folding.errors import Reason, require, required
from folding.kernels.movement import flatten_axis, inferred_axis, permutation, squeezed, unsqueezed
from folding.shapes.calculus import at_most, differ, exact_quotient, floor_div, maximum, unless_zero
from folding.shapes.dims import Dim, Expr, Shape, low, product, resembling
from folding.shapes.facts import Fact
from folding.shapes.registry import ShapeOrFact, Site, shape_rule


def _unless_same(data: Fact, shape: Shape) -> ShapeOrFact:
    return data if shape == data.shape else shape


@shape_rule("Reshape")
def reshape(site: Site, data: Fact, shape: Fact | None = None) -> ShapeOrFact:
    target = site.elements(required(shape))
    allowzero = bool(site.attributes.get("allowzero"))
    source, inferred = data.shape, inferred_axis(target)
    sizes: list[Dim] = []
    for axis, entry in enumerate(target):
        if not allowzero and source is not None and axis >= len(source) and low(entry) == 0:
            site.needs_positive(entry)  # there is no axis that a 0 could copy
        if entry == -1 or low(entry) > 0:
            size = entry
        elif not at_most(0, entry) and inferred is None:  # it may be the -1
            size = resembling(site.algebra.fresh(), entry)
        elif allowzero or (source is not None and axis >= len(source)):
            size = maximum(entry, 0)
        else:
            size = site.algebra.fresh() if source is None else unless_zero(maximum(entry, 0), source[axis])
        sizes.append(size)
    if inferred is not None:
        others = (*sizes[:inferred], *sizes[inferred + 1 :])
        if not allowzero:
            for size in others:
                site.needs_positive(size)
        sizes[inferred] = site.algebra.fresh() if source is None else _remaining(site, source, others, allowzero)
    elif source is not None:
        _recover_unknown(source, sizes)
    if source is not None and site.certain:
        _settle_broadcasts(site, source, tuple(sizes))
        site.needs_equal(*_counts(source, tuple(sizes)))
    return _unless_same(data, tuple(sizes))


def _counts(source: Shape, target: Shape) -> tuple[Dim, Dim]:
    """Count the elements of two shapes, without the sizes that both have and that cannot be 0."""
    own, others = [], list(target)
    for size in source:
        if size in others and low(size) > 0:
            others.remove(size)
        else:
            own.append(size)
    return product(tuple(own)), product(tuple(others))


def _settle_broadcasts(site: Site, source: Shape, target: Shape) -> None:
    """Learn which side of a broadcast has won, from the count of elements of a tensor that is not empty.

    There a broadcast is no smaller than its members, and no size is below 1. So if such lower bounds give the count
    already, the sizes equal them.
    """
    atoms = [size.atom if isinstance(size, Expr) else None for size in source]
    members = [atom.arguments if atom and atom.kind == "broadcast" else () for atom in atoms]
    if any(members) and all(low(size) > 0 for size in target):
        least = tuple(next((each for each in own if each in target), size) for size, own in zip(source, members))
        for sizes in (least, tuple(size if isinstance(size, int) or size in target else 1 for size in least)):
            if product(sizes) == product(target):
                site.needs_shape(source, sizes)


def _remaining(site: Site, source: Shape, others: Shape, allowzero: bool) -> Dim:
    """Give the size that -1 stands for."""
    require(0 not in others, Reason.UNDEFINED_RESULT, "-1 beside an axis of size 0 could be any size")
    common = Counter(source) & Counter(others)
    above, below = (tuple((Counter(shape) - common).elements()) for shape in (source, others))
    if allowzero and not all(low(size) > 0 for size in others):
        # The spec forbids -1 beside a 0. onnxruntime accepts it and leaves the zeros out of both products, which
        # gives the quotient only where all that may be 0 cancels.
        if not all(low(size) > 0 for size in above + below):
            return site.algebra.size("rest", product(above), product(below), *source, *others, key=len(source))
    total, divisor = product(above), product(below)
    quotient = exact_quotient(total, divisor)
    if quotient is not None:
        return quotient
    require(isinstance(total, Expr) or isinstance(divisor, Expr), Reason.SHAPE_MISMATCH, "the sizes do not divide")
    if isinstance(divisor, int):
        return floor_div(total, divisor)
    size = site.algebra.size("quotient", total, divisor)
    if all(low(each) > 0 for each in source):
        site.needs_positive(size)
    return size


def _recover_unknown(source: Shape, sizes: list[Dim]) -> None:
    """Work out one doubtful size in place, from the count of elements, if no other size can be 0."""
    doubtful = [i for i, size in enumerate(sizes) if isinstance(size, Expr) and size.atom and size.atom.kind in _DOUBTS]
    if len(doubtful) != 1:
        return
    (axis,) = doubtful
    doubt, others = sizes[axis], (*sizes[:axis], *sizes[axis + 1 :])
    maybe_empty = {size for size in others if low(size) <= 0}
    if not maybe_empty and (quotient := exact_quotient(product(source), product(others))) is not None:
        sizes[axis] = quotient
    elif isinstance(doubt, Expr) and doubt.atom and doubt.atom.kind == "or":
        # Where the entry is 0 the source is empty. If only the size that it copies can empty the result, it is 0 too.
        entry, copied = doubt.atom.arguments
        if entry in source and maybe_empty <= {copied}:
            sizes[axis] = entry


_DOUBTS = ("unknown", "or")


@shape_rule("Flatten")
def flatten(site: Site, data: Fact) -> ShapeOrFact:
    if data.shape is None:
        return site.unknown(2)
    axis = flatten_axis(site.attributes["axis"], len(data.shape))
    return _unless_same(data, (product(data.shape[:axis]), product(data.shape[axis:])))


@shape_rule("Squeeze")
def squeeze(site: Site, data: Fact, axes: Fact | None = None) -> ShapeOrFact:
    shape, listed = required(data.shape), site.integers("axes", axes)
    if listed is None and not all(size == 1 or differ(size, 1) for size in shape):
        return None
    result = squeezed(shape, listed)
    for axis in listed or ():
        site.needs_equal(shape[axis], 1)
    return _unless_same(data, result)


@shape_rule("Unsqueeze")
def unsqueeze(site: Site, data: Fact, axes: Fact | None = None) -> ShapeOrFact:
    return _unless_same(data, unsqueezed(required(data.shape), required(site.integers("axes", axes))))


@shape_rule("Transpose")
def transpose(site: Site, data: Fact) -> ShapeOrFact:
    perm = site.attributes.get("perm")
    shape = site.unknown(len(required(perm))) if data.shape is None else data.shape
    order = list(permutation(perm, len(shape)))
    return data if order == sorted(order) else tuple(shape[axis] for axis in order)


@shape_rule("DepthToSpace", "SpaceToDepth")
def move_blocks(site: Site, data: Fact) -> ShapeOrFact:
    shape, block = required(data.shape), site.attributes["blocksize"]
    require(len(shape) == 4 and block > 0, Reason.RANK_MISMATCH, "needs rank 4 and a positive blocksize")
    batch, channels, height, width = shape
    if site.operation.kind == "DepthToSpace":
        return batch, floor_div(channels, block * block), height * block, width * block
    return batch, channels * (block * block), floor_div(height, block), floor_div(width, block)
