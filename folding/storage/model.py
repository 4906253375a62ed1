"""A model whose large tensors are left on disk. Its proto holds a short token in the place of each."""

import os
from collections.abc import Iterable, Iterator
from copy import copy
from math import prod
from pathlib import Path
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from folding import limits
from folding.dtypes import NAMES, NUMPY, PACKED_BITS, STRING, stored_bytes
from folding.errors import OnnxFoldError
from folding.storage.elements import array_of, encoded, typed_field
from folding.storage.files import ByteRange, Source, same_file
from folding.storage.tensors import ArrayTensor, RawTensor, Tensor
from folding.storage.varints import VarintTensor
from folding.storage.wire import RAW_DATA, VARINT_FIELDS, header

SET_ASIDE_FROM = 4096  # bytes
TOKEN_BYTES = 24


class Entry(NamedTuple):
    payload: ByteRange | Tensor
    field: int = RAW_DATA  # the field of TensorProto that it came from
    external: bool = False  # whether it belongs in a data file, if the model has one
    reference: int = 0  # bytes that the input took to say where in a data file it is


class StoredModel:
    def __init__(self) -> None:
        self.proto = ModelProto()
        self.size = 0  # of the files that it was read from
        self.path: Path | None = None
        self.source: Source | None = None  # the binary file at that path, which is held open
        self.data_files: set[Path] = set()  # resolved; saving must not overwrite these
        self.option_files: set[Path] = set()  # that options name, such as inputs for a check; nor these
        self.entries: list[Entry] = []
        self.tied: set[ByteRange] = set()  # bytes of a data file that several tensors refer to
        self.mark = os.urandom(TOKEN_BYTES - 8)  # opens each token, and cannot occur in a model by design or chance

    def set_aside(self, entry: Entry) -> bytes:
        """Keep a payload, and give the token that stands for it in `raw_data`."""
        self.entries.append(entry)
        return self.mark + (len(self.entries) - 1).to_bytes(8)

    def entry(self, raw_data: bytes) -> Entry | None:
        return self.entries[int.from_bytes(raw_data[-8:])] if raw_data.startswith(self.mark) else None

    def bytes_of(self, proto: TensorProto) -> int:
        """Count the bytes that the files would lose without this tensor."""
        entry = self.entry(proto.raw_data)
        return proto.ByteSize() + (
            entry.payload.nbytes - TOKEN_BYTES if entry and entry.payload not in self.tied else 0
        )

    def tensor(self, proto: TensorProto, name: str) -> Tensor:
        """Give the values of a tensor of this model, after checking that they fit its shape."""
        dtype, shape = proto.data_type, tuple(proto.dims)
        if dtype not in NUMPY:
            raise OnnxFoldError(f'tensor "{name}" has the unknown element type {dtype}')
        if min(shape, default=0) < 0 or len(shape) > limits.RANK or prod(filter(None, shape)) >= 2**59:
            raise OnnxFoldError(f'tensor "{name}" has the impossible shape {list(shape)}')
        if dtype == STRING or not proto.HasField("raw_data"):
            return _from_typed_field(proto, name)
        raw = proto.raw_data
        entry = self.entry(raw)
        if entry and entry.field in VARINT_FIELDS:
            return _from_varints(proto, name, entry)
        have, need = entry.payload.nbytes if entry else len(raw), stored_bytes(dtype, shape)
        if have != need:
            raise OnnxFoldError(f'tensor "{name}" has {have} bytes, but {NAMES[dtype]}{list(shape)} takes {need}')
        if entry and entry.field == RAW_DATA and isinstance(entry.payload, Tensor):
            return entry.payload
        return RawTensor(dtype, shape, _bytes_or_span(entry) if entry else raw)

    def fill(self, proto: TensorProto, tensor: Tensor) -> None:
        """Make an empty TensorProto stand for a tensor. Large values are not computed yet."""
        proto.data_type = tensor.dtype
        proto.dims.extend(tensor.shape)
        if tensor.dtype == STRING:
            proto.string_data.extend(map(encoded, tensor.array().flat))
        elif tensor.nbytes >= SET_ASIDE_FROM:
            proto.raw_data = self.set_aside(Entry(tensor, external=True))
        else:
            proto.raw_data = tensor.tobytes()

    def is_at(self, path: Path) -> bool:
        """Tell whether the model was read from this file, under whichever name."""
        return self.path is not None and same_file(path, self.path)

    def close(self) -> None:
        if self.source:
            self.source.close()

    def with_proto(self, proto: ModelProto) -> "StoredModel":
        """Make a variant of the model that has this proto and shares the payloads."""
        variant = copy(self)
        variant.proto = proto
        return variant

    def copied(self) -> "StoredModel":
        """Make a variant of the model that later edits of this one do not reach."""
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return self.with_proto(proto)

    def whole(self) -> ModelProto:
        """Make an ordinary ModelProto, with the payloads in place of the tokens."""
        model = ModelProto()
        model.CopyFrom(self.proto)
        self.restore(tensors_of(model))
        return model

    def restore(self, protos: Iterable[TensorProto]) -> None:
        for proto in protos if self.entries else ():
            entry = self.entry(proto.raw_data)
            if entry and entry.field == RAW_DATA:
                proto.raw_data = entry.payload.tobytes()
            elif entry:
                proto.ClearField("raw_data")
                proto.MergeFromString(header(entry.field, entry.payload.nbytes) + entry.payload.tobytes())


def _bytes_or_span(entry: Entry) -> bytes | ByteRange:
    return entry.payload if isinstance(entry.payload, ByteRange) else entry.payload.tobytes()


def _from_varints(proto: TensorProto, name: str, entry: Entry) -> Tensor:
    dtype, shape = proto.data_type, tuple(proto.dims)
    data = RawTensor(TensorProto.UINT8, (entry.payload.nbytes,), _bytes_or_span(entry))
    tensor = VarintTensor(dtype, shape, entry.field, data, name)
    count = tensor.count if typed_field(dtype)[0] == VARINT_FIELDS[entry.field] else 0
    if count != (tensor.nbytes if PACKED_BITS.get(dtype) in (2, 4) else prod(shape)):  # those share a number
        raise OnnxFoldError(f'tensor "{name}" has {count} values, which do not fill {list(shape)}')
    return tensor


def _from_typed_field(proto: TensorProto, name: str) -> Tensor:
    try:
        return ArrayTensor(array_of(proto))
    except ValueError:
        count = len(getattr(proto, typed_field(proto.data_type)[0]))
        raise OnnxFoldError(f'tensor "{name}" has {count} values, which do not fill {list(proto.dims)}') from None


def subgraphs_of(attributes: Iterable[AttributeProto]) -> Iterator[GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nodes_of(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield these nodes and all that their subgraphs hold."""
    for node in nodes:
        yield node
        for graph in subgraphs_of(node.attribute):
            yield from nodes_of(graph.node)


def subgraphs_in(graph: GraphProto) -> list[GraphProto]:
    """List the graphs inside this one, at any depth."""
    return [inner for node in nodes_of(graph.node) for inner in subgraphs_of(node.attribute)]


def bodies_of(model: ModelProto) -> list[Iterable[NodeProto]]:
    """List the nodes of the main graph, and those of each function."""
    return [model.graph.node, *(function.node for function in model.functions)]


def graphs_of(model: ModelProto) -> list[GraphProto]:
    """List every graph of a model, wherever it sits."""
    return _holders(model)[0]


def _holders(model: ModelProto) -> tuple[list[GraphProto], list[AttributeProto]]:
    """List every graph and every attribute of a model."""
    graphs = [model.graph, *(g for info in model.training_info for g in (info.initialization, info.algorithm))]
    bodies = [*bodies_of(model), *(graph.node for graph in graphs[1:])]
    attributes = [attribute for body in bodies for node in nodes_of(body) for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    return [*graphs, *subgraphs_of(attributes)], attributes


def tensors_of(model: ModelProto, *, attributes: bool = True, sparse: bool = True) -> Iterator[TensorProto]:
    """Yield every tensor of a model, wherever it sits, in a fixed order."""
    graphs, all_attributes = _holders(model)
    for graph in graphs:
        yield from graph.initializer
    if attributes:
        yield from tensors_in(all_attributes, sparse)
    if sparse:
        yield from _parts_of(tensor for graph in graphs for tensor in graph.sparse_initializer)


def tensors_in(attributes: Iterable[AttributeProto], sparse: bool = True) -> Iterator[TensorProto]:
    """Yield the tensors of these attributes, but not those in their subgraphs."""
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        if sparse:
            yield from _parts_of(
                [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
            )


def _parts_of(sparse: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
