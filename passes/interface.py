"""The options that change a model's inputs and outputs, in the order in which they apply."""

from collections.abc import Collection, Mapping

import numpy as np

from folding.analysis.numbering import Policy
from folding.analysis.sweep import Sweep
from folding.graph import binding, cutting, interface
from folding.graph.annotations import NamedSizes
from folding.graph.indexing import Indexer
from folding.shapes.facts import Fact
from folding.storage.model import StoredModel
from passes.options import Options


def apply_interface(model: StoredModel, options: Options) -> bool:
    """Before the passes. The answer is whether the interface changed."""
    graph = model.proto.graph

    def declared() -> list[bytes]:
        return [info.SerializeToString() for info in (*graph.input, *graph.output)]

    before = declared()
    if options.freeze_initializers:
        interface.freeze_initializers(model.proto)
    inner = set(options.inputs or ()) - {info.name for info in graph.input}
    named = {*options.input_shape, *options.input_value}
    _specialise(model, options, named - inner, options.dim)
    if options.outputs:
        interface.select_outputs(graph, options.outputs)
    if options.inputs is not None:
        names = [name for name in options.inputs if name in inner or name not in options.input_value]
        cutting.select_inputs(model.proto, names, *_inferred(model, options))
        _specialise(model, options, named & inner, {})
    if options.drop_unread_inputs:  # now too, or a pass might take a shape from one
        cutting.drop_unread_inputs(model.proto)
    return declared() != before or bool(inner)


def settle_inputs(model: StoredModel, options: Options) -> bool:
    """After the passes, which may have removed the last reader of an input. The answer is whether one went."""
    if options.inputs is None and not options.drop_unread_inputs:
        return False
    dropped = cutting.drop_unread_inputs(model.proto, () if options.drop_unread_inputs else options.inputs or ())
    if options.inputs is not None:
        cutting.require_only(model.proto.graph, options.inputs)
    return dropped


def _specialise(model: StoredModel, options: Options, names: Collection[str], sizes: Mapping[str, int]) -> None:
    shapes = {name: shape for name, shape in options.input_shape.items() if name in names}
    if shapes or sizes:
        interface.fix_axes(model.proto.graph, shapes, sizes, options.distinct_dims)
    if values := {name: np.asarray(value) for name, value in options.input_value.items() if name in names}:
        binding.bind_inputs(model, values, options.distinct_dims)


def _inferred(model: StoredModel, options: Options) -> tuple[dict[str, Fact], NamedSizes]:
    """Give the fact of each value of the main graph by its name, and what the names of axes stand for."""
    indexer = Indexer(model)
    graph = indexer.index().graph
    with np.errstate(all="ignore"):
        Sweep(indexer, Policy(trust_shapes=options.trust_shapes, trust_dim_names=options.trust_dim_names)).run()
    values = (*graph.inputs, *graph.stored, *(value for node in graph for value in node.outputs if value))
    return {value.name: value.fact for value in values}, indexer.module.named_sizes
