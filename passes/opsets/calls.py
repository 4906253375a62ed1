"""An op with its arguments, on its way from one version of its schema to another.

What follows from the schemas alone is done here: an input that was an attribute, an attribute that did not exist, and
a type that the other version lacks. The changes of meaning are in `downward.py`, `upward.py` and `resizing.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from folding.analysis.arguments import constant_of
from folding.analysis.ranges import range_of
from folding.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NAMES,
    NUMPY,
    Array,
    holds_range,
    integer_range,
    is_lossless,
)
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.ops.operations import Operation
from folding.ops.schemas import Parameter, Signature
from folding.ops.traits import COMPARISONS, MOVING, PICKING, SELECTING, runtime_takes
from folding.shapes.dims import Shape, low
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import cast, dtype_of, known_shape
from passes.engine.proposal import Proposal
from passes.lowering.terms import Term
from passes.next_tools import quirks

Change = Callable[["Call"], list[Value] | None]  # It edits the call, or else gives the values that replace it.

# For each op and version, what to do beside `Call.move_to` when that version is left downwards, or reached upwards.
DOWN: dict[tuple[str, int], Change] = {}
UP: dict[tuple[str, int], Change] = {}

_ATTRIBUTE_NAMES = {"constant_value": "value", "K": "k"}  # of the inputs that had another name as attributes
_WIDER = (TensorProto.UINT8, TensorProto.INT8, INT32, INT64, FLOAT, DOUBLE)
# These give the same numbers in any type that holds their inputs.
_SAME_IN_ANY_TYPE = MOVING | PICKING | (SELECTING - {"Neg", "Abs"}) | COMPARISONS
_SAME_IN_ANY_TYPE |= {"ArgMax", "ArgMin", "IsInf", "IsNaN", "MaxPool", "NonZero", "ReduceMax", "ReduceMin", "TopK"}
# A Cast back from a wider integer wraps around as these do.
_SAME_IN_WIDER_INTEGERS = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "DequantizeLinear"}


def change(table: dict[tuple[str, int], Change], version: int, *op_types: str) -> Callable[[Change], Change]:
    """Register what these ops need at this version, in the table of one direction."""

    def register(function: Change) -> Change:
        assert table.keys().isdisjoint((op_type, version) for op_type in op_types)
        table.update({(op_type, version): function for op_type in op_types})
        return function

    return register


class Call:
    def __init__(self, node: Node, proposal: Proposal) -> None:
        assert node.operation.signature
        self.node, self.proposal = node, proposal
        self.op_type = node.operation.op_type
        self.signature = node.operation.signature  # of the version that the arguments fit now
        self.inputs = list(node.inputs)
        self.attributes = dict(node.operation.attributes)  # with the defaults
        self.afterwards: list[Callable[[Value], Value]] = []  # what must be done to the first result, the last first

    def input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def operand(self, position: int = 0) -> Value:
        """Give an input that the schema requires."""
        value = self.inputs[position]
        assert value
        return value

    def set_input(self, position: int, value: Value | None) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = value

    @property
    def shape(self) -> Shape:
        """The shape of the first input."""
        return known_shape(self.operand())

    def array(self, position: int) -> Array:
        """Give the elements of an input, or refuse because it is no constant."""
        if tensor := constant_of(self.input(position)):
            return tensor.array()
        name, opset = self.signature.inputs[position].name, self.proposal.graph.opset
        detail = f'its input "{name}" is known only at run time, but must be a constant at opset {opset}'
        raise NotChanged(Reason.RUNTIME_INPUT, detail)

    def constant(self, values: Any, dtype: int = INT64) -> Value:
        return self.proposal.constant(ArrayTensor(np.array(values, NUMPY[dtype])))

    def drop(self, *names: str) -> None:
        for name in names:
            self.attributes.pop(name, None)

    def require(self, condition: object, what: str, reason: Reason = Reason.UNSUPPORTED_OPSET) -> None:
        """Refuse unless the condition holds. `what` names the feature that came with the current version."""
        require(condition, reason, "{} exists only from opset {}", what, self.signature.version)

    def move_to(self, new: Signature) -> None:
        """Fit the arguments to the next version up or down, as far as their names tell."""
        old, had, has = self.signature, self.signature.attributes or {}, new.attributes or {}
        for position, formal in enumerate(old.inputs):
            name = _ATTRIBUTE_NAMES.get(formal.name, formal.name)
            if name in has and name not in had and self.input(position):
                self.attributes[name] = _attribute(self.array(position), has[name].type)
                self.inputs[position] = None
        for position, formal in enumerate(new.inputs):
            name = _ATTRIBUTE_NAMES.get(formal.name, formal.name)
            if name in had and name not in has and name in self.attributes:
                self._make_input(position, formal, new, self.attributes.pop(name), had[name].default)
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        if len(self.inputs) >= new.input_counts.stop:
            self.require(False, f"its input {old.inputs[len(self.inputs) - 1].name}")
        for name in sorted(self.attributes.keys() - has.keys()):
            value = self.attributes.pop(name)
            side = "from" if new.version < old.version else "before"
            detail = "{}={} exists only {} opset {}"
            is_default = name in had and value == had[name].default
            require(is_default, Reason.UNSUPPORTED_OPSET, detail, name, value, side, max(old.version, new.version))
        for name, attribute in has.items():
            if attribute.default is not None:
                self.attributes.setdefault(name, attribute.default)
        self.signature = new

    def _make_input(self, position: int, formal: Parameter, new: Signature, value: Any, default: Any) -> None:
        if formal.variable == new.inputs[0].variable:
            dtype = dtype_of(self.operand())
        else:
            dtype = FLOAT if np.asarray(value).dtype.kind == "f" and value != () else INT64
        if not (formal.optional and (value == () or (value == default and dtype == FLOAT))):
            self.set_input(position, self.constant([value] if formal.name == "K" else value, dtype))

    def fit_types(self) -> None:
        """Cast the inputs to a wider type where the version, or onnxruntime's kernel for it, lacks their own."""
        groups: dict[object, list[int]] = {}
        if (first := self.input(0)) and not first.fact.dtype and quirks.loses_kernel(self.node, 0):
            raise NotChanged(Reason.DTYPE_MISMATCH, f"at opset {self.proposal.graph.opset} onnxruntime has no kernel")
        for position, value in enumerate(self.inputs):
            if value and value.fact.dtype:
                groups.setdefault(self._formal(position).variable or position, []).append(position)
        for positions in groups.values():
            dtypes = {self.operand(position).fact.dtype for position in positions}
            if len(dtypes) > 1 or not self._takes(positions[0], min(dtypes)):
                self._widen(positions)

    def _formal(self, position: int) -> Parameter:
        return self.signature.inputs[min(position, len(self.signature.inputs) - 1)]

    def _takes(self, position: int, dtype: int) -> bool:
        allowed = self._formal(position).dtypes
        is_missing = position == 0 and quirks.loses_kernel(self.node, dtype)
        return (dtype in allowed or not allowed) and not is_missing

    def _widen(self, positions: list[int]) -> None:
        values, opset = [self.operand(position) for position in positions], self.proposal.graph.opset
        own = values[0].fact.dtype
        is_data = self._formal(positions[0]).variable in (formal.variable for formal in self.signature.outputs)
        is_data = is_data or positions[0] == 0
        for wider in (own, *_WIDER):
            has_kernel = wider == own or not is_data or runtime_takes(self.op_type, opset, wider)
            if not (self._takes(positions[0], wider) and has_kernel and all(_fits(v, wider) for v in values)):
                continue
            if wider != own and own in FLOATS and wider in FLOATS and self.op_type not in _SAME_IN_ANY_TYPE:
                exact = self.proposal.run.options.exact
                require(not exact, Reason.INEXACT, "computed in {}, it may round differently", NAMES[wider])
                self.proposal.rounds_anew = True
            elif wider != own and is_data and self.op_type not in _SAME_IN_ANY_TYPE:
                if not (self.op_type in _SAME_IN_WIDER_INTEGERS and {own, wider} <= INTEGERS):
                    continue
            for position, value in zip(positions, values):
                self.inputs[position] = cast(self.proposal, value, wider)
            if wider != own and own not in FLOATS and self._may_choose_from_nothing():
                self.afterwards.append(partial(_clamped_to, own, self.proposal))
            return
        names = " with ".join(dict.fromkeys(NAMES[value.fact.dtype] for value in values))
        who = "onnxruntime has no kernel" if own in self._formal(positions[0]).dtypes else "it has no version"
        raise NotChanged(Reason.DTYPE_MISMATCH, f"at opset {opset} {who} for {names}")

    def _may_choose_from_nothing(self) -> bool:
        """Tell whether the op may give the lowest or highest number of its type, as the extreme of no element."""
        if self.op_type == "MaxPool":
            return bool(set(self.attributes.get("dilations", ())) - {1})
        shape = self.operand().fact.shape
        return self.op_type in ("ReduceMax", "ReduceMin") and (shape is None or any(low(size) < 1 for size in shape))

    def operation(self) -> Operation:
        """Give the operation at the graph's opset. Attributes that have not changed are written as they were."""
        source, formal = self.node.operation, self.signature.attributes or {}
        protos = [proto for proto in source.protos if self.keeps(proto.name)]
        for name, value in self.attributes.items():
            if value != formal[name].default and all(proto.name != name for proto in protos):
                protos.append(helper.make_attribute(name, value, attr_type=formal[name].type))
        operation = self.proposal.graph.operations.get("", self.op_type, protos, source.outputs)
        dtypes = operation.output_dtypes(tuple(value.fact.dtype if value else None for value in self.inputs))
        for value, dtype, allowed in zip(self.node.outputs, dtypes, _output_types(self.signature)):
            if value and not dtype and value.fact.dtype and allowed and value.fact.dtype not in allowed:
                detail = f"at opset {operation.opset} it cannot give {NAMES[value.fact.dtype]}"
                raise NotChanged(Reason.DTYPE_MISMATCH, detail)
        return operation

    def keeps(self, name: str) -> bool:
        """Tell whether an attribute of the node is still there, with its value."""
        return name in self.attributes and self.attributes[name] is self.node.operation.attributes.get(name)


def _clamped_to(dtype: int, proposal: Proposal, value: Value) -> Value:
    require(NUMPY[dtype].itemsize <= 2, Reason.DTYPE_MISMATCH, "it may reduce an empty axis of {}", NAMES[dtype])
    return Term(proposal, value).to(FLOAT).clamped(*((0, 1) if dtype == BOOL else integer_range(NUMPY[dtype]))).value


def _output_types(signature: Signature) -> Iterable[frozenset[int]]:
    yield from (formal.dtypes for formal in signature.outputs)
    while True:
        yield signature.outputs[-1].dtypes


def _attribute(array: Array, kind: int) -> Any:
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        is_held = np.array_equal(array.astype(np.float32).astype(array.dtype), array, equal_nan=array.dtype.kind == "f")
        require(is_held, Reason.PRECISION, "an attribute holds only a float32, which its constant does not fit")
        array = array.astype(np.float32)
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        return tuple(array.ravel().tolist())
    require(array.size == 1, Reason.SHAPE_MISMATCH, "an input that must be one number has {}", array.size)
    return array.item()


def _fits(value: Value, dtype: int) -> bool:
    """Tell whether a Cast to this type keeps every element of the value."""
    own = value.fact.dtype
    if is_lossless(own, dtype) or (own in FLOATS and dtype == FLOAT and NUMPY[own].itemsize == 1):
        return True
    if own in INTEGERS:
        bounds = range_of(value)
        return holds_range(dtype, bounds.low, bounds.high)
    tensor = constant_of(value)
    if tensor is None or tensor.is_weight or not {own, dtype} <= FLOATS:
        return False
    return bool(np.array_equal(tensor.array().astype(NUMPY[dtype]).astype(NUMPY[own]), tensor.array()))
