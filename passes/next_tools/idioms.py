"""Keep the patterns that the next tool looks for in the form that exporters give them. Their nodes are *held*.

onnxruntime's transformer optimizer finds an attention block, or a sum of embeddings, by the exact ops along a few
paths. A rewrite that saves one of these nodes costs the whole fusion. So no pass takes a held node away, though one
may give it simpler arguments, and it still folds if it becomes constant.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from folding.analysis.arguments import operand, result
from folding.analysis.ranges import is_all, range_of
from folding.graph.ir import Node, Value
from passes.linear.decoding import data_of
from passes.run import Run

# A path names the op of each step. "|" parts alternatives, and "?" marks a step that may be missing.
_AFTER_SOFTMAX = "Where? MatMul Transpose Reshape MatMul Add Add"  # up to the residual sum
_SCORES = "Add? Where? Mul|Div? MatMul"
_PROJECTION = "Mul|Div? Concat? Transpose Transpose? Reshape Mul? Add? Add? MatMul"
_NORMALISATIONS = ("LayerNormalization", "Sub Div Mul Add")
_MASKS = (
    "Mul Sub Unsqueeze Unsqueeze",
    "Where Sub Expand Unsqueeze Unsqueeze",
    "Where Expand And Reshape Reshape Gather Flatten",
    "Where Expand GreaterOrEqual Unsqueeze Unsqueeze Unsqueeze Range Gather Shape",
    "Expand Reshape Equal",
    "Equal Unsqueeze Unsqueeze",
)
_POSITIONS = (
    "Slice Unsqueeze Add? Gather Shape",
    "Expand Unsqueeze Range Gather Shape",
    "Expand Where? Reshape? Shape",
)
# Runs of nodes that onnxruntime makes one kernel of, from the last node up.
_KERNELS = ("Relu|Clip|LeakyRelu|HardSigmoid Conv", "Mul? MatMulInteger", "Add? Mul? Div Sqrt Add ReduceMean")
_MOST_NEIGHBOURS = 16  # that are tried at one step
_MOST_CASTS = 4  # in a row

Direction = Callable[[Node], Iterable[Node | None]]


def hold_idioms(run: Run) -> None:
    nodes = [node for node in run.module.nodes() if node.kind in ("Softmax", "Gather")]
    blocks = [block for node in nodes if node.kind == "Softmax" and (block := _attention(node)) is not None]
    held = [node for block in blocks for node in block]
    if blocks:
        held += (each for node in nodes if node.kind == "Gather" for each in _embedding(node))
    run.round.held = set(held).difference(*map(_round_trip, held))


def _round_trip(node: Node) -> list[Node]:
    """List a Cast and the one that it undoes, or nothing.

    A merged adapter of a wider type leaves such a pair, and no pattern needs it.
    """
    inner = operand(node).producer if node.kind == "Cast" else None
    undoes = inner and inner.kind == "Cast" and operand(inner).fact.dtype == result(node).fact.dtype
    return [node, inner] if inner and undoes else []


def fused_with(node: Node) -> Node | None:
    """Give the first node of the chain that runtimes fuse with this one into one kernel, or None."""
    return next((path[-1] for kernel in _KERNELS if (path := _from(node, _up, kernel.split()))), None)


def ends_fused_pattern(value: Value) -> bool:
    """Tell whether a scale of this value is a normalisation's gain or a Gelu's half, which runtimes fuse."""
    while (node := value.producer) and node.kind in ("Cast", "Reshape"):
        value = operand(node)
    if node is None or node.kind not in ("Mul", "Div"):
        return bool(node and node.kind.endswith("Normalization") and node.kind != "BatchNormalization")
    inner = [value.producer for value in node.inputs if value and value.producer]
    between = [each for each in inner if each.kind in ("Add", "Mul", "Div", "Reciprocal", "Cast")]
    inner += [value.producer for each in between for value in each.inputs if value and value.producer]
    return any(each.kind in ("Sqrt", "Pow", "Erf", "Tanh") for each in inner)


def must_stay_adjacent(value: Value, reader: Node) -> bool:
    """Tell whether no node may come between a value and its reader.

    Runtimes pick an integer kernel only for a node that stands right between its quantization nodes.
    """
    source = value.producer and value.producer.operation.op_type  # of any domain: onnxruntime has its own pair
    return source == "DequantizeLinear" or (source is not None and reader.operation.op_type == "QuantizeLinear")


def _attention(softmax: Node) -> list[Node] | None:
    """List the nodes by which the tool would find the attention block of this Softmax, or give None if it is none."""
    after, scores = _follow(softmax, _down, _AFTER_SOFTMAX), _follow(softmax, _up, _SCORES)
    if after and not _follow(after[-1], _down, *_NORMALISATIONS):  # that sum may have been an adapter's
        after += _follow(after[-1], _down, "Add")
    if not after or not scores or not (normalisation := _follow(after[-1], _down, *_NORMALISATIONS)):
        return None
    context = next(node for node in after if node.kind == "MatMul")
    operands = (*scores[-1].inputs, context.inputs[-1])
    projections = [_from(value.producer, _up, _PROJECTION.split()) if value else None for value in operands]
    if not all(path and _has_table(path[-1], 1) for path in projections):
        return None
    # With a guard against NaN, the tool knows only Whisper's block, whose keys have no bias.
    if any(node.kind == "Where" for node in after) and any(node.kind == "Add" for node in projections[1] or ()):
        return []
    # It finds a block without a mask as well, so one that masks nothing may go.
    scores = [node for node in scores if not _masks_nothing(node)]
    # An Add in these that is no bias brings in an adapter, which must merge for the tool to find the block.
    layers = [*after[:-1], *(node for path in projections for node in path or ())]
    layers = [node for node in layers if node.kind != "Add" or data_of(node)]
    masks = [each for node in scores[:-1] for each in _follow(node, _up, *_MASKS)]
    # A scale of 1 is in none of the tool's patterns: without it, it finds the block.
    scores = [node for node in scores if node.kind not in ("Mul", "Div") or not is_all(operand(node, 1), 1)]
    return [softmax, *layers, after[-1], *scores, *normalisation, *masks]


def _masks_nothing(node: Node) -> bool:
    if node.kind == "Where":
        return range_of(operand(node)).number is not None
    return node.kind == "Add" and any(value and is_all(value, 0) for value in node.inputs)


def _embedding(gather: Node) -> list[Node]:
    if not _has_table(gather, 0):
        return []
    for path in _NORMALISATIONS:
        if total := _follow(gather, _down, f"Add Add? {path}"):
            return [gather, *total, *_follow(gather, _up, *_POSITIONS)]
    return []


def _has_table(node: Node, position: int) -> bool:
    value = node.inputs[position] if position < len(node.inputs) else None
    return value is not None and value.fact.constant and len(value.fact.shape or ()) == 2


def _up(node: Node) -> Iterable[Node | None]:
    return (value.producer for value in node.inputs if value)


def _down(node: Node) -> Iterable[Node | None]:
    return (reader for value in node.outputs if value for reader in value.uses)


def _follow(node: Node, direction: Direction, *paths: str) -> list[Node]:
    """List the nodes along each of these paths that starts beside a node."""
    return [each for path in paths for each in _beyond(node, direction, path.split()) or ()]


def _beyond(node: Node, direction: Direction, steps: Sequence[str], casts: int = 0) -> list[Node] | None:
    if not steps:
        return []
    neighbours = islice(direction(node), _MOST_NEIGHBOURS)
    return next(filter(None, (_from(neighbour, direction, steps, casts) for neighbour in neighbours)), None)


def _from(node: Node | None, direction: Direction, steps: Sequence[str], casts: int = 0) -> list[Node] | None:
    """List the nodes along a path that starts with this one, or give None if the path does not match.

    Casts may lie between. One that does nothing is not listed, so it may go.
    """
    if node is None:
        return None
    if node.kind in ("Cast", "Identity") and casts < _MOST_CASTS:
        rest = _beyond(node, direction, steps, casts + 1)
        return [node, *rest] if rest and operand(node).fact is not result(node).fact else rest
    if node.kind in steps[0].removesuffix("?").split("|") and (rest := _beyond(node, direction, steps[1:])) is not None:
        return [node, *rest]
    return _from(node, direction, steps[1:]) if steps[0].endswith("?") else None
