"""ONNX's own operator examples, with their inputs made constant."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from oracle import folded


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


def test_each_example_folds_to_its_expected_values_or_is_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    right, wrong = [], []
    for case in cases:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        tensors = all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output))
        if tensors and len(graph.node) == 1 and graph.node[0].op_type not in ("Constant", "Dropout"):
            graph.initializer.extend(
                numpy_helper.from_array(as_array(x), info.name) for x, info in zip(inputs, graph.input)
            )
            del graph.input[:]
            answer = folded(case.model, fold_quantized=True)
            if isinstance(answer, list):
                same = all(matches(got, as_array(want), case) for got, want in zip(answer, outputs, strict=True))
                (right if same else wrong).append(case.name)
    assert wrong == []
    assert len(right) >= 1300
