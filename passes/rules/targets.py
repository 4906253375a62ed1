"""Rules that turn a computed shape argument into a constant one, which frees the glue behind it."""

from folding.dtypes import INT64, INT64_MAX, NUMPY
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, Shape, low
from passes.rules.rewriter import Rewriter, list_of, operand, optional, result, rule


def constant_target(source: Shape | None, shape: Shape) -> list[int] | None:
    """A target for Reshape without `allowzero` that turns the source into this shape at every size, 0 included."""
    target, others = [], []
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        elif source is not None and axis < len(source) and source[axis] == size:
            target.append(0)
            others.append(size)
        else:
            target.append(-1)
    # Beside an axis of size 0, -1 could be anything.
    if target.count(-1) > 1 or (-1 in target and not all(low(size) > 0 for size in others)):
        return None
    return target


@rule("shapes", "Reshape")
def reshape_target(node: Node, edit: Rewriter) -> Value | None:
    """Reshape(x, computed) -> Reshape(x, constant with 0 and -1)"""
    data, given = operand(node), operand(node, 1)
    if given.fact.tensor:
        return None
    source, shape = data.fact.shape, required(result(node).fact.shape)
    target = constant_target(source, shape)
    if target is None and given.fact.symbols and source is not None and not node.operation.attributes.get("allowzero"):
        # An entry that equals the input's size on its axis means the same as 0, whatever the other entries are.
        entries = [0 if e in source[axis : axis + 1] and e != -1 else e for axis, e in enumerate(given.fact.symbols)]
        target = [entry for entry in entries if isinstance(entry, int)]
        target = target if len(target) == len(entries) else None
    return None if target is None else edit.emit("Reshape", data, edit.integers(target))


@rule("shapes", "Expand")
def expand_target(node: Node, edit: Rewriter) -> Value | None:
    """Expand(x, computed) -> Expand(x, constant with 1 where x has the size already)"""
    data = operand(node)
    if operand(node, 1).fact.tensor:
        return None
    source, shape = required(data.fact.shape), required(result(node).fact.shape)
    padded = (1,) * (len(shape) - len(source)) + source
    target = [1 if size == had else size for size, had in zip(shape, padded)]
    sizes = [size for size in target if isinstance(size, int)]
    return edit.emit("Expand", data, edit.integers(sizes)) if len(sizes) == len(target) else None


def _constant_bound(bound: Dim, size: Dim) -> int | None:
    if isinstance(bound, int):
        return bound
    if at_most(size, bound):
        return INT64_MAX
    from_end = bound - size
    return from_end if isinstance(from_end, int) and from_end < 0 and at_most(0, bound) else None


@rule("shapes", "Slice")
def slice_bounds(node: Node, edit: Rewriter) -> bool:
    """Slice(x, computed bounds) -> Slice(x, bounds counted from the end of the axis)"""
    steps = list_of(node, 4, "steps") or [1]
    changed = False
    for position in (1, 2):
        given = optional(node, position)
        if given and given.fact.symbols and given.fact.dtype == INT64 and min(steps) > 0:
            shape = required(operand(node).fact.shape)
            axes = list_of(node, 3, "axes") or range(len(given.fact.symbols))
            bounds = [_constant_bound(bound, shape[axis]) for bound, axis in zip(given.fact.symbols, axes)]
            if None not in bounds:
                edit.editor.set_input(node, position, edit.integers([required(bound) for bound in bounds]))
                changed = True
    return changed


@rule("shapes", "CastLike")
def cast_like(node: Node, edit: Rewriter) -> Value | None:
    """CastLike(x, y) -> Cast(x)"""
    dtype = operand(node, 1).fact.dtype
    return edit.emit("Cast", operand(node), **node.operation.given(), to=dtype) if dtype in NUMPY else None
