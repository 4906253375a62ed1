"""Emit nodes that compute symbolic sizes, and the bounds of a Slice that depend on such sizes."""

from collections.abc import Callable
from functools import partial, reduce

from folding.analysis.windows import Span, Spans, same
from folding.dtypes import INT64, INT64_MAX
from folding.errors import Declined, Reason
from folding.graph.ir import Value
from folding.kernels.slicing import Cut
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, Shape, high, nominal, terms_of
from folding.shapes.facts import static_shape
from folding.shapes.indexing import position
from passes.engine.proposal import Proposal

_OPS = {"min": "Min", "max": "Max", "div": "Div"}


Locator = Callable[[Dim], tuple[Value, int] | None]  # from a size to a value and an axis of it that has this size


def locator(proposal: Proposal, holder: Value, shape: Shape) -> Locator:
    """Make a `Locator` that looks for a size in a value of this shape, and then in the inputs of the graph."""
    holders = [(holder, shape), *((value, value.fact.shape or ()) for value in proposal.graph.root.inputs)]
    return lambda size: next(((value, own.index(size)) for value, own in holders if size in own), None)


class Places(dict[Dim, tuple[Value, int]]):
    """For each size, the first value that was noted to have it, as an axis or as an element. `get` is a `Locator`."""

    def __init__(self, *values: Value) -> None:
        for value in values:
            self.note(value)

    def note(self, value: Value) -> None:
        is_vector = value.fact.dtype == INT64 and len(value.fact.shape or ()) == 1
        for place, size in enumerate((is_vector and value.fact.symbols) or value.fact.shape or ()):
            self.setdefault(size, (value, place))


def size_vector(proposal: Proposal, sizes: Shape, locate: Locator) -> Value:
    """Emit a vector of these sizes. The pass `sources` finds the shortest way to them afterwards."""

    def computed(dim: Dim) -> Value:
        if isinstance(dim, int):
            return proposal.integers([dim])
        if place := locate(dim):
            vector = place[0] if place[0].fact.symbols else proposal.emit("Shape", place[0])
            return proposal.emit("Gather", vector, computed(place[1]), axis=0)
        if not dim.atom:
            terms = []
            for monomial, factor in terms_of(dim).items():
                factors = [dim.algebra.polynomial({(number,): 1}) for number in monomial]
                terms.append(
                    folded("Mul", list(map(computed, factors if factors and factor == 1 else [*factors, factor])))
                )
            return folded("Add", terms)
        if dim.atom.kind == "broadcast":
            return broadcast_of(proposal, list(map(computed, dim.atom.arguments)))
        # Div truncates, where the atom is a floor.
        if dim.atom.kind not in _OPS or (dim.atom.kind == "div" and not at_most(0, dim.atom.arguments[0])):
            raise Declined(Reason.UNKNOWN_SHAPE, "a size that it needs does not follow from the shapes at hand")
        return folded(_OPS[dim.atom.kind], list(map(computed, dim.atom.arguments)))

    def folded(op_type: str, values: list[Value]) -> Value:
        return reduce(lambda a, b: proposal.emit(op_type, a, b), values)

    static = static_shape(sizes)
    return proposal.integers(static) if static else proposal.emit("Concat", *map(computed, sizes), axis=0)


def broadcast_of(proposal: Proposal, vectors: list[Value]) -> Value:
    """Emit the size that the sizes in these vectors of one element broadcast to."""
    if len(vectors) == 1:
        return vectors[0]
    return proposal.emit("Shape", reduce(partial(proposal.emit, "Expand"), vectors, proposal.integers(0)))


def _bound(place: Dim, size: Dim) -> Dim:
    """Give a constant bound that Slice takes for this place at every size, or else the place itself."""
    if at_most(size, place):
        return INT64_MAX
    for number in (high(place), nominal(place) - nominal(size)):
        if (reached := position(number, size)) is not None and same(reached, place):
            return number
    return place


def slice_bounds_of(span: Span, size: Dim) -> tuple[Dim, Dim]:
    start = 0 if span.start == 0 else _bound(span.start, size)
    return start, _bound(span.start + span.step * span.length, size)


def constant_cuts(spans: Spans, shape: Shape) -> dict[int, Cut] | None:
    """Give the cut of each axis that the spans do not cover, or None if a bound would be symbolic."""
    cuts = {}
    for axis, (span, size) in enumerate(zip(spans, shape)):
        if not span.covers(size):
            start, end = slice_bounds_of(span, size)
            if not (isinstance(start, int) and isinstance(end, int)):
                return None
            cuts[axis] = Cut(start, end, span.step)
    return cuts
