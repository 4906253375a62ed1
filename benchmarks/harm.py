"""Look for rewrites that make a model slower, and hold the cost model against a clock.

    python benchmarks/harm.py [FAMILY ...]

Each member of `families.py` that onnxfold changes is timed in onnxruntime, by turns with its original and with a second
session of the original as a control. A figure is the result's time as a share of the original's. One line for each
member goes to standard error, and a table of the families to standard output. The exit code is 1 if a result is slower.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from statistics import geometric_mean, median
from textwrap import shorten
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
import onnxruntime
from families import FAMILIES, Member
from onnx import ModelProto

import onnxfold
from folding.analysis.cost import CALL, ticks_of
from onnxfold.optimization import Optimization, load
from passes.options import Options
from passes.pipeline import FOLDING_PASSES, rewriting_passes

SLOWER = 1.05
_NEGLIGIBLE = 1e-6  # seconds; the price lets a rewrite start a node or two more where a dynamic axis is 1
_TURNS, _TURN_SECONDS = 9, 0.003
_TRIES = 7  # a figure that looks slower, or whose control is off, is measured in new sessions, and the median counts


class Figures(NamedTuple):
    predicted: float
    one_thread: float
    all_threads: float
    is_slower: bool


def predicted_ticks(model: ModelProto, shapes: dict[str, list[int]]) -> int:
    """Give the cost model's time for the model as it is, on inputs of these shapes."""
    every_pass = [*FOLDING_PASSES, *rewriting_passes()]
    as_it_is = Optimization(load(model), Options(input_shape=shapes, skip_passes=every_pass))
    return CALL + sum(map(ticks_of, as_it_is.run.module.graph))


def timer(model: ModelProto, feeds: dict[str, np.ndarray], threads: int) -> Callable[[int], float]:
    """Load a model, and give a function that times so many runs: CPU time for one thread, and else wall time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if threads == 1:
        options.intra_op_num_threads = 1
    else:
        options.use_per_session_threads = False
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    clock = thread_time if threads == 1 else perf_counter

    def seconds(repeats: int) -> float:
        session.run(None, feeds)  # the turn before has emptied the caches
        start = clock()
        for _ in range(repeats):
            session.run(None, feeds)
        return (clock() - start) / repeats

    return seconds


def share(original: ModelProto, result: ModelProto, feeds: dict[str, np.ndarray], threads: int) -> tuple[float, float]:
    """Give the result's time as a share of the original's, and the original's seconds."""
    shares = []
    for _ in range(_TRIES):
        timers = [timer(model, feeds, threads) for model in (original, original, result)]
        repeats = max(round(_TURN_SECONDS / timers[0](2)), 1)
        turns = [[seconds(repeats) for seconds in timers] for _ in range(_TURNS)]
        control, own = (median(turn[i] / turn[0] for turn in turns) for i in (1, 2))
        shares.append(own)
        if len(shares) == 1 and own * max(control, 1 / control) < SLOWER:
            break
    return median(shares), median(turn[0] for turn in turns)


def share_on_all_threads(original: ModelProto, result: ModelProto, feeds: dict[str, np.ndarray]) -> tuple[float, float]:
    """Time in a process whose sessions have one pool of threads. With a pool each, idle ones would take the cores."""
    return _pooled_process().submit(share, original, result, feeds, 0).result()


@cache
def _pooled_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), _share_threads)


def _share_threads() -> None:
    onnxruntime.set_global_thread_pool_sizes(os.cpu_count(), 1)


def figures_of(name: str, member: Member) -> Iterator[Figures]:
    original, rng = member.model(), np.random.default_rng(0)
    result = onnxfold.optimize(original)
    changes = {remark.rule for remark in result.report.remarks} - {None, "fold", "repeat"}
    for size in member.sizes if changes else ():
        shapes = member.shapes(size)
        feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        predicted = predicted_ticks(result.model, shapes) / predicted_ticks(original, shapes)
        timings = share(original, result.model, feeds, 1), share_on_all_threads(original, result.model, feeds)
        is_slower = any(own > SLOWER and (own - 1) * seconds > _NEGLIGIBLE for own, seconds in timings)
        figures = Figures(predicted, timings[0][0], timings[1][0], is_slower)
        numbers = "predicted {:.2f}  one thread {:.2f}  all {:.2f}".format(*figures)
        mark = f"of {timings[0][1] * 1e6:7.0f} us {'SLOWER' * is_slower:<6}"
        print(f"{name:<20} {numbers} {mark} {shapes} {shorten(member.body, 200)}", file=sys.stderr, flush=True)
        yield figures


def main(names: list[str]) -> int:
    print("| Family | Models | Rewritten | Predicted | One thread | Worst | All threads | Worst |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    is_harmful = False
    for name in names or FAMILIES:
        members = [list(figures_of(name, member)) for member in FAMILIES[name]()]
        predicted, *measured, slower = zip(*(figures for member in members for figures in member))
        cells = [f"{geometric_mean(shares):.2f} | {max(shares):.2f}" for shares in measured]
        counts = f"{len(members)} | {sum(map(bool, members))}"
        print(f"| `{name}` | {counts} | {geometric_mean(predicted):.2f} | {' | '.join(cells)} |", flush=True)
        is_harmful |= any(slower)
    return int(is_harmful)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
