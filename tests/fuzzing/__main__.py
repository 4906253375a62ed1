"""A long run: `python -m fuzzing FIRST_SEED COUNT`. With a count of 1 it prints the model and the whole error."""

import sys
import time
from collections import Counter

import onnx

from fuzzing.builder import Rejected
from fuzzing.cases import check, prepare
from fuzzing.series import outcomes


def run_series(first, count):
    """Print a line for each seed that fails, and then how often each outcome was seen and each rule fired."""
    totals, start = Counter(), time.monotonic()
    for seed, line in outcomes(range(first, first + count)):
        if line.startswith("FAILED"):
            print(seed, line, flush=True)
            totals["FAILED"] += 1
        else:
            totals.update(line.split())
    verdicts = [f"{name} {totals.pop(name, 0)}" for name in ("ok", "rejected", "FAILED")]
    print(", ".join(f"{name} {number}" for name, number in totals.most_common()))
    print(", ".join(verdicts), f"in {time.monotonic() - start:.0f} s")
    return verdicts[-1] != "FAILED 0"


def show(seed):
    try:
        case = prepare(seed)
    except Rejected:
        print("rejected")
        return
    print(onnx.printer.to_text(case.model), case.name, case.options)
    for trial in case.trials:
        print(trial.label, {name: array.shape for name, array in trial.feeds.items()}, flush=True)
    check(case)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    sys.exit(show(first) if count == 1 else run_series(first, count))
