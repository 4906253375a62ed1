"""--input-value, --inputs and --drop-unread-inputs."""

import numpy as np
import onnx
import pytest

import onnxfold
from onnxfold import OnnxFoldError, Status
from onnxfold.command.parsing import parse_values
from oracle import assert_same, op_types, optimized, parse, random_feeds, run

DECIDED = """g (float[n] x, int64 rate) => (float[n] y) <int64 k = {16000}> {
    fast = Equal(rate, k)
    y = If(fast) <then_branch = a () => (float[n] p) { p = Neg(x) }, else_branch = b () => (float[n] q) { q = Abs(x) }>
}"""
TOKENS = """g (int64[n,m] ids, int64[n,m] types, float[m,2,n] scale, float[k] free, uint8[n,3] rows, string word)
    => (int64[n,m] y, float[m,2,n] z, float[k] f, uint8[n,3] r, string w) {
    y = Add(ids, types) z = Neg(scale) f = Neg(free) r = Identity(rows) w = Identity(word)
}"""
CHAIN = """g (float[n,4] x, float[n,4] other, float[4] bias) => (float[n,4] y, float[n,4] z) <float[4] bias = {1,2,3,4}> {
    a = Relu(x) b, c = Split<axis=1, num_outputs=2>(a) d = Concat<axis=1>(c, b) e = Add(d, bias)
    s = Shape(x) t = Tanh(e) y = Expand(t, s) z = Add(y, other)
}"""


def inputs_of(model):
    return [onnx.helper.printable_value_info(info) for info in model.graph.input]


def specialised(model, **options):
    after = optimized(model, **options).model
    onnx.checker.check_model(after, full_check=True)
    assert optimized(after).status == Status.NOT_CHANGED
    return after


@pytest.mark.parametrize(("rate", "left"), [(16000, "Neg"), (8000.0, "Abs"), (np.int32(16000), "Neg"), ([1], "Abs")])
def test_a_bound_input_decides_an_if(rate, left):
    model = parse(DECIDED)
    after = specialised(model, input_value={"rate": rate})
    assert (op_types(after), inputs_of(after)) == ([left], ["%x[FLOAT, n]"])
    feeds = random_feeds(after, 3)
    assert_same(run(after, feeds), run(model, feeds | {"rate": np.array(rate, "i8").reshape(())}))


@pytest.mark.parametrize("sizes", [{"n": 2, "m": 3}, {"n": 0, "m": 1}])
def test_one_number_fills_a_dynamic_shape(sizes):
    model = parse(TOKENS)
    after = specialised(model, input_value={"types": 2, "scale": 0.5, "word": "a"}, trust_dim_names=True)
    assert inputs_of(after) == ["%ids[INT64, nxm]", "%free[FLOAT, k]", "%rows[UINT8, nx3]"]
    feeds, (n, m) = random_feeds(after, sizes | {"k": 1}), sizes.values()
    bound = {"types": np.full((n, m), 2), "scale": np.full((m, 2, n), 0.5, "f"), "word": np.array("a", object)}
    assert_same(run(after, feeds), run(model, feeds | bound))


def test_a_list_takes_the_inputs_shape_and_fixes_its_axes_everywhere():
    after = specialised(parse(TOKENS), input_value={"rows": [1, 2, 3, 4, 5, 6]})
    assert inputs_of(after)[0] == "%ids[INT64, 2xm]"
    assert onnx.numpy_helper.to_array(after.graph.node[0].attribute[0].t).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_large_filled_input_does_not_grow_the_file():
    model = parse("g (float[1000,1000] x, float[1000,1000] k) => (float[1000,1000] y) { y = Add(x, k) }")
    assert specialised(model, input_value={"k": 2}).ByteSize() < 1000


def test_a_value_replaces_a_default_and_may_come_from_a_file(tmp_path):
    np.save(tmp_path / "bias.npy", np.arange(4))
    model = parse(CHAIN)
    after = specialised(model, input_value={"bias": tmp_path / "bias.npy"})
    feeds = random_feeds(after, 2)
    assert_same(run(after, feeds), run(model, feeds | {"bias": np.arange(4, dtype="f")}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"type": 0}, r'no input "type" \(did you mean "types"'),
        ({"types": 0.5}, "has the type int64, so it cannot be 0.5"),
        ({"types": float("nan")}, "cannot be nan"),
        ({"types": 2**63}, "cannot be 9223372036854775808"),
        ({"types": True}, "cannot be true"),
        ({"types": "none"}, 'cannot be "none"'),
        ({"types": None}, "cannot be none"),
        ({"word": 5}, "has the type string"),
        ({"rows": [1, 2, 256]}, "uint8, so it cannot be 256"),
        ({"scale": 1e39}, r"cannot be 1e\+39"),
        ({"rows": [1, 2]}, r"2 values do not fill the input rows\[n,3\]"),
        ({"rows": [[1, 2]]}, "has the fixed size 3"),
        ({"rows": [[1, 2], [3]]}, "rows differ in length"),
        ({"rows": [[[1]]]}, "has rank 2"),
        ({"rows": [1, 2, 3], "ids": [[1], [2]]}, "also given the size 1"),
        ({"types": [1, 2]}, "does not say how long the dynamic axes"),
        ({"free": 1}, "the graph does not show what that is; fix it with --input-shape free:SHAPE"),
    ],
)
def test_values_that_do_not_fit(values, message):
    with pytest.raises(OnnxFoldError, match=message):
        optimized(parse(TOKENS), input_value=values)


@pytest.mark.parametrize(
    ("words", "values"),
    [
        (["sr=16000"], {"sr": 16000}),
        (["x:0 = -1e-3", "on=True,off=false"], {"x:0": -0.001, "on": True, "off": False}),
        (["a=1,2, 3,b=[4]", "sr:8000"], {"a": [1, 2, 3], "b": [4], "sr": 8000}),
        (["a=[[1 2], [3, 4]]", "b=(1,)"], {"a": [[1, 2], [3, 4]], "b": [1]}),
    ],
)
def test_values_as_people_type_them(words, values):
    assert repr(parse_values(words)) == repr(values)


@pytest.mark.parametrize("word", ["sr", "sr=", "=1", "a=[1,2", "a=1,two", "a=1,a=2"])
def test_words_that_are_no_values(word):
    with pytest.raises(OnnxFoldError):
        parse_values([word])


CACHED = """g (float[b,t,4] q, float[b,p,4] past, int64[rows,total] mask) => (float[b,t,4] y, int64[?] count)
    <int64[1] i1 = {1}, float zero = {0}, float low = {-1e9}> {
    keys = Concat<axis=1>(past, q) turned = Transpose<perm=[0,2,1]>(keys) scores = MatMul(q, turned)
    flags = Cast<to=9>(mask) wide = Unsqueeze(flags, i1) bias = Where(wide, zero, low) masked = Add(scores, bias)
    p = Softmax(masked) y = MatMul(p, keys) count = ReduceSum<keepdims=0>(mask, i1)
}"""


def test_a_mask_of_ones_takes_the_sizes_of_what_it_masks():
    model = parse(CACHED)
    result = optimized(model, input_value={"mask": 1})
    assert [info.name for info in result.model.graph.input] == ["q", "past"]
    assert not {"Where", "ReduceSum", "Cast"} & {node.op_type for node in result.model.graph.node}
    assert onnxfold.check(model, result).ok
    for batch, new, past in ((2, 3, 5), (1, 1, 0)):
        feeds = random_feeds(result.model, {"b": batch, "t": new, "p": past})
        assert_same(run(result.model, feeds), run(model, feeds | {"mask": np.ones((batch, new + past), "i8")}))


def exposed(model, names, feeds):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, run(copy, feeds)))


@pytest.mark.parametrize(
    ("inputs", "outputs", "declared", "left"),
    [
        (["d"], ["t"], ["%d[FLOAT, nx4]"], ["Add", "Tanh"]),
        (["e"], ["y"], ["%e[FLOAT, nx4]"], ["Tanh"]),  # only the shape of x is read, which e has too
        (["c", "x"], ["d"], ["%c[FLOAT, nx2]", "%x[FLOAT, nx4]"], None),
        (["other", "y"], None, ["%other[FLOAT, nx4]", "%y[FLOAT, nx4]"], ["Add"]),
    ],
)
def test_a_cut_computes_what_the_whole_does(inputs, outputs, declared, left):
    model = parse(CHAIN)
    after = specialised(model, inputs=inputs, outputs=outputs)
    assert inputs_of(after) == declared
    assert left is None or op_types(after) == left
    names, feeds = [info.name for info in after.graph.output], random_feeds(model, 3)
    values = feeds | exposed(model, list({*inputs, *names} - feeds.keys()), feeds)
    assert_same(run(after, {name: values[name] for name in inputs}), [values[name] for name in names])


def test_a_cut_takes_shapes_and_values_for_its_new_inputs():
    options = {"inputs": ["b", "c"], "outputs": ["d"], "input_shape": {"b": [5, 2]}, "input_value": {"c": 1}}
    assert inputs_of(specialised(parse(CHAIN), **options)) == ["%b[FLOAT, 5x2]"]


def test_a_filled_input_takes_its_shape_from_an_input_of_the_cut():
    after = specialised(parse(CHAIN), inputs=["t"], input_value={"other": 1})
    assert inputs_of(after) == ["%t[FLOAT, nx4]"]


def test_a_weight_can_become_an_input():
    after = specialised(parse(DECIDED), inputs=["x", "rate", "k"])
    assert (inputs_of(after)[2], list(after.graph.initializer)) == ("%k[INT64, scalar]", [])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [(["d"], 'need "other", which --inputs leaves out'), (["dd"], r'no value "dd" \(did you mean "d"')],
)
def test_cuts_that_cannot_be_made(inputs, message):
    with pytest.raises(OnnxFoldError, match=message):
        optimized(parse(CHAIN), inputs=inputs)


def test_inputs_that_nothing_reads_go_only_on_request():
    text = """g (float[n] idle, float[2] sized, float[1] preset, float[n] x) => (float[2,n] y) <float[1] preset = {1}> {
        s = Shape(sized) t = Shape(x) u = Concat<axis=0>(s, t) y = Expand(x, u) }"""
    assert len(optimized(parse(text)).model.graph.input) == 4
    after = specialised(parse(text), drop_unread_inputs=True)
    assert inputs_of(after) == ["%x[FLOAT, n]"]
    assert "preset" not in [tensor.name for tensor in after.graph.initializer]
    assert optimized(after, drop_unread_inputs=True).status == Status.NOT_CHANGED


def test_the_ir_pass_takes_them_too():
    ir = pytest.importorskip("onnx_ir")
    from onnxfold.ir import FoldPass

    model = ir.from_proto(parse(DECIDED))
    assert FoldPass(input_value={"rate": 16000}, drop_unread_inputs=True)(model).modified
    assert ([value.name for value in model.graph.inputs], [node.op_type for node in model.graph]) == (["x"], ["Neg"])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (DECIDED, {"input_value": {"rate": 16000}}),
        (TOKENS, {"input_value": {"types": 2, "scale": 0.5, "rows": [1, 2, 3], "word": "a"}, "trust_dim_names": True}),
        (CHAIN, {"inputs": ["d", "bias"], "input_value": {"other": 1}, "freeze_initializers": True}),
        (CHAIN, {"inputs": ["b", "c"], "outputs": ["d"], "input_shape": {"b": [5, 2]}, "input_value": {"c": 1}}),
        (CHAIN, {"outputs": ["t"], "drop_unread_inputs": True}),
    ],
    ids=["bound", "filled", "cut", "cut and bound", "dropped"],
)
def test_the_check_feeds_each_model_its_own_inputs(text, options):
    verdict = onnxfold.check(parse(text), optimized(parse(text), **options))
    assert verdict.ok, verdict.summary


def test_the_check_overrides_a_given_value_and_sees_a_wrong_result():
    result, feeds = optimized(parse(DECIDED), input_value={"rate": 16000}), {"x": [1, 2], "rate": 8000}
    assert onnxfold.check(parse(DECIDED), result, feeds).ok
    assert onnxfold.check(parse(DECIDED.replace("16000", "8000")), result, feeds).differs


def test_a_mask_of_ones_is_as_long_as_the_longest_that_it_meets():
    model = parse("""g (float[n] a, float[m] b, float[k] mask) => (float[1] y) {
        s = Add(a, b) p = Mul(s, mask) u = ReduceSum(p) d = ReduceSum(mask) y = Div(u, d) }""")
    after = optimized(model, input_value={"mask": 1}).model
    for sizes in ({"n": 1, "m": 4}, {"n": 4, "m": 1}):
        feeds = random_feeds(after, sizes)
        assert_same(run(after, feeds), run(model, feeds | {"mask": np.ones(4, "f")}), 1e-6)


def test_an_open_axis_takes_the_size_that_the_graph_proves():
    text = "g (float[n,2] x, float[1,3] z) => (float[1,2] y) { y = MatMul(z, x) }"
    [y] = run(optimized(parse(text), input_value={"x": 7}).model, {"z": np.ones((1, 3), "f")})
    assert y.tolist() == [[21, 21]]


@pytest.mark.parametrize("names", ["b,t", "rows,t", "?,?"])
def test_a_mask_covers_the_cache_whatever_its_axes_are_called(names):
    model = parse(CACHED.replace("rows,total", names))
    result = optimized(model, input_value={"mask": 1})
    feeds = random_feeds(result.model, {"b": 2, "t": 1, "p": 5})
    assert_same(run(result.model, feeds), run(model, feeds | {"mask": np.ones((2, 6), "i8")}), 1e-5)
    assert onnxfold.check(model, result).ok


def test_a_size_that_only_a_name_gives_is_refused_with_the_option_that_trusts_it():
    with pytest.raises(OnnxFoldError, match='--trust-dim-names takes it from "ids"'):
        optimized(parse(TOKENS), input_value={"scale": 0.5})


def test_the_check_passes_where_the_masks_own_axis_meets_size_one():
    model = parse("g (float[batch,n] x, float[batch,own] mask) => (float[?,?] y) { y = Mul(x, mask) }")
    assert onnxfold.check(model, optimized(model, input_value={"mask": 1})).ok
