"""What a user gets from one result: `python examine.py ORIGINAL RESULT` prints it as JSON.

With `--no-run` the models are only counted. With `--everywhere` they are timed on all threads and in OpenVINO too.
"""

import json
import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter, process_time, thread_time
from types import SimpleNamespace
from typing import Any

import onnxruntime

import onnxfold
from folding.storage.model import bodies_of, nodes_of
from folding.storage.reading import read_model
from onnxfold.checking.inputs import input_sets
from onnxfold.checking.sizes import USUAL, VARIED, KnownSizes

Feeds = dict[str, Any]

_SECONDS = 2  # of turns
_FEWEST_TURNS = 7
_TURN_SECONDS = 0.01  # a faster model is run several times in a turn


def inputs_beside(original: Path) -> Path | None:
    return next((p for p in map(original.with_suffix, (".npz", ".feeds.npz")) if p.exists()), None)


def session_of(path: Path, threads: int) -> Any:
    """Give a default session. 0 threads are as many as there are cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would go on spinning during the other session's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class OpenVinoSession:
    """A model in OpenVINO, in float32 on one thread, with the methods of an onnxruntime session that are used here."""

    def __init__(self, path: Path) -> None:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        self.model = openvino.Core().compile_model(str(path), "CPU", settings)
        self.request = self.model.create_infer_request()

    def get_inputs(self) -> list[Any]:
        return [SimpleNamespace(name=name) for port in self.model.inputs for name in port.get_names()]

    def get_overridable_initializers(self) -> list[Any]:
        return []

    def get_outputs(self) -> list[Any]:
        return [SimpleNamespace(name=port.get_any_name()) for port in self.model.outputs]

    def run(self, names: None, feeds: Feeds) -> list[Any]:
        return list(self.request.infer(feeds, share_inputs=True, share_outputs=True).values())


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


def latency(sessions: list[Any], feed_sets: list[Feeds], clock: Callable[[], float]) -> float | None:
    """Time the original and the result alternately, so that whatever else slows the machine slows both.

    The share is the median over the turns. A model between the two is the one that runs once, and is not timed.
    """
    before, *once, after = sessions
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


def main(original: Path, result: Path, runs: bool, everywhere: bool) -> None:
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
        known, paths = KnownSizes(), (original, *results)
        feed_sets = list(input_sets(graph, inputs, known, [USUAL, *VARIED]).sets)
        onnxruntime.set_default_logger_severity(4)
        ways: list[tuple[str, Callable[[Path], Any], Callable[[], float]]] = [
            ("latency", partial(session_of, threads=1), thread_time),
            ("latency_all", partial(session_of, threads=0), perf_counter),
            ("latency_openvino", OpenVinoSession, process_time),
        ]
        for key, load, clock in ways if everywhere else ways[:1]:
            with suppress(RuntimeError):  # OpenVINO does not load it
                print(json.dumps({key: latency(list(map(load, paths)), feed_sets, clock)}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), "--no-run" not in sys.argv[3:], "--everywhere" in sys.argv[3:])
