"""The parent's side of running a model in a child process."""

import pickle
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from onnx import ModelProto, ValueInfoProto

from folding.errors import OnnxFoldError
from folding.storage.model import StoredModel
from folding.storage.writing import lay_out, write_files

Feeds = dict[str, Any]
OutputsOrFailure = dict[str, Any] | str  # the outputs by name, or why the run failed


def require_runtime() -> None:
    if find_spec("onnxruntime") is None:
        raise OnnxFoldError("checking needs onnxruntime: pip install onnxruntime (or onnxruntime-gpu)")


def write_exposed(model: StoredModel, names: Iterable[str], path: Path) -> Path:
    """Write a model with these values as outputs too."""
    skeleton, exposed = model.proto, ModelProto()
    exposed.CopyFrom(skeleton)
    outputs = {info.name for info in exposed.graph.output}
    exposed.graph.output.extend(ValueInfoProto(name=name) for name in names if name not in outputs)
    write_files(lay_out(model.with_proto(exposed), path).files)
    return path


def run_model(path: Path, feed_sets: Sequence[Feeds], scratch: Path, enough: int = -1) -> list[OutputsOrFailure]:
    """An answer for each set of inputs, in order, up to the one that makes `enough` that ran."""
    job = scratch / "job"
    job.write_bytes(pickle.dumps((str(path), list(feed_sets), enough)))
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(job)]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    answers: list[OutputsOrFailure] = []
    with job.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while isinstance(answer := pickle.load(file), dict | str):
            answers.append(_cause(answer) if isinstance(answer, str) else answer)
    if child.returncode:
        last_words = "".join(child.stderr.strip().splitlines()[-1:])
        answers.append(f"onnxruntime died (exit code {child.returncode}) {last_words}".strip())
    return answers


def _cause(message: str) -> str:
    """onnxruntime's message, on one line and without the name of a temporary file."""
    return " ".join(message.rpartition(" failed:")[2].split())[:300]
