"""Linear layers that read one value and are added become one: adapters, and the branches of a block like RepVGG's."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import operand, result
from folding.analysis.cost import layer_ticks
from folding.dtypes import DOUBLE, FLOAT, FLOAT16
from folding.errors import Declined, NotChanged, Reason, require, required
from folding.graph.ir import Node, Value
from passes.engine.builder import cast
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.linear.decoding import AFFINE, LAYERS, affine_of, data_of, layer_of, pool_of
from passes.linear.layer import Layer, added, composed, diagonal
from passes.linear.placing import PEAK_GROWTH, check_input, check_scale, limits_scales, placed

_SUMS = ("Add", "Sub", "Sum")
_STEPS = (*LAYERS, *AFFINE, "AveragePool", "Cast")
_MOST_LAYERS = 8  # that the branches of one value are tried against
_SAMPLED_ROWS = 16  # of a large matrix, to find about how large its weights are
_WIDER = {FLOAT16: (FLOAT, DOUBLE), TensorProto.BFLOAT16: (FLOAT, DOUBLE), FLOAT: (DOUBLE,)}

Place = tuple[Node, int]  # an input of a sum


class _Term(NamedTuple):
    place: Place
    sign: int
    nodes: list[Node]  # from the value that it shares with others, on to the sum


class _Branch(NamedTuple):
    terms: list[_Term]  # the first is the one whose place and sign it takes
    layer: Layer
    cost: int  # ticks at each position


def _is_inner_sum(proposal: Proposal, value: Value) -> bool:
    return bool(proposal.sole_source(value, *_SUMS)) and sum(map(len, value.uses.values())) == 1


def _terms(proposal: Proposal, root: Node) -> tuple[list[Node], dict[Value, list[_Term]]]:
    """List the sums under the root, each before its operands, and group their terms by the value that they read."""
    sums, leaves, terms = [(root, 1)], [], defaultdict(list)
    for node, outer in sums:
        for position, value in enumerate(map(required, node.inputs)):
            sign = -outer if node.kind == "Sub" and position else outer
            if _is_inner_sum(proposal, value):
                sums.append((required(value.producer), sign))
            elif not value.fact.constant:
                leaves.append((value, (node, position), sign))
    if len(leaves) > 1:  # or each shift in a long chain would walk all of it
        for value, place, sign in leaves:
            nodes = []
            while (step := proposal.sole_source(value, *_STEPS)) and (data := data_of(step)):
                nodes.append(step)
                value = data
            if (shared := proposal.source(value, "Cast")) and _holds(value, operand(shared)):
                nodes.append(shared)  # which the adapters of several layers may share
                value = operand(shared)
            terms[value].append(_Term(place, sign, nodes[::-1]))
    return [node for node, _ in sums], terms


def _holds(value: Value, other: Value) -> bool:
    """Tell whether a value's type has all numbers of the other's."""
    return value.fact.dtype in (other.fact.dtype, *_WIDER.get(other.fact.dtype, ()))


def _ticks(layer: Layer) -> int:
    return layer_ticks(layer.weights.shape, layer.groups)[1] if layer.node else layer.outputs


def _branch(proposal: Proposal, term: _Term, like: Layer, data: Value) -> _Branch:
    layer, cost = diagonal(1, None, like.inputs, like), 0
    is_adapter = sum(node.kind in LAYERS for node in term.nodes) > 1  # small beside its base, whatever its scales
    for node in term.nodes:
        if node.kind == "Cast":
            require(_holds(result(node), data), Reason.DTYPE_MISMATCH, "it rounds more than its input is rounded")
            continue
        if node.kind in AFFINE:
            step = affine_of(node, like, layer.outputs, like.axis)
        else:
            step = layer_of(node) if node.kind in LAYERS else pool_of(node, layer.outputs)
        follows_pool = not (layer.node or layer.is_pointwise)
        require(not (follows_pool and step.is_padded), Reason.BAD_ATTRIBUTE, "the pool may leave a rest of the axis")
        if step.node and not layer.node:
            check_input(proposal, layer, data.fact.dtype)
        elif layer.node and not step.node and not is_adapter:
            check_scale(proposal, step)
        layer, cost = composed(layer, step), cost + _ticks(step)
    return _Branch([term], layer, cost)


def _joined(proposal: Proposal, host: _Branch, other: _Branch) -> _Branch | None:
    sign = diagonal(host.terms[0].sign * other.terms[0].sign, None, other.layer.outputs, other.layer)
    layer = added(host.layer, composed(other.layer, sign))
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
def _passed_over(refusals: list[Declined]) -> Iterator[None]:
    """Swallow a refusal, so that one branch that cannot join does not keep the others apart."""
    with suppress(NotChanged):
        try:
            yield
        except Declined as refusal:
            refusals.append(refusal)


def _merged(proposal: Proposal, data: Value, terms: list[_Term], refusals: list[Declined]) -> list[_Branch]:
    """Join each branch to the first larger one with which it takes no more time than the two apart."""
    branches, hosts = [], list[_Branch]()
    firsts = (next((node for node in term.nodes if node.kind in LAYERS), None) for term in terms)
    with suppress(NotChanged):
        like = layer_of(required(next(filter(None, firsts), None)))
        for term in terms:
            with _passed_over(refusals):
                branches.append(_branch(proposal, term, like, data))
    for branch in sorted(branches, key=lambda branch: (not branch.layer.node, -branch.cost)):
        for i, host in enumerate(hosts[:_MOST_LAYERS]):
            with _passed_over(refusals):
                if joined := _joined(proposal, host, branch):
                    hosts[i] = joined
                    break
        else:
            if branch.layer.node:
                hosts.append(branch)
    return [host for host in hosts if len(host.terms) > 1]


@rule("weights", *_SUMS, exact=False)
def layers_side_by_side(node: Node, proposal: Proposal) -> Value | None:
    """x @ w + (x @ a) @ b -> x @ (w + a @ b), and so for Gemm, for Convs of any sizes, and for x itself"""
    if proposal.sole_reader(result(node), *_SUMS) and _is_inner_sum(proposal, result(node)):
        return None
    sums, terms = _terms(proposal, node)
    new: dict[Place, Value | None] = {}
    refusals: list[Declined] = []
    for data, own in terms.items():
        for branch in _merged(proposal, data, own, refusals) if len(own) > 1 else []:
            new |= dict.fromkeys(term.place for term in branch.terms)
            new[branch.terms[0].place] = _placed_as(proposal, branch.layer, data, result(node))
    if refusals and not new:
        raise refusals[0]
    return _rebuilt(proposal, sums, new)


def _placed_as(proposal: Proposal, layer: Layer, data: Value, total: Value) -> Value:
    """Emit a layer in the type of its node. That is refused if it could overflow where a wider sum does not."""
    dtype, back = result(required(layer.node)).fact.dtype, proposal.sole_reader(total, "Cast")
    ends_in_it = total.fact.dtype == dtype or (back and result(back).fact.dtype == dtype)
    require(ends_in_it, Reason.PRECISION, "the sum has another type than its largest layer")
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
