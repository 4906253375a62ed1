"""Pipelines: threads, logging, processes, kernels of one's own, and the pass for onnx_ir."""

import logging
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import get_type_hints

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper

import onnxfold
from fuzzing.cases import random_case
from onnxfold.ir import FoldPass
from onnxfold.keywords import Keywords
from oracle import assert_same, folded, one_node, op_types, parse, random_feeds, run, sketch
from passes.options import Options


def test_type_checkers_are_told_of_every_option():
    assert Keywords.__annotations__ == get_type_hints(Options)


def test_threads_do_not_interfere():
    jobs = [(random_case(seed)[0], {"exact": bool(seed % 2)}) for seed in range(12)]
    jobs += [(one_node("Exp", [np.float32(1)]), {"exact": exact}) for exact in (True, False)]

    def work(job):
        return onnxfold.optimize(job[0], **job[1]).model

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, jobs * 4)) == list(map(work, jobs)) * 4


def test_the_library_logs_and_prints_nothing(caplog, capfd, root, tmp_path):
    with caplog.at_level(logging.DEBUG, "onnxfold"):
        onnxfold.optimize(root / "models/demo.onnxtxt").save(tmp_path / "out.onnx")
    assert "SUCCESS" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_a_model_in_memory_must_hold_its_weights():
    model = sketch("float x", "float w = {1}", "y = Add(x, w)")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    with pytest.raises(onnxfold.OnnxFoldError, match="pass the path"):
        onnxfold.optimize(model)


def test_a_kernel_of_ones_own():
    @onnxfold.register_kernel("org.test", "Halves", version=2)
    def halves(data, *, label="none"):
        if len(data) % 2:
            raise onnxfold.NotChanged(onnxfold.Reason.SHAPE_MISMATCH, "the length is odd")
        return *np.split(data, 2), np.array(label)

    def apply(values, version):
        return folded(one_node("Halves", [np.int32(values)], version, outputs=3, domain="org.test", label="é"))

    assert [array.tolist() for array in apply([1, 2], 2)] == [[1], [2], "é"]
    assert (apply([1], 2), apply([1, 2], 1)) == ("shape_mismatch", "unknown_op")
    with pytest.raises(onnxfold.OnnxFoldError, match="domain of your own"):
        onnxfold.register_kernel("", "Add")


def test_the_ir_pass_runs_in_a_manager_and_leaves_weights_where_they_are():
    proto = sketch(
        "float[n,40] x",
        "float[50,40] w = ?, float[50,30] v = ?",
        "t = Transpose(w); a = MatMul(x, t); r = Relu(a); y = MatMul(r, v)",
    )
    model, reads = ir.from_proto(proto), []

    def load():
        reads.append("v")
        return ir.tensor(numpy_helper.to_array(proto.graph.initializer[1]))

    weight = model.graph.initializers["v"].const_value = ir.LazyTensor(
        load, ir.DataType.FLOAT, ir.Shape([50, 30]), name="v"
    )
    fold = FoldPass()
    outcome = ir.passes.PassManager([fold], steps=3)(model)
    assert (outcome.model, outcome.modified, fold.report.status, reads) == (model, True, "NOT_CHANGED", [])
    assert model.graph.initializers["v"].const_value is weight
    after, feeds = ir.to_proto(model), random_feeds(proto, 2)
    assert op_types(after) == ["MatMul", "Relu", "MatMul"]
    assert_same(run(after, feeds), run(proto, feeds), 1e-6)


def test_the_ir_pass_reads_external_tensors(tmp_path):
    proto = sketch("float[2] x", "float[2] w = {1, 2}", "a = Neg(w); y = Add(x, a)")
    ir.save(ir.from_proto(proto), tmp_path / "m.onnx", external_data="m.data", size_threshold_bytes=0)
    model = FoldPass()(ir.load(tmp_path / "m.onnx")).model
    assert run(ir.to_proto(model), {"x": np.zeros(2, "f")})[0].tolist() == [-1, -2]


def test_a_kernel_that_gives_the_wrong_dtype_does_not_break_the_model():
    onnxfold.register_kernel("com.example", "Wide")(lambda *, fill: fill.astype("f8"))
    model = parse(
        "g (float[1] x) => (float[1] y) { w = com.example.Wide<fill = float[1] {2}>() y = Add(x, w) }",
        imports='"com.example": 1',
    )
    assert onnxfold.optimize(model).status == onnxfold.Status.NOT_CHANGED


def test_a_result_and_an_error_come_back_from_a_process_pool(root, monkeypatch):
    monkeypatch.syspath_prepend(root)
    path = root / "models/demo.onnxtxt"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result, failure = pool.submit(onnxfold.optimize, path), pool.submit(onnxfold.optimize, "absent.onnx")
    assert result.result().model == onnxfold.optimize(path).model
    assert isinstance(failure.exception(), onnxfold.OnnxFoldError)


@pytest.mark.parametrize("external", [False, True])
def test_a_pickled_result_does_all_that_it_did_and_needs_no_file(external, tmp_path):
    weights = "float[50,40] w = ?, float[50,30] v = ?, float[30,60] typed = ?"
    model = sketch(
        "float[n,40] x",
        weights,
        "t = Transpose(w); a = MatMul(x, t); b = MatMul(a, v); c = Relu(b); y = MatMul(c, typed); y2 = Shape(x)",
    )
    for tensor in model.graph.initializer[:2]:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    original = pickle.loads(pickle.dumps(model))
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in/m.onnx", save_as_external_data=external)
    here = onnxfold.optimize(tmp_path / "in/m.onnx", dim={"n": 2})

    def all_of(result):
        shown = [result.status, result.model, result.report.to_dict(), result.explain(), result.explain("t")]
        result.save(tmp_path / "out.onnx")
        result.save_report(tmp_path / "r.html")
        return [*shown, result.report.bytes_after, {file.name: file.read_bytes() for file in tmp_path.glob("out*")}]

    pickled, want = pickle.dumps(here), all_of(here)
    for file in (*tmp_path.glob("in/*"), *tmp_path.glob("out*")):
        file.unlink()
    there = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert all_of(there) == want
    assert onnxfold.check(original, there).ok


def test_a_result_that_was_saved_over_its_input_can_be_pickled(tmp_path):
    onnx.save(sketch("float[n,40] x", "float[50,40] w = ?", "t = Transpose(w); y = MatMul(x, t)"), tmp_path / "m.onnx")
    result = onnxfold.optimize(tmp_path / "m.onnx", dim={"n": 1})
    result.save(tmp_path / "m.onnx")
    there = pickle.loads(pickle.dumps(result))
    assert (there.model, there.report, there.explain("y")) == (result.model, result.report, result.explain("y"))


def test_a_refusal_can_be_pickled():
    refusal = pickle.loads(pickle.dumps(onnxfold.NotChanged(onnxfold.Reason.GROWTH, "why")))
    assert (type(refusal), refusal.reason, refusal.detail, str(refusal)) == (
        onnxfold.NotChanged,
        "growth",
        "why",
        "why",
    )


def test_the_ir_pass_keeps_the_folder_of_a_tensor_in_an_attribute(tmp_path):
    body = "s = Shape(x); a = ConstantOfShape<value = float[1] {7}>(s); b = Neg(w); y = Concat<axis = 0>(x, a, b)"
    proto = sketch("float[n] x", "float w = {1}", body)
    proto.graph.node[1].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([7]), "seven"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    model = ir.load(tmp_path / "m.onnx")
    assert FoldPass()(model).modified
    [fill] = [node.attributes["value"].value for node in model.graph if node.op_type == "ConstantOfShape"]
    assert (type(fill), fill.numpy().tolist()) == (ir.ExternalTensor, [7])


@pytest.mark.parametrize(
    "options",
    [
        {"dim": {"batch": 1}},
        {"input_value": {"k": 2}},
        {"input_shape": {"unread": [3]}, "drop_unread_inputs": True},
        {"inputs": ["a"], "outputs": ["y"]},
        {"skip_ops": ["Dead"]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_ir_pass_has_nothing_left_to_do_in_a_second_step(options):
    graph = "g (float[batch] x, float k, float[m] unread) => (float[batch] y) { a = Mul(x, k) b = Identity(a) y = Neg(b) d = org.x.Dead(x) }"
    fold = FoldPass(**options)
    assert ir.passes.PassManager([fold], steps=2)(ir.from_proto(parse(graph, imports='"org.x": 1'))).modified
    assert fold.report.status == "NOT_CHANGED"
    with pytest.raises(onnxfold.OnnxFoldError):  # another model must have the names
        fold(ir.from_proto(parse("g (float[n] z) => (float[n] y) { y = Neg(z) }")))


@pytest.mark.parametrize("inputs", ["float[2] x", "float[2] x, float[2] w"])
def test_the_ir_pass_leaves_an_initializer_that_has_no_value_yet(inputs):
    proto = parse(
        f"g ({inputs}) => (float[2] y) <float[2] w = {{0, 0}}> {{ a = Identity(w) b = Neg(a) y = Add(x, b) }}"
    )
    model = ir.from_proto(proto)
    model.graph.initializers["w"].const_value = None
    assert FoldPass()(model).modified
    assert [value.name for value in model.graph.inputs] == [info.name for info in proto.graph.input]
    assert model.graph.initializers["w"].const_value is None
    model.graph.initializers["w"].const_value = ir.tensor(np.float32([1, 2]), name="w")
    assert run(ir.to_proto(model), {"x": np.zeros(2, "f")})[0].tolist() == [-1, -2]


@pytest.mark.parametrize("size", [4, 40])
def test_the_ir_pass_does_not_read_lazy_weights_to_compare_them(size):
    weights = f"float[{size},{size}] w = ?, float[{size},{size}] v = ?"
    model = ir.from_proto(
        sketch(f"float[n,{size}] x", weights, "a = MatMul(x, w); b = Relu(a); c = Identity(b); y = MatMul(c, v)")
    )
    reads = []
    for name, value in model.graph.initializers.items():
        value.const_value = ir.LazyTensor(lambda: reads.append(1), ir.DataType.FLOAT, value.shape, name=name)
    before = [value.const_value for value in model.graph.initializers.values()]
    assert FoldPass()(model).modified
    assert ([value.const_value for value in model.graph.initializers.values()], reads) == (before, [])
