"""Values of five and six axes, under `max_rank`."""

from itertools import permutations, product

import numpy as np

from harness import case, family, typed

_WORK = [
    "Tanh(a)",
    "Clip(a, 0.5, 9.0)",
    "Cast<to = 11>(a)",
    "Concat<axis = AXIS>(a, a)",
    "Softmax<axis = AXIS>(a)",
    "LayerNormalization<axis = AXIS>(a, float[1]?)",
    "Slice(a, [1], [9], [AXIS])",
    "Slice(a, [-1, 0], [-9, 1], [AXIS, 2], [-1, 1])",
    "Gather<axis = AXIS>(a, 0)",
    "Gather<axis = AXIS>(a, int64[2, 1]{0, -1})",
    "ReduceSum(a, [AXIS])",
    "ReduceMax<keepdims = 0>(a, [AXIS, 3])",
    "ReduceMean(a)",
    "ArgMax<axis = AXIS, keepdims = 0>(a)",
    'Pad<mode = "edge">(a, [1, 2], "", [AXIS])',
    "Pad(a, [0, 0, 1, 0, 0, 0, 0, 0, 0, 2], 0.5)",
    "Tile(a, [1, 2, 1, 1, 3])",
    "Tile(a, [2, 2, 2, 2, 2])",
    "Expand(a, [2, 1, 1, 1, 1, 1])",
    "Shape(a)",
    "Size(a)",
    "QuantizeLinear(a, 0.5)",
]


def _case(shape, body, rank, opset=18):
    """The body makes `b` of `a`, which has this shape. Its first axis may be dynamic."""
    count = int(np.prod(shape[1:]))
    body = f"a = Reshape(x, {[0, *shape[1:]]}); {body}; y = Reshape(b, [-1])"
    return case(f"{typed((shape[0], count))} x", body, opset=opset, sizes=(0, 1, 2), max_rank=rank)


@family("ranks")
def one_op():
    data = [(2, 3, 2, 2, 3), ("n", 1, 3, 1, 2), (1, 2, 1, 3, 1)]
    for shape, work, axis, rank, opset in product(data, _WORK, (0, 1, 3, -1), (2, 3, 4), (11, 18)):
        if "AXIS" in work or axis == 0:
            yield _case(shape, f"b = {work.replace('AXIS', str(axis))}", rank, opset)


@family("ranks")
def transposes_and_picks():
    picks = ["b = Neg(t)", "b = Gather(t, 1)", "p, q = Split<num_outputs = 2>(t); b = Concat<axis = 1>(q, p)"]
    for perm, pick, rank, lead in product(permutations(range(5)), picks, (3, 4), (2, "n")):
        yield _case((lead, 3, 2, 2, 3), f"t = Transpose<perm = {list(perm)}>(a); {pick}", rank)
    for perm in list(permutations(range(6)))[::5]:
        yield _case((2, 3, 2, 1, 3, 2), f"t = Transpose<perm = {list(perm)}>(a); b = Neg(t)", 4)


@family("ranks")
def coordinates():
    for lead, depth, batch, rank, opset in product((2, "n"), (1, 2), (0, 1), (2, 3, 4), (12, 18)):
        data = f"Reshape(x, [0, 3, {2 * depth}])" if batch else "Neg(float[3, 3, 2]?)"
        body = f"h = Greater(a, 0.0); i = Cast<to = 7>(h); d = {data}; b = GatherND<batch_dims = {batch}>(d, i)"
        yield _case((lead, 3, 1, 2, depth), body, rank, opset)


@family("ranks")
def broadcasts():
    shape = (2, 3, 2, 2, 3)
    for keeps, rank, lead in product(product((0, 1), repeat=5), (3, 4), (2, "n")):
        own = [size if keep else 1 for size, keep in zip(shape, keeps)]
        for start in (0, 2):
            yield _case((lead, *shape[1:]), f"b = Sub(a, {typed(own[start:])}?)", rank)
            yield _case((lead, *shape[1:]), f"b = MatMul(a, {typed([*own[start:3], 3, 4])}?)", rank)
        reduced = [axis for axis in range(5) if not keeps[axis]] or [0]
        yield _case((lead, *shape[1:]), f"m = ReduceMax(a, {reduced}); b = Div(a, m)", rank)
        yield _case((lead, *own[1:]), f"b = Expand(a, {[1, *shape[1:]]})", rank)
