"""What a proposal would change: the time of each run, and the bytes of the file."""

import sys
from collections import Counter
from collections.abc import Sequence

from folding.analysis.cost import LANES, NODE, WIDE_LANES, Cost, cost_of
from folding.analysis.work import does_no_work
from folding.graph.editing import freed_by, lengthening
from folding.graph.ir import Module, Node, Value
from folding.ops.traits import INDEXED, SCATTERS
from folding.shapes.dims import AXIS_SIZES, NOMINAL_SIZE, Expr
from passes.engine.budget import storage_bytes
from passes.engine.price import Policy, Price, Quote
from passes.engine.proposal import Proposal
from passes.run import Run

_SUFFIX = 6  # bytes that make a new name unique
_DOUBT = 25  # percent by which a kernel that gets more work may be slower than the cost model says
_TOLERATED = 5  # percent of the time of what goes, which may be lost on other sizes and processors
_TOLERATED_NODES = 4  # that may be started there in addition
_SPARE = 1  # percent of the model's time, which all proposals of one policy may lose together
_MOST_FOR_PORTABILITY = 5 * NODE
NEW_SHAPES = 6 * NODE  # for the nodes that compute the targets of new Reshapes


def quote(proposal: Proposal) -> Quote:
    """Compare a finished proposal with all that would go with it. Nothing is changed."""
    run, nodes = proposal.run, list(proposal.nodes)
    needed = {*proposal.replacements.values(), *(value for node in nodes for value in node.inputs if value)}
    growth = sum(_naming_bytes(proposal, old, new) for old, new in proposal.replacements.items())
    for fact, value in proposal.constants.items():
        if value in needed and (holder := run.pool.holder(fact, proposal.graph)):
            needed.add(holder)
        elif value in needed:
            growth += storage_bytes(value) + _SUFFIX
    freed = freed_by(proposal.replacements, needed)
    dying = [item for item in freed if isinstance(item, Node)]
    for node in nodes:
        fresh = sum(not value.uses for value in node.inputs + node.outputs if value)
        growth += run.budget.bytes_of(node) + _SUFFIX * fresh
    growth -= sum(map(run.budget.bytes_of, freed))
    counts = (new - old for new, old in zip(tie_breakers(nodes), tie_breakers(dying)))
    return Quote(
        nodes, dying, Price(_added_ticks(list(map(cost_of, nodes)), list(map(cost_of, dying))), *counts), growth
    )


def may_lose(offer: Quote, spare: int) -> bool:
    """Tell whether an offer loses much more than the spare ticks on short or long dynamic axes, or on wide vectors."""
    if len(offer.nodes) <= _TOLERATED_NODES and all(map(does_no_work, offer.nodes)):
        return False
    values = (value for node in offer.nodes for value in (*node.inputs, *node.outputs) if value)
    is_dynamic = any(isinstance(size, Expr) for value in values for size in value.fact.shape or ())
    cases = [(size, LANES) for size in AXIS_SIZES[1:] if is_dynamic]
    if any(node.kind == "Conv" for node in offer.nodes):
        cases.append((NOMINAL_SIZE, WIDE_LANES))
    for size, lanes in cases:
        new, old = ([cost_of(node, size, lanes) for node in some] for some in (offer.nodes, offer.dying))
        tolerated = spare + _TOLERATED_NODES * NODE + _TOLERATED * sum(cost.total for cost in old) // 100
        if _added_ticks(new, old) > tolerated:
            return True
    return False


def spare_ticks(run: Run, policy: Policy) -> int:
    """Give the time that one proposal may lose under a policy."""
    match policy:
        case Policy.PORTABLE:
            return min(_share(run, SCATTERS | INDEXED, 1), _MOST_FOR_PORTABILITY)
        case Policy.LONG_ROWS:
            return _share(run, {"IsNaN"}, NOMINAL_SIZE)
        case Policy.LONG_CACHE:  # all layers share the new shapes, so those count against the whole model
            return _share(run, {"Expand", "Tile"}, 1) + min(_share(run, set(), 1), NEW_SHAPES)
        case Policy.LONG_OUTPUT:
            return _share(run, set(), 1) // len(run.options.output_slices)
    return sys.maxsize if policy is Policy.AS_AT_LOAD else 0


def _share(run: Run, kinds: set[str], at: int) -> int:
    """Share out a small part of the model's time among the nodes of these kinds."""
    ticks, counts = run.round.once(_census, run.module, at)
    return _SPARE * ticks // 100 // max(sum(counts[kind] for kind in kinds), 1)


def _census(module: Module, at: int) -> tuple[int, Counter[str]]:
    """Estimate the time of the whole model, and count the nodes that work on data by their op."""
    nodes = list(module.nodes())
    return sum(cost_of(node, at).total for node in nodes), Counter(n.kind for n in nodes if not does_no_work(n))


def _added_ticks(new: Sequence[Cost], old: Sequence[Cost]) -> int:
    """Estimate by how much the new nodes are slower than the dying ones.

    The same kernel with less work is surely faster. But where a kernel gets more work, in all or in its largest node,
    the estimates may be off, so a part of that work counts twice.
    """
    ticks = sum(cost.total for cost in new) - sum(cost.total for cost in old)
    for kernel in {cost.kernel for cost in new if cost.own}:
        after, before = ([cost.own for cost in costs if cost.kernel == kernel] for costs in (new, old))
        ticks += _DOUBT * max(sum(after) - sum(before), max(after) - max(before, default=0), 0) // 100
    return ticks


def _naming_bytes(proposal: Proposal, old: Value, new: Value) -> int:
    """Give the bytes that names add to the file when the new value takes the place of the old one."""
    if new.producer in proposal.nodes:
        return -_SUFFIX  # it has the old name, which is unique already
    if proposal.is_constant(new) and (old.pinned or old.is_output):
        return storage_bytes(new) + len(old.name.encode())
    return lengthening(new, old.name) if old.is_output else lengthening(old, new.name)


def tie_breakers(nodes: Sequence[Node]) -> tuple[int, int, int]:
    """Give the fields of a price that follow its ticks."""
    depth = reads = 0
    for node in nodes:
        if node.kind != "Identity":  # it is what merging leaves, so nothing may win a tie against it
            depth += sum(value.depth for value in node.inputs if value and not value.fact.constant)
        reads += sum(value is not None for value in node.inputs)
    return len(nodes), depth, reads
