"""Decide what goes into each file of a `StoredModel`."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from folding.errors import OnnxFoldError
from folding.storage import wire
from folding.storage.external import move_out
from folding.storage.files import same_file
from folding.storage.model import TOKEN_BYTES, StoredModel, tensors_of
from folding.storage.ownership import is_free_for
from folding.storage.text import check_text_holds, render_text, text_format_of
from folding.storage.wire import Chunk, size_of

MESSAGE_BYTES = 2**31 - 1  # the most that protobuf parses

Progress = Callable[[str, int, int], None]  # what is being done, how much of it is done, and of how much
Relocation = Callable[[str], list[Chunk]]  # from another name for the data file to a model file that refers to it


class FilePlan(NamedTuple):
    """The files of a model, ready to be written. The model file is the last."""

    files: dict[Path, list[Chunk]]
    overflowed: bool = False  # whether the weights moved to a data file only because of their size
    relocated: Relocation | None = None  # None if there is no data file

    @property
    def size(self) -> int:
        return sum(map(size_of, self.files.values()))


def plan_files(model: StoredModel, path: Path, external_data: bool = False, lossless: bool = False) -> FilePlan:
    """Decide what goes into which file. No large payload is read or computed, except for a text form.

    With `lossless`, a text form that cannot hold all of the model is an error.
    """
    form = text_format_of(path)

    def encode(proto: ModelProto) -> list[Chunk]:
        if not form:
            return _chunks(model, proto)
        whole = model.with_proto(proto).whole()
        text = render_text(whole, form)
        if lossless and form == "onnxtxt":
            check_text_holds(whole, text, path)
        return [text]

    def relocated(proto: ModelProto, location: str) -> list[Chunk]:
        proto = model.with_proto(proto).copied().proto
        for entry in (entry for tensor in tensors_of(proto) for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = location
        return encode(proto)

    def with_data_file(everything: bool) -> FilePlan:
        data_path = _free_data_path(model, path)
        if data_path.name != data_path.name.encode(errors="replace").decode():
            raise OnnxFoldError(f"cannot write {path}: a model can only refer to a data file whose name is UTF-8")
        proto, data = move_out(model, data_path.name, everything)
        if not data:
            return FilePlan({path: encode(proto)})
        return FilePlan({data_path: data, path: encode(proto)}, relocated=partial(relocated, proto))

    has_data_file = external_data or model.data_files
    plan = with_data_file(external_data) if has_data_file else FilePlan({path: encode(model.proto)})
    if form or size_of(plan.files[path]) <= MESSAGE_BYTES:
        return plan
    return with_data_file(everything=True)._replace(overflowed=True)


def _free_data_path(model: StoredModel, path: Path) -> Path:
    """Give `NAME.data`, or else the first `NAME.N.data` that holds neither the input nor another model's weights."""
    taken = model.data_files | ({model.path} if model.path else set())
    candidates = (path.with_name(f"{path.name}{f'.{n}' if n else ''}.data") for n in count())
    unread = (candidate for candidate in candidates if not any(same_file(candidate, file) for file in taken))
    return next(candidate for candidate in unread if is_free_for(candidate, path))


def _chunks(model: StoredModel, proto: ModelProto) -> list[Chunk]:
    data = proto.SerializeToString()
    if not model.entries:
        return [data]

    def restore(at: int, end: int) -> list[Chunk]:
        fields = list(wire.fields(data, at, end))
        start, content, stop = next(field[1:] for field in fields if field[0] == wire.RAW_DATA)
        entry = model.entry(data[content:stop])
        assert entry
        place = min([start, *(field[1] for field in fields if abs(field[0]) > entry.field)])  # in the order of numbers
        payload = entry.payload
        head = wire.header(entry.field, payload.nbytes)
        return [data[at:place] + head, payload, data[place:start] + data[stop:end]]

    return wire.splice(data, TOKEN_BYTES, lambda at, end: data.find(model.mark, at, end) >= 0, restore)
