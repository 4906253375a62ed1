"""A seeded share of each rule's families."""

import pytest

from harness.running import rule_names, run_rule


@pytest.mark.parametrize("rule", rule_names())
def test_the_rule_fires_and_keeps_the_promises(rule):
    _, faults = run_rule(rule, share=15)
    assert not faults, faults[0]
