"""Rules for joins, casts, broadcasts, sequences and Dropout."""

from bisect import bisect_left
from functools import reduce
from itertools import pairwise

from folding.analysis.loops import flag_of
from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INTEGERS, PACKED_BITS, is_lossless
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axis
from folding.shapes.calculus import broadcast_shapes
from folding.shapes.elementwise import BROADCASTING
from folding.shapes.facts import static_shape
from passes.rules.rewriter import Rewriter, is_open, list_of, operand, optional, result, rule

_PLAIN_DTYPES = (INTEGERS - PACKED_BITS.keys()) | {BOOL, FLOAT16, FLOAT, DOUBLE}


def _axis(node: Node) -> int:
    axis: int = node.operation.attributes["axis"]
    return axis if axis >= 0 else checked_axis(axis, len(required(result(node).fact.shape)))


@rule("movement", "Concat")
def concat_chain(node: Node, edit: Rewriter) -> Value | None:
    """Concat(a, Concat(b, c), empty) -> Concat(a, b, c)"""
    axis, parts = _axis(node), []
    for part in filter(None, node.inputs):
        inner = edit.sole_source(part, "Concat")
        if inner and _axis(inner) == axis and node.inputs.count(part) == 1:
            parts += inner.inputs
        elif (part.fact.shape or ())[axis : axis + 1] != (0,):
            parts.append(part)
    if parts == node.inputs or not parts:
        return None
    return parts[0] if len(parts) == 1 else edit.emit("Concat", *parts, axis=axis)


@rule("movement", "Concat")
def concat_of_split(node: Node, edit: Rewriter) -> Value | None:
    """Concat(all of Split(x), in order) -> x"""
    inner = edit.source(operand(node), "Split")
    return operand(inner) if inner and inner.outputs == node.inputs and _axis(inner) == _axis(node) else None


@rule("movement", "Cast")
def cast_chain(node: Node, edit: Rewriter) -> Value | None:
    """Cast(lossless Cast(x)) -> Cast(x)"""
    inner, to = edit.source(operand(node), "Cast"), node.operation.attributes["to"]
    if inner is None:
        return None
    data = operand(inner)
    if not is_lossless(data.fact.dtype, result(inner).fact.dtype):
        return None
    if data.fact.dtype == to:
        return data
    # A float that is out of range does not wrap as the integer that it came from would.
    wraps = data.fact.dtype in INTEGERS and result(inner).fact.dtype not in INTEGERS and to in INTEGERS
    return edit.emit("Cast", data, to=to) if to in _PLAIN_DTYPES and not wraps else None


@rule("movement", *sorted(BROADCASTING))
def needless_expand(node: Node, edit: Rewriter) -> bool:
    """Add(Expand(x), y) -> Add(x, y), where the broadcast gives the same shape, and so for all that broadcast"""
    # For an exponent of one element, onnxruntime multiplies instead of calling pow, which rounds differently.
    for position, given in enumerate(node.inputs[:1] if node.kind == "Pow" else node.inputs):
        inner = edit.source(given, "Expand") if given else None
        if inner and edit.opset >= 8:
            inputs = [*node.inputs[:position], operand(inner), *node.inputs[position + 1 :]]
            shapes = [required(required(value).fact.shape) for value in inputs]
            if reduce(broadcast_shapes, shapes) == result(node).fact.shape:
                edit.editor.set_input(node, position, operand(inner))
                return True
    return False


@rule("movement", "SplitToSequence")
def sequence_to_split(node: Node, edit: Rewriter) -> bool:
    """SequenceAt(SplitToSequence(x), constant) for each reader -> Split(x), or a Gather for each if the axis goes"""
    data, sequence, split = operand(node), result(node), optional(node, 1)
    readers = list(sequence.uses)
    if (
        sequence.pinned
        or not readers
        or not all(r.kind == "SequenceAt" and r.graph is node.graph and is_open(r) for r in readers)
    ):
        return False
    axis, items = node.operation.attributes["axis"], sequence.fact.items
    picks = [required(operand(reader, 1).fact.integers()) for reader in readers]
    if any(len(pick) != 1 for pick in picks):
        return False
    if not node.operation.attributes["keepdims"]:
        if split is None:
            for reader, (pick,) in zip(readers, picks):
                edit.replace(result(reader), edit.emit("Gather", data, edit.integers(pick), axis=axis))
        return split is None
    if items is None:
        sizes = required(list_of(node, 1, "split") if split and len(required(split.fact.shape)) == 1 else None)
    else:
        sizes = list(required(static_shape(tuple(required(item.shape)[axis] for item in items))))
    if not all(-len(sizes) <= pick < len(sizes) for (pick,) in picks):
        return False
    read = [pick % len(sizes) for (pick,) in picks]
    edges = sorted({0, len(sizes), *read, *(pick + 1 for pick in read)})  # pieces that nothing reads stay together
    inputs, attributes = edit.lists("Split", split=[sum(sizes[a:b]) for a, b in pairwise(edges)])
    pieces = edit.emit_all("Split", [data, *inputs], len(edges) - 1, axis=axis, **attributes)
    outputs = required(pieces[0].producer).outputs
    for reader, pick in zip(readers, read):
        piece = required(outputs[bisect_left(edges, pick)])
        if not edit.replace(result(reader), piece):
            edit.replace(result(reader), edit.emit("Identity", piece))
    return True


@rule("movement", "ConcatFromSequence")
def sequence_to_concat(node: Node, edit: Rewriter) -> Value | None:
    """ConcatFromSequence(SequenceConstruct(a, b)) -> Concat(a, b)"""
    inner, attributes = edit.sole_source(operand(node), "SequenceConstruct"), node.operation.attributes
    return edit.emit("Concat", *inner.inputs, axis=attributes["axis"]) if inner and not attributes["new_axis"] else None


@rule("movement", "Dropout")
def inference_dropout(node: Node, edit: Rewriter) -> Value | None:
    """Dropout(x) outside training, with its mask unread -> x"""
    training = optional(node, 2)
    mask_is_read = any(mask and (mask.uses or mask.pinned) for mask in node.outputs[1:])
    return None if mask_is_read or (training and flag_of(training.fact) is not False) else operand(node)
