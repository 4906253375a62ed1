"""If, Loop and Scan, with bodies that are random too."""

import numpy as np

from fuzzing.arguments import condition, some_size
from fuzzing.builder import Builder, Rejected, info_of
from fuzzing.patterns import all_patterns, pattern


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
        inner.grow(all_patterns(), b.between(0, 3))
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
    inner.grow(all_patterns(), b.between(0, 3))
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
    inner.grow(all_patterns(), b.between(0, 2))
    outputs = [inner.add("Add", state, inner.add("ReduceSum", row, keepdims=0)), inner.add("Mul", row, state)]
    body = inner.graph([info_of(state), info_of(row)], [info_of(var) for var in outputs])
    b.add("Scan", total, rows, outputs=2, body=body, num_scan_inputs=1, scan_input_directions=[b.between(0, 1)])
