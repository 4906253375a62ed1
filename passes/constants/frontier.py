"""The folding pass: decide which constants to store, at the frontier where nodes that stay read them.

A fold's price is the bytes that it stores, less those of all that dies with it. Where the price is too high the
node stays, which moves the frontier one step up its chain.
"""

from collections.abc import Sequence
from typing import NamedTuple

from folding.errors import NotChanged, Reason
from folding.graph.editing import storage_bytes
from folding.graph.ir import Node, Value, computed_constants
from passes.constants.pool import is_tied
from passes.inference_guard import Concealed, kept_from_inference
from passes.run import Run

BYTES_PER_NODE = 4096  # the most that a fold may cost for each node that it removes, by default
_TRIFLE = 256  # bytes that any fold may cost: one output of several removes no node by itself
_SHARED_FROM = 64  # bytes; folds that only share a smaller constant, such as an axis, are priced apart


class Price(NamedTuple):
    bytes: int
    nodes: int
    granted: int = 0  # bytes that --fold-quantized asks for, beyond the allowance


def fold(run: Run) -> None:
    edits = -1
    while edits != run.editor.edits:  # what was too dear may be cheap once its siblings are stored
        edits = run.editor.edits
        _Frontier(run).decide()
        if not has_refusals(run):
            break


class _Frontier:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.open: dict[Node, int] = {}  # nodes that may yet go, with their position
        constants, nodes = [], list(run.module.nodes())
        self.unseen = unseen = kept_from_inference(nodes)
        for position, node in enumerate(nodes):
            if node not in unseen and (own := computed_constants(node.outputs)):
                constants += own
                if all(value in own or not (value.uses or value.pinned) for value in node.outputs if value):
                    self.open[node] = position
        self.waiting = {v: None for v in constants if v.pinned or any(reader not in self.open for reader in v.uses)}

    def decide(self) -> None:
        while self.waiting:
            values, self.waiting = list(self.waiting), {}
            costly = [value for value in values if not self._settled_alone(value)]
            if self.waiting:  # the frontier has moved, and those that are new on it may share a source
                self.waiting.update(dict.fromkeys(costly))
                continue
            offers = [offer for group, cone in self._groups(costly) for offer in self._offers(group, cone)]
            for _, group in sorted(offers, key=lambda offer: offer[0].bytes / max(offer[0].nodes, 1)):
                self._store_if_affordable(group)

    def _settled_alone(self, value: Value) -> bool:
        tensor = value.fact.tensor
        if not _is_live(value):
            return True
        if tensor is None:
            self._refuse(value, Reason.NOT_STORABLE, "its result is a sequence, which cannot be an initializer")
        elif tensor.poison is not None:
            self._refuse(value, Reason.UNDEFINED_RESULT, "the spec leaves some elements of its result undefined")
        elif (self.run.pool.holder(value.fact, value.graph) and not is_tied(value)) or self._price([value]).bytes <= 0:
            self._store([value])
        else:
            return False
        return True

    def _price(self, values: Sequence[Value]) -> Price:
        run = self.run
        holders, stored = [], {}
        for value in values:
            holder = None if is_tied(value) else run.pool.holder(value.fact, value.graph)
            if holder:
                holders.append(holder)
            else:
                stored[value if is_tied(value) else (value.graph.root, value.fact)] = storage_bytes(value)
        freed = run.editor.freed_by(values, holders)
        nodes = [item for item in freed if isinstance(item, Node)]
        granted = sum(map(_dequantized_bytes, nodes)) if run.options.max_growth is None else 0
        price = sum(stored.values()) - sum(map(run.editor.bytes_of, freed))
        granted = min(granted, max(price, 0))
        return Price(price - granted, len(nodes), granted)

    def _is_fair(self, price: Price) -> bool:
        return self.run.options.max_growth is not None or price.bytes <= max(BYTES_PER_NODE * price.nodes, _TRIFLE)

    def _groups(self, values: Sequence[Value]) -> list[tuple[list[Value], list[Node]]]:
        """Values that share a source, each group with the open nodes above it."""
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

    def _offers(self, group: list[Value], cone: list[Node]) -> list[tuple[Price, list[Value]]]:
        """What of a group is worth storing now. The rest is refused, or waits to be priced again."""
        price = self._price(group)
        if self._is_fair(price) and (len(group) == 1 or self.run.editor.affords(price.bytes)):
            return [(price, group)]
        prices = {value: self._price([value]) for value in group} if len(group) > 1 else {group[0]: price}
        dear = [
            value
            for value in group
            if not (self._is_fair(prices[value]) and self.run.editor.affords(prices[value].bytes))
        ]
        larger = self._larger_than_sources(group, cone)
        refused = [value for value in dear if value in larger] or (dear if len(dear) == len(group) else [])
        for value in refused:
            self._refuse_size(value, price if self._is_fair(price) else prices[value])
        self.waiting.update(dict.fromkeys(value for value in (group if refused else dear) if value not in refused))
        return [] if refused else [(prices[value], [value]) for value in group if value not in dear]

    def _larger_than_sources(self, group: list[Value], cone: list[Node]) -> set[Value]:
        """Values that take more bytes than what they could be computed from, given that the others are stored."""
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
        price = self._price(values)
        if self.run.editor.affords(price.bytes):
            self._store(values, price)
        elif len(values) == 1:
            self._refuse_size(values[0], price)
        else:
            self.waiting.update(dict.fromkeys(values))

    def _store(self, values: Sequence[Value], price: Price | None = None) -> None:
        if self.run.options.fold_quantized:
            self.run.editor.allowance += (price or self._price(values)).granted
        for value in values:
            self.run.pool.place(value)
        self.run.collect("unused")

    def _refuse_size(self, value: Value, price: Price) -> None:
        if self._is_fair(price):
            left = max(self.run.editor.allowance - self.run.editor.growth(), 0)
            detail = f"storing its result would add {price.bytes:,} bytes, and {left:,} are left of the allowance"
        else:
            nodes = f"{price.nodes} node{'s' * (price.nodes != 1)}"
            detail = f"storing its result would add {price.bytes:,} bytes to remove {nodes}"
        self._refuse(value, Reason.GROWTH, detail)

    def _refuse(self, value: Value, reason: Reason, detail: str) -> None:
        node = value.producer
        assert node
        node.refusal = NotChanged(reason, detail)
        if self.open.pop(node, None) is not None:
            self.waiting.update((v, None) for v in computed_constants(node.inputs) if v.producer not in self.unseen)


def _is_live(value: Value) -> bool:
    return value.producer is not None and value.producer.alive and bool(value.uses or value.pinned)


def _nbytes(value: Value) -> int:
    return value.fact.tensor.nbytes if value.fact.tensor else 0


def _dequantized_bytes(node: Node) -> int:
    return sum(map(_nbytes, filter(None, node.outputs))) if node.kind == "DequantizeLinear" else 0


def has_refusals(run: Run) -> bool:
    """Whether a fold was refused that other edits may yet allow."""
    refusals = (node.refusal for node in run.module.nodes() if node.refusal)
    return any(refusal.reason == Reason.GROWTH or isinstance(refusal, Concealed) for refusal in refusals)
