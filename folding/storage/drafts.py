"""Files that appear whole or not at all: they are written in a hidden folder, and then moved into place."""

import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from folding.errors import OnnxFoldError
from folding.storage.files import same_file
from folding.storage.model import StoredModel
from folding.storage.wire import Chunk, size_of
from folding.storage.writing import Progress

_LOCK = ".onnxfold.lock"
_LOCK_SECONDS = 10  # far longer than two renames take


def check_target(path: Path, model: StoredModel | None = None) -> None:
    """Refuse a place where no file can be put, or where one would damage the input."""
    try:
        folder = path.resolve().parent if path.is_symlink() else path.parent
        is_loop = path.resolve().is_symlink()
        has_folder, is_other = folder.is_dir(), path.exists() and not path.is_file()
    except (OSError, RuntimeError, ValueError) as error:  # a name that is too long, a loop of links, a NUL
        raise OnnxFoldError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    if is_other or is_loop:
        raise OnnxFoldError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    if not has_folder:
        raise OnnxFoldError(f'cannot write {path}: the folder "{folder}" does not exist')
    if model and any(same_file(path, file) for file in model.data_files):
        raise OnnxFoldError(f"cannot write {path}: it holds the weights of the input")


class Draft:
    """A file and those that it refers to, which come before it. Until they are kept, it can be loaded from `path`."""

    def __init__(self, targets: Sequence[Path]) -> None:
        *data, self._main = targets
        # A link that the user named is written through. Data goes beside the link, where loaders look for it.
        self._places = {path: path for path in data} | {self._main: self._main.resolve()}
        folder = _hidden_beside(self._places[targets[0]])
        self.path = folder / f"draft{self._main.suffix[:16]}"
        self._drafts = {path: folder / path.name for path in data} | {self._main: self.path}
        self._folders = [folder]

    def write(self, files: Mapping[Path, Sequence[Chunk]], replaced: Iterable[Path], progress: Progress | None) -> None:
        done, total = 0, sum(map(size_of, files.values()))
        with _writing(self._main):
            self._folders[0].mkdir()
        for path, chunks in files.items():
            with _writing(path), self._drafts[path].open("xb") as out:
                self._set_mode(path, replaced)
                for chunk in chunks:
                    if isinstance(chunk, bytes):
                        out.write(chunk)
                    else:
                        chunk.write(out)
                    if progress:
                        progress("writing", done := done + size_of([chunk]), total)

    def _set_mode(self, path: Path, replaced: Iterable[Path]) -> None:
        """That of the file that it overwrites. New data is as private as the files that held the weights."""
        draft = self._drafts[path]
        mode = stat.S_IMODE((path if path.exists() else draft).stat().st_mode)
        for older in (self._main, *replaced) if path != self._main else ():
            if older.exists():
                mode &= older.stat().st_mode | stat.S_IRWXU
        if mode != stat.S_IMODE(draft.stat().st_mode):
            draft.chmod(mode)

    def keep(self) -> None:
        with _writing(self._main):
            place = self._places[self._main]
            if not same_file(place.parent, self.path.parent.parent):  # a rename cannot cross file systems
                self._folders.append(folder := _hidden_beside(place))
                folder.mkdir()
                self._drafts[self._main] = Path(shutil.move(self.path, folder / self.path.name))
            with _locked(self._main.parent) if len(self._drafts) > 1 else nullcontext():
                for path, draft in self._drafts.items():
                    draft.replace(self._places[path])

    def discard(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def drafted(
    files: Mapping[Path, Sequence[Chunk]], replaced: Iterable[Path] = (), progress: Progress | None = None
) -> Iterator[Draft]:
    """The files, written. They are removed again unless the draft is kept."""
    for path in files:
        check_target(path)
    draft = Draft(list(files))
    try:
        draft.write(files, replaced, progress)
        yield draft
    finally:
        draft.discard()


def write_files(files: Mapping[Path, Sequence[Chunk]]) -> None:
    with drafted(files) as draft:
        draft.keep()


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".onnxfold-{os.urandom(6).hex()}.tmp")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnnxFoldError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """One save at a time moves its files into a folder, or one's model could end up with another's weights."""
    lock, deadline = folder / _LOCK, time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            lock.touch(exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise OnnxFoldError(f"another save holds {lock}: remove that file if none is running") from None
            time.sleep(0.01)
    try:
        yield
    finally:
        lock.unlink()
