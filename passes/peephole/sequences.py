"""Rules that turn sequences into plain values."""

from bisect import bisect_left
from itertools import pairwise

from folding.analysis.arguments import list_of, operand, optional, result, shape_of
from folding.analysis.modelled import is_open
from folding.dtypes import INT64
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.shapes.facts import static_shape
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule

_EDITS = ("SequenceInsert", "SequenceErase", "Identity")  # they make a sequence from another


@rule("movement", "SplitToSequence", policy=Policy.ANY_PRICE)
def sequence_to_split(node: Node, proposal: Proposal) -> bool:
    """SequenceAt(SplitToSequence(x), constant) for each reader -> Split(x), or Gathers if the axis is dropped"""
    data, sequence, split = operand(node), result(node), optional(node, 1)
    readers = proposal.visit_readers(sequence, "SequenceAt")
    if sequence.pinned or len(readers) < len(sequence.uses):
        return False
    axis, items = node.operation.attributes["axis"], sequence.fact.items
    picks = [required(operand(reader, 1).fact.integers()) for reader in readers]
    if any(len(pick) != 1 for pick in picks):
        return False
    if not node.operation.attributes["keepdims"]:
        if split is None:
            for reader, (pick,) in zip(readers, picks):
                proposal.replace(result(reader), proposal.emit("Gather", data, proposal.integers(pick), axis=axis))
        return split is None
    if items is None:
        sizes = required(list_of(node, 1, "split") if split and len(shape_of(split)) == 1 else None)
    else:
        sizes = list(required(static_shape(tuple(required(item.shape)[axis] for item in items))))
    if not all(-len(sizes) <= pick < len(sizes) for (pick,) in picks):
        return False
    read = [pick % len(sizes) for (pick,) in picks]
    edges = sorted({0, len(sizes), *read, *(pick + 1 for pick in read)})  # pieces that nothing reads stay together
    inputs, attributes = proposal.lists("Split", split=[sum(sizes[a:b]) for a, b in pairwise(edges)])
    pieces = proposal.emit_all("Split", [data, *inputs], len(edges) - 1, axis=axis, **attributes)
    for reader, pick in zip(readers, read):
        proposal.replace(result(reader), pieces[bisect_left(edges, pick)])
    return True


@rule("movement", "SequenceAt", "SequenceLength", policy=Policy.ANY_PRICE)
def sequence_to_gather(node: Node, proposal: Proposal) -> Value | None:
    """SequenceAt(SplitToSequence(x) that drops the axis, i) -> Gather(x, i), and its length from the Shape of x"""
    inner = operand(node).producer  # may be outside a loop: SequenceAt copies as much as Gather does
    if inner is None or inner.kind != "SplitToSequence" or not is_open(inner):
        return None
    data, attributes = operand(inner), inner.operation.attributes
    if attributes["keepdims"] or optional(inner, 1):
        return None
    if node.kind == "SequenceAt":
        position = operand(node, 1)
        return None if shape_of(position) else proposal.emit("Gather", data, position, axis=attributes["axis"])
    return proposal.emit("Gather", proposal.emit("Shape", data), proposal.integers(attributes["axis"]))


@rule("movement", "SplitToSequence", policy=Policy.ANY_PRICE)
def split_of_known_count(node: Node, proposal: Proposal) -> Value | None:
    """SplitToSequence(x) into a known number of parts -> Split(x), if no sequence is needed afterwards"""
    data, sizes, items = operand(node), optional(node, 1), matched(result(node).fact.items or None)
    axis, count = node.operation.attributes["axis"], len(items)
    if not _is_only_taken_apart(result(node)):
        return None
    if not node.operation.attributes["keepdims"]:
        parts = [proposal.emit("Gather", data, proposal.integers(i), axis=axis) for i in range(count)]
    elif fixed := static_shape(tuple(required(item.shape)[axis] for item in items)):
        inputs, attributes = proposal.lists("Split", split=fixed)
        parts = proposal.emit_all("Split", [data, *inputs], count, axis=axis, **attributes)
    elif shape_of(sizes := matched(sizes)):
        require(proposal.opset >= 13, Reason.UNSUPPORTED_OPSET, "Split takes no computed sizes")
        parts = proposal.emit_all("Split", [data, proposal.emit("Cast", sizes, to=INT64)], count, axis=axis)
    else:
        evenly = {"num_outputs": count} if proposal.opset >= 18 else {}
        parts = proposal.emit_all("Split", [data], count, axis=axis, **evenly)
    return proposal.emit_all("SequenceConstruct", parts, 1)[0]


def _is_only_taken_apart(sequence: Value) -> bool:
    """Tell whether all readers of a sequence, and of the sequences made from it, can do with plain values."""
    pending = [sequence]
    while pending:
        value = pending.pop()
        if value.pinned or value.fact.items is None:
            return False
        for reader in value.uses:
            is_pick = reader.kind == "SequenceAt" and operand(reader, 1).fact.constant
            if not is_open(reader) or not (is_pick or reader.kind in (*_EDITS, "SequenceLength", "ConcatFromSequence")):
                return False
            pending += [result(reader)] if reader.kind in _EDITS else []
    return True


@rule("movement", "ConcatFromSequence", policy=Policy.ANY_PRICE)
def sequence_to_concat(node: Node, proposal: Proposal) -> Value | None:
    """ConcatFromSequence(a sequence of a, b, built by inserts or at once) -> Concat(a, b), or of their Unsqueezes"""
    axis, stacks = node.operation.attributes["axis"], node.operation.attributes["new_axis"]
    items = _items(operand(node))
    if not items or (stacks and operand(node).is_output):
        return None
    if stacks:
        items = [proposal.emit_with_lists("Unsqueeze", item, axes=[axis]) for item in items]
    return proposal.emit("Concat", *items, axis=axis)


def _items(sequence: Value) -> list[Value] | None:
    """List the values that were put into a sequence, in its order, or give None if they are not known."""
    edits, node = [], sequence.producer
    while node and node.kind in _EDITS and is_open(node):
        edits.append(node)
        node = operand(node).producer
    if sequence.fact.items is None or node is None or node.kind not in ("SequenceConstruct", "SequenceEmpty"):
        return None
    items = [value for value in node.inputs if value]
    for edit in reversed(edits):
        if edit.kind == "SequenceInsert":
            (position,) = list_of(edit, 2, "position") or [len(items)]
            items.insert(position, operand(edit, 1))
        elif edit.kind == "SequenceErase":
            (position,) = list_of(edit, 1, "position") or [-1]
            del items[position]
    return items
