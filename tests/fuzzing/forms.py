"""Models as tools hand them on: with annotations, true or stale, with careless names, or in a function."""

import onnx
from onnx import helper


def with_inferred_shapes(model, local_names):
    """Run ONNX's inference. With `local_names`, each body numbers its own sizes, as if it were exported alone."""
    try:
        model = onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError:
        return model
    if local_names:
        for body in _bodies(model.graph):
            names = {}
            for dim in (dim for info in body.value_info for dim in info.type.tensor_type.shape.dim if dim.dim_param):
                dim.dim_param = names.setdefault(dim.dim_param, f"size{len(names)}")
    return model


def with_stale_shapes(model, feeds):
    """Annotate the inner values with the sizes of one run, as in a model whose inputs were made dynamic afterwards."""
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    for info in fixed.graph.input:
        for dim, size in zip(info.type.tensor_type.shape.dim, feeds[info.name].shape):
            dim.dim_value = size
    model.graph.value_info.extend(with_inferred_shapes(fixed, local_names=False).graph.value_info)
    return model


def with_careless_names(model, rng):
    """Give the dynamic axes of the inputs and outputs one placeholder, or a few names whatever their sizes."""
    names = [["?"], ["None"], ["n"], ["n", "m"]][rng.integers(4)]
    renames_inputs = rng.random() < 0.7
    for info in (*(model.graph.input if renames_inputs else ()), *model.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value") and (info in model.graph.input or rng.random() < 0.6):
                dim.dim_param = str(rng.choice(names))
    return model


def _bodies(graph):
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g
                yield from _bodies(attribute.g)


def as_function(model):
    graph = model.graph
    nodes = [*(helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer), *graph.node]
    names = [[info.name for info in infos] for infos in (graph.input, graph.output)]
    model.functions.append(helper.make_function("local", "body", *names, nodes, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    del graph.node[:], graph.initializer[:]
    graph.node.append(helper.make_node("body", *names, domain="local"))
    return model
