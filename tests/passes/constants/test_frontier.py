"""Which constants are stored: the size rule, sharing, and what is never folded."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxfold
from onnxfold import Reason, Status
from oracle import folded, keeps_promises, one_node, op_types, optimized, parse, reasons, sketch

SPANS = "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] half = {32}, int64[1] all = {64}"


def left(*parts, **options):
    result = keeps_promises(sketch(*parts), **options)
    return op_types(result.model), reasons(result)


def test_a_spelled_out_broadcast_stays_and_the_cheap_part_of_its_chain_folds():
    parts = ("float x", "int64[2] s = {-200,-200}", "t = Neg(s); a = ConstantOfShape(t); b = Cos(a); y = Add(x, b)")
    assert left(*parts) == (["ConstantOfShape", "Cos", "Add"], {"ConstantOfShape": "growth", "Cos": "growth"})
    assert left(*parts, max_growth=200_000) == (["Add"], {})
    assert left(*parts, max_growth=100_000)[0] == ["ConstantOfShape", "Cos", "Add"]


def test_a_large_intermediate_costs_nothing():
    body = "a = Expand(one, s); b = Neg(a); c = ReduceSum(b); y = Add(x, c)"
    assert left("float x", "int64[2] s = {900,900}, float one = {1}", body) == (["Add"], {})


def test_slices_that_use_up_a_weight_are_free_together():
    cuts = "a = Slice(w, i0, half); b = Slice(w, half, all); t = Transpose(b); y1 = Add(x, a); y2 = Add(x, t)"
    assert left("float x", f"float[64,128] w = ?, {SPANS}", cuts) == (["Add", "Add"], {})
    assert left("float x", f"float[64,128] w = ?, {SPANS}", f"{cuts}; y3 = Add(x, b)")[1] == {"Transpose": "growth"}
    assert "Slice" in left("float x", f"float[64,128] w = ?, {SPANS}", f"{cuts}; y3 = Add(x, w)")[0]


def test_a_weight_is_not_widened_or_stored_twice():
    assert left("double x", "float[64,64] w = ?", "a = Cast<to=11>(w); y = Add(x, a)")[1] == {"Cast": "growth"}
    assert left("float x", "float[64,64] w = ?", "a = Transpose(w); y1 = Add(x, a); y2 = Add(x, w)")[1] == {
        "Transpose": "growth"
    }


def test_the_cheapest_folds_get_the_allowance():
    sizes = [900, 100, 700, 200]
    constants = ", ".join(f"int64[1] s{size} = {{{size}}}" for size in sizes)
    body = "; ".join(f"c{size} = ConstantOfShape(s{size}); y{size} = Add(x, c{size})" for size in sizes)
    graph = keeps_promises(sketch("float x", constants, body), max_growth=1500).model.graph
    assert [node.output[0] for node in graph.node if node.op_type == "ConstantOfShape"] == ["c900", "c700"]


@pytest.mark.parametrize("count", [2, 3000])
def test_equal_constants_are_stored_once_and_unequal_ones_are_not_confused(count):
    model = sketch(
        "float x", "float a = {0}, float b = {0}, float c = {0}", "y1 = Add(x, a); y2 = Sub(x, b); y3 = Mul(x, c)"
    )
    for tensor, last in zip(model.graph.initializer, (0.0, 0.0, -0.0)):
        tensor.CopyFrom(numpy_helper.from_array(np.float32([1] * (count - 1) + [last]), tensor.name))
    assert [tensor.name for tensor in keeps_promises(model).model.graph.initializer] == ["a", "c"]


def test_undefined_elements_may_be_discarded_but_never_stored():
    chain = "l = Log(d); k = Cast<to=7>(l); u = Unsqueeze(k, i0); q = Div(seven, u)"
    constants = "float[2] d = {0, 9}, int64 seven = {7}, bool[2] first = {1, 0}, int64[1] i0 = {0}"
    model = sketch("", constants, f"{chain}; y = Where(first, seven, q)")
    assert folded(model)[0].tolist() == [[7, 3]]
    assert folded(sketch("", constants, f"{chain}; y = Where(first, q, seven)")) == Reason.UNDEFINED_RESULT
    assert reasons(optimized(sketch("", constants, f"{chain}; y = ReduceMax(q)")))["ReduceMax"] == "undefined_result"


def test_exact_keeps_a_rounding_that_the_runtime_would_skip():
    constants = "float c = {2049}, float16 one = {15360}"
    assert folded(sketch("", constants, "h = Cast<to=10>(c); y = Add(h, one)"), exact=True) == Reason.INEXACT
    assert folded(sketch("", constants, "y = Cast<to=10>(c)"), exact=True)[0] == 2048


def test_every_form_of_constant():
    attributes = ["value_int=3", "value_ints=[1,2]", "value_float=0.5", "value_floats=[1.5]", 'value_string="é"']
    attributes += ['value_strings=["a",""]', "value=float[1] {2}"]
    model = sketch(
        "", "", "; ".join(f"c{i} = Constant<{a}>(); y{i} = Identity(c{i})" for i, a in enumerate(attributes))
    )
    assert not keeps_promises(model).model.graph.node
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (np.float32([5]), np.int64([2]))), [2, 2])
    assert folded(one_node("Constant", [], sparse_value=sparse))[0].tolist() == [[0, 0], [5, 0]]


def test_an_overridable_initializer_is_no_constant():
    model = sketch("float[2] w, float[2] x", "float[2] w = {1, 2}", "a = Neg(w); y = Add(x, a)")
    result = keeps_promises(model)
    assert (result.status, reasons(result)) == (Status.NOT_CHANGED, {"Neg": "overridable_initializer"})
    frozen = keeps_promises(model, freeze_initializers=True).model
    assert ([info.name for info in frozen.graph.input], op_types(frozen)) == (["x"], ["Add"])


def test_ir_version_3_lists_its_constants_as_inputs():
    model = parse("g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Neg(w) y = Add(x, a) }", 8, 3)
    after = keeps_promises(model).model
    assert (after.ir_version, [info.name for info in after.graph.input], op_types(after)) == (4, ["x"], ["Add"])
    assert optimized(model, skip_ops=["Neg"]).model == model


def test_quantization_stays_unless_it_is_asked_for():
    model = sketch("float x", "int8 q = {1}, float step = {0.5}", "w = DequantizeLinear(q, step); y = Add(x, w)")
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.arange(20_000).astype(np.int8), "q"))
    model.graph.output[0].type.tensor_type.shape.dim.add()
    assert reasons(keeps_promises(model)) == {"DequantizeLinear": "quantized"}
    assert op_types(keeps_promises(model, fold_quantized=True).model) == ["Add"]


def test_random_and_unknown_ops_stay():
    body = (
        "a = RandomNormal<shape=[2]>() b = com.example.Add(c, c) d = Plugin(c) e = Dropout(c, r, t) y = Sum(a, b, d, e)"
    )
    model = parse(
        f"g () => (float[2] y) <float[2] c = {{1, 2}}, float r = {{0.5}}, bool t = {{1}}> {{ {body} }}",
        imports='"com.example": 1',
    )
    result = optimized(model)
    assert result.model == model
    assert reasons(result) == {
        "RandomNormal": "random",
        "Add": "unknown_op",
        "Plugin": "unknown_op",
        "Dropout": "random",
    }


def test_a_kernel_that_crashes_becomes_a_remark(monkeypatch, bugs):
    monkeypatch.setattr("folding.kernels.slicing.take", lambda *_: 1 / 0)
    result = onnxfold.optimize(one_node("Slice", [np.ones(3), np.int64([0]), np.int64([1])]))
    assert (result.status, reasons(result)) == (Status.NOT_CHANGED, {"Slice": "internal_error"})
    assert "ZeroDivisionError" in bugs.pop()


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(huge)",
        "y = Expand(cell, huge)",
        "y = Tile(cell, huge)",
        "y = Range(zero, tera, one)",
        "p = Concat<axis=0>(huge, huge); y = Pad(cell, p)",
        "y = OneHot(zero, tera, pair)",
        "r = Range(zero, mega, one); c = Unsqueeze(r, axis); y = Add(r, c)",
        "r = Range(zero, mega, one); c = Unsqueeze(r, axis); t = Transpose(c); y = MatMul(c, t)",
        "a0 = Range(zero, mega, one); "
        + "; ".join(f"a{i + 1} = Concat<axis=0>(a{i}, a{i})" for i in range(30))
        + "; y = Neg(a30)",
        "n = Mul(mega, seven); a0 = Range(zero, n, one); "
        + "; ".join(f"a{i + 1} = Add(a{i}, one)" for i in range(60))
        + "; y = Neg(a60)",
    ],
    ids=range(10),
)
@pytest.mark.posix
def test_a_tiny_model_that_asks_for_too_much_is_refused_within_a_gigabyte(body, process, tmp_path):
    constants = "int64[2] huge = {1000000, 1000000}, float[1,1] cell = {1}, float[2] pair = {0, 1}, int64[1] axis = {1}"
    constants += (
        ", int64 zero = {0}, int64 one = {1}, int64 seven = {7}, int64 mega = {1000000}, int64 tera = {1000000000000}"
    )
    onnx.save(parse(f"g () => (y) <{constants}> {{ {body.replace(';', '')} }}"), tmp_path / "in.onnx")
    ran = process(tmp_path / "in.onnx", tmp_path / "out.onnx", "--explain", RLIMIT_AS=1 << 30)
    assert (ran.code, ran.err) == (0, "")
    assert "too_large" in ran.out or ("a60" in body and "--max-growth" in ran.out)  # that chain is released as it goes
    assert "not enough memory" not in ran.out
    assert (tmp_path / "out.onnx").stat().st_size < 8192


def test_a_node_with_several_outputs_is_kept_for_the_one_that_is_too_large():
    model = parse(
        """g () => (float[3000] y1, float[100] y2) <float w = {1}> { y1, y2 = local.f(w) }
        <domain: "local", opset_import: ["": 18]> f (a) => (b, c) {
            long = Constant<value_ints=[3000]>() b = Expand(a, long)
            short = Constant<value_ints=[100]>() c = Expand(a, short) }""",
        imports='"local": 1',
    )
    [remark] = [remark for remark in optimized(model).report.remarks if remark.op_type == "f"]
    assert "would add 12," in remark.detail
