"""What the manual shows, and so what programs use. Names may be added, but one goes only with a step in the changelog."""

import inspect
import json
import re

import numpy as np
import onnx
import pytest

import manual
import onnxfold
from onnxfold.ir import FoldPass
from oracle import op_types, sketch

SIGNATURES = {
    "optimize": "model **",
    "fold_constants": "model **",
    "check": "original result inputs * rtol atol",
    "register_kernel": "domain op_type * version",
    "simplify": """model check_n perform_optimization skip_fuse_bn overwrite_input_shapes test_input_shapes
        skipped_optimizers skip_constant_folding skip_shape_inference input_data dynamic_input_shape
        * custom_lib include_subgraph unused_output tensor_size_threshold mutable_initializer input_shapes **""",
    "NotChanged": "reason detail",
    "OnnxFoldError": "message",
}

REASONS = """runtime_input dynamic_axis overridable_initializer blocked_input excluded multi_device random quantized
    unknown_op no_kernel unsupported_opset bad_arity bad_attribute dtype_mismatch rank_mismatch shape_mismatch bad_axis
    out_of_bounds bad_argument duplicate_indices undefined_result runtimes_disagree inexact growth too_large
    too_much_work not_storable needs_rank partial_sum internal_error"""


SWITCHES = "exact freeze_initializers fold_quantized trust_shapes distinct_dims write_shapes inline_functions"
KEYWORDS = {
    "only_ops": {"Shape"},
    "skip_ops": ["Neg"],
    "keep": ["y2*"],
    "skip_passes": ["merge"],
    "max_growth": 1000,
    "input_shape": {"x": [2, None]},
    "dim": {"m": 3},
    "outputs": ["y1"],
    "rank": 0,
} | dict.fromkeys(SWITCHES.split(), True)

FLAGS = """-h; --help; --version; -q; --quiet; --only-ops Shape,Neg; --skip-ops Neg; --keep y*; --skip-passes fold,merge
    --max-growth 1MB; --exact; --freeze-initializers; --fold-quantized; --inline-functions; --input-shape x:2x3
    --dim n=2; --outputs y1,y2; --trust-shapes; --distinct-dims; --write-shapes; --rank 0; --external-data
    --check --check-inputs x.npz --rtol 0.1 --atol 0.1; --explain; --explain y1; --report r.html
    --overwrite-input-shape x:2,3; --input-shapes x:2,3; --no-large-tensor; --no-large-tensor 1MB; --size-threshold 1024
    --unused-output y2; --save-as-external-data; --model-check --model-check-inputs x.npz; --skip-constant-folding
    --no-constant-folding; --skip-fuse-bn; 0"""


@pytest.fixture(scope="module")
def model():
    return sketch("float[n,m] x", "", "y1 = Shape(x); y2 = Neg(x)")


@pytest.mark.parametrize("name", SIGNATURES)
def test_functions_and_their_arguments(name):
    positional, _, named = SIGNATURES[name].removesuffix("**").partition("*")
    signature = inspect.signature(getattr(onnxfold, name))
    assert name in onnxfold.__all__
    assert {*positional.split(), *named.split()} <= signature.parameters.keys()
    by_position = signature.bind(*positional.split(), **{word: word for word in named.split()})
    assert by_position.arguments == {word: word for word in (*positional.split(), *named.split())}


def test_enumerations():
    assert {"Reason", "Status", "Result"} <= set(onnxfold.__all__)
    assert [onnxfold.Reason[code.upper()] for code in REASONS.split()] == REASONS.split()
    assert (onnxfold.Status.SUCCESS, onnxfold.Status.NOT_CHANGED) == ("SUCCESS", "NOT_CHANGED")


def test_keywords(model):
    for result in (onnxfold.optimize(model, **KEYWORDS), onnxfold.fold_constants(model, **KEYWORDS)):
        assert op_types(result.model) == ["Neg"]
    assert op_types(onnxfold.simplify(model, **KEYWORDS)[0]) == ["Neg"]
    assert FoldPass(**KEYWORDS).report is None


def test_each_pass_or_rule_that_the_manual_says_to_skip_can_be_skipped(model):
    names = {name for page in manual.PAGES for name in re.findall(r"--skip-passes ([a-z_]+)", page.read_text("utf-8"))}
    assert len(names) > 2
    assert op_types(onnxfold.optimize(model, skip_passes=names).model) == ["Shape", "Neg"]


@pytest.mark.parametrize("flags", [flags.strip() for flags in FLAGS.replace("\n", ";").split(";")])
def test_flags(flags, model, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "m.onnx")
    np.savez("x.npz", x=np.ones((2, 3), "f"))
    ran = command("m.onnx", "out.onnx", *flags.split())
    assert (ran.code, ran.err) == (0, "")


def test_the_fields_of_results_reports_and_verdicts(root, tmp_path):
    path = root / "models/demo.onnxtxt"
    result = onnxfold.optimize(model=path)
    assert isinstance(result, onnxfold.Result)
    assert (result.status, op_types(result.model)) == ("SUCCESS", ["Add", "Slice"])
    assert "reverse" in result.explain(name="reverse")
    result.save(path=tmp_path / "m.onnx", external_data=False)
    result.save_report(path=tmp_path / "r.json")
    report, written = result.report, json.loads((tmp_path / "r.json").read_text())
    assert (written["format"], written) == (1, json.loads(json.dumps(report.to_dict())))
    verdict = onnxfold.check(path, result)
    for holder, as_json, names in (
        (
            report,
            written,
            "status nodes_before nodes_after ops_before ops_after bytes_before bytes_after causes remarks",
        ),
        (report.remarks[0], written["remarks"][0], "node op_type outputs status reason detail rule way_out"),
        (report.causes[0], written["causes"][0], "reason subject way_out alone nodes"),
        (verdict, None, "ok differs summary first_divergence outputs"),
        (verdict.outputs[0], None, "name ok largest_difference"),
    ):
        assert [name for name in names.split() if not hasattr(holder, name) or (as_json and name not in as_json)] == []
