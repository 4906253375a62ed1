"""Explanations, each tested by following its advice."""

import re
import shlex

import onnx
import pytest

import onnxfold
from oracle import op_types, optimized, reasons, sketch

TABLE = "float[9] w = ?, int64[1] i0 = {0}"


@pytest.mark.parametrize(
    ("parts", "flags", "cause"),
    [
        (
            ("float[sequence] x", TABLE, "s = Shape(x); [it] y = Slice(w, i0, s)"),
            [],
            'needs ends, which comes from axis 0 of "x", named "sequence"',
        ),
        (("float[?] x", TABLE, "s = Shape(x); [it] y = Slice(w, i0, s)"), [], 'axis 0 of "x"'),
        (("float[] x", "", "[it] y = Shape(x)"), [], 'the shape of "x"'),
        (
            (
                "float[n] x",
                "float one = {1}",
                "s = Size(x); f = Cast<to=1>(s); r = Range(one, f, one); [it] y = Shape(r)",
            ),
            [],
            'named "n"',
        ),
        (("float[9] w", TABLE, "a = Neg(w); [it] y = Abs(a)"), [], 'the initializer "w"'),
        (
            ("", "int8 q = {1}, float k = {2}", "a = DequantizeLinear(q, k); [it] y = Neg(a)"),
            [],
            'DequantizeLinear "a"',
        ),
        (("", "int64[1] s = {9000}", "[it] y = ConstantOfShape(s)"), [], "would add 35,9"),
    ],
)
def test_following_the_way_out_folds_the_node(parts, flags, cause, command, tmp_path):
    onnx.save(sketch(*parts), tmp_path / "m.onnx")
    text = command(tmp_path / "m.onnx", "-q", "--explain", "it", *flags).out
    assert cause in text
    advice = (
        re.search("Way out: (.*) would fold it", text)[1]
        .replace("=N", "=3")
        .replace("SHAPE", "3")
        .replace("SIZE", "1MB")
    )
    assert (
        "is gone: its result is a constant"
        in command(tmp_path / "m.onnx", "-q", "--explain", "it", *shlex.split(advice)).out
    )


def test_causes_are_ranked_and_each_frees_the_nodes_that_it_says():
    body = "n = Shape<end=1>(x); m = Shape<start=1>(x); y1 = Neg(n); y2 = Add(y1, y1); y3 = Mul(n, m); y4 = Neg(x)"
    model = sketch("float[rows,columns] x", "", body)
    result = optimized(model)
    assert [(cause.way_out, len(cause.nodes), cause.alone) for cause in result.report.causes] == [
        ("--dim rows=N", 4, 3),
        ("--dim columns=N", 2, 1),
    ]
    assert "--dim rows=N --dim columns=N would fold 5 of them" in result.explain()
    assert len(op_types(optimized(model, dim={"rows": 2}).model)) == 6 - 3
    assert op_types(optimized(model, dim={"rows": 2, "columns": 3}).model) == ["Neg"]


def test_no_way_out_is_promised_where_the_data_decides():
    result = optimized(sketch("float[n] x", TABLE, "k = NonZero(x); s = Shape<start=1>(k); y = Slice(w, i0, s)"))
    assert reasons(result) == {"Slice": "runtime_input"}
    assert 'the input "x"' in result.explain("y")
    assert result.explain("y").endswith("No option folds it.")
    assert result.explain().startswith("Nothing is held back")


def test_a_slice_behind_a_refused_node_points_to_it():
    result = optimized(
        sketch("", "int64[1] i0 = {0}, int64[1] i1 = {1}", "[bad] a = Div(i1, i0); y = Slice(a, i0, i0)")
    )
    assert reasons(result) == {"Div": "undefined_result", "Slice": "blocked_input"}
    assert 'Div "bad" (an integer is divided by 0)' in result.explain("y")


def test_a_mistyped_name_gets_the_nearest(root):
    with pytest.raises(onnxfold.OnnxFoldError, match='did you mean "reverse"'):
        onnxfold.optimize(root / "models/demo.onnxtxt").explain("revrse")
