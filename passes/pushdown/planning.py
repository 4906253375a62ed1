"""Work out backwards which part of each value is read, and then forwards where computing only that is faster."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from folding.analysis.arguments import axis_of, operand, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.analysis.cost import ALIGNMENT, NODE, bytes_of, cost_of, cut_ticks
from folding.analysis.views import factor_in
from folding.errors import NotChanged
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.ops.traits import RESHAPES, STRETCHING, TAKES_EMPTY
from folding.shapes.dims import Expr, product
from passes.engine.regions import Refusals, is_data, obstacle, reads_shape
from passes.linear.channels import Reading
from passes.next_tools.idioms import fused_with, must_stay_adjacent
from passes.pushdown.parts import PICKERS, Part, Window, blocks_of, is_merged, picks_of, share_of, union, within
from passes.run import Run

_MOST_KEPT = 7 / 8  # a picker that keeps this much of its input is not worth moving
_NEW_GATHER = 3  # times its estimate, for a cut that takes the place of no other, and picks single channels


class NodePlan(NamedTuple):
    """How one node would work on parts."""

    makes: dict[Value, Window]  # for each of its results that is read
    needs: dict[int, Window]  # by the position of an input
    picks: dict[Value, Window] | None = None  # of a picker: each result as a window of its input
    reading: Reading | None = None  # of a layer that leaves input channels unread


def plans_of(run: Run, nodes: Sequence[Node], readings: dict[Node, Reading], stopped: Refusals) -> dict[Node, NodePlan]:
    """Plan each node that could do less, in the graph's order. A value has to hold what all its readers read."""
    wanted: dict[Value, Window] = {}
    plans: dict[Node, NodePlan] = {}

    def read_of(value: Value) -> Window:
        others = (reader for reader in value.uses if reader not in plans)
        complete = (
            wanted.get(value)
            and not value.pinned
            and all(reader not in stopped and reads_shape(reader, value) for reader in others)
        )
        return wanted[value] if complete else {}

    for node in reversed(nodes):
        if node.kind not in PICKERS and node not in readings and not (node.outputs and node.outputs[0] in wanted):
            continue
        if node in stopped or not is_data(node.outputs[0]) or obstacle(run, node):
            continue
        try:
            read = {value: read_of(value) for value in node.outputs if value and (value.uses or value.pinned)}
            plan = _picking(node, read) if _is_picker(node) else _passing(node, read)
            if node in readings and read:
                plan = _reading_less(node, plan or NodePlan({result(node): {}}, {}), readings[node])
        except NotChanged:
            continue
        if plan:
            plans[node] = plan
            for position, value in enumerate(node.inputs):
                if value:
                    need = plan.needs.get(position, {})
                    wanted[value] = union(wanted[value], need) if value in wanted else need
    return dict(reversed(plans.items()))


def _is_picker(node: Node) -> bool:
    if node.kind == "Gather":
        return operand(node, 1).fact.constant and len(shape_of(operand(node, 1))) <= 1
    return node.kind in PICKERS and not operand(node).fact.constant


def _picking(node: Node, read: dict[Value, Window]) -> NodePlan | None:
    """Plan a picker: it needs what it picks, less what the readers of its results leave unread."""
    picks = picks_of(node)
    makes, axes = dict[Value, Window](), axis_map(node)
    need: Window | None = None
    for value, window in picks.items():
        makes[value] = {}
        for axis, part in read.get(value, {}).items():
            source = axes.get(axis, {}).get(0)
            if source is not None:
                window[source] = makes[value][axis] = part
            elif own := within(window[axis], part) if node.kind != "Gather" or axis == axis_of(node) else None:
                window[axis], makes[value][axis] = own, part
        need = window if need is None else union(need, window)
    return NodePlan(makes, {0: need}, picks) if need and share_of(need) < _MOST_KEPT else None


def _passing(node: Node, read: dict[Value, Window]) -> NodePlan | None:
    """Plan a node that is no picker: it makes the part that is read along each axis that passes through it."""
    output = result(node)
    if list(read) != [output] or not read[output]:
        return None
    made, needs = {}, dict[int, Window]()
    axes = {} if node.kind in RESHAPES else axis_map(node)
    first = fused_with(node)
    for axis, part in read[output].items():
        if first and axis not in axis_map(first):
            continue
        if axis == 1 and (part := _aligned(first or node, part)).share() == 1:
            continue
        sources = _reshaped(node, axis, part) if node.kind in RESHAPES else _along(node, axis, part, axes.get(axis, {}))
        if not sources or (part.may_vanish() and not _takes_empty(node)):
            continue
        if not any(own in needs.get(position, ()) for position, (own, _) in sources.items()):
            made[axis] = part
            for position, (own, own_part) in sources.items():
                needs.setdefault(position, {})[own] = own_part
    return NodePlan({output: made}, needs) if made else None


def _reading_less(node: Node, plan: NodePlan, reading: Reading) -> NodePlan:
    """Add to a layer's plan that it needs only some channels of its data and of its weights."""
    for position, axis in reading.axes.items():
        plan.needs.setdefault(position, {})[axis] = Part(reading.kept, shape_of(operand(node, position))[axis])
    return plan._replace(reading=reading)


def _aligned(node: Node, part: Part) -> Part:
    """Add channels to a part of a depthwise Conv's result, up to the next count at which that runs fast."""
    positions, size = part.positions, part.size
    is_depthwise = node.kind == "Conv" and node.operation.attributes["group"] != 1 and len(shape_of(result(node))) == 4
    if not is_depthwise or isinstance(positions, Cut) or not isinstance(size, int) or not len(positions) % ALIGNMENT:
        return part
    count = min(len(positions) + -len(positions) % ALIGNMENT, size)
    if isinstance(positions, range) and positions.step == 1:
        start = min(positions.start, size - count)
        return part._replace(positions=range(start, start + count))
    if isinstance(positions, range):
        return part
    unread = sorted(set(range(size)).difference(positions))
    return part._replace(positions=positions + unread[: count - len(positions)])


def _along(node: Node, axis: int, part: Part, inputs: dict[int, int]) -> dict[int, tuple[int, Part]]:
    """Give, for each input that runs along this axis of the result, its own axis and the part of that."""
    size, sources = shape_of(result(node))[axis], {}
    for position, own in inputs.items():
        own_size = shape_of(operand(node, position))[own]
        if own_size == size:
            sources[position] = own, part
        elif node.kind not in STRETCHING:
            return {}
        elif isinstance(own_size, Expr) and part.size == size and isinstance(size, Expr) and part.suits_size_one():
            sources[position] = own, part._replace(size=own_size)
        elif own_size != 1:
            return {}
    return sources


def _reshaped(node: Node, axis: int, part: Part) -> dict[int, tuple[int, Part]]:
    stride = part.inner * product(shape_of(result(node))[axis + 1 :])
    place = factor_in(shape_of(operand(node)), part.size, stride)
    return {0: (place[0], part._replace(inner=place[1]))} if place else {}


def _takes_empty(node: Node) -> bool:
    is_layer = node.kind == "MatMul" and len(shape_of(operand(node, 1))) == 2
    return is_layer or node.kind in TAKES_EMPTY


def unprofitable(plans: dict[Node, NodePlan]) -> set[Node]:
    """Find the nodes after which the cut should stay: there it takes no longer than anywhere above them.

    Going forwards, each node has two ways to give only its part. It can work whole and have its result cut. Or it can
    work on parts of its inputs, which saves some of its time, but costs whatever it takes to have those parts.
    """
    ticks: dict[Value, float] = {}  # what it adds to a run to have only the planned part of a value; often negative
    present: dict[Value, Window] = {}  # the parts that earlier nodes make, and that need no cut
    dropped = set()
    for node, plan in plans.items():
        windows = _windows_read(node, plan)
        having_parts = sum(ticks.get(value, 0) / len(value.uses) for value in dict(windows))
        having_parts += sum(
            _cut_ticks(value, window, node) for value, window in windows if present.get(value) != window
        )
        if plan.reading and having_parts > 0:
            having_parts *= _NEW_GATHER
        cutting_inputs = having_parts - _saved_ticks(node, plan)
        cutting_result = sum(_cut_ticks(value, window, None) for value, window in plan.makes.items())
        if cutting_inputs + 1 < cutting_result:  # by a whole tick, so that rounding decides no tie
            ticks.update(dict.fromkeys(plan.makes, cutting_inputs / len(plan.makes)))
            present.update(plan.makes)
        else:
            dropped.add(node)
    return dropped


def _windows_read(node: Node, plan: NodePlan) -> list[tuple[Value, Window]]:
    if plan.picks is None:
        return [(operand(node, position), window) for position, window in plan.needs.items()]
    return [(operand(node), window) for window in plan.picks.values()]


def _saved_ticks(node: Node, plan: NodePlan) -> float:
    """Estimate what a node saves by its plan. A picker is removed, since the cuts of its input take its place."""
    if plan.picks is None:
        summed = plan.needs[0][plan.reading.axes[0]].share() if plan.reading else 1
        return max(cost_of(node).total - NODE, 0) * (1 - share_of(plan.makes[result(node)]) * summed)
    if node.kind == "Split":
        return cost_of(node).total
    return sum(_copy_ticks(operand(node), window) for window in picks_of(node).values())


def _cut_ticks(value: Value, window: Window, reader: Node | None) -> float:
    """Estimate a new cut of a value for one reader. One that is not possible takes for ever."""
    if not window:
        return 0
    if is_merged(value, window):
        return inf
    if reader and reader.kind not in PICKERS and must_stay_adjacent(value, reader):
        return inf
    return _copy_ticks(value, window)


def _copy_ticks(value: Value, window: Window) -> float:
    return 0 if value.fact.constant else cut_ticks(bytes_of(value) * share_of(window), blocks_of(value, window))
