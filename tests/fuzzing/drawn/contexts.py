"""The surroundings of a drawn op, one for each kind of pattern that rules look for.

A context takes a `Builder`, the schema of the op and a value for it to read. All arithmetic here is exact, except
where a context is about rounding, so that no op that amplifies a rounding can raise a false alarm.
"""

import numpy as np

from fuzzing.arguments import axis_of, size_of, vector
from fuzzing.builder import MAX, Rejected
from fuzzing.drawn.nodes import draw, place, redrawn
from fuzzing.drawn.schemas import is_layer, schemas_at
from fuzzing.drawn.values import small_numbers
from fuzzing.patterns.quantization import quantized


def applied(b, schema, x):
    return place(b, draw(b, schema, x), x)


def partly_read(b, schema, x):
    """Only a part of the op's result is read. Each axis that the op seems to leave alone is cut in a copy of its own."""
    node = draw(b, schema, x)
    y = place(b, node, x)
    _cut(b, y, axis_of(b, y))
    for axis, (before, after) in enumerate(zip(x.shape, y.shape)):
        if before == after > 1 and b.chance(0.7):
            _cut(b, place(b, node, b.input(x.sample, like=x)), axis)


def _cut(b, y, axis):
    size, route = y.shape[axis], b.between(0, 4)
    start = b.between(0, size - 1)
    if route == 0:
        b.add("Gather", y, b.ints(b.choice([start, [start], -1, [start, 0]])), axis=axis)
    elif route == 1:
        parts = b.listed("Split", y, outputs=2, attributes={"axis": axis}, split=[start, size - start])
        b.unread.add(b.choice(parts).name)
    else:
        end, step = b.choice([start + 1, start + 1, start + 2, MAX]), b.choice([1, 1, 1, 2])
        b.listed("Slice", y, starts=[start], ends=[end], axes=[axis], steps=[step if b.opset >= 10 else 1])


def between_transposes(b, schema, x):
    order = [int(axis) for axis in b.rng.permutation(x.rank)]
    if len(order) < 2:
        raise Rejected
    y = applied(b, schema, b.add("Transpose", x, perm=order))
    if y.rank > 1:
        back = np.argsort(order) if y.rank == x.rank and b.chance(0.8) else b.rng.permutation(y.rank)
        b.add("Transpose", y, perm=[int(axis) for axis in back])


def between_reshapes(b, schema, x):
    """The shapes are constant or computed from the sizes of other values."""
    y = applied(b, schema, b.add("Reshape", x, vector(b, _regrouped(b, x.shape))))
    b.add("Reshape", y, vector(b, x.shape if y.sample.size == x.sample.size else _regrouped(b, y.shape)))


def _regrouped(b, shape):
    cut = b.between(0, len(shape) - 1)
    merged = [*shape[:cut], int(np.prod(shape[cut : cut + 2])), *shape[cut + 2 :]]
    return b.choice([merged, merged, [*shape[:cut], 1, *shape[cut:]], list(shape)])


def after_pad(b, schema, x):
    pads = [b.choice([0, 1, 1, 2]) if axis >= 2 or b.chance(0.2) else 0 for axis in list(range(x.rank)) * 2]
    if not pads:
        raise Rejected
    mode = b.choice(["constant"] * 4 + ["edge", "reflect"])
    applied(b, schema, b.listed("Pad", x, attributes={"mode": mode}, pads=pads))


def among_layers(b, schema, x):
    """Scales, shifts, BatchNormalizations and other layers come before the op, after it, or both."""
    before = b.between(0, 2)
    for _ in range(before):
        x = _neighbour(b, x, ["Mul", "Div", "Add", "Sub", "BatchNormalization", "MatMul", "Conv"])
    y = applied(b, schema, x)
    for _ in range(b.between(0 if before else 1, 2)):
        y = _neighbour(b, y, ["Mul", "Div", "Add", "Sub", "BatchNormalization", "MatMul", "Conv", "any layer"])


def _neighbour(b, x, ops):
    dtype = x.sample.dtype
    op = b.choice(ops if dtype.kind == "f" and x.rank > 2 else ["Mul", "Add", "Sub", *["MatMul"] * bool(x.rank)])

    def weights(*shape):
        return b.constant(small_numbers(b, shape, dtype))

    if op == "any layer":
        return applied(b, b.choice(filter(is_layer, schemas_at(b.opset))), x)
    if op == "MatMul":
        return b.add(op, x, weights(x.shape[-1], b.between(1, 4)))
    if op == "Conv":
        return b.add(op, x, weights(b.between(1, 4), x.shape[1], *[1] * (x.rank - 2)))
    if op == "BatchNormalization":
        variance = b.constant(b.rng.choice([0.75, 3.75], x.shape[1]), dtype)
        return b.add(op, x, *(weights(x.shape[1]) for _ in range(3)), variance, epsilon=0.25)
    shape = _scale_shape(b, x)
    if op == "Div":
        return b.add(op, x, b.constant(b.rng.choice([0.5, 2, -2, 4], shape), dtype))
    return b.add(op, *(x, weights(*shape))[:: b.choice([1, 1, -1])])


def _scale_shape(b, x):
    return b.choice([(), (), x.shape[-1:], (*x.shape[1:2], *[1] * (x.rank - 2))])


def side_by_side(b, schema, x):
    """Two nodes of the op read one value, and their results are summed, at times with that value too."""
    node = draw(b, schema, x)
    for _ in range(b.choice([0, 2])):
        if node.result.shape[2:] != x.shape[2:]:  # the branches of real models mostly keep the size
            node = draw(b, schema, x)
    terms = [place(b, node, x), place(b, redrawn(b, node, x), x)]
    if node.result.shape == x.shape and node.result.dtype == x.sample.dtype and b.chance(0.3):
        terms[b.between(1, 2) :] = [x]
    total = terms[0]
    for term in terms[1:]:
        total = b.add(b.choice(["Add", "Add", "Add", "Sub"]), total, term)


def on_two_inputs(b, schema, x):
    """The same node reads two inputs whose axes have the same names, and each result meets a size of its own input."""
    node = draw(b, schema, x)
    for data in (x, b.input(small_numbers(b, x.shape, x.sample.dtype), like=x)):
        y = place(b, node, data)
        b.add("Shape", y)
        b.add("Mul", b.add("Cast", y, to=1), b.add("Cast", size_of(b, data, axis_of(b, data)), to=1))


def on_constants(b, schema, x):
    place(b, draw(b, schema, x), b.constant(x.sample), constant=True)


def between_quantizers(b, schema, x):
    """The op stands between pairs of QuantizeLinear and DequantizeLinear, and a part of its result may be read."""
    if x.sample.dtype != np.float32:
        raise Rejected
    y = applied(b, schema, quantized(b, x) if b.chance(0.8) else x)
    y = quantized(b, y) if y.sample.dtype == np.float32 and b.chance(0.8) else y
    if y.rank and b.chance():
        _cut(b, y, axis_of(b, y))


def _rounded(b, schema, x):
    """Give the op's result after some arithmetic that rounds, and its dtype."""
    y = place(b, draw(b, schema, x), b.constant(x.sample) if b.chance(0.2) else x)
    dtype = y.sample.dtype
    if np.float16 in (x.sample.dtype, dtype):
        raise Rejected  # onnxruntime skips roundings to float16 by a node's neighbours, so no last bit is repeatable
    if dtype.kind != "f":
        y, dtype = b.add("Cast", y, to=1), np.dtype("f4")
    for _ in range(b.choice([0, 1, 1, 1, 2])):
        op = b.choice(["Div", "Div", "Mul", "Add"])
        number = b.rng.choice([3, 5, 6, 7, 9, 10, 25], _scale_shape(b, y))
        y = b.add(op, y, b.constant(number if op == "Div" else 1 / number, dtype))
    return y, dtype


def before_any_op(b, schema, x):
    """Arithmetic that rounds follows the op. Then its least element is shifted to 0 or 1, and any other op reads it."""
    y, dtype = _rounded(b, schema, x)
    if not y.sample.size:
        raise Rejected
    y = b.add("Sub", y, b.constant(y.sample.min(), dtype))
    y = b.add("Add", y, b.constant(b.choice([1, 1e-8]), dtype)) if b.chance(0.3) else y
    unary = [each for each in schemas_at(b.opset) if len(each.inputs) == 1 and not each.attributes]
    applied(b, b.choice(unary if b.chance(0.8) else schemas_at(b.opset)), y)


def before_step(b, schema, x):
    """Arithmetic that rounds follows the op, and then a step that turns the last bit into a whole unit."""
    y, dtype = _rounded(b, schema, x)
    step = b.choice(["Floor", "Ceil", "Round", "Cast", "ArgMax", "ArgMin", "Equal", "Less", "Greater"])
    if step == "Cast":
        b.add(step, y, to=b.choice([6, 7]))
    elif step.startswith("Arg"):
        b.add(step, y, axis=axis_of(b, y))
    elif step in ("Equal", "Less", "Greater"):
        b.add(step, y, b.constant(b.choice(y.sample.flat), dtype))
    else:
        b.add(step, y)
