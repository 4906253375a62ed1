"""`--opset`. The fuzzer converts random graphs too."""

import numpy as np
import onnx
import pytest
from examples import conversions, opset_of

import onnxfold
from onnxfold import OnnxFoldError, Status
from oracle import assert_same, assert_same_by_default, op_types, optimized, parse, random_feeds, run, sketch

AXES = "int64[1] last = {-1}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] end = {99}"


def converted(model, opset, feeds=None, **options):
    """Convert a model, and hold the result to the original in both kinds of session."""
    result = optimized(model, opset=opset, **options).model
    onnx.checker.check_model(result, full_check=True)
    runs = [(each, run(model, each)) for each in feeds or [random_feeds(model, size) for size in (1, 3)]]
    for each, want in runs:
        assert_same(run(result, each), want, 1e-5)
    assert_same_by_default(model, result, runs, 1e-5)
    assert opset_of(result) == opset
    assert optimized(result, opset=opset, **options).status == Status.NOT_CHANGED
    return result


def test_the_operator_examples_of_onnx_are_converted_or_refused_and_never_wrong():
    """`make docs` converts all of them to each of these opsets."""
    for opset, share, every in ((13, 0.85, 1), (11, 0.8, 7), (9, 0.7, 7)):
        outcomes = conversions(opset, every)
        assert outcomes["wrong"] == []
        assert len(outcomes["converted"]) > share * sum(map(len, outcomes.values()))


@pytest.mark.parametrize(
    ("source", "target", "body", "left"),
    [
        (18, 11, "y = ReduceMean(x, last)", "ReduceMean"),
        (18, 9, "y = Slice(x, zero, end, last, two)", "Gather"),
        (18, 13, "y = Shape<start=1, end=2>(x)", ""),
        (18, 11, "y = Softmax<axis=1>(x)", "Transpose Softmax Transpose"),
        (11, 18, "y = Softmax<axis=2>(x)", "Softmax"),
        (18, 13, "y1, y2 = Split<axis=1, num_outputs=2>(x)", "Split"),
        (13, 18, "y1, y2 = Split<axis=2>(x)", "Split"),
        (20, 13, "y = Gelu(x)", "Mul Div Erf Add Mul"),
        (14, 11, "y = HardSwish(x)", "HardSigmoid Mul"),
    ],
)
def test_a_node_gets_the_form_of_the_target(source, target, body, left):
    assert op_types(converted(sketch("float[n,3,4] x", AXES, body, source), target)) == left.split()


@pytest.mark.parametrize("target", [13, 17, 21])
def test_a_deprecated_version_is_converted_too(target):
    model = sketch("float[n,4,3] x", "float[2] s = ?", "y = GroupNormalization<num_groups=2>(x, s, s)")
    result = optimized(model, opset=target).model
    feeds = random_feeds(model, 2)
    assert_same(run(result, feeds), run(model, feeds), 1e-5)


def test_the_extreme_of_no_element_stays_within_a_narrow_type():
    model = sketch("int8[n,2] x", "", "y = ReduceMax<axes=[0]>(x)", 13)
    converted(model, 11, [{"x": np.zeros((0, 2), np.int8)}, {"x": np.array([[-5, 7]], np.int8)}])


def test_a_type_that_onnxruntime_runs_only_at_the_newest_opset_is_widened():
    model = sketch("uint16[1,1,2,4] x", "", "y = SpaceToDepth<blocksize=2>(x)", 28)
    assert op_types(converted(model, 13)) == ["Cast", "SpaceToDepth", "Cast"]


@pytest.mark.parametrize(("source", "target"), [(11, 9), (12, 13), (17, 18), (19, 14)])
def test_a_type_that_onnxruntime_runs_only_at_some_opsets(source, target):
    model = sketch("float16[4,2,5,2] x", "", "y = MeanVarianceNormalization(x)", source)
    feeds = random_feeds(model, 1)
    assert_same(run(optimized(model, opset=target).model, feeds), run(model, feeds), 1e-2)


def test_a_loss_in_a_function_is_refused_if_its_weights_do_not_fit():
    model = parse(
        """g (float[3,1] x, int64[3] labels, float[2] w) => (float y) { y = local.f(x, labels, w) }
        <domain: "local", opset_import: ["": 14]> f (a, b, c) => (d) { d = SoftmaxCrossEntropyLoss(a, b, c) }""",
        14,
        imports='"local": 1',
    )
    with pytest.raises(OnnxFoldError, match="weights that do not fit"):
        optimized(model, opset=22)


def test_an_op_in_a_function_is_not_converted_to_a_version_without_a_kernel():
    model = parse(
        """g (float[4] x) => (uint8[4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 18]> f (a) => (b) {
            s = Constant<value_float=0.5>() b = QuantizeLinear(a, s) }""",
        imports='"local": 1',
    )
    assert "QuantizeLinear" not in op_types(converted(model, 28))


def test_subgraphs_and_functions_are_converted():
    model = parse(
        """g (float[n,4] x, bool c) => (float[?,?] y) <int64[1] last = {-1}> {
            y = If<then_branch = a () => (float[?,?] p) { p = ReduceMax(x, last) },
                   else_branch = b () => (float[?,?] q) { q = local.mean(x) }>(c) }
        <domain: "local", opset_import: ["": 18]>
        mean (v) => (m) { axes = Constant<value_ints=[1]>()  m = ReduceMean(v, axes) }""",
        imports='"local": 1',
    )
    feeds = [{"x": np.arange(8, dtype="f").reshape(2, 4), "c": np.array(c)} for c in (True, False)]
    assert len(converted(model, 17, feeds).functions) == 1
    assert len(converted(model, 11, feeds).functions) == 0  # the runtimes of that time have none


def test_the_ir_version_is_the_lowest_and_lost_metadata_is_named():
    model = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }", imports='"com.example": 1')
    model.graph.node[0].metadata_props.add(key="origin", value="line 7")
    result = optimized(model, opset=13)
    assert (result.model.ir_version, len(result.model.opset_import)) == (7, 1)
    assert result.report.warnings[0].endswith("it was removed: origin")


@pytest.mark.parametrize(
    ("source", "target", "inputs", "body", "words"),
    [
        (18, 11, "int64[1] k", "y = ReduceSum(x, k)", ["--input-value k=VALUE", "works is 13"]),
        (18, 9, "float[m] z", "y = Slice(x, zero, end, zero, two)", ["--dim n=N", "works is 10"]),
        (18, 9, "float[m] z", "y1, y2 = TopK(x, zero)", ["a k of 0"]),
        (19, 18, "float[m] z", 'y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[1], strides=[3]>(x)', ["stride"]),
    ],
)
def test_a_node_in_the_way_is_named_and_nothing_is_written(source, target, inputs, body, words, command, tmp_path):
    onnx.save(sketch(f"float[n,3,4] x, {inputs}", AXES, body, source), tmp_path / "m.onnx")
    ran = command(tmp_path / "m.onnx", tmp_path / "out.onnx", "--opset", target)
    assert (ran.code, (tmp_path / "out.onnx").exists()) == (2, False)
    assert [word for word in words if word not in ran.err] == []


def test_a_lowering_before_a_sensitive_op_gets_a_warning_and_exact_refuses_it():
    model = sketch("float[n] x", "", "g = Gelu(x); y = Floor(g)", 20)
    assert "could magnify" in optimized(model, opset=13).report.warnings[0]
    with pytest.raises(OnnxFoldError, match="round differently"):
        optimized(model, opset=13, exact=True)


@pytest.mark.parametrize("opset", [8, 1000, "13"])
def test_an_opset_out_of_range_is_an_error(opset):
    with pytest.raises(OnnxFoldError, match="whole number from 9"):
        optimized(sketch("float[n] x", "", "y = Neg(x)"), opset=opset)


def test_the_peers_names_for_it(command, tmp_path):
    model = sketch("float[n] x", "", "y = Neg(x)")
    onnx.save(model, tmp_path / "m.onnx")
    command(tmp_path / "m.onnx", tmp_path / "out.onnx", "--target-opset", "11")
    assert opset_of(onnx.load(tmp_path / "out.onnx")) == opset_of(onnxfold.simplify(model, target_opset=11)[0]) == 11
