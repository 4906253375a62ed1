"""Build the index over a model's protos: resolve names by scope, check the structure, and sort the nodes."""

from collections import Counter
from collections.abc import Callable

from onnx import IR_VERSION, AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from folding import limits
from folding.errors import Kept, NotChanged, OnnxFoldError, Reason
from folding.graph.ir import Graph, Module, Node, Value, label_of
from folding.graph.ordering import in_order
from folding.graph.protection import protect, protect_shadowed, protect_statistics
from folding.kernels.registry import load_domain
from folding.ops.operations import Operations
from folding.storage.model import StoredModel, tensors_in
from folding.storage.tensors import Tensor
from folding.storage.wire import fields

KEEP_KEY = "onnxfold.keep"
_DEVICE_CONFIGURATIONS = 10  # a field of NodeProto

Guard = Callable[[str, str], NotChanged | None]  # from a node's op type and name to why it may not be touched

_PLAIN_TYPES = frozenset(map(AttributeProto.AttributeType.Value, ("INT", "INTS", "FLOAT", "FLOATS", "STRING")))

# For each plain attribute of Constant: its field, and the dtype and field of the tensor that holds the same.
_PLAIN_CONSTANTS = {
    "value_int": ("i", TensorProto.INT64, "int64_data"),
    "value_ints": ("ints", TensorProto.INT64, "int64_data"),
    "value_float": ("f", TensorProto.FLOAT, "float_data"),
    "value_floats": ("floats", TensorProto.FLOAT, "float_data"),
    "value_string": ("s", TensorProto.STRING, "string_data"),
    "value_strings": ("strings", TensorProto.STRING, "string_data"),
}


def constant_tensor(attribute: AttributeProto) -> TensorProto | None:
    """Give the tensor that an attribute of a Constant holds, or None if it is sparse or a reference."""
    if attribute.ref_attr_name:
        return None
    if attribute.name == "value":
        return attribute.t
    if attribute.name not in _PLAIN_CONSTANTS:
        return None
    field, dtype, target = _PLAIN_CONSTANTS[attribute.name]
    values, is_list = getattr(attribute, field), attribute.name.endswith("s")
    tensor = TensorProto(data_type=dtype, dims=[len(values)] if is_list else [])
    getattr(tensor, target).extend(values if is_list else [values])
    return tensor


class _Scope:
    def __init__(self, graph: Graph, outer: "_Scope | None") -> None:
        self.graph = graph
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[str, Value] = {}
        self.pending: set[Node | Value] = set()  # nodes and Constants that come later in the file than the reader
        self.in_order = True

    def define(self, name: str, producer: Node | None = None, position: int = 0) -> Value:
        if name in self.values:
            raise OnnxFoldError(f'the value "{name}" is defined twice')
        value = self.values[name] = Value(name, self.graph, producer, position)
        return value

    def read(self, name: str, reader: Node) -> Value:
        scope = self
        while (value := scope.values.get(name)) is None:
            if scope.outer is None:
                who = "is an output of the graph" if reader is self.graph.sink else f'is read by "{label_of(reader)}"'
                raise OnnxFoldError(f'the value "{name}" {who}, but is never defined')
            scope = scope.outer
        if (value.producer or value) in scope.pending:
            scope.in_order = False
        return value


class Indexer:
    def __init__(self, model: StoredModel, guard: Guard | None = None) -> None:
        self.module = Module(model)
        self._guard = guard
        if guard:
            self.module.is_kept = lambda name: isinstance(guard("", name), Kept)
        self._functions = {(function.domain, function.name) for function in model.proto.functions}
        self._is_newer = model.proto.ir_version > IR_VERSION  # than the installed onnx
        self._constants: dict[bytes, Tensor | None] = {}
        self._tables: dict[frozenset[tuple[str, int]], Operations] = {}

    def index(self) -> Module:
        module, proto = self.module, self.module.model.proto
        if not proto.opset_import and proto.ir_version >= 3:
            raise OnnxFoldError("the model imports no opset: it is cut off, or was not written by an ONNX exporter")
        opsets = {entry.domain: entry.version for entry in proto.opset_import} or {"": 1}
        module.graph = self._graph(proto.graph, self._operations(opsets), None, None)
        module.functions = {(f.domain, f.name, f.overload): self.function(f) for f in proto.functions}
        module.node_counts = count_nodes(module)
        protect(module)
        return module

    def function(self, proto: FunctionProto) -> Graph:
        """Index the body of a function. If it imports no standard opset it gets the model's, in case it needs one."""
        opsets = {"": self.module.graph.opset} | {entry.domain: entry.version for entry in proto.opset_import}
        return self._graph(proto, self._operations(opsets), None, None)

    def _operations(self, opsets: dict[str, int]) -> Operations:
        for domain in opsets:
            load_domain(domain)
        return self._tables.setdefault(frozenset(opsets.items()), Operations(opsets, self._functions))

    def _graph(
        self, proto: GraphProto | FunctionProto, operations: Operations, owner: Node | None, outer: _Scope | None
    ) -> Graph:
        graph = Graph(proto, operations, owner)
        scope = _Scope(graph, outer)
        if scope.depth > limits.GRAPH_DEPTH:
            raise OnnxFoldError(f"subgraphs are nested more than {limits.GRAPH_DEPTH} deep")
        if isinstance(proto, GraphProto):
            self._define_inputs(proto, scope)
            outputs = [info.name for info in proto.output]
        else:
            graph.inputs = [scope.define(name) for name in proto.input]
            outputs = list(proto.output)
        entries = [self._node(node_proto, scope) for node_proto in proto.node]
        nodes = [entry for entry in entries if isinstance(entry, Node)]
        try:  # protobuf hands over text that is not UTF-8 as bytes
            "".join([*scope.values, *[node.name + node.operation.op_type + node.operation.domain for node in nodes]])
        except TypeError:
            raise OnnxFoldError("a name in the model is not valid UTF-8: the file is corrupt") from None
        scope.pending.update(entries)
        for entry in entries:
            if isinstance(entry, Node):
                self._resolve(entry, scope)
            scope.pending.remove(entry)
        graph.sink.inputs = [scope.read(name, graph.sink) for name in outputs]
        graph.sink.start_reading()
        for info in proto.value_info:
            if value := scope.values.get(info.name):
                value.info = value.info or info
        for note in proto.quantization_annotation if isinstance(proto, GraphProto) else ():
            for name in {note.tensor_name, *(e.value for e in note.quant_parameter_tensor_names)} & scope.values.keys():
                scope.values[name].pinned = True
        self.module.reordered |= not scope.in_order
        for node in nodes if scope.in_order else in_order(nodes):
            node.link_before(graph.sink)
        self.module.names.update(scope.values)
        return graph

    def _define_inputs(self, proto: GraphProto, scope: _Scope) -> None:
        graph, model = scope.graph, self.module.model
        constants = {tensor.name for tensor in proto.initializer} if model.proto.ir_version < 4 else ()
        graph.inputs = [scope.define(info.name) for info in proto.input if info.name not in constants]
        overridable = dict(scope.values)
        for tensor in proto.initializer:
            values = model.tensor(tensor, tensor.name)
            value = overridable.pop(tensor.name, None)
            if value:
                value.pinned = True
            else:
                value = scope.define(tensor.name)
                value.tensor = values
            value.proto = tensor
            graph.stored[value] = None
        for sparse in proto.sparse_initializer:
            value = overridable.pop(sparse.values.name, None) or scope.define(sparse.values.name)
            value.proto, value.pinned = sparse, True
            graph.stored[value] = None

    def _node(self, proto: NodeProto, scope: _Scope) -> Node | Value:
        op_type, graph = proto.op_type, scope.graph
        if op_type == "Constant" and (constant := self._constant(proto, scope)):
            return constant
        names, attributes = list(proto.output), proto.attribute
        plain = [self._plain(attribute) for attribute in attributes] if attributes else ()
        operation = graph.operations.get(proto.domain, op_type, plain, tuple(map(bool, names)))
        node = Node(operation, graph, proto.name, proto)
        node.outputs = [scope.define(name, node, i) if name else None for i, name in enumerate(names)]
        if self._guard or proto.metadata_props or self._spans_devices(proto):
            node.frozen = self._frozen(proto)
        return node

    def _constant(self, proto: NodeProto, scope: _Scope) -> Value | None:
        if len(proto.attribute) != 1 or len(proto.output) != 1 or proto.input or proto.domain not in ("", "ai.onnx"):
            return None
        attribute, name = proto.attribute[0], proto.output[0]
        key = attribute.SerializeToString()
        if key not in self._constants:
            stored = constant_tensor(attribute)
            self._constants[key] = None if stored is None else self.module.model.tensor(stored, name)
        if self._constants[key] is None or not name:
            return None
        value = scope.define(name)
        value.tensor, value.proto = self._constants[key], proto
        if self._guard or proto.metadata_props or self._spans_devices(proto):
            value.pinned = isinstance(self._frozen(proto), Kept)
        scope.graph.stored[value] = None
        return value

    def _spans_devices(self, proto: NodeProto) -> bool:
        """Tell whether a node has device configurations.

        In a model that is newer than the installed onnx, the field may be there without a name.
        """
        if not self._is_newer:
            return bool(getattr(proto, "device_configurations", None))
        data = proto.SerializeToString()
        return any(field[0] == _DEVICE_CONFIGURATIONS for field in fields(data, 0, len(data)))

    def _frozen(self, proto: NodeProto) -> NotChanged | None:
        if self._spans_devices(proto):
            return Kept(Reason.MULTI_DEVICE, "it carries a multi-device annotation")
        if any(entry.key == KEEP_KEY for entry in proto.metadata_props):
            return Kept(Reason.EXCLUDED, f"it carries the metadata key {KEEP_KEY}")
        label = proto.name or next(iter(proto.output), "")
        return self._guard(proto.op_type, label) if self._guard and isinstance(label, str) else None

    def _resolve(self, node: Node, scope: _Scope) -> None:
        assert node.proto
        node.inputs = [scope.read(name, node) if name else None for name in node.proto.input]
        node.start_reading()
        if node.operation.has_subgraphs:
            protos = {f"{a.name}[{i}]": g for a in node.proto.attribute for i, g in enumerate(a.graphs)}
            protos |= {a.name: a.g for a in node.proto.attribute if a.HasField("g")}
            node.subgraphs = {name: self._graph(g, scope.graph.operations, node, scope) for name, g in protos.items()}
            protect_shadowed(node)
        elif node.kind == "BatchNormalization":
            protect_statistics(node)
        if isinstance(node.frozen, Kept):
            for value in filter(None, node.outputs + node.inputs * (node.frozen.reason == Reason.MULTI_DEVICE)):
                value.pinned = True

    def _plain(self, attribute: AttributeProto) -> AttributeProto:
        """Give an attribute as kernels need it: without its subgraphs, and with the bytes of its tensor."""
        if attribute.type in _PLAIN_TYPES:
            return attribute
        if attribute.HasField("g") or attribute.type == AttributeProto.GRAPHS:
            return AttributeProto(name=attribute.name, type=attribute.type or AttributeProto.GRAPH)
        whole = AttributeProto()
        whole.CopyFrom(attribute)
        self.module.model.restore(tensors_in([whole]))
        return whole


def count_nodes(module: Module) -> dict[str, int]:
    """Count the nodes by op type. Constant nodes are left out, since they are data and not work."""
    counts = Counter(node.operation.op_type for node in module.nodes())
    return {op_type: count for op_type, count in counts.most_common() if op_type != "Constant"}
