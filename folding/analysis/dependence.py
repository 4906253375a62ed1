"""Which inputs each node of the main graph depends on, and whether it depends on a random op."""

from collections.abc import Container, Iterable

from folding.errors import Reason
from folding.graph.annotations import InputAxis
from folding.graph.ir import Module, Node, Value, callee_of
from folding.shapes.dims import independent_atoms

CHANCE = 1  # in a set of sources. Each input has one of the higher bits.


def sources_of_nodes(module: Module, doubting: bool = False, by_shapes: bool = True) -> dict[Node, int]:
    """Give, for each node, the set of all that can change its results from one run to the next, as bits.

    With `doubting`, an op that onnxfold does not know counts as random. Without `by_shapes`, the result of a Shape
    depends on nothing, as if all axes were fixed.
    """
    of_value = input_bits(module)
    sources = {}
    for node in module.graph:
        bits = CHANCE if is_random(node, module, doubting) else 0
        for value in node.reads() if by_shapes or node.kind not in ("Shape", "Size") else ():
            bits |= of_value.get(value, 0)
        sources[node] = bits
        of_value.update((value, bits) for value in node.outputs if value)
    return sources


def steady_nodes(sources: dict[Node, int], chosen: int) -> dict[Node, None]:
    """List the nodes that depend on some of the chosen inputs, and on nothing else that changes."""
    return {node: None for node, bits in sources.items() if bits and not bits & ~chosen}


def other_axes(nodes: Iterable[Node], inputs: Container[str]) -> list[InputAxis]:
    """List the dynamic axes that the shapes of these nodes' results depend on, except those of these inputs."""
    sizes = (size for node in nodes for value in node.outputs if value for size in value.fact.shape or ())
    origins = dict.fromkeys(atom.origin for size in sizes for atom in independent_atoms(size))
    return [axis for axis in origins if isinstance(axis, InputAxis) and axis.input not in inputs]


def input_bits(module: Module) -> dict[Value, int]:
    return {value: 2 * CHANCE << position for position, value in enumerate(module.graph.inputs)}


def is_random(node: Node, module: Module, doubting: bool, calls: frozenset[object] = frozenset()) -> bool:
    """Tell whether a node, or one in its subgraphs or its function, may give other results for the same inputs."""
    signature, key = node.operation.signature, callee_of(node)
    if node.kind == "Dropout":
        training = node.inputs[2] if len(node.inputs) > 2 else None
        return training is not None and (training.tensor is None or bool(training.tensor.array().any()))
    keeps_state = node.frozen is not None and node.frozen.reason == Reason.RANDOM
    if (signature and signature.random) or (doubting and (keeps_state or not (signature or key in module.functions))):
        return True
    bodies = [*node.subgraphs.values(), *([module.functions[key]] if key in module.functions.keys() - calls else [])]
    return any(is_random(inner, module, doubting, calls | {key}) for body in bodies for inner in body)
