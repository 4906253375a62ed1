"""Keep `onnxfold *.onnx` from overwriting a model.

In a folder of two models, the shell turns that command into `onnxfold decoder.onnx encoder.onnx`, and the second looks
like OUT. So where a pattern could have given the two paths, OUT is replaced only if it is an earlier result of IN.
"""

import glob
import re
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path

from onnx import GraphProto

from folding.dtypes import FLOATS
from folding.errors import OnnxFoldError
from folding.graph.interface import value_names
from folding.storage.model import StoredModel
from folding.storage.reading import read_model
from folding.storage.tensors import Tensor
from onnxfold.optimization import Optimization

_SAMPLED = 4  # elements along each axis of a weight, which tell two models apart


def refuse_second_input(source: Path, target: Path, optimization: Optimization, is_suspect: bool) -> None:
    """Raise an error if the target is a model of its own that a shell pattern may have put in the place of OUT.

    With `is_suspect`, there is another reason to doubt that the target was meant, and no pattern need fit.
    """
    if (
        not target.is_file()
        or optimization.original.is_at(target)
        or not (is_suspect or fit_one_pattern(source, target))
    ):
        return
    is_other_model = False
    with suppress(OnnxFoldError), closing(read_model(target)) as found:
        is_other_model = not _is_result_of(found, optimization.original, optimization.model)
    if is_other_model:
        raise OnnxFoldError(
            f"{target} is another model, and not an earlier result of {source}, so it was not overwritten; "
            "give one model at a time and no pattern such as *.onnx, or delete that file to write over it"
        )


def fit_one_pattern(first: Path, second: Path) -> bool:
    """Tell whether a pattern with one `*` matches these two paths and no other."""
    differing = [i for i, (a, b) in enumerate(zip(first.parts, second.parts)) if a != b]
    if len(first.parts) != len(second.parts) or len(differing) != 1:
        return False
    names = [path.parts[differing[0]] for path in (first, second)]
    start = _common_start(*names)
    end = _common_start(*(name[len(start) :][::-1] for name in names))[::-1]
    parts = list(map(glob.escape, first.parts))
    parts[differing[0]] = f"{glob.escape(start)}*{glob.escape(end)}"
    return len(glob.glob(str(Path(*parts)))) == 2


def _common_start(a: str, b: str) -> str:
    return "".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b)))


def _is_result_of(found: StoredModel, original: StoredModel, result: StoredModel) -> bool:
    """Tell whether a model looks like a result of the original. `result` is what this run has made of that."""
    graph, source = found.proto.graph, original.proto.graph
    if _outline(graph) == _outline(result.proto.graph) != _outline(source):
        return True  # Its weights may differ, since the original may have been trained further.
    # It was made with other options, then. It still has the original's names, and the original's weights under them.
    names, weights = value_names(source), _constants(original)
    if (found.proto.producer_name, graph.name) != (original.proto.producer_name, source.name):
        return False
    if not names.issuperset(info.name for info in (*graph.input, *graph.output)):
        return False
    stems = set(map(_stem, names)) | {"bias", "constant"}
    for name, tensor in _constants(found).items():
        if name in weights and _sample(tensor) != _sample(weights[name]):
            return False
        if tensor.dtype in FLOATS and len(tensor.shape) > 1 and _stem(name) not in stems:
            return False
    return True


def _outline(graph: GraphProto) -> list[object]:
    nodes = [(node.op_type, *node.input, *node.output) for node in graph.node]
    return [*nodes, *((tensor.name, tensor.data_type, *tensor.dims) for tensor in graph.initializer)]


def _constants(model: StoredModel) -> dict[str, Tensor]:
    graph = model.proto.graph
    protos = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            protos[node.output[0]] = node.attribute[0].t
    return {name: model.tensor(proto, name) for name, proto in protos.items()}


def _stem(name: str) -> str:
    """Give a name without the endings that onnxfold adds when it stores a changed weight."""
    return re.sub(r"(_scaled|_\d+)+$", "", str(name))


def _sample(tensor: Tensor) -> tuple[int, tuple[int, ...], str]:
    corner = tensor.part((slice(_SAMPLED),) * len(tensor.shape)) if tensor.shape else tensor.array()
    return tensor.dtype, tensor.shape, str(corner.tolist())
