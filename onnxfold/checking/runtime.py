"""The parent's side of running a model in a child process."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, cast

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto

from folding.dtypes import CODES
from folding.errors import OnnxFoldError
from folding.storage.drafts import write_files
from folding.storage.elements import from_raw_data, raw_data_of
from folding.storage.model import StoredModel
from folding.storage.writing import plan_files

_SECONDS = 60  # that one run may take, with loading the model
_BYTES_PER_SECOND = 10**6  # of the model, for each further second

Feeds = dict[str, Any]
OutputsOrFailure = dict[str, Any] | str  # the outputs by name, or why the run failed


class Mode(StrEnum):
    PLAIN = "plain"  # with onnxruntime's optimizations off
    DEFAULT = "default"  # as users run a model
    TIMED = "timed"  # the same on one thread
    PROFILED = "profiled"  # the same with onnxruntime's profiler, which writes its file beside the model


class Session(NamedTuple):
    """A model that is loaded in a child process. Where a request fails, its answer is the reason."""

    ask: Callable[[object], Any]

    def run(self, feeds: Feeds) -> OutputsOrFailure:
        answer = self.ask({name: _packed(value) for name, value in feeds.items()})
        return answer if isinstance(answer, str) else {name: _unpacked(value) for name, value in answer.items()}

    def time(self, repeats: int) -> float | str:
        """Run the last inputs so often again, and give the seconds of one run."""
        return cast(float | str, self.ask(repeats))


def chained(once: Session, first: GraphProto, second: Session) -> Session:
    """Make one session of the two that `precompute` needs. `first` is the graph of `once`. Only `second` is timed."""
    taken = {info.name for info in first.input}

    def ask(request: object) -> Any:
        if not isinstance(request, dict):
            return second.ask(request)
        passed = once.ask({name: value for name, value in request.items() if name in taken})
        if isinstance(passed, str):
            return f"in the model that runs once, {passed}"
        return second.ask({name: value for name, value in request.items() if name not in taken} | passed)

    return Session(ask)


def require_runtime() -> None:
    if find_spec("onnxruntime") is None:
        raise OnnxFoldError("checking and timing need onnxruntime: pip install onnxruntime (or onnxruntime-gpu)")


def write_exposed(model: StoredModel, names: Iterable[str], path: Path) -> Path:
    """Write a model with these values as outputs too."""
    skeleton, exposed = model.proto, ModelProto()
    exposed.CopyFrom(skeleton)
    outputs = {info.name for info in exposed.graph.output}
    exposed.graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in outputs)
    write_files(plan_files(model.with_proto(exposed), path))
    return path


@contextmanager
def session(path: Path, size: int, mode: Mode) -> Iterator[Session]:
    """Load a model in a child process. Its size in bytes sets a run's time limit."""
    seconds, expired = _SECONDS + size // _BYTES_PER_SECOND, threading.Event()
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(path.parent), path.name, mode]
    with TemporaryFile() as log:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        assert child.stdin and child.stdout
        requests, answers = child.stdin, child.stdout

        def expire() -> None:
            expired.set()
            child.kill()

        def ask(request: object) -> Any:
            timer = threading.Timer(seconds, expire)
            timer.start()
            try:
                pickle.dump(request, requests)
                requests.flush()
                answer = pickle.load(answers)
            except (OSError, EOFError, pickle.UnpicklingError):
                if expired.is_set():
                    return f"it was stopped at the time limit of {seconds} s for one run"
                with suppress(subprocess.TimeoutExpired):
                    child.wait(5)
                log.seek(0)
                last_words = "".join(log.read().decode(errors="replace").strip().splitlines()[-1:])
                return f"onnxruntime died (exit code {child.returncode}) {last_words}".strip()
            finally:
                timer.cancel()
            return _cause(answer) if isinstance(answer, str) else answer

        try:
            yield Session(ask)
        finally:
            child.kill()
            child.wait()
            answers.close()
            with suppress(OSError):  # what a dead child has not read
                requests.close()


def _packed(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes":
        return CODES[value.dtype], list(value.shape), raw_data_of(value)
    return list(value) if isinstance(value, tuple) else value


def _unpacked(value: Any) -> Any:
    return from_raw_data(value[2], value[0], tuple(value[1])) if isinstance(value, tuple) else value


def _cause(message: str) -> str:
    """Give onnxruntime's message on one line and without the name of a temporary file."""
    return " ".join(message.rpartition(" failed:")[2].split())[:300]
