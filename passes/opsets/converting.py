"""Convert nodes to the opset of their graph. From opset 18 to 11, for example:

    m = ReduceMean(x, [-1])                     m = ReduceMean<axes = [-1]>(x)
    y = HardSwish(m)                   ->       h = HardSigmoid<alpha = 0.1667>(m)
                                                y = Mul(m, h)

A node goes through each version of its op on the way (`calls.py`). If one of them cannot express it, or the op does
not exist at the end, it takes its lowering, whose nodes are converted in turn. A constant result is the last resort.
"""

from __future__ import annotations

from itertools import pairwise
from math import inf
from typing import NamedTuple

from folding.analysis.arguments import constant_of
from folding.errors import NotChanged, Reason, refusal_from, require
from folding.graph.ir import Node, Value, callee_of, label_of
from folding.graph.ordering import restore_order
from folding.ops.operations import Operation
from folding.ops.schemas import has_op, signature_of, versions_of
from passes.engine.builder import cast
from passes.engine.committing import commit
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.next_tools import default_session, quirks
from passes.next_tools.inference_guard import breaches
from passes.opsets import downward, resizing, upward  # noqa: F401 (they register)
from passes.opsets.calls import DOWN, UP, Call
from passes.run import Run

# For each op that was given a new name, that name and the opset from which it has it.
RENAMED = {"Upsample": ("Resize", 10), "Scatter": ("ScatterElements", 11)}

_HELPER_OPSET = 18  # the oldest opset in which the changes spell their own nodes


class Blocker(NamedTuple):
    node: Node | None  # None if it is the model as a whole
    refusal: NotChanged


def name_at(op_type: str, opset: int) -> str:
    """Give the name that an op has at an opset."""
    for old, (new, since) in RENAMED.items():
        if op_type in (old, new):
            return new if opset >= since else old
    return op_type


def convert_nodes(run: Run, opset: int) -> list[Blocker]:
    """Convert every standard node of a swept model, and list those that cannot be."""
    graphs = [graph for root in run.module.roots() for graph in root.graphs()]
    old_faults = {refusal.detail for _, refusal in default_session.broken_by_opset(run.module.nodes())}
    for graph in graphs:
        graph.operations, graph.opset = graph.operations.at(opset), opset
    blockers = [
        Blocker(node, NotChanged(Reason.BAD_ATTRIBUTE, f"it {how}")) for node, how in breaches(run.module.nodes())
    ]
    for node in list(run.module.nodes()):
        if node.alive and not node.operation.domain and node.operation.opset != opset:
            try:
                _convert(run, node)
            except Exception as error:
                blockers.append(Blocker(node, refusal_from(error)))
    for graph in graphs:
        restore_order(graph)
    broken = default_session.broken_by_opset(run.module.nodes())
    return blockers + [Blocker(node, refusal) for node, refusal in broken if refusal.detail not in old_faults]


def _convert(run: Run, node: Node) -> None:
    source, opset, proposal = node.operation, node.graph.opset, Proposal(run, node, Policy.AVOIDING)
    is_standard = has_op(source.op_type, source.opset)
    is_defined = min(versions_of(source.op_type), default=inf) <= source.opset  # if only as a deprecated op
    if not is_defined and (callee_of(node) in run.module.functions or not has_op(source.op_type, opset)):
        return  # It is a local function, or one of onnxruntime's own ops.
    if source.fault and not is_standard:
        raise source.fault
    if node.kind.endswith("Loss") and node.graph.root is not run.module.graph:  # the caller then inlines the function
        raise NotChanged(Reason.UNKNOWN_SHAPE, "in a function, it is not known whether its labels fit its scores")
    is_same = is_standard and has_op(source.op_type, opset) and len(_versions(source.op_type, source.opset, opset)) == 1
    if is_same and not any(value and quirks.loses_kernel(node, value.fact.dtype) for value in node.inputs[:1]):
        node.operation = node.graph.operations.get("", source.op_type, source.protos, source.outputs)
        return
    if source.fault:
        raise source.fault
    if node.refusal and node.refusal.reason == Reason.BAD_AXIS:  # runtimes check that only for some versions
        raise node.refusal
    answer = _restated(node, proposal, in_place=True)
    if isinstance(answer, Operation):
        node.operation = answer
        return
    for old, new in zip(node.outputs, answer):
        if old and (old.uses or old.pinned or not proposal.replacements):
            proposal.replace(old, new)
    node.remark = None
    if commit(proposal, "opset") is None:
        raise proposal.refusal or node.remark or NotChanged(Reason.UNSUPPORTED_OPSET, "it could not be replaced")


def converted(node: Node, proposal: Proposal) -> list[Value]:
    """Emit a new node that was spelled at another opset, and give its results."""
    answer = _restated(node, proposal, in_place=False)
    assert isinstance(answer, list)
    return answer


def _restated(node: Node, proposal: Proposal, in_place: bool) -> list[Value] | Operation:
    """Give the values that replace a node. With `in_place`, give its new operation if nothing else must change."""
    try:
        with proposal.at(max(node.operation.opset, _HELPER_OPSET)):
            return _through_versions(node, proposal, in_place)
    except NotChanged as error:
        refusal = refusal_from(error)
    if guard := node.frozen or (proposal.run.options.guard(node.kind, label_of(node)) if in_place else None):
        raise NotChanged(guard.reason, f"{refusal.detail}, and {guard.detail}")
    if node.kind in proposal.run.lowerings and not node.subgraphs:
        try:
            return proposal.lowered(node)
        except NotChanged as error:
            refusal = NotChanged(error.reason, f"{refusal.detail}, and {error.detail}")
    tensors = [constant_of(value) for value in node.outputs]
    if all(tensors):
        return [proposal.constant(tensor) for tensor in tensors if tensor]
    raise refusal


def _versions(op_type: str, source: int, target: int) -> list[tuple[str, int]]:
    """List the versions of an op that lie between two opsets, in the order of the way, each with the op's name."""
    step = 1 if target > source else -1
    found: dict[tuple[str, int], None] = {}
    for opset in range(source, target + step, step):
        name = name_at(op_type, opset)
        if older := [version for version in versions_of(name) if version <= opset]:
            found[name, max(older)] = None
    return list(found)


def _through_versions(node: Node, proposal: Proposal, in_place: bool) -> list[Value] | Operation:
    source, opset, call = node.operation, proposal.graph.opset, Call(node, proposal)
    if not has_op(name_at(source.op_type, opset), opset):
        later = [version for version in versions_of(source.op_type) if version > opset]
        since = next((version for version in later if has_op(source.op_type, version)), source.opset)
        raise NotChanged(Reason.NO_LOWERING, f"{source.op_type} exists only from opset {since}")
    way = _versions(source.op_type, source.opset, opset)
    for old, new in pairwise(way):
        change = UP.get(new) if opset > source.opset else DOWN.get(old)
        if change and (values := change(call)):
            return values
        call.op_type = new[0]
        call.move_to(signature_of("", *new))
    call.signature = signature_of("", call.op_type, opset)
    call.fit_types()
    operation = call.operation()
    is_same = call.inputs == node.inputs[: len(call.inputs)] and not any(node.inputs[len(call.inputs) :])
    is_same = is_same and call.op_type == source.op_type and not call.afterwards
    if in_place and is_same and node.proto and _edit_attributes(call):
        del node.inputs[len(call.inputs) :]
        return operation
    require(not (node.frozen or node.subgraphs), Reason.UNSUPPORTED_OPSET, "it needs another form at opset {}", opset)
    values = proposal.add(operation, call.inputs, node)
    for step in reversed(call.afterwards):
        values[0] = step(values[0])
    return [
        cast(proposal, new, old.fact.dtype) if old and old.fact.dtype and new.fact.dtype else new
        for old, new in zip(node.outputs, values)
    ]


def _edit_attributes(call: Call) -> bool:
    """Delete the attributes that the call has lost from the node's proto. Give False if that is not all it takes."""
    proto, formal = call.node.proto, call.signature.attributes or {}
    assert proto
    given = {attribute.name for attribute in proto.attribute if call.keeps(attribute.name)}
    if any(name not in given and value != formal[name].default for name, value in call.attributes.items()):
        return False
    for position in reversed(range(len(proto.attribute))):
        if proto.attribute[position].name not in given:
            del proto.attribute[position]
    return True
