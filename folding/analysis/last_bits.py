"""The values whose last bits matter, so that nothing may round them anew.

New rounding moves a float by a millionth, which is harmless until a *step* reads it: an op whose result jumps.

- A *quantizer*, such as Floor or a Cast to integers, jumps at every integer, so some element always lies near a jump.
  All that it is computed from matters.
- A *threshold*, such as a comparison or ArgMax, jumps once. After a trained layer, an element lies there only by
  accident. But `conv(mask, ones) / 25 == 1` is computed exactly and lies there on purpose. So only what no trained
  layer has blurred matters. Sin, Cos and Tan count too, since they magnify the error of a large angle.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import prod

import numpy as np

from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOATS, Array
from folding.graph.ir import Graph, Module, Node, Value, callee_of
from folding.ops.traits import (
    FILLS,
    MOVING,
    QUANTIZERS,
    ROUNDED_ONCE,
    SATURATING,
    SELECTING,
    THRESHOLDS,
    TRUNCATING,
    WEIGHTED,
)
from folding.storage.tensors import Tensor

_NEVER_ROUNDING = MOVING | FILLS | SELECTING
_SAMPLED = 64  # weights that are looked at
_DISTINCT = 10  # magnitudes that trained weights have at least; a blur or a change of colours has fewer


def rounds_by_shape(node: Node) -> bool:
    """Tell whether the last bits of a node's result may depend on the shape, as a runtime sums or vectorises."""
    dtypes = {value.fact.dtype for value in (*node.inputs, *node.outputs) if value} & {0, *FLOATS}
    return bool(dtypes) and node.kind not in MOVING and not (node.kind in ROUNDED_ONCE and dtypes <= {FLOAT, DOUBLE})


def may_round(node: Node) -> bool:
    """Tell whether the node computes floats, and does not only move them or choose among them."""
    return node.kind not in _NEVER_ROUNDING and any(v and _may_be_float(v) for v in node.outputs)


def truncates_floats(node: Node) -> bool:
    """Tell whether the node computes integers by way of floats, so that a last bit shows as a whole number."""
    is_real = node.kind in TRUNCATING and node.operation.attributes.get("mode") != "nearest"
    return is_real and any(value and value.fact.dtype not in FLOATS for value in node.outputs)


def is_simple(numbers: Array) -> Array:
    """Tell for each number whether it is a small multiple of 1/256. Sums and products of a few such are exact."""
    scaled = numbers.astype(np.float64) * 256
    return np.asarray((scaled == np.round(scaled)) & (np.abs(scaled) <= 2**24))


def stepped_inputs(node: Node) -> list[Value]:
    """List the floats that this node reads as a step."""
    if not (_is_quantizer(node) or _is_threshold(node)):
        return []
    inputs = node.inputs[:1] if node.kind == "CastLike" else node.inputs
    if node.kind in ("Resize", "Upsample"):
        inputs = inputs[1:]
    return [value for value in inputs if value and _may_be_float(value)]


def _may_be_float(value: Value) -> bool:
    return value.fact.dtype in FLOATS or not value.fact.dtype


def _cast_to(node: Node) -> int:
    result = node.outputs[0] if node.kind in ("Cast", "CastLike") else None
    return result.fact.dtype if result else 0


def _is_quantizer(node: Node) -> bool:
    to = _cast_to(node)
    in_bytes = node.operation.attributes.get("accuracy_level") == 4  # MatMulNBits then quantizes its input
    return node.kind in QUANTIZERS or in_bytes or (to not in FLOATS and to not in (0, BOOL))


def _is_threshold(node: Node) -> bool:
    return node.kind in THRESHOLDS or _cast_to(node) == BOOL


class LastBits:
    """A table that gives, for each value whose last bits matter, a step that reads them."""

    def __init__(self, module: Module, trained: dict[Tensor, bool]) -> None:
        self._module = module
        self._trained = trained  # which weights look trained; the answer lasts for the whole run
        self._calls: dict[Graph, list[Node]] = defaultdict(list)
        self._blurred: set[Value] = set()
        self._quantized: dict[Value, Node] = {}
        self._compared: dict[Value, Node] = {}
        nodes = list(module.nodes())
        for node in nodes if module.functions else ():
            if body := module.functions.get(callee_of(node)):
                self._calls[body].append(node)
        steps = [node for node in nodes if stepped_inputs(node)]
        if any(map(_is_threshold, steps)):
            self._blur(nodes)
        for step in steps:
            self._mark(stepped_inputs(step), step)

    def __bool__(self) -> bool:
        return bool(self._quantized or self._compared or self._blurred)

    def step_after(self, value: Value) -> Node | None:
        return self._quantized.get(value) or self._compared.get(value)

    def follow(self, nodes: Iterable[Node], replacements: Mapping[Value, Value]) -> None:
        """Take in the new nodes of a rewrite, once they are part of the graph."""
        self._blur(nodes)
        for old, new in replacements.items():
            for marks in (self._quantized, self._compared):
                if step := marks.pop(old, None):
                    self._mark([old, new], step)

    def bodies_of(self, node: Node) -> list[Graph]:
        """List the subgraphs of a node, or the function that it calls."""
        function = self._module.functions.get(callee_of(node)) if self._calls else None
        return [function] if function else list(node.subgraphs.values())

    def _blur(self, nodes: Iterable[Node]) -> None:
        """Find the results of trained layers, and what follows them. A step, or a Clip, makes exact numbers again."""
        for node in nodes:
            if self._blurred.isdisjoint(node.inputs):
                is_blurred = node.kind in WEIGHTED and any(map(self._is_trained, node.inputs[:2]))
            else:
                is_blurred = not (node.kind in SATURATING or _is_quantizer(node))
            if is_blurred:
                self._blurred.update(value for value in node.outputs if value and _may_be_float(value))

    def _is_trained(self, value: Value | None) -> bool:
        tensor = value.fact.tensor if value else None
        if tensor is None or tensor.dtype not in FLOATS:
            return bool(value and value.producer and value.producer.operation.op_type == "DequantizeLinear")
        if tensor not in self._trained:
            # A corner that spans two positions of the first axis, and enough of the later ones.
            lengths = [max(-(-_SAMPLED // max(prod(tensor.shape[i + 1 :]), 1)), 2) for i in range(len(tensor.shape))]
            sample = np.abs(tensor.part(tuple(map(slice, lengths))).astype(np.float64)).ravel()
            tensor.release()
            sample = sample[sample != 0][:_SAMPLED]
            self._trained[tensor] = len(set(sample[~is_simple(sample)].tolist())) >= max(_DISTINCT, len(sample) / 2)
        return self._trained[tensor]

    def _mark(self, values: Iterable[Value | None], step: Node) -> None:
        marks, harmless = (self._quantized, ()) if _is_quantizer(step) else (self._compared, self._blurred)
        pending, seen = list(values), set[Node]()
        while pending:
            value = pending.pop()
            if value is None or value in marks or value in harmless or not _may_be_float(value):
                continue
            marks[value] = step
            node = value.producer
            if node and node not in seen and not self.bodies_of(node):
                seen.add(node)
                pending += node.inputs[:1] if node.kind == "CastLike" else node.inputs
            else:
                pending += self._across_scopes(value)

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
