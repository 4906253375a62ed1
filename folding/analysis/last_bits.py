"""Find the values in which a rounding error would matter, so that no rewrite may round them differently.

A rewrite such as merging two layers moves a float by about a millionth. That is harmless until a sensitive op reads it
(see `sensitivity.py`). From each such op this module walks up the graph, and marks what each value on the way *needs*.

- Before Floor or a quantizer, every value needs its exact bits.
- Before a threshold, the walk ends at a trained layer, since its results lie at the threshold only by accident. But
  `Conv(mask, ones) / 25 > 0.96` is computed exactly, and lies there on purpose.
- `heat == MaxPool(heat)` finds ties on purpose even after a trained layer, wherever the image is flat. So before it, a
  rewrite must treat every position alike, as merging a BatchNormalization into a Conv does.
- Before Sqrt, Log or a division, a value that is a sum or product of numbers from 0 up only needs to keep its sign.
  Further up, where terms may cancel as in `Log(1 - mask + 1e-8)`, no formula changes after the last trained layer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from math import prod

import numpy as np

from folding.analysis.ranges import fresh_range, range_of
from folding.analysis.sensitivity import Sensitivity, may_be_float, sensitive_inputs
from folding.dtypes import DOUBLE, FLOAT, FLOATS, Array
from folding.graph.ir import Graph, Module, Node, Value, callee_of
from folding.ops.traits import (
    ELEMENTWISE,
    FILLS,
    MOVING,
    PICKING,
    ROUNDED_ONCE,
    SATURATING,
    SELECTING,
    TRUNCATING,
    WEIGHTED,
)
from folding.storage.tensors import Tensor

_NEVER_ROUNDING = MOVING | FILLS | SELECTING
_ALIKE_EVERYWHERE = _NEVER_ROUNDING | ELEMENTWISE | WEIGHTED | {"BatchNormalization"}  # at each position of an image
_INTERPOLATING = ("Resize", "Upsample", "GridSample")
_EXPONENTIAL = ("Exp", "Sigmoid", "Softmax", "Softplus")  # a small error of the input is a small share of the result
# What these ops make of a trained layer's result still has any sign, and no particular value.
_KEEPING_SPREAD = MOVING | PICKING | {"Add", "Sub", "Sum", "Mul", "Div", "Cast"}
_KEEPING_SPREAD |= {f"{name}Normalization" for name in ("Batch", "Group", "Instance", "Layer", "RMS")}
_SAMPLED = 64  # weights that are looked at
_DISTINCT = 10  # magnitudes that trained weights have at least; a blur or a change of colours has fewer


class Need(Enum):
    """What a rewrite must keep of a value."""

    BITS = auto()  # every bit
    UNTRAINED_BITS = auto()  # every bit, and the same goes for its sources up to the last trained layer
    TIES = auto()  # that equal elements stay equal
    FORMULA = auto()  # the way in which it is computed, since terms may cancel
    SIGN = auto()  # that it is not negative
    FLOOR = auto()  # that it is not negative, where a positive number is added or taken as the least further down


def rounds_by_shape(node: Node) -> bool:
    """Tell whether the last bits of a node's result may depend on the shape, as a runtime sums or vectorises."""
    dtypes = {value.fact.dtype for value in (*node.inputs, *node.outputs) if value} & {0, *FLOATS}
    only_copies = node.kind in MOVING or node.kind in FILLS
    return bool(dtypes) and not only_copies and not (node.kind in ROUNDED_ONCE and dtypes <= {FLOAT, DOUBLE})


def may_round(node: Node) -> bool:
    """Tell whether the node computes floats, and does not only move them or choose among them."""
    return node.kind not in _NEVER_ROUNDING and any(v and may_be_float(v) for v in node.outputs)


def truncates_floats(node: Node) -> bool:
    """Tell whether the node computes integers by way of floats, so that a last bit shows as a whole number."""
    is_real = node.kind in TRUNCATING and node.operation.attributes.get("mode") != "nearest"
    return is_real and any(value and value.fact.dtype not in FLOATS for value in node.outputs)


def is_simple(numbers: Array) -> Array:
    """Tell for each number whether it is a small multiple of 1/256. Sums and products of a few such are exact."""
    scaled = numbers.astype(np.float64) * 256
    return np.asarray((scaled == np.round(scaled)) & (np.abs(scaled) <= 2**24))


def looks_trained(tensor: Tensor) -> bool:
    """Tell trained weights from a filter that was written by hand."""
    # A corner that spans two positions of the first axis, and enough of the later ones.
    lengths = [max(-(-_SAMPLED // max(prod(tensor.shape[i + 1 :]), 1)), 2) for i in range(len(tensor.shape))]
    sample = tensor.part(tuple(map(slice, lengths))).astype(np.float64).ravel()
    tensor.release()
    sample = sample[sample != 0][:_SAMPLED]
    distinct = len(set(np.abs(sample[~is_simple(sample)]).tolist()))
    has_both_signs = len(set(np.sign(sample).tolist())) > 1  # a blur or a bank of filters has only one
    return has_both_signs and distinct >= max(_DISTINCT, len(sample) / 2)


class LastBits:
    """A table that gives, for each value whose last bits matter, a sensitive op that reads them."""

    def __init__(self, module: Module, trained: Callable[[Tensor], bool]) -> None:
        self._module = module
        self._trained = trained  # `looks_trained`, with its answers kept for the whole run
        self._calls: dict[Graph, list[Node]] = defaultdict(list)
        self._marks: dict[Need, dict[Value, Node]] = {need: {} for need in Need}
        nodes = list(module.nodes())
        for node in nodes if module.functions else ():
            if body := module.functions.get(callee_of(node)):
                self._calls[body].append(node)
        for node in nodes:
            if (node.subgraphs and node.operation.known) or (self._calls and self.bodies_of(node)):
                continue  # the nodes in its bodies speak for it
            for value, sensitivity in sensitive_inputs(node):
                for need in _needs(value, sensitivity):
                    self._mark([value], need, node)

    def reader_of_bits(self, value: Value) -> Node | None:
        """Give an op that could tell if another kernel computed the value by the same formula, or None."""
        marks = self._marks
        if (
            reader := marks[Need.BITS].get(value)
            or marks[Need.UNTRAINED_BITS].get(value)
            or marks[Need.TIES].get(value)
        ):
            return reader
        return marks[Need.FORMULA].get(value) if value in marks[Need.FORMULA] and not self._is_blurred(value) else None

    def reader_of_formula(self, old: Value, new: Value, changed: Sequence[Node]) -> Node | None:
        """Give an op that could tell if `new` took the place of `old`, or None. These nodes would come and go."""
        for need, marks in self._marks.items():
            if reader := marks.get(old):
                if need is Need.TIES:
                    is_met = all(node.kind in _ALIKE_EVERYWHERE or not may_round(node) for node in changed)
                else:
                    is_met = need in (Need.SIGN, Need.FLOOR) and fresh_range(new).low >= range_of(old).low / 2
                if not is_met:
                    return reader
        return None

    def follow(self, nodes: Iterable[Node], replacements: Mapping[Value, Value]) -> None:
        """Take in the new nodes of a rewrite, once they are part of the graph."""
        if "_after_training" in vars(self):
            self._note_training(nodes, self._after_training)
        for old, new in replacements.items():
            for need, marks in self._marks.items():
                if reader := marks.pop(old, None):
                    self._mark([old, new], need, reader)

    def bodies_of(self, node: Node) -> list[Graph]:
        """List the subgraphs of a node, or the function that it calls."""
        function = self._module.functions.get(callee_of(node)) if self._calls else None
        return [function] if function else list(node.subgraphs.values())

    @cached_property
    def _after_training(self) -> dict[Value, bool]:
        """Find the results of trained layers and what follows them, and tell which are still as widely spread."""
        found: dict[Value, bool] = {}
        self._note_training(self._module.nodes(), found)
        return found

    def _note_training(self, nodes: Iterable[Node], found: dict[Value, bool]) -> None:
        for node in nodes:
            if node.kind in WEIGHTED and any(map(self._is_trained, node.inputs[:2])):
                is_spread = True
            elif found.keys().isdisjoint(node.inputs) or node.kind in SATURATING:  # that makes exact numbers again
                continue
            else:
                is_spread = node.kind in _KEEPING_SPREAD and any(found.get(value) for value in node.inputs if value)
            found.update((value, is_spread) for value in node.outputs if value and may_be_float(value))

    def _is_blurred(self, value: Value) -> bool:
        """Tell whether a value comes from a trained layer, so that it hits a threshold only by accident."""
        return value in self._after_training

    def _is_trained(self, value: Value | None) -> bool:
        tensor = value.fact.tensor if value else None
        if tensor is None or tensor.dtype not in FLOATS:
            return bool(value and value.producer and value.producer.operation.op_type == "DequantizeLinear")
        return self._trained(tensor)

    def _mark(self, values: Iterable[Value | None], first: Need, reader: Node) -> None:
        """Mark these values, and those that they are computed from as far as the need reaches."""
        pending, seen = [(value, first) for value in values], set[tuple[Node, Need]]()
        while pending:
            value, need = pending.pop()
            if value is None or not may_be_float(value) or (value.tensor and not value.producer):
                continue
            if need in (Need.SIGN, Need.FLOOR) and range_of(value).low < 0:
                need = Need.FORMULA
            if value in self._marks[need] or self._ends_at(value, need):
                continue
            self._marks[need][value] = reader
            node = value.producer
            if node is None or self.bodies_of(node):
                pending += ((source, need) for source in self._across_scopes(value))
            elif (node, need) not in seen and (above := _need_of_inputs(node, need)):
                seen.add((node, need))
                pending += ((source, above) for source in (node.inputs[:1] if node.kind == "CastLike" else node.inputs))

    def _ends_at(self, value: Value, need: Need) -> bool:
        if need is Need.UNTRAINED_BITS:
            return self._is_blurred(value)
        return need is Need.FORMULA and self._after_training.get(value, False)

    def _across_scopes(self, value: Value) -> list[Value | None]:
        """List what an input of a body is given, or what a body gives for this result of its node."""
        graph, node = value.graph, value.producer
        if node:
            bodies = self.bodies_of(node)
            if node.kind == "If" or not node.subgraphs:
                return [result for body in bodies for result in body.sink.inputs[value.position :][:1]]
            return [*node.inputs, *(result for body in bodies for result in body.sink.inputs)]
        if value not in graph.inputs:
            return []
        if graph.owner:
            return [*graph.owner.inputs, *graph.sink.inputs]
        return [given for call in self._calls.get(graph, ()) for given in call.inputs[graph.inputs.index(value) :][:1]]


def _needs(value: Value, sensitivity: Sensitivity) -> list[Need]:
    """List what the input of a sensitive op needs."""
    match sensitivity:
        case Sensitivity.JUMPS:
            return [Need.BITS]
        case Sensitivity.THRESHOLD:
            return [Need.UNTRAINED_BITS]
        case Sensitivity.TIES:
            return [Need.UNTRAINED_BITS, Need.TIES]
        case Sensitivity.ZERO:
            return [Need.FLOOR if range_of(value).low > 0 else Need.SIGN]
    return [Need.FORMULA]


def _need_of_inputs(node: Node, need: Need) -> Need | None:
    """Give what the inputs of a node need if its result has this need, or None if they may round in any way."""
    if need is Need.TIES:  # an interpolation of equal elements gives unequal ones, by the luck of their last bits
        return Need.BITS if node.kind in _INTERPOLATING and node.operation.attributes.get("mode") != "nearest" else need
    if need not in (Need.SIGN, Need.FLOOR):
        return need
    if node.kind in _EXPONENTIAL or (need is Need.FLOOR and _squares(node)):  # a squared error is lost in the floor
        return None
    floats = (value for value in node.inputs if value and may_be_float(value))
    return need if node.kind != "Sub" and all(range_of(value).low >= 0 for value in floats) else Need.FORMULA


def _squares(node: Node) -> bool:
    if node.kind == "Pow":
        return node.inputs[1] is not None and range_of(node.inputs[1]).number == 2
    return node.kind == "ReduceSumSquare" or (node.kind == "Mul" and node.inputs[0] is node.inputs[1])
