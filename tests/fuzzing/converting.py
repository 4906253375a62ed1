"""A random graph at another opset, against the original."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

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
            case = _within_promise(case, result.model)
            assert_same_answers(case, result.model)
            assert_same_by_default(case, result.model)
    except Exception as error:
        raise AssertionError(f"from opset {own} to {opset}: {error}") from error
    return True


def _within_promise(case, converted):
    """Leave out what onnxruntime and the spec leave open between two opsets.

    The spec does not say what a quantizer makes of NaN or inf. And where onnxruntime has a kernel for an op at only one of
    the opsets, it computes the op's formula at the other, which rounds in its own way.
    """
    if "DynamicQuantizeLinear" in set(oracle.op_types(case.model)) - set(oracle.op_types(converted)):
        case = case._replace(trials=[trial for trial in case.trials if trial.spoiled is None])
    if not case.tolerance and _spelled_out(case.model) != _spelled_out(converted):
        case = case._replace(tolerance=1e-6)
    return case


def _spelled_out(model):
    """The ops that onnxruntime replaces by their formulas when it loads the model."""
    with TemporaryDirectory() as folder, suppress(*oracle.RUNTIME_ERRORS):
        oracle.session(model, saved=Path(folder, "m.onnx"))
        return set(oracle.op_types(model)) - set(oracle.op_types(onnx.load(Path(folder, "m.onnx")))) - {"body"}
