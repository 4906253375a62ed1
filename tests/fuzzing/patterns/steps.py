"""Loops as converters write them, and the sequences that they fill."""

import numpy as np
from onnx import TensorProto, helper

from fuzzing.arguments import some_size
from fuzzing.builder import Builder, Rejected, info_of
from fuzzing.patterns import all_patterns, pattern


def _trips(b):
    if b.chance(0.7):
        return b.ints(b.between(1, 4))
    return b.listed("Squeeze", b.add("Max", some_size(b), b.ints(1)), axes=[0])


def _body(b):
    if b.depth >= 2:
        raise Rejected
    inner = Builder(b.rng, b.opset, b)
    return inner, inner.define(np.array(0)), inner.define(np.array(True))


def _data(b):
    return b.pick(fits=lambda var: var.sample.dtype == np.float32)


@pattern
def loop_with_weights_and_rows(b):
    """It carries a counter and a weight, may end before its trip count, and gives a row in each step."""
    start, trips, going, zero = _data(b), _trips(b), b.constant(True), b.constant(0, np.int32)
    weight = _data(b) if b.chance() else b.floats([2])
    inner, step, flag = _body(b)
    count, state, carried = (inner.define(var.sample) for var in (zero, start, weight))
    inner.grow(all_patterns(), b.between(0, 3))
    counted = inner.add("Add", count, inner.constant(1, np.int32))
    go = inner.add("Less", counted, inner.constant(b.between(1, 4), np.int32)) if b.chance() else flag
    following = inner.add("Sub", inner.add("ReduceSum", _data(inner), keepdims=0), state)
    handed_on = inner.add("Identity" if b.chance(0.8) else "Neg", carried)
    outputs = [inner.add("Identity", go), counted, following, handed_on, inner.add("Neg", _data(inner))]
    body = inner.graph([info_of(var) for var in (step, flag, count, state, carried)], list(map(info_of, outputs)))
    b.add("Loop", trips, going, zero, start, weight, outputs=4, body=body)


@pattern
def loop_that_appends(b):
    trips, going, first = _trips(b), b.constant(True), b.add("SequenceEmpty")
    inner, step, flag = _body(b)
    items = inner.define([])
    inner.grow(all_patterns(), b.between(0, 2))
    item = inner.add("Add", _data(inner), inner.add("Cast", step, to=1))
    more, go = inner.add("SequenceInsert", items, item), inner.add("Identity", flag)
    before, after = (helper.make_tensor_sequence_value_info(var.name, TensorProto.FLOAT, None) for var in (items, more))
    body = inner.graph([info_of(step), info_of(flag), before], [info_of(go), after])
    _take_apart(b, b.add("Loop", trips, going, first, body=body))


@pattern
def edited_sequence(b):
    data = _data(b)
    if data.rank and b.chance():
        items = b.add("SplitToSequence", data, axis=b.between(-1, 0), keepdims=b.between(0, 1))
    else:
        items = b.add("SequenceConstruct", data)
    for _ in range(b.between(0, 3)):
        if not items.sample:
            raise Rejected
        position = [b.ints(b.between(-1, 1))] if b.chance() else []
        if b.chance(0.8):
            items = b.add("SequenceInsert", items, b.add("Neg", b.add("SequenceAt", items, b.ints(-1))), *position)
        else:
            items = b.add("SequenceErase", items, *position)
    _take_apart(b, items)


def _take_apart(b, items):
    if b.chance(0.3):
        b.add("SequenceAt", items, b.ints(b.between(-1, 1)))
    if len({item.shape for item in items.sample}) == 1:
        b.add("ConcatFromSequence", items, axis=b.between(-1, 0), new_axis=b.between(0, 1))
