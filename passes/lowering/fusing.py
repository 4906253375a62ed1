"""The reverse of a lowering: a formula becomes one standard op, if one of its parts is avoided. To avoid Erf:

    e = Erf(Div(x, 1.414))
    y = Mul(Mul(x, 0.5), Add(e, 1))      ->      y = Gelu(x)

Each value above the avoided node is tried as x. What follows it is put into the normal form of
`folding/analysis/polynomials.py`, and compared with the definitions here.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from folding.analysis.arguments import result, shape_of
from folding.analysis.modelled import is_open
from folding.analysis.polynomials import OPS, Formula, Variables, formula_of
from folding.dtypes import FLOAT, FLOAT16
from folding.errors import NotChanged
from folding.graph.editing import freed_by
from folding.graph.ir import Node, Value
from folding.ops.schemas import has_op
from folding.shapes.facts import static_shape
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.lowering.terms import Term

_TOLERANCES = {FLOAT: 2e-6, FLOAT16: 2e-3}  # for the numbers in a formula
_MOST_NODES = 24  # that are looked at above the avoided node, and below each x


class _Definition(NamedTuple):
    formula: Formula
    op_type: str
    attributes: dict[str, Any]
    parameters: tuple[Value | None, ...] = ()  # the scale and the bias of a normalization


@rule("avoid", *sorted(OPS), exact=False, policy=Policy.ANY_PRICE)
def as_standard_op(node: Node, proposal: Proposal) -> bool:
    """The formula of Gelu, HardSwish, Mish, LayerNormalization or RMSNormalization -> that op"""
    if result(node).fact.dtype not in _TOLERANCES:
        return False
    for x in _values_above(node):
        variables = Variables(_TOLERANCES[result(node).fact.dtype])
        formulas = _formulas_below(x, variables)
        definitions = [each for each in _definitions(x, formulas[x]) if _is_available(each.op_type, proposal)]
        found = [
            (factor == 1, end.depth, end, definition, factor)
            for (end, formula), definition in product(formulas.items(), definitions)
            if (factor := formula.multiple_of(definition.formula)) and end.fact.shape == x.fact.shape is not None
        ]
        for *_, end, definition, factor in sorted(found, key=lambda each: each[:2], reverse=True):
            if node in freed_by([end], [x]):
                y = _applied(Term(proposal, x), definition)
                proposal.replace(end, (y if factor == 1 else y * factor).value)
                return True
    return False


def _is_available(op_type: str, proposal: Proposal) -> bool:
    return has_op(op_type, proposal.opset) and op_type not in proposal.run.options.avoid_ops


def _values_above(node: Node) -> list[Value]:
    nodes, values = [node], dict[Value, None]()
    for each in nodes:
        for value in each.inputs:
            if value and not value.fact.constant and value not in values and len(values) < _MOST_NODES:
                values[value] = None
                nodes += [value.producer] if value.producer and value.producer.kind in OPS else []
    return [value for value in values if len(value.uses) > 1 and value.fact.dtype == result(node).fact.dtype]


def _formulas_below(x: Value, variables: Variables) -> dict[Value, Formula]:
    known, values = {x: variables.get(x)}, [x]
    for value in values:
        for reader in list(value.uses)[:_MOST_NODES] if len(values) < _MOST_NODES else ():
            if reader.kind in OPS and reader.graph is x.graph and is_open(reader) and result(reader) not in known:
                with suppress(NotChanged):
                    known[result(reader)] = formula_of(reader, known, variables)
                    values.append(result(reader))
    return known


def _definitions(value: Value, x: Formula) -> Iterator[_Definition]:
    """Yield the standard ops on x. The normalizations take their axes and parameters from what has been seen."""
    seen = list(x.variables.listed)
    inner = (x**3 * 0.044715 + x) * sqrt(2 / pi)
    yield _Definition(x * 0.5 * ((x * sqrt(0.5)).through("Erf") + 1), "Gelu", {})
    yield _Definition(x * 0.5 * (inner.through("Tanh") + 1), "Gelu", {"approximate": "tanh"})
    yield _Definition(x * (x * (1 / 6) + 0.5).clipped(0, 1), "HardSwish", {})
    yield _Definition(x * (x.through("Exp") + 1).through("Log").through("Tanh"), "Mish", {})
    means = {name: None for name, _ in seen if isinstance(name, tuple) and name[1:] == tuple(range(1 - len(name), 0))}
    epsilons = [argument.constant for name, argument in seen if name == "Sqrt" and argument and argument.constant > 0]
    for mean, epsilon in product(means, epsilons):
        sizes = static_shape(shape_of(value)[mean[1] :]) if mean[1:] else None
        tensors = (name for name, _ in seen if isinstance(name, Value) and name is not value)
        fitting = [None, *(each for each in tensors if sizes and _without_ones(each) == sizes)]
        centred, attributes = x - x.through(mean), {"axis": 1 - len(mean), "epsilon": epsilon}
        variances = (centred**2).through(mean), (x**2).through(mean) - x.through(mean) ** 2
        for scale, bias in product(fitting, fitting) if sizes else ():
            gain, shift = x.variables.get(scale) if scale else 1, x.variables.get(bias) if bias else 0
            for variance in variances:
                formula = centred * (variance + epsilon) ** -0.5 * gain + shift
                yield _Definition(formula, "LayerNormalization", attributes, (scale, bias))
            if bias is None:
                formula = x * ((x**2).through(mean) + epsilon) ** -0.5 * gain
                yield _Definition(formula, "RMSNormalization", attributes, (scale,))


def _without_ones(value: Value) -> tuple[object, ...]:
    shape = shape_of(value)
    return shape[next(axis for axis, size in enumerate(shape) if size != 1) :]


def _applied(x: Term, definition: _Definition) -> Term:
    parameters = []
    if definition.parameters:
        sizes = [x.fixed(axis) for axis in range(definition.attributes["axis"], 0)]
        scale, *bias = (x.like(value).reshaped(sizes) if value else None for value in definition.parameters)
        parameters = [scale or x.constant(np.ones(sizes)), *filter(None, bias)]
    return x.apply(definition.op_type, *parameters, **definition.attributes)
