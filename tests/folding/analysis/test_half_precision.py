"""onnxruntime widens float16, and so never sees a constant overflow or vanish on its way to the next node."""

import numpy as np
import pytest

from onnxfold import Reason
from oracle import keeps_promises, op_types, reasons, sketch

FEEDS = [{"x": np.array([[0, 60000]], "f2")}]


@pytest.mark.parametrize(
    ("constants", "body"),
    [
        ("float k = {-1e9}", "a = Cast<to=10>(k); y = Mul(x, a)"),
        ("int32 k = {70000}", "a = Cast<to=10>(k); y = Mul(x, a)"),
        ("float k = {1e-8}", "a = Cast<to=10>(k); y = Mul(x, a)"),
        ("float[2,2] k = {1, 1e-8, 0.5, 2e-8}", "a = Cast<to=10>(k); y = MatMul(x, a)"),
        ("float k = {1e-4}", "h = Cast<to=10>(k); a = Mul(h, h); y = Mul(x, a)"),
    ],
)
def test_a_constant_that_would_overflow_or_vanish_is_not_folded(constants, body):
    result = keeps_promises(sketch("float16[1,2] x", constants, body), FEEDS)
    assert Reason.RUNTIMES_DISAGREE in reasons(result).values()


@pytest.mark.parametrize(("number", "exact"), [(-1e9, False), (0.3332, True)])
def test_so_it_is_with_cast_like(number, exact):
    model = sketch("float16[1,2] x", f"float k = {{{number}}}", "a = CastLike(k, x); y = Mul(x, a)")
    assert len(op_types(keeps_promises(model, FEEDS, exact=exact).model)) == 2


def test_a_tiny_weight_beside_larger_ones_is_only_rounded():
    model = sketch("float16[1,2] x", "float[2,2] k = {1, 1e-8, 0.5, 0.25}", "a = Cast<to=10>(k); y = MatMul(x, a)")
    assert op_types(keeps_promises(model, FEEDS).model) == ["MatMul"]
