"""The driver: it asks the rules for proposals from one worklist, and applies those that lower the price."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from folding.descriptions.arguments import RECURRENT
from folding.descriptions.last_bits import may_round
from folding.errors import Declined, NotChanged, Reason, refusal_from
from folding.graph.ir import Graph, Node, Value
from folding.graph.ordering import restore_order
from folding.kernels.registry import OWN_DOMAINS
from passes.engine.pricing import Price, Quote, quote
from passes.engine.proposal import Proposal, is_open
from passes.engine.rule import Rule
from passes.run import HELD, Change, Run

OLDEST_OPSET = 7  # before it, broadcasting and several ops worked in other ways
_TIE_BYTES = 256  # that the readers of one value may spend together on letting go of it


def apply_rules(run: Run, rules: Sequence[Rule]) -> None:
    by_root: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        if rule.name not in run.skipped and (rule.exact or not run.options.exact):
            for root in rule.roots:
                by_root[root].append(rule)
    scanned: dict[str, set[Value]] = defaultdict(set)  # by rule
    worklist = deque(node for node in run.module.nodes() if node.kind in by_root)
    listed = set(worklist)
    edited: dict[Graph, None] = {}  # a new node may have gone before what it reads, or after a reader
    while worklist:
        listed.remove(node := worklist.popleft())
        if not (node.alive and is_open(node) and (node.outputs[0] or node.kind in RECURRENT)):
            continue
        if node.graph.opset < OLDEST_OPSET and node.operation.domain not in OWN_DOMAINS:
            continue
        proposal = None
        for rule in by_root[node.kind]:
            proposal = proposal if proposal and proposal.is_blank else Proposal(run, node)
            proposal.scanned, proposal.rounds_anew = scanned[rule.name], not rule.exact
            touched = _attempt(rule, proposal)
            if touched is not None:
                again = [other for other in dict.fromkeys(touched) if other.kind in by_root and other not in listed]
                worklist.extendleft(reversed(again))
                listed.update(again)
                edited[node.graph] = None
                break
    for graph in edited:
        restore_order(graph)


def _attempt(rule: Rule, proposal: Proposal) -> list[Node] | None:
    root = proposal.root
    try:
        answer = rule.function(root, proposal)
        if isinstance(answer, Value) and root.outputs[0]:
            proposal.replace(root.outputs[0], answer)
        elif isinstance(answer, list):
            for old, new in zip(root.outputs, answer):
                if old and (old.uses or old.pinned):
                    proposal.replace(old, new)
        if not answer or not proposal.replacements:
            return None
        offer = quote(proposal)
        if not accepts(proposal, offer, rule.lowers):
            return None
        if proposal.rounds_anew and any(map(may_round, (*offer.nodes, *offer.dying))):
            for old in proposal.replacements:
                if refusal := proposal.run.needs_bits(old):
                    raise Declined(refusal.reason, refusal.detail)
        for check in proposal.conditions:
            check()
    except Declined as declined:
        root.remark = refusal_from(declined)
        return None
    except NotChanged:
        return None
    except Exception as error:
        root.remark = refusal_from(error)
        return None
    return apply(proposal, offer, rule.name)


def accepts(proposal: Proposal, offer: Quote, lowers: bool = False) -> bool:
    """Whether a proposal pays. One that does but may not be applied is `Declined`."""
    budget = proposal.run.budget
    if lowers and proposal.run.avoids(proposal.root):
        if proposal.root in offer.dying:
            proposal.conditions.append(lambda: budget.grant(offer.growth))
        return proposal.root in offer.dying
    if not lowers and offer.price >= Price():
        return False
    held = Counter(node.kind for node in offer.dying if node in proposal.run.held)
    if not lowers and held and held - Counter(node.kind for node in offer.nodes):
        raise Declined(HELD.reason, HELD.detail)
    if not lowers and offer.is_tie:
        # It gains nothing yet, so it has no claim on the allowance: it is paid from savings, or is nearly free.
        readers = max((len(value.uses) for value in proposal.root.inputs if value and value.producer), default=1)
        is_cheap = offer.growth <= _TIE_BYTES // readers and budget.affords(offer.growth)
        return is_cheap or budget.has_saved(offer.growth)
    if not budget.affords(offer.growth):
        detail = f"rewriting it would add {offer.growth:,} bytes, and {budget.left():,} are left of the allowance"
        raise Declined(Reason.GROWTH, detail)
    return True


def apply(proposal: Proposal, offer: Quote, name: str) -> list[Node]:
    """Make the graph read a proposal's values. The answer is the nodes where a rule may apply now."""
    run, root = proposal.run, proposal.root
    editor = run.editor
    editor.lost_readers.clear()
    readers = [reader for old in proposal.replacements for reader in old.uses]
    if not run.held.isdisjoint(offer.dying):
        run.held.update(offer.nodes)
    places = _places(proposal, offer.nodes)
    for node in offer.nodes:
        node.inputs = [_stored(proposal, value) if value else None for value in node.inputs]
        editor.insert(node, places[node])
    moved: dict[Value, Value] = {}  # new values that now go by an old one
    for old, new in proposal.replacements.items():
        while new in moved:
            new = moved[new]
        if old.producer:
            run.credit(old.producer, name)
        if proposal.is_constant(new):
            old.fact = new.fact
            run.pool.place(old)
        elif new.producer in proposal.nodes and new.graph is old.graph and new not in proposal.replacements:
            old.fact = new.fact
            editor.redefine(old, new)
            moved[new] = old
        else:
            editor.forward(old, new, lambda name, value: True)  # the quote holds the names
            moved[old] = new
    run.is_exact = run.is_exact and not (proposal.rounds_anew or any(map(may_round, offer.nodes)))
    if run.last_bits:
        run.last_bits.follow(offer.nodes, proposal.replacements)
    for node, other in proposal.credits.items():
        run.credit(node, other)
    run.collect(name)
    if root.alive:
        run.changes.append(Change(root, name))
    lone = [next(iter(value.uses)) for value in editor.lost_readers if len(value.uses) == 1]
    return [*offer.nodes, *readers, *_spread_constants(run, readers), *lone]


def _places(proposal: Proposal, nodes: Sequence[Node]) -> dict[Node, Node]:
    """For each new node, the one that it goes before: that which it replaces, or else the place of its first reader."""
    pairs = reversed(proposal.replacements.items())
    places = {new.producer: old.producer or proposal.root for old, new in pairs if new.producer}
    for node in reversed(nodes):
        places.update((value.producer, places[node]) for value in node.inputs if value and value.producer)
    return places


def _stored(proposal: Proposal, value: Value) -> Value:
    return proposal.run.pool.get(value.fact, proposal.graph, value.name) if proposal.is_constant(value) else value


def _spread_constants(run: Run, nodes: Iterable[Node]) -> list[Node]:
    """Evaluate the nodes whose inputs have all become constant, and so on down. Gives the readers of their results."""
    pending, reached = list(nodes), []
    while pending:
        node = pending.pop()
        if node.alive and run.sweep.evaluate_again(node):
            readers = [reader for value in node.outputs if value for reader in value.uses]
            pending += readers
            reached += readers
    return reached
