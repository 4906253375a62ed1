"""Rules for Slice, Split and the scatters on run-time data."""

from contextlib import suppress
from itertools import accumulate
from math import prod

import numpy as np

from folding import limits
from folding.dtypes import INT64_MAX
from folding.errors import NotChanged, required
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.kernels.slicing import Cut, check_step, element_coordinates, sliced_axes, tuple_coordinates
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim, low
from folding.shapes.facts import static_shape
from folding.shapes.indexing import position, with_size
from passes.rules.layout import reshaped
from passes.rules.rewriter import Rewriter, constant_of, is_open, list_of, operand, result, rule

_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")


def cuts_of(node: Node) -> dict[int, Cut]:
    """By axis, for a Slice with constant arguments. An axis that it takes whole is left out."""
    shape, after = required(operand(node).fact.shape), required(result(node).fact.shape)
    starts, ends = required(list_of(node, 1, "starts")), required(list_of(node, 2, "ends"))
    steps = list_of(node, 4, "steps") or [1] * len(starts)
    axes = sliced_axes(len(shape), [len(starts), len(ends), len(steps)], list_of(node, 3, "axes"))
    cuts = dict(zip(axes, map(Cut, starts, ends, steps)))
    for axis, cut in cuts.items():
        check_step(cut.end, cut.step, axis)
    return {axis: cut for axis, cut in cuts.items() if cut.step < 0 or shape[axis] != after[axis]}


def sliced(edit: Rewriter, data: Value, cuts: dict[int, Cut]) -> Value:
    if not cuts:
        return data
    axes = sorted(cuts)
    starts, ends, steps = zip(*(cuts[axis] for axis in axes))
    lists = {"starts": starts, "ends": ends, "axes": axes} | ({"steps": steps} if set(steps) != {1} else {})
    return edit.emit_with_lists("Slice", data, **lists)


def _composed(first: Cut, second: Cut, size: Dim) -> Cut | None:
    if min(first.step, second.step) < 1 or max(first.step, second.step) > limits.AXIS_SIZE:
        return None
    if isinstance(size, int):
        taken = range(size)[slice(*first)][slice(*second)]
        return Cut(taken[0], taken[-1] + 1, taken.step) if taken else Cut(0, 0, 1)
    if first.step != 1 or min(first.start, second.start) < 0:
        return None
    # On an axis of unknown size, ends can be combined only if both count from the same side.
    start = min(first.start + second.start, INT64_MAX)
    if second.end >= limits.AXIS_SIZE:
        return Cut(start, first.end, second.step)
    if min(first.end, second.end) >= 0:
        return Cut(start, min(first.end, first.start + second.end), second.step)
    if second.end < 0 and (first.end < 0 or first.end >= limits.AXIS_SIZE):
        return Cut(start, max(min(first.end, 0) + second.end, -INT64_MAX), second.step)
    return None


@rule("movement", "Slice")
def slice_chain(node: Node, edit: Rewriter) -> Value | None:
    """Slice(Slice(x)) -> Slice(x)"""
    inner = edit.sole_source(operand(node), "Slice")
    if inner is None:
        return None
    data, cuts = operand(inner), cuts_of(inner)
    for axis, cut in cuts_of(node).items():
        cuts[axis] = required(_composed(cuts[axis], cut, required(data.fact.shape)[axis])) if axis in cuts else cut
    return sliced(edit, data, cuts)


def _span(cut: Cut, size: Dim) -> tuple[Dim, Dim]:
    return required(position(cut.start, size)), required(position(cut.end, size))


@rule("movement", "Slice")
def slice_of_concat(node: Node, edit: Rewriter) -> Value | None:
    """Slice(Concat(a, b, ...)) that stays within one input, or takes whole ones -> Slice(a), or a shorter Concat"""
    inner = edit.source(operand(node), "Concat")
    if inner is None:
        return None
    cuts, parts = cuts_of(node), [part for part in inner.inputs if part]
    axis = checked_axis(inner.operation.attributes["axis"], len(required(result(inner).fact.shape)))
    if axis not in cuts or cuts[axis].step < 1:
        return None
    others = {with_size(required(value.fact.shape), axis, 1) for value in (*parts, result(inner))}
    if len(others) > 1 and not all(low(size) > 0 for part in parts for size in required(part.fact.shape)):
        return None  # onnxruntime lets an empty part have any shape
    edges: list[Dim] = [0, *accumulate(required(part.fact.shape)[axis] for part in parts)]
    step = cuts[axis].step
    start, end = _span(cuts.pop(axis), edges[-1])
    for part, left, right in zip(parts, edges, edges[1:]):
        if at_most(left, start) and at_most(start, end) and at_most(end, right):
            first, last = start - left, INT64_MAX if end == right else end - left
            if isinstance(first, int) and isinstance(last, int):
                whole = (first, last, step) == (0, INT64_MAX, 1)
                return sliced(edit, part, cuts if whole else cuts | {axis: Cut(first, last, step)})
    if not cuts and step == 1 and start in edges and end in edges and edges.index(end) > edges.index(start) + 1:
        taken = parts[edges.index(start) : edges.index(end)]
        if edit.editor.affords(sum(len(part.name.encode()) + 3 for part in taken) - edit.editor.bytes_of(node)):
            return edit.emit("Concat", *taken, axis=axis)
    return None


@rule("movement", "Slice")
def slices_to_split(node: Node, edit: Rewriter) -> bool:
    """Slice(x), Slice(x), ... that share out one axis between them -> Split(x)"""
    data = operand(node)
    if len(data.uses) < 2 or data.fact.constant:
        return False
    axis, size, (start, _) = _plain_cut(node)
    if start != 0:
        return False
    by_start: dict[Dim, tuple[Dim, Node]] = {}
    for reader in data.uses:
        if reader.kind == "Slice" and reader.graph is node.graph and is_open(reader) and reader.inputs[0] is data:
            with suppress(NotChanged):
                own_axis, _, (first, last) = _plain_cut(reader)
                if own_axis == axis and at_most(first + 1, last) and (first != 0 or reader is node):
                    by_start.setdefault(first, (last, reader))
    parts, sizes = [], []
    while start in by_start:
        end, reader = by_start[start]
        parts.append(reader)
        sizes.append(end - start)
        start = end
    if start != size or len(parts) < 2:
        return False
    edit.before = _first_of(parts)
    inputs, attributes = edit.lists("Split", split=required(static_shape(tuple(sizes))))
    for part, piece in zip(parts, edit.emit_all("Split", [data, *inputs], len(parts), axis=axis, **attributes)):
        edit.replace(result(part), piece)
    return True


def _plain_cut(node: Node) -> tuple[int, Dim, tuple[Dim, Dim]]:
    """The axis, its size and the span of a Slice that cuts one axis with step 1."""
    cuts = cuts_of(node)
    axis, cut = required(next(iter(cuts.items())) if len(cuts) == 1 and next(iter(cuts.values())).step == 1 else None)
    size = required(operand(node).fact.shape)[axis]
    return axis, size, _span(cut, size)


def _first_of(nodes: list[Node]) -> Node:
    """Of nodes of one graph, the one that comes first. The search spreads both ways, so it ends near them."""
    missing, first = set(nodes[1:]), nodes[0]
    sink, back, forth = first.graph.sink, first, first
    while missing:
        back, forth = back if back is sink else back.previous, forth if forth is sink else forth.next
        if back in missing:
            first = back
        missing -= {back, forth}
    return first


@rule("movement", *_SCATTERS)
def scatter_of_nothing(node: Node, edit: Rewriter) -> Value | None:
    """Scatter(x, indices, no updates) -> x"""
    return operand(node) if 0 in required(operand(node, 2).fact.shape) else None


@rule("movement", *_SCATTERS)
def scatter_of_everything(node: Node, edit: Rewriter) -> Value | None:
    """Scatter(x, every index in order, updates) -> updates"""
    indices, updates = required(constant_of(operand(node, 1))), operand(node, 2)
    shape, attributes = required(operand(node).fact.shape), node.operation.attributes
    if attributes.get("reduction", "none") != "none" or indices.nbytes > limits.RESULT_BYTES or not indices.shape:
        return None
    depth = indices.shape[-1] if node.kind == "ScatterND" else len(shape)
    covered = required(static_shape(shape[:depth]))
    places = indices.shape[:-1] if node.kind == "ScatterND" else indices.shape
    if not depth or not prod(covered) or prod(places) != prod(covered) or updates.fact.shape != places + shape[depth:]:
        return None
    if node.kind == "ScatterND":
        coordinates = tuple_coordinates(covered, indices.array())
    else:
        coordinates = element_coordinates(covered, indices.array(), attributes["axis"])
    in_order = np.array_equal(np.ravel_multi_index(coordinates, covered).ravel(), np.arange(prod(covered)))
    return reshaped(edit, updates, shape) if in_order else None
