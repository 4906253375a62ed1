"""Put root causes into words: for one node, and ranked over the whole model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce
from operator import or_

from folding.analysis.arguments import operand, result
from folding.analysis.work import elements_of
from folding.errors import CopiesStopped, OnnxFoldError, Reason, Stopped, listing, nearest, printable
from folding.graph.ir import Node, label_of
from folding.kernels.registry import OWN_DOMAINS
from onnxfold.reporting.causes import Cause, named, own_refusal, way_out
from onnxfold.reporting.controls import controls_of
from onnxfold.reporting.tracing import Causes
from passes.run import Run

_MOST_SHOWN = 10
_MOST_STOPS = 3  # Slices and Expands that cannot move, those of the largest tensors


@dataclass(frozen=True)
class RootCause:
    """Something that keeps nodes from being folded or rewritten, other than the data that they work on."""

    reason: Reason
    subject: str
    way_out: str  # the option that lifts it; blank if none does
    nodes: tuple[str, ...]  # all that it holds back
    alone: int  # how many of them nothing else holds back
    path: tuple[tuple[str, str], ...]  # op type and name of each node from the cause to one that it blocks


def ranked_causes(causes: Causes) -> list[RootCause]:
    """List one root cause for each family of causes, those that keep the most nodes first."""
    held: dict[object, dict[Node, Cause]] = defaultdict(dict)
    members: dict[object, int] = defaultdict(int)
    alone: Counter[object] = Counter()
    for node, bits in causes.of_node.items():
        if bits & causes.run_time or _is_moot(node):
            continue
        for cause, own in causes.by_family(bits):
            held[cause.family][node] = cause
            members[cause.family] |= own
            alone[cause.family] += own == bits
    ranked = []
    for key, nodes in sorted(held.items(), key=lambda item: -len(item[1])):
        first, others = next(causes.listed(members[key])), members[key].bit_count() - 1
        subject = f"{first}, and {others} more like it" if others else str(first)
        path = tuple((node.operation.op_type, label_of(node)) for node in causes.path(*next(reversed(nodes.items()))))
        ranked.append(RootCause(first.reason, subject, first.way_out, tuple(map(label_of, nodes)), alone[key], path))
    return ranked


def _is_moot(node: Node) -> bool:
    """Tell whether a node is only a Slice or an Expand that could not move, and a user can do nothing about that."""
    is_stuck = isinstance(node.remark, Stopped) and not (node.proto and way_out(node.remark.reason))
    return is_stuck and not all(value.fact.constant or value.fact.symbols for value in node.inputs if value)


def why(node: Node, causes: Causes) -> tuple[Reason, str, str]:
    """Give the reason that a node was kept, a sentence on it, and the options that would fold it."""
    bits = causes.of_node[node]
    ways = [cause.way_out for cause, _ in causes.by_family(bits)] if not bits & causes.run_time else [""]
    advice = " ".join(dict.fromkeys(ways)) if all(ways) else ""
    if refusal := own_refusal(node) or _stop_of(node, causes):
        return refusal.reason, refusal.detail, advice
    formal = node.operation.signature.inputs if node.operation.signature and not node.subgraphs else ()
    needs: list[str] = []
    reads = node.reads() if bits & causes.run_time else controls_of(node) or node.reads()
    for position, value in enumerate(node.inputs if formal else reads):
        own = (bits if node.kind in ("Shape", "Size") else causes.of_value.get(value, 0)) if value else 0
        if own and value and len(needs) < 4:
            name = formal[position].name if len(node.inputs) <= len(formal) else f'"{value.name}"'
            name = f"the shape of {name}" if node.kind in ("Shape", "Size") else name
            needs.append(f"{name}, which comes from {_joined(causes.listed(own & causes.run_time or own))}")
    order = (Reason.RUNTIME_INPUT, Reason.UNKNOWN_SHAPE, Reason.DYNAMIC_AXIS, Reason.OVERRIDABLE_INITIALIZER)
    reason = next((reason for reason in order if bits & causes.of_reason[reason]), Reason.BLOCKED_INPUT)
    detail = f"it needs {'; and '.join(dict.fromkeys(needs)) or 'a value that is known only at run time'}"
    return reason, f"{detail}; {node.remark}" if _makes_copies(node) else detail, advice


def _stop_of(node: Node, causes: Causes) -> Stopped | None:
    """Give the reason why a Slice or an Expand of data does not move. For others, why they do not fold matters more."""
    works_on_data = causes.of_values(node.inputs[:1]) & causes.run_time
    return node.remark if works_on_data and isinstance(node.remark, Stopped) else None


def _makes_copies(node: Node) -> bool:
    return isinstance(node.remark, CopiesStopped)


def _joined(causes: Iterable[Cause]) -> str:
    first = [str(cause) for cause, _ in zip(causes, range(4))]
    return " and ".join(first[:3]) + " and more" * (len(first) > 3)


def explain_model(causes: Causes) -> str:
    lines = []
    if unlowered := [f'"{label_of(node)}"' for node in causes.of_node if node.operation.domain in OWN_DOMAINS]:
        lines += [f"No runtime knows the framework nodes that are left: {listing(unlowered, 3)}.", ""]
    lines += _ranking(causes) or ["Nothing more can be folded: every node that is left needs the values of an input."]
    stuck = list(filter(_has_telling_remark, causes.of_node))
    slices = [node for node in stuck if _stop_of(node, causes) and not _makes_copies(node)]
    stops = [
        (elements_of(operand(node).fact), f"{named(node)} reads only a part of its input", node) for node in slices
    ]
    stops += [
        (elements_of(result(node).fact), f"{named(node)} repeats its input", node)
        for node in filter(_makes_copies, stuck)
    ]
    if stops := sorted(stops, key=lambda stop: -stop[0])[:_MOST_STOPS]:
        lines += ["", *(f"{what}, but {node.remark}." for _, what, node in stops)]
    return "\n".join(map(printable, lines))


def _has_telling_remark(node: Node) -> bool:
    """Leave out what would not be faster anyway. Of a node that onnxfold made, only a stop by rounding is of use."""
    reason = node.remark and node.remark.reason
    return reason not in (None, Reason.SLOWER) if node.proto else reason in (Reason.INEXACT, Reason.LAST_BITS)


def _ranking(causes: Causes) -> list[str]:
    if not (ranked := ranked_causes(causes)):
        return []
    held = [bits for node, bits in causes.of_node.items() if not (bits & causes.run_time or _is_moot(node))]
    lines = [
        f"These causes keep {len(held)} of the result's {len(causes.of_node)} nodes from being folded or rewritten:"
    ]
    lines += ["", "  nodes  alone  cause"]
    for cause in ranked[:_MOST_SHOWN]:
        lines.append(f"  {len(cause.nodes):5}  {cause.alone:5}  {cause.subject}")
        lines += [f"{'':16}to fix this: {cause.way_out}"] if cause.way_out else []
    if len(ranked) > _MOST_SHOWN:
        lines.append(f"{'':16}and {len(ranked) - _MOST_SHOWN} more causes")
    lines += ["", 'A node can have several causes. "Alone" counts the nodes that have no other cause.']
    axes = sum(causes.bit(cause) for cause in causes.listed(causes.of_reason[Reason.DYNAMIC_AXIS]) if not cause.node)
    if freed := [bits for bits in held if bits and not bits & ~axes]:
        flags = " ".join(dict.fromkeys(axis.way_out for axis in causes.listed(reduce(or_, freed))))
        lines.append(f"{flags} would fold up to {len(freed)} of these nodes.")
    return lines


def explain_node(run: Run, causes: Causes, name: str) -> str:
    """Explain why a node was kept or removed. `name` is its name, that of an output, or a pattern for these."""

    def names(node: Node) -> list[str]:
        given = [*(node.proto.output if node.proto else ()), *(value.name for value in node.outputs if value)]
        return [each for each in (node.name, *given) if each]

    gone = {change.node: change.rule for change in run.log.changes if not change.node.alive}
    everything = [*causes.of_node, *gone]
    found = [node for node in everything if name in names(node)][:1]
    found = found or [node for node in everything if any(fnmatchcase(each, name) for each in names(node))]
    if not found and name in run.module.names:
        return printable(f'"{name}" is an input or a constant of the model, not the result of a node.')
    if not found:
        raise OnnxFoldError(
            f'the model has no node or value "{name}"{nearest(name, (n for e in everything for n in names(e)))}'
        )

    def matching_name(node: Node) -> str:
        return name if name in names(node) else next(each for each in names(node) if fnmatchcase(each, name))

    blocks = [
        [f'{node.operation.op_type} "{matching_name(node)}" was removed: {describe_change(gone[node])}.']
        if node in gone
        else _why_kept(node, causes)
        for node in found[:_MOST_SHOWN]
    ]
    blocks += [[f"And {len(found) - _MOST_SHOWN} more nodes match."]] if len(found) > _MOST_SHOWN else []
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _why_kept(node: Node, causes: Causes) -> list[str]:
    reason, detail, advice = why(node, causes)
    lines = [f'{node.operation.op_type} "{label_of(node)}" is kept ({reason}): {detail}.']
    bits = causes.of_node[node]
    liftable = [v for v in node.reads() if (own := causes.of_value.get(v, 0)) and not own & causes.run_time]
    shown = sum({causes.bit(cause) for value in liftable for cause in causes.listed(causes.of_value[value])})
    for cause, _ in zip(causes.listed(shown if bits & causes.run_time else bits), range(3)):
        path = causes.path(node, cause)
        steps = [f'{step.operation.op_type} "{label_of(step)}"' for step in path]
        steps = steps if path[0] is cause.node else [cause.subject, *steps]
        steps = steps if len(steps) <= 8 else [*steps[:4], f"({len(steps) - 7} more)", *steps[-3:]]
        lines += [f"  {steps[0]}", *(f"    -> {step}" for step in steps[1:])] if len(steps) > 1 else []
    ways = dict.fromkeys(cause.way_out for cause in causes.listed(shown))
    if advice:
        works_on_data = causes.of_values(node.outputs) & causes.run_time
        lines.append(f"To {'rewrite' if works_on_data else 'fold'} it, use {advice}.")
    elif ways and all(ways):
        values = listing(f'"{value.name}"' for value in liftable)
        lines.append(f"No option folds it, but {' '.join(ways)} would make {values} constant.")
    else:
        lines.append("No command-line option folds it.")
    return lines


_CHANGES = {
    "fold": "its result is a constant",
    "unused": "nothing reads its result",
    "unused_function": "nothing calls its function",
    "branch": "the condition of the If is known",
    "hoist": "it is the same in every iteration of its loop",
    "unroll": "its loop was unrolled",
    "repeat": "an earlier value is equal to its result",
    "no_op": "its result is its input",
    "unread": "only a part of its result is read, and only that is computed",
    "precompute": "the model that runs once computes it",
    "opset": "it has another form at the new opset",
    "ranks": "it works on fewer axes",
    "sources": "its shape value is taken from a cheaper source",
}


def describe_change(rule: str) -> str:
    return _CHANGES.get(rule) or f"the rule {rule} rewrote it"
