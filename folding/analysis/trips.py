"""Count the iterations of a Loop whose body computes the condition, by evaluating the nodes that decide it."""

from folding.analysis.loops import While
from folding.analysis.numbering import Numbering
from folding.errors import NotChanged
from folding.graph.ir import Node, Value
from folding.shapes.facts import Fact


def counted_steps(loop: While, numbering: Numbering, most: int) -> int | None:
    """Count a loop's steps, up to `most + 1`. Give None if their number is known only at run time."""
    body, nodes = loop.body, deciding_part(loop)[0]
    if any(node.subgraphs or not node.operation.pure for node in nodes):
        return None
    values = [*body.inputs, *(value for node in nodes for value in node.outputs if value)]
    in_any_step = [value.fact for value in values]
    state, outputs = loop.state, list[Fact]()
    try:
        for step in range(most + 1):
            inputs = loop.next_step(step, state, outputs, numbering.facts)
            if inputs is None:
                return step
            for value, fact in zip(body.inputs, inputs):
                value.fact = fact
            for node in nodes:
                for output, fact in zip(node.outputs, numbering.results(node)[0]):
                    if output:
                        output.fact = fact
            outputs = [value.fact for value in body.sink.inputs if value]
            state = loop.state_after(outputs)
        return most + 1
    except NotChanged:
        return None
    finally:
        for value, fact in zip(values, in_any_step):
            value.fact = fact


def deciding_part(loop: While) -> tuple[list[Node], list[Value]]:
    """List the nodes of the body, and the values from outside it, that its condition depends on in any step."""
    body = loop.body
    carried = dict(zip(body.inputs[1:], zip(loop.node.inputs[1:], body.sink.inputs)))
    found, outer, pending = set[Node](), dict[Value, None](), [body.sink.inputs[0]]
    while pending:
        value = pending.pop()
        if value is None:
            continue
        if value.graph is not body:
            outer[value] = None
        elif value.producer is None:
            pending += carried.pop(value, ())
        elif value.producer not in found:
            found.add(value.producer)
            pending += value.producer.reads()
    return [node for node in body if node in found], list(outer)
