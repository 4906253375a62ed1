"""From a `StoredModel` to files that appear whole or not at all."""

import os
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from folding.errors import OnnxFoldError
from folding.storage import wire
from folding.storage.external import move_out
from folding.storage.model import TOKEN_BYTES, StoredModel
from folding.storage.text import render_text, text_format_of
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


def lay_out(model: StoredModel, path: Path, external_data: bool = False) -> Layout:
    """Decide what goes into which file. No large payload is read or computed, except for a text form."""
    form = text_format_of(path)

    def encode(proto: ModelProto) -> list[Chunk]:
        return [render_text(model.with_proto(proto).whole(), form)] if form else _chunks(model, proto)

    def with_data_file(everything: bool) -> dict[Path, list[Chunk]]:
        data_path = _free_data_path(model, path)
        proto, data = move_out(model, data_path.name, everything)
        return ({data_path: data} if data else {}) | {path: encode(proto)}

    files = with_data_file(external_data) if external_data or model.data_files else {path: encode(model.proto)}
    if form or size_of(files[path]) <= MESSAGE_BYTES:
        return Layout(files, overflowed=False)
    return Layout(with_data_file(everything=True), overflowed=True)


def _free_data_path(model: StoredModel, path: Path) -> Path:
    """`NAME.data`, unless the input's own weights are in that file."""
    taken = model.data_files | ({model.path.resolve()} if model.path else set())
    candidates = (path.with_name(f"{path.name}{f'.{n}' if n else ''}.data") for n in count())
    return next(candidate for candidate in candidates if candidate.resolve() not in taken)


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


def check_target(path: Path, model: StoredModel | None = None) -> None:
    """Refuse a place where no file can be put, or where one would damage the input."""
    try:
        has_folder, is_other, resolved = path.parent.is_dir(), path.exists() and not path.is_file(), path.resolve()
    except (OSError, RuntimeError, ValueError) as error:  # a name that is too long, a loop of links, a NUL
        raise OnnxFoldError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    if not has_folder:
        raise OnnxFoldError(f'cannot write {path}: the folder "{path.parent}" does not exist')
    if is_other:
        raise OnnxFoldError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    if model and resolved in model.data_files:
        raise OnnxFoldError(f"cannot write {path}: it holds the weights of the input")


def write_files(files: dict[Path, list[Chunk]], progress: Progress | None = None) -> None:
    """Write each file under a temporary name, and only then rename them all, in order."""
    drafts = {path: path.with_name(f".onnxfold-{os.urandom(6).hex()}.tmp") for path in files}
    done, total = 0, sum(map(size_of, files.values()))
    try:
        for path, chunks in files.items():
            check_target(path)
            with drafts[path].open("xb") as out:
                for chunk in chunks:
                    if isinstance(chunk, bytes):
                        out.write(chunk)
                    else:
                        chunk.write(out)
                    if progress:
                        progress("writing", done := done + size_of([chunk]), total)
            if path.exists():
                shutil.copymode(path, drafts[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OnnxFoldError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
