"""Files that appear whole or not at all: they are written in a hidden folder, and then moved into place.

A model and its data file cannot be moved in one step. So where both are replaced, a *bridge* stands in between: the
new model, reading a copy of the new data under a hidden name. A hard link would save the copy, but `onnx.load` refuses
a data file that has two names.

The two models of a `--precompute` pair cannot be moved in one step either. There the old files step aside first, so
that a new model never stands beside an old one.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from folding.errors import OnnxFoldError
from folding.storage.files import same_file
from folding.storage.model import StoredModel
from folding.storage.ownership import belongs_only_to, is_free_for
from folding.storage.wire import Chunk, size_of
from folding.storage.writing import FilePlan, Progress

_LOCK = ".onnxfold.lock"

Move = tuple[Path, Path]  # the name that a file has, and the name that it gets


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
    if model and any(same_file(path, file) for file in model.option_files):
        raise OnnxFoldError(f"cannot write {path}: this run reads that file")


class Draft:
    """A file, and perhaps its data file. Until they are kept, it can be loaded from `path`."""

    def __init__(self, plan: FilePlan, model: StoredModel | None) -> None:
        self._plan = plan
        self._inputs = model.data_files if model else set()
        *data, self._main = plan.files
        self._data = data[0] if data else None
        # A link that the user named is written through. Data goes beside the link, where loaders look for it.
        self._place = self._main.resolve()
        self._is_input = model is not None and model.is_at(self._main)
        self._folders = [_hidden_beside(self._data or self._place, "tmp")]
        self.path = self._folders[0] / f"draft{self._main.suffix[:16]}"
        self._drafts = {path: self._folders[0] / path.name for path in data} | {self._main: self.path}

    def write(self, replaced: Iterable[Path], progress: Progress | None) -> None:
        done, total = 0, self._plan.size
        with _writing(self._main):
            self._folders[0].mkdir()
        for path, chunks in self._plan.files.items():
            with _writing(path), self._drafts[path].open("xb") as out:
                self._set_mode(path, replaced)
                for chunk in chunks:
                    _write(chunk, out)
                    if progress:
                        progress("writing", done := done + size_of([chunk]), total)

    def _set_mode(self, path: Path, replaced: Iterable[Path]) -> None:
        """Give a draft the mode of the file that it overwrites.

        New data is as private as the files that held the weights.
        """
        draft = self._drafts[path]
        mode = stat.S_IMODE((path if path.exists() else draft).stat().st_mode)
        for older in (self._main, *replaced) if path != self._main else ():
            if older.exists():
                mode &= older.stat().st_mode | stat.S_IRWXU
        if mode != stat.S_IMODE(draft.stat().st_mode):
            draft.chmod(mode)

    def keep(self) -> None:
        """Give the files their names. At every moment the model file is the whole old model or the whole new one."""
        with _writing(self._main):
            main = self._near_its_place()
            if self._data is None:
                main.replace(self._place)
                return
            with _locked(self._main.parent):
                self._keep_with_data(main, self._data)

    def _near_its_place(self) -> Path:
        """Bring the model file to the file system of its place, since a rename cannot cross file systems."""
        if same_file(self._place.parent, self.path.parent.parent):
            return self.path
        self._folders.append(folder := _hidden_beside(self._place, "tmp"))
        folder.mkdir()
        return Path(shutil.move(self.path, folder / self.path.name))

    def _moves(self, main: Path) -> list[Move]:
        """List the moves that give the files their names. The model file comes last. Call this under the lock."""
        if self._data is None:
            return [(main, self._place)]
        if not is_free_for(self._data, self._main):
            raise OnnxFoldError(f"cannot write {self._data}: another program has taken that name in the meantime")
        return [(self._drafts[self._data], self._data), (main, self._place)]

    def _keep_with_data(self, main: Path, data: Path) -> None:
        moves = self._moves(main)
        # A save that was killed may have left the old model on a bridge.
        hidden = (file for file in data.parent.glob(".onnxfold-*.data") if file.resolve() not in self._inputs)
        spent = [file for file in hidden if belongs_only_to(file, self._main)]
        if data.exists():
            spare = _hidden_beside(data, "data")
            moves[:0] = self._bridge(main, self._drafts[data], spare)
            spent.append(spare)
        try:
            _move(moves, spent)
        except KeyboardInterrupt:
            _move(moves, spent)  # what is left takes no time, and leaves no stray file
            raise

    def _bridge(self, main: Path, data: Path, spare: Path) -> list[Move]:
        """Write a copy of the data, and a model that reads it as `spare`. Give the moves that put both in place."""
        assert self._plan.relocated
        copy, bridge = shutil.copy(data, data.with_name(spare.name)), main.with_name("bridge")
        with bridge.open("xb") as out:
            shutil.copymode(main, bridge)
            for chunk in self._plan.relocated(spare.name):
                _write(chunk, out)
        return [(Path(copy), spare), (bridge, self._place)]

    def discard(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def drafted(plan: FilePlan, model: StoredModel | None = None, progress: Progress | None = None) -> Iterator[Draft]:
    """Write the files of a plan, and remove them again unless the draft is kept. `model` is the input."""
    for path in plan.files:
        check_target(path, model)
    draft = Draft(plan, model)
    try:
        draft.write(model.data_files if model and model.is_at(list(plan.files)[-1]) else (), progress)
        yield draft
    finally:
        draft.discard()


def keep_all(drafts: Sequence[Draft]) -> None:
    """Give one model its name, or all of several models that work only together.

    After an error, the old files are back in place. A kill may leave the last model missing, but never mixed with old
    ones. The input is not moved aside: it stays whole until the last move replaces it.
    """
    *_, last = drafts
    if len(drafts) == 1:
        last.keep()
        return
    with _writing(last._main), ExitStack() as locks:
        mains = [draft._near_its_place() for draft in drafts]
        for folder in sorted({draft._main.parent.resolve() for draft in drafts}):
            locks.enter_context(_locked(folder))
        arrivals = [move for draft, main in zip(drafts, mains) for move in draft._moves(main)]
        replaced = [target for _, target in (arrivals[:-1] if last._is_input else arrivals) if target.exists()]
        departures = [(target, _hidden_beside(target, "old")) for target in reversed(replaced)]
        try:
            for source, target in (*departures, *arrivals):
                with _writing(target if (source, target) in arrivals else source):
                    source.replace(target)
        finally:
            if mains[-1].exists():
                _undo([*departures, *arrivals])
            else:
                _move([], [aside for _, aside in departures])


def _undo(moves: Sequence[Move]) -> None:
    """Take back those of the moves that were made, the last one first."""
    for source, target in reversed(moves):
        if not source.exists():
            target.replace(source)


def write_files(plan: FilePlan) -> None:
    with drafted(plan) as draft:
        draft.keep()


def _write(chunk: Chunk, out: BinaryIO) -> None:
    if isinstance(chunk, bytes):
        out.write(chunk)
    else:
        chunk.write(out)


def _move(moves: Sequence[Move], spent: Iterable[Path]) -> None:
    """Make the moves that are not made yet, in their order, and then remove the files that have served."""
    for source, target in moves:
        if source.exists():
            source.replace(target)
    for file in spent:
        file.unlink(missing_ok=True)


def _hidden_beside(path: Path, extension: str) -> Path:
    return path.with_name(f".onnxfold-{os.urandom(6).hex()}.{extension}")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnnxFoldError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Let one save at a time move its files into a folder, or one's model could end up with another's weights."""
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows it goes with the lock; elsewhere a waiting save makes a new one
                (folder / _LOCK).unlink()
