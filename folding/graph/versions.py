"""The opset imports and the IR version of a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, TypeProto, helper

from folding.storage.model import bodies_of, graphs_of, nodes_of, tensors_of

_STANDARD = ("", "ai.onnx")
_FUNCTIONS_FROM, _METADATA_FROM = 8, 10  # IR versions
# The IR version from which each element type exists, by the first number that it added.
_TYPES_FROM = {17: 9, 21: 10, 23: 11, 24: 12, 25: 13, 27: 14}


def opset_of(owner: ModelProto | FunctionProto) -> int:
    """Give the standard opset that a model or a function imports, or 0."""
    return next((entry.version for entry in owner.opset_import if entry.domain in _STANDARD), 0)


def set_opset(model: ModelProto, opset: int) -> None:
    if not opset_of(model):
        model.opset_import.add(domain="")
    owners: list[ModelProto | FunctionProto] = [model, *model.functions]
    for entry in (entry for owner in owners for entry in owner.opset_import if entry.domain in _STANDARD):
        entry.version = opset


def may_hold_functions(opset: int) -> bool:
    """Tell whether the runtimes of this opset's time read local functions."""
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)]) >= _FUNCTIONS_FROM


def lower_ir_version(model: ModelProto) -> list[str]:
    """Give the model the lowest IR version that it can have, and drop the imports that no node uses.

    Before IR version 10 only the model itself has metadata. The answer lists the keys that were removed elsewhere.
    """
    used = {*_STANDARD, *(node.domain for body in bodies_of(model) for node in nodes_of(body))}
    used.update(node.domain for graph in graphs_of(model) for node in graph.node)
    owners: list[ModelProto | FunctionProto] = [model, *model.functions]
    for owner in owners:
        kept = [entry for entry in owner.opset_import if entry.domain in used]
        del owner.opset_import[:]
        owner.opset_import.extend(kept)
    model.ir_version = max(helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), *_needs(model))
    keys: dict[str, None] = {}
    for holder in _holders_of_metadata(model) if model.ir_version < _METADATA_FROM else ():
        keys.update((entry.key, None) for entry in holder.metadata_props)
        del holder.metadata_props[:]
        if isinstance(holder, FunctionProto):
            del holder.value_info[:]
    return list(keys)


def _needs(model: ModelProto) -> Iterator[int]:
    """Yield the IR version that each part of a model needs."""
    yield 4  # for initializers that are no inputs
    graphs = graphs_of(model)
    nodes = [node for body in bodies_of(model) for node in nodes_of(body)]
    dtypes = {tensor.data_type for tensor in tensors_of(model)}
    for info in (info for graph in graphs for info in _infos(graph)):
        for kind in _nested(info.type):
            dtypes.add(kind.tensor_type.elem_type)
            yield 8 if kind.WhichOneof("value") in ("optional_type", "sparse_tensor_type") else 4
    yield from (since for first, since in _TYPES_FROM.items() if max(dtypes, default=0) >= first)
    features = {
        5: any(graph.quantization_annotation for graph in graphs),
        6: any(graph.sparse_initializer for graph in graphs),
        7: model.training_info,
        _FUNCTIONS_FROM: model.functions,
        9: any(function.attribute_proto for function in model.functions),
        10: any(function.overload for function in model.functions),
        11: getattr(model, "configuration", ()) or any(getattr(node, "device_configurations", ()) for node in nodes),
    }
    yield from (since for since, is_used in features.items() if is_used)


def _infos(graph: GraphProto) -> list[Any]:
    return [*graph.input, *graph.output, *graph.value_info]


def _nested(kind: TypeProto) -> Iterator[TypeProto]:
    yield kind
    if (wrapper := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        yield from _nested(getattr(kind, wrapper).elem_type)


def _holders_of_metadata(model: ModelProto) -> Iterator[Any]:
    yield from (*model.functions, *tensors_of(model))
    yield from (node for body in bodies_of(model) for node in nodes_of(body))
    for graph in graphs_of(model):
        yield from (graph, *_infos(graph))
