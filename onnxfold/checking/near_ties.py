"""Tell a near-tie from an error, where TopK, ArgMax, ArgMin or NonMaxSuppression has chosen other elements.

A detector ranks thousands of scores, and some two of them always differ by less than a rounding error. If the result
swaps those two, all that follows differs, although nothing is wrong. So the original is run again with the result's
choices in the place of its own. The choices must be as good as its own, and the outputs are then compared as usual.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, helper

from folding.dtypes import CODES, Array
from folding.graph.interface import names_in, retain, unused_name
from folding.ops.traits import RESHAPES
from folding.storage.model import StoredModel
from onnxfold.checking.interface import defined
from onnxfold.checking.models import Models, Trial
from onnxfold.checking.values import Sample, Tolerance, compared

_CHOOSING = ("TopK", "ArgMax", "ArgMin", "NonMaxSuppression")

Values = dict[str, Any]


class _Choice(NamedTuple):
    """A node of the original that chooses, and the names under which the result has its values."""

    node: NodeProto
    outputs: list[str]
    inputs: list[str]  # blank for one that the result does not have


def follow_choices(models: Models, trials: Sequence[Trial], names: Sequence[str], tolerance: Tolerance) -> None:
    """In each trial where only near-ties have moved, let `want` be what the original gives for the result's choices.

    `names` are the values that are compared.
    """
    original, feeding = models.feeding.original, models.feeding
    found = (_choice(node, original.proto.graph, models.result.proto.graph) for node in original.proto.graph.node)
    choices = [choice for choice in found if choice]
    if not (choices and trials):
        return
    exposed = [name for choice in choices for name in (*choice.outputs, *choice.inputs) if name]
    with models.session(models.result, [*names, *exposed]) as loaded:
        answers = [loaded.run(feeding.for_result(trial.feeds, trial.want)) for trial in trials]
    runs = [(trial, got) for trial, got in zip(trials, answers) if not isinstance(got, str)]
    with models.session(original, [name for choice in choices for name in choice.node.output]) as loaded:
        like = loaded.run(feeding.for_original(trials[0].feeds))
    if isinstance(like, str):
        return
    steered, renamed = _steered(original, choices, like)
    read = [name for choice in choices for name in choice.node.input if name]
    with models.session(steered, [*names, *feeding.cut, *read, *renamed.values()]) as loaded:
        for trial, got in runs:
            taken = _taken(choices, got, like)
            want = loaded.run(feeding.for_original(trial.feeds) | taken)
            if isinstance(want, str) or not all(_agree(got[n], trial.got[n], trial, tolerance) for n in names):
                continue  # showing the inner values may have changed the result's choices
            own = {name: want[other] for name, other in renamed.items()}
            if all(_is_as_good(choice, want, got, own, taken, trial, tolerance) for choice in choices):
                indices = (choice.node.output[-1] for choice in choices)
                trial.want, trial.moved = want, sum(_count_moved(own[name], taken[name]) for name in indices)


def _choice(node: NodeProto, original: GraphProto, result: GraphProto) -> _Choice | None:
    if node.op_type not in _CHOOSING or node.domain not in ("", "ai.onnx") or not all(node.output):
        return None
    known = defined(result)
    outputs = [_name_in_result(name, original, known) for name in node.output]
    if not all(outputs):
        return None
    if node.op_type != "NonMaxSuppression":
        return _Choice(node, outputs, [node.input[0] if node.input[0] in known else ""])
    twin = next((other for other in result.node if outputs[0] in other.output), None)
    if twin and (twin.op_type, twin.attribute, len(twin.input)) == (node.op_type, node.attribute, len(node.input)):
        return _Choice(node, outputs, list(twin.input))
    return None


def _name_in_result(name: str, original: GraphProto, known: set[str]) -> str:
    """Give the name of a value in the result, which may have it only in another shape. Give a blank if it has none."""
    while name and name not in known:
        views = (node for node in original.node if node.op_type in RESHAPES and node.input[:1] == [name])
        name = next((node.output[0] for node in views), "")
    return name


def _steered(original: StoredModel, choices: Sequence[_Choice], like: Values) -> tuple[StoredModel, dict[str, str]]:
    """Make a copy of the original that takes the choices as inputs. Give it, and the names of its own choices."""
    steered = original.copied()
    steered.path, graph = None, steered.proto.graph
    taken = names_in(graph)
    renamed = {name: unused_name(name, taken) for choice in choices for name in choice.node.output}
    for node in graph.node:
        node.output[:] = [renamed.get(name, name) for name in node.output]
    retain(graph.value_info, lambda info: info.name not in renamed)
    for name in renamed:
        info = helper.make_tensor_value_info(name, CODES[like[name].dtype], [None] * like[name].ndim)
        graph.input.append(info)
        for output in (output for output in graph.output if output.name == name):
            output.CopyFrom(info)
    return steered, renamed


def _taken(choices: Sequence[_Choice], got: Values, like: Values) -> Values:
    """Give the result's choices under the original's names, with the axes of size 1 that they have there."""
    taken = {}
    for choice in choices:
        for name, other in zip(choice.node.output, choice.outputs):
            sizes = iter(size for size in got[other].shape if size != 1)
            shape = [1 if size == 1 else next(sizes, 1) for size in like[name].shape]
            fits = name != other and np.prod(shape) == got[other].size
            taken[name] = got[other].reshape(shape) if fits else got[other]
    return taken


def _agree(want: Any, got: Any, trial: Trial, tolerance: Tolerance) -> bool:
    return compared("", [Sample(want, got, trial.kind)], tolerance).ok


def _is_as_good(
    choice: _Choice, want: Values, got: Values, own: Values, taken: Values, trial: Trial, tolerance: Tolerance
) -> bool:
    """Tell whether the result chose among the same numbers as the original, and chose equally large ones."""
    node = choice.node
    if not all(_agree(want[a], got[b], trial, tolerance) for a, b in zip(node.input, choice.inputs) if a and b):
        return False
    if node.op_type == "NonMaxSuppression":  # the same op on nearly the same boxes and scores
        return True
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    data, axis = want[node.input[0]], attributes.get("axis", -1 if node.op_type == "TopK" else 0)
    mine, theirs = own[node.output[-1]], taken[node.output[-1]]
    if mine.shape != theirs.shape or not ((theirs >= 0) & (theirs < data.shape[axis])).all():
        return False
    if mine.ndim < data.ndim:
        mine, theirs = np.expand_dims(mine, axis), np.expand_dims(theirs, axis)
    if (np.diff(np.sort(theirs, axis), axis=axis) == 0).any():  # it chose one element twice
        return False
    best, chosen = (np.take_along_axis(data, indices, axis) for indices in (mine, theirs))
    if node.op_type == "TopK" and not _agree(chosen, taken[node.output[0]], trial, tolerance):
        return False
    if not attributes.get("sorted", 1):
        best, chosen = np.sort(best, axis), np.sort(chosen, axis)
    return _agree(best, chosen, trial, tolerance)


def _count_moved(own: Array, taken: Array) -> int:
    if own.shape == taken.shape:
        return int((own != taken).sum())
    return len(set(map(tuple, own.tolist())) ^ set(map(tuple, taken.tolist())))  # the rows of a NonMaxSuppression
