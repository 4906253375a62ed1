"""A random graph at another opset, against the original."""

import onnx

import oracle
from fuzzing.drawn.schemas import opsets
from fuzzing.verdicts import assert_same_answers, assert_same_by_default
from onnxfold import OnnxFoldError


def check_converted(case, rng):
    """Give whether the model was converted. A refusal is no fault, unless it comes from a crash."""
    own = case.model.opset_import[0].version
    lower = [opset for opset in (9, 10, 11, 11, 12, 13, 13, 17, 18) if opset < own]
    opset = int(rng.choice(lower if lower and rng.random() < 0.6 else [each for each in opsets() if each >= 9]))
    try:
        result = oracle.optimized(case.model, **case.options, opset=opset)
    except OnnxFoldError as error:
        assert "cannot be converted" in str(error)
        return False
    try:
        assert result.model.opset_import[0].version == opset
        if oracle.is_valid(case.model):
            onnx.checker.check_model(result.model, full_check=True)
        if not oracle.may_magnify(result):
            assert_same_answers(case, result.model)
            assert_same_by_default(case, result.model)
    except Exception as error:
        raise AssertionError(f"from opset {own} to {opset}: {error}") from error
    return True
