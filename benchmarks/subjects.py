"""The default models: published ones, exported ones, and generated ones that are large in bytes or in nodes.

`python subjects.py FOLDER` puts those that are missing there.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, external_data_helper, helper, numpy_helper

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
# See exports.py for these.
EXPORTED = (
    "classifier",
    "next_token",
    "boxes",
    "adapters",
    "encoder_512",
    "step_4096",
    "whisper_step",
    "detr",
    "pruned",
    "mamba2",
)


def _stack(width: int, blocks: int) -> ModelProto:
    """A model without nodes, from `h0` to the result of the last block."""
    first, last = (helper.make_tensor_value_info(f"h{i}", TensorProto.FLOAT, ["batch", width]) for i in (0, blocks))
    graph = helper.make_graph([], "stack", [first], [last])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def _add(graph: GraphProto, text: str, block: int) -> None:
    """Nodes in the text syntax, where `#` is the number of the block."""
    text = text.replace("#+", str(block + 1)).replace("#", str(block))
    graph.node.extend(onnx.parser.parse_graph(f"block () => () {{ {text} }}").node)


def _long(path: Path, nodes: int) -> None:
    """Small blocks, each with a constant Slice and ScatterElements, and shape glue."""
    block = """
        from# = Constant<value = int64[1] {1}>()  to# = Constant<value = int64[1] {5}>()
        place# = Constant<value = int64[1] {2}>()  first# = Constant<value = int64[1] {0}>()
        rest# = Constant<value = int64[1] {-1}>()  gain# = Constant<value = float[1] {0.5}>()
        part# = Slice(table#, from#, to#)  offset# = ScatterElements(part#, place#, gain#)
        moved# = Add(h#, offset#)  size# = Shape(moved#)  rows# = Gather(size#, first#)
        layout# = Concat<axis = 0>(rows#, rest#)  same# = Reshape(moved#, layout#)
        copy# = Identity(same#)  typed# = CastLike(copy#, gain#)  h#+ = Tanh(typed#)"""
    model, rng = _stack(4, nodes // 16), np.random.default_rng(0)
    graph = model.graph
    for index in range(nodes // 16):
        graph.initializer.append(numpy_helper.from_array(rng.standard_normal(6, np.float32), f"table{index}"))
        _add(graph, block, index)
    onnx.save(model, path)


def _copies(path: Path, nodes: int) -> None:
    """One long run of work on copies: each block stretches a vector over the batch, and adds it to the run."""
    block = """
        wide# = Expand(row#, size)  sum# = Add(c#, wide#)  mixed# = MatMul(sum#, weights)  c#+ = Tanh(mixed#)
        h#+ = Mul(h#, c#+)"""
    model, rng = _stack(16, nodes // 5), np.random.default_rng(0)
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("speaker", TensorProto.FLOAT, [1, 16]))
    graph.initializer.append(numpy_helper.from_array(rng.standard_normal((16, 16), np.float32) / 4, "weights"))
    _add(graph, "size = Shape(h0)  c0 = Expand(speaker, size)", 0)
    for index in range(nodes // 5):
        graph.initializer.append(numpy_helper.from_array(rng.standard_normal((1, 16), np.float32), f"row{index}"))
        _add(graph, block, index)
    onnx.save(model, path)


def _heavy(path: Path, blocks: int, external: bool) -> None:
    """67 MB a block: a fused weight that is split and half transposed, and two in a row that merge."""
    block = """
        gate#, lying# = Split<num_outputs = 2>(both#)  standing# = Transpose(lying#)
        a# = MatMul(h#, gate#)  b# = MatMul(h#, standing#)  c# = Mul(a#, b#)
        d# = MatMul(c#, wide#)  e# = MatMul(d#, narrow#)  h#+ = Tanh(e#)"""
    width = 2048
    model, rng = _stack(width, blocks), np.random.default_rng(0)
    data = path.with_name(f"{path.name}.data")
    data.unlink(missing_ok=True)
    for index in range(blocks):
        for name, rows in (("both", 2 * width), ("wide", width), ("narrow", width)):
            weight = rng.standard_normal((rows, width), np.float32) / np.float32(width**0.5)
            tensor = numpy_helper.from_array(weight, f"{name}{index}")
            if external:  # one at a time, so that the model is never in memory
                external_data_helper.set_external_data(tensor, data.name)
                external_data_helper.save_external_data(tensor, str(path.parent))
                tensor.ClearField("raw_data")
            model.graph.initializer.append(tensor)
        _add(model.graph, block, index)
    onnx.save(model, path)


def _residual(path: Path) -> None:
    """Nine blocks of h + h @ a @ b @ c @ d, which all merge into one matrix of 2,048 by 2,048."""
    block = "a# = MatMul(h#, p#)  b# = MatMul(a#, q#)  c# = MatMul(b#, r#)  d# = MatMul(c#, s#)  h#+ = Add(h#, d#)"
    model, rng = _stack(2048, 9), np.random.default_rng(0)
    for index in range(9):
        for name in "pqrs":
            weight = rng.standard_normal((2048, 2048), np.float32) / np.float32(2048**0.5)
            model.graph.initializer.append(numpy_helper.from_array(weight, f"{name}{index}"))
        _add(model.graph, block, index)
    onnx.save(model, path)


def _sparse(path: Path) -> None:
    """One weight of 1.5 GB, of which every second column is zero, and the layer that reads those channels."""
    rows, columns = 8192, 46_080
    model, rng = _stack(rows, 1), np.random.default_rng(0)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 64
    with (data := path.with_name(f"{path.name}.data")).open("wb") as file:
        for _ in range(rows):
            file.write((rng.standard_normal(columns, np.float32) * (np.arange(columns) % 2 / 64).astype("f")).data)
    wide = model.graph.initializer.add(name="wide", data_type=TensorProto.FLOAT, dims=[rows, columns])
    wide.data_location = TensorProto.EXTERNAL
    wide.external_data.add(key="location", value=data.name)
    model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal((columns, 64), np.float32), "narrow"))
    _add(model.graph, "a = MatMul(h0, wide)  b = Relu(a)  h1 = MatMul(b, narrow)", 0)
    onnx.save(model, path)


def _quantized_step(path: Path) -> None:
    """`step_4096` with int8 weights, as onnxruntime's dynamic quantizer makes it, after 1,024 tokens."""
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path.with_name("step_4096.onnx"))
    del model.graph.value_info[:]  # the quantizer's own shape inference rejects the exporter's annotations
    quantize_dynamic(model, path, op_types_to_quantize=["MatMul"])
    with np.load(path.with_name("step_4096.npz")) as long:
        arrays = {name: array[:, :, :1024] if array.ndim == 4 else array[:, :1025] for name, array in long.items()}
    np.savez(path.with_suffix(".npz"), **arrays)


def _same_as(name: str, path: Path) -> None:
    for suffix in (".onnx", ".npz"):
        shutil.copyfile(path.with_name(name + suffix), path.with_suffix(suffix))


GENERATED: dict[str, Callable[[Path], None]] = {
    "step_int8": _quantized_step,
    "encoder_opset13": lambda path: _same_as("encoder_512", path),
    "long_20k": lambda path: _long(path, 20_000),
    "copies_5k": lambda path: _copies(path, 5_000),
    "heavy_270mb": lambda path: _heavy(path, 4, external=False),
    "residual_600mb": _residual,
    "sparse_1500mb": _sparse,
    "heavy_3gb": lambda path: _heavy(path, 45, external=True),
}


def fetch(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    for name in (*PUBLISHED, *EXPORTED, *GENERATED):
        path = folder / f"{name}.onnx"
        if path.exists():
            continue
        if name in PUBLISHED:
            shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)
        elif name in EXPORTED:
            subprocess.run([sys.executable, "-P", Path(__file__).with_name("exports.py"), name, path], check=True)
        else:
            GENERATED[name](path)
    # Piper draws noise, unless the scales say not to; only then can its outputs be compared.
    tokens = np.arange(1, 41, dtype=np.int64)[None]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    np.savez(folder / "kokoro.npz", input_ids=tokens[:, 20:26], style=style, speed=np.ones(1, np.float32))
    np.savez(folder / "piper.npz", input=tokens, input_lengths=np.array([40]), scales=np.array([0, 1, 0], np.float32))


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))
