"""The options that change a model's inputs and outputs, in the order in which they apply."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from folding.analysis.numbering import SweepSettings
from folding.analysis.sweep import Sweep
from folding.errors import OnnxFoldError, listing, nearest
from folding.graph import binding, cutting, interface
from folding.graph.annotations import SameAxes, declared_dims, fixed_size
from folding.graph.indexing import Indexer
from folding.graph.output_slices import slice_output
from folding.shapes.dims import Dim
from folding.shapes.facts import Fact
from folding.storage.model import StoredModel
from passes.options import Options


@dataclass
class Interface:
    """What the options did to a model's inputs and outputs."""

    changed: bool = False
    same_axes: SameAxes = field(default_factory=dict)  # of inputs that a cut has made needless
    fixed: list[str] = field(default_factory=list)  # inputs that no option named, with an axis fixed by its name
    measured: list[str] = field(default_factory=list)  # inputs whose axes give their sizes to one that has a value
    stand_ins: dict[str, binding.OpenAxis] = field(default_factory=dict)  # by the name of the input that stands in
    closed: dict[tuple[str, int], Dim] = field(default_factory=dict)  # the sizes that open axes turned out to have
    warnings: list[str] = field(default_factory=list)


def apply_interface(model: StoredModel, options: Options) -> Interface:
    """Apply the options that come before the passes."""
    graph, done = model.proto.graph, Interface()

    def declared() -> list[bytes]:
        return [info.SerializeToString() for info in (*graph.input, *graph.output)]

    before = declared()
    if options.freeze_initializers:
        interface.freeze_initializers(model.proto)
    inner = set(options.inputs or ()) - {info.name for info in graph.input}
    named = {*options.input_shape, *options.input_value}
    _specialise(model, options, named - inner, options.dim, done)
    if options.outputs:
        interface.select_outputs(graph, options.outputs)
    if options.inputs is not None:
        names = [name for name in options.inputs if name in inner or name not in options.input_value]
        done.same_axes = cutting.select_inputs(model.proto, names, _facts_by_name(model, options))
        _specialise(model, options, named & inner, {}, done)
    facts = _facts_by_name(model, options) if options.output_slice else {}
    for name, index in options.output_slices.items():
        slice_output(model.proto, name, index, facts[name].shape if name in facts else None)
    for name in options.precompute:
        if name not in {info.name for info in graph.input}:
            own = listing(info.name for info in graph.input)
            hint = nearest(name, [info.name for info in graph.input])
            raise OnnxFoldError(f'--precompute takes inputs, and "{name}" is none{hint}; the inputs are: {own}')
    if options.drop_unread_inputs:  # now too, or a pass might take a shape from one
        cutting.drop_unread_inputs(model.proto)
    done.changed = declared() != before or bool(inner or options.output_slice)
    return done


def settle_inputs(model: StoredModel, options: Options, done: Interface) -> bool:
    """Remove the unread inputs that the options let go, and tell whether there were any.

    This comes after the passes, which may have removed the last reader of an input.
    """
    if done.stand_ins:
        cutting.drop_unread_inputs(model.proto, {info.name for info in model.proto.graph.input} - done.stand_ins.keys())
        for info in model.proto.graph.input:
            if info.name in done.stand_ins:
                raise OnnxFoldError(done.stand_ins[info.name].error)
    if options.inputs is None and not options.drop_unread_inputs:
        return False
    dropped = cutting.drop_unread_inputs(model.proto, () if options.drop_unread_inputs else options.inputs or ())
    if options.inputs is not None:
        cutting.require_only(model.proto.graph, options.inputs)
    return dropped


def _specialise(
    model: StoredModel, options: Options, names: Collection[str], sizes: Mapping[str, int], done: Interface
) -> None:
    graph = model.proto.graph
    others = {info.name: interface.describe(info) for info in graph.input} if names or sizes else {}
    shapes = {name: shape for name, shape in options.input_shape.items() if name in names}
    for name, shape in shapes.items():
        info = interface.input_named(graph, name)
        others.pop(info.name, None)
        for axis, (dim, size) in enumerate(zip(declared_dims(info) or (), shape)):
            if fixed_size(dim) is not None and not isinstance(size, int):
                why = "its nodes may hold that size as a constant, so export the model again with a dynamic axis"
                done.warnings.append(f'axis {axis} of "{info.name}" stays fixed at {dim.dim_value}: {why}')
    if shapes or sizes:
        interface.fix_axes(graph, shapes, sizes, options.distinct_dims)
    if values := {name: np.asarray(value) for name, value in options.input_value.items() if name in names}:
        measured, stand_ins = binding.bind_inputs(model, values, options.distinct_dims, options.trust_dim_names)
        done.measured += measured
        done.stand_ins |= stand_ins
    done.fixed += (
        info.name for info in graph.input if info.name in others and others[info.name] != interface.describe(info)
    )


def _facts_by_name(model: StoredModel, options: Options) -> dict[str, Fact]:
    indexer = Indexer(model)
    graph = indexer.index().graph
    with np.errstate(all="ignore"):
        Sweep(indexer, SweepSettings(trust_shapes=options.trust_shapes, trust_dim_names=options.trust_dim_names)).run()
    values = (*graph.inputs, *graph.stored, *(value for node in graph for value in node.outputs if value))
    return {value.name: value.fact for value in values}
