"""A short, seeded stretch of the fuzzer."""

import pytest

from fuzzing.cases import check_seed


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_random_graphs_keep_the_promises(first):
    outcomes = [check_seed(seed) for seed in range(first, first + 50)]
    assert outcomes.count(None) < 5
    assert len(set().union(*filter(None, outcomes))) > 10


@pytest.mark.parametrize("seed", [1496, 2448, 2936, 13548, 14456, 14884, 16655, 17645, 54136])
def test_graphs_that_are_hard_to_settle_in_one_run(seed):
    """Outputs that are priced together, folds that get cheaper or safe, and shape values that a new route repeats."""
    assert check_seed(seed) is not None
