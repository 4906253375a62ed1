"""Pipelines: threads, logging, kernels of one's own, `simplify`, and the pass for onnx_ir."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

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
    assert Keywords.__annotations__ == {field.name: field.type for field in fields(Options)}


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


def test_simplify_takes_onnxsims_arguments(root):
    model = sketch("float[n,m] x", "", "y1 = Shape(x); y2 = Neg(x)")
    simple, ok = onnxfold.simplify(model, check_n=1, overwrite_input_shapes={"x": [2, 3]}, unused_output=["y2"])
    assert (op_types(simple), ok) == ([], True)
    assert "BatchNormalization" in op_types(
        onnxfold.simplify(str(root / "models/conv_batch_norm.onnxtxt"), skip_fuse_bn=True)[0]
    )
    assert onnxfold.simplify(root / "models/custom_op.onnxtxt", check_n=1)[1] is False


def test_the_ir_pass_runs_in_a_manager_and_leaves_weights_where_they_are():
    proto = sketch(
        "float[n,40] x",
        "float[50,40] w = ?, float[50,30] v = ?",
        "t = Transpose(w); a = MatMul(x, t); y = MatMul(a, v)",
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
    assert op_types(after) == ["MatMul", "MatMul"]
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
