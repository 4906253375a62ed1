"""Time both models in onnxruntime. They take turns, so that whatever else the machine does slows both alike."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import numpy as np

from folding.errors import OnnxFoldError
from folding.graph.pairs import as_one
from folding.storage.model import StoredModel
from onnxfold.checking.feeding import Feeding
from onnxfold.checking.inputs import ENOUGH_SETS, Unfeedable, input_sets
from onnxfold.checking.runtime import Feeds, Mode, Session, chained, require_runtime, session, write_exposed
from onnxfold.reporting.latency import Latency
from passes.run import Run

_SECONDS = 2.0  # for all turns, unless the fewest take longer
_FEWEST_TURNS = 5
_TURN_SECONDS = 0.01  # a model is run so often in one turn that it takes about this long


class _Failure(Exception):
    """One of the models does not run."""


def measure(
    before: StoredModel, after: Sequence[StoredModel], run: Run, inputs: Any, shapes: Mapping[str, Sequence[int]]
) -> Latency | str:
    """Time the models on the largest set of the check's inputs that the original accepts, or say why that fails."""
    require_runtime()
    feeding = Feeding(before, as_one(after, before.proto.graph).graph, run.options, run.interface.closed)
    sets = input_sets(feeding.graph, inputs, shapes).sets
    with ExitStack() as stack:
        try:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxfold-")))
            paths = [write_exposed(feeding.original, feeding.cut, scratch / "original.onnx")]
            paths += (write_exposed(model, (), scratch / f"{i}.onnx") for i, model in enumerate(after))
            original, *once, result = (stack.enter_context(session(path, before.size, Mode.TIMED)) for path in paths)
            if once:
                result = chained(once[0], after[0].proto.graph, result)
            feeds = _largest_accepted(original, feeding, sets, inputs is None)
            computed = _answer("original", original.run(feeding.for_original(feeds)))
            _answer("result", result.run(feeding.for_result(feeds, computed)))
            turns = _turns(original, result)
            once_ms = 1000 * median(_answer("result", once[0].time(1)) for _ in range(3)) if once else None
        except (_Failure, Unfeedable, OnnxFoldError, OSError) as error:  # such as a full temporary folder
            return str(error)
    ratios = [new / old for old, new in turns]
    lower, middle, upper = quantiles(ratios)
    before_ms = 1000 * median(old for old, _ in turns)  # a median of the result's own times could contradict the ratio
    fed = {name: list(value.shape) for name, value in feeds.items() if isinstance(value, np.ndarray)}
    return Latency(before_ms, before_ms * middle, middle, (upper - lower) / 2, fed, once_ms)


def _answer(which: str, answer: Any) -> Any:
    if isinstance(answer, str):
        raise _Failure(f"the {which} does not run in onnxruntime: {answer}")
    return answer


def _largest_accepted(original: Session, feeding: Feeding, sets: Iterable[Feeds], generated: bool) -> Feeds:
    rejections = []

    def is_accepted(feeds: Feeds) -> bool:
        if isinstance(answer := original.run(feeding.for_original(feeds)), str):
            rejections.append(answer)
        return not isinstance(answer, str)

    accepted = list(islice(filter(is_accepted, sets), ENOUGH_SETS if generated else None))
    if not accepted:
        _answer("original", rejections[0])
    return max(accepted, key=lambda feeds: sum(getattr(value, "size", 0) for value in feeds.values()))


def _turns(original: Session, result: Session) -> list[tuple[float, float]]:
    """Give the seconds of one run of each model, for each turn."""
    repeats = max(round(_TURN_SECONDS / _answer("original", original.time(1))), 1)
    turns, end = list[tuple[float, float]](), monotonic() + _SECONDS
    while len(turns) < _FEWEST_TURNS or monotonic() < end:
        turns.append((_answer("original", original.time(repeats)), _answer("result", result.time(repeats))))
    return turns
