"""Another size for an input axis that is fixed already, which `input_shape` alone refuses."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from onnx import GraphProto

from folding.analysis.numbering import SweepSettings
from folding.analysis.sweep import Sweep
from folding.errors import NotChanged, OnnxFoldError, Reason, require
from folding.graph.annotations import declared_dims, fixed_size, tensor_type_of
from folding.graph.indexing import Indexer
from folding.graph.interface import fix_axes, input_named
from folding.graph.ir import Graph, Node, label_of
from folding.shapes.delegated import by_onnx
from folding.shapes.dims import Dim
from folding.shapes.facts import FactTable
from folding.shapes.registry import Site
from folding.storage.model import StoredModel, nodes_of, subgraphs_of
from passes.options import Options

Shapes = Mapping[str, Sequence[int | str | None]]

_MISFITS = (Reason.SHAPE_MISMATCH, Reason.RANK_MISMATCH, Reason.OUT_OF_BOUNDS)


def free_axes(model: StoredModel, shapes: Shapes, options: Options) -> bool:
    """Make the fixed axes dynamic that are given another size, and tell whether there are any.

    Raise an error if a node cannot take the new size.
    """
    given, graph = model.copied(), model.proto.graph
    dims = [
        dim
        for name, shape in shapes.items()
        for dim, size in zip(declared_dims(input_named(graph, name)) or (), shape)
        if isinstance(size, int) and fixed_size(dim) not in (None, size)
    ]
    if not dims:
        return False
    for dim in dims:
        dim.ClearField("dim_value")
    _forget_sizes(graph)
    resized = model.copied()
    fix_axes(resized.proto.graph, shapes, {}, options.distinct_dims)
    if misfits := _misfits(resized, options):
        before = _misfits(given, options)
        if node := next((node for node in misfits if node not in before), None):
            raise OnnxFoldError(f"{node} cannot take the new input shape ({misfits[node]}): export the model again")
    return True


def _forget_sizes(graph: GraphProto) -> None:
    """Clear all declared sizes but those of the main graph's inputs. Any may have followed from an old input size."""
    inner = [subgraph for node in nodes_of(graph.node) for subgraph in subgraphs_of(node.attribute)]
    infos = [info for each in inner for info in (*each.input, *each.output, *each.value_info)]
    for info in (*graph.output, *graph.value_info, *infos):
        for dim in tensor_type_of(info.type).shape.dim:
            dim.ClearField("dim_value")


def _misfits(model: StoredModel, options: Options) -> dict[str, str]:
    """Find the nodes that cannot run on the shapes that reach them, and give the reason for each."""
    indexer = Indexer(model)
    graph = indexer.index().graph
    sweep = Sweep(indexer, SweepSettings(trust_dim_names=options.trust_dim_names))
    with np.errstate(all="ignore"):
        sweep.run()
    misfits = {}
    for node in _needed(graph, options):
        try:
            _require_fit(node, sweep.facts)
        except NotChanged as refusal:
            if refusal.reason in _MISFITS:
                misfits[f'{node.operation.op_type} "{label_of(node)}"'] = refusal.detail
    return misfits


def _needed(graph: Graph, options: Options) -> list[Node]:
    """List the nodes between the inputs and outputs that are asked for, in order."""
    names = set(options.outputs or (value.name for value in graph.sink.inputs if value))
    cut, needed = set(options.inputs or ()), []
    for node in reversed(list(graph)):
        if any(value and value.name in names and value.name not in cut for value in node.outputs):
            names.update(value.name for value in node.reads())
            needed.append(node)
    return needed[::-1]


def _require_fit(node: Node, facts: FactTable) -> None:
    """Refuse a node that cannot run on the shapes of its inputs.

    The shape rules take a node to be valid, so ONNX's inference is asked too, and what that overlooks is tested.
    """
    operation, inputs = node.operation, [value.fact if value else None for value in node.inputs]
    if node.refusal and node.refusal.reason in _MISFITS:
        raise node.refusal
    if not operation.known or operation.domain or node.subgraphs:
        return
    by_onnx(Site(operation, [0] * len(node.outputs), facts, False), *inputs)
    shapes = [value.fact.shape for value in (*node.inputs[:2], node.outputs[0]) if value]
    match node.kind, shapes:
        case "Reshape", [tuple(source), _, tuple(target)]:
            what, have, need = "elements", _count(source), _count(target)
        case "Gemm", [(_, _) as a, (_, _) as b, _]:
            what, have, need = (
                "features",
                a[not operation.attributes["transA"]],
                b[bool(operation.attributes["transB"])],
            )
        case "Conv", [(_, channels, *_), (_, int(per_group), *_), _]:
            what, have, need = "channels", channels, per_group * operation.attributes["group"]
        case _:
            return
    if isinstance(have, int) and isinstance(need, int):
        require(have == need, Reason.SHAPE_MISMATCH, "it needs {} {}, and gets {}", need, what, have)


def _count(shape: Sequence[Dim]) -> Dim | None:
    sizes = [size for size in shape if isinstance(size, int)]
    return prod(sizes) if len(sizes) == len(shape) else None
