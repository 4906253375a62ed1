"""onnxfold as a pass of `onnx_ir`, the graph library behind PyTorch's exporter. Needs the extra `[ir]`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

import numpy as np
from onnx import TensorProto

try:
    import onnx_ir as ir
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("onnxfold.ir needs onnx_ir: pip install onnx-ir", name="onnx_ir") from error

from folding.dtypes import NUMPY, STRING, Array
from folding.storage.model import SET_ASIDE_FROM, Entry, StoredModel
from folding.storage.tensors import Tensor
from onnxfold.keywords import Keywords
from onnxfold.optimization import Optimization, options_from
from onnxfold.reporting.report import Report, Status
from passes.options import Options

__all__ = ["FoldPass"]


class _Borrowed(Tensor):
    """A weight that stays with its owner, and is read only if a fold needs it."""

    def __init__(self, original: ir.TensorProtocol) -> None:
        super().__init__(int(original.dtype), tuple(original.shape.numpy()))
        self.original = original
        self.lazy = isinstance(original, ir.LazyTensor)

    def array(self) -> Array:
        return np.asarray(self.original.numpy()).view(NUMPY[self.dtype])


class FoldPass(ir.passes.InPlacePass):
    """A pass that optimizes a model in place. The keywords are those of `onnxfold.optimize`.

    If anything changes, the model gets new graph objects. Weights that were not rewritten are the same objects still.
    """

    def __init__(self, **options: Unpack[Keywords]) -> None:
        super().__init__()
        self._options = options_from(options, one_model=True)
        self._last_inputs: set[str] | None = None  # as the last call left them
        self.report: Report | None = None  # of the last call

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        stored = StoredModel()

        def set_aside(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            is_elsewhere = isinstance(tensor, ir.ExternalTensor | ir.LazyTensor)
            if tensor.dtype == STRING or not (is_elsewhere or tensor.nbytes >= SET_ASIDE_FROM):
                return tensor
            borrowed = _Borrowed(tensor)
            proto = TensorProto(name=tensor.name, data_type=borrowed.dtype, dims=borrowed.shape)
            proto.raw_data = stored.set_aside(Entry(borrowed))
            return ir.serde.TensorProtoTensor(proto)

        def restore(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            entry = stored.entry(tensor.raw.raw_data) if isinstance(tensor.raw, TensorProto) else None
            if entry is None or not isinstance(entry.payload, Tensor):
                return tensor
            if isinstance(entry.payload, _Borrowed):
                return entry.payload.original
            return ir.Tensor(np.ascontiguousarray(entry.payload.array()), tensor.dtype, name=tensor.name)

        light = model.clone()
        _map_tensors(light, set_aside)
        valueless = _valueless_to_inputs(light)
        stored.proto = ir.to_proto(light)
        options = self._options_for(model)
        if options.inputs is not None:
            options = replace(options, inputs=[*options.inputs, *valueless])
        optimization = Optimization(stored, options)
        optimization.time()
        self.report = optimization.report()
        if optimization.status == Status.SUCCESS:
            result = ir.from_proto(stored.proto)
            _map_tensors(result, restore)
            for value in list(result.graph.inputs):
                if value.name in valueless:
                    result.graph.initializers[value.name] = value
                    if not valueless[value.name]:
                        result.graph.inputs.remove(value)
            model.graph, model.ir_version = result.graph, result.ir_version
            model.functions.clear()
            model.functions.update(result.functions)
        self._last_inputs = _inputs_of(model)
        return ir.passes.PassResult(model, modified=optimization.status == Status.SUCCESS)

    def _options_for(self, model: ir.Model) -> Options:
        """Give the options for this model, adapted if it is the pass's own result.

        There, as in a later step of a `PassManager`, the axes, inputs and ops that the options name may be gone.
        """
        options = self._options
        if self._last_inputs is None or not _inputs_of(model) <= self._last_inputs:
            return options
        return options.for_result(node.op_type for body in _bodies(model) for node in body.all_nodes())


def _inputs_of(model: ir.Model) -> set[str]:
    return {f"{value.name}: {value.type}{value.shape}" for value in model.graph.inputs}


def _bodies(model: ir.Model) -> list[ir.Graph | ir.Function]:
    return [model.graph, *model.functions.values()]


def _valueless_to_inputs(model: ir.Model) -> dict[str, bool]:
    """Turn each initializer without a value into an input, and tell for each whether it was one already.

    A proto cannot hold an initializer that gets its value later.
    """
    were_inputs = {}
    for graph in (model.graph, *model.graph.subgraphs()):
        for name in [name for name, value in graph.initializers.items() if value.const_value is None]:
            value = graph.initializers.pop(name)
            were_inputs[name] = value.is_graph_input()
            if not value.is_graph_input():
                model.graph.inputs.append(value)
    return were_inputs


def _map_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    bodies = _bodies(model)
    for graph in (model.graph, *(inner for body in bodies for inner in body.subgraphs())):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = change(value.const_value)
    nodes = [node for body in bodies for node in body.all_nodes()]
    owners: list[ir.Function | ir.Node] = [*model.functions.values(), *nodes]
    for owner in owners:
        for name, attribute in list(owner.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
                owner.attributes[name] = ir.AttrTensor(name, change(attribute.value), attribute.doc_string)
            elif attribute.type == ir.AttributeType.TENSORS and attribute.value is not None:
                owner.attributes[name] = ir.AttrTensors(name, [*map(change, attribute.value)], attribute.doc_string)
