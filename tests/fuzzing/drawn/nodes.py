"""Draws a node of a given op. Optional arguments that onnxruntime refuses together are tried one at a time."""

from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto, helper
from onnx.defs import OpSchema

import oracle
from fuzzing.builder import Rejected, Var, info_of, is_tame
from fuzzing.drawn.schemas import OPTIONAL, VARIADIC
from fuzzing.drawn.values import Guesser, small_numbers

# The shapes of inputs and the lengths of lists depend on these, so they are guessed first.
_LEADING = ("auto_pad", "axes", "axis", "group", "hidden_size", "strides", "dilations")


class Node(NamedTuple):
    """A node that is not in a graph yet. Its arguments are its attributes, and its inputs after the first."""

    schema: OpSchema
    arguments: dict
    outputs: int
    result: np.ndarray | None = None

    def attributes(self):
        return {name: value for name, value in self.arguments.items() if name in self.schema.attributes}

    def other_inputs(self):
        """The arrays of the inputs after the first, with None for one that is left out."""
        arrays = []
        for index, parameter in enumerate(self.schema.inputs):
            if parameter.option == VARIADIC:
                arrays.extend(self.arguments[parameter.name])
            elif index:
                arrays.append(self.arguments.get(parameter.name))
        while arrays and arrays[-1] is None:
            arrays.pop()
        return arrays


def draw(b, schema, x):
    """A node of this op that runs on the value `x`."""
    optional = [name for name, attribute in sorted(schema.attributes.items()) if not attribute.required]
    optional += [parameter.name for parameter in schema.inputs[1:] if parameter.option == OPTIONAL]
    required = [name for name in _argument_names(schema) if name not in optional]
    share = b.choice([0.2, 0.5, 0.8])
    wanted = [name for name in optional if b.chance(max(share, 0.7) if _is_mode(schema, name) else share)]
    for attempt in range(7 if _argument_names(schema) else 1):
        names = wanted if attempt == 0 else [name for name in optional if attempt > 1 and b.chance(0.3)]
        if node := _guessed(b, Node(schema, {}, 1), x, required + names):
            break
    else:
        raise Rejected
    missing = [name for name in wanted if name not in node.arguments]
    if len(missing) > 1 and (complete := _guessed(b, node, x, missing)):
        return complete
    for name in missing:
        node = _guessed(b, node, x, [name]) or node
    return node


def _is_mode(schema, name):
    """A string mostly selects another kernel, so it is given more often than other attributes."""
    return name in schema.attributes and schema.attributes[name].type.name == "STRING"


def redrawn(b, node, x):
    """Another node whose result has the same shape. It has other weights, and often other attributes too."""
    for _ in range(b.choice([0, 5, 5, 5])):
        other = _guessed(b, node, x, [name for name in node.arguments if b.chance(0.15 if name in _LEADING else 0.9)])
        if other and other.result.shape == node.result.shape:
            return other
    weights = {
        name: small_numbers(b, value.shape, value.dtype)
        for name, value in node.arguments.items()
        if isinstance(value, np.ndarray) and value.dtype == x.sample.dtype and value.ndim > 1
    }
    return node._replace(arguments=node.arguments | weights)


def place(b, node, x, constant=False):
    """Add the node to the graph, and give its first result. Now and then another input is fed at run time."""
    inputs = []
    for array in node.other_inputs():
        if array is None:
            inputs.append(None)
        elif not constant and not b.depth and b.chance(0.12):
            inputs.append(b.input(array))
        else:
            inputs.append(b.constant(array))
    results = b.add(node.schema.name, x, *inputs, outputs=node.outputs, **node.attributes())
    return results if node.outputs == 1 else results[0]


@cache
def _argument_names(schema):
    inputs = [p.name for index, p in enumerate(schema.inputs) if index or p.option == VARIADIC]
    return sorted([*inputs, *sorted(schema.attributes)], key=lambda name: name not in _LEADING)


def _guessed(b, node, x, names):
    """The node with new guesses for the named arguments, or None if onnxruntime does not accept it."""
    schema = node.schema
    arguments = {name: value for name, value in node.arguments.items() if name not in names}
    guesser, inputs = Guesser(b, schema, x.sample, arguments), {p.name: p for p in schema.inputs}
    try:
        for name in _argument_names(schema):
            if name in names:
                arguments[name] = guesser.attribute(name) if name in schema.attributes else guesser.input(inputs[name])
                if isinstance(arguments[name], list) and not arguments[name] and name in schema.attributes:
                    return None
        outputs = b.choice([schema.min_output, b.between(schema.min_output, min(schema.max_output, 3))])
        guess = Node(schema, arguments, max(outputs, 1))
        results = _run(b, guess, x)
    except (Rejected, *oracle.RUNTIME_ERRORS) as error:
        if "Could not find an implementation" in str(error) and node.result is None and b.chance():
            raise Rejected from None  # no other guess helps if the op has no kernel for this dtype
        return None
    if all(isinstance(result, np.ndarray) and is_tame(result) for result in results):
        return guess._replace(result=results[0])
    return None


def _run(b, node, x):
    inputs = [None if a is None else Var(f"in{i}", a) for i, a in enumerate([x.sample, *node.other_inputs()])]
    outputs = [f"out{i}" for i in range(node.outputs)]
    proto = helper.make_node(node.schema.name, [v.name if v else "" for v in inputs], outputs, **node.attributes())
    infos = [info_of(var) for var in inputs if var]
    graph = helper.make_graph([proto], "probe", infos, [ValueInfoProto(name=name) for name in outputs])
    return oracle.run(b.model(graph), {var.name: var.sample for var in inputs if var})
