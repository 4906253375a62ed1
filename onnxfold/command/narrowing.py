"""In a folder, an option that names an input, an axis, an output or an op applies to the models that have it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from folding.errors import OnnxFoldError, listing, nearest
from folding.graph.interface import value_names
from folding.ops import contrib
from folding.ops.schemas import standard_op_types
from folding.storage.model import nodes_of
from onnxfold.checking.sizes import dynamic_axes, fed_inputs, key_of
from passes.options import Options

Names = Mapping[str, Collection[str]]  # for each option, the names that it may take on one model


def names_in(model: ModelProto) -> Names:
    graph = model.graph
    inputs = {info.name for info in graph.input} | ({""} if len(fed_inputs(graph)) == 1 else set())
    axes, values = list(dynamic_axes(graph)), value_names(graph)
    nodes = [node for own in (graph.node, *(body.node for body in model.functions)) for node in nodes_of(own)]
    ops = standard_op_types().union(*contrib.OPS.values(), *({node.op_type, node.domain} for node in nodes))
    return {
        "dim": {axis.name for axis in axes},
        "check_dim": set(map(key_of, axes)),
        "output_slice": {info.name for info in graph.output},
        **dict.fromkeys(("input_shape", "input_value", "precompute"), inputs),
        **dict.fromkeys(("inputs", "outputs"), values),
        **dict.fromkeys(("only_ops", "skip_ops"), standard_op_types().union(node.op_type for node in nodes)),
        "avoid_ops": ops | {contrib.DOMAIN},
    }


def check_names(options: Options, models: Sequence[Names]) -> None:
    """Raise an error for a name that no model has."""
    for option in models[0] if models else ():
        known = sorted({name for names in models for name in names[option]})
        for name in getattr(options, option) or ():
            if name not in known:
                choices = "" if option.endswith(("ops", "puts")) else f"; they have: {listing(filter(None, known))}"
                flag = f"--{option.replace('_', '-')}"
                raise OnnxFoldError(
                    f'{flag} names "{name}", which no model in the folder has{nearest(name, known)}{choices}'
                )


def narrowed(options: Options, names: Names) -> Options:
    """Give the options for one model."""
    changes: dict[str, Any] = {}
    for option, known in names.items():
        if isinstance(given := getattr(options, option), Mapping):
            changes[option] = {name: value for name, value in given.items() if name in known}
        elif given:
            own = [name for name in given if name in known]
            changes[option] = (own or None) if option in ("inputs", "outputs") else own
    return replace(options, **changes)
