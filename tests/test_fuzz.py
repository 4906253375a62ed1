"""A short, seeded stretch of the fuzzer."""

import pytest

from fuzzing.cases import check_seed


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_random_graphs_keep_the_promises(first):
    outcomes = [check_seed(seed) for seed in range(first, first + 50)]
    assert outcomes.count(None) < 5
    assert len(set().union(*filter(None, outcomes))) > 10
