"""Loop and Scan: what their bodies are given, what the nodes give back, and running them on constants."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
from onnx import GraphProto

from folding import limits
from folding.dtypes import BOOL, INT64, Array
from folding.errors import NotChanged, Reason, require
from folding.graph.annotations import declared_dims
from folding.graph.ir import Graph, Node, label_of
from folding.kernels.checks import checked_axis
from folding.kernels.movement import joined
from folding.shapes.dims import Algebra
from folding.shapes.facts import Fact, FactTable
from folding.storage.tensors import ArrayTensor


def flag_of(fact: Fact) -> bool | None:
    """The value of a condition, if it is known."""
    values = fact.integers() if fact.dtype == BOOL else None
    return bool(values[0]) if values and len(values) == 1 else None


class Loop(ABC):
    body: Graph
    state: list[Fact]  # of the carried values, before the first step
    skipped = 0  # outputs of the body that come before the carried values

    @abstractmethod
    def any_step(self, state: Sequence[Fact]) -> list[Fact]:
        """The body's inputs in a step of which nothing else is known."""

    @abstractmethod
    def next_step(self, step: int, state: list[Fact], last: Sequence[Fact], facts: FactTable) -> list[Fact] | None:
        """The body's inputs in this step of a constant loop, after one that gave `last`. None if it is over."""

    def stacked(self, position: int, items: list[Array]) -> Array:
        return joined([item[None] for item in items], 0)

    def state_after(self, outputs: Sequence[Fact]) -> list[Fact]:
        return list(outputs[self.skipped : self.skipped + len(self.state)])

    def results(self, state: list[Fact], outputs: list[Fact], algebra: Algebra) -> list[Fact]:
        """The node's outputs. A size that changes from step to step is another unknown after the last one."""
        finals = []
        for first, during in zip(self.state, state):
            pairs = zip(first.shape or (), during.shape or ())
            shape = None if during.shape is None else tuple(a if a == b else algebra.fresh() for a, b in pairs)
            finals.append(Fact(first.dtype, shape))
        # With no step at all, runtimes make up the shape of a scan output.
        return finals + [Fact(fact.dtype) for fact in outputs[self.skipped + len(state) :]]


class _While(Loop):
    skipped = 1

    def __init__(self, body: Graph, trips: Fact | None, condition: Fact | None, state: list[Fact]) -> None:
        self.body, self.trips, self.condition, self.state = body, trips, condition, state
        assert isinstance(body.proto, GraphProto)
        # Runtimes shape the step number and the first condition as the body declares them.
        self.counter, self.flag = ((1,) * len(declared_dims(info) or ()) for info in body.proto.input[:2])

    def any_step(self, state: Sequence[Fact]) -> list[Fact]:
        return [Fact(INT64, self.counter), Fact(BOOL), *state]

    def next_step(self, step: int, state: list[Fact], last: Sequence[Fact], facts: FactTable) -> list[Fact] | None:
        condition = last[0] if step else self.condition
        goes_on = True if condition is None else flag_of(condition)
        trips = self.trips.integers() if self.trips else [limits.LOOP_STEPS + 1]
        if goes_on is None or not trips or len(trips) != 1:
            raise NotChanged(Reason.BAD_ARGUMENT, "its trip count or its condition is not one known value")
        if step >= trips[0]:
            return None
        detail = "without a condition input the spec ignores the body's condition, and onnxruntime obeys it"
        require(goes_on or self.condition, Reason.RUNTIMES_DISAGREE, detail)
        flag = last[0] if step else facts.symbolic(BOOL, self.flag, (1,))
        return [facts.symbolic(INT64, self.counter, (step,)), flag, *state] if goes_on else None


class _Scan(Loop):
    def __init__(self, node: Node, state: list[Fact], scanned: list[Fact]) -> None:
        self.body, self.state, self.scanned = node.subgraphs["body"], state, scanned
        self.attributes = node.operation.attributes

    def _setting(self, name: str, position: int) -> int:
        values = self.attributes.get(name, ())
        return int(values[position]) if position < len(values) else 0

    def any_step(self, state: Sequence[Fact]) -> list[Fact]:
        rows = []
        for position, fact in enumerate(self.scanned):
            axis, shape = self._setting("scan_input_axes", position), list(fact.shape or ())
            valid = -len(shape) <= axis < len(shape)
            if valid:
                del shape[axis]
            rows.append(Fact(fact.dtype, tuple(shape) if valid else None))
        return [*state, *rows]

    def next_step(self, step: int, state: list[Fact], last: Sequence[Fact], facts: FactTable) -> list[Fact] | None:
        tables = []
        for position, fact in enumerate(self.scanned):
            array = _values(fact)
            table = np.moveaxis(array, checked_axis(self._setting("scan_input_axes", position), array.ndim), 0)
            tables.append(table[::-1] if self._setting("scan_input_directions", position) else table)
        require(len(set(map(len, tables))) == 1, Reason.SHAPE_MISMATCH, "the scanned inputs differ in length")
        if step == len(tables[0]):
            return None
        return [*state, *(facts.constant(ArrayTensor(table[step, ...])) for table in tables)]

    def stacked(self, position: int, items: list[Array]) -> Array:
        result = super().stacked(position, items[::-1] if self._setting("scan_output_directions", position) else items)
        return np.moveaxis(result, 0, checked_axis(self._setting("scan_output_axes", position), result.ndim))


def loop_of(node: Node, inputs: Sequence[Fact | None]) -> Loop | None:
    """The node as a loop, if it is a well-formed one."""
    body = node.subgraphs.get("body")
    if body is None or len(body.inputs) != len(inputs):
        return None
    given = [fact for fact in inputs[2 * (node.kind == "Loop") :] if fact]
    outputs = len(body.sink.inputs)
    if node.kind == "Loop" and len(given) == len(inputs) - 2 and len(given) <= len(node.outputs) == outputs - 1:
        return _While(body, inputs[0], inputs[1], given)
    carried = len(inputs) - node.operation.attributes.get("num_scan_inputs", 0)
    if node.kind == "Scan" and node.operation.version >= 9 and len(given) == len(inputs):
        fits = 0 <= carried < len(inputs) and carried <= len(node.outputs) == outputs
        return _Scan(node, given[:carried], given[carried:]) if fits else None
    return None


def _values(fact: Fact) -> Array:
    if fact.tensor is None or fact.tensor.poison is not None:
        raise NotChanged(Reason.NOT_STORABLE, "a scanned value is not a tensor whose elements are all defined")
    return fact.tensor.array()


def obstacle(body: Graph) -> NotChanged:
    """Why the last sweep of a body gave no constants."""
    for node in body.walk():
        if node.refusal and all(value.fact.constant for value in node.reads()):
            return NotChanged(node.refusal.reason, f'"{label_of(node)}" in its body stays: {node.refusal.detail}')
    return NotChanged(Reason.RUNTIME_INPUT, "its body reads a value that is known only at run time")


def run(loop: Loop, facts: FactTable, sweep_body: Callable[[Graph, Sequence[Fact]], list[Fact]]) -> list[Fact]:
    """The outputs of a loop whose inputs are constant."""
    state, outputs = loop.state, list[Fact]()
    rows: list[list[Fact]] = []
    for step in count():
        inputs = loop.next_step(step, state, outputs, facts)
        if inputs is None:
            break
        require(step < limits.LOOP_STEPS, Reason.TOO_MUCH_WORK, "it runs for more than {:,} steps", limits.LOOP_STEPS)
        outputs = sweep_body(loop.body, inputs)
        if not all(fact.constant for fact in outputs):
            raise obstacle(loop.body)
        state = loop.state_after(outputs)
        rows.append(outputs[loop.skipped + len(state) :])
    scans = len(loop.body.sink.inputs) - loop.skipped - len(state)
    require(rows or not scans, Reason.UNDEFINED_RESULT, "with no step at all, a scan output has no shape")
    columns = ([_values(fact) for fact in column] for column in zip(*rows))
    return state + [facts.constant(ArrayTensor(loop.stacked(i, column))) for i, column in enumerate(columns)]
