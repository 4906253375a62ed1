"""What a lowering is: a rule that gives all results of a node without its op, whatever that costs.

It reads nothing but the node and the facts of its values, so it also serves for a node that a rule is about to emit.
"""

from collections.abc import Callable

import numpy as np

from folding.dtypes import FLOAT, FLOAT16, NUMPY
from folding.errors import Reason, require
from folding.graph.ir import Node, Value
from folding.storage.tensors import ArrayTensor
from passes.engine.proposal import Proposal
from passes.engine.rule import Rule, lowering_rule

Lowering = Callable[[Node, Proposal], list[Value]]


def lowering(*kinds: str, exact: bool = True) -> Callable[[Lowering], Rule]:
    return lowering_rule("avoid", *kinds, exact=exact)


def dtype_of(value: Value) -> int:
    require(value.fact.dtype in NUMPY, Reason.UNKNOWN_SHAPE, 'the dtype of "{}" is not known', value.name)
    return value.fact.dtype


def number(proposal: Proposal, value: float, like: Value) -> Value:
    return proposal.constant(ArrayTensor(np.array(value, NUMPY[dtype_of(like)])))


def cast(proposal: Proposal, value: Value, dtype: int) -> Value:
    return value if value.fact.dtype == dtype else proposal.emit("Cast", value, to=dtype)


def widened(proposal: Proposal, value: Value) -> Value:
    """Kernels keep their sums in float32. Between two nodes, one in float16 would overflow."""
    return cast(proposal, value, FLOAT) if value.fact.dtype == FLOAT16 else value


def reduced(proposal: Proposal, op_type: str, data: Value, axes: list[int]) -> Value:
    """With the axes kept, for the reductions that take them as an input from opset 18."""
    if proposal.opset >= 18:
        return proposal.emit(op_type, data, proposal.integers(axes))
    return proposal.emit(op_type, data, axes=axes)
