"""A random graph with some of its inputs bound, or cut at an inner value, against the whole graph."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import oracle
from onnxfold import OnnxFoldError, Status


def with_deciding_inputs(model):
    """A copy whose stored conditions and trip counts are inputs, and the values that these had."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    graph = copy.graph
    deciding = {name for node in graph.node if node.op_type in ("If", "Loop") for name in node.input[:2]}
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in deciding}
    for tensor in list(graph.initializer):
        if tensor.name in values:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            graph.initializer.remove(tensor)
    return copy, values


def check_specialised(model, feed_sets, rng):
    if not feed_sets:
        return
    if model.opset_import[0].version < 11 and "If" in oracle.op_types(model):
        return  # its branches must have one shape, which fixing an axis may show to be false
    model, values = with_deciding_inputs(model)
    options, name = {"input_value": dict(values), "drop_unread_inputs": rng.random() < 0.5}, model.graph.input[0].name
    feed_sets = [feeds | values for feeds in feed_sets]
    inner = [node.output[0] for node in model.graph.node if node.op_type in ("Add", "Mul", "Slice", "Transpose")]
    route = rng.integers(3)
    if route == 0:
        feed_sets = feed_sets[:1]
        options["input_value"][name] = feed_sets[0][name]
    elif route == 1:
        feed_sets = [feeds | {name: np.full_like(feeds[name], 0.5)} for feeds in feed_sets]
        feed_sets = [feeds for feeds in feed_sets if not _may_stretch_open_axis(model, feeds)]
        options["input_value"][name] = 0.5
        options["trust_dim_names"] = rng.random() < 0.5
    elif inner:
        options["inputs"] = [inner[rng.integers(len(inner))], *(info.name for info in model.graph.input)]
    try:
        result = oracle.optimized(model, **options)
    except OnnxFoldError as error:
        assert "the graph does not show" in str(error) or "neither annotated" in str(error)
        return
    after, outputs = result.model, [info.name for info in model.graph.output]
    assert not options["input_value"].keys() & {info.name for info in after.graph.input}
    if not any("left of the allowed growth" in remark.detail for remark in result.report.remarks):
        assert oracle.optimized(after).status == Status.NOT_CHANGED
    cut = [name for name in options.get("inputs", [])[:1] if name not in outputs]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cut)
    for feeds, want in _accepted(model, feed_sets):
        known = feeds | dict(zip(outputs + cut, want))
        got = oracle.run(after, {info.name: known[info.name] for info in after.graph.input})
        oracle.assert_same(got, want[: len(outputs)], 1e-5)


def _may_stretch_open_axis(model, feeds):
    """A dynamic axis of the first input is taken to be as long as what it meets, and not to broadcast."""
    dims = [zip(info.type.tensor_type.shape.dim, np.shape(feeds[info.name])) for info in model.graph.input]
    is_open = any(not dim.HasField("dim_value") for dim in model.graph.input[0].type.tensor_type.shape.dim)
    return is_open and any(not dim.HasField("dim_value") and size == 1 for pairs in dims for dim, size in pairs)


def _accepted(model, feed_sets):
    session = oracle.session(oracle.with_checked_sizes(model))
    for feeds in feed_sets:
        try:
            yield feeds, session.run(None, feeds)
        except oracle.RUNTIME_ERRORS:
            continue
