"""The check passes where a TopK, an ArgMax or a NonMaxSuppression chooses another of two nearly equal values."""

import numpy as np
import pytest

import onnxfold
from oracle import parse

SCORES = [{"x": np.array([[[0.5, 0.5, 0.5, 0.25]]], "f")}]
CHOICES = {
    "TopK": "v, i = TopK(s, two)",
    "ArgMax": "i = ArgMax<axis=2>(s)",
    "NonMaxSuppression": "i = NonMaxSuppression(boxes, s, two)",
}


def chooser(op_type, nudge, table="10, 20, 30, 40"):
    """A model that adds a nudge to its scores, chooses among them, and looks the choices up in a table."""
    boxes = ", ".join(f"0, {3 * i}, 1, {3 * i + 1}" for i in range(4))
    constants = f"float[4] nudge = {{{nudge}}}, float[4] table = {{{table}}}, int64[1] two = {{2}}, float[1,4,4] boxes = {{{boxes}}}"
    rank = "?,?" if op_type == "NonMaxSuppression" else "?,?,?"
    body = f"s = Add(x, nudge) {CHOICES[op_type]} y = Gather(table, i)"
    return parse(f"g (float[1,1,4] x) => (float[{rank}] y) <{constants}> {{ {body} }}")


@pytest.mark.parametrize("op_type", CHOICES)
def test_a_near_tie_may_move_but_an_error_before_or_after_it_fails(op_type):
    original = chooser(op_type, "2e-7, 1e-7, 0, 0")
    moved = onnxfold.check(original, chooser(op_type, "0, 1e-7, 2e-7, 0"), SCORES)
    assert (moved.ok, moved.near_ties > 0, "near-tie" in moved.summary) == (True, True, True)
    assert onnxfold.check(original, chooser(op_type, "0, 1e-7, 2e-7, 0.3"), SCORES).differs
    assert onnxfold.check(original, chooser(op_type, "0, 1e-7, 2e-7, 0", "10, 20, 31, 40"), SCORES).differs


def test_a_choice_of_the_smallest_in_place_of_the_largest_fails():
    original, wrong = (chooser("TopK", "0, 0, 0, 0") for _ in range(2))
    wrong.graph.node[1].attribute.add(name="largest", type=2, i=0)
    assert onnxfold.check(original, wrong, SCORES).differs
