"""Compute each shape value from the earliest and cheapest source in scope.

Merging has left one node for each symbolic value. Here a shorter route replaces that node, if there is one: the
Shape of a tensor that has these sizes, a Gather from a vector that holds them, or a Concat of vectors that exist.
"""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from itertools import groupby
from typing import Any, NamedTuple

from folding import limits
from folding.analysis.cost import NODE, cost_of
from folding.analysis.modelled import is_open
from folding.dtypes import INT64
from folding.errors import NotChanged
from folding.graph.editing import freed_by
from folding.graph.ir import Graph, Node, Value, note_depth
from folding.shapes.dims import Dim, Expr, Shape
from folding.shapes.facts import static_shape
from passes.engine.committing import commit, leave_remark
from passes.engine.price import Price
from passes.engine.pricing import tie_breakers
from passes.engine.proposal import Proposal
from passes.run import Run

_CANDIDATES = 6  # of the vectors and of the tensors that hold a size, the earliest so many are tried


class _Call(NamedTuple):
    """A node of a route. Most routes lose, so they are priced in this form, and only the best becomes a proposal."""

    op_type: str
    inputs: tuple["Route", ...]
    attributes: tuple[tuple[str, int], ...] = ()


class _Integers(NamedTuple):
    numbers: tuple[int, ...] | int


Route = Value | _Call | _Integers


class _Catalogue:
    """What has been computed so far, in one scope and those around it."""

    def __init__(self, outer: "_Catalogue | None") -> None:
        tables: list[Any] = [ChainMap({}, table) for table in vars(outer).values()] if outer else [{}, {}, {}, {}]
        self.by_shape: MutableMapping[Shape, Value] = tables[0]
        self.by_symbols: MutableMapping[Shape, Value] = tables[1]
        self.tensors: MutableMapping[Dim, list[Value]] = tables[2]
        self.vectors: MutableMapping[Dim, list[Value]] = tables[3]

    def add(self, value: Value) -> None:
        """Enter a value under its sizes, unless one that is no deeper has them.

        The least deep value wins, not the first: the order of nodes must not decide what a second run finds.
        """
        fact = value.fact
        if fact.symbols and fact.dtype == INT64 and len(fact.shape or ()) == 1:
            sizes, whole, parts = fact.symbols, self.by_symbols, self.vectors
        elif fact.shape and fact.dtype:
            sizes, whole, parts = fact.shape, self.by_shape, self.tensors
        else:
            return
        rival = whole.get(sizes)
        if rival is None or value.depth < rival.depth or not _is_there(rival):
            whole[sizes] = value
            for size in dict.fromkeys(sizes):
                if isinstance(size, Expr):
                    holders = [*filter(_is_there, parts.get(size, ())), value]
                    parts[size] = sorted(holders, key=lambda holder: holder.depth)[:_CANDIDATES]


def _is_there(value: Value | None) -> bool:
    return value is not None and (value.producer is None or value.producer.alive)


def shorten(run: Run) -> None:
    for root in run.module.roots():
        if root.opset >= limits.OLDEST_OPSET and any(
            value and value.fact.symbols for node in root.walk() for value in node.outputs
        ):
            _shorten(run, root, None)


def _shorten(run: Run, graph: Graph, outer: _Catalogue | None) -> None:
    catalogue, held = _Catalogue(outer), run.round.held
    for given in graph.inputs:
        catalogue.add(given)
    for node in graph:
        for subgraph in node.subgraphs.values():
            _shorten(run, subgraph, catalogue)
        note_depth(node)  # the edits of this round have shortened many chains
        made, value = [node], node.outputs[0] if len(node.outputs) == 1 else None
        is_sizes = value and value.fact.symbols and value.fact.dtype == INT64 and len(value.fact.shape or ()) <= 1
        if value and is_sizes and is_open(node) and node not in held:
            made += _reroute(run, node, value, catalogue)
        for each in made:
            for output in each.outputs if each.alive else ():
                if output and (each not in held or output.fact.symbols):  # a fusion would take a held tensor away
                    catalogue.add(output)


def _reroute(run: Run, node: Node, value: Value, catalogue: _Catalogue) -> list[Node]:
    """Take the cheapest route that is accepted, and give the new nodes."""
    prices = {route: _price(route, value) for route in _routes(value, catalogue, node.graph.opset)}
    for route in sorted((route for route in prices if prices[route] < Price()), key=prices.__getitem__):
        proposal = Proposal(run, node)
        try:
            proposal.replace(value, _emitted(proposal, route))
        except NotChanged as refusal:
            leave_remark(node, refusal)
            continue
        if commit(proposal, "sources") is not None:
            return list(proposal.nodes)
    return []


def _price(route: Route, value: Value) -> Price:
    """Give the price of a route less that of all which would go with the value's node."""
    depths: dict[Route, int] = {}

    def depth_of(part: Route) -> int:
        if part not in depths:
            own = part.depth if isinstance(part, Value) else 0
            depths[part] = 1 + max(map(depth_of, part.inputs)) if isinstance(part, _Call) else own
        return depths[part]

    depth_of(route)
    calls = [part for part in depths if isinstance(part, _Call)]
    reads = [depths[given] for call in calls for given in call.inputs]
    freed = freed_by([value], {part for part in depths if isinstance(part, Value)})
    dying = [item for item in freed if isinstance(item, Node)]
    ticks = NODE * len(calls) - sum(cost_of(node).total for node in dying)
    return Price(ticks, *(new - old for new, old in zip((len(calls), sum(reads), len(reads)), tie_breakers(dying))))


def _emitted(proposal: Proposal, route: Route) -> Value:
    if isinstance(route, _Call):
        return proposal.emit(
            route.op_type, *(_emitted(proposal, part) for part in route.inputs), **dict(route.attributes)
        )
    return proposal.integers(route.numbers) if isinstance(route, _Integers) else route


def _routes(value: Value, catalogue: _Catalogue, opset: int) -> Iterator[Route]:
    symbols = value.fact.symbols or ()
    if value.fact.shape and (equal := catalogue.by_symbols.get(symbols)) and _is_there(equal):
        yield equal  # an earlier route may have made it
    yield from _picks(symbols, not value.fact.shape, catalogue, opset)
    if len(symbols) > 1 and len(pieces := _pieces(symbols, catalogue, opset)) > 1:
        yield _Call("Concat", tuple(pieces), (("axis", 0),))


def _picks(symbols: Shape, scalar: bool, catalogue: _Catalogue, opset: int) -> Iterator[Route]:
    """Yield the routes that read all these elements off one vector or one tensor's shape, those of one node first."""

    def gather(vector: Route, sizes: Shape) -> Route:
        if sizes == symbols and not scalar:
            return vector
        indices = tuple(map(sizes.index, symbols))
        return _Call("Gather", (vector, _Integers(indices[0] if scalar else indices)))

    first, wanted = next(symbol for symbol in symbols if isinstance(symbol, Expr)), set(symbols)
    if not scalar and (whole := catalogue.by_shape.get(symbols)) and _is_there(whole):
        yield _Call("Shape", (whole,))
    for vector in filter(_is_there, catalogue.vectors.get(first, ())):
        if wanted.issubset(vector.fact.symbols or ()):
            yield gather(vector, vector.fact.symbols or ())
    longer = []
    for tensor in filter(_is_there, catalogue.tensors.get(first, ())):
        if wanted.issubset(sizes := tensor.fact.shape or ()):
            start = next((i for i in range(len(sizes)) if sizes[i : i + len(symbols)] == symbols), None)
            if start is not None and opset >= 15 and not scalar:
                yield _Call("Shape", (tensor,), (("start", start), ("end", start + len(symbols))))
            else:
                longer.append(gather(_Call("Shape", (tensor,)), sizes))
    yield from longer


def _pieces(symbols: Shape, catalogue: _Catalogue, opset: int) -> list[Route]:
    """Cut a vector into runs, each as long as possible, that are constant, exist, or are picked from one source."""
    pieces: list[Route] = []
    while symbols:
        existing = (catalogue.by_symbols.get(symbols[:length]) for length in range(len(symbols), 0, -1))
        if vector := next(filter(_is_there, existing), None):
            pieces.append(vector)
            run = vector.fact.symbols or ()
        else:
            run = tuple(next(groupby(symbols, type))[1])
            route: Route | None = _Integers(fixed) if (fixed := static_shape(run)) else None
            while route is None and run:
                route = next(_picks(run, False, catalogue, opset), None)
                run = run if route else run[:-1]
            if route is None:
                return []
            pieces.append(route)
        symbols = symbols[len(run) :]
    return pieces
