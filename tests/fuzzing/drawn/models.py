"""One seed, one model: an op and a context are drawn, and the op is put into that context a few times."""

from contextlib import suppress

import numpy as np

from fuzzing.builder import Builder, Rejected, info_of
from fuzzing.drawn import contexts
from fuzzing.drawn.bodies import in_body
from fuzzing.drawn.schemas import documented_shapes, dtypes_of, is_layer, opsets, schemas_at, variety
from fuzzing.drawn.values import small_numbers, some_dtype

# Each context has a share of the seeds, and a chance that its op is a layer, whose weights can take in its neighbours.
_CONTEXTS = [
    (contexts.applied, 2, 0.0),
    (contexts.partly_read, 6, 0.1),
    (contexts.between_transposes, 2, 0.1),
    (contexts.between_reshapes, 1, 0.2),
    (contexts.after_pad, 1, 0.8),
    (contexts.among_layers, 3, 0.7),
    (contexts.side_by_side, 4, 0.8),
    (contexts.on_two_inputs, 1, 0.0),
    (contexts.on_constants, 3, 0.0),
    (contexts.before_step, 2, 0.5),
    (in_body, 3, 0.0),
]


def drawn_model(rng):
    """A model, inputs that it accepts, and the names of its drawn op and of the context."""
    context, _, layer_chance = _weighted(rng, _CONTEXTS, [share for _, share, _ in _CONTEXTS])
    for _ in range(10):
        b = Builder(rng, int(rng.choice(opsets())))
        schema = _some_schema(b, layer_chance, evenly=context in (contexts.applied, in_body) or b.chance(0.3))
        wanted, placed = 2 if context in (in_body, contexts.on_two_inputs) else 3, 0
        for attempt in range(8):
            if placed == wanted or (attempt == 4 and not placed):
                break
            with suppress(Rejected), b.undone_if_rejected():
                context(b, schema, _some_input(b, schema))
                placed += 1
        if placed:
            return _finished(b), {var.name: var.sample for var, _ in b.inputs}, schema.name, context.__name__
    raise Rejected


def _weighted(rng, options, weights):
    return options[rng.choice(len(options), p=np.divide(weights, sum(weights)))]


def _some_schema(b, layer_chance, evenly):
    schemas = schemas_at(b.opset)
    if b.chance(layer_chance):
        # A layer that takes its input's dtype for its weights is the kind that trained models are made of.
        layers = [schema for schema in schemas if is_layer(schema)]
        return _weighted(b.rng, layers, [5 if _has_plain_weights(schema) else 1 for schema in layers])
    return b.choice(schemas) if evenly else _weighted(b.rng, schemas, [variety(schema) ** 1.5 for schema in schemas])


def _has_plain_weights(schema):
    return schema.min_input == 2 and schema.inputs[0].type_str == schema.inputs[1].type_str


def _some_input(b, schema):
    ranks = [len(shape) for shape in documented_shapes(schema.inputs[0].description)]
    if "kernel_shape" in schema.attributes:
        rank = b.choice([3, 4, 4, 4, 4, 4, 5])
    else:
        rank = b.choice(ranks if ranks and b.chance(0.7) else [0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5])
    shape = [b.choice([1, 2, 2, 3, 4, 4] if axis < 2 or rank == 5 else [1, 3, 4, 5, 6, 7]) for axis in range(rank)]
    dtype = some_dtype(b, dtypes_of(schema.inputs[0]))
    if is_layer(schema) and dtype.kind == "f" and b.chance():
        dtype = np.float32
    return b.input(small_numbers(b, shape, dtype))


def _finished(b):
    """The outputs are the results that nothing reads."""
    read = {name for node in b.nodes for name in b.reads(node)} | b.unread
    computed = [name for node in b.nodes if node.op_type != "Constant" for name in node.output if name not in read]
    inputs = [info_of(var, dims) for var, dims in b.inputs]
    return b.model(b.graph(inputs, [info_of(b.everything[name]) for name in computed]))
