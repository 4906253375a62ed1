"""From a `StoredModel` to the content of its files."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from folding.errors import OnnxFoldError
from folding.storage import wire
from folding.storage.external import move_out
from folding.storage.files import same_file
from folding.storage.model import TOKEN_BYTES, StoredModel
from folding.storage.text import check_text_holds, render_text, text_format_of
from folding.storage.wire import Chunk, size_of

MESSAGE_BYTES = 2**31 - 1  # the most that protobuf parses

Progress = Callable[[str, int, int], None]  # what is being done, how much of it is done, and of how much


class Layout(NamedTuple):
    """The files of a model, ready to be written. The model file is the last."""

    files: dict[Path, list[Chunk]]
    overflowed: bool  # whether the weights moved to a data file only because of their size

    @property
    def size(self) -> int:
        return sum(map(size_of, self.files.values()))


def lay_out(model: StoredModel, path: Path, external_data: bool = False, lossless: bool = False) -> Layout:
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

    def with_data_file(everything: bool) -> dict[Path, list[Chunk]]:
        data_path = _free_data_path(model, path)
        if data_path.name != data_path.name.encode(errors="replace").decode():
            raise OnnxFoldError(f"cannot write {path}: a model can only refer to a data file whose name is UTF-8")
        proto, data = move_out(model, data_path.name, everything)
        return ({data_path: data} if data else {}) | {path: encode(proto)}

    files = with_data_file(external_data) if external_data or model.data_files else {path: encode(model.proto)}
    if form or size_of(files[path]) <= MESSAGE_BYTES:
        return Layout(files, overflowed=False)
    return Layout(with_data_file(everything=True), overflowed=True)


def _free_data_path(model: StoredModel, path: Path) -> Path:
    """`NAME.data`, unless the input's own weights are in that file."""
    taken = model.data_files | ({model.path} if model.path else set())
    candidates = (path.with_name(f"{path.name}{f'.{n}' if n else ''}.data") for n in count())
    return next(candidate for candidate in candidates if not any(same_file(candidate, file) for file in taken))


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
