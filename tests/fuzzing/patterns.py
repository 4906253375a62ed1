"""What random graphs are made of: the idioms of exporters, and the pattern of each rule with its near misses."""

import numpy as np
from onnx import helper, numpy_helper

from fuzzing.builder import Builder, Rejected, info_of

MAX, MIN = 2**63 - 1, -(2**63)
PATTERNS = []


def pattern(function):
    PATTERNS.append(function)
    return function


def axis_of(b, var):
    if not var.rank:
        raise Rejected
    return b.between(-var.rank * (b.opset >= 11), var.rank - 1)


def size_of(b, var, axis):
    """One size as a vector of length 1, by one of the routes that exporters take."""
    axis %= var.rank
    route = b.between(0, 3)
    if route == 0 and b.opset >= 15:
        return b.add("Shape", var, start=axis, end=axis + 1)
    shape = b.add("Shape", var)
    if route == 1:
        return b.listed("Slice", shape, starts=[axis], ends=[axis + 1])
    return (
        b.add("Gather", shape, b.ints([axis]))
        if route == 2
        else b.listed("Unsqueeze", b.add("Gather", shape, b.ints(axis)), axes=[0])
    )


def computed(b, size):
    """A vector of length 1 that holds this size in the sample, taken from any axis that has it."""
    axes = [(var, axis) for var in b.values for axis in range(var.rank) if var.shape[axis] == size]
    known = [var for var in b.values if var.sample.dtype == np.int64 and var.shape == (1,) and var.sample[0] == size]
    if known and b.chance(0.4):
        return b.choice(known)
    if axes and b.chance(0.8):
        return size_of(b, *b.choice(axes))
    if size > 0 and b.chance(0.5):
        var = b.pick("fib", range(1, 6))
        axis = axis_of(b, var)
        have = var.shape[axis]
        if have and size % have == 0:
            return b.add("Mul", size_of(b, var, axis), b.ints([size // have]))
        return b.add("Add", size_of(b, var, axis), b.ints([size - have]))
    return b.ints([size])


def vector(b, sizes):
    if not len(sizes) or b.chance(0.3):
        return b.ints(sizes)
    return b.add("Concat", *(computed(b, size) for size in sizes), axis=0)


def broadcastable(b, shape):
    shape = [size if b.chance() else 1 for size in shape][b.between(0, len(shape)) :]
    return [b.choice([1, 2]), *shape] if b.chance(0.1) else shape


def some_size(b):
    var = b.pick("fib", range(1, 6))
    return size_of(b, var, axis_of(b, var))


@pattern
def constant(b):
    b.floats([b.between(1, 4) for _ in range(b.between(0, 3))], offered=True)


@pattern
def unary(b):
    b.add(b.choice(["Neg", "Abs", "Relu", "Identity", "Floor", "Dropout"]), b.pick())


@pattern
def binary(b):
    x = b.pick()
    other = b.floats(broadcastable(b, x.shape)) if b.chance(0.4) else b.pick()
    b.add(b.choice(["Add", "Sub", "Mul", "Max", "Less", "Greater"]), *b.choice([(x, other), (other, x)]))


@pattern
def repeat(b):
    node = b.choice(node for node in b.nodes if node.op_type not in ("Constant", "If", "Loop", "Scan"))
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    b.add(node.op_type, *(b.everything.get(name) for name in node.input), outputs=len(node.output), **attributes)


@pattern
def size_arithmetic(b):
    value = b.pick("i", [0, 1], lambda v: v.sample.dtype == np.int64) if b.chance(0.4) else some_size(b)
    for _ in range(b.between(1, 3)):
        op = b.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs"])
        if op in ("Div", "Mod"):
            divisor = b.ints(b.choice([-3, -2, 1, 2, 3, 4])) if b.chance(0.8) else b.add("Add", some_size(b), b.ints(1))
            value = b.add(op, value, divisor, **({"fmod": b.between(0, 1)} if op == "Mod" else {}))
        elif op in ("Neg", "Abs"):
            value = b.add(op, value)
        else:
            value = b.add(op, value, some_size(b) if b.chance() else b.ints(b.between(-3, 4)))


def condition(b):
    left = b.pick("i", [0, 1], lambda v: v.sample.size == 1) if b.chance() else some_size(b)
    right = some_size(b) if b.chance(0.3) else b.ints(b.between(-1, 4))
    test = b.add(b.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), left, right)
    if b.chance(0.3):
        return b.add(b.choice(["And", "Or", "Xor"]), test, b.pick("b", [0, 1], lambda v: v.sample.size == 1))
    return b.add("Not", test) if b.chance(0.2) else test


@pattern
def size_choice(b):
    b.add("Where", condition(b), some_size(b), b.ints(b.between(0, 3)))


@pattern
def whole_shape(b):
    x = b.pick("fib")
    if b.chance(0.3):
        b.add("Size", x)
    elif x.rank:
        b.add(b.choice(["ReduceProd", "ReduceSum", "ReduceMax"]), b.add("Shape", x), keepdims=b.between(0, 1))


@pattern
def casts(b):
    x = b.pick("fib")
    for _ in range(b.between(1, 2)):
        x = b.add("Cast", x, to=b.choice([1, 6, 7, 7, 9, 11, 3]), offered=False)
    b.add("CastLike", x, b.pick("fi")) if b.chance(0.3) else b.add("Cast", x, to=b.choice([1, 7]))


def reshape(b, x):
    sizes = list(x.shape)
    for _ in range(b.between(0, 2)):
        at = b.between(0, len(sizes))
        if b.chance(0.3):
            sizes.insert(at, 1)
        elif b.chance() and at < len(sizes) - 1:
            sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
        elif at < len(sizes) and sizes[at] % 2 == 0:
            sizes[at : at + 1] = [sizes[at] // 2, 2]
        elif at < len(sizes) - 1:
            sizes[at], sizes[at + 1] = sizes[at + 1], sizes[at]
    allowzero = b.opset >= 14 and b.chance(0.4)
    if not allowzero:
        sizes = [0 if x.shape[i : i + 1] == (size,) and b.chance(0.3) else size for i, size in enumerate(sizes)]
    if sizes and b.chance():
        sizes[b.between(0, len(sizes) - 1)] = -1
    return b.add("Reshape", x, vector(b, sizes), **({"allowzero": 1} if allowzero else {}))


def transpose(b, x):
    return b.add("Transpose", x, **({"perm": b.rng.permutation(x.rank).tolist()} if x.rank and b.chance(0.9) else {}))


def moved(b, x):
    route = b.between(0, 6)
    if route == 0:
        return b.listed("Unsqueeze", x, axes=[b.between(0, x.rank)])
    if route == 1:
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        return b.listed("Squeeze", x, axes=[b.choice(ones)]) if b.chance(0.9) else b.add("Squeeze", x, offered=False)
    if route == 2:
        return b.add("Flatten", x, axis=b.between(0, x.rank))
    return reshape(b, x) if route < 5 else transpose(b, x)


@pattern
def layout_chain(b):
    x = b.pick("ffi")
    for _ in range(b.between(1, 3)):
        x = moved(b, x)


@pattern
def batched_transpose(b):
    x = b.pick(ranks=[3, 4])
    x = b.add("Tile", b.listed("Unsqueeze", x, axes=[0]), b.ints([2, 1, 1, 1])) if x.rank == 3 else x
    turned = b.add("Transpose", b.add("Reshape", x, vector(b, [-1, *x.shape[-2:]])), perm=[0, 2, 1])
    b.add("Reshape", turned, vector(b, [*x.shape[:-2], *x.shape[-2:][::-1]]))


def sliced(b, x, axis=None):
    axes = b.rng.permutation(x.rank)[: b.between(1, 2)].tolist() if axis is None else [axis]
    if not axes:
        raise Rejected
    steps = [b.choice([1, 1, 1, 1, 2, -1, -2]) for _ in axes]
    starts = [b.choice([0, 0, 1, 2, -1, -2, -9, 9]) for _ in axes]
    ends = [b.choice([MAX if step > 0 else MIN, x.shape[a], 1, 2, 3, -1, -2, 0, -9]) for a, step in zip(axes, steps)]
    if b.opset < 10 or b.chance(0.6):
        return b.listed("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)
    bounds = [vector(b, each) if max(map(abs, each)) < 99 else b.ints(each) for each in (starts, ends)]
    return b.add("Slice", x, *bounds, b.ints(axes), b.ints(steps))


@pattern
def slice_chain(b):
    x = b.pick("fi", range(1, 6))
    axis = axis_of(b, x) if b.chance() else None
    for _ in range(b.between(1, 2)):
        x = sliced(b, x, axis)


def cut_up(b, x, axis):
    edges = sorted({0, *(b.between(0, x.shape[axis]) for _ in range(2))})
    ends = [*edges[1:], b.choice([MAX, x.shape[axis]])]
    return [b.listed("Slice", x, starts=[edges[i]], ends=[ends[i]], axes=[axis]) for i in b.rng.permutation(len(edges))]


@pattern
def adjacent_slices(b):
    x = b.pick(ranks=range(1, 6))
    cut_up(b, x, axis_of(b, x))


@pattern
def concat(b):
    x = b.pick(ranks=range(1, 6))
    axis = axis_of(b, x)

    def fitting():
        if b.chance(0.3):
            return b.floats([b.between(0, 2) if i == axis % x.rank else size for i, size in enumerate(x.shape)])
        return b.pick(ranks=[x.rank], fits=lambda v: np.array_equal(np.delete(v.shape, axis), np.delete(x.shape, axis)))

    joined = b.add("Concat", x, *(fitting() for _ in range(b.between(0, 2))), axis=axis)
    if b.chance(0.3):
        b.add("Concat", fitting(), joined, axis=axis)
    elif b.chance():
        b.listed(
            "Slice",
            joined,
            starts=[b.choice([0, x.shape[axis]])],
            ends=[b.choice([x.shape[axis], MAX, -1])],
            axes=[axis],
        )
    else:
        sliced(b, joined, axis)


@pattern
def split(b):
    x = b.pick("fi", range(1, 6))
    axis, first = axis_of(b, x), b.between(0, 2)
    if b.chance():
        parts = b.listed("Split", x, outputs=2, attributes={"axis": axis}, split=[first, x.shape[axis] - first])
    else:
        parts = b.add("Split", x, outputs=2, axis=axis, **({"num_outputs": 2} if b.opset >= 18 else {}))
    if b.chance(0.3):
        b.add("Concat", *parts[:: b.choice([1, 1, -1])], axis=axis)


@pattern
def expand(b):
    x = b.pick("fb")
    sizes = [b.between(1, 3) if size == 1 else b.choice([size, 1]) for size in (*[1] * b.between(0, 1), *x.shape)]
    if sizes and b.chance():  # PyTorch's way to let -1 keep a size
        target = vector(b, [-1 if size == 1 else size for size in sizes])
        ones = b.add("ConstantOfShape", b.add("Shape", target), value=numpy_helper.from_array(np.ones(1, np.int64)))
        target = b.add("Where", b.add("Equal", target, b.add("Mul", ones, b.ints(-1))), ones, target)
    else:
        target = vector(b, sizes)
    wide = b.add("Expand", x, target)
    if b.chance():
        b.add("Add", wide, b.floats(broadcastable(b, wide.shape)) if b.chance() else b.pick())


@pattern
def creation(b):
    route = b.between(0, 2)
    if route == 0:
        b.add(
            "ConstantOfShape",
            vector(b, b.pick().shape),
            value=numpy_helper.from_array(np.full(1, b.between(0, 1), np.float32)),
        )
    elif route == 1:
        bounds = [b.listed("Squeeze", some_size(b), axes=[0]), b.ints(b.between(0, 2))][:: b.choice([1, -1])]
        b.add("Cast", b.add("Range", *bounds, b.ints(b.choice([1, 1, 2, -1]))), to=1)
    else:
        x = b.pick(ranks=range(1, 4))
        b.add("Tile", x, vector(b, [b.between(1, 2) for _ in x.shape]))


@pattern
def large_constant(b):
    """Around the limits of the size rule."""
    rows = b.choice([100, 400, 1000])
    table = b.floats([rows, 4]) if b.chance() else b.add("Expand", b.floats([1, 4]), b.ints([rows, 4]), offered=False)
    halves = [b.listed("Slice", table, starts=[at], ends=[at + 2], axes=[1]) for at in (0, 2)]
    x = b.add("ReduceMax", b.pick(fits=lambda v: v.sample.size), keepdims=0)
    for value in (*halves, table, b.add("Transpose", table)):
        if b.chance():
            b.add("ReduceMax", b.add("Add", value, x, offered=False), keepdims=0)


@pattern
def indexing(b):
    x = b.pick("fi", range(1, 5))
    axis = axis_of(b, x)
    if b.chance(0.2):
        b.add("NonZero", x)
    elif b.chance(0.3):
        b.listed("ReduceSum", x, attributes={"keepdims": b.between(0, 1)}, axes=[axis])
    else:
        b.add("Gather", x, b.ints(b.rng.integers(-1, 1 + (x.shape[axis] > 1), [2] * b.between(0, 1))), axis=axis)


@pattern
def scatter(b):
    x = b.pick(ranks=range(1, 4))
    rows = b.rng.permutation(x.shape[0]) if b.chance(0.3) else np.arange(x.shape[0])
    rows = rows[: b.choice([0, 1, len(rows), len(rows)])]
    shape = (len(rows), *x.shape[1:])
    updates = b.add("Neg", x) if shape == x.shape and b.chance() else b.floats(shape)
    reduction = {"reduction": "add"} if b.opset >= 16 and b.chance(0.3) else {}
    if b.chance():
        b.add("ScatterND", x, b.ints(rows[:, None]), updates, **reduction)
    else:
        b.add(
            "ScatterElements",
            x,
            b.ints(np.broadcast_to(rows.reshape(-1, *[1] * (x.rank - 1)), shape)),
            updates,
            **reduction,
        )


@pattern
def pad(b):
    x = b.pick(ranks=range(1, 4))
    pads = [b.choice([0, 0, 0, 1, -1]) for _ in range(2 * x.rank)]
    b.add("Pad", x, vector(b, pads)) if b.opset >= 11 else b.add("Pad", x, pads=pads)


@pattern
def neutral(b):
    x = b.pick("fib")
    x = b.add("Cast", x, to=b.choice([6, 7, 9])) if b.chance() else x
    op = b.choice(["And", "Or"] if x.sample.dtype == bool else ["Mul", "Div", "Add", "Sub"])
    number = b.between(0, 1) if x.sample.dtype == bool else int(op in ("Mul", "Div"))
    other = b.constant(np.full(broadcastable(b, x.shape), number), x.sample.dtype)
    b.add(op, *((other, x) if op != "Div" and b.chance() else (x, other)))


@pattern
def where(b):
    x = b.pick()
    if b.chance():
        test = b.constant(np.full(broadcastable(b, x.shape), b.chance()))
    else:
        test = b.add("Not", b.add("Less", x, b.floats([])), offered=b.chance())
    b.add("Where", test, *b.choice([(x, b.floats([])), (b.floats([]), x), (x, b.pick())]))


@pattern
def sequence(b):
    x = b.pick(ranks=range(1, 5))
    axis = axis_of(b, x)
    split = b.choice([None, None, 2, [1, x.shape[axis] - 1]])
    if b.chance(0.6):
        keepdims = b.between(0, 1) if split is None else 1
        items = b.add("SplitToSequence", x, *([] if split is None else [b.ints(split)]), axis=axis, keepdims=keepdims)
    else:
        items = b.add("SequenceConstruct", x, b.add("Neg", x))
        items = b.add("SequenceInsert", items, x) if b.chance(0.3) else items
    if b.chance(0.3):
        b.add("ConcatFromSequence", items, axis=axis, new_axis=int(split is None and b.chance()))
    for _ in range(b.between(0, 3)):
        b.add("SequenceAt", items, b.ints(b.between(-1, 1)))


def affine(b, x, channels, trailing):
    """Follow a layer with scales, biases and normalisations."""
    for _ in range(b.between(1, 3)):
        op = b.choice(["Mul", "Div", "Add", "Sub", "BatchNormalization", "move"])
        shape = b.choice([[], [1], [channels, *[1] * trailing], [channels, *[1] * trailing], list(x.shape[-1:])])
        if op == "move":
            x = moved(b, x)
        elif op == "BatchNormalization" and x.rank > 1:
            variance = b.constant(b.rng.choice([0.25, 1, 4], x.shape[1]), np.float32)
            x = b.add(op, x, *(b.floats([x.shape[1]]) for _ in range(3)), variance, epsilon=0.0)
        elif op == "Div":
            x = b.add(op, x, b.constant(b.rng.choice([-2, 0.5, 4], shape), np.float32))
        elif op != "BatchNormalization":
            x = b.add(op, *(x, b.floats(shape))[:: b.choice([1, 1, -1])])


@pattern
def convolution(b):
    x = b.pick(ranks=[3, 4], fits=lambda v: v.sample.size)
    spatial = x.rank - 2
    if b.chance(0.3):
        x = b.listed("Pad", x, pads=[b.between(0, 1) * (i % x.rank > 1) for i in range(2 * x.rank)])
    window = {"strides": [b.between(1, 2)] * spatial, "pads": [b.between(0, 1) for _ in range(2 * spatial)]}
    if b.chance(0.2):
        window = {"strides": window["strides"], "auto_pad": b.choice(["SAME_UPPER", "VALID"])}
    kernel, group = [b.between(1, 3)] * spatial, b.choice([1, x.shape[1]])
    route, channels = b.between(0, 3), 2 * group
    if route == 0:
        b.add("MaxPool", x, kernel_shape=kernel, **window, **({"ceil_mode": b.between(0, 1)} if b.opset >= 10 else {}))
        return
    op, shape = ("ConvTranspose", [x.shape[1], 2]) if route == 1 else ("Conv", [channels, x.shape[1] // group])
    weights = b.floats([*shape, *kernel], offered=b.chance(0.2))
    affine(
        b,
        b.add(op, x, weights, *([b.floats([channels])] if b.chance() else []), group=group, **window),
        channels,
        spatial,
    )


@pattern
def resize(b):
    x = b.pick(ranks=[4], fits=lambda v: v.sample.size)
    scales = b.constant([1, 1, b.choice([0.5, 1.5, 2]), b.choice([1, 2, 3])], np.float32)
    b.add("Resize", x, b.constant([], np.float32), scales)


@pattern
def projection(b):
    x, width = b.pick(ranks=[2], fits=lambda v: v.sample.size), 2 * b.between(1, 2)
    if b.chance():
        b.add("Gemm", b.add("Transpose", x, offered=False), b.floats([x.shape[0], width]), b.floats([width]))
        return
    tokens = b.listed("Unsqueeze", x, axes=[b.between(0, 1)])
    y = b.add("Add", b.add("MatMul", tokens, b.floats([x.shape[1], width])), b.floats([width]))
    b.add("Reshape", y, b.ints([-1, 2, width // 2]))


@pattern
def dense(b):
    x = b.pick(ranks=range(1, 5))
    x = reshape(b, x) if b.chance(0.3) else x
    if not x.rank:
        raise Rejected
    width = b.between(1, 4)
    if x.rank == 2 and b.chance():
        x, flipped = transpose(b, x) if b.chance(0.3) else x, b.between(0, 1)
        weights, bias = (
            b.floats([x.shape[1], width][:: -1 if flipped else 1]),
            b.floats(b.choice([[width], [], [1, width]])),
        )
        y = b.add("Gemm", x, weights, bias, transB=flipped, alpha=b.choice([1.0, 2.0]), beta=b.choice([1.0, 0.5]))
    else:
        y = b.add("MatMul", x, b.floats([x.shape[-1], width], offered=b.chance(0.2)))
        y = b.add("Add", y, b.floats([width])) if b.chance() else y
    reshape(b, y) if b.chance(0.3) else affine(b, y, width, 0)


def _inner(b):
    if b.depth >= 3:
        raise Rejected
    return Builder(b.rng, b.opset, b)


def _result(inner, fits):
    var = inner.pick(fits=lambda v: v.sample.dtype == np.float32 and fits(v))
    return (
        var if any(var.name in node.output for node in inner.nodes) and inner.chance() else inner.add("Identity", var)
    )


@pattern
def branch(b):
    route, rank = b.between(0, 2), b.pick().rank
    if route == 0:
        test = b.constant(b.chance())
    else:
        test = condition(b) if route == 1 else b.add("Less", b.add("ReduceSum", b.pick(), keepdims=0), b.floats([]))
    graphs = []
    for _ in range(2):
        inner = _inner(b)
        inner.grow(PATTERNS, b.between(0, 3))
        graphs.append(inner.graph([], [info_of(_result(inner, lambda v: v.rank == rank))]))
    b.add("If", test, then_branch=graphs[0], else_branch=graphs[1])


@pattern
def loop(b):
    start = b.pick() if b.chance() else b.floats([2])
    trips = (
        b.ints(b.between(1, 3)) if b.chance() else b.listed("Squeeze", b.add("Min", some_size(b), b.ints(2)), axes=[0])
    )
    going = b.constant(True)
    inner = _inner(b)
    step, flag, state = inner.define(np.array(0)), inner.define(np.array(True)), inner.define(start.sample)
    inner.grow(PATTERNS, b.between(0, 3))
    following = inner.add("Add", state, inner.add("Cast", step, to=1))
    if state.rank and b.chance(0.3):
        following = inner.add("Concat", following, state, axis=0)
    elif b.chance():
        following = _result(inner, lambda v: v.rank == state.rank)
    outputs = [info_of(inner.add("Identity", flag)), info_of(following)]
    b.add("Loop", trips, going, start, body=inner.graph([info_of(var) for var in (step, flag, state)], outputs))


@pattern
def scan(b):
    rows, total = b.pick(ranks=[1, 2, 3], fits=lambda v: v.sample.size), b.floats([])
    inner = _inner(b)
    state, row = inner.define(total.sample), inner.define(rows.sample[0, ...])
    inner.grow(PATTERNS, b.between(0, 2))
    outputs = [inner.add("Add", state, inner.add("ReduceSum", row, keepdims=0)), inner.add("Mul", row, state)]
    body = inner.graph([info_of(state), info_of(row)], [info_of(var) for var in outputs])
    b.add("Scan", total, rows, outputs=2, body=body, num_scan_inputs=1, scan_input_directions=[b.between(0, 1)])
