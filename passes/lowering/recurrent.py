"""LSTM, GRU and RNN of a known length, unrolled over their time steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from folding import limits
from folding.analysis.arguments import optional
from folding.analysis.ranges import is_all
from folding.errors import Reason, require, required
from folding.graph.ir import Node, Value
from folding.ops.traits import RECURRENT
from passes.engine.builder import widened
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering
from passes.lowering.terms import Term

_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Cell(NamedTuple):
    """What one direction applies in each step."""

    weights: Term  # for the state, with the gates as columns
    bias: Term  # for the state
    peepholes: Term | None
    activations: list[Callable[[Term], Term]]
    size: int

    def gates(self, x: Term, *numbers: int) -> list[Term]:
        return [x.cut(len(x.shape) - 1, number * self.size, (number + 1) * self.size) for number in numbers]


@lowering(*sorted(RECURRENT), exact=False)
def recurrence_as_steps(node: Node, proposal: Proposal) -> list[Value]:
    """LSTM(x, w, r) of a fixed length -> MatMul(x, w) for all steps, then a MatMul and the gates for each"""
    attributes = node.operation.attributes
    given = [Term(proposal, widened(proposal, value)) if (value := optional(node, i)) else None for i in range(8)]
    (x, w, r), (biases, lengths, hidden, cell, peepholes) = map(required, given[:3]), given[3:]
    steps, size, backward = x.fixed(0), r.fixed(2), _BACKWARD.get(attributes["direction"], ())
    require(backward and 0 < steps <= limits.LOOP_STEPS, Reason.TOO_MUCH_WORK, "it has {:,} steps", steps)
    require(not lengths or is_all(lengths.value, steps), Reason.RUNTIME_INPUT, "its sequences may differ in length")
    unusual = node.operation.settings & {"activation_alpha", "activation_beta", "clip", "input_forget", "layout"}
    usual = _USUAL[node.kind]
    names = attributes.get("activations", usual * 2)
    is_known = not unusual and set(names) <= {"Relu", "Sigmoid", "Tanh"} and len(names) >= len(usual) * len(backward)
    require(is_known, Reason.BAD_ATTRIBUTE, "onnxfold does not model its {}", min(unusual, default="activations"))
    results = []
    for way, is_backward in enumerate(backward):
        rows = w.fixed(1)
        both = biases.at(way) if biases else x.constant(np.zeros(2 * rows))
        activations = [_activation(name) for name in names[way * len(usual) :][: len(usual)]]
        own = _Cell(r.at(way).transposed(1, 0), both.cut(0, rows), peepholes and peepholes.at(way), activations, size)
        fed = x @ w.at(way).transposed(1, 0) + both.cut(0, 0, rows)
        h, c = (state.at(way) if state else x.constant(np.zeros((1, size))) for state in (hidden, cell))
        outputs = {}
        for step in reversed(range(steps)) if is_backward else range(steps):
            h, c = _step(node, own, fed.at(step), h, c)
            outputs[step] = h.unsqueezed(0, 1)
        first, *rest = (outputs[step] for step in range(steps))
        results.append((first.joined(*rest, axis=0), h.unsqueezed(0), c.unsqueezed(0)))
    joined = (first.joined(*rest, axis=axis) for axis, (first, *rest) in zip((1, 0, 0), zip(*results)))
    return [term.to(required(node.inputs[0]).fact.dtype).value for term in joined]


def _activation(name: str) -> Callable[[Term], Term]:
    return lambda x: x.apply(name)


def _step(node: Node, cell: _Cell, fed: Term, h: Term, c: Term) -> tuple[Term, Term]:
    carried = h @ cell.weights + cell.bias
    if node.kind == "RNN":
        return cell.activations[0](fed + carried), c
    if node.kind == "GRU":
        gate, squash = cell.activations
        (update, reset), (new,) = map(gate, cell.gates(fed + carried, 0, 1)), cell.gates(fed, 2)
        if node.operation.attributes["linear_before_reset"]:
            new += reset * cell.gates(carried, 2)[0]
        else:
            new += (reset * h) @ cell.gates(cell.weights, 2)[0] + cell.gates(cell.bias, 2)[0]
        return (1 - update) * squash(new) + update * h, c
    gate, squash, emit = cell.activations
    enter, leave, forget, new = cell.gates(fed + carried, 0, 1, 2, 3)
    peeps = cell.gates(cell.peepholes, 0, 1, 2) if cell.peepholes else []
    if peeps:
        enter, forget = enter + peeps[0] * c, forget + peeps[2] * c
    c = gate(forget) * c + gate(enter) * squash(new)
    return gate(leave + peeps[1] * c if peeps else leave) * emit(c), c
