"""Work out backwards which part of each value is read, and then forwards where computing only that part pays."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from folding.analysis.arguments import axis_of, operand, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.analysis.modelled import is_open
from folding.analysis.views import factor_in
from folding.analysis.work import arithmetic_of, block_bytes, bytes_moved, bytes_of
from folding.errors import NotChanged, Reason
from folding.graph.ir import Node, Value
from folding.ops.traits import RESHAPES, STRETCHING, TAKES_EMPTY
from folding.shapes.dims import Expr, product
from passes.next_tools.idioms import fused_with, must_stay_adjacent
from passes.pushdown.parts import PICKERS, Part, Window, blocks_of, is_merged, picks_of, share_of, union, within
from passes.run import HELD, Run

_MOST_KEPT = 7 / 8  # a picker that keeps more than this of its input is not worth moving
_BYTES_PER_OPERATION = 0.25  # that a CPU moves in the time of one multiply-add


class Step(NamedTuple):
    """How one node would work on parts."""

    makes: dict[Value, Window]  # for each of its results that is read
    needs: dict[int, Window]  # by the position of an input
    picks: dict[Value, Window] | None = None  # of a picker: each result as a window of its input


def obstacle(run: Run, node: Node) -> NotChanged | None:
    """Why no part may be asked of a node, whatever its axes."""
    if node in run.held:
        return HELD
    if not node.operation.pure:
        return NotChanged(Reason.RUNTIME_INPUT, "it is random, or not known")
    if not is_open(node) and (node.frozen or not node.refusal or node.refusal.reason != Reason.QUANTIZED):
        return node.frozen or node.refusal
    return run.needs_shape(node)


def is_data(value: Value | None) -> bool:
    return value is not None and not value.fact.constant and not value.fact.symbols


def reads_shape(reader: Node, value: Value) -> bool:
    """Whether it reads only the sizes, which can be had without the whole value."""
    return (
        reader.kind == "Shape" and reader.graph is value.graph and bool(result(reader).fact.symbols) and is_open(reader)
    )


def steps_of(run: Run, nodes: Sequence[Node], stopped: set[Node]) -> dict[Node, Step]:
    """For each node that could do less, in the graph's order. A value has to hold what all its readers read."""
    wanted: dict[Value, Window] = {}
    steps: dict[Node, Step] = {}

    def read_of(value: Value) -> Window:
        others = (reader for reader in value.uses if reader not in steps)
        complete = wanted.get(value) and not value.pinned and all(reads_shape(reader, value) for reader in others)
        return wanted[value] if complete else {}

    for node in reversed(nodes):
        if node.kind not in PICKERS and not (node.outputs and node.outputs[0] in wanted):
            continue
        if node in stopped or obstacle(run, node) or not is_data(node.outputs[0]):
            continue
        try:
            read = {value: read_of(value) for value in node.outputs if value and (value.uses or value.pinned)}
            step = _picking(node, read) if _is_picker(node) else _passing(node, read)
        except NotChanged:
            continue
        if step:
            steps[node] = step
            for position, value in enumerate(node.inputs):
                if value:
                    need = step.needs.get(position, {})
                    wanted[value] = union(wanted[value], need) if value in wanted else need
    return dict(reversed(steps.items()))


def _is_picker(node: Node) -> bool:
    if node.kind == "Gather":
        return operand(node, 1).fact.constant and len(shape_of(operand(node, 1))) <= 1
    return node.kind in PICKERS and not operand(node).fact.constant


def _picking(node: Node, read: dict[Value, Window]) -> Step | None:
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
    return Step(makes, {0: need}, picks) if need and share_of(need) <= _MOST_KEPT else None


def _passing(node: Node, read: dict[Value, Window]) -> Step | None:
    output = result(node)
    if list(read) != [output] or not read[output]:
        return None
    made, needs = {}, dict[int, Window]()
    axes = {} if node.kind in RESHAPES else axis_map(node)
    first = fused_with(node)
    for axis, part in read[output].items():
        if first and axis not in axis_map(first):
            continue
        sources = _reshaped(node, axis, part) if node.kind in RESHAPES else _along(node, axis, part, axes.get(axis, {}))
        if not sources or (part.may_vanish() and not _takes_empty(node)):
            continue
        if not any(own in needs.get(position, ()) for position, (own, _) in sources.items()):
            made[axis] = part
            for position, (own, own_part) in sources.items():
                needs.setdefault(position, {})[own] = own_part
    return Step({output: made}, needs) if made else None


def _along(node: Node, axis: int, part: Part, inputs: dict[int, int]) -> dict[int, tuple[int, Part]]:
    """By position: the axis of each input that runs along this one of the result, and the part of it."""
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


def unprofitable(steps: dict[Node, Step]) -> set[Node]:
    """The nodes for which cutting the result is no dearer than cutting the inputs, or what lies above those."""
    costs: dict[Value, float] = {}  # of having only the part of a value that its node makes, less what that saves
    held: dict[Value, Window] = {}
    dropped = set()
    for node, step in steps.items():
        if step.picks is None:
            windows = [(operand(node, position), window) for position, window in step.needs.items()]
            work = bytes_moved(node) + arithmetic_of(node) * _BYTES_PER_OPERATION
            above = -work * (1 - share_of(step.makes[result(node)]))
        else:
            windows = [(operand(node), window) for window in step.picks.values()]
            own = picks_of(node).values() if node.kind != "Split" else [{}]
            above = -sum(_copy_cost(operand(node), window) for window in own)
        above += sum(costs[value] / len(value.uses) for value in {value for value, _ in windows} if value in costs)
        above += sum(_cut_cost(value, w, node) for value, w in windows if held.get(value) != w)
        below = sum(_cut_cost(value, window, None) for value, window in step.makes.items())
        if above < below - 0.5:
            costs.update(dict.fromkeys(step.makes, above / len(step.makes)))
            held.update(step.makes)
        else:
            dropped.add(node)
    return dropped


def _cut_cost(value: Value, window: Window, reader: Node | None) -> float:
    if not window:
        return 0
    if is_merged(value, window):
        return inf
    if reader and reader.kind not in PICKERS and must_stay_adjacent(value, reader):
        return inf
    return _copy_cost(value, window)


def _copy_cost(value: Value, window: Window) -> float:
    size = bytes_of([value]) * share_of(window)
    return 2 * size + block_bytes(blocks_of(value, window)) if size else 0
