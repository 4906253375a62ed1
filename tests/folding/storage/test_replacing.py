"""A save harms no other model, and is never half done."""

import os
import shutil
from itertools import count

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxfold
from oracle import parse, run

pytestmark = pytest.mark.posix


def model_giving(number, size=2000):
    model = parse(f"g () => (float[{size}] y) {{ v = Identity(w) y = Neg(v) }}")
    model.graph.initializer.append(numpy_helper.from_array(np.full(size, -number, "f"), "w"))
    return model


def result_giving(number, size=2000):
    return onnxfold.optimize(model_giving(number, size), skip_ops=["Neg"])


def number_in(path):
    """Both onnx and onnxruntime must load the file."""
    (number,) = {*run(path)[0].tolist(), *run(onnx.load(path))[0].tolist()}
    return number


def listed(folder):
    return sorted(os.listdir(folder))


def test_runs_in_place_spare_a_copy_and_the_second_writes_nothing(command, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(model_giving(1), path, save_as_external_data=True, location="m.onnx.data")
    shutil.copy(path, tmp_path / "backup.onnx")
    assert command(path, path).code == 0
    files = {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in tmp_path.iterdir()}
    for flags in ([], ["--check"], ["--external-data"]):
        assert "wrote        nothing" in command(path, path, *flags).out
    assert files == {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in tmp_path.iterdir()}
    assert (number_in(path), number_in(tmp_path / "backup.onnx")) == (1, 1)


def test_an_unchanged_model_still_gets_the_data_file_that_is_asked_for(tmp_path):
    result_giving(1).save(path := tmp_path / "m.onnx")
    onnxfold.optimize(path, only_ops=()).save(path, external_data=True)
    assert (listed(tmp_path), number_in(path)) == (["m.onnx", "m.onnx.data"], 1)


@pytest.mark.parametrize(("keep", "name"), [(os.rename, "old.onnx"), (os.rename, "old.bak"), (shutil.copy, "old.onnx")])
def test_an_earlier_result_under_another_name_keeps_its_weights(keep, name, tmp_path):
    result_giving(1).save(out := tmp_path / "out.onnx", external_data=True)
    keep(out, tmp_path / name)
    for number in (2, 3):
        result_giving(number).save(out, external_data=True)
        assert (number_in(out), number_in(tmp_path / name)) == (number, 1)
    assert listed(tmp_path) == [name, "out.onnx", "out.onnx.1.data", "out.onnx.data"]


def test_a_file_that_takes_the_name_during_the_save_is_spared(monkeypatch, tmp_path):
    mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda *given: (mkdir(*given), (tmp_path / "m.onnx.data").write_text("mine")))
    with pytest.raises(onnxfold.OnnxFoldError, match="in the meantime"):
        result_giving(1).save(tmp_path / "m.onnx", external_data=True)
    assert (listed(tmp_path), (tmp_path / "m.onnx.data").read_text()) == (["m.onnx.data"], "mine")


def save_until(step, stop, result, path):
    """Save in a child process, which stops before its step-th rename, link or removal. Tell whether it got that far."""
    if child := os.fork():
        return os.wait4(child, 0)[1] != 0
    steps, code = count(), 1

    def stopping(function):
        return lambda *given, **named: stop() if next(steps) == step else function(*given, **named)

    for name in ("replace", "rename", "link", "symlink", "unlink", "remove", "rmdir"):
        setattr(os, name, stopping(getattr(os, name)))
    try:
        result.save(path, external_data=True)
        code = 0
    finally:
        os._exit(code)


def kill():
    os._exit(1)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("stop", [kill, interrupt])
def test_a_save_that_ends_at_any_step_leaves_a_whole_model_and_does_not_stop_the_next(stop, tmp_path):
    old, new, last = result_giving(1, 3000), result_giving(2), result_giving(3)
    found = []
    for step in count():
        (folder := tmp_path / str(step)).mkdir()
        old.save(out := folder / "m.onnx", external_data=True)
        if not save_until(step, stop, new, out):
            break
        found.append(number_in(out))
        assert run(out)[0].size == {1: 3000, 2: 2000}[found[-1]]
        if stop is interrupt:
            assert not list(folder.glob(".*.data"))
        last.save(out, external_data=True)
        assert (number_in(out), (folder / ".onnxfold.lock").exists()) == (3, False)
    assert len(found) >= 5
    assert set(found) == ({1, 2} if stop is kill else {2})
    assert (listed(folder), number_in(out)) == (["m.onnx", "m.onnx.data"], 2)
