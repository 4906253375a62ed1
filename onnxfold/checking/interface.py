"""Check that a result has the inputs and outputs of its original, except where an option asked for others."""

from collections.abc import Iterable, Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto

from folding.errors import listing
from folding.graph.interface import type_name
from passes.options import Options


def interface_change(before: ModelProto, after: ModelProto, options: Options) -> str | None:
    """Describe the first difference. Shapes are left to the runs: other tools may fix an axis."""
    old, new = before.graph, after.graph
    stored = {tensor.name for tensor in old.initializer}
    may_go = set(options.input_value) | (stored if options.freeze_initializers or before.ir_version < 4 else set())
    if options.drop_unread_inputs:
        may_go |= {info.name for info in old.input}
    may_go -= {info.name for info in new.input}
    inputs = [info.name for info in old.input if info.name not in may_go]
    outputs = options.outputs or [info.name for info in old.output]
    if unknown := [info.name for info in new.output if info.name not in defined(old)]:
        return f"the original has no output {listing(unknown)}"
    if options.inputs is None and (change := _names("input", inputs, new.input)):
        return change
    return (
        _names("output", outputs, new.output)
        or _types("input", old.input, new.input)
        or _types("output", old.output, new.output)
    )


def defined(graph: GraphProto) -> set[str]:
    names = {name for node in graph.node for name in node.output}
    return names | {tensor.name for tensor in graph.initializer} | {info.name for info in graph.input}


def _names(role: str, wanted: Sequence[str], infos: Iterable[ValueInfoProto]) -> str | None:
    old, new = dict.fromkeys(wanted), dict.fromkeys(info.name for info in infos)
    if lost := [name for name in old if name not in new]:
        return f"the result has no {role} {listing(lost)}"
    if added := [name for name in new if name not in old]:
        return f"the original has no {role} {listing(added)}"
    if list(old) != list(new):
        return f"the result orders its {role}s {listing(new)}, and the original {listing(old)}"
    return None


def _types(role: str, before: Iterable[ValueInfoProto], after: Iterable[ValueInfoProto]) -> str | None:
    types = {info.name: type_name(info.type) for info in before}
    for info in after:
        old, new = types.get(info.name), type_name(info.type)
        if old and new and old != new:
            return f'the {role} "{info.name}" is {new} in the result, and {old} in the original'
    return None
