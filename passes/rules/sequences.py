"""Rules that turn sequences into plain values."""

from bisect import bisect_left
from itertools import pairwise

from folding.descriptions.arguments import (
    list_of,
    operand,
    optional,
    result,
    shape_of,
)
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.shapes.facts import static_shape
from passes.engine.proposal import Proposal
from passes.engine.rule import rule


@rule("movement", "SplitToSequence", lowers=True)
def sequence_to_split(node: Node, proposal: Proposal) -> bool:
    """SequenceAt(SplitToSequence(x), constant) for each reader -> Split(x), or a Gather for each if the axis goes"""
    data, sequence, split = operand(node), result(node), optional(node, 1)
    readers = proposal.readers(sequence, "SequenceAt")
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


@rule("movement", "ConcatFromSequence", lowers=True)
def sequence_to_concat(node: Node, proposal: Proposal) -> Value | None:
    """ConcatFromSequence(SequenceConstruct(a, b)) -> Concat(a, b)"""
    inner, attributes = proposal.sole_source(operand(node), "SequenceConstruct"), node.operation.attributes
    return (
        proposal.emit("Concat", *inner.inputs, axis=attributes["axis"])
        if inner and not attributes["new_axis"]
        else None
    )
