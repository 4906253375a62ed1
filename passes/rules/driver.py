"""Apply the rules from one worklist until none fires. They use the facts of the sweep; nothing is inferred again
but the nodes that they make or rewire."""

from collections import deque

from folding.dtypes import NUMPY
from folding.errors import NotChanged, refusal_from
from folding.graph.ir import Node, Value
from folding.kernels.registry import OWN_DOMAINS
from passes.rules import algebra, gemm, layout, lowering, slices, structure, targets, weights  # noqa: F401 (they register)
from passes.rules.rewriter import RULES, Rewriter, Rule, is_open, result
from passes.run import Change, Run

_OLDEST_OPSET = 7  # before it, broadcasting and several ops worked in other ways
# Each op takes these types from another opset on, and runtimes have kernels for few.
_NARROW = frozenset(code for code, dtype in NUMPY.items() if dtype.itemsize == 1 and dtype.isbuiltin != 1)


def rule_names() -> dict[str, tuple[str, ...]]:
    """By family."""
    return {rule.family: tuple(other.name for other in RULES if other.family == rule.family) for rule in RULES}


def apply_rules(run: Run) -> None:
    by_root: dict[str, list[Rule]] = {}
    for rule in RULES:
        if rule.name not in run.skipped and (rule.exact or not run.options.exact):
            for root in rule.roots:
                by_root.setdefault(root, []).append(rule)
    editor = run.editor
    editor.rewired.clear()
    editor.lost_readers.clear()
    edits = -1
    while by_root and edits != editor.edits:  # a pattern may reach further than the neighbours that are put back
        edits = editor.edits
        worklist = deque(node for node in run.module.nodes() if node.kind in by_root)
        while worklist:
            node = worklist.popleft()
            if node.alive and is_open(node) and node.outputs[0] and _is_plain(node):
                edit = Rewriter(run, node)
                for rule in by_root.get(node.kind, ()):
                    if _fires(rule, node, edit):
                        worklist.extendleft(reversed(settle(edit, rule.name)))
                        break


def _is_plain(node: Node) -> bool:
    """Whether other ops can stand in for this one. The rules that lower a node look into that themselves."""
    usual = node.graph.opset >= _OLDEST_OPSET and result(node).fact.dtype not in _NARROW
    return usual or node.operation.domain in OWN_DOMAINS


def _fires(rule: Rule, node: Node, edit: Rewriter) -> bool:
    try:
        answer = rule.function(node, edit)
    except NotChanged:
        return False
    except Exception as error:
        node.refusal = refusal_from(error)
        edit.run.collect("unused")
        return False
    return edit.replace(result(node), answer) if isinstance(answer, Value) else bool(answer)


def settle(edit: Rewriter, name: str) -> list[Node]:
    """Clean up after a rewrite, bring the facts up to date, and give the nodes where a rule may apply now."""
    run, editor = edit.run, edit.editor
    run.credit(edit.root, name)
    run.collect(name)
    if edit.root.alive:
        run.changes.append(Change(edit.root, name))
    touched = [node for node in dict.fromkeys((*edit.emitted, *editor.rewired)) if node.alive]
    for node in touched:
        if node is not node.graph.sink:
            run.unsettled |= run.sweep.revisit(node)
    # What is known of a node with subgraphs comes from sweeping them whole.
    run.unsettled |= any(node.graph.owner for node in (edit.root, *touched))
    touched += (next(iter(value.uses)) for value in editor.lost_readers if len(value.uses) == 1)
    editor.rewired.clear()
    editor.lost_readers.clear()
    return [node for node in touched if not node.is_sink]
