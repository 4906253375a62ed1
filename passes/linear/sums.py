"""A subgraph of layers, scales, shifts and sums from one value to one result becomes one layer.

    h = x @ w + b                                       y = x @ (g * (w + a @ c)) + b
    y = h + (g - 1) * (h - b) + g * (x @ a @ c)    ->

The rule starts at a sum, and takes the sums right under it along. Their operands are the *terms*. Each term is followed
back as far as nothing outside the subgraph reads the values on its way. Terms that meet in one value become layers on
that value, and those are added wherever the sum takes no more time than the two. All other terms stay as they are.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import operand, result
from folding.analysis.cost import layer_ticks
from folding.dtypes import DOUBLE, FLOAT, FLOAT16
from folding.errors import Declined, NotChanged, Reason, matched, require
from folding.graph.ir import Node, Value
from passes.engine.builder import cast
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.linear.decoding import AFFINE, LAYERS, affine_of, data_of, layer_of, pool_of
from passes.linear.layer import Layer, added, composed, diagonal
from passes.linear.placing import PEAK_GROWTH, check_evenness, check_input, check_scale, limits_scales, placed

_SUMS = ("Add", "Sub", "Sum")
_STEPS = (*LAYERS, *AFFINE, "Sum", "AveragePool", "Cast")
_MOST_LAYERS = 8  # that the branches of one value are tried against
_MOST_STEPS = 24  # from a term back to the value where its subgraph starts
_SAMPLED_ROWS = 16  # of a large matrix, to find about how large its weights are
_WIDER = {FLOAT16: (FLOAT, DOUBLE), TensorProto.BFLOAT16: (FLOAT, DOUBLE), FLOAT: (DOUBLE,)}

Place = tuple[Node, int]  # an input of a sum


class _Term(NamedTuple):
    place: Place
    sign: int
    value: Value


class _Branch(NamedTuple):
    terms: list[_Term]  # the first is the one whose place and sign it takes
    layer: Layer
    cost: int  # ticks at each position


def _is_inner_sum(proposal: Proposal, value: Value) -> bool:
    return bool(proposal.sole_source(value, *_SUMS)) and sum(map(len, value.uses.values())) == 1


def _terms(proposal: Proposal, root: Node) -> tuple[list[Node], list[_Term]]:
    """List the sums under the root, each before its operands, and their terms."""
    sums, terms = [(root, 1)], []
    for node, outer in sums:
        for position, value in enumerate(map(matched, node.inputs)):
            sign = -outer if node.kind == "Sub" and position else outer
            if _is_inner_sum(proposal, value):
                sums.append((matched(value.producer), sign))
            elif not value.fact.constant:
                terms.append(_Term((node, position), sign, value))
    return [node for node, _ in sums], terms


def _operands(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and not value.fact.constant]


def _holds(value: Value, other: Value) -> bool:
    """Tell whether a value's type has all numbers of the other's."""
    return value.fact.dtype in (other.fact.dtype, *_WIDER.get(other.fact.dtype, ()))


def _paths(proposal: Proposal, sums: list[Node]) -> dict[Value, list[Value]]:
    """Give, for each value in the subgraph, the values that all its linear steps go back through, from itself on."""
    subgraph, reads = [(node, 0) for node in sums], Counter[Value]()
    inside = set(sums)
    for node, steps in subgraph:
        for value in dict.fromkeys(_operands(node)):
            reads[value] += 1
            step = proposal.source(value, *_STEPS)
            if step is None or step in inside or steps == _MOST_STEPS:
                continue
            is_shareable = step.kind == "Cast" and _holds(value, operand(step))  # as by the adapters of several layers
            is_own = reads[value] == len(value.uses) and not value.pinned
            if (is_own or is_shareable) and (step.kind in _SUMS or data_of(step)):
                inside.add(step)
                subgraph += [(step, steps + 1)] if is_own else []
    paths: dict[Value, list[Value]] = {}
    inside.difference_update(sums)

    def path_of(value: Value) -> list[Value]:
        if value not in paths:
            first, *others = list(map(path_of, _operands(value.producer))) if value.producer in inside else [[]]
            paths[value] = [value, *(each for each in first if all(each in other for other in others))]
        return paths[value]

    return {value: path_of(value) for node in sums for value in _operands(node)}


def _ticks(layer: Layer) -> int:
    return layer_ticks(layer.weights.shape, layer.groups)[1] if layer.node else layer.outputs


class _Subgraph:
    """The values of a subgraph as layers on the value that it starts from."""

    def __init__(self, proposal: Proposal, data: Value, terms: list[_Term]) -> None:
        self.proposal, self.data = proposal, data
        self.steps: dict[Value, list[Node]] = {data: []}  # all nodes between the data and a value
        firsts = (node for term in terms for node in self._steps(term.value) if node.kind in LAYERS)
        self.like = layer_of(matched(next(firsts, None)))
        self.layers = {data: diagonal(1, None, self.like.inputs, self.like)}
        self.costs: dict[Node, int] = {}

    def _steps(self, value: Value) -> list[Node]:
        if value not in self.steps:
            node = matched(value.producer)
            self.steps[value] = [*dict.fromkeys(each for x in _operands(node) for each in self._steps(x)), node]
        return self.steps[value]

    def branch(self, term: _Term) -> _Branch:
        nodes = self._steps(term.value)
        # An adapter is small beside its base, whatever its scales. What is read twice is judged as a whole.
        is_judged = sum(node.kind in LAYERS for node in nodes) < 2 and not self.rereads([term])
        for node in nodes:
            if result(node) not in self.layers:
                self.layers[result(node)] = self._layer(node, is_judged)
        return _Branch([term], self.layers[term.value], sum(self.costs.get(node, 0) for node in nodes))

    def rereads(self, terms: list[_Term]) -> bool:
        """Tell whether the subgraph reads a result of its own twice on the way to these terms."""
        nodes = (node for term in terms for node in self._steps(term.value) if node.kind != "Cast")
        return any(len(result(node).uses) > 1 for node in nodes)

    def _layer(self, node: Node, is_judged: bool) -> Layer:
        layer, *others = (self.layers[value] for value in _operands(node))
        if node.kind == "Cast":
            require(_holds(result(node), self.data), Reason.DTYPE_MISMATCH, "it rounds more than its input is rounded")
            return layer
        if others or node.kind == "Sum":
            require(len(others) == len(node.inputs) - 1, Reason.BAD_ARITY, "it adds a constant too")
            for other in others:
                layer = added(layer, _signed(other, -1 if node.kind == "Sub" else 1))
            return layer
        if node.kind in AFFINE:
            step = affine_of(node, self.like, layer.outputs, self.like.axis)
        else:
            step = pool_of(node, layer.outputs) if node.kind == "AveragePool" else layer_of(node)
        follows_pool = not (layer.node or layer.is_pointwise)
        require(not (follows_pool and step.is_padded), Reason.BAD_ATTRIBUTE, "the pool may leave a rest of the axis")
        if step.node and not layer.node:
            check_input(self.proposal, layer, self.data.fact.dtype)
        elif layer.node and not step.node and is_judged:
            check_scale(self.proposal, step)
        self.costs[node] = _ticks(step)
        return composed(layer, step)


def _signed(layer: Layer, sign: int) -> Layer:
    return composed(layer, diagonal(sign, None, layer.outputs, layer))


def _joined(proposal: Proposal, host: _Branch, other: _Branch) -> _Branch | None:
    layer = added(host.layer, _signed(other.layer, host.terms[0].sign * other.terms[0].sign))
    cost = _ticks(layer)
    if cost > host.cost + other.cost:
        return None
    if other.layer.is_diagonal and limits_scales(proposal, layer):
        weights = host.layer.weights
        step = max(weights.shape[0] // _SAMPLED_ROWS, 1) if weights.is_large else 1  # too low a peak only refuses more
        peak = np.abs(weights.values(slice(0, None, step))).max()
        if peak + np.abs(other.layer.scale()).max() > PEAK_GROWTH * peak:
            raise Declined(Reason.UNEVEN_SCALE, "beside the identity, int8 weights would lose their digits")
    return _Branch(host.terms + other.terms, layer, cost)


@contextmanager
def _passed_over(refusals: list[NotChanged]) -> Iterator[None]:
    """Swallow a refusal, so that one branch that cannot join does not keep the others apart."""
    try:
        yield
    except NotChanged as refusal:
        refusals.append(refusal)


def _merged(proposal: Proposal, data: Value, terms: list[_Term], refusals: list[NotChanged]) -> list[_Branch]:
    """Join each branch to the first larger one with which it takes no more time than the two apart."""
    branches, hosts = [], list[_Branch]()
    try:
        subgraph = _Subgraph(proposal, data, terms)
    except NotChanged:
        return []
    for term in terms:
        with _passed_over(refusals):
            branches.append(subgraph.branch(term))
    for branch in sorted(branches, key=lambda branch: (not branch.layer.node, -branch.cost)):
        for i, host in enumerate(hosts[:_MOST_LAYERS]):
            with _passed_over(refusals):
                if joined := _joined(proposal, host, branch):
                    hosts[i] = joined
                    break
                refusals.append(NotChanged(Reason.SLOWER, "one layer would take longer than they do"))
        else:
            if branch.layer.node:
                hosts.append(branch)
    merged = [host for host in hosts if len(host.terms) > 1]
    judged = [host.layer for host in merged if subgraph.rereads(host.terms)]
    proposal.conditions.append(lambda _: check_evenness(proposal, judged))
    return merged


def _may_join(node: Node) -> bool:
    """Pass over the most common sum, which adds a bias to anything but another sum."""
    values = _operands(node)
    return len(values) > 1 or any(value.producer and value.producer.kind in _SUMS for value in values)


@rule("weights", *_SUMS, after=_STEPS, when=_may_join, exact=False)
def layers_side_by_side(node: Node, proposal: Proposal) -> Value | None:
    """x @ w + (x @ a) @ b -> x @ (w + a @ b), also for any subgraph of Gemms, Convs, scales, shifts and sums"""
    if proposal.sole_reader(result(node), *_SUMS) and _is_inner_sum(proposal, result(node)):
        return None
    sums, terms = _terms(proposal, node)
    if len(terms) < 2:  # or each shift in a long chain would walk all of it
        return None
    paths, meeting = _paths(proposal, sums), defaultdict(list)
    for term in terms:
        for value in paths[term.value]:
            meeting[value].append(term)
    new: dict[Place, Value | None] = {}
    refusals: list[NotChanged] = []
    for data, through in sorted(meeting.items(), key=lambda item: -len(item[1])):  # among equals, the nearest first
        own = [term for term in through if term.place not in new]
        for branch in _merged(proposal, data, own, refusals) if len(own) > 1 else []:
            new |= dict.fromkeys(term.place for term in branch.terms)
            new[branch.terms[0].place] = _placed_as(proposal, branch.layer, data, result(node))
    if refusals and not new:
        first = next((each for each in refusals if isinstance(each, Declined)), refusals[0])
        raise Declined(first.reason, f"its linear branches are not merged: {first.detail}")
    proposal.if_slower = "its linear branches are not merged: one layer would take longer than they do"
    return _rebuilt(proposal, sums, new)


def _placed_as(proposal: Proposal, layer: Layer, data: Value, total: Value) -> Value:
    """Emit a layer in the type of its node. That is refused if it could overflow where a wider sum does not."""
    dtype, back = result(matched(layer.node)).fact.dtype, proposal.sole_reader(total, "Cast")
    if total.fact.dtype != dtype and not (back and result(back).fact.dtype == dtype):
        raise Declined(
            Reason.PRECISION, "its linear branches are not merged: it has another type than their largest layer"
        )
    return cast(proposal, placed(proposal, layer, cast(proposal, data, dtype)), total.fact.dtype)


def _rebuilt(proposal: Proposal, sums: list[Node], new: dict[Place, Value | None]) -> Value | None:
    """Emit the sums in their old order, with other terms in some places and none in others."""
    value = None
    for node in reversed(sums):
        if any((node, position) in new for position in range(len(node.inputs))):
            inputs = [new.get((node, position), old) for position, old in enumerate(node.inputs)]
            left = list(filter(None, inputs))
            value = proposal.copy(node, *left) if len(left) > 1 else next(iter(left), None)
            if value and node.kind == "Sub" and not inputs[0]:
                value = proposal.emit("Neg", value)
            new |= {(reader, positions[0]): value for reader, positions in result(node).uses.items()}
    return value
