"""The exit codes, and the two output streams, which may be closed, full, or a pipe that nobody reads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from folding.errors import OnnxFoldError, printable

DONE, DIFFERENT, UNUSABLE, UNVERIFIED, INTERRUPTED = 0, 1, 2, 3, 130


def prepare_streams() -> None:
    """Python gives None for a closed stream. In its place comes one that fails when written to, as a full one does."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"))
        getattr(sys, name).reconfigure(errors="backslashreplace")


@contextmanager
def standard_output() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        pass
    except OSError as error:
        raise OnnxFoldError(f"cannot write to standard output: {error.strerror}") from None


def say(message: str, *details: str) -> None:
    with suppress(OSError):  # the exit code still tells
        print(f"onnxfold: {printable(message)}", *map(printable, details), sep="\n", file=sys.stderr, flush=True)


def message_of(error: Exception) -> tuple[str, ...]:
    """Give the lines that tell a user of an error."""
    if isinstance(error, OnnxFoldError):
        return error.args
    if isinstance(error, MemoryError):
        return ("there is not enough memory for this model",)
    from traceback import extract_tb

    place = extract_tb(error.__traceback__)[-1]
    return (f"unexpected {type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}: {error}",)
