"""Models as tools hand them on: with the shapes that ONNX infers, or with the whole graph in a function."""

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
