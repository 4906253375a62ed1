"""Compute each shape value from the earliest and cheapest source in scope.

Merging has left one node for each symbolic value. Here that node gives way to a shorter route, if there is one: the
Shape of a tensor that has these sizes, a Gather from a vector that holds them, or a Concat of vectors that exist.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from itertools import groupby

from folding import limits
from folding.analysis.modelled import is_open
from folding.dtypes import INT64
from folding.errors import NotChanged
from folding.graph.ir import Graph, Node, Value
from folding.shapes.dims import Dim, Expr, Shape
from passes.engine.committing import Policy, commit, leave_remark, objection
from passes.engine.pricing import quote
from passes.engine.proposal import Proposal
from passes.run import Run

_CANDIDATES = 6  # of the vectors and of the tensors that hold a size, the earliest so many are tried


Route = Callable[[Proposal], Value]


class _Catalogue:
    """What has been computed so far, in one scope and those around it."""

    def __init__(self, outer: "_Catalogue | None") -> None:
        self.by_shape: ChainMap[Shape, Value] = outer.by_shape.new_child() if outer else ChainMap()
        self.by_symbols: ChainMap[Shape, Value] = outer.by_symbols.new_child() if outer else ChainMap()
        self.tensors: ChainMap[Dim, list[Value]] = outer.tensors.new_child() if outer else ChainMap()
        self.vectors: ChainMap[Dim, list[Value]] = outer.vectors.new_child() if outer else ChainMap()

    def add(self, value: Value) -> None:
        fact = value.fact
        if fact.symbols and fact.dtype == INT64 and len(fact.shape or ()) == 1:
            _enter(value, fact.symbols, self.by_symbols, self.vectors)
        elif fact.shape and fact.dtype:
            _enter(value, fact.shape, self.by_shape, self.tensors)


def _is_there(value: Value | None) -> bool:
    return value is not None and (value.producer is None or value.producer.alive)


def _enter(value: Value, sizes: Shape, whole: ChainMap[Shape, Value], parts: ChainMap[Dim, list[Value]]) -> None:
    """Enter a value in the catalogue under these sizes, unless one that is no deeper has them.

    The least deep value wins, not the first: the order of nodes must not decide what a second run finds.
    """
    rival = whole.get(sizes)
    if rival is None or not _is_there(rival) or value.depth < rival.depth:
        whole[sizes] = value
        for size in dict.fromkeys(sizes):
            if isinstance(size, Expr):
                holders = [*filter(_is_there, parts.get(size, ())), value]
                parts[size] = sorted(holders, key=lambda holder: holder.depth)[:_CANDIDATES]


def shorten(run: Run) -> None:
    for root in run.module.roots():
        if root.opset >= limits.OLDEST_OPSET and any(
            value and value.fact.symbols for node in root.walk() for value in node.outputs
        ):
            _shorten(run, root, None)


def _shorten(run: Run, graph: Graph, outer: _Catalogue | None) -> None:
    catalogue = _Catalogue(outer)
    for given in graph.inputs:
        catalogue.add(given)
    for node in graph:
        for subgraph in node.subgraphs.values():
            _shorten(run, subgraph, catalogue)
        made = [node]
        value = node.outputs[0] if len(node.outputs) == 1 and is_open(node) and node not in run.held else None
        if value and value.fact.symbols and value.fact.dtype == INT64 and len(value.fact.shape or ()) <= 1:
            made += _reroute(run, node, value, catalogue)
        for each in made:
            for output in filter(None, each.outputs if each.alive else ()):
                if each not in run.held or output.fact.symbols:  # a fusion would take a tensor of its pattern away
                    catalogue.add(output)


def _reroute(run: Run, node: Node, value: Value, catalogue: _Catalogue) -> list[Node]:
    """Take the cheapest route if it pays, and give the new nodes."""
    offers = []
    for route in _routes(value, catalogue, node.graph.opset):
        proposal = Proposal(run, node)
        try:
            proposal.replace(value, route(proposal))
        except NotChanged as refusal:
            leave_remark(node, refusal)
            continue
        proposal.finish()
        offer = quote(proposal)
        if not objection(proposal, offer, Policy.CHEAPER):
            offers.append((offer.price, proposal))
    best = min(offers, key=lambda pair: pair[0])[1] if offers else None
    return list(best.nodes) if best and commit(best, "sources") is not None else []


def _given(source: Value) -> Route:
    return lambda proposal: source


def _routes(value: Value, catalogue: _Catalogue, opset: int) -> Iterator[Route]:
    symbols = value.fact.symbols or ()
    if value.fact.shape and (equal := catalogue.by_symbols.get(symbols)) and _is_there(equal):
        yield _given(equal)  # an earlier route may have made it
    yield from _picks(symbols, not value.fact.shape, catalogue, opset)
    if len(symbols) > 1 and len(pieces := _pieces(symbols, catalogue, opset)) > 1:
        yield lambda proposal: proposal.emit("Concat", *(piece(proposal) for piece in pieces), axis=0)


def _picks(symbols: Shape, scalar: bool, catalogue: _Catalogue, opset: int) -> Iterator[Route]:
    """Yield the routes that read all these elements off one vector or one tensor's shape, those of one node first."""

    def gather(vector: Route, sizes: Shape) -> Route:
        indices = [sizes.index(symbol) for symbol in symbols]
        return lambda p: p.emit("Gather", vector(p), p.integers(indices[0] if scalar else indices))

    def shape(source: Value, **span: int) -> Route:
        return lambda proposal: proposal.emit("Shape", source, **span)

    first = next(symbol for symbol in symbols if isinstance(symbol, Expr))
    if not scalar and (whole := catalogue.by_shape.get(symbols)) and _is_there(whole):
        yield shape(whole)
    for vector in filter(_is_there, catalogue.vectors.get(first, ())):
        if set(symbols) <= set(vector.fact.symbols or ()):
            yield gather(_given(vector), vector.fact.symbols or ())
    longer = []
    for tensor in filter(_is_there, catalogue.tensors.get(first, ())):
        sizes = tensor.fact.shape or ()
        start = next((i for i in range(len(sizes)) if sizes[i : i + len(symbols)] == symbols), None)
        if start is not None and opset >= 15 and not scalar:
            yield shape(tensor, start=start, end=start + len(symbols))
        elif set(symbols) <= set(sizes):
            longer.append(gather(shape(tensor), sizes))
    yield from longer


def _pieces(symbols: Shape, catalogue: _Catalogue, opset: int) -> list[Route]:
    """Cut a vector into runs, each as long as possible, that are constant, exist, or are picked from one source."""

    def constant(sizes: list[int]) -> Route:
        return lambda proposal: proposal.integers(sizes)

    pieces: list[Route] = []
    while symbols:
        existing = (catalogue.by_symbols.get(symbols[:length]) for length in range(len(symbols), 0, -1))
        if vector := next(filter(_is_there, existing), None):
            pieces.append(_given(vector))
            run = vector.fact.symbols or ()
        else:
            run = tuple(next(groupby(symbols, type))[1])
            route = constant(fixed) if (fixed := [s for s in run if isinstance(s, int)]) else None
            while route is None and run:
                route = next(_picks(run, False, catalogue, opset), None)
                run = run if route else run[:-1]
            if route is None:
                return []
            pieces.append(route)
        symbols = symbols[len(run) :]
    return pieces
