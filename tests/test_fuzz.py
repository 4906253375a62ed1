"""A short, seeded stretch of the fuzzer."""

from itertools import product

import onnx
import pytest

from fuzzing.cases import check_seed, valid_feeds
from oracle import keeps_promises, random_feeds


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_the_promises(first):
    outcomes = [check_seed(seed) for seed in range(first, first + 50)]
    assert outcomes.count(None) < 5
    assert len(set().union(*filter(None, outcomes))) > 10


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("1496", {"exact": True}),
        ("2448", {"exact": True}),
        ("2936", {}),
        ("3809", {"distinct_dims": True}),
        ("13548", {}),
        ("14456", {"skip_passes": ["merge"]}),
        ("14884", {"skip_passes": ["merge"]}),
        ("16655", {"skip_ops": ["Reshape", "Add"]}),
        ("17645", {}),
        ("54136", {"max_growth": 1 << 20}),
    ],
)
def test_graphs_that_are_hard_to_settle_in_one_run(name, options, root):
    """Outputs that are priced together, folds that get cheaper or safe, and shape values that a new route repeats."""
    model = onnx.parser.parse_model((root / f"tests/fuzzing/unsettled/{name}.onnxtxt").read_text())
    feeds = valid_feeds(model, [random_feeds(model, dict(zip("nmk", own))) for own in product(range(1, 5), repeat=3)])
    assert feeds
    keeps_promises(model, feeds[:4], **options)
