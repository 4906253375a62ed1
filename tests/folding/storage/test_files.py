"""External data, streaming, and saving that is whole or not at all."""

import errno
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxfold
from folding.storage import files, tensors, writing
from onnxfold import OnnxFoldError
from oracle import assert_same, op_types, parse, run

pytestmark = pytest.mark.posix

FEEDS = {"x": np.ones((1, 512), np.float32)}


def layers(rows=512):
    """A weight that is sliced, transposed and rescaled, and one that is only read."""
    body = "a = Slice(w, i0, half) b = Slice(w, half, end) t = Transpose(b) s = Mul(t, two) m = MatMul(x, s) n = Abs(m) p = MatMul(n, a) q = Abs(p) y = MatMul(q, v)"
    constants = f"int64[1] i0 = {{0}}, int64[1] half = {{{rows}}}, int64[1] end = {{{2 * rows}}}, float two = {{2}}"
    model = parse(f"g (float[1,512] x) => (float[1,512] y) <{constants}> {{ {body} }}")
    rng = np.random.default_rng(0)
    for name, shape in (("w", (2 * rows, 512)), ("v", (512, 512))):
        model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, np.float32), name))
    return model


def save_external(model, path, **how):
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), path, save_as_external_data=True, **how)
    return path


def references(path):
    stored = onnx.load(path, load_external_data=False).graph.initializer
    return [{entry.key: entry.value for entry in tensor.external_data} for tensor in stored if tensor.external_data]


def assert_works(path):
    assert op_types(onnx.load(path)) == ["MatMul", "Abs", "MatMul", "Abs", "MatMul"]
    assert_same(run(path, FEEDS), run(layers(), FEEDS), 1e-5)


@pytest.mark.parametrize("how", [{"location": "weights.bin"}, {"all_tensors_to_one_file": False, "size_threshold": 0}])
def test_external_data_is_written_beside_the_output_and_aligned(how, tmp_path):
    (tmp_path / "out").mkdir()
    onnxfold.optimize(save_external(layers(), tmp_path / "in.onnx", **how)).save(tmp_path / "out/small.onnx")
    assert sorted(os.listdir(tmp_path / "out")) == ["small.onnx", "small.onnx.data"]
    assert [int(each["offset"]) % 4096 for each in references(tmp_path / "out/small.onnx")] == [0, 0, 0]
    assert_works(tmp_path / "out/small.onnx")


@pytest.mark.parametrize("external", [False, True])
def test_saving_over_the_input_damages_nothing_that_is_still_needed(external, tmp_path):
    path = tmp_path / "m.onnx"
    save_external(layers(), path, location="m.onnx.data") if external else onnx.save(layers(), path)
    old = {name: (tmp_path / name).read_bytes() for name in os.listdir(tmp_path) if name != "m.onnx"}
    result = onnxfold.optimize(path)
    result.save(path)
    assert_works(path)
    assert {name: (tmp_path / name).read_bytes() for name in old} == old
    assert_same(run(result.model, FEEDS), run(path, FEEDS))


def test_the_inputs_data_file_is_no_place_for_the_output(tmp_path):
    result = onnxfold.optimize(save_external(layers(), tmp_path / "m.onnx", location="w.bin"))
    with pytest.raises(OnnxFoldError, match="holds the weights of the input"):
        result.save(tmp_path / "w.bin")


def test_an_input_that_changes_before_the_save_is_noticed(tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx")
    result = onnxfold.optimize(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"shorter")
    with pytest.raises(OnnxFoldError, match="was changed"):
        result.save(tmp_path / "out.onnx")


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/abc/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save_external(layers(), snapshot / "model.onnx", location="model.onnx_data")
    for name, blob in (("model.onnx", "1f2e"), ("model.onnx_data", "9a8b")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    result = onnxfold.optimize(snapshot / "model.onnx")
    result.save(tmp_path / "out.onnx")
    assert_works(tmp_path / "out.onnx")
    assert onnxfold.check(snapshot / "model.onnx", result)


def test_thousands_of_data_files_under_a_limit_of_open_files(process, tmp_path):
    model, count = parse("g (float x) => (float[128,128] y) {}"), 2000
    for i in range(count):
        model.graph.initializer.append(numpy_helper.from_array(np.full((128, 128), i, np.float32), f"w{i}"))
        model.graph.node.append(helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]))
    model.graph.node.append(helper.make_node("Sum", ["x", *(f"t{i}" for i in range(count))], ["y"]))
    save_external(model, tmp_path / "in.onnx", all_tensors_to_one_file=False)
    assert process(tmp_path / "in.onnx", tmp_path / "out.onnx", RLIMIT_NOFILE=1024).code == 0
    assert op_types(onnx.load(tmp_path / "out.onnx", load_external_data=False)) == ["Sum"]
    assert (run(tmp_path / "out.onnx", {"x": np.zeros((), "f")})[0] == sum(range(count))).all()


@pytest.mark.parametrize("code", [1, 3, 6, 7, 9, 10, 11, 12, 13, 14, 16])
@pytest.mark.parametrize("external", [False, True])
def test_values_in_typed_fields(code, external, tmp_path):
    values = (np.arange(6000).reshape(2, -1) % 5).astype(helper.tensor_dtype_to_np_dtype(code))
    model = parse("g () => (y, v) { y = Transpose(w) }")
    model.graph.initializer.extend(helper.make_tensor(name, code, values.shape, values.ravel()) for name in "wv")
    onnx.save(model, tmp_path / "in.onnx")
    onnxfold.optimize(tmp_path / "in.onnx", max_growth=10**6).save(tmp_path / "out.onnx", external_data=external)
    stored = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer
    }
    assert_same([stored["y"], stored["v"]], [values.T, values])
    assert len(references(tmp_path / "out.onnx")) == 2 * external


@pytest.mark.parametrize("suffix", [".onnxtxt", ".json", ".textproto", ".ONNX", ".pb", ""])
def test_every_form_and_any_name(suffix, root, tmp_path):
    want = onnxfold.optimize(root / "models/demo.onnxtxt")
    path = tmp_path / "мои модели" / f"模型 1{suffix}"
    path.parent.mkdir()
    want.save(str(path))
    again = onnxfold.optimize(str(path))
    assert again.status == "NOT_CHANGED"
    assert_same(*(run(each.model, {"x": np.ones((1, 4), "f")}) for each in (again, want)))


def test_a_text_model_as_windows_saves_it(root, tmp_path):
    clean = root / "models/demo.onnxtxt"
    (tmp_path / "m.onnxtxt").write_text(clean.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert onnxfold.optimize(tmp_path / "m.onnxtxt").model == onnxfold.optimize(clean).model


@pytest.mark.parametrize("copy_file_range", ["present", "absent", "refused"])
def test_large_results_stream_in_blocks(copy_file_range, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if copy_file_range != "present":
        monkeypatch.delattr(os, "copy_file_range", raising=False)
    if copy_file_range == "refused":
        monkeypatch.setattr(os, "copy_file_range", refuse, raising=False)
    model = layers(rows=8192)
    onnx.save(model, tmp_path / "in.onnx")
    onnxfold.optimize(layers())  # so that imports are not counted
    for module in (files, tensors):
        monkeypatch.setattr(module, "BLOCK_BYTES", 300_000)
    tracemalloc.start()
    onnxfold.optimize(tmp_path / "in.onnx").save(tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000  # each result has 16 MB
    w, v = (numpy_helper.to_array(tensor) for tensor in model.graph.initializer[-2:])
    stored = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer
    }
    assert all(np.array_equal(stored[name], want) for name, want in (("a", w[:8192]), ("s", w[8192:].T * 2), ("v", v)))


def test_a_model_over_two_gigabytes_is_neither_read_nor_held(tmp_path):
    model = parse(
        "g (float x) => (float[1] y) <int64[1] i0 = {0}, int64[1] i1 = {1}> { a = Slice(w, i0, i1) y = Add(x, a) }"
    )
    weight = model.graph.initializer.add(
        name="w", data_type=TensorProto.FLOAT, dims=[3 << 28], data_location="EXTERNAL"
    )
    weight.external_data.add(key="location", value="w.bin")
    onnx.save(model, tmp_path / "in.onnx")
    with (tmp_path / "w.bin").open("wb") as file:  # sparse, so it takes no room
        file.write(np.float32(7).tobytes())
        file.truncate(3 << 30)
    onnxfold.optimize(tmp_path / "in.onnx").save(tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", {"x": np.ones((), "f")})[0].tolist() == [8]


def test_a_result_too_large_for_one_message_moves_out_and_says_so(command, monkeypatch, tmp_path):
    monkeypatch.setattr(writing, "MESSAGE_BYTES", 100_000)
    onnx.save(layers(), tmp_path / "in.onnx")
    ran = command(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert "over 2 GB" in ran.err
    assert len(references(tmp_path / "out.onnx")) == 3
    assert_works(tmp_path / "out.onnx")


def test_a_write_that_runs_out_of_room_leaves_the_older_output(process, tmp_path):
    onnx.save(layers(), tmp_path / "in.onnx")
    (tmp_path / "out.onnx").write_bytes(b"older")
    ran = process(tmp_path / "in.onnx", tmp_path / "out.onnx", RLIMIT_FSIZE=1_500_000)
    assert (ran.code, ran.err.count("\n"), "cannot write" in ran.err) == (2, 1, True)
    assert (sorted(os.listdir(tmp_path)), (tmp_path / "out.onnx").read_bytes()) == (["in.onnx", "out.onnx"], b"older")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_leaves_no_partial_file(name, root, tmp_path):
    onnx.save(layers(), tmp_path / "in.onnx")
    program = (
        "import cli, signal, folding.storage.files as f; signal.signal(signal.SIGINT, signal.default_int_handler); "
    )
    program += f"f.ByteRange.write = lambda *_: signal.raise_signal(signal.{name}); cli.run()"
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "in.onnx", tmp_path / "out.onnx"], cwd=root, capture_output=True
    )
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (130, b"onnxfold: interrupted\n", ["in.onnx"])
