"""Time both models in onnxruntime. They run alternately, so that whatever else the machine does slows both alike."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from folding.errors import OnnxFoldError
from folding.graph.pairs import as_one
from folding.storage.model import StoredModel
from onnxfold.checking.feeding import Feeding
from onnxfold.checking.inputs import Unfeedable, elements_in, input_sets, shapes_in
from onnxfold.checking.runtime import Feeds, Mode, Session, chained, require_runtime, session, write_exposed
from onnxfold.checking.sizes import USUAL, VARIED, KnownSizes
from onnxfold.reporting.latency import Latency
from passes.run import Run

_SECONDS = 2.0  # for all turns, unless the fewest take longer
_FEWEST_TURNS = 5
_TURN_SECONDS = 0.01  # a model is run so often in one turn that it takes about this long


class _Failure(Exception):
    """One of the models does not run."""


def measure(
    before: StoredModel, after: Sequence[StoredModel], run: Run, inputs: Any, known: KnownSizes
) -> Latency | str:
    """Time the models, or say why that fails. They get the largest of the given sets of inputs, or a generated one."""
    require_runtime()
    feeding = Feeding(before, as_one(after, before.proto.graph).graph, run.options, run.interface.closed)
    sets = input_sets(feeding.graph, inputs, known, [USUAL, *VARIED]).sets
    with ExitStack() as stack:
        try:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxfold-")))
            paths = [write_exposed(feeding.original, feeding.cut, scratch / "original.onnx")]
            paths += (write_exposed(model, (), scratch / f"{i}.onnx") for i, model in enumerate(after))
            with ExitStack() as timed:
                original, *once, result = (
                    timed.enter_context(session(path, before.size, Mode.TIMED)) for path in paths
                )
                if once:
                    result = chained(once[0], after[0].proto.graph, result)
                feeds = _first_accepted(original, feeding, sets if inputs is None else _by_size(sets))
                computed = _answer("original", original.run(feeding.for_original(feeds)))
                given = feeding.for_result(feeds, computed)
                _answer("result", result.run(given))
                turns = _turns(original, result)
                once_ms = 1000 * median(_answer("result", once[0].time(1)) for _ in range(3)) if once else None
                for first in once:
                    taken = {info.name for info in after[0].proto.graph.input}
                    passed = _answer("result", first.run({name: given[name] for name in given.keys() & taken}))
                    given = {name: given[name] for name in given.keys() - taken} | passed
            profiles = (
                _profile(paths[0], before.size, feeding.for_original(feeds)),
                _profile(paths[-1], before.size, given),
            )
        except (_Failure, Unfeedable, OnnxFoldError, OSError) as error:  # such as a full temporary folder
            return str(error)
    ratios = [new / old for old, new in turns]
    lower, middle, upper = quantiles(ratios)
    before_ms = 1000 * median(old for old, _ in turns)  # a median of the result's own times could contradict the ratio
    fed = {name: list(shape) for name, shape in shapes_in(feeds).items()}
    return Latency(before_ms, before_ms * middle, middle, (upper - lower) / 2, fed, once_ms, *profiles)


def _profile(path: Path, size: int, feeds: Feeds) -> dict[str, float]:
    """Give the milliseconds of each op in one run. The profiler slows a session down, so it gets one of its own."""
    with session(path, size, Mode.PROFILED) as loaded:
        answer = loaded.run(feeds)
        profile = answer if isinstance(answer, str) else loaded.ask(None)
    return {} if isinstance(profile, str) else profile


def _answer(which: str, answer: Any) -> Any:
    if isinstance(answer, str):
        raise _Failure(f"the {which} does not run in onnxruntime: {answer}")
    return answer


def _by_size(sets: Iterable[Feeds]) -> list[Feeds]:
    return sorted(sets, key=elements_in, reverse=True)


def _first_accepted(original: Session, feeding: Feeding, sets: Iterable[Feeds]) -> Feeds:
    rejections = []
    for feeds in sets:
        if not isinstance(answer := original.run(feeding.for_original(feeds)), str):
            return feeds
        rejections.append(answer)
    raise _Failure(f"the original does not run in onnxruntime: {rejections[0]}")


def _turns(original: Session, result: Session) -> list[tuple[float, float]]:
    """Give the seconds of one run of each model, for each turn."""
    repeats = max(round(_TURN_SECONDS / _answer("original", original.time(1))), 1)
    turns, end = list[tuple[float, float]](), monotonic() + _SECONDS
    while len(turns) < _FEWEST_TURNS or monotonic() < end:
        turns.append((_answer("original", original.time(repeats)), _answer("result", result.time(repeats))))
    return turns
