"""What a user gets from one result: `python examine.py ORIGINAL RESULT [--no-run]` prints it as JSON."""

import json
import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, perf_counter, thread_time
from typing import Any

import onnxruntime

import onnxfold
from folding.storage.model import bodies_of, nodes_of
from folding.storage.reading import read_model
from onnxfold.checking.inputs import input_sets
from onnxfold.checking.sizes import KnownSizes

Feeds = dict[str, Any]

_SECONDS = 2  # of turns
_FEWEST_TURNS = 7
_TURN_SECONDS = 0.01  # a faster model is run several times in a turn


def inputs_beside(original: Path) -> Path | None:
    return next((p for p in map(original.with_suffix, (".npz", ".feeds.npz")) if p.exists()), None)


def session_of(path: Path, threads: int) -> Any:
    """With onnxruntime's optimizations. 0 threads are as many as there are cores.

    SkipLayerNormalization is left out: annotations decide whether it is fused, which would blur what a tool gains.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would go on spinning during the other session's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


def own_feeds(session: Any, feeds: Feeds) -> Feeds:
    taken = {info.name for info in (*session.get_inputs(), *session.get_overridable_initializers())}
    return {name: value for name, value in feeds.items() if name in taken}


def seconds_of(session: Any, feeds: Feeds, runs: int, clock: Callable[[], float]) -> float:
    """Of one run. A quick model first gets its caches back from the other session."""
    if runs > 1:
        session.run(None, feeds)
    start = clock()
    for _ in range(runs):
        session.run(None, feeds)
    return (clock() - start) / runs


def latency(original: Path, results: list[Path], feed_sets: list[Feeds], threads: int) -> float | None:
    """The two take turns, so whatever else slows the machine slows both. The share is the median over the turns.

    One thread is timed in CPU time, and more in wall time. Of two results, the first runs once and is not timed.
    """
    onnxruntime.set_default_logger_severity(4)
    before, *once, after = (session_of(path, threads) for path in (original, *results))
    clock = thread_time if threads == 1 else perf_counter
    for feeds in feed_sets:
        with suppress(Exception):  # the model does not accept these inputs
            for first in once:
                names = [info.name for info in first.get_outputs()]
                feeds = feeds | dict(zip(names, first.run(None, own_feeds(first, feeds))))
            pairs = [(session, own_feeds(session, feeds)) for session in (before, after)]
            runs = max(round(_TURN_SECONDS / min(seconds_of(*pair, 1, clock) for pair in pairs)), 1)
            turns: list[list[float]] = []
            end = monotonic() + _SECONDS
            while len(turns) < _FEWEST_TURNS or monotonic() < end:
                turns.append([seconds_of(*pair, runs, clock) for pair in pairs])
            return statistics.median(new / old for old, new in turns)
    return None


def main(original: Path, result: Path, runs: bool) -> None:
    """One line after each step, since onnxruntime may take longer to load a result than the caller waits."""
    results = [path for path in (result.with_suffix(".once.onnx"), result) if path.exists()]
    models = list(map(read_model, results))
    bodies = [body for model in models for body in bodies_of(model.proto)]
    nodes = sum(node.op_type != "Constant" for body in bodies for node in nodes_of(body))
    print(json.dumps({"nodes": nodes, "bytes": sum(model.size for model in models)}), flush=True)
    if runs:
        inputs, graph = inputs_beside(original), read_model(original).proto.graph
        verdict = onnxfold.check(original, (results[0], result) if results[1:] else result, inputs)
        print(json.dumps({"correct": "yes" if verdict.ok else "no" if verdict.differs else "unknown"}), flush=True)
        feed_sets = list(input_sets(graph, inputs, KnownSizes()).sets)
        for key, threads in (("latency", 1), ("latency_all", 0)):
            if share := latency(original, results, feed_sets, threads):
                print(json.dumps({key: share}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), runs="--no-run" not in sys.argv[3:])
