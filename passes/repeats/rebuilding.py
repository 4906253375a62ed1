"""The pass `repeats` moves Expand, Tile and similar ops down, so that work on a repeated tensor is done once.

For q of shape [1, 100, 64]:

    e = Expand(q, [n, 100, 64])               h = MatMul(q, w)        a constant, if q is one
    h = MatMul(e, w)                  ->      y = Add(h, x)           which broadcasts
    y = Add(h, x)

1. `folding/analysis/repeats.py` says which copies a *source* makes: here n of them along axis 0.
2. `planning.py` walks forwards. The axis map of MatMul says that axis 0 of h is axis 0 of e, so h repeats as e does.
   In the Add the copies meet x, which has none, and there they *vanish*.
3. This module rebuilds each connected *region* on one copy, as one proposal. Where a reader needs the copies after all,
   they are made right before it. `products.py` has the MatMul whose one side repeats in blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf

from folding.analysis.arguments import operand, result, shape_of
from folding.analysis.repeats import SOURCES, Repeat, one_copy
from folding.dtypes import INT64
from folding.errors import CopiesStopped, NotChanged, Reason, Stopped, matched, require, required
from folding.graph.ir import Node, Value, label_of
from folding.ops.traits import RESHAPES
from folding.shapes.dims import Dim, Shape
from passes.engine.builder import in_shape, resized, stretched
from passes.engine.proposal import Proposal
from passes.engine.regions import Planning, Refusals, reads_shape, rewritable_graphs, rewrite_regions
from passes.engine.sizes import Places, size_vector
from passes.repeats.planning import Plan, Planner, Role
from passes.repeats.products import grouped_product
from passes.run import Run

_MOST_BELOW = 64  # nodes that are searched for the one to blame
_NO_MAKER = NotChanged(
    Reason.RUNTIME_INPUT, "a later node needs the repeated tensor, and no single node could make it there"
)
_UNPROFITABLE = NotChanged(Reason.SLOWER, "that would not be faster")
_FURTHER_DOWN = "further down,"


def compute_once(run: Run) -> None:
    for graph in rewritable_graphs(run):
        if any(node.kind in SOURCES for node in graph):
            planning = rewrite_regions(run, graph, "repeats", partial(_Planning, run, True))
            if any(node.alive and plan.role is Role.GROUPS for node, plan in planning.planner.plans.items()):
                planning = rewrite_regions(run, graph, "repeats", partial(_Planning, run, False))  # with fewer nodes
            planner = planning.planner
            for node in planner.sources:
                if node.alive and (not node.remark or isinstance(node.remark, Stopped)):
                    node.remark = _why_it_stops(node, planner)


class _Planning(Planning):
    def __init__(self, run: Run, may_regroup: bool, nodes: Sequence[Node], stopped: Refusals) -> None:
        super().__init__(run, nodes, stopped)
        self.may_regroup = may_regroup  # or else a product of grouped heads broadcasts
        self.planner = Planner(run, stopped)
        self.planner.plan(nodes)
        self._vectors: dict[Dim, Value] = {}  # the first value that gives each size as a vector of one element
        for value in (value for node in nodes for value in node.outputs[:1] if value):
            if value.fact.symbols and value.fact.shape == (1,) and value.fact.dtype == INT64:
                self._vectors.setdefault(value.fact.symbols[0], value)

    def hopeless(self) -> Refusals:
        return {node: _cause_below(node, self.planner) for node in self.planner.dead_ends()}

    def planned(self) -> list[Node]:
        """List the nodes that do without some copies. A source alone is no region."""
        return [node for node, plan in self.planner.plans.items() if any(plan.takes.values())]

    def neighbours(self, node: Node) -> Iterator[Node | None]:
        plans = self.planner.plans
        yield from (operand(node, position).producer for position, taken in plans[node].takes.items() if taken)
        for value in (value for value in node.outputs if value and value in self.planner.known):
            for reader, positions in value.uses.items():
                if reader in plans and any(map(plans[reader].takes.get, positions)):
                    yield reader

    def rebuilder(self, proposal: Proposal, region: Sequence[Node]) -> Callable[[Node], None]:
        proposal.made_constant = set(region)  # the planner lets a held node in only if it folds
        return _Region(proposal, self, set(region)).rebuild

    def vector_before(self, node: Node, size: Dim) -> Value | None:
        """Give the vector of a size if it is computed before this node, so that it cannot depend on it."""
        vector = self._vectors.get(size)
        maker = vector and vector.producer
        return vector if maker and maker.alive and self.position.get(maker, inf) < self.position[node] else None


class _Region:
    def __init__(self, proposal: Proposal, planning: _Planning, inside: set[Node]) -> None:
        self.proposal, self.planning, self.planner, self.inside = proposal, planning, planning.planner, inside
        self.node = proposal.root  # that is being rebuilt
        self.small: dict[Value, Value] = {}  # for an old value, its one copy
        self.places = Places(*proposal.graph.root.inputs)

    def rebuild(self, node: Node) -> None:
        self.node = node
        for old, new in zip(node.outputs, self._rebuilt(node, self.planner.plans[node])):
            if old:
                self._serve(old, new)

    def _locate(self, size: Dim) -> tuple[Value, int] | None:
        vector = self.planning.vector_before(self.node, size)
        return (vector, 0) if vector else self.places.get(size)

    def _serve(self, old: Value, new: Value) -> None:
        """Keep the one copy of a value for the region, and give its other readers what they had."""
        proposal, known = self.proposal, self.planner.known.get(old)
        if known is None:
            proposal.replace(old, new)
            return
        require(
            new.fact.shape == one_copy(shape_of(old), known.repeat), Reason.SHAPE_MISMATCH, "its sizes are in doubt"
        )
        self.small[old] = new
        self.places.note(new)
        others = [reader for reader in old.uses if reader not in self.inside]
        if not old.pinned and all(reads_shape(reader, old) for reader in others):
            for reader in others:
                sizes = required(result(reader).fact.symbols)
                proposal.replace(result(reader), size_vector(proposal, sizes, self._locate))
        elif self.planner.plans[matched(old.producer)].role is not Role.SOURCE:
            proposal.replace(old, self._taken(old, {}))

    def _taken(self, value: Value, without: Repeat) -> Value:
        """Give a value with all its copies but these."""
        if value not in self.small:
            self.places.note(value)
            return value
        proposal, known, data = self.proposal, self.planner.known[value], self.small[value]
        made = {axis: copies for axis, copies in known.repeat.items() if axis not in without}
        shape = one_copy(shape_of(value), without)
        if not made:
            return data
        require(known.can_be_made(made), _NO_MAKER.reason, _NO_MAKER.detail)
        if all(copies.own == 1 for copies in made.values()):
            return stretched(proposal, data, shape, self._locate)
        if known.enlarger and made == known.repeat:
            return resized(proposal, known.enlarger, data, shape, self._locate)
        counts = tuple(made[axis].outer if axis in made else 1 for axis in range(len(shape)))
        return proposal.emit("Tile", data, size_vector(proposal, counts, self._locate))

    def _rebuilt(self, node: Node, plan: Plan) -> list[Value]:
        proposal, shape = self.proposal, one_copy(shape_of(result(node)), plan.known.repeat)
        inputs = [value and self._taken(value, plan.takes.get(i, {})) for i, value in enumerate(node.inputs)]
        data = matched(inputs[0])
        if plan.role is Role.SOURCE:
            return [self._original(node, data, shape)]
        if node.kind in RESHAPES:
            return [proposal.inheriting(node, in_shape(proposal, data, shape, self._locate))]
        if node.kind == "MatMul":
            product = grouped_product(proposal, node, plan, inputs, self._locate, self.planning.may_regroup)
            return [product or proposal.copy(node, *inputs)]
        return proposal.copy_all(node, inputs)

    def _original(self, source: Node, data: Value, shape: Shape) -> Value:
        """Give what a source makes copies of, with as many axes as they have."""
        proposal = self.proposal
        if source.kind == "ConstantOfShape":
            return proposal.copy(source, proposal.integers([1] * len(shape)))
        if source.kind != "Expand":
            return data
        data = in_shape(proposal, data, (1,) * (len(shape) - len(shape_of(data))) + shape_of(data), self._locate)
        if shape_of(data) == shape:
            return data
        # An axis that may or may not be stretched is no repeat, and still needs its Expand.
        target = required(operand(source, 1).fact.symbols)
        target = (1,) * (len(shape) - len(target)) + target
        sizes = tuple(1 if size == own else entry for size, own, entry in zip(shape, shape_of(data), target))
        return proposal.emit("Expand", data, size_vector(proposal, sizes, self._locate))


def _cause_below(node: Node, planner: Planner) -> NotChanged:
    """Give the refusal of the first node below this one that needs all copies."""
    below = [node]
    for each in below:
        if refusal := planner.stopped.get(each):
            if each is node or refusal.detail.startswith(_FURTHER_DOWN):
                return refusal
            name = f'{each.operation.op_type} "{label_of(each)}"'
            return NotChanged(refusal.reason, f"{_FURTHER_DOWN} {name} must be kept as it is, since {refusal.detail}")
        values = (value for value in each.outputs if value and value in planner.known and len(below) < _MOST_BELOW)
        below += [reader for value in values for reader in value.uses]
    return _NO_MAKER


def _why_it_stops(source: Node, planner: Planner) -> CopiesStopped | None:
    value = result(source)
    readers = [reader for reader in value.uses if not reads_shape(reader, value)]
    if not readers or readers[0].is_sink:
        return None
    reader = next((reader for reader in readers if reader in planner.stopped), readers[0])
    why = planner.stopped.get(source) or planner.stopped.get(reader, _UNPROFITABLE)
    return CopiesStopped(
        why.reason, f'it cannot be moved below {reader.operation.op_type} "{label_of(reader)}": {why.detail}'
    )
