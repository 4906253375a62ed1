"""A user's program. `make wheel` runs it against the installed wheel and the oldest onnx, and has mypy read it."""

import json
import pickle
import subprocess
from importlib.metadata import files
from pathlib import Path
from typing import TYPE_CHECKING, assert_type

import onnx
from onnx import TensorProto, helper

import onnxfold
from onnxfold import Reason, Status


def parse(graph: str, opset: int = 21) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')


def reasons(model: onnx.ModelProto) -> list[Reason | None]:
    return [remark.reason for remark in onnxfold.optimize(model).report.remarks]


def one_name_is_installed() -> None:
    names = {file.parts[0] for file in files("onnxfold") or ()}
    assert names - {".."} == {"onnxfold", f"onnxfold-{onnxfold.__version__}.dist-info"}, names  # ".." holds the command
    for name in onnxfold.__all__:
        public = getattr(onnxfold, name)
        assert pickle.loads(pickle.dumps(public)) is public
        assert not isinstance(public, type) or public.__module__ == "onnxfold"


def the_command_folds_the_examples() -> None:
    for index, path in enumerate(sorted(Path("models").iterdir())):
        flags = {"sharded_mlp": ["--rank", "0"], "cross_attention": ["--precompute", "states"]}.get(path.stem, [])
        is_checked = index % 3 == 0  # a check starts several processes
        words = ["onnxfold", str(path), f"{path.stem}.onnx", "--report", "r.json", "--report", "r.html", *flags]
        ran = subprocess.run(words + ["--check"] * is_checked, capture_output=True, text=True)
        summary, no_runtime_knows = ran.stdout + ran.stderr, path.stem in ("custom_op", "frameworks", "sharded_mlp")
        assert ran.returncode == (3 if no_runtime_knows and is_checked else 0), summary
        report = json.loads(Path("r.json").read_text())
        assert "internal_error" not in [remark["reason"] for remark in report["remarks"]], summary
        has_less_work = report["arithmetic"]["after"] < report["arithmetic"]["before"]
        assert report["nodes_after"] < report["nodes_before"] or has_less_work or path.stem == "custom_op", summary
        assert "passed" in summary or no_runtime_knows or not is_checked, summary


def passes_that_load_on_demand_are_found() -> None:
    model = parse("""(float[2,1,2,1,2] x) => (float[2,9,2,1,2] y) <int64[5] s = {2,9,2,1,2}> {
        e = Expand(x, s) t = Tanh(e) y = Neg(t) }""")
    result = onnxfold.optimize(model, avoid_ops=["Neg"], max_rank=4)
    assert {"repeats", "ranks"} <= {remark.rule for remark in result.report.remarks}
    assert "Neg" not in [node.op_type for node in result.model.graph.node]
    assert onnxfold.check(model, result).ok


def narrow_types_are_read_and_written() -> None:
    """Each as its bits: 1 and -2."""
    for dtype, entries, raw in (
        (TensorProto.BFLOAT16, [0x3F80, 0xC000], b"\x80\x3f\x00\xc0"),
        (TensorProto.FLOAT8E4M3FN, [0x38, 0xC0], b"\x38\xc0"),
        (TensorProto.INT4, [0xE1], b"\xe1"),
    ):
        for stored in (TensorProto(int32_data=entries), TensorProto(raw_data=raw)):
            model = parse("() => (float[2] y) { y = Cast<to = 1>(w) }")
            stored.MergeFrom(TensorProto(name="w", data_type=dtype, dims=[2]))
            model.graph.initializer.append(stored)
            assert onnx.numpy_helper.to_array(onnxfold.optimize(model).model.graph.initializer[0]).tolist() == [1, -2]
        model = parse(f"() => () <float[2] w = {{1, -2}}> {{ y = Cast<to = {dtype}>(w) }}")
        model.graph.output.append(helper.make_tensor_value_info("y", dtype, [2]))
        assert onnxfold.optimize(model).model.graph.initializer[0].raw_data == raw


def what_this_onnx_does_not_know_stays() -> None:
    graph = "() => (float y) <float w = {1}> { y = Neg(w) }"
    assert reasons(parse(graph, onnx.defs.onnx_opset_version() + 1)) == [Reason.UNSUPPORTED_OPSET]
    model = parse(graph)
    model.ir_version = 11
    model.graph.node[0].MergeFromString(b"\x52\x03\x0a\x01c")  # device_configurations { configuration_id: "c" }
    assert reasons(model) == [Reason.MULTI_DEVICE]


if TYPE_CHECKING:  # under --strict, an ignore that is not needed is an error
    assert_type(onnxfold.optimize("m.onnx", dim={"batch": 1}).status, Status)
    assert_type(onnxfold.NotChanged(Reason.GROWTH, "").reason, Reason)
    onnxfold.optimize("m.onnx", dims={"batch": 1})  # type: ignore[call-arg]
    onnxfold.fold_constants("m.onnx", exact="yes")  # type: ignore[arg-type]
    onnxfold.optimise("m.onnx")  # type: ignore[attr-defined]

if __name__ == "__main__":
    one_name_is_installed()
    the_command_folds_the_examples()
    passes_that_load_on_demand_are_found()
    narrow_types_are_read_and_written()
    what_this_onnx_does_not_know_stays()
