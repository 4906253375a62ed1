"""ONNX's own operator examples, and how many of them reach another opset."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from onnxfold import OnnxFoldError
from oracle import RUNTIME_ERRORS, is_valid, optimized, run


@cache
def operator_cases():
    """Those whose inputs and outputs are tensors."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    graphs = ((case, case.model.graph) for case in cases)
    return [
        case for case, graph in graphs if all(i.type.HasField("tensor_type") for i in (*graph.input, *graph.output))
    ]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def matches(got, want, case):
    if want.dtype.kind in "OUS":
        return got.tolist() == want.tolist()
    if "float" not in want.dtype.name:
        return got.dtype == want.dtype and np.array_equal(got, want)
    steps = {"float16": 2**-8, "bfloat16": 2**-6}  # the examples round these after every step
    tolerances = {"rtol": max(case.rtol, steps.get(want.dtype.name, 0)), "atol": max(case.atol, 1e-6)}
    alike = (got.dtype, got.shape) == (want.dtype, want.shape)
    return alike and np.allclose(got.astype("f8"), want.astype("f8"), **tolerances, equal_nan=True)


def opset_of(model):
    return next((entry.version for entry in model.opset_import if not entry.domain), 0)


def _gives_expected(model, case, feeds):
    try:
        outputs = run(model, feeds)
    except (*RUNTIME_ERRORS, TypeError):
        return False
    return all(matches(got, as_array(want), case) for got, want in zip(outputs, case.data_sets[0][1], strict=True))


@cache
def _runnable():
    """The cases of one node that onnxruntime gets right. Their small arguments are constants, as in an export."""
    found = []
    for case in operator_cases():
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        graph, arrays = model.graph, list(map(as_array, case.data_sets[0][0]))
        if len(graph.node) > 1 or not arrays or any(a.dtype.type.__module__ != "numpy" for a in arrays):
            continue
        given, feeds = list(graph.input), {}
        del graph.input[:]
        for position, (info, array) in enumerate(zip(given, arrays)):
            if position and array.ndim <= 1:
                graph.initializer.append(numpy_helper.from_array(array, info.name))
            else:
                graph.input.append(info)
                feeds[info.name] = array
        found += [(case, model, feeds)] if _gives_expected(model, case, feeds) else []
    return found


def conversions(opset, every=1):
    """The names of the newer cases, by whether they are converted, refused or wrong."""
    outcomes = {"converted": [], "refused": [], "wrong": []}
    for case, model, feeds in _runnable()[::every]:
        if opset_of(model) > opset:
            try:
                result = optimized(model, opset=opset).model
            except OnnxFoldError:
                outcomes["refused"].append(case.name)
                continue
            is_right = opset_of(result) == opset and is_valid(result) and _gives_expected(result, case, feeds)
            outcomes["converted" if is_right else "wrong"].append(case.name)
    return outcomes


def table_row(opset, outcomes):
    assert not outcomes["wrong"], outcomes["wrong"]
    counts = [len(names) for names in outcomes.values()]
    return f"| {opset} | {sum(counts)} | {' | '.join(map(str, counts))} |"
