"""Checks many seeds in child processes, because onnxruntime aborts or hangs on some graphs."""

import gc
import os
import signal
import traceback

from fuzzing.builder import Rejected
from fuzzing.cases import check, prepare, warm_up

_SECONDS_FOR_ORIGINAL, _SECONDS_FOR_RESULT, _BATCH = 3, 60, 200


def outcomes(seeds):
    """For each seed, give it with a line: `ok` and the rules that fired, or `rejected`, or `FAILED` and why.

    A failure counts only if it happens in a fresh process too, since an earlier graph may have damaged the heap.
    """
    warm_up()
    gc.freeze()  # or each child would copy the pages of all that is loaded
    seeds = list(seeds)
    while seeds:
        lines = _in_child(seeds[:_BATCH])
        if len(lines) > 1 and lines[-1].startswith("FAILED"):
            lines[-1:] = _in_child([seeds[len(lines) - 1]])
        yield from zip(seeds, lines)
        del seeds[: len(lines)]


def _in_child(seeds):
    """The lines of the seeds up to the first that fails or ends the process."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            _check_all(seeds, os.fdopen(writer, "w", buffering=1))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        lines = pipe.read().splitlines()
    if status := os.waitpid(child, 0)[1]:
        if lines[-1:] == ["checking"]:
            lines.append(f"FAILED the process ended with {signal.Signals(os.WTERMSIG(status)).name}")
        elif lines[-1:] == ["preparing"]:
            lines.append("rejected died")
    return [line for line in lines if line not in ("preparing", "checking")]


def _check_all(seeds, pipe):
    for seed in seeds:
        name = "in the fuzzer:"
        try:
            print("preparing", file=pipe)
            signal.alarm(_SECONDS_FOR_ORIGINAL)
            case = prepare(seed)
            name = f"{case.name} {case.options}:"
            print("checking", file=pipe)
            signal.alarm(_SECONDS_FOR_RESULT)
            print("ok", *sorted(check(case)), file=pipe)
        except Rejected:
            print("rejected", file=pipe)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            why = str(error) or place.line
            print("FAILED", name, f"{place.name}:{place.lineno}", " ".join(why.split())[:200], file=pipe)
            return
