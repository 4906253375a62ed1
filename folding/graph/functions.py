"""Local functions as their callers see them."""

from collections.abc import Iterable

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from folding.errors import OnnxFoldError
from folding.storage.model import nodes_of, subgraphs_of


def specialised(function: FunctionProto, attributes: Iterable[AttributeProto], given: Iterable[bool]) -> FunctionProto:
    """A copy of a function for one call: with the call's attributes, and without the inputs that it omits."""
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


def inlined(model: ModelProto) -> ModelProto:
    """The model with every call of a local function replaced by the function's body.

    ONNX's inliner does not look at a function's default attributes. So they are added to the calls, and callers go
    first: only then is it known which attributes they pass on.
    """
    from onnx import inliner

    for entry in (entry for function in model.functions for entry in function.opset_import):
        if all(entry.domain != own.domain for own in model.opset_import):
            model.opset_import.append(entry)
    while count := len(model.functions):
        defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
        for node in nodes_of(model.graph.node):
            given = {attribute.name for attribute in node.attribute}
            own = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(attribute for attribute in own if attribute.name not in given)
        called = {(node.domain, node.op_type) for function in model.functions for node in nodes_of(function.node)}
        outermost = [key[:2] for key in defaults if key[:2] not in called]
        try:
            model = inliner.inline_selected_functions(model, outermost, exclude=not outermost)
        except Exception as error:  # the inliner's own classes are not exported
            raise OnnxFoldError(f"the functions cannot be inlined: {error}") from None
        if len(model.functions) == count:
            break
    return model
