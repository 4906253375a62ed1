"""Work out forwards which values only repeat a smaller one, and which nodes can work on that one copy."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

from folding.analysis.arguments import operand, optional, result, shape_of
from folding.analysis.axis_maps import AxisMap, axis_map
from folding.analysis.dependence import input_bits, sources_of_nodes, steady_nodes
from folding.analysis.nonempty import NonEmptyShapes, axes_that_empty
from folding.analysis.repeats import SOURCES, Copies, Repeat, made_by, one_copy, reshaped_repeat
from folding.dtypes import FLOATS
from folding.errors import NotChanged, Reason, matched, require
from folding.graph.annotations import InputAxis
from folding.graph.ir import Node, Value
from folding.ops.traits import BROADCASTING, RESHAPES, STRETCHING
from folding.shapes.calculus import broadcast
from folding.shapes.dims import low
from passes.engine.regions import Refusals, is_data, obstacle, reads_shape
from passes.linear.decoding import layer_of
from passes.next_tools.idioms import must_stay_adjacent
from passes.run import HELD, Run

_MOST_STEPS = 8  # from a Reshape down to the MatMul that reads it


class Repeating(NamedTuple):
    """What is known of a value that repeats."""

    repeat: Repeat
    is_constant: bool = False  # whether the one copy is
    enlarger: Node | None = None  # a Resize that makes just these copies
    supposes: frozenset[InputAxis] | None = None  # the axes that must be at least 1 for this to hold, if any

    def can_be_made(self, repeat: Repeat) -> bool:
        """Tell whether one node makes these of its copies."""
        return self.supposes is None and (
            all(copies.inner == 1 for copies in repeat.values()) or (bool(self.enlarger) and repeat == self.repeat)
        )


class Role(Enum):
    SOURCE = auto()  # The node makes copies, and goes.
    COPY = auto()  # It works on one copy, or broadcasts it.
    GROUPS = auto()  # It is a MatMul whose one side repeats, as a rule in blocks. The other is parted to fit.


class _Fate(Enum):
    """What becomes of the copies along one axis."""

    NEEDED = auto()
    REPEATED = auto()  # The result repeats in the same way.
    BROADCAST = auto()  # The node broadcasts the one copy against another input.
    GROUPED = auto()  # It does so once the other input is parted into groups.


class Plan(NamedTuple):
    role: Role
    takes: dict[int, Repeat]  # by the position of an input: the copies that the node does without
    known: Repeating  # of its results
    keeps_matrices: bool = False  # whether a MatMul must multiply the very same matrices, so that no bit changes


class Planner:
    def __init__(self, run: Run, stopped: Refusals) -> None:
        self.run = run
        self.stopped = stopped  # nodes that must work on all copies, and why
        self.known: dict[Value, Repeating] = {}
        self.plans: dict[Node, Plan] = {}
        self.sources: list[Node] = []  # that make copies, whether or not they may be removed

    def plan(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            is_reached = not self.known.keys().isdisjoint(node.inputs)
            if node in self.stopped or not (is_reached or node.kind in SOURCES) or node.kind == "Shape":
                continue
            try:
                self.plans[node] = plan = self._plan(node, is_reached)
            except NotChanged as refusal:
                if is_reached or self.sources[-1:] == [node]:
                    self.stopped[node] = refusal
                continue
            if plan.known.repeat:
                self.known.update((value, plan.known) for value in node.outputs if value)

    def dead_ends(self) -> list[Node]:
        """List the planned nodes whose copies some reader needs, and no one node can make."""
        ends = set[Node]()
        for node, plan in reversed(self.plans.items()):
            for value in filter(None, node.outputs):
                if (
                    plan.known.repeat
                    and plan.role is not Role.SOURCE
                    and not all(map(plan.known.can_be_made, self.wanted(value, ends)))
                ):
                    ends.add(node)
        return list(ends)

    def wanted(self, value: Value, without: set[Node]) -> list[Repeat]:
        """List the copies of a value that each of its readers needs, if any."""
        repeat, needs = self.known[value].repeat, []
        for reader, positions in value.uses.items():
            plan = None if reader in without else self.plans.get(reader)
            for position in positions if not reads_shape(reader, value) else ():
                taken = plan.takes.get(position, {}) if plan else {}
                needs.append({axis: copies for axis, copies in repeat.items() if axis not in taken})
        return [*filter(None, needs), *([repeat] if value.pinned else [])]

    def _plan(self, node: Node, is_reached: bool) -> Plan:
        require(node.outputs and is_data(node.outputs[0]), Reason.RUNTIME_INPUT, "it has no result that is data")
        plan = self._source(node) if node.kind in SOURCES else None
        if plan is None:
            require(is_reached and not node.subgraphs, Reason.RUNTIME_INPUT, "it has a body")
            plan = self._reshape(node) if node.kind in RESHAPES else self._mapped(node)
        else:
            self.sources.append(node)
        # A block that is folded or precomputed is faster than any kernel that a runtime could fuse it into.
        is_known = plan.known.is_constant or node in self.run.round.once(_precomputable, self.run)
        may_fold = is_known and plan.role is Role.COPY and node.kind != "Gather"
        refusal = obstacle(self.run, node)
        if refusal is HELD and may_fold:
            refusal = self.run.needs_shape(node)
        if refusal and refusal.reason in (Reason.LAST_BITS, Reason.INEXACT) and _can_broadcast(node, plan):
            plan, refusal = plan._replace(keeps_matrices=True), None
        if refusal:
            raise NotChanged(refusal.reason, refusal.detail)
        is_quantized = any(value and must_stay_adjacent(value, node) for value in node.inputs)
        is_quantized = is_quantized or node.kind == "DequantizeLinear"
        require(not is_quantized, Reason.QUANTIZED, "runtimes pick their integer kernels by the nodes around it")
        return plan

    def _source(self, node: Node) -> Plan | None:
        try:
            repeat = made_by(node)
        except NotChanged:
            return None
        data = operand(node)
        is_constant, takes = node.kind == "ConstantOfShape" or data.fact.constant, {}
        if node.kind == "Expand" and (earlier := self.known.get(data)) and earlier.supposes is None:
            before, after = shape_of(data), shape_of(result(node))
            lead = len(after) - len(before)
            takes[0] = {axis: each for axis, each in earlier.repeat.items() if before[axis] == after[axis + lead]}
            repeat |= {axis + lead: copies for axis, copies in takes[0].items()}
            is_constant = earlier.is_constant
        enlarger = node if node.kind in ("Resize", "Upsample") else None
        return Plan(Role.SOURCE, takes, Repeating(repeat, is_constant, enlarger)) if repeat else None

    def _reshape(self, node: Node) -> Plan:
        data, made = operand(node), result(node)
        known = matched(self.known.get(data))._replace(enlarger=None)
        repeat = reshaped_repeat(known.repeat, shape_of(data), shape_of(made))
        if repeat is None and known.supposes is None and (product := _product_after(node)):
            known = known._replace(supposes=axes_that_empty(shape_of(result(product))))
            repeat = self._supposed(node, known)
        require(repeat, Reason.SHAPE_MISMATCH, "that node may mix the repeated axis with others")
        return Plan(Role.COPY, {0: known.repeat}, known._replace(repeat=matched(repeat)))

    def _supposed(self, node: Node, known: Repeating) -> Repeat | None:
        """Follow copies of a fixed number through a Reshape, for the runs in which a product of them is not empty."""
        if not (known.supposes and _is_fixed(known.repeat) and node.graph is self.run.module.graph):
            return None
        shapes = self.run.once(NonEmptyShapes, self.run.sweep, known.supposes)
        before, after = shapes.of(operand(node), result(node))
        repeat, real = reshaped_repeat(known.repeat, before, after), shape_of(result(node))
        return repeat if repeat and _is_fixed(repeat) and all(real[axis] == after[axis] for axis in repeat) else None

    def _mapped(self, node: Node) -> Plan:
        """Plan a node by its axis map. An axis goes on repeating if all inputs that run along it repeat alike."""
        known = {position: self.known[value] for position, value in enumerate(node.inputs) if value in self.known}
        repeat: Repeat = {}
        takes: dict[int, Repeat] = {position: {} for position in known}
        role = Role.COPY
        for axis, sources in _axes_of(node).items():
            copies = {i: known[i].repeat[own] for i, own in sources.items() if i in known and own in known[i].repeat}
            fate = _fate_of(node, axis, sources, copies) if copies else _Fate.NEEDED
            if fate is _Fate.NEEDED or (fate is _Fate.GROUPED and role is Role.GROUPS):
                continue
            if fate is _Fate.REPEATED:
                repeat[axis] = next(iter(copies.values()))
            elif fate is _Fate.GROUPED:
                role = Role.GROUPS
            for position, each in copies.items():
                takes[position][sources[position]] = each
        mixed = next(axis for each in known.values() for axis in each.repeat)
        require(any(takes.values()), Reason.RUNTIME_INPUT, "that node needs the whole of axis {}", mixed)
        return Plan(role, takes, self._result_of(node, known, takes, repeat))

    def _result_of(
        self, node: Node, known: dict[int, Repeating], takes: dict[int, Repeat], repeat: Repeat
    ) -> Repeating:
        whole = [each for position, each in known.items() if takes[position] == each.repeat]
        supposed = [each.supposes for each in known.values() if each.supposes is not None]
        if supposed and not repeat:
            is_moot = frozenset().union(*supposed) <= axes_that_empty(shape_of(result(node)))
            require(is_moot, Reason.SHAPE_MISMATCH, "a Reshape before it may mix the repeated axis with others")
        # One copy is there even where the original has none, and may then hold an index or a divisor that fails.
        may_fail = node.kind == "Gather" or (node.kind in ("Div", "Mod") and result(node).fact.dtype not in FLOATS)
        is_constant = all(
            value is None or value.fact.constant or (position in known and known[position].is_constant)
            for position, value in enumerate(node.inputs)
        )
        # onnxruntime pools an empty image only if the batch is empty too.
        pools_nothing = node.kind.endswith("Pool") and any(low(size) < 1 for size in shape_of(operand(node))[1:])
        if pools_nothing or (may_fail and not is_constant):
            counts = (copies.outer * copies.inner for each in takes.values() for copies in each.values())
            require(all(low(count) > 0 for count in counts), Reason.DYNAMIC_AXIS, "there may be no copy at all")
        enlarger = next((each.enlarger for each in whole if each.repeat == repeat), None)
        if enlarger and len(shape_of(result(enlarger))) != len(shape_of(result(node))):
            enlarger = None  # its scales are for another rank
        return Repeating(repeat, is_constant, enlarger, frozenset().union(*supposed) if supposed and repeat else None)


def _precomputable(run: Run) -> Collection[Node]:
    """Find the nodes that `--precompute` could move, if they worked on one copy."""
    chosen = sum(bit for value, bit in input_bits(run.module).items() if value.name in run.options.precompute)
    return steady_nodes(sources_of_nodes(run.module, doubting=True, by_shapes=False), chosen) if chosen else ()


def _fate_of(node: Node, axis: int, sources: dict[int, int], copies: dict[int, Copies]) -> _Fate:
    """Decide on one axis of a result. `sources` has the inputs' own axes along it, and `copies` those that repeat."""
    size = shape_of(result(node))[axis]
    sizes = {position: shape_of(operand(node, position))[own] for position, own in sources.items()}
    others = [own for i, own in sizes.items() if i not in copies and (own != 1 or node.kind not in STRETCHING)]
    fill_axis = all(sizes[position] == size for position in copies)
    if not others:
        return _Fate.REPEATED if fill_axis and len(set(copies.values())) == 1 else _Fate.NEEDED
    if node.kind not in BROADCASTING and node.kind != "MatMul":
        return _Fate.NEEDED
    in_blocks = any(each.own != 1 for each in copies.values())
    if not in_blocks and reduce(broadcast, others) == size:  # or else the other side is the one that is stretched
        return _Fate.BROADCAST
    are_heads = 1 in copies and axis == len(shape_of(result(node))) - 3
    return _Fate.GROUPED if node.kind == "MatMul" and (in_blocks or are_heads) and fill_axis else _Fate.NEEDED


def _can_broadcast(node: Node, plan: Plan) -> bool:
    """Tell whether a node is a MatMul that does without its copies by broadcasting, and so with the same bits.

    Its right side must keep several matrices. For a single one, onnxruntime makes one tall matrix of the left side.
    """
    if node.kind != "MatMul" or node.refusal:
        return False
    shapes = [shape_of(operand(node, side)) for side in (0, 1)]
    is_batch = all(axis < len(shapes[side]) - 2 for side, taken in plan.takes.items() for axis in taken)
    return is_batch and any(low(size) > 1 for size in one_copy(shapes[1], plan.takes.get(1, {}))[:-2])


def _is_fixed(repeat: Repeat) -> bool:
    return all(isinstance(size, int) for copies in repeat.values() for size in copies)


def _product_after(node: Node) -> Node | None:
    """Find the MatMul that alone reads a node's result, after a few other nodes."""
    for _ in range(_MOST_STEPS):
        readers = [reader for value in node.outputs[:1] if value for reader in value.uses if reader.kind != "Shape"]
        if len(readers) != 1 or (node := readers[0]).kind == "MatMul":
            return node if len(readers) == 1 else None
    return None


def _axes_of(node: Node) -> AxisMap:
    """Give the axis map of a node, as far as its arguments hold for any size of those axes."""
    axes = axis_map(node)
    require(axes and (node.kind == "Split" or not any(node.outputs[1:])), Reason.RUNTIME_INPUT, "it mixes all axes")
    if node.kind in ("Conv", "ConvTranspose"):
        is_pointwise = node.kind == "Conv" and operand(node, 1).tensor and layer_of(node).is_pointwise
        return {axis: {0: axis} for axis in range(len(shape_of(result(node))) if is_pointwise else 1) if axis != 1}
    sizes = optional(node, 3) if node.kind == "Resize" else None
    require(sizes is None or sizes.fact.shape == (0,), Reason.RUNTIME_INPUT, "it is given all its sizes")
    return axes
