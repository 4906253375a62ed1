"""One seed, one model, held to the five promises."""

from contextlib import suppress

import numpy as np
from onnx import helper

import oracle
from fuzzing.builder import Builder, info_of
from fuzzing.patterns import all_patterns
from fuzzing.soundness import assert_sound
from fuzzing.specialising import check_specialised

_OPTIONS = [{}] * 6 + [{"exact": True}, {"distinct_dims": True}, {"write_shapes": True}, {"skip_passes": ["merge"]}]
_OPTIONS += [{"keep": ["*3", "*7"]}, {"skip_ops": ["Reshape", "Add"]}, {"max_growth": 1 << 20}]


def random_case(seed):
    """A model, sets of inputs of which it accepts the first at least, and options."""
    rng = np.random.default_rng(seed)
    b = Builder(rng, int(rng.choice([9, 11, 12, 13, 14, 15, 17, 18, 18, 21, 23])))
    sizes = {name: b.between(1, 4) for name in "nmk"}
    declared = [
        [b.choice(["n", "m", "k", "n", 1, 2, 3, 4]) for _ in range(b.between(1, 4))] for _ in range(b.between(1, 3))
    ]

    def draw(sizes):
        return [(rng.integers(-4, 5, [sizes.get(d, d) for d in dims]) / 2).astype(np.float32) for dims in declared]

    inputs = [b.define(sample) for sample in draw(sizes)]
    b.grow(all_patterns(), b.between(2, 9))
    results = [var for var in b.everything.values() if isinstance(var.sample, np.ndarray)]
    read = {name for node in b.nodes for name in node.input}
    computed = {name for node in b.nodes if node.op_type not in ("Constant", "Squeeze") for name in node.output}
    outputs = [var for var in results if var.name in computed and b.chance(0.05 if var.name in read else 0.9)]
    outputs = outputs or [b.add("Identity", inputs[0])]
    model = b.model(b.graph([info_of(*pair) for pair in zip(inputs, declared)], [info_of(var) for var in outputs]))
    if b.chance(0.15):
        model = _as_function(model)
    others = [{name: b.choice([size, size, 0, 1, 2, 5]) for name, size in sizes.items()} for _ in range(6)]
    samples = [[var.sample for var in inputs], *map(draw, others)]
    return model, [{var.name: array for var, array in zip(inputs, arrays)} for arrays in samples], b.choice(_OPTIONS)


def _as_function(model):
    graph = model.graph
    nodes = [*(helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer), *graph.node]
    names = [[info.name for info in infos] for infos in (graph.input, graph.output)]
    model.functions.append(helper.make_function("local", "body", *names, nodes, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    del graph.node[:], graph.initializer[:]
    graph.node.append(helper.make_node("body", *names, domain="local"))
    return model


def valid_feeds(model, feed_sets):
    valid = []
    with suppress(*oracle.RUNTIME_ERRORS):
        session = oracle.session(oracle.with_checked_concats(model))
        for feeds in feed_sets:
            with suppress(*oracle.RUNTIME_ERRORS):
                session.run(None, feeds)
                valid.append(feeds)
    return valid


def check_seed(seed):
    """Gives the rules that fired, or None if onnxruntime rejects the model as a whole."""
    model, feeds, options = random_case(seed)
    feeds = valid_feeds(model, feeds)
    if not feeds:
        return None
    assert_sound(model, feeds)
    if seed % 4 == 0:
        check_specialised(model, feeds, np.random.default_rng(seed))
    return {remark.rule for remark in oracle.keeps_promises(model, feeds, **options).report.remarks if remark.rule}
