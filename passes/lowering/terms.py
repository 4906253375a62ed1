"""Python's operators on the values of a proposal, so that a lowering reads like its formula."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, signature
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from folding.analysis.arguments import result
from folding.analysis.ranges import range_of
from folding.dtypes import FLOATS, INT32, INT64, INT64_MAX, NAMES, NUMPY
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.shapes.dims import Shape
from folding.storage.tensors import ArrayTensor
from passes.engine.builder import cast, dtype_of, known_shape, number, sliced, transposed, widened
from passes.engine.proposal import Proposal
from passes.engine.rule import Rule, lowering

# Runtimes have few kernels for these integers. A Cast back from the wider ones wraps as their own arithmetic does.
_WIDER: dict[int, int] = {TensorProto.UINT32: INT64}
_WIDER |= dict.fromkeys((TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16), INT32)

FUSED_OPSET = 21


def _operator(op_type: str, is_reflected: bool = False) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda a, b: a.like(b).apply(op_type, a) if is_reflected else a.apply(op_type, b)


class Term:
    """A value on which each operator emits a node. A number beside it becomes a constant of its dtype."""

    def __init__(self, proposal: Proposal, value: Value) -> None:
        self.proposal, self.opset = proposal, proposal.opset
        self.value, self.dtype = value, dtype_of(value)

    __add__, __sub__, __mul__, __truediv__ = _operator("Add"), _operator("Sub"), _operator("Mul"), _operator("Div")
    __rsub__, __rtruediv__ = _operator("Sub", is_reflected=True), _operator("Div", is_reflected=True)
    __lt__, __gt__, __and__, __or__ = _operator("Less"), _operator("Greater"), _operator("And"), _operator("Or")

    __matmul__ = _operator("MatMul")

    def __neg__(self) -> "Term":
        return self.apply("Neg")

    def apply(self, op_type: str, *others: "Term | float", **attributes: Any) -> "Term":
        """Emit an op that has this term as its first input."""
        inputs = (self.like(other).value for other in others)
        return Term(self.proposal, self.proposal.emit(op_type, self.value, *inputs, **attributes))

    def like(self, other: "Term | Value | float") -> "Term":
        """Make a term of a value or a number. Refuse a number that would overflow or vanish in this term's dtype."""
        if isinstance(other, (Term, Value)):
            return other if isinstance(other, Term) else Term(self.proposal, other)
        with np.errstate(all="ignore"):
            fits = not 0 < abs(other) < inf or 0 < abs(float(np.array(other, NUMPY[self.dtype]))) < inf
        require(fits, Reason.PRECISION, "its formula needs the number {}, which {} lacks", other, NAMES[self.dtype])
        return Term(self.proposal, number(self.proposal, other, self.value))

    def where(self, condition: "Term", other: "Term | float") -> "Term":
        """Give `other` where the condition holds, and else this term. onnxruntime keeps a -0.0 only from this one."""
        return condition.apply("Where", self.like(other), self)

    def to(self, dtype: int) -> "Term":
        return self.like(cast(self.proposal, self.value, dtype))

    def reshaped(self, target: Sequence[int]) -> "Term":
        return self.apply("Reshape", self.like(self.proposal.integers(target)))

    def transposed(self, *perm: int) -> "Term":
        return self.like(transposed(self.proposal, self.value, perm))

    def unsqueezed(self, *axes: int) -> "Term":
        return self.like(self.proposal.emit_with_lists("Unsqueeze", self.value, axes=axes))

    def cut(self, axis: int, start: int, end: int = INT64_MAX, step: int = 1) -> "Term":
        return self.like(sliced(self.proposal, self.value, {axis: Cut(start, end, step)}))

    def at(self, index: "Term | int", axis: int = 0) -> "Term":
        """Gather along an axis."""
        return self.apply(
            "Gather", self.like(self.proposal.integers(index)) if isinstance(index, int) else index, axis=axis
        )

    def joined(self, *others: "Term", axis: int) -> "Term":
        return self.apply("Concat", *others, axis=axis) if others else self

    def constant(self, array: ArrayLike, dtype: int = 0) -> "Term":
        """Make a term of these numbers, by default in this term's dtype."""
        return self.like(self.proposal.constant(ArrayTensor(np.array(array, NUMPY[dtype or self.dtype]))))

    @property
    def shape(self) -> Shape:
        return known_shape(self.value)

    def fixed(self, axis: int) -> int:
        """Give the size of an axis, or refuse if it is dynamic."""
        if isinstance(size := self.shape[axis], int):
            return size
        raise NotChanged(Reason.DYNAMIC_AXIS, f'axis {axis % len(self.shape)} of "{self.value.name}" is dynamic')

    def size(self, axis: int) -> "Term":
        """Give the size of an axis, as an int64 scalar."""
        return self.apply("Shape").at(axis if axis >= 0 else axis + len(self.shape))

    def counted(self) -> "Term":
        """Give 0, 1, 2 and so on, up to this scalar."""
        with self.proposal.at(max(self.proposal.opset, 11)):
            return self.like(0).apply("Range", self, 1)

    def clamped(self, low: float, high: float) -> "Term":
        if self.opset < 8:  # Max and Min do not broadcast yet
            return self.apply("Clip", min=float(low), max=float(high))
        raised = self.apply("Max", low)
        return raised if high == inf else raised.apply("Min", high)

    def is_finite(self) -> bool:
        found = range_of(self.value)
        return not found.nan and -inf < found.low and found.high < inf

    def require_floats(self) -> None:
        require(self.dtype in FLOATS, Reason.RUNTIMES_DISAGREE, "runtimes may compute its integers by way of floats")


def formula(*roots: str, exact: bool = True, wide: bool = False) -> Callable[[Callable[..., Term]], Rule]:
    """Declare a lowering from terms to a term, which is then cast to the dtype of the op's result.

    Like a kernel, the function gets the inputs in order, and by keyword the attributes that it names, or the `node`.
    Narrow integers are widened for it, and with `wide` float16 is too.
    """

    def declare(function: Callable[..., Term]) -> Rule:
        @wraps(function)
        def spelled(node: Node, proposal: Proposal) -> list[Value]:
            def term(value: Value) -> Term:
                given = Term(proposal, widened(proposal, value) if wide else value)
                return given.to(_WIDER.get(given.dtype, given.dtype))

            named = {**node.operation.attributes, "node": node}
            keywords = {name: named[name] for name in signature(function).parameters if name in named}
            answer = function(*(term(value) if value else None for value in node.inputs), **keywords)
            return [answer.to(dtype_of(result(node))).value]

        return lowering(*roots, exact=exact)(spelled)

    return declare


def fused(*op_types: str) -> Callable[[Callable[..., Term | Sequence[Term | None]]], Rule]:
    """Declare the lowering of some of onnxruntime's own ops, which is written in the ops of opset 21 or later.

    The function's parameters say what it models: a node with any other input or attribute is refused, and so is one
    that needs a result which the function does not give. These ops have their defaults only in onnxruntime's code, so
    the function states them.
    """

    def declare(function: Callable[..., Term | Sequence[Term | None]]) -> Rule:
        parameters = signature(function).parameters
        kinds = [parameter.kind for parameter in parameters.values()]

        @wraps(function)
        def spelled(node: Node, proposal: Proposal) -> list[Value]:
            keywords = dict(node.operation.attributes)
            other = (
                min(keywords.keys() - parameters.keys(), default=None) if Parameter.VAR_KEYWORD not in kinds else None
            )
            require(not other, Reason.BAD_ATTRIBUTE, "onnxfold does not model its attribute {}", other)
            most = (
                len(node.inputs) if Parameter.VAR_POSITIONAL in kinds else kinds.count(Parameter.POSITIONAL_OR_KEYWORD)
            )
            require(not any(node.inputs[most:]), Reason.BAD_ARITY, "onnxfold models only its first {} inputs", most)
            for name, parameter in parameters.items():
                is_needed = parameter.kind is Parameter.KEYWORD_ONLY and parameter.default is Parameter.empty
                require(not is_needed or name in (*keywords, "node"), Reason.BAD_ATTRIBUTE, "{} is missing", name)
            with proposal.at(max(proposal.graph.opset, FUSED_OPSET)):
                inputs = [Term(proposal, value) if value else None for value in node.inputs[:most]]
                answer = function(*inputs, **keywords, **({"node": node} if "node" in parameters else {}))
            terms = [answer] if isinstance(answer, Term) else list(answer)
            terms += [None] * (len(node.outputs) - len(terms))
            for position, (old, new) in enumerate(zip(node.outputs, terms)):
                is_read = old and (old.uses or old.pinned)
                require(new or not is_read, Reason.NO_LOWERING, "onnxfold does not model its output {}", position)
            return [term.value if term else result(node) for term in terms]

        return lowering(*(f"com.microsoft::{op_type}" for op_type in op_types), exact=False)(spelled)

    return declare
