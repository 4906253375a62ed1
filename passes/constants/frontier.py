"""The folding pass: decide which constants to store, at the *frontier* where the remaining nodes read them.

A fold's cost is the bytes that it stores, less those of everything that is removed with it. Where the cost is too high
the node is kept, which moves the frontier one node further up.
"""

from collections.abc import Sequence
from typing import NamedTuple

from folding.errors import Declined, NotChanged, Reason
from folding.graph.editing import freed_by
from folding.graph.ir import Node, Value, computed_constants
from passes.constants.invalid_readers import kept_from_inference
from passes.constants.pool import is_tied
from passes.constants.tying import TIED, TIED_FROM
from passes.engine.budget import storage_bytes
from passes.run import Run

BYTES_PER_NODE = 4096  # the most that a fold may cost for each node that it removes, by default
_TRIFLE = 256  # bytes that any fold may cost: one output of several removes no node by itself
_SHARED_FROM = 64  # bytes; folds that only share a smaller constant, such as an axis, are costed apart


class Growth(NamedTuple):
    bytes: int
    nodes: int
    granted: int = 0  # bytes that --fold-quantized asks for, beyond the allowance


def fold(run: Run) -> None:
    _Frontier(run).decide()


class _Frontier:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.open: dict[Node, int] = {}  # nodes that may yet go, with their position
        self.refused: set[Node] = set()
        constants, nodes = [], list(run.module.nodes())
        self.unseen = unseen = kept_from_inference(nodes)
        for position, node in enumerate(nodes):
            if node not in unseen and (own := computed_constants(node.outputs)):
                constants += own
                if all(value.fact.constant or not (value.uses or value.pinned) for value in node.outputs if value):
                    self.open[node] = position
        self.waiting = {v: None for v in constants if v.pinned or any(reader not in self.open for reader in v.uses)}

    def decide(self) -> None:
        while self.waiting:
            values, self.waiting = list(self.waiting), {}
            costly = [value for value in values if not self._settled_alone(value)]
            if self.waiting:  # the frontier has moved, and those that are new on it may share a source
                self.waiting.update(dict.fromkeys(costly))
                continue
            groups = self._groups(costly)
            offers = [offer for group, cone in groups for offer in self._offers(group, cone)]
            for _, group in sorted(offers, key=lambda offer: offer[0].bytes / max(offer[0].nodes, 1)):
                self._store_if_affordable(group)
            for _, cone in groups:
                self._refuse_hopeless(cone)

    def _settled_alone(self, value: Value) -> bool:
        tensor = value.fact.tensor
        if not _is_live(value):
            return True
        if tensor is None:
            self._refuse(value, Reason.NOT_STORABLE, "its result is a sequence, which cannot be an initializer")
        elif tensor.poison is not None:
            self._refuse(value, Reason.UNDEFINED_RESULT, "the spec leaves some elements of its result undefined")
        elif self.run.options.tie_weights and _turns_shared_weight(value):
            self._refuse(value, TIED.reason, TIED.detail)
        elif (self.run.pool.holder(value.fact, value.graph) and not is_tied(value)) or self._cost([value]).bytes <= 0:
            self._store([value])
        elif value.producer and self.run.avoids(value.producer):
            try:
                cost = self._cost([value])
                self.run.budget.grant(cost.bytes + cost.granted)
                self._store([value], Growth(0, 0))
            except Declined as refusal:
                self._refuse(value, refusal.reason, refusal.detail)
        else:
            return False
        return True

    def _cost(self, values: Sequence[Value]) -> Growth:
        run = self.run
        holders, stored = set(), {}
        for value in values:
            holder = None if is_tied(value) else run.pool.holder(value.fact, value.graph)
            if holder:
                holders.add(holder)
            else:
                stored[value if is_tied(value) else (value.graph.root, value.fact)] = storage_bytes(value)
        freed = freed_by(values, holders)
        nodes = [item for item in freed if isinstance(item, Node)]
        granted = sum(map(_dequantized_bytes, nodes)) if run.options.max_growth is None else 0
        cost = sum(stored.values()) - sum(map(run.budget.bytes_of, freed))
        granted = min(granted, max(cost, 0))
        return Growth(cost - granted, len(nodes), granted)

    def _is_fair(self, cost: Growth) -> bool:
        return self.run.options.max_growth is not None or cost.bytes <= max(BYTES_PER_NODE * cost.nodes, _TRIFLE)

    def _groups(self, values: Sequence[Value]) -> list[tuple[list[Value], list[Node]]]:
        """Group the values that share a source, and give each group with the open nodes above it."""
        leaders = list(range(len(values)))

        def leader(i: int) -> int:
            while leaders[i] != i:
                leaders[i] = i = leaders[leaders[i]]
            return i

        owners: dict[object, int] = {}
        for index, value in enumerate(values):
            pending = [value] if _is_live(value) else []
            while pending:
                current = pending.pop()
                node, tensor = current.producer if current.producer in self.open else None, current.fact.tensor
                shared = [node] if node else []
                for item in (*shared, current.fact) if tensor and tensor.nbytes >= _SHARED_FROM else shared:
                    if item in owners:
                        leaders[leader(owners[item])] = leader(index)
                    else:
                        owners[item] = index
                        pending += node.reads() if node and item is node else ()
        groups: dict[int, tuple[list[Value], list[Node]]] = {}
        for index, value in enumerate(values):
            if _is_live(value):
                groups.setdefault(leader(index), ([], []))[0].append(value)
        for item, index in owners.items():
            if isinstance(item, Node):
                groups[leader(index)][1].append(item)
        return list(groups.values())

    def _offers(self, group: list[Value], cone: list[Node]) -> list[tuple[Growth, list[Value]]]:
        """List the parts of a group that are worth storing now, with their costs.

        The rest is refused, or waits to be costed again.
        """
        cost = self._cost(group)
        if self._is_fair(cost) and (len(group) == 1 or self.run.budget.affords(cost.bytes)):
            return [(cost, group)]
        costs = {value: self._cost([value]) for value in group} if len(group) > 1 else {group[0]: cost}
        dear = {v: None for v in group if not (self._is_fair(costs[v]) and self.run.budget.affords(costs[v].bytes))}
        larger = self._larger_than_sources(group, cone)
        refused = {value: None for value in dear if value in larger} or (dear if len(dear) == len(group) else {})
        for value in refused:
            self._refuse_size(value, cost if self._is_fair(cost) else costs[value])
        self.waiting.update(dict.fromkeys(value for value in (group if refused else dear) if value not in refused))
        return [] if refused else [(costs[value], [value]) for value in group if value not in dear]

    def _refuse_hopeless(self, cone: list[Node]) -> None:
        """Move the frontier past all that is too large even if the whole cone went with it, without a walk for each."""
        nodes = [node for node in cone if node in self.open and node.alive]
        if any(node.subgraphs or _dequantized_bytes(node) or self.run.avoids(node) for node in nodes):
            return
        sources = {value for node in nodes for value in node.inputs if value and value.tensor}
        saving = sum(map(self.run.budget.bytes_of, nodes)) + sum(map(self.run.budget.bytes_of, sources))
        for node in sorted(nodes, key=self.open.__getitem__, reverse=True):
            value = node.outputs[0]
            if value in self.waiting and value.fact.tensor and not self.run.pool.holder(value.fact, value.graph):
                least = Growth(storage_bytes(value) - saving, len(nodes))
                if not (self._is_fair(least) and self.run.budget.affords(least.bytes)):
                    del self.waiting[value]
                    self._refuse_size(value, least, "at least ")

    def _larger_than_sources(self, group: list[Value], cone: list[Node]) -> set[Value]:
        """Find the values that take more bytes than what they could be computed from, if the others are stored."""
        members, least = set(group), dict[Value, int]()
        larger = set()
        for node in sorted(cone, key=self.open.__getitem__):
            sources = sum(0 if value in members else least.get(value, _nbytes(value)) for value in node.reads())
            for value in filter(None, node.outputs):
                least[value] = min(sources, _nbytes(value))
                if _nbytes(value) > sources:
                    larger.add(value)
        return larger

    def _store_if_affordable(self, values: list[Value]) -> None:
        values = [value for value in values if _is_live(value)]
        cost = self._cost(values)
        if self.run.budget.affords(cost.bytes):
            self._store(values, cost)
        elif len(values) == 1:
            self._refuse_size(values[0], cost)
        else:
            self.waiting.update(dict.fromkeys(values))

    def _store(self, values: Sequence[Value], cost: Growth | None = None) -> None:
        if self.run.options.fold_quantized:
            self.run.budget.allowance += (cost or self._cost(values)).granted
        if self.run.log.examples.wants("fold"):
            nodes = [item for item in freed_by(values) if isinstance(item, Node)]
            self.run.log.examples.offer("fold", nodes, [], {value: value for value in values})
        for value in values:
            self.run.pool.place(value)
        self.run.collect("unused")

    def _refuse_size(self, value: Value, cost: Growth, bound: str = "") -> None:
        if self._is_fair(cost):
            left = self.run.budget.left()
            detail = (
                f"storing its result would add {bound}{cost.bytes:,} bytes, and {left:,} are left of the allowed growth"
            )
        else:
            nodes = f"{cost.nodes} node{'s' * (cost.nodes != 1)}"
            detail = f"storing its result would add {bound}{cost.bytes:,} bytes to remove {nodes}"
        self._refuse(value, Reason.GROWTH, detail)

    def _refuse(self, value: Value, reason: Reason, detail: str) -> None:
        node = value.producer
        assert node
        if node not in self.refused:  # the first output that must be computed is the reason why the node is kept
            node.refusal = NotChanged(reason, detail)
            self.refused.add(node)
        if self.open.pop(node, None) is not None:
            self.waiting.update((v, None) for v in computed_constants(node.inputs) if v.producer not in self.unseen)


def _turns_shared_weight(value: Value) -> bool:
    weight = value.producer.inputs[0] if value.producer and value.producer.kind == "Transpose" else None
    return bool(weight and weight.tensor and weight.tensor.nbytes >= TIED_FROM and len(weight.uses) > 1)


def _is_live(value: Value) -> bool:
    return value.producer is not None and value.producer.alive and bool(value.uses or value.pinned)


def _nbytes(value: Value) -> int:
    return value.fact.tensor.nbytes if value.fact.tensor else 0


def _dequantized_bytes(node: Node) -> int:
    return sum(map(_nbytes, filter(None, node.outputs))) if node.kind == "DequantizeLinear" else 0
