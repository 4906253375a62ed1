"""One seed, one model: an op and a context are drawn, and the op is put into that context a few times."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fuzzing.builder import Builder, Rejected, info_of
from fuzzing.drawn import contexts
from fuzzing.drawn.bodies import in_body
from fuzzing.drawn.schemas import documented_shapes, dtypes_of, is_layer, opsets, schemas_at, variety
from fuzzing.drawn.values import small_numbers


class Context(NamedTuple):
    """A context with its share of the seeds, and the chances that its op is a layer and that its input is dynamic."""

    build: Callable
    share: int
    layer: float = 0.0
    dynamic: float = 0.4


_CONTEXTS = [
    Context(contexts.applied, 2),
    Context(contexts.partly_read, 7, dynamic=0.3),
    Context(contexts.between_transposes, 2, layer=0.1),
    Context(contexts.between_reshapes, 1, layer=0.2),
    Context(contexts.after_pad, 1, layer=0.8),
    Context(contexts.among_layers, 3, layer=0.7),
    Context(contexts.side_by_side, 4, layer=0.9, dynamic=0.2),
    Context(contexts.on_two_inputs, 1, dynamic=1.0),
    Context(contexts.on_constants, 3),
    Context(contexts.before_step, 2, layer=0.5),
    Context(contexts.before_any_op, 2, layer=0.6),
    Context(contexts.between_quantizers, 2, layer=0.2),
    Context(in_body, 3, dynamic=0.9),
]


def drawn_model(rng):
    """A model, inputs that it accepts, and the names of its drawn op and of the context."""
    context = _weighted(rng, _CONTEXTS, [context.share for context in _CONTEXTS])
    for _ in range(10):
        b = Builder(rng, int(rng.choice(opsets())))
        schema = _some_schema(b, context.layer, evenly=context.build in (contexts.applied, in_body) or b.chance(0.25))
        _fill(b, context, schema)
        if b.nodes:
            return _finished(b), {var.name: var.sample for var, _ in b.inputs}, schema.name, context.build.__name__
    raise Rejected


def _fill(b, context, schema):
    """Put the op into the context a few times. Some are exact copies on another input, as a module called twice is."""
    dtypes, placed = dtypes_of(schema.inputs[0]), 0
    if np.dtype("f4") in dtypes and b.chance(0.8 if is_layer(schema) else 0.35):
        dtypes = [np.dtype("f4")]
    for attempt in range(8):
        if placed >= (2 if context.build in (in_body, contexts.on_two_inputs) else 3) or (attempt == 3 and not placed):
            break
        with suppress(Rejected), b.undone_if_rejected():
            sample = small_numbers(b, _some_shape(b, schema), b.choice(dtypes))
            first = b.input(sample, dynamic=b.choice([0.4, 0.8]) if b.chance(context.dynamic) else 0)
            inputs = [first, b.input(sample, like=first)] if b.chance(context.dynamic**2 / 2) else [first]
            state = b.rng.bit_generator.state
            for x in inputs:
                b.rng.bit_generator.state = state
                context.build(b, schema, x)
            placed += len(inputs)


def _weighted(rng, options, weights):
    return options[rng.choice(len(options), p=np.divide(weights, sum(weights)))]


def _some_schema(b, layer_chance, evenly):
    schemas = schemas_at(b.opset)
    if b.chance(layer_chance):
        layers = [schema for schema in schemas if is_layer(schema)]
        return _weighted(b.rng, layers, [5 if _has_plain_weights(schema) else 1 for schema in layers])
    return b.choice(schemas) if evenly else _weighted(b.rng, schemas, [variety(schema) ** 2 for schema in schemas])


def _has_plain_weights(schema):
    """Tell whether the op reads weights of its input's dtype, as most layers of trained models do."""
    return schema.min_input == 2 and schema.inputs[0].type_str == schema.inputs[1].type_str


def _some_shape(b, schema):
    ranks = [len(shape) for shape in documented_shapes(schema.inputs[0].description)]
    if "kernel_shape" in schema.attributes:
        rank = b.choice([3, 4, 4, 4, 4, 4, 5])
    else:
        rank = b.choice(ranks if ranks and b.chance(0.7) else [0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5])
    return [b.choice([1, 2, 2, 3, 4, 4] if axis < 2 or rank == 5 else [1, 3, 4, 5, 6, 7, 9]) for axis in range(rank)]


def _finished(b):
    """The outputs are the results that nothing reads."""
    read = {name for node in b.nodes for name in b.reads(node)} | b.unread
    computed = [name for node in b.nodes if node.op_type != "Constant" for name in node.output if name not in read]
    inputs = [info_of(var, dims) for var, dims in b.inputs]
    return b.model(b.graph(inputs, [info_of(b.everything[name]) for name in computed]))
