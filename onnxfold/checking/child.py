"""Runs one model in onnxruntime, as a process of its own: a bad model can kill it. It imports nothing of onnxfold.

It answers each pickled set of inputs on its standard input with the outputs by name, or with why the run failed.
It answers a number with the CPU time of one run, after it has run the last inputs so often again.
It answers None with the milliseconds that the profiler gives each op on the last inputs.
A tensor of a type that NumPy lacks travels as a tuple: the type's number, the shape and the `raw_data`.
"""

import ctypes
import json
import os
import pickle
import re
import sys
import time
from collections import defaultdict
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

_NUMPY_LACKS = re.compile(r"tensor\((bfloat16|float\de\w+|u?int[24])\)")


def _run(session: Any, feeds: dict[str, Any]) -> dict[str, Any]:
    from onnxruntime import OrtValue

    for name, value in feeds.items():
        if isinstance(value, tuple):
            dtype, shape, data = value
            feeds[name] = OrtValue.ortvalue_from_shape_and_type(shape, dtype)
            ctypes.memmove(feeds[name].data_ptr(), data, len(data))
    narrow = [output.name for output in session.get_outputs() if _NUMPY_LACKS.fullmatch(output.type)]
    others = [output.name for output in session.get_outputs() if output.name not in narrow]
    answer = dict(zip(others, session.run(others, feeds))) if others else {}
    if narrow:
        values = {name: v if isinstance(v, OrtValue) else OrtValue.ortvalue_from_numpy(v) for name, v in feeds.items()}
        for name, value in zip(narrow, session.run_with_ort_values(narrow, values)):
            data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            answer[name] = (value.element_type(), value.shape(), data)
    return answer


def _time(session: Any, feeds: dict[str, Any], repeats: int) -> float:
    """Give the seconds of one run. The clock of some systems moves in steps, so the runs go on until it has moved."""
    narrow = any(_NUMPY_LACKS.fullmatch(output.type) for output in session.get_outputs())
    run = partial(_run, session, feeds) if narrow else partial(session.run, None, feeds)
    if repeats > 1:  # the other model's turn has emptied the caches, which matters only to a short run
        run()
    start, runs = time.thread_time(), 0
    while runs < repeats or time.thread_time() == start:
        run()
        runs += 1
    return (time.thread_time() - start) / runs


def _profile(session: Any, feeds: dict[str, Any]) -> dict[str, float]:
    """Count only a second run, since the first one also allocates the buffers."""
    _run(session, feeds)
    with open(session.end_profiling(), encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False)
    start = max(event["ts"] for event in events if event["name"] == "model_run")
    milliseconds = defaultdict[str, float](float)
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= start:
            milliseconds[event["args"]["op_name"]] += event["dur"] / 1000
    return {op: time for op, time in milliseconds.items() if op not in ("If", "Loop", "Scan")}  # their nodes count


def _listen(requests: "SimpleQueue[Any]") -> None:
    """Pass the requests on. The pipe closes however the parent ends, and then this process ends too, even in a run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def main(folder: str, name: str, mode: str) -> None:
    answers, requests = os.fdopen(os.dup(1), "wb"), SimpleQueue[Any]()
    os.dup2(2, 1)  # whatever onnxruntime prints must not get among the answers
    # By default, onnxruntime reports each model that it loads to Microsoft, with the name of its graph.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # some builds for Windows do not read the variable
    Thread(target=_listen, args=(requests,), daemon=True).start()
    options = onnxruntime.SessionOptions()
    if mode in ("timed", "profiled"):
        options.intra_op_num_threads, options.enable_profiling = 1, mode == "profiled"
    elif mode == "plain":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    onnxruntime.set_default_logger_severity(4)
    session, failure = None, ""
    try:
        os.chdir(folder)  # onnxruntime takes only paths that are UTF-8
        session = onnxruntime.InferenceSession(f"./{name}", options, providers=["CPUExecutionProvider"])
    except Exception as error:
        failure = f"it does not load: {str(error).rpartition(' failed:')[2]}"
    feeds: dict[str, Any] = {}
    answer: object
    while True:
        request = requests.get()
        try:
            if isinstance(request, int):
                answer = _time(session, feeds, request)
            elif request is None:
                answer = _profile(session, feeds)
            else:
                answer = _run(session, feeds := request) if session else failure
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
