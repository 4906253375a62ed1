"""One member, held to the promises."""

import numpy as np
import onnx
from onnx import helper

import oracle
from harness.models import feeds_of, model_of
from onnxfold import Status

_TOLERANCES = {"float16": 5e-3, "float32": 1e-5, "float64": 1e-7}
_SPENT_BY_ONE_RUN = ("dim", "input_shape", "input_value", "inputs")  # they name what the result no longer has


class Rejected(Exception):
    """onnxruntime runs the member on none of its inputs."""


def expectations(case):
    """The model, and for each set of inputs that onnxruntime accepts, the outputs by name."""
    model, runs, error = model_of(case, case.body), [], None
    reference = model_of(case, case.same_as) if case.same_as else model
    try:
        session = oracle.session(oracle.with_checked_sizes(reference) if case.opset >= 9 else reference)
    except oracle.RUNTIME_ERRORS as refusal:
        raise Rejected(refusal) from None
    names = [info.name for info in model.graph.output]
    for feeds in feeds_of(case, model):
        try:
            runs.append((feeds, dict(zip(names, session.run(names, feeds)))))
        except oracle.RUNTIME_ERRORS as refusal:
            error = refusal
    if not runs:
        raise Rejected(error)
    types = [list(map(_type_of, outputs.values())) for _, outputs in runs]
    for info, own in zip(model.graph.output, types[-1]):
        info.type.CopyFrom(_declaration(*own))
    return oracle.in_large_model(model), [
        run for run, own in zip(runs, types) if own == types[-1]
    ]  # an output has to declare one rank


def _type_of(value):
    return (value[0].dtype if value else np.dtype("f4"), None) if isinstance(value, list) else (value.dtype, value.ndim)


def _declaration(dtype, rank):
    tensor = helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(dtype), None if rank is None else [None] * rank
    )
    return helper.make_sequence_type_proto(tensor) if rank is None else tensor


def hold(case, model, runs):
    """Gives the rules that fired. The member is optimized as it asks, and with `exact`, where no bit may change."""
    fired, seen = set(), [model]
    for options in (case.options | {"exact": True}, case.options):
        result = oracle.optimized(model, **options)
        fired |= {remark.rule for remark in result.report.remarks if remark.rule}
        if result.model not in seen:
            seen.append(result.model)
            try:
                _hold_result(model, result.model, runs, options)
            except Exception as error:
                error.add_note(f"with {options}, the result is\n{onnx.printer.to_text(result.model.graph)}")
                raise
    return fired


def _hold_result(model, after, runs, options):
    if not oracle.is_valid(after) and oracle.is_valid(model):
        onnx.checker.check_model(after, full_check=True)
    session = oracle.session(after)
    inputs = [info.name for info in session.get_inputs()]
    names = list(options.get("outputs") or runs[0][1])
    for feeds, outputs in runs:
        try:
            for name, got in zip(names, session.run(names, {name: feeds[name] for name in inputs})):
                _compare(got, outputs[name], options.get("exact"))
        except Exception as error:
            error.add_note(f"on the inputs {feeds}")
            raise
    expected = [(feeds, [outputs[name] for name in names]) for feeds, outputs in runs]
    oracle.assert_same_by_default(model, after, expected, 1e-5, names)
    again = oracle.optimized(after, **{key: value for key, value in options.items() if key not in _SPENT_BY_ONE_RUN})
    assert again.status == Status.NOT_CHANGED, f"a second run gives\n{onnx.printer.to_text(again.model.graph)}"


def _compare(got, want, exact):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            _compare(*pair, exact)
    elif (got.dtype, got.shape, got.tobytes()) != (want.dtype, want.shape, want.tobytes()):
        oracle.assert_same(got, want, 0.0 if exact else _TOLERANCES.get(want.dtype.name, 0.0))
        if exact and want.dtype.kind == "f":
            assert (np.signbit(got) == np.signbit(want))[want == 0].all(), "the sign of a zero differs"
