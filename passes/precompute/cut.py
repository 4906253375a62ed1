"""Choose which values pass from the model that runs once to the one that runs many times.

A *steady* node depends only on the chosen inputs and on constants. If it is kept in the second model, each run takes
its time. If it is moved, each run must be fed its result. The cheapest choice is a minimum cut of the graph.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

from folding.analysis.arguments import operand
from folding.analysis.cost import NODE, bytes_of, ticks_of
from folding.analysis.range_rules import largest_finite
from folding.analysis.ranges import range_of
from folding.dtypes import FLOAT16, NAMES, NUMPY
from folding.graph.ir import Graph, Node, Value
from folding.ops.traits import PICKING
from passes.next_tools.idioms import must_stay_adjacent

_NEVER = 2**400  # more than any estimate
_SHAPE_VALUE = 8 * NODE  # A caller should not have to handle what a few small nodes can compute.
_ENLARGING = ("Expand", "Tile", "ConstantOfShape")  # Their time does not count, so that the small source passes.

Vertex = Node | Value | None  # None is the first model
Room = dict[Vertex, dict[Vertex, int]]  # for each vertex, how much more may flow into it from others


def choose_cut(graph: Graph, inputs: Collection[Value], steady: Collection[Node]) -> tuple[list[Value], list[Node]]:
    """Give the values that pass, and the steady nodes that the second model then does without."""
    room: Room = defaultdict(dict)
    values = [*inputs, *(value for node in steady for value in node.outputs if value)]
    has_ranks = all(value.fact.shape is not None for value in graph.inputs)
    for value in values:
        room[value][value.producer] = _NEVER if why_it_cannot_pass(value, has_ranks) else _passing_ticks(value)
    for node in steady:
        room[node] = {value: _NEVER for value in node.reads() if value in room}
        room[node][None] = NODE if node.kind in _ENLARGING else ticks_of(node)
    needed: list[Vertex] = [v for node in (*graph, graph.sink) if node not in steady for v in node.reads() if v in room]
    needed += (node for node in steady if not any(value and value.uses for value in node.outputs))
    second = _side_of(needed, room)
    passed = [value for value in values if value in second and value.producer not in second]
    return passed, [node for node in steady if node not in second]


def _passing_ticks(value: Value) -> int:
    is_derived = value.fact.symbols and value.producer and value.producer.kind != "Shape"
    return _SHAPE_VALUE if is_derived else NODE // 2 + bytes_of(value)


def why_it_cannot_pass(value: Value, needs_rank: bool) -> str:
    """Say why a node's result cannot go from one model to the other, or give an empty string if it can."""
    fact = value.fact
    if value.producer is None:
        return ""
    if fact.dtype not in NUMPY:
        return "is not known to be a tensor"
    if NUMPY[fact.dtype].type.__module__ != "numpy":
        return f"has the type {NAMES[fact.dtype]}, which runtimes cannot hand out as a NumPy array"
    if fact.dtype == FLOAT16 and _may_overflow(value):
        return "may be too large for float16, where onnxruntime keeps it in float32 inside one model"
    if fact.shape is None and needs_rank:
        return "has no known rank to declare"
    is_quantizing = any(must_stay_adjacent(value, reader) for reader in value.uses)
    return "lies between the nodes of an integer kernel" if is_quantizing else ""


def _may_overflow(value: Value) -> bool:
    """Tell whether a float16 value may hold a number that fits only because the runtime has computed it in float32."""
    while (node := value.producer) and node.kind in PICKING:
        value = operand(node)
    bounds = range_of(value)
    return node is not None and not value.fact.constant and max(-bounds.low, bounds.high) > largest_finite(FLOAT16)


def _side_of(needed: Iterable[Vertex], room: Room) -> set[Vertex]:
    """Give the least set that holds the needed vertices and has the cheapest edges leading into it.

    Flow is sent to each of them along shortest paths. What then still has room to reach one is on its side.
    """
    side: set[Vertex] = set()
    for goal in needed:
        while goal not in side:
            following = _ways_to(goal, room, side)
            if None not in following:
                side.update(following)
                continue
            path: list[Vertex] = [None]
            while path[-1] is not goal:
                path.append(following[path[-1]])
            flow = min(room[head][tail] for tail, head in pairwise(path))
            for tail, head in pairwise(path):
                room[head][tail] -= flow
                room[tail][head] = room[tail].get(head, 0) + flow
    return side


def _ways_to(goal: Vertex, room: Room, exhausted: set[Vertex]) -> dict[Vertex, Vertex]:
    """Search backwards from the goal until the first model is met. Give the next step from each vertex on the way."""
    following, queue = {goal: goal}, [goal]
    for head in queue:
        for tail, left in room[head].items():
            if left and tail not in following and tail not in exhausted:
                following[tail] = head
                queue.append(tail)
        if None in following:
            break
    return following
