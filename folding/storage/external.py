"""Tensors whose bytes are in a data file beside the model."""

from pathlib import Path

from onnx import ModelProto, TensorProto

from folding.dtypes import NUMPY, STRING, stored_bytes
from folding.errors import OnnxFoldError
from folding.storage.files import ByteRange, Source
from folding.storage.model import Entry, StoredModel, bodies_of, nodes_of, tensors_in, tensors_of
from folding.storage.tensors import RawTensor
from folding.storage.wire import VARINT_FIELDS, Chunk

_EXTERNAL_FROM = 1024  # bytes; runtimes need small tensors, such as shapes, in the model itself
# The inputs that shape inference reads and whose length is not bounded by a rank.
_LONG_ARGUMENTS = {"Split": slice(1, 2), "SplitToSequence": slice(1, 2), "OneHot": slice(0, 1)}


def attach_external_data(model: StoredModel, path: Path) -> None:
    """Check every reference to a data file and turn it into a token. No weight is read."""
    folders = (path.parent.resolve(), path.resolve().parent)  # the second is a Hugging Face cache's blobs
    sources: dict[str, Source] = {}
    spans: set[ByteRange] = set()
    for proto in tensors_of(model.proto):
        if proto.data_location != TensorProto.EXTERNAL:
            continue
        reference = {entry.key: entry.value for entry in proto.external_data}
        location = reference.get("location", "")
        subject = f'{path}: the external data of tensor "{proto.name}"'
        if location not in sources:
            sources[location] = source = _open(path.parent, location, folders, subject)
            model.size += source.size * (source.path not in model.data_files)
            model.data_files.add(source.path)
        span = _span(proto, reference, sources[location], subject)
        (model.tied if span in spans else spans).add(span)
        reference_bytes = sum(entry.ByteSize() + 2 for entry in proto.external_data)
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        proto.raw_data = model.set_aside(Entry(span, external=True, reference=reference_bytes))


def _open(folder: Path, location: str, folders: tuple[Path, ...], subject: str) -> Source:
    if not isinstance(location, str) or not location or "\0" in location:
        raise OnnxFoldError(f"{subject} has no usable location")
    try:
        file = (folder / location).resolve()
        if not any(map(file.is_relative_to, folders)):
            raise OnnxFoldError(f'{subject} is in "{location}", outside the folder of the model')
        return Source(file)
    except FileNotFoundError:
        raise OnnxFoldError(f'{subject} is missing: there is no file "{location}" beside the model') from None
    except (OSError, RuntimeError) as error:
        raise OnnxFoldError(f"{subject} cannot be read: {error}") from None


def _span(proto: TensorProto, reference: dict[str, str], source: Source, subject: str) -> ByteRange:
    if proto.data_type not in NUMPY or proto.data_type == STRING:
        raise OnnxFoldError(f"{subject} has an element type that cannot be stored there")
    need = stored_bytes(proto.data_type, proto.dims)
    try:
        offset, length = int(reference.get("offset") or 0), int(reference.get("length") or 0) or need
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0:
        raise OnnxFoldError(f"{subject} has an offset or length that is not a count of bytes")
    if length != need:
        raise OnnxFoldError(f"{subject} has {length} bytes, but its shape {list(proto.dims)} takes {need}")
    if offset + length > source.size:
        is_pointer = bytes(source.view(0, min(source.size, 23))) == b"version https://git-lfs"
        cause = "is a Git LFS pointer: run `git lfs pull`" if is_pointer else f"is too short: {source.size} bytes"
        raise OnnxFoldError(f'{subject} ends at byte {offset + length}, but "{source.path.name}" {cause}')
    return ByteRange(source, offset, length)


def move_out(model: StoredModel, location: str, everything: bool) -> tuple[ModelProto, list[Chunk]]:
    """Give a copy of the model that refers to one data file, and that file's content.

    What was external stays so, and large new results join it. With `everything`, so do all large initializers.
    """
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in tensors_of(proto, attributes=False, sparse=False) if everything else ():
        entry = model.entry(tensor.raw_data)
        if tensor.data_type != STRING and not entry and tensor.ByteSize() >= _EXTERNAL_FROM:
            values = model.tensor(tensor, tensor.name)
            for field in ("float_data", "int32_data", "int64_data", "double_data", "uint64_data"):
                tensor.ClearField(field)
            tensor.raw_data = model.set_aside(Entry(RawTensor(values.dtype, values.shape, values.tobytes())))
    inside = {model.entry(tensor.raw_data) for tensor in _read_by_inference(proto)}
    chunks: list[Chunk] = []
    offsets: dict[object, int] = {}
    end = 0
    # Each reference repeats the file's name. Where longer ones would bloat the model, small tensors go inside it.
    reference = len(location.encode()) + 40 + 2 * len(str(model.size))
    extra = sum(max(reference - entry.reference, 0) for entry in model.entries if entry.reference)
    thrifty = not everything and extra > 1024 + model.size // 1000
    for tensor in tensors_of(proto, sparse=False):  # ONNX's checker reads the indices of a sparse tensor
        entry = model.entry(tensor.raw_data)
        if not entry or entry in inside or not (entry.external or everything) or entry.payload.nbytes < _EXTERNAL_FROM:
            continue
        payload = model.tensor(tensor, tensor.name) if entry.field in VARINT_FIELDS else entry.payload
        if thrifty and payload not in model.tied and payload.nbytes < 1000 * (reference - entry.reference):
            continue
        if payload not in offsets:
            padding = -end % _alignment(payload.nbytes)
            chunks += (bytes(padding), payload)
            offsets[payload] = end + padding
            end += padding + payload.nbytes
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offsets[payload]), ("length", payload.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
    return proto, chunks


def _read_by_inference(model: ModelProto) -> list[TensorProto]:
    """List the tensors whose values shape inference needs. It looks into no data file."""
    nodes = [node for body in bodies_of(model) for node in nodes_of(body)]
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    names = {name for node in nodes for name in node.input[_LONG_ARGUMENTS.get(node.op_type, slice(0))]}
    calls = [(node, f) for node in nodes if (f := functions.get((node.domain, node.op_type, node.overload)))]
    while passed := {name for node, f in calls for name, own in zip(node.input, f.input) if own in names} - names:
        names |= passed
    constants = (node for node in nodes if node.op_type == "Constant" and not names.isdisjoint(node.output))
    tensors = [tensor for node in constants for tensor in tensors_in(node.attribute)]
    return tensors + [tensor for tensor in tensors_of(model, attributes=False) if tensor.name in names]


def _alignment(nbytes: int) -> int:
    """Give the alignment for a payload of this size, so that the padding stays under 0.4%.

    It is a page from 1 MiB on, and Windows' 64 KiB from 16 MiB on.
    """
    return min(max(1 << (nbytes.bit_length() - 1) >> 8, 16), 64 << 10)
