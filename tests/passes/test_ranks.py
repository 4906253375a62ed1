"""`max_rank` leaves no inner value with more axes, or says why it does."""

import onnx
import pytest

from harness import case
from harness.models import model_of
from onnxfold import OnnxFoldError
from oracle import keeps_promises, op_types, optimized, random_feeds, run


def model_for(inputs, body, opset=18):
    model = model_of(case(inputs, body, opset=opset), body)
    for info, array in zip(model.graph.output, run(model, random_feeds(model, 2))):
        info.type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [None] * array.ndim))
    return model


def highest_rank(model):
    """Of the stored values, and of all that onnxruntime computes but the outputs."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    inner = {name for node in model.graph.node for name in node.output} - {info.name for info in model.graph.output}
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    arrays = run(exposed, random_feeds(model, 2)) if inner else []
    return max([*(array.ndim for array in arrays), *(len(tensor.dims) for tensor in model.graph.initializer), 0])


WINDOWS = "a = Reshape(x, [0,2,4,3,4,5]); b = Transpose<perm=[0,1,3,2,4,5]>(a); c = Relu(b); y = Reshape(c, [-1,16,5])"
HEADS = "a = Reshape(x, [0,7,3,3,4]); b = Transpose<perm=[2,0,3,1,4]>(a); y1 = Gather(b, 0); y2 = Gather(b, 1); y3 = Gather(b, 2)"
BOXES = "a = Reshape(x, [0,3,4,5,6]); b = Transpose<perm=[0,1,3,4,2]>(a); p, q = Split<axis=4>(b, [2,2]); s = Add(p, float[1,1,5,6,2]?); c = Concat<axis=4>(s, q); y = Reshape(c, [0,-1,4])"


@pytest.mark.parametrize(
    ("inputs", "body", "rank", "left"),
    [
        ("float[n,8,12,5] x", WINDOWS, 4, "Transpose Relu"),
        ("float[n,8,12,5] x", WINDOWS.replace("Relu(b)", "Neg(b)").replace("x, [0,", "x, [-1,"), 4, "Transpose Neg"),
        ("float[2,7,36] x", HEADS, 4, "Gather Transpose Gather Transpose Gather Transpose"),
        ("float[n,12,5,6] x", BOXES, 4, "Transpose Split Add Concat"),
        ("float[2,48] x", "a = Reshape(x, [2,2,3,2,4]); b = Transpose<perm=[4,2,0,3,1]>(a); y = Flatten(b)", 4, "Transpose Transpose"),
        ("float[2,3,4] x", "a = Reshape(x, [2,3,2,2]); b = Transpose<perm=[0,2,1,3]>(a); y = Flatten(b)", 3, "Transpose Transpose"),
        ("float[2,3,4,5] x", "u = Unsqueeze(x, [2]); e = Expand(u, [1,1,2,1,1]); y = Reshape(e, [2,6,4,5])", 4, "Expand"),
        ("float[2,48] x", "a = Reshape(x, [2,2,3,2,4]); b = Mul(a, float[2,1,3,1,4]?); y = Flatten(b)", 4, "Mul"),
        ("float[2,48] x", "a = Reshape(x, [2,2,3,2,4]); m = ReduceMean(a, [2,3,4]); b = Sub(a, m); y = Flatten(b)", 3, "ReduceMean Sub"),
        ("float[n,12] x", "a = Reshape(x, [0,1,2,3,2]); h = Greater(a, 0.0); i = Cast<to=7>(h); y = GatherND(float[2,2]?, i)", 4, "Greater Cast GatherND"),
        ("float[2,3,2,2,3] x", "a = Neg(x); y = Tanh(a)", 4, "Neg Tanh"),
    ],
)  # fmt: skip
def test_no_inner_value_is_left_above_the_limit(inputs, body, rank, left):
    result = keeps_promises(model_for(inputs, body), max_rank=rank)
    assert highest_rank(result.model) <= rank
    assert [op for op in op_types(result.model) if op not in ("Reshape", "Squeeze", "Unsqueeze")] == left.split()


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("shape", ["1,2,m,1,2,n", "1,1,m,1,1,n"])
def test_an_output_gets_its_axes_of_size_one_back_at_once(shape, opset):
    result = keeps_promises(model_for(f"float[{shape}] x", "a = Neg(x); y = Tanh(a)", opset), max_rank=4)
    assert highest_rank(result.model) <= 4


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ("Reshape(x, [1,2,2,2,2])", "Flatten(b)", {"max_rank": 4}),
        ("Transpose<perm=[1,0,2]>(x)", "Transpose<perm=[1,0,2]>(b)", {}),
    ],
)
def test_several_scales_before_opset_13_stay_on_their_axis(before, after, options):
    scales = "float[2]{0.01, 0.5}"
    body = f"a = {before}; q = QuantizeLinear(a, {scales}); b = DequantizeLinear(q, {scales}); y = {after}"
    keeps_promises(model_for("float[2,2,4] x", body, opset=11), **options)


def test_what_stays_has_a_remark_and_is_counted(caplog):
    body = "a = Reshape(x, [1,2,3,3,3]); b = Conv(a, float[2,2,1,1,1]?); c = Tanh(b); y = Flatten(c)"
    result = keeps_promises(model_for("float[54] x", body), max_rank=4)
    remarks = {remark.op_type: remark.detail for remark in result.report.remarks if remark.reason == "no_lowering"}
    assert remarks["Conv"] == '"b" keeps its 5 axes: onnxfold knows no way to do this Conv with fewer axes'
    assert remarks["Reshape"] == '"a" keeps its 5 axes, which Conv "b" needs'
    assert "values of more than 4 axes are left: 3" in caplog.text


def test_no_rule_makes_a_value_of_more_axes():
    steps = "a = Reshape(x, [2,3,4,5]); b = Transpose<perm=[2,1,0,3]>(a); c = Reshape(b, [2,2,6,5])"
    model = model_for("float[120] x", f"{steps}; d = Transpose<perm=[3,1,0,2]>(c); y = Neg(d)")
    assert highest_rank(optimized(model).model) > 4
    assert highest_rank(keeps_promises(model, max_rank=4).model) == 4


def test_a_lowering_is_held_to_the_limit_too():
    model = model_for("float[1,8,3,3] x", 'a = DepthToSpace<blocksize=2, mode="CRD">(x); y = Neg(a)')
    after = keeps_promises(model, max_rank=4, avoid_ops=["DepthToSpace"]).model
    assert (highest_rank(after), "DepthToSpace" in op_types(after)) == (4, False)


@pytest.mark.parametrize("avoided", ["Squeeze", "Unsqueeze"])
def test_a_lowering_that_has_too_many_axes_itself_is_not_rebuilt_for_ever(avoided):
    model = model_for("float[1,1,m,n] x", "a = Neg(x); y = Concat<axis=2>(a, a)", opset=13)
    keeps_promises(model, max_rank=3, avoid_ops=[avoided])


def test_a_limit_of_zero_is_refused():
    with pytest.raises(OnnxFoldError, match="from 1 up"):
        optimized(model_for("float[2] x", "y = Neg(x)"), max_rank=0)
