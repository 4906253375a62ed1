"""What a rule is.

A rule is given its root node and a `Proposal`, in which it builds a replacement. It answers with the value that
replaces the root's first output, with a list for all outputs, or with True after it has called `replace` itself. It may
give up at any point, by answering None or raising `NotChanged`. If a user could act on the reason, it raises
`Declined`, which leaves a remark.
"""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

from folding.errors import Declined, NotChanged
from folding.graph.ir import Node, Value
from passes.engine.proposal import Proposal

RuleFunction = Callable[[Node, Proposal], list[Value] | Value | bool | None]


class Rule(NamedTuple):
    name: str
    family: str  # the name by which `--skip-passes` turns it off together with its kin
    roots: tuple[str, ...]
    exact: bool  # whether every bit of every result stays
    lowers: bool  # whether it removes an op that no rule brings back, and so may raise the price
    function: RuleFunction


def rule(family: str, *roots: str, exact: bool = True, lowers: bool = False) -> Callable[[RuleFunction], Rule]:
    return lambda function: Rule(function.__name__, family, roots, exact, lowers, function)


def lowering_rule(family: str, *roots: str, exact: bool = True) -> Callable[[RuleFunction], Rule]:
    """A rule for nodes that the next tool lacks, so that whatever keeps one is worth a remark."""

    def remarking(function: RuleFunction) -> Rule:
        @wraps(function)
        def attempt(node: Node, proposal: Proposal) -> list[Value] | Value | bool | None:
            try:
                return function(node, proposal)
            except NotChanged as refusal:
                raise Declined(refusal.reason, refusal.detail) from None

        return rule(family, *roots, exact=exact, lowers=True)(attempt)

    return remarking
