"""Move out of a Loop or Scan what is the same in every iteration: state that never changes, and work on it."""

from itertools import combinations

from onnx import ValueInfoProto

from folding.analysis.loops import Loop
from folding.dtypes import FLOATS, STRING
from folding.errors import Reason
from folding.graph import bodies
from folding.graph.annotations import declared_dims, fixed_size
from folding.graph.editing import lengthening
from folding.graph.ir import Node, Value
from folding.ops.traits import BROADCASTING, TOTAL, TOTAL_BY_RANK
from folding.shapes.dims import Shape
from passes.loops.candidates import is_repeatable, open_loops
from passes.run import Change, Run

_VALID = (Reason.RUNTIME_INPUT, Reason.GROWTH, Reason.INEXACT, Reason.TOO_LARGE, Reason.NOT_STORABLE)


def hoist(run: Run) -> None:
    for loop in open_loops(run):
        _bypass_fixed_state(run, loop)
        _move_nodes_out(run, loop)
        _drop_unread_results(run, loop)
        run.collect("hoist")


def _bypass_fixed_state(run: Run, loop: Loop) -> None:
    """Make the readers of state that never changes read its first value.

    Each step hands such state on as it got it, or sets it to that first value.
    """
    node, body = loop.node, loop.body
    slots = zip(node.inputs[loop.leading :], body.inputs[loop.leading :], body.sink.inputs[loop.skipped :])
    declared = {info.name: info for info in loop.declared.input} if _may_guess_shapes(loop) else {}
    for position, (first, during, after) in enumerate(list(slots)[: len(loop.state)]):
        if first and after and after.fact in (first.fact, during.fact):
            tells_more = during.name in declared and not _is_declared_as(declared[during.name], first)
            if not tells_more and run.budget.affords(lengthening(during, first.name)):
                bodies.reroute(run.editor, during, first, (reader for reader in during.uses if not reader.is_sink))
            if (last := node.outputs[position]) and last.uses:
                run.editor.forward(last, first, run.budget.affords_name)


def _may_guess_shapes(loop: Loop) -> bool:
    """Tell whether onnxruntime may have to infer the shape of a scan output from the body.

    It does so when a Loop takes no step, and what it can infer of the body must then not change.
    """
    rows = (
        loop.declared_row(i) for i, value in enumerate(loop.node.outputs[len(loop.state) :]) if value and value.uses
    )
    return loop.node.kind == "Loop" and not loop.surely_runs() and any(row is None or None in row for row in rows)


def _is_declared_as(info: ValueInfoProto, value: Value) -> bool:
    dims, shape = declared_dims(info), value.fact.shape
    if dims is None or shape is None:
        return shape is None
    # Where a size is fixed, the result will have it in the place of a name.
    pairs = zip(shape, dims)
    agree = (
        fixed_size(dim) == size or dim.dim_param if isinstance(size, int) else fixed_size(dim) is None
        for size, dim in pairs
    )
    return len(shape) == len(dims) and all(agree)


def _move_nodes_out(run: Run, loop: Loop) -> None:
    body, surely_runs = loop.body, loop.surely_runs()
    for node in list(body):
        is_fixed = all(value.graph is not body or _is_free_constant(value) for value in node.reads())
        if is_fixed and _may_move(node) and (surely_runs or _cannot_fail(node)):
            bodies.move_before(run.editor, node, loop.node)
            run.log.changes.append(Change(node, "hoist"))


def _is_free_constant(value: Value) -> bool:
    return value.tensor is not None and not (value.pinned or value.is_output)


def _may_move(node: Node) -> bool:
    if node.refusal and node.refusal.reason not in _VALID:
        return False
    if "quantize" in node.operation.op_type.lower():  # runtimes fuse it with its reader, but only in one graph
        return False
    inner = [node, *(other for graph in node.subgraphs.values() for other in graph.walk())]
    stays = any(value.is_output or value.pinned for value in node.outputs if value)
    return not stays and all(is_repeatable(other) and not other.frozen for other in inner)


def _cannot_fail(node: Node) -> bool:
    """Tell whether a node runs on all that its inputs may be.

    Moved before a loop of no steps, it meets values that it never did.
    """
    inputs = [value for value in node.inputs if value]
    if node.kind in TOTAL or all(value.fact.constant for value in node.outputs if value):
        return True
    shapes = [value.fact.shape for value in inputs if value.fact.shape is not None]
    if len(shapes) < len(inputs) or not _has_shape(node.outputs[0]):
        return False
    if node.kind == "Cast":
        return inputs[0].fact.dtype not in (0, STRING)
    if node.kind in TOTAL_BY_RANK:
        return all(value.fact.constant for value in inputs[1:])
    if node.kind == "MatMul":
        a, b = shapes
        return a[-1] == b[-2:][0] and _always_broadcast(a[:-2], b[:-2])
    may_divide_by_zero = node.kind in ("Div", "Mod") and inputs[0].fact.dtype not in FLOATS
    fits = all(_always_broadcast(a, b) for a, b in combinations(set(shapes), 2))
    return node.kind in BROADCASTING and fits and not may_divide_by_zero


def _has_shape(value: Value | None) -> bool:
    return value is not None and value.fact.shape is not None


def _always_broadcast(a: Shape, b: Shape) -> bool:
    return all(x == y or 1 in (x, y) for x, y in zip(a[::-1], b[::-1]))


def _drop_unread_results(run: Run, loop: Loop) -> None:
    node, body, carried = loop.node, loop.body, len(loop.state)
    unread = set()
    for position, value in enumerate(node.outputs):
        if value and (value.uses or value.pinned):
            continue
        if position < carried:
            own_end = {body.sink: [loop.skipped + position]}
            is_idle = body.inputs[loop.leading + position].uses in ({}, own_end)
        else:
            is_idle = node.kind == "Loop"  # the attributes of a Scan list its outputs
        if is_idle:
            unread.add(position)
    if node.operation.version < 11 and unread.issuperset(range(carried)):
        unread.discard(0)  # it had to carry a value then
    if 0 < len(unread) < len(node.outputs):
        bodies.drop_results(run.editor, node, unread, carried)
        run.log.changes.append(Change(node, "hoist"))
