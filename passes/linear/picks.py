"""Nodes that put channels in another order, or move tiles of the spatial axes into them, as linear layers."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from folding import limits
from folding.analysis.arguments import axis_of, operand, perm_of, result, shape_of
from folding.analysis.modelled import ANY_NUMBER, Modelled
from folding.analysis.windows import windows_of
from folding.dtypes import Array
from folding.errors import NotChanged, Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.kernels.sliding import Slide
from folding.shapes.facts import static_shape
from passes.linear.layer import Layer
from passes.linear.weights import Weights

PICKS = ("Gather", "Slice", "Concat", "SpaceToDepth", "Reshape")
_PICK = Modelled("axis starts ends axes blocksize allowzero", inputs=ANY_NUMBER)


class Pick(NamedTuple):
    data: Value
    tile: tuple[int, ...]  # all channels of the data, and the step along each spatial axis
    cells: Array  # for each channel of the result, its flat position in the tile
    nodes: list[Node]


def pick_of(node: Node, like: Layer, axis: int, is_moved: bool) -> tuple[Pick, Layer]:
    """Describe one of `PICKS` as a layer before another. It must have its channels on this axis and keep all."""
    _PICK.require(node)
    rank = 0 if is_moved else len(like.slides)  # of the axes that may have steps, which a Transpose could swap
    if node.kind == "Concat":
        pick = _joined(node, axis, rank)
    elif node.kind == "Reshape":
        pick = _shuffled(node, axis, rank)
    elif node.kind == "SpaceToDepth":
        require(rank == 2, Reason.BAD_AXIS, "the channels lie on another axis")
        tile = (_size(operand(node), axis), *[node.operation.attributes["blocksize"]] * 2)
        pick = Pick(operand(node), tile, _cells(tile).transpose(1, 2, 0).ravel(), [node])
    else:
        pick = _cut(result(node), axis, rank)
    tile, cells = pick.tile + (1,) * (len(like.slides) - rank), pick.cells
    require(pick.nodes and len(np.unique(cells)) == prod(tile), Reason.SHAPE_MISMATCH, "it leaves out elements")

    def block(rows: slice, columns: slice) -> Array:
        return np.equal.outer(cells[rows], _cells(tile)[columns]).astype(np.float64)

    slides = tuple(Slide(step, 1, step, 0, 0) for step in tile[1:])
    return pick, Layer(Weights((len(cells), *tile), block), None, like.axis, slides)


def _cells(tile: tuple[int, ...]) -> Array:
    require(0 < prod(tile) <= limits.PICKED_CHANNELS, Reason.TOO_LARGE, "there are too many channels")
    return np.arange(prod(tile)).reshape(tile)


def _size(value: Value, axis: int) -> int:
    require(-axis <= len(shape_of(value)), Reason.BAD_AXIS, "it has no such axis")
    return required(static_shape((shape_of(value)[axis],)))[0]


def _joined(node: Node, axis: int, rank: int) -> Pick:
    require(axis_of(node) == len(shape_of(result(node))) + axis, Reason.BAD_AXIS, "it joins another axis")
    parts = [_cut(value, axis, rank) for value in node.inputs if value]
    require(len({(part.data, part.tile) for part in parts}) == 1, Reason.RUNTIME_INPUT, "it joins other values")
    nodes = [node, *(each for part in parts for each in part.nodes)]
    return parts[0]._replace(cells=np.concatenate([part.cells for part in parts]), nodes=nodes)


def _cut(value: Value, axis: int, rank: int) -> Pick:
    """Find what a value is of an earlier one, through nodes that each cut other axes.

    A step need not be known to divide its axis: the parts for all its starts can be joined only if it does.
    """
    nodes, channels = [], None
    phases: dict[int, Cut] = {}
    while (node := value.producer) and node.kind in ("Slice", "Split", "Gather"):
        try:
            shape = shape_of(operand(node))
            require(len(shape) == len(shape_of(value)), Reason.RANK_MISMATCH, "it drops an axis")
            cuts = {at - len(shape): cut for at, cut in windows_of(node)[value].items()}
        except NotChanged:
            break
        own = cuts.pop(axis, None)
        spatial = {at: cut for at, cut in cuts.items() if at >= -rank and isinstance(cut, Cut) and at not in phases}
        ends = [(cut.end, shape[at]) for at, cut in spatial.items() if 0 <= cut.start < cut.step]
        reaching = sum(end >= (size if isinstance(size, int) else limits.AXIS_SIZE) for end, size in ends)
        if reaching < len(cuts) or (own is not None and channels is not None):
            break
        nodes.append(node)
        value, channels, phases = operand(node), channels if own is None else own, phases | spatial
    steps = [phases.get(at, Cut(0, 0)) for at in range(-rank, 0)]
    tile = (_size(value, axis), *(cut.step for cut in steps))
    cells = _cells(tile).T[tuple(cut.start for cut in reversed(steps))]
    if isinstance(channels, Cut):
        cells = cells[max(channels.start, -len(cells)) : channels.end : channels.step]
    elif channels is not None:
        require(all(-len(cells) <= each < len(cells) for each in channels), Reason.OUT_OF_BOUNDS, "no such channel")
        cells = cells[channels]
    return Pick(value, tile, cells, nodes)


def _shuffled(node: Node, axis: int, rank: int) -> Pick:
    """Describe Reshape(Transpose(Reshape(x))), which is how a channel shuffle and a pixel unshuffle are spelled."""
    turn = matched(operand(node).producer)
    split = matched(operand(turn).producer if turn.kind == "Transpose" else None)
    require(split.kind == "Reshape", Reason.RUNTIME_INPUT, "it is no shuffle")
    data, perm = operand(split), list(perm_of(turn))
    before, parts, after = shape_of(data), shape_of(result(split)), shape_of(result(node))
    lead, trail = len(before) + axis, -1 - axis
    same = len(before) == len(after) and lead >= 0 and before[:lead] == parts[:lead] == after[:lead]
    require(same and perm[:lead] == list(range(lead)), Reason.SHAPE_MISMATCH, "it moves other axes")
    kept = perm[len(perm) - trail :]  # the axes of the parts that stay outside the channels
    moved = sorted(perm[lead : len(perm) - trail])
    sizes = required(static_shape(tuple(parts[at] for at in moved)))
    # The channels, and then each later axis, are split into the parts up to the next one that is kept.
    bounds = [lead - 1, *kept, len(perm)]
    tile = tuple(prod(size for at, size in zip(moved, sizes) if low < at < high) for low, high in pairwise(bounds))
    is_tiled = kept == sorted(kept) and after[lead + 1 :] == tuple(parts[at] for at in kept)
    is_tiled &= before[lead:] == (tile[0], *(size * step for size, step in zip(after[lead + 1 :], tile[1:])))
    is_tiled &= after[lead] == prod(tile) and (rank == trail or prod(tile[1:]) == 1)
    require(is_tiled, Reason.SHAPE_MISMATCH, "it moves other axes")
    cells = _cells(sizes).transpose([moved.index(at) for at in perm[lead : len(perm) - trail]])
    return Pick(data, tile[: rank + 1], cells.ravel(), [node, turn, split])
