"""Byte ranges of files on disk: read, mapped, or copied to another file without passing through memory."""

import mmap
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from folding.errors import OnnxFoldError

BLOCK_BYTES = 8 << 20
_MAPPED_FROM = 64 << 10  # a shorter range is cheaper to read than to map
_MOST_MAPS = 128  # each map holds a file descriptor, and a model may have thousands of data files
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class Source:
    """A file that weights are read from. It is opened for each use, unless it was told to hold on."""

    def __init__(self, path: Path) -> None:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OnnxFoldError(f"{path}: is {'a folder' if path.is_dir() else 'not a regular file'}")
        self.path = path.absolute()
        self.size = status.st_size
        self._identity = _identity(status)
        self._map: Callable[[], mmap.mmap | None] = lambda: None  # a weak reference: it lasts as long as its views
        self._held: BinaryIO | None = None

    def hold(self) -> None:
        """Keep the file open, so that its bytes outlive a new file being renamed over it."""
        self._held = self.path.open("rb")
        weakref.finalize(self, self._held.close)

    def close(self) -> None:
        """Stop holding on: Windows renames nothing over a file that is open. A map goes with its last view."""
        if self._held:
            self._held.close()
            self._held = None

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            file = self._held or self.path.open("rb")
        except OSError as error:
            raise OnnxFoldError(f"{self.path}: {error.strerror}") from None
        try:
            if _identity(os.fstat(file.fileno())) != self._identity:
                raise OnnxFoldError(f"{self.path}: was changed after the model was read")
            yield file
        finally:
            if file is not self._held:
                file.close()

    def mapped(self) -> mmap.mmap:
        with self._opened() as file:
            if (data := self._map()) is None:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._map = weakref.ref(data)
                _maps.add(data)
        return data

    def view(self, offset: int, length: int) -> bytes | memoryview:
        if length >= _MAPPED_FROM and (self._map() is not None or len(_maps) < _MOST_MAPS):
            return memoryview(self.mapped())[offset : offset + length]
        with self._opened() as file:
            file.seek(offset)
            return file.read(length)

    def release(self) -> None:
        """Give back the pages that have been read through the map. Views stay valid."""
        if (data := self._map()) is not None and hasattr(mmap, "MADV_DONTNEED"):
            data.madvise(mmap.MADV_DONTNEED)

    def copy(self, offset: int, length: int, out: BinaryIO) -> None:
        end = offset + length
        if length >= _MAPPED_FROM and hasattr(os, "copy_file_range"):
            out.flush()
            # Not every pair of file systems supports it. A real fault, such as a full disk, recurs in the loop below.
            with self._opened() as file, suppress(OSError):
                while copied := os.copy_file_range(file.fileno(), out.fileno(), end - offset, offset):
                    offset += copied
            out.seek(0, os.SEEK_END)
        for start in range(offset, end, BLOCK_BYTES):
            out.write(self.view(start, min(BLOCK_BYTES, end - start)))
            self.release()


class ByteRange(NamedTuple):
    """The bytes of one tensor in a file."""

    source: Source
    offset: int
    nbytes: int

    def view(self) -> bytes | memoryview:
        return self.source.view(self.offset, self.nbytes)

    def tobytes(self) -> bytes:
        data = bytes(self.view())
        self.source.release()
        return data

    def write(self, out: BinaryIO) -> None:
        self.source.copy(self.offset, self.nbytes, out)


def same_file(a: Path, b: Path) -> bool:
    """Tell whether two paths name one file. The names alone do not tell: some file systems ignore their case."""
    try:
        return a.samefile(b)
    except OSError:
        return a.resolve() == b.resolve()


def is_mapped(array: object) -> bool:
    """Tell whether an array is a view of a file."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
