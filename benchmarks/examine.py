"""What a user gets from one result: `python examine.py ORIGINAL RESULT` prints it as JSON."""

import json
import statistics
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import onnxruntime

import onnxfold
from folding.storage.model import bodies_of, nodes_of
from folding.storage.reading import read_model
from onnxfold.checking.inputs import generated_inputs, given_inputs

_SECONDS_OF_INFERENCE = 1.5


def inputs_beside(original: Path) -> Path | None:
    return next((p for p in map(original.with_suffix, (".npz", ".feeds.npz")) if p.exists()), None)


def serving(path: Path, feed_sets: list[dict[str, Any]]) -> dict[str, float]:
    """Session start and latency as in deployment: with onnxruntime's default settings, so all its optimizations."""
    onnxruntime.set_default_logger_severity(4)
    start = perf_counter()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    figures = {"session_s": perf_counter() - start}
    for feeds in feed_sets:
        with suppress(Exception):  # the model does not accept these inputs
            session.run(None, feeds)
            times: list[float] = []
            while len(times) < 3 or sum(times) < _SECONDS_OF_INFERENCE:
                start = perf_counter()
                session.run(None, feeds)
                times.append(perf_counter() - start)
            return figures | {"latency_s": statistics.median(times)}
    return figures


def main(original: Path, result: Path) -> None:
    """One line after each step, since onnxruntime may take longer to load a result than the caller waits."""
    model = read_model(result)
    nodes = sum(node.op_type != "Constant" for body in bodies_of(model.proto) for node in nodes_of(body))
    print(json.dumps({"nodes": nodes, "bytes": model.size}), flush=True)
    inputs, graph = inputs_beside(original), read_model(original).proto.graph
    verdict = onnxfold.check(original, result, inputs)
    print(json.dumps({"correct": "yes" if verdict.ok else "no" if verdict.differs else "unknown"}), flush=True)
    print(json.dumps(serving(result, given_inputs(graph, inputs) if inputs else list(generated_inputs(graph, {})))))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
