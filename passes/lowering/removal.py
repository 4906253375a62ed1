"""The pass that removes avoided ops, and leaves a remark on each one that is kept."""

from functools import partial

from folding import limits
from folding.analysis.modelled import READ_BY_RULES
from folding.errors import Declined, NotChanged, Reason
from folding.graph.ir import Node, callee_of
from passes.engine.driver import apply_rules
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import Answer, Rule, rules_in
from passes.lowering import (
    activations,
    arithmetic,
    attention,
    bodies,
    fills,
    logic,
    masks,
    movement,
    normalizations,
    padding,
    products,
    quantization,
    recurrent,
    reductions,
    sampling,
    signals,
)
from passes.lowering.fusing import as_standard_op
from passes.lowering.microsoft import attention as fused_attention
from passes.lowering.microsoft import layers, packed, quantized
from passes.opsets.converting import converted
from passes.rules import RULES
from passes.run import Run

_FORMULAS = rules_in(
    *(movement, padding, fills, masks, logic, arithmetic, activations, reductions, normalizations, products),
    *(attention, recurrent, quantization, sampling, signals, bodies, layers, fused_attention, quantized, packed),
)
LOWERINGS = (as_standard_op, *_FORMULAS)
_BY_KIND = {kind: rule for rule in _FORMULAS for kind in rule.roots}  # of two for one op, the later takes more


def offer_lowerings(run: Run) -> None:
    """Let proposals spell out an op that is avoided or that the opset lacks, when a rule asks for it."""
    run.lowerings = {kind: partial(_checked, rule) for kind, rule in _BY_KIND.items()}
    run.convert = converted


def _checked(rule: Rule, node: Node, proposal: Proposal) -> Answer:
    if obstacle := _obstacle(proposal.run, rule):
        raise Declined(obstacle.reason, obstacle.detail)
    if node.kind in READ_BY_RULES:
        READ_BY_RULES[node.kind].require(node)
    answer = rule.function(node, proposal)
    proposal.rounds_anew |= not rule.exact
    return answer


def remark_unremoved(run: Run) -> None:
    """Leave a remark on each avoided op, if the pass that removes them is skipped."""
    for node in run.module.nodes() if "avoid" in run.skipped else ():
        if run.avoids(node):
            node.remark = NotChanged(Reason.EXCLUDED, "the pass that removes avoided ops does not run")


def remove_avoided(run: Run) -> None:
    """Remove the avoided ops. Where no lowering applies, any rule that removes one will do, even at a loss."""
    nodes = [node for node in run.module.nodes() if run.avoids(node)]
    for node in nodes:
        node.remark = _why_it_stays(run, node)
    kinds = {node.kind for node in nodes}
    rules = [
        rule._replace(roots=tuple(kinds.intersection(rule.roots)), policy=Policy.ANY_PRICE)
        for rule in (*LOWERINGS, *RULES)
    ]
    apply_rules(run, rules)


def _obstacle(run: Run, rule: Rule) -> NotChanged | None:
    if rule.name in run.skipped:
        return NotChanged(Reason.EXCLUDED, f"the rule {rule.name}, which would remove it, is in --skip-passes")
    if run.options.exact and not rule.exact:
        return NotChanged(Reason.INEXACT, "written with other ops, it may round differently")
    return None


def _why_it_stays(run: Run, node: Node) -> NotChanged:
    """Give the remark for an avoided op that stays. A rule that tries to remove it may leave a better one."""
    if 0 < node.graph.opset < limits.OLDEST_OPSET:
        return NotChanged(Reason.UNSUPPORTED_OPSET, f"nothing is rewritten before opset {limits.OLDEST_OPSET}")
    if callee_of(node) in run.module.functions:
        return NotChanged(
            Reason.NO_LOWERING, "it calls a local function, which --inline-functions would replace by its body"
        )
    if node.kind in ("If", "Loop", "Scan"):
        what = "condition" if node.kind == "If" else "number of iterations"
        return NotChanged(Reason.RUNTIME_INPUT, f"its {what} is known only at run time")
    obstacle = _obstacle(run, _BY_KIND[node.kind]) if node.kind in _BY_KIND else None
    return obstacle or NotChanged(
        Reason.NO_LOWERING, f"onnxfold cannot write this {node.operation.op_type} with other ops"
    )
