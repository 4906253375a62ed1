"""ONNX's own operator examples, with their inputs made constant."""

import onnx
from examples import as_array, matches, operator_cases
from onnx import numpy_helper

from oracle import folded


def test_each_example_folds_to_its_expected_values_or_is_refused():
    right, wrong = [], []
    for case in operator_cases():
        model, (inputs, outputs) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
        graph = model.graph
        if len(graph.node) == 1 and graph.node[0].op_type not in ("Constant", "Dropout"):
            graph.initializer.extend(
                numpy_helper.from_array(as_array(x), info.name) for x, info in zip(inputs, graph.input)
            )
            del graph.input[:]
            answer = folded(model, fold_quantized=True)
            if isinstance(answer, list):
                same = all(matches(got, as_array(want), case) for got, want in zip(answer, outputs, strict=True))
                (right if same else wrong).append(case.name)
    assert wrong == []
    assert len(right) >= 1300
