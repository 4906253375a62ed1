"""Saving beside other programs: links, permissions, inputs that change, and what each format can hold."""

import gc
import os
import stat
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.external_data_helper import convert_model_to_external_data

import onnxfold
from onnxfold import OnnxFoldError
from oracle import assert_same, op_types, parse, run

pytestmark = pytest.mark.posix

CONSTANTS = "int64[1] i0 = {0}, int64[1] cut = {200}, int64[1] flat = {-1}"
SCAN = "b (float[128] s, float[128] r) => (float[128] t) { t = Identity(r) }"


def weighted(body="y = Transpose(w)", seed=0):
    model = parse(f"g () => (y) <{CONSTANTS}> {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(np.random.default_rng(seed).random((256, 128), "f"), "w"))
    return model


@pytest.fixture
def path(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("body", ["y = Transpose(w)", "y = Slice(w, i0, cut)", "y = Reshape(w, flat)", "y = Max(w)"])
@pytest.mark.parametrize("shorter", [False, True])
def test_a_view_of_an_input_that_has_changed_is_never_read(body, shorter, path):
    onnx.save(weighted(body), path)
    os.utime(path, (0, 0))
    result = onnxfold.optimize(path)
    with path.open("wb") as file:
        file.write(b"" if shorter else weighted(body, seed=1).SerializeToString())
    for use in (lambda: result.save(path.with_name("out.onnx")), lambda: result.model):
        with pytest.raises(OnnxFoldError, match="was changed"):
            use()


def test_a_row_that_a_scan_hands_on_is_its_own(path):
    model = weighted(f"z = ReduceMax<keepdims=0>(w, i0) y = Scan<num_scan_inputs=1, body={SCAN}>(z, w)")
    onnx.save(model, path)
    result = onnxfold.optimize(path)
    path.write_bytes(b"")
    assert_same(run(result.model), run(model))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("exists", [False, True])
def test_a_link_is_written_through(external, exists, path):
    target, link = path.parent / "elsewhere/real.onnx", path.with_name("link.onnx")
    target.parent.mkdir()
    link.symlink_to(target)
    if exists:
        target.write_bytes(b"older")
    onnxfold.optimize(path).save(link, external_data=external)
    assert (link.is_symlink(), os.listdir(target.parent)) == (True, ["real.onnx"])
    assert_same(run(onnx.load(link)), run(path))


def test_a_pipe_and_a_loop_of_links_are_not_replaced(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    (link := path.with_name("link")).symlink_to(pipe)
    (loop := path.with_name("loop")).symlink_to(loop)
    for target in (pipe, link, loop):
        with pytest.raises(OnnxFoldError, match="cannot write"):
            onnxfold.optimize(path).save(target)
    assert (pipe.is_fifo(), link.is_symlink(), loop.is_symlink()) == (True, True, True)


@pytest.mark.parametrize(("private", "external"), [("m.onnx", False), ("m.onnx", True), ("m.onnx.data", True)])
def test_new_data_is_as_private_as_what_it_replaces(private, external, path):
    onnx.save(weighted(), path, save_as_external_data=external, location="m.onnx.data")
    path.with_name(private).chmod(0o600)
    onnxfold.optimize(path).save(path, external_data=True)
    new = path.with_name("m.onnx.1.data" if external else "m.onnx.data")
    assert {stat.S_IMODE(file.stat().st_mode) for file in (new, path.with_name(private))} == {0o600}


def test_two_saves_to_one_name_leave_one_whole_model(monkeypatch, tmp_path):
    models = [weighted(), weighted("y = Slice(w, i0, cut)", seed=1)]
    first, second = map(onnxfold.optimize, models)
    first.save(tmp_path / "m.onnx", external_data=True)
    other = threading.Thread(target=lambda: second.save(tmp_path / "m.onnx", external_data=True))
    replace, waiting = os.replace, threading.Event()

    def interleaved(source, target):
        replace(source, target)
        if other.ident is None:  # the first save has made the first of its moves
            other.start()
            while other.is_alive() and not waiting.wait(0.01):
                pass

    monkeypatch.setattr(os, "replace", interleaved)
    monkeypatch.setattr(time, "sleep", lambda _: waiting.set())
    first.save(tmp_path / "m.onnx", external_data=True)
    other.join()
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
    assert_same(run(tmp_path / "m.onnx"), run(models[1]))


def test_bytes_that_are_only_marked_as_external_are_saved(path):
    model = weighted("y = Neg(w)")
    model.graph.output.add(name="w")
    want = run(model)
    convert_model_to_external_data(model, location="never_written")
    onnxfold.optimize(model).save(path)
    assert_same(run(path), want)


@pytest.mark.parametrize("call", ["Split(x, sizes)", "f.Cut(x, sizes)", "Split(x, same)"])
def test_what_the_checker_and_shape_inference_read_stays_inside(call, path):
    parts = ", ".join(f"p{i}" for i in range(600))
    cut = f'<domain: "f", opset_import: ["": 18]> Cut (a, b) => ({parts}) {{ {parts} = Split(a, b) }}'
    model = parse(f"g (float[n] x) => (float[m] p0) {{ {parts} = {call} }} {cut}", imports='"f": 1')
    sizes, graph = numpy_helper.from_array(np.arange(600) % 2, "sizes"), model.graph
    graph.initializer.append(sizes)
    graph.node.insert(0, helper.make_node("Constant", [], ["same"], value=numpy_helper.from_array(np.arange(600) % 2)))
    values, indices = numpy_helper.from_array(np.ones(2000, "f"), "sparse"), numpy_helper.from_array(np.arange(2000))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4000]))
    onnx.save(model, path)
    onnxfold.optimize(path, only_ops=()).save(out := path.with_name("out.onnx"), external_data=True)
    onnx.checker.check_model(out, full_check=True)
    assert_same(run(out, feeds := {"x": np.ones(300, "f")}), run(path, feeds))


@pytest.mark.parametrize("lost", ["sparse_initializer", "metadata_props"])
def test_onnxtxt_refuses_what_it_cannot_hold(lost, tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    if lost == "metadata_props":
        model.graph.node[0].metadata_props.add(key="source", value="line 7")
    else:
        values, indices = numpy_helper.from_array(np.ones(1, "f"), "s"), numpy_helper.from_array(np.arange(1))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    with pytest.raises(OnnxFoldError, match=f"cannot hold the model's graph.*{lost}"):
        onnxfold.optimize(model).save(tmp_path / "m.onnxtxt")
    onnxfold.optimize(model).save(tmp_path / "m.textproto")
    assert (os.listdir(tmp_path), onnx.load(tmp_path / "m.textproto")) == (["m.textproto"], model)


@pytest.mark.parametrize("note", ["", "<float[7,n] q>"])
def test_an_output_gets_its_known_type_or_a_warning(note, command, path):
    onnx.save(parse(f"g (float[3] x) => (float[3] y) {note} {{ q = c.Op(x) y = Neg(q) }}", imports='"c": 1'), path)
    ran = command(path, path, "--outputs", "q")
    assert (ran.code, 'rank of the output "q" is unknown' in ran.out) == (0, not note)
    if note:
        onnx.checker.check_model(path)
    else:
        assert "is unknown" in command(path, "-q", "--outputs", "q").err


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it looks at what the process has open")
@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_the_input_is_neither_open_nor_mapped_when_it_is_replaced(flags, command, monkeypatch, path):
    def replace_as_on_windows(source, target, replace=os.replace):
        opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        if str(target) in opened or str(target) in Path("/proc/self/maps").read_text():
            raise PermissionError(13, "The process cannot access the file")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_as_on_windows)
    gc.disable()  # as the command has it
    try:
        assert command(path, path, "--explain", "--report", path.with_name("r.html"), *flags).code == 0
    finally:
        gc.enable()
    assert op_types(onnx.load(path)) == []
    assert_same(run(path), run(weighted()))


def test_names_that_differ_only_in_case_may_be_one_file(monkeypatch, path):
    onnx.save(weighted(), path, save_as_external_data=True, location="out.onnx.data")
    result, samefile = onnxfold.optimize(path), Path.samefile
    monkeypatch.setattr(Path, "samefile", lambda a, b: samefile(*(p.with_name(p.name.lower()) for p in (a, b))))
    with pytest.raises(OnnxFoldError, match="holds the weights"):
        result.save(path.with_name("OUT.onnx.data"))
    with pytest.raises(OnnxFoldError, match="would overwrite"):
        result.save_report(path.with_name("M.onnx"))
    result.save(path.with_name("OUT.onnx"))
    assert path.with_name("OUT.onnx.1.data").exists()


def test_a_data_file_needs_a_name_that_a_model_can_hold(path):
    with pytest.raises(OnnxFoldError, match="UTF-8"):
        onnxfold.optimize(path).save(path.with_name("\udcff.onnx"), external_data=True)
