"""Loop and Scan: what their bodies are given, what the nodes give back, and running them on constants."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np
from onnx import GraphProto

from folding import limits
from folding.dtypes import BOOL, INT64, Array
from folding.errors import NotChanged, Reason, require
from folding.graph.annotations import declared_dims, fixed_size
from folding.graph.ir import Graph, Node, label_of
from folding.kernels.checks import checked_axis
from folding.kernels.movement import joined
from folding.shapes.calculus import maximum, simplest
from folding.shapes.dims import Algebra, Atom, Dim, Shape, independent_atoms, low
from folding.shapes.facts import Fact, FactTable
from folding.storage.tensors import ArrayTensor


def flag_of(fact: Fact) -> bool | None:
    """Give the value of a condition, or None if it is not known."""
    values = fact.integers() if fact.dtype == BOOL else None
    return bool(values[0]) if values and len(values) == 1 else None


class Loop(ABC):
    """A Loop or a Scan. What it says of the body rests on the facts that the last sweep left there."""

    leading = 0  # inputs, of the node and of the body, that come before the carried values
    skipped = 0  # outputs of the body that come before them

    def __init__(self, node: Node, state: list[Fact]) -> None:
        self.node, self.body = node, node.subgraphs["body"]
        assert isinstance(self.body.proto, GraphProto)
        self.declared: GraphProto = self.body.proto
        self.state = state  # of the carried values, before the first step

    @abstractmethod
    def any_step(self, state: Sequence[Fact]) -> list[Fact]:
        """Give the facts of the body's inputs in a step of which nothing else is known."""

    @abstractmethod
    def next_step(self, step: int, state: list[Fact], last: Sequence[Fact], facts: FactTable) -> list[Fact] | None:
        """Give the body's inputs in this step of a constant loop, or None if the loop is over.

        `last` has the outputs of the step before.
        """

    @abstractmethod
    def steps(self) -> Dim | None:
        """Count how often the body runs, or give None if that depends on what it computes."""

    def surely_runs(self) -> bool:
        return low(self.steps() or 0) > 0

    def stacking(self, position: int) -> tuple[int, bool]:
        """Give the axis along which a scan output holds its rows, and whether the last step's row comes first."""
        return 0, False

    def state_after(self, outputs: Sequence[Fact]) -> list[Fact]:
        return list(outputs[self.skipped : self.skipped + len(self.state)])

    def results(self, state: list[Fact], outputs: list[Fact], algebra: Algebra) -> list[Fact]:
        """Give the facts of the node's outputs. A size that changes from step to step ends as a new unknown."""
        finals = []
        for first, during in zip(self.state, state):
            pairs = zip(first.shape or (), during.shape or ())
            shape = None if during.shape is None else tuple(a if a == b else algebra.fresh() for a, b in pairs)
            finals.append(Fact(first.dtype, shape))
        rows = outputs[self.skipped + len(state) :]
        outer = self._outer_atoms() if rows else set()
        return finals + [Fact(row.dtype, self._scan_shape(i, row, outer, algebra)) for i, row in enumerate(rows)]

    def declared_row(self, position: int) -> list[int | None] | None:
        """Give the sizes that the body declares for a scan output. With no step at all, onnxruntime goes by them."""
        dims = declared_dims(self.declared.output[self.skipped + len(self.state) + position])
        return None if dims is None else list(map(fixed_size, dims))

    def _outer_atoms(self) -> set[Atom]:
        facts = {value.fact for value in self.node.reads()}
        sizes = {size for fact in facts for size in (*(fact.shape or ()), *(fact.symbols or ()))}
        return {atom for size in sizes for atom in independent_atoms(size)}

    def _scan_shape(self, position: int, row: Fact, outer: set[Atom], algebra: Algebra) -> Shape | None:
        if row.shape is None:
            return None
        sizes = [size if outer.issuperset(independent_atoms(size)) else algebra.fresh() for size in row.shape]
        if self.node.kind == "Loop" and not self.surely_runs():  # a Scan of no rows fails
            declared = self.declared_row(position)
            if declared is None or len(declared) != len(sizes):
                return None
            sizes = [size if size == fixed else algebra.fresh() for size, fixed in zip(sizes, declared)]
        axis, steps = self.stacking(position)[0], self.steps()
        if not -len(sizes) - 1 <= axis <= len(sizes):
            return None
        sizes.insert(axis % (len(sizes) + 1), algebra.fresh() if steps is None else steps)
        return tuple(sizes)


class While(Loop):
    leading, skipped = 2, 1

    def __init__(self, node: Node, trips: Fact | None, condition: Fact | None, state: list[Fact]) -> None:
        super().__init__(node, state)
        self.trips, self.condition = trips, condition
        self.starts = True if condition is None else flag_of(condition)
        counts = trips and (trips.symbols or trips.integers())
        self.most: Dim | None = maximum(counts[0], 0) if counts and len(counts) == 1 else None  # steps
        # Runtimes shape the step number and the first condition as the body declares them.
        self.counter, self.flag = ((1,) * len(declared_dims(info) or ()) for info in self.declared.input[:2])

    def any_step(self, state: Sequence[Fact]) -> list[Fact]:
        return [Fact(INT64, self.counter), Fact(BOOL), *state]

    def next_step(self, step: int, state: list[Fact], last: Sequence[Fact], facts: FactTable) -> list[Fact] | None:
        if step == self.most:
            return None
        goes_on = flag_of(last[0]) if step else self.starts
        if goes_on is None or (goes_on and self.trips and not isinstance(self.most, int)):
            raise NotChanged(Reason.BAD_ARGUMENT, "its trip count or its condition is not one known value")
        detail = "without a condition input the spec ignores the body's condition, and onnxruntime obeys it"
        require(goes_on or self.condition, Reason.RUNTIMES_DISAGREE, detail)
        flag = last[0] if step else facts.symbolic(BOOL, self.flag, (1,))
        return [facts.symbolic(INT64, self.counter, (step,)), flag, *state] if goes_on else None

    def never_breaks(self) -> bool:
        """Tell whether the body's condition is always true."""
        given, result = self.body.inputs[1], self.body.sink.inputs[0]
        return result is not None and (result.fact is given.fact or flag_of(result.fact) is True)

    def steps(self) -> Dim | None:
        if self.starts is False or self.most == 0:
            return 0
        return self.most if self.starts and (self.most == 1 or self.never_breaks()) else None

    def surely_runs(self) -> bool:
        return bool(self.starts) and (self.trips is None or low(self.most or 0) > 0)


class Scan(Loop):
    def __init__(self, node: Node, state: list[Fact], scanned: list[Fact]) -> None:
        super().__init__(node, state)
        self.scanned = scanned

    def _setting(self, name: str, position: int) -> int:
        values = self.node.operation.attributes.get(name, ())
        return int(values[position]) if position < len(values) else 0

    def scanning(self, position: int) -> tuple[int, bool]:
        """Give the axis along which a scanned input is read, and whether it is read from its end."""
        return self._setting("scan_input_axes", position), bool(self._setting("scan_input_directions", position))

    def stacking(self, position: int) -> tuple[int, bool]:
        return self._setting("scan_output_axes", position), bool(self._setting("scan_output_directions", position))

    def _parted(self) -> Iterator[tuple[Dim | None, Fact]]:
        """Yield the length of each scanned input, and the fact of one of its rows."""
        for position, fact in enumerate(self.scanned):
            axis, shape = self.scanning(position)[0], list(fact.shape or ())
            length = shape.pop(axis) if -len(shape) <= axis < len(shape) else None
            yield length, Fact(fact.dtype, None if length is None else tuple(shape))

    def any_step(self, state: Sequence[Fact]) -> list[Fact]:
        return [*state, *(row for _, row in self._parted())]

    def next_step(self, step: int, state: list[Fact], last: Sequence[Fact], facts: FactTable) -> list[Fact] | None:
        tables = []
        for position, fact in enumerate(self.scanned):
            array, (axis, backwards) = _values(fact), self.scanning(position)
            table = np.moveaxis(array, checked_axis(axis, array.ndim), 0)
            tables.append(table[::-1] if backwards else table)
        require(len(set(map(len, tables))) == 1, Reason.SHAPE_MISMATCH, "the scanned inputs differ in length")
        if step == len(tables[0]):
            return None
        return [*state, *(facts.constant(ArrayTensor(table[step, ...])) for table in tables)]

    def steps(self) -> Dim | None:
        lengths = {length for length, _ in self._parted() if length is not None}
        agree = sum(isinstance(length, int) for length in lengths) <= 1
        return simplest(lengths) if lengths and agree else None


def loop_of(node: Node, inputs: Sequence[Fact | None]) -> Loop | None:
    """Describe a node as a loop, or give None if it is not a well-formed one."""
    body = node.subgraphs.get("body")
    if body is None or len(body.inputs) != len(inputs):
        return None
    given = [fact for fact in inputs[2 * (node.kind == "Loop") :] if fact]
    outputs = len(body.sink.inputs)
    if node.kind == "Loop" and len(given) == len(inputs) - 2 and len(given) <= len(node.outputs) == outputs - 1:
        return While(node, inputs[0], inputs[1], given)
    carried = len(inputs) - node.operation.attributes.get("num_scan_inputs", 0)
    if node.kind == "Scan" and node.operation.version >= 9 and len(given) == len(inputs):
        fits = 0 <= carried < len(inputs) and carried <= len(node.outputs) == outputs
        return Scan(node, given[:carried], given[carried:]) if fits else None
    return None


def _values(fact: Fact) -> Array:
    if fact.tensor is None or fact.tensor.poison is not None:
        raise NotChanged(Reason.NOT_STORABLE, "a scanned value is not a tensor whose elements are all defined")
    return fact.tensor.array()


def obstacle(body: Graph) -> NotChanged:
    """Give the reason why the last sweep of a body gave no constants."""
    for node in body.walk():
        if node.refusal and all(value.fact.constant for value in node.reads()):
            return NotChanged(node.refusal.reason, f'"{label_of(node)}" in its body is kept: {node.refusal.detail}')
    return NotChanged(Reason.RUNTIME_INPUT, "its body reads a value that is known only at run time")


def run(loop: Loop, facts: FactTable, sweep_body: Callable[[Graph, Sequence[Fact]], list[Fact]]) -> list[Fact]:
    """Run a loop whose inputs are constant, and give the facts of its outputs."""
    state, outputs = loop.state, list[Fact]()
    rows: list[list[Fact]] = []
    for step in count():
        inputs = loop.next_step(step, state, outputs, facts)
        if inputs is None:
            break
        require(
            step < limits.LOOP_STEPS, Reason.TOO_MUCH_WORK, "it runs for more than {:,} iterations", limits.LOOP_STEPS
        )
        outputs = sweep_body(loop.body, inputs)
        if not all(fact.constant for fact in outputs):
            raise obstacle(loop.body)
        state = loop.state_after(outputs)
        rows.append(outputs[loop.skipped + len(state) :])
    scans = len(loop.body.sink.inputs) - loop.skipped - len(state)
    require(rows or not scans, Reason.UNDEFINED_RESULT, "with no iteration at all, a scan output has no shape")
    columns = ([_values(fact) for fact in column] for column in zip(*rows))
    return state + [facts.constant(ArrayTensor(_stacked(c, *loop.stacking(i)))) for i, c in enumerate(columns)]


def _stacked(rows: list[Array], axis: int, backwards: bool) -> Array:
    table = joined([row[None] for row in (rows[::-1] if backwards else rows)], 0)
    return np.moveaxis(table, 0, checked_axis(axis, table.ndim))
