"""Sequences of a known length are lists of facts, whether or not their items are constant."""

from collections.abc import Sequence

from folding import limits
from folding.dtypes import BOOL, INT64
from folding.errors import NotChanged, Reason, require, required
from folding.kernels.checks import checked_axis
from folding.kernels.movement import unsqueezed
from folding.kernels.sequences import chunk_sizes, drops_axis
from folding.shapes.calculus import exact_quotient, maximum
from folding.shapes.dims import Dim
from folding.shapes.facts import Fact
from folding.shapes.indexing import joined_shape, with_size
from folding.shapes.registry import ShapeOrFact, Site, shape_rule


def _position(position: Fact | None, length: int, default: int, extra: int = 0) -> int:
    index = [default] if position is None else required(position.integers())
    valid = len(index) == 1 and -length <= index[0] < length + extra
    require(valid, Reason.OUT_OF_BOUNDS, "position {} is outside a sequence of {}", index, length)
    return index[0] + length * (index[0] < 0)


def _sequence(*items: Fact) -> Fact:
    require(len(items) <= limits.SEQUENCE_ITEMS, Reason.TOO_LARGE, "the sequence has {:,} items", len(items))
    return Fact(items=items)


@shape_rule("SequenceConstruct", "SequenceEmpty")
def construct(site: Site, *items: Fact) -> ShapeOrFact:
    return _sequence(*items)


@shape_rule("SequenceInsert")
def insert(site: Site, sequence: Fact, item: Fact, position: Fact | None = None) -> ShapeOrFact:
    items = required(sequence.items)
    index = _position(position, len(items), len(items), extra=1)
    return _sequence(*items[:index], item, *items[index:])


@shape_rule("SequenceErase")
def erase(site: Site, sequence: Fact, position: Fact | None = None) -> ShapeOrFact:
    items = required(sequence.items)
    index = _position(position, len(items), -1)
    return _sequence(*items[:index], *items[index + 1 :])


@shape_rule("SequenceAt")
def at(site: Site, sequence: Fact, position: Fact) -> ShapeOrFact:
    items = required(sequence.items)
    return items[_position(position, len(items), 0)]


@shape_rule("SequenceLength")
def length(site: Site, sequence: Fact) -> ShapeOrFact:
    return () if sequence.items is None else site.facts.symbolic(INT64, (), (len(sequence.items),))


def _part_sizes(site: Site, size: Dim, sizes: Fact | None) -> Sequence[Dim]:
    """Give the sizes of a SplitToSequence's parts. They may be dynamic, but their number must not be."""
    if isinstance(size, int) and (sizes is None or sizes.tensor):
        return chunk_sizes(size, sizes.tensor.array() if sizes and sizes.tensor else None)
    given = required(sizes)
    rank, elements = len(required(given.shape)), site.elements(given)
    require(rank <= 1, Reason.RANK_MISMATCH, "split has rank {}", rank)
    if rank:
        return [maximum(part, 0) for part in elements]
    count = exact_quotient(size, elements[0])  # the node fails unless the size of a part is positive
    if not isinstance(count, int) or not 0 < count <= limits.SEQUENCE_ITEMS:
        raise NotChanged(Reason.RUNTIME_INPUT, "the number of parts is known only at run time")
    return [maximum(elements[0], 0)] * count


@shape_rule("SplitToSequence")
def split(site: Site, data: Fact, sizes: Fact | None = None) -> ShapeOrFact:
    shape = required(data.shape)
    axis = checked_axis(site.attributes["axis"], len(shape))
    parts = _part_sizes(site, shape[axis], sizes)
    if drops_axis(sizes, site.attributes["keepdims"]):
        return _sequence(*(Fact(data.dtype, shape[:axis] + shape[axis + 1 :]) for _ in parts))
    return _sequence(*(Fact(data.dtype, with_size(shape, axis, part)) for part in parts))


@shape_rule("ConcatFromSequence")
def join(site: Site, sequence: Fact) -> ShapeOrFact:
    items, axis = required(sequence.items or None), site.attributes["axis"]
    shapes = [unsqueezed(required(i.shape), [axis]) if site.attributes["new_axis"] else i.shape for i in items]
    return Fact(items[0].dtype, joined_shape(site, shapes, axis))


@shape_rule("OptionalHasElement")
def has_element(site: Site, value: Fact | None = None) -> ShapeOrFact:
    plain = value is None or value.dtype or value.items is not None
    return site.facts.symbolic(BOOL, (), (int(value is not None),)) if plain else ()


@shape_rule("OptionalGetElement")
def get_element(site: Site, value: Fact) -> ShapeOrFact:
    return value if value.dtype or value.items is not None else None
