"""The check finds what ordinary random inputs miss, and its exit code and last line tell what happened."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

import onnxfold
from onnxfold.checking import runtime
from oracle import parse

MEANS = """g (float[n,t] x, float[n,t] z) => (float[n,1] y) <int64[1] last = {1}> {
    s = ReduceSum(z, last) l = Shape<start=1>(z) m = Shape<start=1>(x) c = Cast<to=1>(l) d = Cast<to=1>(m)
    a = Div(s, c) y = Add(a, d) }"""
EROSION = f"""g (float[1,1,h,w] x) => (bool[1,1,?,?] y) <float[1,1,5,5] k = {{{", ".join("1" * 25)}}}, float n = {{25}}, float one = {{1}}> {{
    c = Conv(x, k) m = Div(c, n) y = Equal(m, one) }}"""
FOREIGN = "g (float[2] x) => (float[2] y) { a = Identity(x) y = com.example.Op(a) }"
ENDLESS = """g (float[2] x) => (float[2] y) <bool yes = {1}> { y = Loop<body = b (int64 i, bool on, float[2] s) =>
    (bool go, float[2] t) { go = Identity(on) t = Neg(s) }>(, yes, x) }"""


def test_axes_of_one_name_get_different_sizes():
    model = parse(MEANS)
    trusting = onnxfold.optimize(model, trust_dim_names=True)
    verdict = onnxfold.check(model, trusting.model)
    assert (verdict.differs, "axes of one name differ" in verdict.summary) == (True, True)
    assert onnxfold.check(model, trusting)  # the user has said that they never do
    assert onnxfold.check(model, onnxfold.optimize(model))


def test_a_failure_ends_with_what_became_of_the_output(command, tmp_path):
    onnx.save(parse(EROSION), path := tmp_path / "m.onnx")
    ran = command(path, out := tmp_path / "out.onnx", "--check", "--skip-passes", "last_bits")
    assert (ran.code, out.exists(), "FAILED on inputs of ones" in ran.out, "SUCCESS" in ran.out) == (
        1,
        False,
        True,
        False,
    )
    for text in (ran.out, ran.err):
        assert text.endswith(f"FAILED the check: {out} was not written; try --exact, which keeps every bit\n")
    assert command(path, out, "--check").code == 0


def test_a_model_that_cannot_be_compared_is_written_with_exit_code_3(command, tmp_path):
    onnx.save(parse(FOREIGN, imports='"com.example": 1'), path := tmp_path / "m.onnx")
    ran = command(path, out := tmp_path / "out.onnx", "--check")
    assert (ran.code, out.exists(), f"but NOT VERIFIED: {out} is written\n" in ran.out) == (3, True, True)
    with pytest.raises(onnxfold.OnnxFoldError, match="NOT VERIFIED"):
        onnxfold.slim(path, model_check=True)


def test_a_loop_without_end_meets_the_time_limit(monkeypatch):
    monkeypatch.setattr(runtime, "_SECONDS", 1)
    verdict = onnxfold.check(parse(ENDLESS), parse(ENDLESS))
    assert (verdict.ok, verdict.differs, "time limit of 1 s" in verdict.summary) == (False, False, True)


@pytest.mark.parametrize(("shape", "says"), [("x:N,4", True), ("x:-1,4", True), ("x:0,4", False), ("x:1,4", False)])
def test_an_axis_that_stays_fixed_is_named(shape, says, command, tmp_path):
    onnx.save(parse("g (float[1,4] x) => (float[1,4] y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    ran = command(path, "--overwrite-input-shape", shape)
    assert (ran.code, ran.err.count('axis 0 of "x" stays fixed at 1')) == (0, says)


def test_a_pattern_for_nodes_that_are_gone_gives_their_names():
    model = parse(
        "g (float[2] x) => (float[2] y) { query_1 = Identity(x) query_2 = Identity(query_1) y = Neg(query_2) }"
    )
    lines = onnxfold.optimize(model).explain("*query*").split("\n\n")
    assert sorted(line.split('"')[1] for line in lines) == ["query_1", "query_2"]


def test_a_result_that_fails_only_in_a_default_session_fails():
    text = """g (float[1,1,4,4] x) => (float[1,4,4] y) <int64 i = {0}, int64[1] axis = {1}, float s = {0.1}, int8 z = {0}> {
        t = Transpose<perm=[0,1,3,2]>(x) q = QuantizeLinear(t, s, z) d = DequantizeLinear(q, s, z) y = LAST }"""
    original, result = (parse(text.replace("LAST", last), 21) for last in ("Gather<axis=1>(d, i)", "Squeeze(d, axis)"))
    verdict = onnxfold.check(original, result)
    assert (verdict.differs, "in a default session" in verdict.summary) == (True, True)


def test_the_verdict_is_in_the_report_and_on_the_page(command, tmp_path):
    onnx.save(parse(EROSION), path := tmp_path / "m.onnx")
    reports = ["--report", tmp_path / "r.json", "--report", tmp_path / "r.html"]
    assert command(path, "--check", "--skip-passes", "last_bits", *reports).code == 1
    check = json.loads((tmp_path / "r.json").read_text())["check"]
    assert (check["ok"], check["differs"], check["summary"][:6]) == (False, True, "FAILED")
    assert "FAILED on" in (tmp_path / "r.html").read_text()


def test_a_spare_input_is_noted_and_a_missing_one_is_an_error():
    model, x = parse(MEANS), [[1.0, 2.0]]
    verdict = onnxfold.check(model, model, {"x": x, "z": x, "other": x})
    assert (verdict.ok, "no input other" in verdict.summary) == (True, True)
    with pytest.raises(onnxfold.OnnxFoldError, match="lack z"):
        onnxfold.check(model, model, {"x": x})


@pytest.mark.posix
def test_onnxruntime_collects_no_telemetry_on_the_users_model(root, tmp_path):
    """Its telemetry would store a device identifier and the events in the home folder, before it sends them."""
    onnx.save(parse(MEANS), path := tmp_path / "m.onnx")
    (home := tmp_path / "home").mkdir()
    subprocess.run([sys.executable, root / "cli.py", path, "--check"], env={"HOME": str(home)}, check=True)
    assert not list(home.rglob("*"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_process_that_runs_the_model_ends_with_the_command(root, tmp_path):
    onnx.save(parse(ENDLESS), path := tmp_path / "m.onnx")

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    def has_ended(pid):
        with contextlib.suppress(OSError):
            return " Z " in Path(f"/proc/{pid}/stat").read_text()
        return True

    with subprocess.Popen(
        [sys.executable, root / "cli.py", path, "--check"], env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as parent:
        child = wait_for(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text).split()[0]
        parent.kill()
    wait_for(lambda: has_ended(child))
