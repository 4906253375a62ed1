"""Put the nodes of a graph in the order of their dependencies."""

from heapq import heapify, heappop, heappush

from folding.errors import OnnxFoldError, listing
from folding.graph.ir import Graph, Node, label_of


def restore_order(graph: Graph) -> None:
    nodes = list(graph)
    later = set(nodes)
    for node in nodes:
        if any(value.producer in later for value in node.reads()):
            break
        later.remove(node)
    if not later:
        return
    for node in in_order(nodes):
        node.unlink()
        node.link_before(graph.sink)


def in_order(nodes: list[Node]) -> list[Node]:
    """Sort nodes by their dependencies, as close to the given order as possible. A cycle is an error."""
    position = {node: i for i, node in enumerate(nodes)}
    needs = [{position[v.producer] for v in node.reads() if v.producer in position} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for reader, producers in enumerate(needs):
        for producer in producers:
            readers[producer].append(reader)
    ready = [i for i, producers in enumerate(needs) if not producers]
    heapify(ready)
    order = []
    while ready:
        order.append(done := heappop(ready))
        for reader in readers[done]:
            needs[reader].remove(done)
            if not needs[reader]:
                heappush(ready, reader)
    if len(order) < len(nodes):
        path: dict[int, None] = {}
        current = next(i for i, producers in enumerate(needs) if producers)
        while current not in path:
            path[current] = None
            current = min(needs[current])
        cycle = list(path)[list(path).index(current) :]
        raise OnnxFoldError(f"the graph has a cycle, through {listing((label_of(nodes[i]) for i in cycle), 5)}")
    return [nodes[i] for i in order]
