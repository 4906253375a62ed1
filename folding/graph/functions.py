"""Local functions: their bodies with a caller's attributes filled in, and inlining them."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, defs

from folding.errors import OnnxFoldError
from folding.graph.ir import FunctionKey
from folding.ops import contrib
from folding.storage.model import nodes_of, subgraphs_of


def specialised(function: FunctionProto, attributes: Iterable[AttributeProto], given: Iterable[bool]) -> FunctionProto:
    """Copy a function for one call, with the call's attributes and without the inputs that it omits."""
    copy = FunctionProto()
    copy.CopyFrom(function)
    actual = {attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)}
    omitted = set(function.input) - {name for name, present in zip(function.input, given) if present}
    copy.input[:] = [name for name in function.input if name not in omitted]
    for node in list(nodes_of(copy.node)):
        _bind(node, actual)
    _omit(copy.node, omitted)
    return copy


def _bind(node: NodeProto, actual: dict[str, AttributeProto]) -> None:
    for position in reversed(range(len(node.attribute))):
        attribute = node.attribute[position]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in actual:
            attribute.CopyFrom(actual[reference])
            attribute.name = name
        elif reference:
            del node.attribute[position]


def _omit(nodes: Iterable[NodeProto], omitted: set[str]) -> None:
    for node in nodes if omitted else ():
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for graph in subgraphs_of(node.attribute):
            own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
            _omit(graph.node, omitted - own)


def yields_to_runtime(function: FunctionProto) -> bool:
    """Tell whether a runtime may have an op of this name, which it then runs in place of the function."""
    if function.domain.startswith(("com.microsoft", "com.ms.")):
        return True
    domain = "" if function.domain == "ai.onnx" else function.domain
    opset = next((entry.version for entry in function.opset_import if entry.domain == function.domain), 2**31 - 1)
    return defs.has(function.name, opset, domain) or function.name in contrib.OPS.get(domain, ())


def default_nodes(function: FunctionProto) -> Iterator[NodeProto]:
    """Yield the nodes of the graphs that are the defaults of a function's attributes."""
    return nodes_of(node for graph in subgraphs_of(function.attribute_proto) for node in graph.node)


def _all_nodes(function: FunctionProto) -> list[NodeProto]:
    return [*nodes_of(function.node), *default_nodes(function)]


def _model_nodes(model: ModelProto) -> list[NodeProto]:
    return [*nodes_of(model.graph.node), *(node for function in model.functions for node in _all_nodes(function))]


def _key(function: FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def _callee(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def inlined(model: ModelProto) -> ModelProto:
    """Give the model with every call of a local function replaced by the function's body.

    ONNX's inliner does not look at a function's default attributes. So they are added to the calls, and callers go
    first: only then is it known which attributes they pass on.
    """
    from onnx import inliner

    for entry in (entry for function in model.functions for entry in function.opset_import):
        if all(entry.domain != own.domain for own in model.opset_import):
            model.opset_import.append(entry)
    originals = {_key(function): deepcopy(function) for function in model.functions}
    del model.functions[:]
    model.functions.extend(function for function in originals.values() if not yields_to_runtime(function))
    # The inliner picks functions by domain and name, so each overload gets a name of its own meanwhile.
    aliases = {key: (key[0], f"{key[1]}:{key[2]}", "") for key in map(_key, model.functions) if key[2]}
    _rename(model, aliases)
    while count := len(model.functions):
        defaults = {_key(function): function.attribute_proto for function in model.functions}
        for node in nodes_of(model.graph.node):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(own for own in defaults.get(_callee(node), ()) if own.name not in given)
        called = {_callee(node) for function in model.functions for node in _all_nodes(function)}
        outermost = [key[:2] for key in defaults if key not in called]
        try:
            model = inliner.inline_selected_functions(model, outermost, exclude=not outermost)
        except Exception as error:  # the inliner's own classes are not exported
            raise OnnxFoldError(f"the functions cannot be inlined: {error}") from None
        if len(model.functions) == count:
            break
    _rename(model, {alias: key for key, alias in aliases.items()})
    _restore_called(model, originals)
    return model


def _rename(model: ModelProto, names: Mapping[FunctionKey, FunctionKey]) -> None:
    for node in _model_nodes(model):
        if name := names.get(_callee(node)):
            _, node.op_type, node.overload = name
    for function in model.functions:
        if name := names.get(_key(function)):
            _, function.name, function.overload = name


def _restore_called(model: ModelProto, originals: dict[FunctionKey, FunctionProto]) -> None:
    """Put back the functions that were not to be inlined, with those that they call."""
    present, needed, pending = set(map(_key, model.functions)), set[FunctionKey](), _model_nodes(model)
    while pending:
        if (key := _callee(pending.pop())) in originals and key not in needed:
            needed.add(key)
            pending += _all_nodes(originals[key])
    model.functions.extend(function for key, function in originals.items() if key in needed and key not in present)
