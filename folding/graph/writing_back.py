"""Write the index back into the protos: settle names, order, initializers and annotations."""

from collections import ChainMap
from collections.abc import Collection, Iterable
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from folding.dtypes import FLOATS
from folding.errors import Reason
from folding.graph.annotations import correct
from folding.graph.claims import settle_claims
from folding.graph.indexing import constant_tensor
from folding.graph.ir import Graph, Module, Node, Value
from folding.kernels.registry import OWN_DOMAINS
from folding.storage.model import bodies_of, nodes_of


class Style(NamedTuple):
    hoist_constants: bool = True  # Constant nodes become initializers
    write_shapes: bool = False  # every value gets an annotation
    complete_outputs: bool = False  # the outputs' annotations get all that is known
    constant_outputs: bool = True  # a folded output of the model is a Constant node, unless no other node is left


def write_back(module: Module, style: Style, avoided: Collection[str] = ()) -> None:
    """Write the whole model back. The imports of the `avoided` domains go with the last of their nodes."""
    model = module.model.proto
    settle_claims(module)
    _Writer(module, style).graph(module.graph, ChainMap())
    write_back_functions(module, style)
    functions = [root.proto for root in module.functions.values()]
    if len(functions) != len(model.functions):
        del model.functions[:]
        model.functions.extend(function for function in functions if isinstance(function, FunctionProto))
    model.ir_version = max(model.ir_version, 4)
    for function in model.functions:
        _drop_imports(function, [function.node], {*OWN_DOMAINS, *avoided})
    _drop_imports(model, bodies_of(model), {*OWN_DOMAINS, *avoided})
    if not model.opset_import:  # a model needs one, even without nodes
        model.opset_import.add(domain="", version=13)


def write_back_functions(module: Module, style: Style) -> None:
    """Write the bodies of the local functions back into their protos.

    This is also done between sweeps, since the sweep looks into a call by way of the function's proto.
    """
    for body in module.functions.values():
        _Writer(module, style).graph(body, ChainMap())
        assert isinstance(body.proto, FunctionProto)
        imported = any(entry.domain in ("", "ai.onnx") for entry in body.proto.opset_import)
        if not imported and any(not node.domain for node in nodes_of(body.proto.node)):
            body.proto.opset_import.add(domain="", version=body.opset)


def _drop_imports(owner: ModelProto | FunctionProto, bodies: Iterable[Iterable[NodeProto]], domains: set[str]) -> None:
    """Remove the imports of these domains, if no node uses them any more. The next tool does not know them."""
    imports = owner.opset_import
    if any(entry.domain in domains for entry in imports):
        used = {node.domain for body in bodies for node in nodes_of(body)}
        kept = [entry for entry in imports if entry.domain in used or entry.domain not in domains]
        del imports[:]
        imports.extend(kept)


class _Writer:
    def __init__(self, module: Module, style: Style) -> None:
        self.module = module
        self.style = style

    def graph(self, graph: Graph, outer: ChainMap[str, Value]) -> None:
        proto, nodes = graph.proto, list(graph)
        declared = [value.name for value in graph.inputs]
        results = [value for node in nodes for value in node.outputs if value]
        scope = self._settle_names(graph, results, outer)
        for node in nodes:
            for subgraph in node.subgraphs.values():
                self.graph(subgraph, scope)
        protos = self._stored(graph)
        node_names = {node.name for node in protos}
        for node in nodes:
            if node.name and node.name in node_names:  # after inlining; runtimes reject that
                node.name = self.module.fresh_name(f"{node.name}_{len(node_names)}")
            node_names.add(node.name)
            protos.append(_node_proto(node))
        del proto.node[:]
        proto.node.extend(protos)
        self._annotate(graph, results)
        outputs = [value for value in graph.sink.inputs if value]
        if isinstance(proto, FunctionProto):
            return
        by_name = {info.name: info for info in proto.input}  # under IR version 3 it lists the initializers too
        del proto.input[:]
        for name, value in zip(declared, graph.inputs):
            by_name[name].name = value.name
            proto.input.append(by_name[name])
        for info, value in (*zip(proto.output, outputs), *zip(proto.input if graph.owner else (), graph.inputs)):
            info.name = value.name
            complete = (self.style.complete_outputs and not graph.owner) or not info.HasField("type")
            # A Loop of no steps takes its results' shapes from what its body declares, so that stays as it is.
            asked = self._writes_shape(value) and not (graph.owner and graph.owner.kind == "Loop")
            correct(info, value.fact, self.module.named_sizes, complete or asked, inner=graph.owner is not None)

    def _settle_names(self, graph: Graph, results: list[Value], outer: ChainMap[str, Value]) -> ChainMap[str, Value]:
        """Rename values that would clash, or hide an outer one. Those that the outside knows choose first."""
        values = [*graph.inputs, *graph.stored, *results]
        interface = [] if graph.owner else [*graph.inputs, *filter(None, graph.sink.inputs)]
        names = {value.name: value for value in (*(value for value in values if value.pinned), *interface)}
        inner = (node for owner in graph for subgraph in owner.subgraphs.values() for node in subgraph.walk())
        reserved = {value.name for node in inner for value in node.outputs if value and value.pinned} - names.keys()
        for value in values:
            hides = graph.owner and value.name in outer and (value.producer or not value.pinned)
            if hides or value.name in reserved or names.setdefault(value.name, value) is not value:
                value.name = self.module.fresh_name(value.name)
                names[value.name] = value
        return outer.new_child(names)

    def _stored(self, graph: Graph) -> list[NodeProto]:
        """Write the initializers, and give the Constant nodes for what cannot or may not be one."""
        proto, constants = graph.proto, []
        in_function = isinstance(graph.root.proto, FunctionProto)
        if isinstance(proto, GraphProto):
            del proto.initializer[:]
            del proto.sparse_initializer[:]
        for value in graph.stored:
            source = value.proto
            if isinstance(source, SparseTensorProto):
                source.values.name = value.name
            is_result = self.style.constant_outputs and value.is_output and not graph.owner and any(graph)
            fits_node = graph.opset >= 9 or value.fact.dtype in FLOATS  # an older Constant holds only floats
            needs_node = in_function or (is_result and fits_node)
            if isinstance(source, NodeProto) and (needs_node or value.pinned or not self.style.hoist_constants):
                source.output[0] = value.name
                constants.append(source)
            elif isinstance(source, SparseTensorProto) and isinstance(proto, GraphProto):
                proto.sparse_initializer.append(source)
            elif isinstance(source, SparseTensorProto):
                constants.append(NodeProto(op_type="Constant", output=[value.name]))
                constants[-1].attribute.add(name="sparse_value", type="SPARSE_TENSOR", sparse_tensor=source)
            elif isinstance(proto, GraphProto) and (isinstance(source, TensorProto) or not needs_node):
                tensor = self._fill(proto.initializer.add(), value)
                tensor.name = value.name
                if isinstance(source, NodeProto) and (source.doc_string or source.metadata_props):
                    tensor.MergeFrom(
                        TensorProto(doc_string=source.doc_string or None, metadata_props=source.metadata_props)
                    )
            else:
                constants.append(NodeProto(op_type="Constant", output=[value.name]))
                self._fill(constants[-1].attribute.add(name="value", type="TENSOR").t, value)
        return constants

    def _fill(self, target: TensorProto, value: Value) -> TensorProto:
        source = constant_tensor(value.proto.attribute[0]) if isinstance(value.proto, NodeProto) else value.proto
        if isinstance(source, TensorProto):
            target.CopyFrom(source)
        else:
            assert value.tensor
            self.module.model.fill(target, value.tensor)
        return target

    def _writes_shape(self, value: Value) -> bool:
        """Tell whether to annotate a value with its shape.

        The result of a node that is left alone for ONNX's shape inference gets none, so that this sees no more than it
        did.
        """
        frozen = value.producer and value.producer.frozen
        return self.style.write_shapes and not (frozen and frozen.reason == Reason.RUNTIMES_DISAGREE)

    def _annotate(self, graph: Graph, results: list[Value]) -> None:
        infos = []
        for value in (*graph.inputs, *(value for value in graph.stored if value.proto is not None), *results):
            info, complete = value.info, self._writes_shape(value)
            if info is None and complete and value.producer and value.fact.dtype and not value.is_output:
                info = ValueInfoProto()
            if info is not None:
                info.name = value.name
                # ONNX's inference takes an initializer's annotation for all there is to know, even one without a shape.
                correct(
                    info,
                    value.fact,
                    self.module.named_sizes,
                    complete or isinstance(value.proto, NodeProto),
                    inner=True,
                )
                infos.append(info)
        del graph.proto.value_info[:]
        graph.proto.value_info.extend(infos)


def _node_proto(node: Node) -> NodeProto:
    proto = node.proto
    if proto is None:
        proto = NodeProto(
            op_type=node.operation.op_type, domain=node.operation.domain or None, attribute=node.operation.protos
        )
        if node.template:
            proto.metadata_props.extend(node.template.metadata_props)
            if node.template.doc_string:
                proto.doc_string = node.template.doc_string
    if node.name != proto.name:
        proto.name = node.name
    proto.input[:] = [value.name if value else "" for value in node.inputs]
    proto.output[:] = [value.name if value else "" for value in node.outputs]
    return proto
