"""Explanations, each tested by following its advice."""

import re
import shlex

import onnx
import pytest

import onnxfold
from oracle import op_types, optimized, parse, reasons, sketch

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
        (("", "int64[1] s = {9000}", "[it] y = ConstantOfShape(s)"), [], "would add 36,0"),
    ],
)
def test_following_the_way_out_folds_the_node(parts, flags, cause, command, tmp_path):
    onnx.save(sketch(*parts), tmp_path / "m.onnx")
    text = command(tmp_path / "m.onnx", "-q", "--explain", "it", *flags).out
    assert cause in text
    advice = (
        re.search(r"To fold it, use (.*)\.", text)[1].replace("=N", "=3").replace("SHAPE", "3").replace("SIZE", "1MB")
    )
    assert (
        "was removed: its result is a constant"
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
    assert "--dim rows=N --dim columns=N would fold up to 5 of these" in result.explain()
    assert len(op_types(optimized(model, dim={"rows": 2}).model)) == 6 - 3
    assert op_types(optimized(model, dim={"rows": 2, "columns": 3}).model) == ["Neg"]


def test_no_way_out_is_promised_where_the_data_decides():
    result = optimized(sketch("float[n] x", TABLE, "k = NonZero(x); s = Shape<start=1>(k); y = Slice(w, i0, s)"))
    assert reasons(result) == {"Shape": "runtime_input", "Slice": "runtime_input"}
    assert 'the input "x"' in result.explain("y")
    assert result.explain("y").endswith("No command-line option folds it.")
    assert 'the shape of the result of NonZero "k" (it depends on the input "x")' in result.explain()
    assert "to fix this" not in result.explain()


def test_nothing_is_held_back_where_every_node_works_on_data():
    assert optimized(sketch("float[n] x", "", "y = Neg(x)")).explain().startswith("Nothing more can be folded")


@pytest.mark.parametrize(
    ("note", "advice"),
    [
        ("", None),
        ("<float[2,3] a>", "--trust-shapes"),
        ("<float[2,n] b>", "--dim n=N --trust-shapes"),
        ("<float[2,?] a>", None),
    ],
)
def test_an_op_of_unknown_shape_is_a_root_cause(note, advice):
    body = "[mine] a = com.example.Op(x) b = Add(a, x) y = Shape(b)"
    model = parse(
        f"g (float[2,{'n' if 'n]' in note else 3}] x) => (int64[2] y) {note} {{ {body} }}", imports='"com.example": 1'
    )
    result = optimized(model)
    assert 'the shape of the result of Op "mine"' in result.explain()
    assert [(r.reason, r.way_out) for r in result.report.remarks if r.op_type == "Shape"] == [("unknown_shape", advice)]
    if advice:
        assert op_types(optimized(model, trust_shapes=True, dim={"n": 3} if "--dim" in advice else {}).model) == []


@pytest.mark.parametrize(("kind", "advice"), [("int64", "--input-value rate=VALUE"), ("int64[100]", None)])
def test_a_small_input_that_decides_an_if_is_a_root_cause(kind, advice):
    branches = "then_branch = a () => (float[n] p) { p = Neg(x) }, else_branch = b () => (float[n] q) { q = Abs(x) }"
    body = f"top = ReduceMax(rate); fast = Equal(top, k); y = If<{branches}>(fast)"
    result = optimized(sketch(f"float[n] x, {kind} rate", "int64 k = {3}", body))
    assert [cause.way_out for cause in result.report.causes if "y" in cause.nodes] == [advice] * bool(advice)


def test_the_transpose_of_a_tied_weight_is_a_root_cause():
    model = sketch("int64[n,m] ids", "float[64,32] w = ?", "e = Gather(w, ids); t = Transpose(w); y = MatMul(e, t)")
    (cause,) = optimized(model).report.causes
    assert ("quantizers" in cause.subject, cause.way_out) == (True, "--max-growth SIZE")
    assert op_types(optimized(model, max_growth=10_000).model) == ["Gather", "MatMul"]


def test_a_slice_behind_a_refused_node_points_to_it():
    result = optimized(
        sketch("", "int64[1] i0 = {0}, int64[1] i1 = {1}", "[bad] a = Div(i1, i0); y = Slice(a, i0, i0)")
    )
    assert reasons(result) == {"Div": "undefined_result", "Slice": "blocked_input"}
    assert 'Div "bad" (an integer is divided by 0)' in result.explain("y")


def test_a_mistyped_name_gets_the_nearest(root):
    with pytest.raises(onnxfold.OnnxFoldError, match='did you mean "reverse"'):
        onnxfold.optimize(root / "models/demo.onnxtxt").explain("revrse")
