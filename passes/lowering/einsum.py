"""Einsum as Transposes, Reshapes, sums and one MatMul for each pair of operands."""

from collections.abc import Sequence
from typing import NamedTuple

from folding.analysis.arguments import shape_of
from folding.analysis.cost import cost_of
from folding.errors import matched
from folding.graph.ir import Node, Value
from folding.kernels.linear import einsum_labels
from folding.shapes.calculus import broadcast
from folding.shapes.dims import Shape, product
from passes.engine.builder import cast, dtype_of, in_shape, known_shape, transposed, widened
from passes.engine.proposal import Proposal
from passes.engine.sizes import Places, size_vector


class _Term(NamedTuple):
    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> Shape:
        """Give the size of each label, or 1 for one that the term lacks."""
        own = dict(zip(self.labels, self.shape))
        return tuple(own.get(label, 1) for label in labels)

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)


class _Spelling:
    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self.places = Places()

    def term(self, value: Value, labels: Sequence[str]) -> _Term:
        self.places.note(value)
        return _Term(value, list(labels))

    def reshaped(self, value: Value, shape: Shape) -> Value:
        return in_shape(self.proposal, value, shape, self.places.get)

    def arranged(self, term: _Term, groups: Sequence[Sequence[str]]) -> Value:
        """Give the term with one axis for each group of labels."""
        order = [term.labels.index(label) for group in groups for label in group if label in term.labels]
        shape = tuple(product(term.sizes(group)) for group in groups)
        return self.reshaped(transposed(self.proposal, term.value, order), shape)

    def diagonal(self, term: _Term) -> _Term:
        """Leave one axis of each label. In a square that is laid flat, the diagonal is every (n + 1)th element."""
        proposal = self.proposal
        while label := next((label for label in term.labels if term.labels.count(label) > 1), None):
            pair = [axis for axis, own in enumerate(term.labels) if own == label][:2]
            rest = [axis for axis in range(len(term.labels)) if axis not in pair]
            size, others = term.shape[pair[0]], tuple(term.shape[axis] for axis in rest)
            flat = self.reshaped(transposed(proposal, term.value, rest + pair), (*others, size * size))
            positions = (size_vector(proposal, (each,), self.places.get) for each in (0, size * size, size + 1))
            indices = proposal.emit("Range", *(self.reshaped(each, ()) for each in positions))
            value = self.reshaped(proposal.emit("Gather", flat, indices, axis=len(rest)), (*others, size))
            term = self.term(value, [*(term.labels[axis] for axis in rest), label])
        return term

    def summed(self, term: _Term, needed: set[str]) -> _Term:
        """Sum over the labels that nothing else has."""
        axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
        if not axes:
            return term
        inputs, attributes = self.proposal.lists("ReduceSum", axes=axes)
        value = self.proposal.emit("ReduceSum", term.value, *inputs, **attributes, keepdims=0)
        return self.term(value, [label for label in term.labels if label in needed])

    def stretched(self, term: _Term, other: _Term, labels: Sequence[str]) -> _Term:
        """Give the term the other's sizes for these labels where it has a 1, since MatMul does not broadcast those."""
        pairs = zip(term.labels, term.shape, other.sizes(term.labels))
        target = tuple(size if label in labels and broadcast(own, size) != own else 1 for label, own, size in pairs)
        if set(target) <= {1}:
            return term
        vector = size_vector(self.proposal, target, self.places.get)
        return self.term(self.proposal.emit("Expand", term.value, vector), term.labels)

    def multiplied(self, a: _Term, b: _Term, needed: Sequence[str]) -> _Term:
        """Multiply two terms, and sum over the labels that are not needed afterwards."""
        inner = [label for label in a.labels if label not in needed]
        if not inner:
            each = [[label] for label in needed if label in a.labels or label in b.labels]
            value = self.proposal.emit("Mul", self.arranged(a, each), self.arranged(b, each))
            return self.term(value, [label for (label,) in each])
        a, b = self.stretched(a, b, inner), self.stretched(b, a, inner)
        batch = [[label] for label in a.labels if label in b.labels and label in needed]
        rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
        # Beside one matrix, the other operand may have any number of axes for its rows.
        row_groups = [[label] for label in rows] if rows and not batch else [rows]
        left, right = self.arranged(a, [*batch, *row_groups, inner]), self.arranged(b, [*batch, inner, columns])
        value = self.proposal.emit("MatMul", left, right)
        self.places.note(value)
        shape = (*shape_of(value)[: len(batch)], *a.sizes(rows), *b.sizes(columns))
        return self.term(self.reshaped(value, shape), [*(label for (label,) in batch), *rows, *columns])

    def in_order(self, terms: Sequence[_Term], kept: Sequence[str]) -> Value:
        total, *rest = terms
        while rest:
            other, *rest = rest
            needed = list(dict.fromkeys([*kept, *(label for term in rest for label in term.labels)]))
            total = self.summed(total, {*needed, *other.labels})
            total = self.multiplied(total, self.summed(other, {*needed, *total.labels}), needed)
        total = self.summed(total, set(kept))
        return transposed(self.proposal, total.value, [total.labels.index(label) for label in kept])


def spelled_einsum(node: Node, proposal: Proposal) -> Value:
    values = [matched(value) for value in node.inputs]
    labels, kept = einsum_labels(node.operation.attributes["equation"], [len(known_shape(value)) for value in values])
    return contracted(proposal, values, labels, kept)


def contracted(proposal: Proposal, values: list[Value], labels: Sequence[Sequence[str]], kept: Sequence[str]) -> Value:
    """Multiply the values, whose axes have these labels, and sum over each label that is not kept."""
    dtype, spelling = dtype_of(values[0]), _Spelling(proposal)
    if len(values) > 2 or not set(labels[0]) ^ set(labels[-1]) <= set(kept):
        values = [widened(proposal, value) for value in values]  # a sum lies between two nodes
    terms = [spelling.diagonal(spelling.term(value, own)) for value, own in zip(values, labels)]
    orders = [terms]
    if len(terms) == 2 and not terms[1].value.fact.constant:  # weights go second, as exporters have them
        orders = [terms[::-1]] if terms[0].value.fact.constant else [terms, terms[::-1]]
    results = [spelling.in_order(order, kept) for order in orders]
    return cast(proposal, min(results, key=lambda value: _ticks_behind(proposal, value)), dtype)


def _ticks_behind(proposal: Proposal, value: Value) -> int:
    """Estimate the new nodes that a value needs."""
    needed, ticks = {value}, 0
    for node in reversed(proposal.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, node.inputs))
            ticks += cost_of(node).total
    return ticks
