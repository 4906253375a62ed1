"""A drawn op in the body of a Loop, a Scan or an If. These are contexts too."""

import numpy as np

from fuzzing.arguments import condition
from fuzzing.builder import Builder, Rejected, info_of
from fuzzing.drawn.contexts import applied


def in_body(b, schema, x):
    """The op is in one body or in two nested ones. It reads what changes with each step, or what does not."""
    forms = [b.choice([_loop, _loop, _scan, _branch]) for _ in range(b.choice([1, 2]))]

    def work(inner, data):
        if inner.depth < len(forms):
            return _chain(inner, forms[inner.depth](inner, _chain(inner, data), work))
        return _chain(inner, applied(inner, schema, _chain(inner, data)))

    work(b, x)


def _chain(b, x):
    """A few ops that keep the shape. They leave onnxruntime buffers to reuse, which it picks by the names of axes."""
    if x.sample.dtype.kind in "fi" and x.sample.dtype.itemsize > 2:
        for _ in range(b.choice([0, 2, 3])):
            x = b.add(b.choice(["Neg", "Abs"]), x)
    return x


def _may_be_state(x):
    """onnxruntime rounds to float16 after each step but not between unrolled ones, and a state would amplify that."""
    return x.rank and x.sample.dtype != np.float16


def _loop(b, x, work):
    """The state is replaced by the result or grows in each step, or else the results are stacked or summed up."""
    trips, going = b.ints(b.choice([1, 2, 3, 40, 40])), b.constant(True)
    form = b.choice(["invariant", "invariant", "carried", "growing", "growing"] if _may_be_state(x) else ["invariant"])
    if form != "invariant" and trips.sample > 3:
        trips = b.ints(2)
    start = b.floats([]) if form == "invariant" else x
    inner = Builder(b.rng, b.opset, b)
    step, flag, state = inner.define(np.array(0)), inner.define(np.array(True)), inner.define(start.sample)
    rows = []
    if form == "invariant":
        y = work(inner, x)
        following = inner.add("Max", state, inner.add("ReduceMax", inner.add("Cast", y, to=1), keepdims=0))
        rows = [inner.add("Identity", y)] if b.chance() else []
    elif form == "carried":
        following = work(inner, state)
    else:
        following = work(inner, inner.add("Concat", state, state, axis=b.choice([0, x.rank - 1])))
    if (following.rank, following.sample.dtype) != (state.rank, state.sample.dtype):
        raise Rejected
    outputs = [inner.add("Identity", flag), following, *rows]
    body = inner.graph([info_of(var) for var in (step, flag, state)], [info_of(var) for var in outputs])
    results = b.add("Loop", trips, going, start, outputs=1 + len(rows), body=body)
    return results[-1] if rows else results


def _scan(b, x, work):
    """The op reads the state or the enclosing value, and a row of another value is added to a running sum."""
    rows, total = b.floats([b.between(1, 3)]), b.floats([])
    if not b.depth and b.chance():
        rows = b.input(rows.sample)
    inner = Builder(b.rng, b.opset, b)
    state, running, row = (inner.define(sample) for sample in (x.sample, total.sample, rows.sample[0, ...]))
    y = work(inner, b.choice([state, state, x]))
    carried = (y.shape, y.sample.dtype) == (x.shape, x.sample.dtype) and _may_be_state(x) and b.chance(0.7)
    outputs = [y if carried else inner.add("Identity", state), inner.add("Add", running, row)]
    if not carried:
        outputs.append(y)
    body = inner.graph([info_of(var) for var in (state, running, row)], [info_of(var) for var in outputs])
    results = b.add("Scan", x, total, rows, outputs=len(outputs), body=body, num_scan_inputs=1)
    return results[0] if carried else results[-1]


def _branch(b, x, work):
    test = b.constant(b.chance()) if b.chance() else condition(b)
    first, second = Builder(b.rng, b.opset, b), Builder(b.rng, b.opset, b)
    y = work(first, x)
    graphs = [
        first.graph([], [info_of(y)]),
        second.graph([], [info_of(second.add("Identity", second.constant(y.sample)))]),
    ]
    then, otherwise = graphs[:: b.choice([1, 1, -1])]
    return b.add("If", test, then_branch=then, else_branch=otherwise)
