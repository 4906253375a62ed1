"""The driver: it takes nodes from a worklist, asks each rule for a proposal, and commits the first that is accepted."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from folding import limits
from folding.analysis.modelled import is_open
from folding.graph.ir import Graph, Node, Value
from folding.graph.ordering import restore_order
from folding.kernels.registry import OWN_DOMAINS
from folding.ops.traits import RECURRENT
from passes.engine.committing import commit, leave_remark
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.rule import Rule
from passes.run import Run


def apply_rules(run: Run, rules: Sequence[Rule], nodes: Iterable[Node] | None = None) -> None:
    """Try the rules on these nodes or else on all, and again on the nodes around each edit."""
    by_root: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        if rule.name not in run.skipped and (rule.exact or not run.options.exact):
            for root in rule.roots:
                by_root[root].append(rule)
    visited: dict[str, set[Value]] = defaultdict(set)  # by rule
    worklist = deque(node for node in (run.module.nodes() if nodes is None else nodes) if node.kind in by_root)
    listed = set(worklist)
    edited: dict[Graph, None] = {}  # a new node may have gone before what it reads, or after a reader
    while worklist:
        listed.remove(node := worklist.popleft())
        if not _is_candidate(node):
            continue
        producers = {value.producer.kind for value in node.inputs if value and value.producer}
        for rule in by_root[node.kind]:
            if (rule.after and rule.after.isdisjoint(producers)) or not _passes_test(rule, node):
                continue
            touched = _attempt(rule, Proposal(run, node, rule.policy, visited[rule.name]))
            if touched is not None:
                again = [other for other in dict.fromkeys(touched) if other.kind in by_root and other not in listed]
                worklist.extendleft(reversed(again))
                listed.update(again)
                edited[node.graph] = None
                break
    for graph in edited:
        restore_order(graph)


def _is_candidate(node: Node) -> bool:
    has_result = node.outputs[0] is not None or node.kind in RECURRENT
    is_modern = node.graph.opset >= limits.OLDEST_OPSET or node.operation.domain in OWN_DOMAINS
    return node.alive and has_result and is_modern and is_open(node)


def _passes_test(rule: Rule, node: Node) -> bool:
    try:
        return rule.when is None or bool(rule.when(node))
    except Exception as error:
        leave_remark(node, error)
        return False


def _attempt(rule: Rule, proposal: Proposal) -> list[Node] | None:
    """Let a rule fill the proposal, and commit that. Give what `commit` gives."""
    root, proposal.rounds_anew = proposal.root, rule.rounds
    try:
        answer = rule.function(root, proposal)
        if isinstance(answer, Value) and root.outputs[0]:
            proposal.replace(root.outputs[0], answer)
        elif isinstance(answer, list):
            for old, new in zip(root.outputs, answer):
                if old and (old.uses or old.pinned):
                    proposal.replace(old, new)
    except Exception as error:
        leave_remark(root, error)
        return None
    if not answer or not proposal.replacements:
        return None
    if rule.policy is Policy.ANY_PRICE and proposal.run.avoids(root):
        proposal.policy = Policy.AVOIDING
    return commit(proposal, rule.name)
