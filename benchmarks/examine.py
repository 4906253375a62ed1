"""What a user gets from one result: `python examine.py ORIGINAL RESULT [--no-run]` prints it as JSON."""

import json
import statistics
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic, thread_time
from typing import Any

import onnxruntime

import onnxfold
from folding.storage.model import bodies_of, nodes_of
from folding.storage.reading import read_model
from onnxfold.checking.inputs import generated_inputs, given_inputs

_SECONDS = 2  # of turns
_FEWEST_TURNS = 5
_TURN_SECONDS = 0.01  # a faster model is run several times in a turn


def inputs_beside(original: Path) -> Path | None:
    return next((p for p in map(original.with_suffix, (".npz", ".feeds.npz")) if p.exists()), None)


def session_of(path: Path) -> Any:
    """With one thread, so that its CPU time is the caller's, and with onnxruntime's optimizations.

    SkipLayerNormalization is left out: annotations decide whether it is fused, which would blur what a tool gains.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


def seconds_of(session: Any, feeds: dict[str, Any], runs: int) -> float:
    """Of CPU time for one run. A quick model first gets its caches back from the other session."""
    if runs > 1:
        session.run(None, feeds)
    start = thread_time()
    for _ in range(runs):
        session.run(None, feeds)
    return (thread_time() - start) / runs


def latency(original: Path, result: Path, feed_sets: list[dict[str, Any]]) -> dict[str, float]:
    """The two take turns, so whatever else slows the machine slows both. The share is the median over the turns."""
    onnxruntime.set_default_logger_severity(4)
    sessions = [session_of(original), session_of(result)]
    for feeds in feed_sets:
        with suppress(Exception):  # the model does not accept these inputs
            runs = max(round(_TURN_SECONDS / min(seconds_of(session, feeds, 1) for session in sessions)), 1)
            turns: list[list[float]] = []
            end = monotonic() + _SECONDS
            while len(turns) < _FEWEST_TURNS or monotonic() < end:
                turns.append([seconds_of(session, feeds, runs) for session in sessions])
            return {"latency": statistics.median(after / before for before, after in turns)}
    return {}


def main(original: Path, result: Path, runs: bool) -> None:
    """One line after each step, since onnxruntime may take longer to load a result than the caller waits."""
    model = read_model(result)
    nodes = sum(node.op_type != "Constant" for body in bodies_of(model.proto) for node in nodes_of(body))
    print(json.dumps({"nodes": nodes, "bytes": model.size}), flush=True)
    if runs:
        inputs, graph = inputs_beside(original), read_model(original).proto.graph
        verdict = onnxfold.check(original, result, inputs)
        print(json.dumps({"correct": "yes" if verdict.ok else "no" if verdict.differs else "unknown"}), flush=True)
        feed_sets = given_inputs(graph, inputs) if inputs else list(generated_inputs(graph, {}))
        print(json.dumps(latency(original, result, feed_sets)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), runs="--no-run" not in sys.argv[3:])
