"""Find a layer in the graph, with the Add that is its bias."""

from contextlib import suppress

from folding.analysis.arguments import operand, result
from folding.errors import NotChanged, matched
from folding.graph.ir import Node, Value
from passes.engine.proposal import Proposal
from passes.linear.decoding import LAYERS, affine_of, data_of, layer_of, weights_position
from passes.linear.layer import Layer, composed


def _biased(layer: Layer, add: Node | None) -> tuple[Layer, Node | None]:
    """Join a MatMul's layer with the Add after it, if that is a bias."""
    if add and matched(layer.node).kind == "MatMul":
        with suppress(NotChanged):
            return composed(layer, affine_of(add, layer, layer.outputs, layer.axis, (layer.outputs,))), add
    return layer, None


def layer_at(proposal: Proposal, node: Node) -> tuple[Layer, Node | None]:
    return _biased(layer_of(node), proposal.sole_reader(result(node), "Add"))


def layer_giving(proposal: Proposal, value: Value) -> tuple[Layer, Node | None]:
    """Find the layer that gives this value to one reader alone, and the Add that is its bias."""
    if add := proposal.sole_source(value, "Add"):
        layer, add = _biased(layer_of(matched(proposal.sole_source(matched(data_of(add)), "MatMul"))), add)
        return layer, matched(add)
    return layer_of(matched(proposal.sole_source(value, *LAYERS))), None


def input_of(layer: Layer) -> Value:
    return matched(data_of(matched(layer.node)))


def copies_weights(layer: Layer) -> bool:
    """Tell whether the node's old weights would stay beside new ones."""
    node = matched(layer.node)
    weights = operand(node, weights_position(node))
    return not layer.is_stored and (len(weights.uses) > 1 or weights.pinned)
