"""onnxfold as a pass of `onnx_ir`, the graph library behind PyTorch's exporter. Needs the extra `[ir]`."""

from collections.abc import Callable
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

__all__ = ["FoldPass"]


class _Borrowed(Tensor):
    """A weight that stays with its owner, and is read only if a fold needs it."""

    def __init__(self, original: ir.TensorProtocol) -> None:
        super().__init__(int(original.dtype), tuple(original.shape.numpy()))
        self.original = original

    def array(self) -> Array:
        return np.asarray(self.original.numpy()).view(NUMPY[self.dtype])


class FoldPass(ir.passes.InPlacePass):
    """Optimizes a model in place; the keywords are those of `onnxfold.optimize`.

    If anything changes, the model gets new graph objects. Weights that were not rewritten are the same objects still.
    """

    def __init__(self, **options: Unpack[Keywords]) -> None:
        super().__init__()
        self._options = options_from(options)
        self.report: Report | None = None  # of the last call

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        stored = StoredModel()

        def set_aside(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            is_large = tensor.dtype != STRING and tensor.nbytes >= SET_ASIDE_FROM
            if not is_large and not isinstance(tensor, ir.ExternalTensor):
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
        stored.proto = ir.to_proto(light)
        optimization = Optimization(stored, self._options)
        self.report = optimization.report()
        if optimization.status == Status.SUCCESS:
            result = ir.from_proto(stored.proto)
            _map_tensors(result, restore)
            model.graph, model.ir_version = result.graph, result.ir_version
            model.functions.clear()
            model.functions.update(result.functions)
        return ir.passes.PassResult(model, modified=optimization.status == Status.SUCCESS)


def _map_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in (model.graph, *(inner for body in bodies for inner in body.subgraphs())):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = change(value.const_value)
    for node in (node for body in bodies for node in body.all_nodes() if node.op_type == "Constant"):
        attribute = node.attributes.get("value")
        if attribute is not None and not attribute.is_ref():
            node.attributes["value"] = ir.AttrTensor("value", change(attribute.as_tensor()))
