"""RNN, GRU and LSTM with their usual activations. `onnx.reference` ignores the direction up to onnx 1.22."""

from typing import NamedTuple

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import inexact, reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import finite, rounded
from folding.ops.operations import Operation

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_STEP = 180_000  # one step of the loop in Python, in element visits


class _Weights(NamedTuple):
    """The weights of one direction."""

    input: Array
    state: Array
    biases: Array  # those of the input, then those of the state
    peepholes: Array


@kernel("RNN", since=7)
@kernel("GRU", since=7)
@kernel("LSTM", since=7)
def recurrent(x: Array, w: Array, r: Array, *others: Array | None, operation: Operation) -> tuple[Array, ...]:
    biases, lengths, first_hidden, first_cell, peepholes = (*others, *[None] * 5)[:5]
    op_type, attributes = operation.op_type, operation.attributes
    inexact(op_type)
    require(attributes["direction"] in _BACKWARD, Reason.BAD_ATTRIBUTE, "an unknown direction")
    require(x.ndim == r.ndim == 3, Reason.RANK_MISMATCH, "X and R must have rank 3")
    require(x.size and r.size, Reason.UNDEFINED_RESULT, "an input is empty")
    backward, (steps, batch, width), size = _BACKWARD[attributes["direction"]], x.shape, r.shape[2]
    ways, rows, usual = len(backward), _GATES[op_type] * size, _ACTIVATIONS[op_type]
    unusual = {"clip", "activation_alpha", "activation_beta"} & attributes.keys()
    unusual |= {name for name in ("input_forget", "layout") if attributes.get(name)}
    if attributes.get("activations", usual * ways) not in (usual * ways, usual * 2):
        unusual.add("activations")
    require(not unusual, Reason.NO_KERNEL, "onnxfold cannot evaluate {} with {}", op_type, ", ".join(sorted(unusual)))
    require(attributes.get("hidden_size") == size, Reason.RUNTIMES_DISAGREE, "hidden_size is not that of the weights")
    whole = lengths is None or (lengths.shape == (batch,) and (lengths == steps).all())
    require(whole, Reason.RUNTIMES_DISAGREE, "runtimes differ on sequences of different lengths")
    reserve((steps + 4, ways, batch, size), np.float64)
    spend(steps * (batch * (w.size + r.size) // 4 + ways * _STEP))

    def each_way(name: str, array: Array | None, *shape: int) -> Array:
        if array is None:
            return np.zeros((ways, *shape))
        require(array.shape == (ways, *shape), Reason.SHAPE_MISMATCH, "{} is not {}", name, [ways, *shape])
        return finite(array)

    matrices = each_way("W", w, rows, width), each_way("R", r, rows, size)
    weights = map(_Weights, *matrices, each_way("B", biases, 2 * rows), each_way("P", peepholes, 3 * size))
    hidden = each_way("initial_h", first_hidden, batch, size).copy()
    cell = each_way("initial_c", first_cell, batch, size).copy()
    inputs, y = finite(x), np.empty((steps, ways, batch, size))
    for way, own in enumerate(weights):
        for step in reversed(range(steps)) if backward[way] else range(steps):
            hidden[way], cell[way] = _step(operation, inputs[step], hidden[way], cell[way], own)
            y[step, way] = hidden[way]
    return tuple(rounded(finite(result), x.dtype) for result in (y, hidden, cell)[: len(operation.outputs)])


def _step(operation: Operation, x: Array, hidden: Array, cell: Array, weights: _Weights) -> tuple[Array, Array]:
    input_bias, state_bias = np.split(weights.biases, 2)
    fed, recurring = x @ weights.input.T + input_bias, hidden @ weights.state.T + state_bias
    if operation.op_type == "RNN":
        return np.tanh(fed + recurring), cell
    if operation.op_type == "GRU":
        third = slice(2 * hidden.shape[1], None)
        update, reset, _ = np.split(_sigmoid(fed + recurring), 3, 1)
        if operation.attributes["linear_before_reset"]:
            carried = reset * recurring[:, third]
        else:
            carried = (reset * hidden) @ weights.state[third].T + state_bias[third]
        return (1 - update) * np.tanh(fed[:, third] + carried) + update * hidden, cell
    enter, leave, forget, new = np.split(fed + recurring, 4, 1)
    peep_enter, peep_leave, peep_forget = np.split(weights.peepholes, 3)
    cell = _sigmoid(forget + peep_forget * cell) * cell + _sigmoid(enter + peep_enter * cell) * np.tanh(new)
    return _sigmoid(leave + peep_leave * cell) * np.tanh(cell), cell


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))
