"""Replace a Loop or Scan of known length by one copy of its body for each iteration."""

from typing import Any

import numpy as np

from folding import limits
from folding.analysis.loops import Loop, Scan, While
from folding.analysis.trips import counted_steps
from folding.dtypes import BOOL, INT64, NUMPY, STRING
from folding.errors import Kept, NotChanged, Reason, refusal_from, require
from folding.graph import bodies
from folding.graph.ir import Node, Value, label_of
from folding.ops.traits import runtime_takes
from folding.shapes.facts import Fact
from folding.storage.tensors import ArrayTensor
from passes.engine.proposal import Proposal
from passes.loops.candidates import is_repeatable, open_loops
from passes.next_tools.default_session import cannot_be_paired
from passes.run import Run

_BYTES_PER_VALUE = 96  # at most, for the node or constant that gives a step an input or takes a row, names apart


def unroll(run: Run) -> None:
    """Unroll each loop of known length that may be. The new nodes have no facts, so a sweep must come next."""
    for loop in open_loops(run):
        forced = run.avoids(loop.node) and "avoid" not in run.skipped
        most = limits.LOOP_STEPS if forced or run.options.max_growth is not None else limits.UNROLLED_STEPS
        steps = _steps(run, loop, most)
        is_constant = all(value.fact.constant for value in loop.node.outputs if value)  # then folding has decided
        if steps is None or (is_constant and steps > 1 and not forced):
            continue
        try:
            _check_possible(loop, steps)
            _check_avoided(run, loop, steps)
            if steps > 1 and forced:
                run.budget.grant(_growth(loop, steps))
            elif steps > 1:
                _check_size(run, loop, steps, most)
        except NotChanged as refusal:
            loop.node.remark = refusal_from(refusal)
        else:
            _Unrolling(run, loop, steps).apply()


def _steps(run: Run, loop: Loop, most: int) -> int | None:
    """Count the steps of a loop, or give None if they are not known.

    A count over `most` may be only the trip count, which the loop need not reach.
    """
    steps = loop.steps()
    if steps is None and isinstance(loop, While):
        steps = counted_steps(loop, run.sweep, most)
        steps = loop.most if steps == most + 1 else steps
    return steps if isinstance(steps, int) else None


def _check_possible(loop: Loop, steps: int) -> None:
    node, opset, nodes = loop.node, loop.node.graph.opset, list(loop.body.walk())
    is_short = steps <= limits.LOOP_STEPS and (steps - 1) * len(nodes) <= limits.UNROLLED_NODES
    require(is_short, Reason.TOO_MUCH_WORK, "{:,} iterations of {} nodes are too many to unroll", steps, len(nodes))
    for inner in nodes:
        label = label_of(inner)
        if isinstance(inner.frozen, Kept):
            raise NotChanged(inner.frozen.reason, f'"{label}" in its body must be kept: {inner.frozen.detail}')
        # Copies of a seeded random op would all draw the same.
        reason = Reason.RANDOM if inner.operation.known else Reason.UNKNOWN_OP
        require(
            steps <= 1 or is_repeatable(inner), reason, '"{}" in its body may keep a state between iterations', label
        )
    for value in (value for graph in loop.body.graphs() for value in graph.stored):
        require(value.tensor and not value.pinned, Reason.NO_KERNEL, '"{}" cannot leave its body', value.name)
    results = zip(node.outputs, loop.declared.output[loop.skipped :])
    sequences = [
        value for value, info in results if value and not (value.fact.dtype or info.type.HasField("tensor_type"))
    ]
    copies = opset >= 14 or not any(value.is_output or value.pinned for value in sequences)
    require(copies, Reason.UNSUPPORTED_OPSET, "at this opset no Identity could give its sequence its name")
    scanned = loop.scanned if isinstance(loop, Scan) else []
    require(steps or not scanned, Reason.RUNTIMES_DISAGREE, "onnxruntime rejects a Scan of no rows")
    gathers = all(runtime_takes("Gather", opset, fact.dtype) for fact in scanned)
    require(gathers, Reason.DTYPE_MISMATCH, "runtimes lack Gather for the dtype of its rows")
    for position, row in enumerate(node.outputs[len(loop.state) :]):
        if row and not steps:
            _no_rows(loop, position)
        joins = row is None or runtime_takes("Concat", opset, row.fact.dtype)
        require(joins, Reason.DTYPE_MISMATCH, "runtimes lack Concat for the dtype of its rows")
    is_loadable = not any(map(cannot_be_paired, loop.body.sink.inputs[loop.skipped + len(loop.state) :]))
    require(is_loadable, Reason.RUNTIMES_DISAGREE, "onnxruntime could not load an Unsqueeze of its dequantized rows")


def _check_avoided(run: Run, loop: Loop, steps: int) -> None:
    """Refuse a loop if unrolling it needs an avoided op that cannot be lowered.

    The steps have no facts yet, so their avoided ops are lowered only in the next round. This tries it beforehand.
    """
    if not (run.options.avoid_ops and steps):
        return
    trial, carried = Proposal(run, loop.node), len(loop.state)
    if isinstance(loop, Scan):
        for position, table in enumerate(loop.node.inputs[carried:]):
            trial.emit("Gather", table, trial.integers(0), axis=loop.scanning(position)[0])
    for position, row in enumerate(loop.body.sink.inputs[loop.skipped + carried :]):
        if row and loop.node.outputs[carried + position]:
            axis = loop.stacking(position)[0]
            part = trial.emit_with_lists("Unsqueeze", row, axes=[axis])
            trial.emit("Concat", *[part] * min(steps, 2), axis=axis)


def _check_size(run: Run, loop: Loop, steps: int, most: int) -> None:
    require(steps <= most, Reason.GROWTH, "it runs for more than {} iterations, so it is not unrolled by default", most)
    growth = _growth(loop, steps)
    detail = "unrolling its {} iterations would add up to {:,} bytes, and {:,} are left of the allowed growth"
    require(run.budget.affords(growth), Reason.GROWTH, detail, steps, growth, run.budget.left())


def _no_rows(loop: Loop, position: int) -> ArrayTensor:
    """Make the empty scan output of a loop that takes no step, or refuse if its shape is not declared."""
    declared = loop.declared_row(position)
    dtype = loop.declared.output[loop.skipped + len(loop.state) + position].type.tensor_type.elem_type
    sizes = [size for size in declared or () if size is not None]
    if declared != sizes or dtype not in NUMPY.keys() - {STRING}:
        raise NotChanged(Reason.UNDEFINED_RESULT, "with no iteration at all, a scan output has no shape")
    return ArrayTensor(np.empty((0, *sizes), NUMPY[dtype]))


def _growth(loop: Loop, steps: int) -> int:
    body, node, carried = loop.body, loop.node, len(loop.state)
    state = zip(body.inputs[loop.leading :], node.inputs[loop.leading :])
    first_step = sum(len(first.name.encode()) * sum(map(len, inner.uses.values())) for inner, first in state if first)
    scanned = node.inputs[loop.leading + carried :]
    rows = body.sink.inputs[loop.skipped + carried :]
    per_step = sum(_BYTES_PER_VALUE + len(value.name.encode()) for value in scanned + rows if value)
    per_step += _BYTES_PER_VALUE * bool(loop.leading and body.inputs[0].uses)
    return (steps - 1) * bodies.copy_bytes(body) + steps * per_step + first_step


class _Unrolling:
    """The unrolling of one loop.

    All steps but the last are copies. The last is the body itself, whose nodes so keep their names and notes.
    """

    def __init__(self, run: Run, loop: Loop, steps: int) -> None:
        self.run, self.loop, self.steps = run, loop, steps
        self.node, self.body, self.editor = loop.node, loop.body, run.editor

    def apply(self) -> None:
        loop, node, body = self.loop, self.node, self.body
        carried, start = len(loop.state), len(self.editor.came)
        state = [value for value in node.inputs[loop.leading :][:carried] if value]
        flag: list[Value] = []
        rows: list[list[Value]] = []
        if self.steps > 1:
            bodies.share_stored(body, node.graph)
        for step in range(self.steps):
            results = self._step(step, self._inputs(step, flag, state))
            flag, results = results[: loop.skipped], results[loop.skipped :]
            state = results[:carried]
            rows.append(results[carried:])
        for inner in list(body) if not self.steps else ():
            self.editor.remove(inner)
        scans = [
            value and self._stacked(position, [row[position] for row in rows])
            for position, value in enumerate(node.outputs[carried:])
        ]
        copies = [item for item in self.editor.came[start:] if isinstance(item, Node)]
        replaced = {old: new for old, new in zip(node.outputs, (*state, *scans)) if old}
        self.run.log.examples.offer("unroll", [node], [*body, *copies], replaced)
        bodies.set_inputs(self.editor, body.sink, [*state, *scans])
        self.run.log.credits[node] = "unroll"
        self.editor.inline(node, body, self.run.budget.affords_name)
        self.run.collect("unroll")

    def _inputs(self, step: int, flag: list[Value], state: list[Value]) -> list[Value]:
        loop, facts = self.loop, self.run.sweep.facts
        if isinstance(loop, While):
            counter = self._constant(facts.symbolic(INT64, loop.counter, (step,)))
            return [counter, *(flag or [self._constant(facts.symbolic(BOOL, loop.flag, (1,)))]), *state]
        assert isinstance(loop, Scan)
        rows = []
        for position, table in enumerate(self.node.inputs[len(state) :]):
            axis, backwards = loop.scanning(position)
            index = self._constant(facts.symbolic(INT64, (), (self.steps - 1 - step if backwards else step,)))
            rows.append(self._add(self.node, "Gather", [table, index], axis=axis))
        return [*state, *rows]

    def _step(self, step: int, inputs: list[Value]) -> list[Value]:
        body, copies = self.body, dict(zip(self.body.inputs, inputs))
        if step < self.steps - 1:
            bodies.copy_nodes(self.editor, body, self.node, copies)
        else:
            for inner, value in copies.items():
                bodies.reroute(self.editor, inner, value, inner.uses)
        return [copies.get(value, value) for value in body.sink.inputs if value]

    def _stacked(self, position: int, rows: list[Value]) -> Value:
        facts, end = self.run.sweep.facts, self.body.sink
        if not rows:
            return self._constant(facts.constant(_no_rows(self.loop, position)))
        axis, backwards = self.loop.stacking(position)
        if self.node.graph.opset >= 13:
            axes = self._constant(facts.symbolic(INT64, (1,), (axis,)))
            parts = [self._add(end, "Unsqueeze", [row, axes]) for row in rows]
        else:
            parts = [self._add(end, "Unsqueeze", [row], axes=[axis]) for row in rows]
        return self._add(end, "Concat", [*(parts[::-1] if backwards else parts)], axis=axis) if parts[1:] else parts[0]

    def _constant(self, fact: Fact) -> Value:
        return self.run.pool.get(fact, self.node.graph, "step")

    def _add(self, before: Node, op_type: str, inputs: list[Value | None], **attributes: Any) -> Value:
        node = Node(before.graph.operations.standard(op_type, attributes), before.graph)
        node.inputs = inputs
        value = node.add_output(op_type.lower())
        self.editor.insert(node, before)
        return value
