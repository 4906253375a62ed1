"""Results of weights that are computed a part at a time, and the limits on memory and work."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxfold
from folding import limits
from folding.kernels import evaluation
from folding.ops.operations import Operations
from folding.storage import tensors, varints
from folding.storage.reading import read_model
from folding.storage.rearranged import JoinedTensor, ReshapedTensor, SlicedTensor
from folding.storage.tensors import ArrayTensor, StreamedTensor
from onnxfold import OnnxFoldError, Reason
from oracle import assert_same, folded, one_node, op_types, optimized, parse, reasons, run

SHAPES = {"w": (512, 384), "v": (512, 384), "a": (512, 8), "b": (8, 384), "c": (384,), "e": (4, 128, 8)}
CONSTANTS = """int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] back = {-2}, int64[1] last = {-1}, int64[1] far = {-9999},
    int64[3] cube = {96, 16, 128}, int64[3] twice = {2, 1, 1}, int64[2] sizes = {100, 284}, float s = {0.5}"""


def on_weights(body, opset=18):
    model, rng = parse(f"g () => (y) <{CONSTANTS}> {{ {body} }}", opset), np.random.default_rng(0)
    model.graph.initializer.extend(numpy_helper.from_array(rng.random(s, "f"), name) for name, s in SHAPES.items())
    return model


def peak_of(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("p = MatMul(a, b) q = Mul(p, s) y = Add(w, q)", 18),
        ("p = MatMul(a, b) q = Add(w, p) y = Transpose(q)", 18),
        ("y = Gemm<transA=1, transB=1, alpha=2.0>(b, a, s)", 18),
        ("y = Gemm(a, b, c)", 18),
        ("y = MatMul(e, b)", 18),
        ("y = MatMul(w, c)", 18),
        ('y = Einsum<equation="hik,kj->jhi">(e, b)', 18),
        ("n = ReduceL2(w, i1) y = Div(w, n)", 18),
        ("n = ReduceMax<axes=[0], keepdims=0>(w) y = Div(w, n)", 13),
        ("y = ArgMin<axis=-1>(w)", 18),
        ("t = Neg(v) y = Concat<axis=-1>(w, a, t)", 18),
        ("p = Add(w, v) y = Slice(p, last, far, i1, back)", 18),
        ("p = Add(w, v) y = Slice<starts=[7], ends=[-3]>(p)", 9),
        ("p = Add(w, v) q, y = Split<axis=1>(p, sizes)", 18),
        ("p = Add(w, v) y = Expand(p, twice)", 18),
        ("t = Transpose(w) r = Reshape(t, cube) y = Transpose<perm=[1,0,2]>(r)", 18),
        ("p = Unsqueeze(w, i0) q = Unsqueeze(v, i0) r = Concat<axis=0>(p, q) y = ReduceMean(r, i0)", 18),
    ],
)
def test_results_of_weights_are_never_whole_in_memory(body, opset, monkeypatch, tmp_path):
    model = on_weights(body, opset)
    onnx.save(model, tmp_path / "in.onnx")
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 50_000)

    def fold():
        optimized(tmp_path / "in.onnx", max_growth=1 << 22).save(tmp_path / "out.onnx")

    fold()  # so that imports are not counted
    assert peak_of(fold) < 500_000  # w has 786 KB
    assert op_types(onnx.load(tmp_path / "out.onnx")) == []
    assert_same(run(tmp_path / "out.onnx"), run(model), 1e-5)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = MatMul(w, v)", Reason.SHAPE_MISMATCH),
        ("y = Concat<axis=0>(w, a)", Reason.SHAPE_MISMATCH),
        ("r = Slice(a, i0, i1) y = Gemm(r, b, w)", Reason.SHAPE_MISMATCH),
        ("p = Div(s, w) q = Cast<to=10>(p) y = Mul(q, q)", Reason.RUNTIMES_DISAGREE),
    ],
)
def test_a_refusal_comes_before_the_save(body, reason):
    assert reason in reasons(optimized(on_weights(body), max_growth=1 << 22)).values()


@pytest.mark.parametrize("largest", [1, 1e-5])
def test_half_weights_vanish_only_if_all_their_parts_do(largest, monkeypatch):
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 50_000)
    weights = np.full((512, 384), 1e-5, "f2")
    weights[300] = largest
    answer = folded(one_node("Mul", [weights, np.float16(1e-4)]))
    if largest == 1:
        assert_same(answer, [weights * np.float16(1e-4)])
    else:
        assert answer == Reason.RUNTIMES_DISAGREE


def test_any_part_is_that_of_the_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 400)
    monkeypatch.setattr(varints, "_PAGE_BYTES", 100)
    rng = np.random.default_rng(0)
    x, y = rng.integers(-9, 300, (6, 20, 1, 10)), rng.integers(0, 9, (10, 7))
    model = parse("g () => (x) {}")
    model.graph.initializer.append(helper.make_tensor("x", 7, (6, 20, 3, 10), x.repeat(3, 2).ravel()))
    onnx.save(model, tmp_path / "in.onnx")
    stored, data = read_model(tmp_path / "in.onnx"), ArrayTensor(x)
    cases = [(ReshapedTensor(data, to), x.reshape(to)) for to in ((1200,), (4, 30, 10), (1, 6, 8, 5, 5, 1), (75, 16))]
    cases += [
        (stored.tensor(stored.proto.graph.initializer[0], "x"), x.repeat(3, 2)),
        (SlicedTensor(data, [range(5, -1, -2), range(3, 19, 3), range(1), range(10)]), x[::-2, 3:19:3]),
        (JoinedTensor([data, ArrayTensor(x[:, :0]), ArrayTensor(-x)], 1), np.concatenate([x, -x], 1)),
        (StreamedTensor(7, (6, 20, 1, 7), np.matmul, [data, ArrayTensor(y)], ["abik", "kj", "abij"]), x @ y),
    ]
    for tensor, want in cases:
        assert_same(tensor.array(), want)
        for _ in range(40):
            starts = [rng.integers(size) for size in want.shape]
            index = tuple(slice(i, rng.integers(i, n) + 1, rng.integers(1, 4)) for i, n in zip(starts, want.shape))
            assert_same(tensor.part(index), want[index])


def test_typed_fields_are_not_decoded_unless_they_are_read(monkeypatch, tmp_path):
    model = parse("g (int64[1] x) => (int8[1] y) { i = Identity(x) y = Gather(w, i) }")
    weight = model.graph.initializer.add(name="w", data_type=3, dims=[12_000], int32_data=[-1, 0, 100] * 4000)
    onnx.save(model, tmp_path / "in.onnx")
    decoded, array_of = [], varints.array_of
    monkeypatch.setattr(varints, "array_of", lambda proto: decoded.append(proto.dims[0]) or array_of(proto))
    monkeypatch.setattr(varints, "_PAGE_BYTES", 1024)
    for given in (model, tmp_path / "in.onnx"):
        result = onnxfold.optimize(given).model
        assert (op_types(result), result.graph.initializer[0]) == (["Gather"], weight)
    assert max(decoded, default=0) < 1000  # a corner shows that it is no fill
    weight.dims[0] += 1
    with pytest.raises(OnnxFoldError, match="has 12000 values, which do not fill"):
        onnxfold.optimize(model)


def test_results_that_nothing_needs_any_more_are_released(monkeypatch):
    monkeypatch.setattr(limits, "RESULT_BYTES", 1 << 20)
    constants = ", ".join(f"float[2] k{i} = {{{i}, 1}}" for i in range(30))
    body = " ".join(f"t{i} = Tile(k{i}, n) m{i} = ReduceMax(t{i})" for i in range(30))
    maxima = ", ".join(f"m{i}" for i in range(30))
    model = parse(f"g () => (y) <int64[1] n = {{100000}}, {constants}> {{ {body} y = Concat<axis=0>({maxima}) }}")
    result = optimized(model).model
    assert op_types(result) == []
    assert_same(run(result), run(model))
    assert peak_of(lambda: onnxfold.optimize(model)) < 4 << 20  # the Tiles have 24 MB


def test_the_work_of_a_loop_counts_over_all_its_steps(monkeypatch):
    body = "b (int64 i, bool c, float[100,100] m) => (bool d, float[100,100] p) { d = Identity(c) p = MatMul(m, m) }"
    constants = "int64 n = {20}, bool go = {1}, int64[2] shape = {100, 100}"
    start = "k = ConstantOfShape<value=float[1] {0.00999}>(shape)"
    model = parse(f"g () => (y) <{constants}> {{ {start} r = Loop<body={body}>(n, go, k) y = ReduceMax(r) }}")
    assert op_types(optimized(model).model) == []
    monkeypatch.setattr(limits, "WORK", 2_000_000)  # enough for the visits alone, and for many products
    assert reasons(optimized(model, skip_passes=["unroll"]))["Loop"] == Reason.TOO_MUCH_WORK


def test_calls_that_double_stop_at_the_limit_and_small_folds_go_on(monkeypatch):
    monkeypatch.setattr(limits, "WORK", 500 * limits.VISIT_WORK)
    head = '<domain: "f", opset_import: ["": 18, "f": 1]>'
    functions = f"{head} F0 (x) => (y) {{ y = Neg(x) }}"
    functions += "".join(f"{head} F{i + 1} (x) => (y) {{ a = f.F{i}(x) y = f.F{i}(a) }}" for i in range(14))
    model = parse(f"g () => (y, yy) <float k = {{1}}> {{ y = f.F14(k) yy = Abs(k) }} {functions}", imports='"f": 1')
    result = optimized(model)
    assert [node.op_type for node in result.model.graph.node] == ["Constant", "F14"]
    assert reasons(result)["F14"] == Reason.TOO_MUCH_WORK


def test_work_in_proportion_to_the_weights_is_always_done_and_only_once(monkeypatch):
    monkeypatch.setattr(limits, "WORK", 0)
    assert op_types(optimized(on_weights("p = MatMul(a, b) y = Add(w, p)")).model) == []
    evaluator = evaluation.Evaluator(evaluation.KernelSettings(), 10**6)
    operation, data = Operations({"": 18}).standard("Erf", {}), ArrayTensor(np.ones(1000, "f"))
    first, left = evaluator.evaluate(operation, [data]), evaluator.budget.left
    assert (evaluator.evaluate(operation, [data]), evaluator.budget.left) == (first, left)
    assert left < evaluator.budget.total


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gather_of_kept_channels_is_read_a_part_at_a_time(axis, monkeypatch, tmp_path):
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr(evaluation, "_LARGE", 1 << 15)
    weight, kept = np.random.default_rng(0).random((1024, 1024), "f"), np.arange(1, 1024, 2)
    onnx.save(one_node("Gather", [weight, kept], axis=axis), tmp_path / "in.onnx")
    assert peak_of(lambda: optimized(tmp_path / "in.onnx").save(tmp_path / "out.onnx")) < weight.nbytes / 4
    assert_same(run(tmp_path / "out.onnx"), [weight.take(kept, axis)])


@pytest.mark.parametrize("source", ["w", "s"])
def test_a_weight_is_normalised_a_part_at_a_time(source, monkeypatch, tmp_path):
    """Before it folds a Div, onnxfold tries whether other last bits of the divisor would show."""
    monkeypatch.setattr(tensors, "BLOCK_BYTES", 1 << 17)
    weight = np.random.default_rng(0).random((1024, 1024), "f")
    body = f"s = Tanh(w) n = ReduceL2({source}, last) y = Div({source}, n)"
    model = parse(f"g () => (float[1024,1024] y) <int64[1] last = {{-1}}> {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "in.onnx")
    assert peak_of(lambda: optimized(tmp_path / "in.onnx").save(tmp_path / "out.onnx")) < weight.nbytes / 2
    assert op_types(onnx.load(tmp_path / "out.onnx")) == []
    assert_same(run(tmp_path / "out.onnx"), run(model), 1e-5)
