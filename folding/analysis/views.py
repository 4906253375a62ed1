"""How the axes of a Reshape or a Transpose come from its input: which it merges, splits, adds or moves."""

from folding.analysis.arguments import operand, perm_of, result, shape_of
from folding.errors import Reason, require
from folding.graph.ir import Node
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Dim, Shape, atoms_behind, low, product, terms_of

Axes = tuple[int | None, ...]  # for each axis of a view, that of its source; None for a new one of size 1


def axes_of(node: Node) -> Axes:
    """Give the input's axis for each axis of a view's result, or None for one of size 1 that a reshape makes.

    A view is a Transpose, or a reshape that only adds and drops axes of size 1. Any other reshape is refused.
    """
    if node.kind == "Transpose":
        return tuple(perm_of(node))
    before, after = shape_of(operand(node)), shape_of(result(node))
    kept = [axis for axis, size in enumerate(before) if size != 1]
    keeps_axes = [before[axis] for axis in kept] == [size for size in after if size != 1]
    require(keeps_axes, Reason.SHAPE_MISMATCH, "it merges or parts axes")
    return tuple(None if size == 1 else kept.pop(0) for size in after)


def view_of_view(outer: Axes, inner: Axes) -> Axes:
    """Give the axes of the one view that equals `inner` followed by `outer`."""
    return tuple(None if axis is None else inner[axis] for axis in outer)


def inverted(axes: Axes, rank: int) -> Axes:
    """Give the axes that turn a view back into its source, which has this rank."""
    return tuple(axes.index(axis) if axis in axes else None for axis in range(rank))


def factor_in(shape: Shape, size: Dim, stride: Dim) -> tuple[int, Dim] | None:
    """Find an axis of this size and stride in a shape, where it may be merged with others.

    Give the axis that holds it, and its stride within that axis.
    """
    for axis in reversed(range(len(shape))):
        inner = exact_quotient(stride, product(shape[axis + 1 :]))
        if inner is not None and size != 1 and exact_quotient(shape[axis], size * inner) is not None:
            return axis, inner
    return None


def extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    """List the axes of size 1 to drop from the longer shape to get the shorter, or give None if none will do."""
    axes, rest = [], list(shorter)
    for axis, size in enumerate(longer):
        if rest and size == rest[0]:
            del rest[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def constant_target(source: Shape | None, shape: Shape) -> list[int] | None:
    """Give a target for Reshape without `allowzero` that turns the source into this shape, or None.

    The target holds at every size, 0 included.
    """
    target, others = [], []
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        elif source is not None and axis < len(source) and source[axis] == size:
            target.append(0)
            others.append(size)
        else:
            target.append(-1)
    # Beside an axis of size 0, -1 could be anything. And tract cannot divide by a sum, such as a cache plus new tokens.
    if target.count(-1) > 1 or (-1 in target and not all(low(size) > 0 and not _has_sum(size) for size in others)):
        return None
    return target


def _has_sum(size: Dim) -> bool:
    parts = (size, *(part for atom in atoms_behind(size) for part in atom.arguments))
    return any(sum(map(bool, terms_of(part))) > 1 for part in parts)
