"""Compute each shape value from the earliest and cheapest source in scope.

Merging has left one node for each symbolic value. Here that node gives way to a shorter route, if there is one: the
Shape of a tensor that has these sizes, a Gather from a vector that holds them, or a Concat of vectors that exist.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from folding.dtypes import INT64
from folding.graph.ir import Graph, Node, Value
from folding.shapes.dims import Dim, Expr, Shape
from passes.rules.driver import settle
from passes.rules.rewriter import Rewriter, is_open
from passes.run import Run

_CANDIDATES = 6  # of the vectors and of the tensors that hold a size, the earliest so many are tried


class Route(NamedTuple):
    nodes: int  # that it adds
    reads: list[Value]
    build: Callable[[Rewriter], Value]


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
    if not _is_there(whole.get(sizes)):
        whole[sizes] = value
        for size in dict.fromkeys(sizes):
            if isinstance(size, Expr) and len(holders := [*filter(_is_there, parts.get(size, ()))]) < _CANDIDATES:
                parts[size] = [*holders, value]


def shorten(run: Run) -> None:
    for root in run.module.roots():
        if root.opset >= 7 and any(value and value.fact.symbols for node in root.walk() for value in node.outputs):
            _shorten(run, root, None)


def _shorten(run: Run, graph: Graph, outer: _Catalogue | None) -> None:
    catalogue = _Catalogue(outer)
    for given in graph.inputs:
        catalogue.add(given)
    for node in graph:
        for subgraph in node.subgraphs.values():
            _shorten(run, subgraph, catalogue)
        made = [node]
        value = node.outputs[0] if len(node.outputs) == 1 and is_open(node) else None
        if value and value.fact.symbols and value.fact.dtype == INT64 and len(value.fact.shape or ()) <= 1:
            made += _reroute(run, node, value, catalogue)
        for each in made:
            for output in filter(None, each.outputs if each.alive else ()):
                catalogue.add(output)


def _reroute(run: Run, node: Node, value: Value, catalogue: _Catalogue) -> list[Node]:
    best, best_gain = None, 0
    for route in _routes(value, catalogue, node.graph.opset):
        gain = sum(isinstance(item, Node) for item in run.editor.freed_by([value], route.reads)) - route.nodes
        if gain > best_gain or (best is None and gain == 0 and _is_earlier(route, node, catalogue)):
            best, best_gain = route, gain
    if best is None:
        return []
    edit = Rewriter(run, node)
    if edit.replace(value, best.build(edit)):
        settle(edit, "sources")
    return edit.emitted


def _is_earlier(route: Route, node: Node, catalogue: _Catalogue) -> bool:
    """Whether a route that is no shorter is the same Gather from an earlier vector: the later one may then go."""
    current = node.inputs[0]
    if node.kind != "Gather" or route.nodes != 1 or not current or not (symbols := route.reads[0].fact.symbols):
        return False
    holders = [catalogue.vectors.get(size, []) for size in symbols]
    return any(route.reads[0] in own and current in own[own.index(route.reads[0]) + 1 :] for own in holders)


def _given(source: Value) -> Route:
    return Route(0, [source], lambda edit: source)


def _routes(value: Value, catalogue: _Catalogue, opset: int) -> Iterator[Route]:
    symbols = value.fact.symbols or ()
    if value.fact.shape and (equal := catalogue.by_symbols.get(symbols)) and _is_there(equal):
        yield _given(equal)  # an earlier route may have made it
    yield from _picks(symbols, not value.fact.shape, catalogue, opset)
    if len(symbols) > 1:
        pieces = _pieces(symbols, catalogue, opset)
        if pieces and len(pieces) > 1:
            reads = [read for piece in pieces for read in piece.reads]
            nodes = 1 + sum(piece.nodes for piece in pieces)
            yield Route(nodes, reads, lambda edit: edit.emit("Concat", *(p.build(edit) for p in pieces), axis=0))


def _picks(symbols: Shape, scalar: bool, catalogue: _Catalogue, opset: int) -> Iterator[Route]:
    """The ways to read all these elements off one vector, or off one tensor's shape."""

    def gather(source: Value, sizes: Shape, via_shape: bool) -> Route:
        indices = [sizes.index(symbol) for symbol in symbols]

        def build(edit: Rewriter) -> Value:
            vector = edit.emit("Shape", source) if via_shape else source
            return edit.emit("Gather", vector, edit.integers(indices[0] if scalar else indices))

        return Route(1 + via_shape, [source], build)

    def shape(source: Value, **span: int) -> Route:
        return Route(1, [source], lambda edit: edit.emit("Shape", source, **span))

    first = next(symbol for symbol in symbols if isinstance(symbol, Expr))
    if not scalar and (whole := catalogue.by_shape.get(symbols)) and _is_there(whole):
        yield shape(whole)
    for vector in filter(_is_there, catalogue.vectors.get(first, ())):
        if set(symbols) <= set(vector.fact.symbols or ()):
            yield gather(vector, vector.fact.symbols or (), via_shape=False)
    for tensor in filter(_is_there, catalogue.tensors.get(first, ())):
        sizes = tensor.fact.shape or ()
        start = next((i for i in range(len(sizes)) if sizes[i : i + len(symbols)] == symbols), None)
        if start is not None and opset >= 15 and not scalar:
            yield shape(tensor, start=start, end=start + len(symbols))
        elif set(symbols) <= set(sizes):
            yield gather(tensor, sizes, via_shape=True)


def _pieces(symbols: Shape, catalogue: _Catalogue, opset: int) -> list[Route] | None:
    """Cut a vector into runs, each as long as possible, that are constant, exist, or take one node."""

    def constant(sizes: list[int]) -> Route:
        return Route(0, [], lambda edit: edit.integers(sizes))

    pieces: list[Route] = []
    while symbols:
        existing = (catalogue.by_symbols.get(symbols[:length]) for length in range(len(symbols), 0, -1))
        if vector := next(filter(_is_there, existing), None):
            pieces.append(_given(vector))
            run = vector.fact.symbols or ()
        else:
            run = tuple(next(groupby(symbols, type))[1])
            routes = [constant(fixed)] if (fixed := [s for s in run if isinstance(s, int)]) else []
            while not routes and run:
                routes = list(_picks(run, False, catalogue, opset))
                run = run if routes else run[:-1]
            if not routes:
                return None
            pieces.append(min(routes, key=lambda route: route.nodes))
        symbols = symbols[len(run) :]
    return pieces
