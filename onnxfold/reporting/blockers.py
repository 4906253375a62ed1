"""The error for a model that cannot be converted to another opset."""

from __future__ import annotations

from collections import defaultdict
from shlex import quote

from folding.dtypes import FLOATS
from folding.errors import NotChanged, OnnxFoldError, Reason
from folding.graph.ir import Node, label_of
from onnxfold.reporting.causes import way_out
from onnxfold.reporting.tracing import Causes
from passes.stages import Blocked


def error_for(blocked: Blocked) -> OnnxFoldError:
    """List each kind of node that is in the way, with one example and the options that may help."""
    run, target, lines = blocked.run, blocked.run.options.opset or 0, []
    kinds: dict[tuple[str, Reason], list[tuple[Node, NotChanged]]] = defaultdict(list)
    for node, refusal in blocked.blockers:
        if node:
            kinds[node.operation.op_type, refusal.reason].append((node, refusal))
        else:
            lines.append(f"  {refusal.detail}")
    causes = Causes(run.module)
    for (op_type, _), found in sorted(kinds.items(), key=lambda item: -len(item[1])):
        (node, refusal), count = found[0], len(found)
        which = f'{op_type} "{label_of(node)}"'
        which = f'{count:,} {op_type} nodes, such as "{label_of(node)}"' if count > 1 else which
        lines.append(f"  {which}: {refusal.detail}.")
        if options := dict.fromkeys(option for pair in found for option in _options_for(*pair, causes)):
            lines.append(f"    To fix this, try {' '.join(list(options)[:4])}")
    side = "lowest" if blocked.nearest > target else "highest"
    last = f"Without further options, the {side} opset that works is {blocked.nearest}."
    return OnnxFoldError(f"the model cannot be converted to opset {target}, so nothing was written", *lines, last)


def _options_for(node: Node, refusal: NotChanged, causes: Causes) -> list[str]:
    if refusal.reason not in (Reason.RUNTIME_INPUT, Reason.DYNAMIC_AXIS):
        return [option] if (option := way_out(refusal.reason)) else []
    values, options = [value for value in node.inputs if value], []
    for value in values[1:] if refusal.reason == Reason.RUNTIME_INPUT else ():
        if value in node.graph.root.inputs and not value.proto and value.fact.dtype not in FLOATS:
            options.append(f"--input-value {quote(f'{value.name}=VALUE')}")
    arguments = causes.of_values(values[1:] if len(values) > 1 else values)
    found = 0 if arguments & causes.run_time else arguments
    if refusal.reason == Reason.DYNAMIC_AXIS:
        found |= causes.of_shapes(values)
    return options + [cause.way_out for cause in causes.listed(found) if cause.way_out]
