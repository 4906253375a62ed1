"""What a rule is.

A rule is given its root node and a `Proposal`, in which it builds a replacement. It answers with the value that
replaces the root's first output, with a list for all outputs, or with True after it has called `replace` itself. It may
give up at any point. If its pattern is not there, it answers None, or lets `matched` raise `NoMatch`. If a user could
act on the reason, it raises `Declined`, which leaves a remark.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from types import ModuleType
from typing import NamedTuple

from folding.errors import Declined, NoMatch, NotChanged, Reason
from folding.graph.ir import Node, Value
from passes.engine.price import Policy
from passes.engine.proposal import Proposal

Answer = list[Value] | Value | bool | None
RuleFunction = Callable[[Node, Proposal], Answer]


class Rule(NamedTuple):
    name: str
    family: str  # the name by which `--skip-passes` turns it off together with similar rules
    roots: tuple[str, ...]
    exact: bool  # whether every bit of every result stays
    rounds: bool  # whether it may round differently; an inexact rule may also change only a NaN or the sign of a zero
    policy: Policy
    function: RuleFunction
    after: frozenset[str]  # the ops of which one must give an input of the root; if there are none, any will do
    when: Callable[[Node], object] | None  # a quick test that most nodes fail, before a proposal is made


def rule(
    family: str,
    *roots: str,
    after: Iterable[str] = (),
    when: Callable[[Node], object] | None = None,
    exact: bool = True,
    rounds: bool = True,
    policy: Policy = Policy.CHEAPER,
) -> Callable[[RuleFunction], Rule]:
    """Declare a rule of this family, which is tried on each node whose op is one of the roots.

    With `after`, it is tried only on a node that reads a result of one of these ops, and with `when`, only on a
    node that passes this test.
    """
    rounds, producers = rounds and not exact, frozenset(after)
    return lambda fill: Rule(fill.__name__, family, roots, exact, rounds, policy, fill, producers, when)


def lowering(*roots: str, exact: bool = True, family: str = "avoid") -> Callable[[RuleFunction], Rule]:
    """Declare a rule that spells out an op which the next tool lacks, at any price. Each refusal leaves a remark.

    It must read nothing but the node and the facts of its values. Then it also serves for a node that another rule is
    about to emit.
    """

    def remarking(function: RuleFunction) -> Rule:
        @wraps(function)
        def attempt(node: Node, proposal: Proposal) -> Answer:
            try:
                return function(node, proposal)
            except NoMatch:
                raise Declined(Reason.NO_LOWERING, f"no lowering fits this form of {node.kind}") from None
            except NotChanged as refusal:
                raise Declined(refusal.reason, refusal.detail) from None

        return rule(family, *roots, exact=exact, policy=Policy.ANY_PRICE)(attempt)

    return remarking


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """List the rules of these modules, each from the top down."""
    return tuple(item for module in modules for item in vars(module).values() if isinstance(item, Rule))
