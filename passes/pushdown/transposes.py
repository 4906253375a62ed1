"""Transposes cancel across the nodes between them, when those can work with their axes in another order."""

from collections.abc import Sequence
from contextlib import suppress

from folding.analysis.arguments import operand, perm_of, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.analysis.modelled import is_open
from folding.errors import NotChanged, Reason, matched, require
from folding.graph.ir import Node, Value
from folding.graph.ordering import in_order
from folding.ops.traits import ELEMENTWISE
from passes.engine.builder import reshaped, transposed
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.layout.axes import ON_ANY_AXES, data_of, may_move_axes, on_axes
from passes.next_tools.idioms import must_stay_adjacent

Perm = Sequence[int]  # a value's axes as they lie in its new form, which is its Transpose by this


@rule("axes", "Transpose", when=lambda node: any(reader.kind in ON_ANY_AXES for reader in result(node).uses))
def transposes_cancel(node: Node, proposal: Proposal) -> bool:
    """Transpose(f(Transpose(x))) -> f(x), where f has elementwise ops, Pad, Slice, Concat, Gather and reductions"""
    return _Subgraph(proposal, result(node), _inverse(perm_of(node))).propose()


@rule("axes", "Transpose", after=ON_ANY_AXES)
def transpose_into_weights(node: Node, proposal: Proposal) -> bool:
    """Transpose(DequantizeLinear(w)) -> DequantizeLinear(w'), also through other ops on constants"""
    return _Subgraph(proposal, operand(node), perm_of(node)).propose()


def _inverse(order: Perm) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _rank(node: Node) -> int:
    return len(shape_of(result(node) if node.kind in ELEMENTWISE else operand(node)))


class _Subgraph:
    """All the nodes that are connected to one value through ops that can take another order of axes."""

    def __init__(self, proposal: Proposal, start: Value, order: Perm) -> None:
        self.proposal = proposal
        self.nodes: dict[Node, Perm] = {}
        self.orders: dict[Value, Perm] = {start: order}
        self.forms: dict[Value, Value] = {}  # for the results of its nodes, the new value
        pending = [start]
        while pending and proposal.visit(value := pending.pop()):
            producer, order = value.producer, self.orders[value]
            if producer and self._admits(producer, len(order)):
                pending += self._add(producer, order)
            if producer in self.nodes or proposal.source(value, "Transpose"):
                for reader in value.uses:
                    if self._admits(reader, len(order)) and self._carries(reader, value):
                        pending += self._add(reader, order)

    def _admits(self, node: Node, rank: int) -> bool:
        run = self.proposal.run
        if (
            node in self.nodes
            or node.kind not in ON_ANY_AXES
            or node.graph is not self.proposal.graph
            or node in run.round.held
        ):
            return False
        if not may_move_axes(node) or not all(node.outputs) or run.needs_shape(node):
            return False
        if node.kind == "ReduceMean" and any(reader.kind == "Sub" for reader in result(node).uses):
            return False  # a spelled-out normalisation, which runtimes fuse only on the last axis
        if node.kind in ("Softmax", "LogSoftmax") and node.operation.version < 13:
            return False
        with suppress(NotChanged):
            is_plain = not node.operation.attributes.get("block_size") and len(shape_of(result(node))) <= rank
            return is_plain and _rank(node) == rank and bool(axis_map(node)) and not result(node).fact.constant
        return False

    def _carries(self, node: Node, value: Value) -> bool:
        return node.kind in ELEMENTWISE or node.kind == "Concat" or value.uses[node] == [0]

    def _add(self, node: Node, order: Perm) -> list[Value]:
        self.nodes[node] = order
        found = {v: order for v in data_of(node) if len(shape_of(v)) == len(order) and not v.fact.constant}
        if len(shape_of(result(node))) < len(order):  # the axes that are left stay in that order
            axes = axis_map(node)
            order = sorted(axes, key=lambda axis: order.index(axes[axis][0]))
        found |= dict.fromkeys(filter(None, node.outputs), order)
        new = [value for value in found if value not in self.orders]
        self.orders |= {value: order for value, order in found.items() if value in new or value.producer is node}
        return new

    def _outside(self, value: Value) -> list[Node]:
        return [reader for reader in value.uses if reader not in self.nodes or not self._carries(reader, value)]

    def propose(self) -> bool:
        proposal = self.proposal
        exits: dict[Value, tuple[Value, Perm]] = {}  # what is read from outside, as a Transpose of a result
        before = after = 0  # Transposes at the edge of the subgraph
        for value, order in self.orders.items():
            readers = self._outside(value)
            if value.producer not in self.nodes:
                source = proposal.source(value, "Transpose")
                before += bool(source and not readers)
                after += not source or list(order) != _inverse(perm_of(source))
                continue
            for reader in readers:
                if reader.kind == "Transpose" and reader.graph is proposal.graph and is_open(reader):
                    before += 1
                    exits[result(reader)] = value, perm_of(reader)
                else:
                    exits[value] = value, sorted(order)
            if value.pinned:
                exits[value] = value, sorted(order)
        after += sum(list(self.orders[value]) != list(order) for value, order in exits.values())
        if not self.nodes or after >= before:  # one that only moves would make a rarer form of the same work
            return False
        for node in in_order(list(dict.fromkeys((*self.nodes, *(matched(value.producer) for value in exits))))):
            if node in self.nodes:
                self.forms.update(zip(map(matched, node.outputs), self._permuted(node, self.nodes[node])))
        for old, (value, order) in exits.items():
            if self._outside(old) or old.pinned:
                new = self._form(value, order)
                self._check_adjacent(old, new, self._outside(old))
                proposal.replace(old, new)
        return True

    def _check_adjacent(self, old: Value, new: Value, readers: list[Node]) -> None:
        is_parted = new.producer in self.proposal.nodes and new is not self.forms.get(old)
        if is_parted and not self.proposal.source(old, "Transpose"):
            is_bound = any(must_stay_adjacent(old, reader) for reader in readers)
            require(not is_bound, Reason.QUANTIZED, "it would part a node from its quantization nodes")

    def _form(self, value: Value, order: Perm) -> Value:
        """Give the value with its axes in this order."""
        if value in self.forms:
            return transposed(self.proposal, self.forms[value], [self.orders[value].index(axis) for axis in order])
        if source := self.proposal.source(value, "Transpose"):
            inner, perm = operand(source), [perm_of(source)[axis] for axis in order]
            return self._form(inner, perm) if inner in self.forms else transposed(self.proposal, inner, perm)
        return transposed(self.proposal, value, order)

    def _input(self, value: Value, order: Perm) -> Value:
        shape = shape_of(value)
        if len(shape) == len(order):
            return self._form(value, order)
        if all(size == 1 for size in shape):
            return value
        padded = (1,) * (len(order) - len(shape)) + shape
        return transposed(self.proposal, matched(reshaped(self.proposal, value, padded)), order)

    def _permuted(self, node: Node, order: Perm) -> list[Value]:
        inputs = [self._input(value, order) for value in data_of(node)]
        for old, new in zip(data_of(node), inputs):
            self._check_adjacent(old, new, [node])
        return on_axes(self.proposal, node, inputs, _inverse(order))
