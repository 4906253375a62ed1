"""The pass `unread` moves Slices up, so that only what is read is computed. For x of shape [n, 128, 64]:

    h = MatMul(x, w)                          t = Slice(x, 0:1, axis 1)
    r = Relu(h)                       ->      h = MatMul(t, w)
    y = Slice(r, 0:1, axis 1)                 y = Relu(h)

1. `parts.py` says what a *picker* (a Slice, Split or Gather) reads: here the window {axis 1: position 0} of r. A
   pruned layer reads only some channels too, which `passes/linear/channels.py` finds.
2. `planning.plans_of` walks backwards. The axis map of Relu says that axis 1 of r is axis 1 of h, and that of MatMul
   says that it is axis 1 of x and no axis of w. So each node gets a *plan*: the window that it would make, and the
   window that it would need of each input. A value with several readers keeps the union of their windows.
3. `planning.unprofitable` walks forwards, and gives up each plan for which slicing the result is cheaper.
4. This module rebuilds each connected *region* of plans on the smaller values. A region is faster only as a whole, so
   it is one proposal. A Slice is emitted wherever a value holds more than is needed, as x does here.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from folding.analysis.arguments import axis_of, operand, optional, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.errors import NotChanged, Reason, Stopped, matched, required
from folding.graph.ir import Node, Value, label_of
from folding.kernels.slicing import Cut
from folding.ops.traits import RESHAPES
from folding.shapes.calculus import exact_quotient
from folding.shapes.dims import Shape
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import in_shape, sliced
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.regions import Planning, Refusals, is_data, obstacle, reads_shape, rewritable_graphs, rewrite_regions
from passes.engine.sizes import Places, size_vector
from passes.linear.channels import Reading, readings_of
from passes.next_tools.idioms import fused_with
from passes.pushdown.parts import PICKERS, Window, picks_of, taken
from passes.pushdown.planning import NodePlan, plans_of, unprofitable
from passes.run import Run

_SLOWER = NotChanged(Reason.SLOWER, "that would not be faster")


def drop_unread(run: Run) -> None:
    for graph in rewritable_graphs(run):
        pickers = [node for node in graph if node.kind in PICKERS and is_data(node.inputs[0])]
        readings = {} if run.options.exact or "channels" in run.skipped else readings_of(run, graph)
        if pickers or readings:
            stopped = rewrite_regions(run, graph, "unread", partial(_Planning, run, readings)).stopped
            for node in pickers:
                if node.alive and not node.remark:
                    node.remark = _why_it_stops(run, node, stopped)


class _Planning(Planning):
    def __init__(self, run: Run, readings: dict[Node, Reading], nodes: Sequence[Node], stopped: Refusals) -> None:
        super().__init__(run, nodes, stopped)
        self.plans = plans_of(run, nodes, readings, stopped)
        self.slower = unprofitable(self.plans)
        if len(self.slower) == len(self.plans):  # then another try would find nothing
            self.plans, self.slower = {}, set()

    def hopeless(self) -> Refusals:
        return dict.fromkeys(self.slower, _SLOWER)

    def planned(self) -> list[Node]:
        return list(self.plans)

    def neighbours(self, node: Node) -> Iterator[Node | None]:
        """Yield the nodes that make the parts which this one needs, and all that read its parts or their shapes."""
        plan = self.plans.get(node, NodePlan({}, {}))
        for value in (operand(node, position) for position in plan.needs):
            if value.producer in self.plans and self.plans[value.producer].makes.get(value):
                yield value.producer
        yield from (reader for value, window in plan.makes.items() if window for reader in value.uses)

    def rebuilder(self, proposal: Proposal, region: Sequence[Node]) -> Callable[[Node], None]:
        asked = self.run.options.output_slices
        if any(value and value.is_output and value.name in asked for node in region for value in node.outputs):
            proposal.policy = Policy.LONG_OUTPUT
        return _Region(proposal, self.plans).rebuild


class _Region:
    def __init__(self, proposal: Proposal, plans: dict[Node, NodePlan]) -> None:
        self.proposal = proposal
        self.plans = plans
        self.parts: dict[Value, tuple[Value, Window]] = {}  # for an old value, the new one and what that holds of it
        self.places = Places()  # only in values that will stay

    def rebuild(self, node: Node) -> None:
        """Emit what takes a node's place. One without a plan is a Shape, whose sizes now come from elsewhere."""
        proposal, plan = self.proposal, self.plans.get(node)
        if plan is None:
            proposal.replace(result(node), self._vector(required(result(node).fact.symbols)))
            return
        if plan.picks and node.kind == "Gather" and not shape_of(operand(node, 1)):
            made = {result(node): self._gathered(node, plan.picks[result(node)])}
        elif plan.picks:
            made = {value: self._take(operand(node), window) for value, window in plan.picks.items()}
        else:
            inputs = [value and self._take(value, plan.needs.get(i, {})) for i, value in enumerate(node.inputs)]
            made = {result(node): self._shifted(node, plan, self._applied(node, plan, inputs))}
        for old, new in made.items():
            if plan.makes[old]:
                self.parts[old] = new, plan.makes[old]
                self.places.note(new)
            else:
                proposal.replace(old, new)

    def _gathered(self, node: Node, window: Window) -> Value:
        """Take one position of an axis. The axis stays all the way down, and goes only here."""
        data, axis = operand(node), axis_of(node)
        if data in self.parts and axis in self.parts[data][1]:
            return self.proposal.emit_with_lists("Squeeze", self._take(data, window), axes=[axis])
        others = {own: part for own, part in window.items() if own != axis}
        return self.proposal.copy(node, self._take(data, others), operand(node, 1))

    def _take(self, value: Value, window: Window) -> Value:
        source, present = self.parts.get(value, (value, {}))
        part = taken(self.proposal, source, present, window)
        if window:
            self.places.note(source)
            self.places.note(part)
        return part

    def _applied(self, node: Node, plan: NodePlan, inputs: list[Value | None]) -> Value:
        """Emit a node on parts of its inputs, with the arguments that depend on their sizes made to fit."""
        proposal, data, made = self.proposal, matched(inputs[0]), plan.makes[result(node)]
        if node.kind in RESHAPES:
            return proposal.inheriting(node, self._reshaped(node, plan, data))
        if node.kind in ("Conv", "ConvTranspose") and 1 in made and node.operation.attributes["group"] != 1:
            return proposal.copy(node, *inputs, group=shape_of(matched(inputs[1]))[0])
        if node.kind == "Resize" and (sizes := optional(node, 3)) and sizes.fact.shape != (0,):
            shape = shape_of(data)
            entries = [
                self._vector((shape[axis],))
                if axis % len(shape) in made
                else sliced(proposal, sizes, {0: Cut(i, i + 1)})
                for i, axis in enumerate(node.operation.attributes.get("axes") or range(len(shape)))
            ]
            inputs[3] = proposal.emit("Concat", *entries, axis=0)
        return proposal.copy(node, *inputs)

    def _shifted(self, node: Node, plan: NodePlan, value: Value) -> Value:
        """Add to a layer's result what the constant channels that it no longer reads would have given."""
        if plan.reading is None:
            return value
        self.proposal.rounds_anew = True
        if (shift := plan.reading.shift) is None:
            return value
        part = plan.makes[result(node)].get(len(shape_of(value)) - shift.ndim)
        bias = taken(self.proposal, self.proposal.constant(ArrayTensor(shift), "bias"), {}, {0: part} if part else {})
        return self.proposal.emit("Add", value, bias)

    def _reshaped(self, node: Node, plan: NodePlan, data: Value) -> Value:
        proposal, before, sizes = self.proposal, shape_of(operand(node)), list(shape_of(result(node)))
        for (axis, part), own in zip(plan.makes[result(node)].items(), plan.needs[0]):
            length = exact_quotient(shape_of(data)[own], matched(exact_quotient(before[own], part.size)))
            sizes[axis] = matched(exact_quotient(sizes[axis], part.size)) * matched(length)
        return in_shape(proposal, data, tuple(sizes), self.places.get)

    def _vector(self, sizes: Shape) -> Value:
        return size_vector(self.proposal, sizes, self.places.get)


def _why_it_stops(run: Run, picker: Node, stopped: Refusals) -> NotChanged | None:
    data = operand(picker)
    node = data.producer
    try:
        windows = list(picks_of(picker).values())
    except NotChanged:
        return None
    if (
        node is None
        or node.graph is not picker.graph
        or (picker.kind == "Split" and len(windows) == len(picker.outputs))
    ):
        return None
    reason, passing = Reason.RUNTIME_INPUT, axis_map(node)
    other = next((reader for reader in data.uses if reader is not picker and not reads_shape(reader, data)), None)
    if refusal := obstacle(run, node):
        reason, why = refusal.reason, refusal.detail
    elif mixed := [axis for window in windows[:1] for axis in window if axis not in passing]:
        why = f"axis {mixed[0]} does not pass through it"
    elif (first := fused_with(node)) and any(window.keys() - axis_map(first).keys() for window in windows):
        why = f'runtimes fuse it with {first.operation.op_type} "{label_of(first)}", which the axis does not pass'
    elif other:
        need = "is an output" if other.is_sink else f'is also read by "{label_of(other)}"'
        why = f"that node's result {need}"
    else:
        refusal = stopped.get(node, _SLOWER)
        reason, why = refusal.reason, refusal.detail
    return Stopped(reason, f'it cannot move above {node.operation.op_type} "{label_of(node)}": {why}')
