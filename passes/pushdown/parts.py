"""The part of a value that is read, and how to take it."""

from math import prod
from typing import NamedTuple

import numpy as np

from folding import limits
from folding.analysis.arguments import axis_of, operand, shape_of
from folding.analysis.windows import windows_of
from folding.dtypes import INT64_MAX
from folding.errors import Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_indices
from folding.kernels.slicing import Cut
from folding.shapes.dims import Dim, low, nominal
from passes.engine.builder import sliced
from passes.engine.proposal import Proposal

PICKERS = ("Slice", "Gather", "Split")
_UNEVEN = 8  # times as many positions as the shorter of two long lists has, in both together


class Part(NamedTuple):
    """Some positions along an axis, or along one of the axes that a Reshape has merged into it.

    They are a range on a fixed axis, a forward Cut on a dynamic one, or on either a list of the indices that a Gather
    took, which the axis is therefore known to have.
    """

    positions: range | Cut | list[int]
    size: Dim  # of the axis that they count along
    inner: Dim = 1  # the stride of that axis, within the merged one

    def share(self) -> float:
        size = max(nominal(self.size), 1)
        return len(range(size)[slice(*self.positions)] if isinstance(self.positions, Cut) else self.positions) / size

    def may_vanish(self) -> bool:
        """Tell whether the part can be empty where the axis is not. Many kernels fail on an empty tensor."""
        if not isinstance(self.positions, Cut):
            return not self.positions
        start, end, _ = self.positions
        if (start == 0 and end > 0) or (start < 0 and end == INT64_MAX):
            return False
        return not 0 <= start < (min(end, low(self.size)) if end >= 0 else low(self.size) + end)

    def suits_size_one(self) -> bool:
        """Tell whether the part is all of an axis of size 1, so that it does not matter if that was stretched."""
        return self.positions in ([0], [-1], Cut(0, 1), Cut(-1, INT64_MAX))


Window = dict[int, Part]  # by axis; an axis that is not in it is read whole


def share_of(window: Window) -> float:
    share = 1.0
    for part in window.values():
        share *= part.share()
    return share


def blocks_of(value: Value, window: Window) -> float:
    """Count the separate runs in which a window lies in the value's memory."""
    if not window:
        return 1
    axis = max(window)
    positions, sizes = window[axis].positions, [nominal(size) for size in shape_of(value)]
    if _is_consecutive(positions) if isinstance(positions, list) else positions.step == 1:
        return prod(sizes[:axis]) * share_of({own: part for own, part in window.items() if own != axis})
    return prod(sizes[: axis + 1]) * share_of(window)


def is_merged(value: Value, window: Window) -> bool:
    """Tell whether a window lies within a merged axis, where no Slice can take it."""
    return any(part.size != shape_of(value)[axis] for axis, part in window.items())


def picks_of(node: Node) -> dict[Value, Window]:
    """Give the part of a picker's input that each result is. Unread results of a Split are left out."""
    shape = shape_of(operand(node))
    if node.kind == "Split":
        require(isinstance(shape[axis_of(node)], int), Reason.DYNAMIC_AXIS, "the axis that it splits is dynamic")
    return {
        value: {axis: _part(positions, shape[axis]) for axis, positions in window.items()}
        for value, window in windows_of(node).items()
        if node.kind != "Split" or value.uses or value.pinned
    }


def _part(cut: Cut | list[int], size: Dim) -> Part:
    if isinstance(cut, list):
        if isinstance(size, int):
            return Part(checked_indices(np.array(cut, np.int64), size).tolist(), size)
        require(len(set(cut)) == len(cut), Reason.BAD_ARGUMENT, "it may take more than the axis has")
        return Part(cut, size)
    require(cut.step > 0, Reason.BAD_ARGUMENT, "it runs backward")
    if isinstance(size, int):
        return Part(range(size)[slice(*cut)], size)
    return Part(cut._replace(end=INT64_MAX) if cut.end >= limits.AXIS_SIZE else cut, size)


def within(outer: Part, inner: Part) -> Part | None:
    """Give the part of an axis that `inner` picks from what `outer` left of it."""
    if isinstance(outer.positions, Cut) or isinstance(inner.positions, Cut) or inner.size != len(outer.positions):
        return None
    if isinstance(inner.positions, range):
        taken = inner.positions
        return outer._replace(positions=outer.positions[taken.start : taken.stop : taken.step])
    return outer._replace(positions=[outer.positions[i] for i in inner.positions])


def union(a: Window, b: Window) -> Window:
    """Give a window that holds both."""
    joined = {axis: _union(part, b[axis]) for axis, part in a.items() if axis in b}
    return {axis: part for axis, part in joined.items() if part and part.share() < 1}


def _union(a: Part, b: Part) -> Part | None:
    first, second = a.positions, b.positions
    if a == b:
        return a
    if isinstance(first, Cut) or isinstance(second, Cut) or a[1:] != b[1:] or not first or not second:
        return None
    if isinstance(first, range) and isinstance(second, range):
        return a._replace(positions=range(min(first[0], second[0]), max(first[-1], second[-1]) + 1))
    # Thousands of readers with an index each would make this quadratic.
    is_cheap = len(first) + len(second) <= max(limits.SHAPE_VALUE_ELEMENTS, _UNEVEN * min(len(first), len(second)))
    return a._replace(positions=sorted({*first, *second})) if is_cheap else None


def taken(proposal: Proposal, value: Value, present: Window, wanted: Window) -> Value:
    """Emit the cuts that take the wanted window from a value that has only the present one."""
    cuts = {}
    for axis, part in wanted.items():
        if present.get(axis) == part:
            continue
        around, positions = present.get(axis), part.positions
        require(shape_of(value)[axis] == (len(around.positions) if around else part.size), Reason.BAD_AXIS, "merged")
        if around:
            positions = _relative(positions, around.positions)
        if isinstance(positions, list) and isinstance(part.size, int) and _is_consecutive(positions):
            positions = range(positions[0], positions[-1] + 1)
        if isinstance(positions, list):
            value = proposal.emit("Gather", value, proposal.integers(positions), axis=axis)
        elif isinstance(positions, range):
            step = positions.step if len(positions) > 1 else 1  # a product of steps may leave int64
            cuts[axis] = Cut(positions[0], positions[-1] + 1, step) if positions else Cut(0, 0)
        else:
            cuts[axis] = positions
    return sliced(proposal, value, cuts)


def _relative(positions: range | Cut | list[int], around: range | Cut | list[int]) -> range | list[int]:
    if isinstance(positions, range) and isinstance(around, range) and around.step == 1:
        return range(positions.start - around.start, positions.stop - around.start, positions.step)
    if isinstance(around, list):
        places = {position: i for i, position in reversed(list(enumerate(around)))}
        return [places[position] for position in positions]
    return [around.index(position) for position in positions]


def _is_consecutive(positions: list[int]) -> bool:
    return bool(positions) and positions == list(range(positions[0], positions[0] + len(positions)))
