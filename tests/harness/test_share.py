"""A seeded share of each rule's families."""

import pytest

from harness.running import rule_names, run_rule
from passes.lowering.removal import LOWERINGS

pytestmark = pytest.mark.posix

_LOWERINGS = {rule.name for rule in LOWERINGS}  # they are many, and most are one formula


@pytest.mark.parametrize("rule", rule_names())
def test_the_rule_fires_and_keeps_the_promises(rule):
    _, faults = run_rule(rule, share=3 if rule in _LOWERINGS else 6, firings=2)
    assert not faults, faults[0]
