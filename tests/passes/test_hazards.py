"""Models on which a rewrite that is right by the book gives a wrong, broken or bloated result."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxfold import Reason, Status
from oracle import is_valid, keeps_promises, op_types, optimized, parse, reasons, run, sketch

X = np.arange(6, dtype="f4").reshape(2, 3)
UNTAKEN = [{"x": X, "c": np.array(False)}]


def with_branch(setup, body):
    """A model that runs `body`, which gives `o`, only if its input `c` is true."""
    branches = (
        f"then_branch = t () => (float[A, B] o) {{ {body} }}, else_branch = e () => (float[A, B] p) {{ p = Neg(x) }}"
    )
    return parse(f"g (float[2, 3] x, bool c) => (float[A, B] y) {setup} y = If(c) <{branches}> }}")


def with_function(opset, body, outputs="float[2, 3] y, float[2, 3] z", model_opset=19):
    function = f'<domain: "l", opset_import: ["": {opset}]> F (a) => (b, c) {{ {body} }}'
    return parse(f"g (float[2, 3] x) => ({outputs}) {{ y, z = l.F(x) }} {function}", model_opset, imports='"l": 1')


CASES = {
    "a factor that adds an axis": (
        sketch(
            "float[N, 4] x", "float[4, 1] w = ?, float[1] c = {2}", "m = MatMul(x, w); s = Squeeze(m); y = Mul(s, c)"
        ),
        {},
    ),
    "one piece of a long sequence": (
        sketch("float[3000, 2] x", "int64 i = {7}", "s = SplitToSequence(x); y = SequenceAt(s, i)"),
        {},
    ),
    "an unread empty sequence": (
        sketch("float[0, 2] x", "", "q = SplitToSequence(x); y = Neg(x)"),
        {"skip_passes": ["prune"]},
    ),
    "a slope larger than its data": (sketch("float[N] x", "float[3] s = ?", "p = PRelu(x, s); y = Shape(p)"), {}),
    "a slope that stretches a fixed axis": (
        sketch("float[N, 1] x", "float[2] s = ?", "n = Neg(s); p = PRelu(x, n); y = Shape(p)"),
        {"write_shapes": True},
    ),
    "a cut of a dilated pool that pads itself": (
        sketch(
            "float[4, 3, 1, 7] x, float[4, 3, 1, 7] z",
            "int64[1] one = {1}, int64[1] two = {2}, int64[2] parts = {1, 2}",
            'p = MaxPool<auto_pad="SAME_LOWER", ceil_mode=1, dilations=[2,3], kernel_shape=[2,1]>(x); y = Slice(p, one, two, one);'
            'q = MaxPool<auto_pad="SAME_LOWER", ceil_mode=1, dilations=[2,3], kernel_shape=[2,1]>(z); r, y2 = Split<axis=1>(q, parts)',
        ),
        {},
    ),
    "a loss with fewer labels than rows, which folding would show": (
        sketch(
            "float[6, 3] x",
            "int64[4] k = {1, 1, 1, 1}, int64[2] t = {6, 3}",
            's = Abs(t); r = Shape(x); m = Max(s, r); f = Flatten<axis=0>(x); z = Reshape(f, m); y = SoftmaxCrossEntropyLoss<reduction="none">(z, k)',
        ),
        {},
    ),
    "an expanded exponent": (
        sketch("float[N] x", "float[1] e = {3}", "s = Shape(x); p = Expand(e, s); y = Pow(x, p)"),
        {"sizes": [200], "exact": True},
    ),
    "a transpose of 4-bit values": (
        parse(
            "g (float[1, 4] x) => (float[4, 1] y) <float s = {1}> { q = QuantizeLinear<output_dtype = 22>(x, s) t = Transpose(q) y = DequantizeLinear(t, s) }",
            21,
        ),
        {},
    ),
    "a long name for many readers": (
        sketch(
            f"float[2] {'n' * 99}",
            "",
            f"a = Identity({'n' * 99}); s0 = Neg(a);"
            + "".join(f"s{i + 1} = Add(s{i}, a);" for i in range(99))
            + "y = Neg(s99)",
        ),
        {},
    ),
    "two equal sequences of maps": (
        parse(
            "g (float[N, 2] x) => (seq(map(int64, float)) y, seq(map(int64, float)) z) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) z = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }",
            imports='"ai.onnx.ml": 3',
        ),
        {},
    ),
    "one sequence twice at opset 13": (
        parse(
            "g (float[2] x) => (seq(float[2]) y, seq(float[2]) z) <bool c = {1}> { y, z = If(c) <then_branch = t () => (seq(float[2]) o, seq(float[2]) o) { o = SequenceConstruct(x) }, else_branch = e () => (seq(float[2]) p, seq(float[2]) q) { p = SequenceConstruct(x) q = SequenceConstruct(x, x) }> }",
            13,
        ),
        {},
    ),
    "a function of another opset": (with_function(16, "b = Neg(a) c = Neg(a)"), {}),
    "integers in a function of opset 8": (
        with_function(
            8,
            "k = Constant<value = float[1] {1}>() i = Cast<to = 7>(k) b = Gather(a, i) c = Neg(a)",
            "float[1, 3] y, float[2, 3] z",
            8,
        ),
        {},
    ),
    "statistics equal to the scale and bias": (
        parse(
            "g (float[N, 2] x) => (float[N, 2] y) <float[2] s = {1, 1}, float[2] b = {0, 0}, float[2] v = {1, 1}> { m = Identity(b) y, rm, rv = BatchNormalization<training_mode = 1>(x, s, b, m, v) }",
            15,
        ),
        {"sizes": [3, 4]},
    ),
    "an empty part of another shape": (
        parse(
            "g (float[N, M] x, float[2, 3] v) => (float[A, B] y) <int64[1] k = {2}, int64[1] e = {9223372036854775807}> { c = Concat<axis = 0>(v, x) y = Slice(c, k, e) }"
        ),
        {"feeds": [{"x": X[:0, :0], "v": X}]},
    ),
    "a scale that rounds either way": (
        parse(
            'g (float[1, 1, 10] x, float[1, 1, 7] v) => (float[A, B, C] y) <float[3] n = {1, 1, 0.7}> { s = Abs(n) r = Resize(x, "", s) y = Add(r, v) }'
        ),
        {},
    ),
    "a backward slice to the largest end": (
        parse(
            "g (float[5] x) => (float[A] y) <int64[1] m = {-1}, int64[1] big = {9223372036854775807}, int64[1] z = {0}> { e = Abs(big) r = Slice(x, m, e, z, m) y = Add(r, x) }"
        ),
        {},
    ),
    "a last window that starts in the padding": (
        parse(
            "g (float[4] x, float[1, 1, 2] v) => (float[A, B, C] y) <int64[3] k = {1, 1, 4}> { s = Abs(k) r = Reshape(x, s) p = MaxPool<ceil_mode = 1, kernel_shape = [2], pads = [0, 1], strides = [2]>(r) y = Add(p, v) }"
        ),
        {},
    ),
    "branches of two shapes at opset 9": (
        parse(
            "g (float[2, 3] x, bool c) => (float[A, B] y) <int64[2] k = {1, 2}> { y = If(c) <then_branch = t () => (float[A, B] o) { n = Identity(k) o = Tile(x, n) }, else_branch = e () => (float[A, B] p) { p = Neg(x) }> }",
            9,
        ),
        {},
    ),
    "invalid axes in a branch": (
        with_branch("<int64[1] a = {0}> { axes = Abs(a)", "q = Squeeze(x, axes) o = Unsqueeze(q, axes)"),
        {"feeds": UNTAKEN},
    ),
    "an invalid broadcast in a branch": (
        with_branch("<int64[1] k = {5}> { n = Abs(k) w = ConstantOfShape(n)", "o = Add(x, w)"),
        {"feeds": UNTAKEN},
    ),
    "a divisor of 0 in a branch": (
        with_branch("<int64 k = {0}> { n = Abs(k)", "i = Cast<to = 7>(x) d = Div(i, n) o = Cast<to = 1>(d)"),
        {"feeds": UNTAKEN},
    ),
    "an invalid product in a branch": (
        with_branch("<int64[2] k = {2, 3}> { n = Abs(k) w = Reshape(x, n)", "o = MatMul(x, w)"),
        {"feeds": UNTAKEN},
    ),
    "a branch's initializer that hides a value": (
        parse(
            "g (float[2, 3] x, bool c) => (float[2, 3] y) <float k = {5}> { y = If(c) <then_branch = t () => (float[2, 3] o) <float k = {1}> { o = Add(k, x) }, else_branch = e () => (float[2, 3] o) { o = Mul(k, x) }> }"
        ),
        {"feeds": [{"x": X, "c": np.array(True)}]},
    ),
    "one kept name in two branches": (
        with_branch(
            "<bool yes = {1}> { a = If(yes) <then_branch = t () => (float[2, 3] o) { k = Abs(x) o = Neg(k) }, else_branch = e () => (float[2, 3] p) { p = Neg(x) }>",
            "k = Sin(a) o = Neg(k)",
        ),
        {"keep": ["k"]},
    ),
    "a kept name in both branches": (
        parse(
            "g (float[2, 3] x, bool c) => (float[2, 3] y) <float s = {2}> { y = If(c) <then_branch = t () => (float[2, 3] o) { k = Abs(s) i = Identity(x) o = Add(k, i) }, else_branch = e () => (float[2, 3] o) { k = Neg(s) o = Add(k, x) }> }"
        ),
        {"keep": ["k"]},
    ),
    "a function that is pure once it is pruned": (
        with_function(12, "d = Dropout(a) b = Identity(a) c = Identity(a)", model_opset=12),
        {},
    ),
    "a default that is passed on": (
        parse(
            'g (float[N] x) => (float[N] y) { a = l.G<w = 2.0>(x) b = l.G(x) y = Sub(a, b) } <domain: "l", opset_import: ["": 18, "l": 1]> G<w>(x) => (b) { b = l.F<v: float = @w>(x) } <domain: "l", opset_import: ["": 18]> F<v: float = 3.0>(x) => (b) { b = LeakyRelu<alpha: float = @v>(x) }',
            imports='"l": 1',
        ),
        {"inline_functions": True},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_promises_hold(name):
    model, keywords = CASES[name]
    keeps_promises(model, **keywords)


def test_a_result_that_inference_would_reject_is_given_up_with_the_reason():
    result = optimized(CASES["an invalid product in a branch"][0])
    assert (result.status, reasons(result)["Abs"]) == (Status.NOT_CHANGED, Reason.RUNTIMES_DISAGREE)
    assert "MatMul" in result.explain("n")


def test_equal_outputs_in_a_model_without_the_default_domain():
    model = parse(
        "g (float[2] x) => (float[2] y, float[2] z) { y = ai.onnx.ml.Binarizer(x) z = ai.onnx.ml.Binarizer(x) }",
        imports='"ai.onnx.ml": 3',
    )
    del model.opset_import[0]
    assert keeps_promises(model).status == Status.NOT_CHANGED


def test_annotations_do_not_contradict_what_a_fold_shows():
    model = parse(
        "g (float[6] x) => (float[A, B] y) <int64[2] k = {2, 3}, float[1, 6] b> { n = Abs(k) r = Reshape(x, n) b = ai.onnx.ml.Binarizer(r) y = Neg(r) }",
        imports='"ai.onnx.ml": 3',
    )
    model.graph.output.add(name="z").type.CopyFrom(helper.make_tensor_type_proto(1, [None, None]))
    model.graph.node.append(helper.make_node("Neg", ["b"], ["z"]))
    for dim in model.graph.output[0].type.tensor_type.shape.dim:
        dim.dim_value = -1
    assert is_valid(model)
    assert "Abs" not in op_types(keeps_promises(model).model)


def test_a_constant_keeps_its_notes_and_its_shape_as_an_initializer():
    model = parse(
        "g (float[4, 4] x) => (float[4, 2] y) <int64[1] a = {0}, int64[1] b = {2}> { k = Constant<value_ints = [1]>() i = Identity(x) y = Slice(i, a, b, k) }"
    )
    model.graph.value_info.append(helper.make_tensor_value_info("k", onnx.TensorProto.INT64, None))
    model.graph.node[0].doc_string = "the axis"
    assert keeps_promises(model).model.graph.initializer[-1].doc_string == "the axis"


def test_sparse_initializers_of_two_inlined_branches_get_names_of_their_own():
    branches = "<then_branch = t () => (float[2] o) {{ o = Add({0}, w) }}, else_branch = e () => (float[2] p) {{ p = Neg(x) }}>"
    model = parse(
        f"g (float[2] x) => (float[2] y) <bool c = {{1}}> {{ a = If(c) {branches.format('x')} y = If(c) {branches.format('a')} }}"
    )
    for value, node in enumerate(model.graph.node, 1):
        parts = numpy_helper.from_array(np.array([value], "f4"), "w"), numpy_helper.from_array(np.array([0]))
        node.attribute[0].g.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
    assert op_types(keeps_promises(model).model) == ["Add", "Add"]


def test_a_kernel_reads_a_tensor_attribute_from_a_data_file(tmp_path):
    model = parse("g () => (float[2] y) <int64[1] s = {2}> { y = ConstantOfShape(s) }")
    model.graph.node[0].attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.array([3], "f4"))))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    result = optimized(tmp_path / "in.onnx").model
    assert (op_types(result), run(result)[0].tolist()) == ([], [3, 3])


def bytes_in(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(pattern))


def test_a_longer_name_for_the_data_file_does_not_bloat(tmp_path):
    model = parse(
        "g (float[256] x) => (float[256] s600) { s0 = Identity(x) "
        + "".join(f"s{i + 1} = Add(s{i}, w{i}) " for i in range(600))
        + "}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.full(256, i, "f4"), f"w{i}") for i in range(600))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    optimized(tmp_path / "in.onnx").save(tmp_path / "out_after_folding_constants.onnx")
    assert bytes_in(tmp_path, "out*") <= 1.01 * bytes_in(tmp_path, "in*")


def test_merging_tied_weights_saves_nothing_to_spend(tmp_path):
    fills = "".join(
        f"c{i} = ConstantOfShape<value = float[1] {{{i + 2}}}>(s) q{i + 1} = Sub(c{i}, q{i}) " for i in range(20)
    )
    model = parse(
        f"g (float[25000] x, float[1000] q0) => (float[25000] y, float[1000] q20) <int64[1] s = {{1000}}> {{ a = Add(x, v) y = Mul(a, w) {fills} }}"
    )
    np.arange(25000, dtype="f4").tofile(tmp_path / "in.data")
    for name in "vw":
        model.graph.initializer.add(name=name, data_type=1, dims=[25000], data_location=1).external_data.add(
            key="location", value="in.data"
        )
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    optimized(tmp_path / "in.onnx").save(tmp_path / "out.onnx")
    assert bytes_in(tmp_path, "out*") <= bytes_in(tmp_path, "in*") + 4096


def test_a_call_whose_constant_result_is_too_dear_has_a_remark():
    body = "k = Constant<value_ints = [9999]>() b = ConstantOfShape(k) c = Neg(a)"
    assert reasons(keeps_promises(with_function(19, body, "float[9999] y, float[2, 3] z")))["F"] == Reason.GROWTH


def test_only_the_stale_annotation_goes():
    graph = "g (float[2, 3] x) => (float[5, 5] y, float[?, ?] z) <int64[2] k = {3, 2}, float[2, 3] g> { s = Abs(k) t = Reshape(x, s) y = ai.onnx.ml.Binarizer(t) g = my.Op(x) z = Relu(g) }"
    after = optimized(parse(graph, imports='"my": 1, "ai.onnx.ml": 3')).model
    assert (is_valid(after), "Abs" in op_types(after), [info.name for info in after.graph.value_info]) == (
        True,
        False,
        ["g"],
    )


def test_inlining_brings_a_functions_imports_along():
    function = '<domain: "l", opset_import: ["ai.onnx.ml": 3]> F (a) => (b) { b = ai.onnx.ml.Binarizer(a) }'
    after = optimized(
        parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ y = l.F(x) }} {function}", imports='"l": 1'),
        inline_functions=True,
    ).model
    assert (op_types(after), run(after, {"x": X})[0].sum()) == (["Binarizer"], 5)


def test_a_fold_is_held_back_only_while_the_node_in_its_way_stays():
    """The Reshape's target is disputed, but the Reshape goes with the fold of y1."""
    model = sketch(
        "float[0, 3] x",
        "int64[1] zero = {0}, int64[1] rest = {-1}",
        "y0 = Abs(zero); to = Concat<axis = 0>(y0, rest); r = Reshape<allowzero = 1>(x, to);"
        "shape = Shape(r); rank = Shape(shape); y1 = Shape(rank)",
    )
    assert not keeps_promises(model).model.graph.node
