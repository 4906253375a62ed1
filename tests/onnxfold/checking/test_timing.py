"""`--time` runs both models and reports what it measured. No test depends on how long they take."""

import json
import pickle
import re

import numpy as np
import onnx
import pytest

import onnxfold
from onnxfold.checking import timing
from oracle import parse

MODEL = "g (float[batch,4] x, float[batch,4] z) => (float[batch,4] y) { a = Identity(x) b = Add(a, z) y = Tanh(b) }"


@pytest.fixture(autouse=True)
def few_turns(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS", 0)
    monkeypatch.setattr(timing, "_TURN_SECONDS", 0.001)


def test_the_command_prints_and_reports_the_times_on_the_largest_given_inputs(command, tmp_path):
    onnx.save(parse(MODEL), path := tmp_path / "m.onnx")
    sets = {f"{i}/{name}": np.ones((rows, 4), "f4") for i, rows in enumerate((2, 9, 3)) for name in "xz"}
    np.savez(feeds := tmp_path / "feeds.npz", **sets)
    code, out, _ = command(path, path, "--time", "--check-inputs", feeds, "--report", tmp_path / "r.json")
    latency = json.loads((tmp_path / "r.json").read_text())["latency"]
    assert (code, latency["shapes"]) == (0, {"x": [9, 4], "z": [9, 4]})
    assert min(latency["before_ms"], latency["after_ms"], latency["ratio"]) > 0
    assert re.search(rf"time +{latency['before_ms']:.4g} ms before, .* \+/- .*\nsizes .* batch=9 ", out)


@pytest.mark.parametrize("options", [{}, {"input_value": {"z": 1.0}, "dim": {"batch": 2}}, {"inputs": ["b"]}])
def test_the_library_times_also_a_model_with_other_inputs(options):
    result = onnxfold.optimize(parse(MODEL), time=True, **options)
    assert result.report.latency.after_ms > 0
    assert pickle.loads(pickle.dumps(result)).report.latency == result.report.latency


def test_nothing_is_timed_unless_it_is_asked_for():
    assert onnxfold.optimize(parse(MODEL)).report.to_dict()["latency"] is None


def test_the_ratio_is_taken_within_each_turn(monkeypatch):
    monkeypatch.setattr(timing, "_turns", lambda *_: [(0.001, 0.0005), (0.004, 0.002), (0.002, 0.0012)] * 3)
    latency = onnxfold.optimize(parse(MODEL), time=True).report.latency
    assert (latency.before_ms, latency.after_ms, latency.ratio, latency.noise) == pytest.approx((2, 1, 0.5, 0.05))


def test_a_model_that_does_not_run_is_still_written(command, tmp_path):
    onnx.save(parse("g (float[2] x) => (float[2] y) { a = Identity(x) y = com.example.Op(a) }"), tmp_path / "m.onnx")
    code, out, _ = command(tmp_path / "m.onnx", tmp_path / "out.onnx", "--time")
    assert (code, (tmp_path / "out.onnx").exists()) == (0, True)
    assert "not measured: the original does not run in onnxruntime" in out


def test_a_full_temporary_folder_does_not_stop_the_save(command, monkeypatch, tmp_path):
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    code, out, _ = command(tmp_path / "m.onnx", tmp_path / "out.onnx", "--time")
    assert (code, (tmp_path / "out.onnx").exists(), "not measured" in out) == (0, True, True)
