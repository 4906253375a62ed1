"""What a user gets from one result: `python examine.py contents|serving ORIGINAL RESULT` prints it as JSON."""

import json
import statistics
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import onnxruntime

import onnxfold
from folding.storage.model import bodies_of, nodes_of
from folding.storage.reading import read_model
from onnxfold.checking.inputs import generated_inputs, given_inputs

_SECONDS_OF_INFERENCE = 0.5


def inputs_beside(original: Path) -> Path | None:
    return next((p for p in map(original.with_suffix, (".npz", ".feeds.npz")) if p.exists()), None)


def report(**figures: object) -> None:
    """A line after each step, since onnxruntime may take longer over the next than the caller waits."""
    print(json.dumps(figures), flush=True)


def contents(original: Path, result: Path) -> None:
    model = read_model(result)
    nodes = sum(node.op_type != "Constant" for body in bodies_of(model.proto) for node in nodes_of(body))
    report(nodes=nodes, bytes=model.size)
    verdict = onnxfold.check(original, result, inputs_beside(original))
    report(correct="yes" if verdict.ok else "no" if verdict.differs else "unknown")


def serving(original: Path, result: Path) -> None:
    """Session start and latency as in deployment: with onnxruntime's default settings, so all its optimizations."""
    inputs, graph = inputs_beside(original), read_model(original).proto.graph
    onnxruntime.set_default_logger_severity(4)
    start = perf_counter()
    session = onnxruntime.InferenceSession(result, providers=["CPUExecutionProvider"])
    report(session_s=perf_counter() - start)
    for feeds in given_inputs(graph, inputs) if inputs else generated_inputs(graph, {}):
        with suppress(Exception):  # the model does not accept these inputs
            session.run(None, feeds)
            times: list[float] = []
            while len(times) < 3 or sum(times) < _SECONDS_OF_INFERENCE:
                start = perf_counter()
                session.run(None, feeds)
                times.append(perf_counter() - start)
            report(latency_s=statistics.median(times))
            return


if __name__ == "__main__":
    {"contents": contents, "serving": serving}[sys.argv[1]](*map(Path, sys.argv[2:]))
