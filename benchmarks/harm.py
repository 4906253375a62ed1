"""Look for rewrites that make a model slower, and hold the cost model against a clock.

    python benchmarks/harm.py [FAMILY ...]

Each member of `families.py` that onnxfold changes is timed in onnxruntime, by turns with its original and with a second
session of the original as a control. A figure is the result's time as a share of the original's. One line for each
member goes to standard error, and a table of the families to standard output. The exit code is 1 if a result is slower.
"""

import sys
from collections.abc import Callable, Iterator
from statistics import geometric_mean, median
from textwrap import shorten
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
import onnxruntime
from families import FAMILIES, Member
from onnx import ModelProto

import onnxfold
from folding.analysis.cost import NODE, cost_of
from onnxfold.optimization import Optimization, load
from onnxfold.reporting.arithmetic import runs_of
from passes.options import Options

SLOWER = 1.05
_CALL = 12 * NODE  # what a call from Python takes, beside its nodes
_TURNS, _TURN_SECONDS = 9, 0.003
_TRIES = 4  # a figure that looks slower, or whose control is off, is measured in new sessions, and the median counts


class Figures(NamedTuple):
    predicted: float
    one_thread: float
    all_threads: float


def predicted_ticks(model: ModelProto, shapes: dict[str, list[int]]) -> int:
    """Give the cost model's time for the model as it is, on inputs of these shapes."""
    as_it_is = Optimization(load(model), Options(input_shape=shapes, only_ops=()))
    return _CALL + sum(cost_of(node).total * runs_of(node.graph) for node in as_it_is.run.module.nodes())


def timer(model: ModelProto, feeds: dict[str, np.ndarray], threads: int) -> Callable[[int], float]:
    """Load a model, and give a function that times so many runs: CPU time for one thread, and else wall time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle sessions would take the cores
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    clock = thread_time if threads == 1 else perf_counter

    def seconds(repeats: int) -> float:
        session.run(None, feeds)  # the turn before has emptied the caches
        start = clock()
        for _ in range(repeats):
            session.run(None, feeds)
        return (clock() - start) / repeats

    return seconds


def share(original: ModelProto, result: ModelProto, feeds: dict[str, np.ndarray], threads: int) -> float:
    shares = []
    for _ in range(_TRIES):
        timers = [timer(model, feeds, threads) for model in (original, original, result)]
        repeats = max(round(_TURN_SECONDS / timers[0](2)), 1)
        turns = [[seconds(repeats) for seconds in timers] for _ in range(_TURNS)]
        control, own = (median(turn[i] / turn[0] for turn in turns) for i in (1, 2))
        shares.append(own)
        if len(shares) == 1 and own * max(control, 1 / control) < SLOWER:
            break
    return median(shares)


def figures_of(name: str, member: Member) -> Iterator[Figures]:
    original, rng = member.model(), np.random.default_rng(0)
    result = onnxfold.optimize(original, trust_dim_names=True)
    changes = {remark.rule for remark in result.report.remarks} - {None, "fold", "repeat"}
    for size in member.sizes if changes else ():
        shapes = member.shapes(size)
        feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        predicted = predicted_ticks(result.model, shapes) / predicted_ticks(original, shapes)
        figures = Figures(predicted, *(share(original, result.model, feeds, threads) for threads in (1, 0)))
        numbers = "predicted {:.2f}  one thread {:.2f}  all {:.2f}".format(*figures)
        mark = "SLOWER" if max(figures[1:]) > SLOWER else ""
        print(f"{name:<20} {numbers} {mark:<6} {shapes} {shorten(member.body, 200)}", file=sys.stderr, flush=True)
        yield figures


def main(names: list[str]) -> int:
    print("| Family | Models | Rewritten | Predicted | One thread | Worst | All threads | Worst |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    worst = 0.0
    for name in names or FAMILIES:
        members = [list(figures_of(name, member)) for member in FAMILIES[name]()]
        predicted, *measured = zip(*(figures for member in members for figures in member))
        cells = [f"{geometric_mean(shares):.2f} | {max(shares):.2f}" for shares in measured]
        counts = f"{len(members)} | {sum(map(bool, members))}"
        print(f"| `{name}` | {counts} | {geometric_mean(predicted):.2f} | {' | '.join(cells)} |", flush=True)
        worst = max(worst, *map(max, measured))
    return int(worst > SLOWER)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
