"""Each way out that an explanation names is taken, on random graphs, and the nodes must go."""

import shlex
from collections import Counter

import onnx

import onnxfold
from fuzzing.cases import random_case, valid_feeds
from fuzzing.specialising import with_deciding_inputs
from onnxfold import Reason
from oracle import optimized

# A node that no longer waits for a value may still be refused for what that value turns out to be, or meet a shape
# that cannot be inferred even from fixed sizes.
WAITING = (Reason.RUNTIME_INPUT, Reason.DYNAMIC_AXIS, Reason.OVERRIDABLE_INITIALIZER)


def obstructed(seed):
    """A random graph with deciding inputs, a default, and an unknown op with annotations; and what a user knows."""
    model, feeds, _ = random_case(seed)
    if model.functions or not valid_feeds(model, feeds[:1]):
        return None
    model, values = with_deciding_inputs(model)
    graph = model.graph
    if seed % 3 == 0:
        graph.value_info.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
        for node in [node for node in graph.node if node.op_type in ("Neg", "Add", "Mul", "Transpose")][:1]:
            node.domain = "com.example"
            model.opset_import.add(domain="com.example", version=1)
    elif seed % 3 == 1:
        graph.input.extend(
            onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer[:1]
        )
    sizes = {
        dim.dim_param: size
        for info in graph.input[: len(feeds[0])]
        for dim, size in zip(info.type.tensor_type.shape.dim, feeds[0][info.name].shape)
    }
    return model, sizes, values | feeds[0]


def options_of(advice, sizes, values):
    options, words = {"dim": {}, "input_value": {}}, iter(shlex.split(advice))
    for flag in words:
        if flag in ("--dim", "--input-value"):
            name = next(words).partition("=")[0]
            options[flag[2:].replace("-", "_")][name] = (sizes if flag == "--dim" else values)[name]
        elif flag == "--max-growth":
            options["max_growth"] = next(words) and 1 << 24
        else:
            options[flag[2:].replace("-", "_")] = True
    return options


def follow_advice(seed):
    """How many nodes went, by flag."""
    gone = Counter()
    if case := obstructed(seed):
        model, sizes, values = case
        result = optimized(model)
        advised = [remark for remark in result.report.remarks if remark.way_out]
        for advice in {remark.way_out for remark in advised}:
            if "--skip-passes" in advice:
                continue
            after = onnxfold.optimize(result.model, **options_of(advice, sizes, values)).report
            left = {(remark.op_type, remark.node): remark for remark in after.remarks if remark.reason}
            changed = {(remark.op_type, remark.node) for remark in after.remarks if remark.rule}
            for remark in advised:
                if remark.way_out == advice:
                    stays = left.get(key := (remark.op_type, remark.node))
                    assert key in changed or stays, (seed, remark)
                    assert key in changed or (stays.reason not in WAITING and stays.way_out != advice), (
                        seed,
                        remark,
                        stays,
                    )
                    gone.update(word for word in advice.split() if word.startswith("--") and key in changed)
    return gone


def test_the_nodes_go():
    gone = sum(map(follow_advice, range(100)), Counter())
    assert {"--dim", "--input-value", "--trust-shapes", "--freeze-initializers"} <= gone.keys()
