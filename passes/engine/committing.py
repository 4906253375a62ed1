"""Turn a proposal into an edit: estimate its cost, ask whether a policy accepts that, check it, and apply it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from folding.analysis.last_bits import may_round
from folding.errors import Declined, NotChanged, Reason, refusal_from
from folding.graph.ir import Node, Value
from passes.engine.price import Policy, Price, Quote
from passes.engine.pricing import may_lose, quote, spare_ticks
from passes.engine.proposal import Proposal
from passes.next_tools import default_session
from passes.run import HELD, Change, Run

_TIE_BYTES = 256  # that the readers of one value may spend together on letting go of it
_UNPROFITABLE = NotChanged(Reason.SLOWER, "that would not be faster")
_RISKY = NotChanged(Reason.SLOWER, "that would be faster at usual sizes, but slower on very short or very long axes")


def commit(proposal: Proposal, name: str) -> list[Node] | None:
    """Apply a proposal in the name of a rule, and list the nodes where a rule may apply now.

    If it is refused, nothing changes but the root's remark, and the answer is None.
    """
    try:
        proposal.finish()
        offer = quote(proposal)
        refusal = _objection(proposal, offer) or _shown_rounding(proposal, offer)
        if refusal := refusal or default_session.objection(offer.dying, offer.nodes, proposal.replacements):
            leave_remark(proposal.root, refusal)
            proposal.refusal = refusal
            return None
        for condition in proposal.conditions:
            condition(offer)
        if proposal.policy is Policy.AVOIDING:
            proposal.run.budget.grant(offer.growth)
        for work in proposal.on_success:
            work()
    except Exception as error:
        leave_remark(proposal.root, error)
        return None
    return _apply(proposal, offer, name)


def leave_remark(node: Node, error: Exception) -> None:
    """Note on the node why a rule gave up, if a user could act on that or it was a bug."""
    if isinstance(error, Declined) or not isinstance(error, NotChanged):
        node.remark = refusal_from(error)


def _objection(proposal: Proposal, offer: Quote) -> NotChanged | None:
    """Give the reason why the policy does not accept this offer, or None if it does."""
    run, policy = proposal.run, proposal.policy
    if policy is Policy.AVOIDING:
        return None if proposal.root in offer.dying else _UNPROFITABLE
    if run.options.max_rank is not None and _adds_axes(proposal, offer):
        return _UNPROFITABLE
    if policy is not Policy.ANY_PRICE:
        refusal = _slowness(offer, 0)
        if refusal and policy is not Policy.CHEAPER:
            refusal = _slowness(offer, spare_ticks(run, policy))
        if refusal:
            return Declined(Reason.SLOWER, proposal.if_slower) if proposal.if_slower else refusal
        held = Counter(node.kind for node in _held(proposal, offer))
        if held and held - Counter(node.kind for node in offer.nodes):
            return Declined(HELD.reason, HELD.detail)
        if offer.is_tie:
            return None if _affords_tie(proposal, offer.growth) else _UNPROFITABLE
    if run.budget.affords(offer.growth):
        return None
    detail = f"rewriting it would add {offer.growth:,} bytes, and {run.budget.left():,} are left of the allowed growth"
    return Declined(Reason.GROWTH, detail)


def _slowness(offer: Quote, spare: int) -> NotChanged | None:
    if offer.price >= Price(spare):
        return _UNPROFITABLE
    return _RISKY if may_lose(offer, spare) else None


def _held(proposal: Proposal, offer: Quote) -> list[Node]:
    """List the dying nodes that are held. Work that becomes a constant is faster than any fused kernel."""
    return [node for node in offer.dying if node in proposal.run.round.held and node not in proposal.made_constant]


def _adds_axes(proposal: Proposal, offer: Quote) -> bool:
    """Tell whether more values would be above `max_rank` afterwards. What replaces an output does not count."""
    outputs = {new for old, new in proposal.replacements.items() if old.is_output}
    before = {value for node in offer.dying for value in (*node.inputs, *node.outputs)}
    after = {value for node in offer.nodes for value in (*node.inputs, *node.outputs)} - outputs
    return sum(map(proposal.run.has_too_many_axes, after)) > sum(map(proposal.run.has_too_many_axes, before))


def _affords_tie(proposal: Proposal, growth: int) -> bool:
    """Tell whether a tie is paid from savings, or is nearly free. It gains nothing yet, so it has no other claim."""
    budget = proposal.run.budget
    readers = max((len(value.uses) for value in proposal.root.inputs if value and value.producer), default=1)
    return (growth <= _TIE_BYTES // readers and budget.affords(growth)) or budget.has_saved(growth)


def _shown_rounding(proposal: Proposal, offer: Quote) -> Declined | None:
    """Give the reason why the proposal may not round differently, if it does and a sensitive op could show that."""
    run, changed = proposal.run, [*offer.nodes, *offer.dying]
    if not (proposal.rounds_anew and any(map(may_round, changed))) or "last_bits" in run.skipped:
        return None
    readers = (run.find_last_bits().reader_of_formula(*pair, changed) for pair in proposal.replacements.items())
    reader = next(filter(None, readers), None)
    if reader and proposal.policy is Policy.AVOIDING:  # there is no other way, so the summary only tells of it
        proposal.on_success.append(lambda: run.log.magnified.update({proposal.root: reader}))
        return None
    return run.refusal_before(reader) if reader else None


def _apply(proposal: Proposal, offer: Quote, name: str) -> list[Node]:
    """Make the graph read the values of a proposal, and list the nodes where a rule may apply now."""
    run, root = proposal.run, proposal.root
    editor = run.editor
    run.log.rewrites[name] += 1
    run.log.saved[name] -= offer.price.ticks
    run.log.examples.offer(name, offer.dying, offer.nodes, proposal.replacements)
    editor.lost_readers.clear()
    readers = [reader for old in proposal.replacements for reader in old.uses]
    if _held(proposal, offer):
        run.round.held.update(offer.nodes)
    places = _places(proposal, offer.nodes)
    for node in offer.nodes:
        node.inputs = [_stored(proposal, value) if value else None for value in node.inputs]
        editor.insert(node, places[node])
    moved: dict[Value, Value] = {}  # new values that now go by an old one
    for old, new in proposal.replacements.items():
        while new in moved:
            new = moved[new]
        if old.producer:
            run.log.credits[old.producer] = name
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
    run.log.is_exact = run.log.is_exact and not (proposal.rounds_anew or any(map(may_round, offer.nodes)))
    if run.round.last_bits:
        run.round.last_bits.follow(offer.nodes, proposal.replacements)
    for node, other in proposal.credits.items():
        run.log.credits[node] = other
    run.collect(name)
    if root.alive:
        run.log.changes.append(Change(root, name))
    lone = [next(iter(value.uses)) for value in editor.lost_readers if len(value.uses) == 1]
    return [*offer.nodes, *readers, *_spread_constants(run, readers), *lone]


def _places(proposal: Proposal, nodes: Sequence[Node]) -> dict[Node, Node]:
    """Find the node that each new one goes before: that which it replaces, or else the place of its first reader."""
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
