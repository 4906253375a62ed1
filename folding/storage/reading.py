"""Read a file or a ModelProto into a `StoredModel`."""

from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from folding import limits
from folding.dtypes import NUMPY, STRING
from folding.errors import OnnxFoldError
from folding.storage import wire
from folding.storage.external import attach_external_data
from folding.storage.files import ByteRange, Source
from folding.storage.model import SET_ASIDE_FROM, Entry, StoredModel, tensors_of
from folding.storage.tensors import RawTensor
from folding.storage.text import parse_text, text_format_of

# What is often found under the name of a model, by the offset and bytes that give it away.
_LOOKALIKES = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model: run `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive (a PyTorch or Keras checkpoint?), not an ONNX model"),
    (0, b"\x1f\x8b", "gzip-compressed: unpack it first"),
    (0, b"\x89HDF", "an HDF5 file, not an ONNX model"),
    (0, b"GGUF", "a GGUF file, not an ONNX model"),
    (0, b"\x93NUMPY", "a NumPy array, not an ONNX model"),
    (0, (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a Python pickle, not an ONNX model"),
    (4, b"TFL3", "a TensorFlow Lite model, not an ONNX model"),
    (4, b"ORTM", "in onnxruntime's own format, not an ONNX model"),
    (8, b'{"', "a safetensors file, not an ONNX model"),
    (0, (b"<!DOCTYPE", b"<!doctype", b"<html"), "a web page, not an ONNX model: download the raw file"),
    (0, (b"<", b"{", b"ir_version"), "text, not binary ONNX: a text model is named .onnxtxt, .json or .textproto"),
)


def read_model(path: Path) -> StoredModel:
    model = StoredModel()
    model.path = path
    try:
        source = Source(path)
        if not source.size:
            raise OnnxFoldError(f"{path}: is empty")
        model.size = source.size
        if form := text_format_of(path):
            model.proto = parse_text(path, form)
            external = True
        else:
            source.hold()
            model.source = source
            external = b"location" in _read_binary(model, source, path)  # spares most models a walk over their nodes
    except OSError as error:
        raise OnnxFoldError(f"{path}: {error.strerror}") from None
    if not model.proto.HasField("graph"):
        raise OnnxFoldError(f"{path}: is not an ONNX model, or is cut off: it holds no graph")
    if external:
        attach_external_data(model, path)
    return model


def _read_binary(model: StoredModel, source: Source, path: Path) -> bytes:
    data = source.mapped()

    def set_aside(at: int, end: int) -> list[wire.Chunk]:
        chunks: list[wire.Chunk]
        match wire.payload_field(data, at, end):
            case (number, start, content, stop) if stop - content >= SET_ASIDE_FROM:
                token = model.set_aside(Entry(ByteRange(source, content, stop - content), number))
                chunks = [data[at:start], wire.header(wire.RAW_DATA, len(token)), token, data[stop:end]]
            case _:
                chunks = [data[at:end]]
        if len(model.entries) % 8 == 0:
            source.release()  # the system maps in a good many pages around each header
        return chunks

    try:
        chunks = wire.splice(data, SET_ASIDE_FROM, lambda at, end: True, set_aside)
        skeleton = b"".join(chunk for chunk in chunks if isinstance(chunk, bytes))
        model.proto.ParseFromString(skeleton)
    except DecodeError as error:
        raise OnnxFoldError(f"{path}: is {_diagnosis(data[:64], error)}") from None
    source.release()
    return skeleton


def _diagnosis(head: bytes, error: DecodeError) -> str:
    for offset, magic, meaning in _LOOKALIKES:
        if head.startswith(magic, offset):
            return meaning
    if "depth" in str(error).lower():
        return f"nested too deeply: the limit is {limits.GRAPH_DEPTH} subgraphs"
    return f"cut off, corrupt or not an ONNX model: {error}"


def adopt_model(proto: ModelProto) -> StoredModel:
    """Take a private copy of a model in memory. Its weights are copied once, and then never again."""
    if not proto.HasField("graph"):
        raise OnnxFoldError("the model holds no graph")
    model = StoredModel()
    copy = ModelProto()
    copy.CopyFrom(proto)
    for tensor in tensors_of(copy):
        if tensor.data_location == TensorProto.EXTERNAL:
            if not tensor.HasField("raw_data"):
                raise OnnxFoldError(
                    f'the data of tensor "{tensor.name}" is in another file: pass the path of the model'
                )
            tensor.ClearField("external_data")  # it was only marked for a save that has not happened
            tensor.ClearField("data_location")
        if tensor.data_type not in NUMPY or tensor.data_type == STRING:
            continue
        if not tensor.HasField("raw_data"):
            _set_typed_field_aside(model, tensor)
        elif len(tensor.raw_data) >= SET_ASIDE_FROM:
            tensor.raw_data = model.set_aside(Entry(model.tensor(tensor, tensor.name)))
    model.proto.CopyFrom(copy)  # a message keeps the memory of overwritten fields; its copy does not
    return model


def _set_typed_field_aside(model: StoredModel, tensor: TensorProto) -> None:
    data = tensor.SerializeToString()
    match len(data) >= SET_ASIDE_FROM and wire.payload_field(data, 0, len(data)):
        case (number, start, content, stop) if stop - content >= SET_ASIDE_FROM:
            tensor.ParseFromString(data[:start] + data[stop:])
            tensor.raw_data = model.set_aside(
                Entry(RawTensor(TensorProto.UINT8, (stop - content,), data[content:stop]), number)
            )
