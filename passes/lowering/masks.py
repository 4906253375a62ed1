"""The removal of a NonZero whose positions are only counted, or only serve a masked write.

i = Transpose(NonZero(m))
u = Mul(GatherND(x, i), 2)      ->      y = Where(m, Mul(x, 2), x)
y = ScatterND(x, i, u)
"""

from functools import cache

from folding.analysis.arguments import operand, optional, perm_of, result
from folding.analysis.modelled import is_open
from folding.dtypes import BOOL, FLOATS, INT64, STRING
from folding.errors import NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.ops.traits import BROADCASTING, UNARY
from passes.engine.builder import cast, dtype_of, in_shape, known_shape, reduced, sliced
from passes.engine.proposal import Proposal
from passes.engine.rule import lowering

_MOST_NODES = 64  # between the read and the write


def _readers(value: Value, *kinds: str) -> list[Node]:
    return [node for node in value.uses if node.kind in kinds and node.graph is value.graph and is_open(node)]


@lowering("NonZero", exact=False)
def nonzero_as_mask(node: Node, proposal: Proposal) -> bool:
    """x[m] = f(x[m]), as NonZero, GatherND and ScatterND -> Where(m, f(x), x); Shape(NonZero(m)) -> ReduceSum(m)"""
    emit, rank = proposal.emit, len(known_shape(operand(node)))
    require(rank and dtype_of(operand(node)) != STRING, Reason.RUNTIMES_DISAGREE, "its input is a scalar, or strings")
    mask = cast(proposal, operand(node), BOOL)
    tuples = [result(each) for each in _readers(result(node), "Transpose") if list(perm_of(each)) == [1, 0]]
    if rank == 1:  # then a rule has made a Reshape of the Transpose
        tuples += [result(each) for each in _readers(result(node), "Reshape") if known_shape(result(each))[1:] == (1,)]
    count = reduced(proposal, "ReduceSum", emit("Reshape", cast(proposal, mask, INT64), proposal.integers([-1])), [0])
    for positions in (result(node), *tuples):
        sizes = [count, proposal.integers([rank])][:: 1 if positions in tuples else -1]
        for reader in _readers(positions, "Shape"):
            span = range(2)[reader.operation.attributes.get("start") : reader.operation.attributes.get("end")]
            whole = emit("Concat", *sizes, axis=0)
            proposal.replace(result(reader), sliced(proposal, whole, {0: Cut(span.start, span.stop)}))
        for reader in _readers(positions, "Size"):
            proposal.replace(result(reader), emit("Reshape", emit("Mul", *sizes), proposal.integers([])))
    for write in (write for positions in tuples for write in _readers(positions, "ScatterND")):
        if operand(write, 1) in tuples and write.operation.attributes.get("reduction", "none") == "none":
            proposal.replace(result(write), _masked_write(write, proposal, mask, tuples))
    require(proposal.replacements, Reason.NO_LOWERING, "its positions serve neither a masked write nor a count")
    return True


def _masked_write(write: Node, proposal: Proposal, mask: Value, tuples: list[Value]) -> Value:
    """Emit the Where for one ScatterND at the positions of the mask."""
    shape, rank = known_shape(mask), len(known_shape(operand(write, 2)))

    def whole(data: Value) -> Value:
        detail = "its mask is not known to have the sizes of the data (--trust-dim-names may tell it)"
        require(known_shape(data)[: len(shape)] == shape, Reason.DYNAMIC_AXIS, detail)
        return proposal.replacements.get(data, data)

    @cache
    def everywhere(value: Value) -> Value:
        """Compute for all positions what a value has for each masked one."""
        own, node = known_shape(value), value.producer
        if len(own) < rank or own[0] == 1:
            return proposal.replacements.get(value, value)
        if node and node.graph is write.graph and is_open(node) and everywhere.cache_info().misses < _MOST_NODES:
            if node.kind == "GatherND" and optional(node, 1) in tuples and not node.operation.settings:
                return whole(operand(node))
            if node.kind == "Expand":
                return everywhere(operand(node))
            if node.kind == "ConstantOfShape":
                return proposal.copy(node, proposal.integers([1]))
            divides = node.kind in ("Div", "Mod", "Pow") and value.fact.dtype not in FLOATS
            may_fail = divides or (node.kind == "Cast" and dtype_of(operand(node)) == STRING)  # outside the mask
            if node.kind in (*UNARY, *BROADCASTING, "Cast", "Clip") and not may_fail:
                return proposal.copy(node, *(each and everywhere(each) for each in node.inputs))
        raise NotChanged(Reason.NO_LOWERING, "what is written at its positions is not computed from each alone")

    condition = in_shape(proposal, mask, shape + (1,) * (rank - 1))
    return proposal.emit("Where", condition, everywhere(operand(write, 2)), whole(operand(write)))
