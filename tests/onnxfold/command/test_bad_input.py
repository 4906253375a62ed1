"""Each bad input gets one line that names the cause and exit code 2, and no file is touched."""

import onnx
import pytest
from onnx import TensorProto, helper

from oracle import parse

pytestmark = pytest.mark.posix

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def graph(body, constants=""):
    return parse(f"g (float[2] x) => (float[2] y) {constants} {{ {body} }}")


def with_tensor(**fields):
    model = graph("y = Add(x, w)")
    reference = fields.pop("reference", {})
    tensor = model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [2]} | fields)
    for key, value in reference.items():
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=value)
    return model.SerializeToString()


def nested(depth):
    model = graph("y = Neg(x)")
    inner = model.graph
    for _ in range(depth):
        inner = inner.node.add(op_type="Wrap").attribute.add(name="body", type="GRAPH").g
        inner.name = "inner"
    return model.SerializeToString()


GOOD = graph("y = Neg(x)").SerializeToString()
BAD = {
    "is empty": b"",
    "cut off": GOOD[:30],
    "imports no opset": GOOD[:-6],
    "git lfs pull": LFS,
    "zip archive": b"PK\x03\x04" + bytes(99),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(99),
    "safetensors": b'\x10\0\0\0\0\0\0\0{"w":{}}',
    "web page": b"<!DOCTYPE html><html></html>",
    "text, not binary": onnx.printer.to_text(graph("y = Neg(x)")).encode(),
    "holds no graph": helper.make_tensor("", TensorProto.FLOAT, [0], []).SerializeToString(),
    "cycle, through a, b": graph("a = Neg(b) b = Neg(a) y = Neg(b)").SerializeToString(),
    '"a" is defined twice': graph("a = Neg(x) a = Abs(x) y = Neg(a)").SerializeToString(),
    '"b" is read by "y", but is never defined': graph("y = Add(x, b)").SerializeToString(),
    '"y" is an output of the graph, but': graph("a = Neg(x)").SerializeToString(),
    "not valid UTF-8": graph("[name] y = Neg(x)").SerializeToString().replace(b"name", b"n\xffme"),
    '"w" has 5 bytes, but float[2] takes 8': with_tensor(raw_data=b"12345"),
    '"w" has 5000 bytes': with_tensor(raw_data=bytes(5000)),
    '"w" has 3 values': with_tensor(float_data=[1, 2, 3]),
    "impossible shape": with_tensor(dims=[-2]),
    "unknown element type": with_tensor(data_type=99),
    'no file "gone.bin"': with_tensor(reference={"location": "gone.bin"}),
    '"short.bin" is too short': with_tensor(reference={"location": "short.bin", "offset": "2"}),
    '"pointer.bin" is a Git LFS pointer': with_tensor(dims=[999], reference={"location": "pointer.bin"}),
    "not a count of bytes": with_tensor(reference={"location": "short.bin", "offset": "-1"}),
    '"../outside.bin", outside': with_tensor(reference={"location": "../outside.bin"}),
    '"link.bin", outside': with_tensor(reference={"location": "link.bin"}),
    "more than 30 deep": nested(31),
    "nested too deeply": nested(40),
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(ran, cause):
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert cause in ran.err


@pytest.mark.parametrize("cause", BAD)
def test_bad_models(cause, command, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for name, data in {
        "in.onnx": BAD[cause],
        "out.onnx": b"older",
        "short.bin": bytes(8),
        "pointer.bin": LFS,
        "../outside.bin": bytes(8),
    }.items():
        (folder / name).write_bytes(data)
    (folder / "link.bin").symlink_to("../outside.bin")
    before = contents(tmp_path)
    assert_refused(command(folder / "in.onnx", folder / "out.onnx"), cause)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("m.onnxtxt", b"<ir_version: 10> g (float x) => (float y) {\n y = = }", "line: 2"),
        ("m.onnxtxt", "<ir_version: 10>".encode("utf-16"), "not UTF-8"),
        ("m.onnxtxt", "<ir_version: 10>".encode("utf-16-le"), "not UTF-8"),
        ("m.json", b'{"hidden_size": 768}', "not a valid json model"),
        ("m.textproto", b"graph {", "not a valid textproto model"),
    ],
)
def test_bad_text_models(name, data, cause, command, tmp_path):
    (tmp_path / name).write_bytes(data)
    assert_refused(command(tmp_path / name), cause)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no model is given"),
        ("gone.onnx", "gone.onnx: No such file"),
        (". m.onnx", "must be a folder too"),
        ("m.onnx gone/out.onnx", 'folder "gone" does not exist'),
        ("m.onnx .", "it is a folder"),
        ("m.onnx out.onnx --report gone/r.json", 'folder "gone" does not exist'),
        ("m.onnx out.onnx --report m.onnx", "would overwrite m.onnx"),
        ("m.onnx out.onnx --exakt", 'did you mean "--exact"'),
        ("m.onnx out.onnx --max-growth lots", "not a size"),
        ("m.onnx out.onnx --max-growth 1,5MB", "without a comma"),
        ("m.onnx out.onnx --input-shape x:1.5", "not a shape"),
        ("m.onnx out.onnx --input-shape x:3", "has the fixed size 2"),
        ("m.onnx out.onnx --dim batch", "NAME=SIZE"),
        ("m.onnx out.onnx --precompute ,", "names no input"),
        ("m.onnx out.onnx --max-rank -1", "from 1 up"),
        ("m.onnx out.onnx --rank -1", "whole number"),
        ("m.onnx out.onnx --explain nobody", 'no node or value "nobody"'),
        ("m.onnx out.onnx --check-inputs m.onnx", "not an .npz file"),
    ],
)
def test_bad_usage(words, cause, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(GOOD)
    assert_refused(command(*words.split()), cause)
    assert contents(tmp_path) == {tmp_path / "m.onnx": GOOD}
