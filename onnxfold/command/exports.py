"""The files of an exported folder: its models, and the configs and tokenizers that are copied beside their results."""

import filecmp
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from folding.errors import OnnxFoldError
from folding.storage.drafts import write_files
from folding.storage.files import ByteRange, Source, same_file
from folding.storage.writing import FilePlan
from onnxfold.command.globbing import fit_one_pattern

_NOT_COPIED = (".git", ".cache")  # They describe the old files.


def files_in(folder: Path, output: Path | None) -> list[Path]:
    """List the files of a folder and its subfolders, relative to it. Links are followed, but not into a circle."""

    def walk(inner: Path, around: tuple[Path, ...]) -> Iterator[Path]:
        for path in sorted(inner.iterdir()):
            if path.name in _NOT_COPIED or path.name.startswith(".onnxfold"):
                continue
            if path.is_dir() and not any(same_file(path, other) for other in around):
                yield from walk(path, (*around, path))
            elif path.is_file() or (is_model(path) and not path.is_dir()):
                yield path.relative_to(folder)

    try:
        return list(walk(folder, (folder, output) if output else (folder,)))
    except OSError as error:
        raise OnnxFoldError(f"{error.filename}: {error.strerror}") from None


def is_model(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", ".onnxtxt")


def may_hold_originals(folder: Path, output: Path) -> bool:
    """Tell whether OUT may be a part of the export, or a second export that a pattern such as `models/*` has named."""
    return any(same_file(folder, each) for each in output.resolve().parents) or fit_one_pattern(folder, output)


def check_output(folder: Path, output: Path, files: Collection[Path], copied: Collection[Path]) -> None:
    """Refuse an OUT in which a file of IN, or of another export, would be overwritten."""
    if output.exists() and not output.is_dir():
        raise OnnxFoldError(f"{folder} is a folder, so {output} must be a folder too")
    if any(same_file(output, each) for each in (folder, *folder.resolve().parents)):
        raise OnnxFoldError(f"{output} holds the original models: give a new folder as OUT")
    is_suspect = output.is_dir() and may_hold_originals(folder, output)
    for file in set(files_in(output, None)) - set(files) if is_suspect else ():
        if is_model(file) and not file.stem.endswith(".once"):
            raise OnnxFoldError(f"{output} looks like another export, since it has {file}: give a new folder as OUT")
    own = {(folder / file).resolve() for file in files}
    for file in files:
        target = output / file
        if target.resolve() in own:
            raise OnnxFoldError(f"{target} is a link to a file of {folder}: give a new folder as OUT")
        if is_suspect and file in copied and target.is_file() and not filecmp.cmp(folder / file, target):
            raise OnnxFoldError(
                f"{output} looks like another export, since it has another {file}: give a new folder as OUT"
            )


def make_folder(folder: Path) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise OnnxFoldError(f"cannot write {folder}: {error.strerror}") from None


def copy_file(source: Path, target: Path) -> None:
    """Copy a file whole or not at all. A link in the place of the copy is replaced, and not written through."""
    make_folder(target.parent)
    try:
        file = Source(source)
        if target.is_symlink():
            target.unlink()
    except OSError as error:
        raise OnnxFoldError(f"{error.filename}: {error.strerror}") from None
    write_files(FilePlan({target: [ByteRange(file, 0, file.size)]}))
