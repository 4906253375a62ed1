"""Names, types and named axes for the values that pass between the two models."""

import re
from collections.abc import Sequence

from onnx import GraphProto, ValueInfoProto

from folding.graph.annotations import correct, declared_dims
from folding.graph.interface import unused_name, value_names
from folding.graph.ir import Module, Value
from folding.shapes.dims import Dim
from folding.storage.model import subgraphs_in

_SCOPES = "pkg.torch.onnx.name_scopes"  # PyTorch's note on a node: the modules around it, and last its own name


def readable_names(module: Module, graph: GraphProto, passed: Sequence[Value]) -> dict[str, str]:
    """Give a better name to those of the passed values that are free to take one."""
    inner = set[str]().union(*map(value_names, subgraphs_in(graph)))
    free = [v for v in passed if v.producer and not (v.pinned or v.is_output or v.name in inner)]
    return {value.name: module.fresh_name(stem) for value in free if (stem := _stem(value)) != value.name}


def _stem(value: Value) -> str:
    """Make `layers.0.k_proj.MatMul` of `/layers.0/k_proj/MatMul_output_0`, or of a `linear_5` in that module."""
    node = value.producer
    assert node
    source = node.proto or node.template
    notes = [entry.value for entry in source.metadata_props if entry.key == _SCOPES] if source else []
    if scopes := list(filter(None, re.findall(r"'([^']*)'", "".join(notes))))[:-1]:
        return f"{scopes[-1]}.{node.operation.op_type}"
    stem = re.sub(r"\W+", ".", re.sub(r"^onnx::\D*|(_output_|:)0$", "", value.name)).strip(".")
    return stem if stem[:1].isalpha() else f"{node.operation.op_type}_{stem}"


def declarations(module: Module, graph: GraphProto, passed: Sequence[Value]) -> list[ValueInfoProto]:
    """Declare the passed values. Two axes get one name only if they are equal: runtimes plan their buffers by that."""
    infos = [info for each in (graph, *subgraphs_in(graph)) for info in (*each.input, *each.output, *each.value_info)]
    taken = {dim.dim_param for info in infos for dim in declared_dims(info) or ()}
    inputs = {info.name: info for info in graph.input}
    stems: dict[Dim, str] = {}
    for value in module.graph.inputs:
        for axis, (dim, size) in enumerate(zip(declared_dims(inputs[value.name]) or (), value.fact.shape or ())):
            stems.setdefault(size, f"{value.name}_{dim.dim_param or axis}")
    names: dict[Dim, str] = {}
    declared = []
    for value in passed:
        info = ValueInfoProto(name=value.name)
        if value.name in inputs:
            info.CopyFrom(inputs[value.name])
        else:
            correct(info, value.fact, module.named_sizes, complete=True, inner=False)
        for axis, (dim, size) in enumerate(zip(declared_dims(info) or (), value.fact.shape or ())):
            if not dim.WhichOneof("value"):
                if size not in names:
                    names[size] = unused_name(re.sub(r"\W", "_", stems.get(size, f"{value.name}_{axis}")), taken)
                dim.dim_param = names[size]
        declared.append(info)
    return declared
