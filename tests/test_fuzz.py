"""A short, seeded stretch of the fuzzer."""

import os
import re
import subprocess
import sys
from itertools import product

import onnx
import pytest

from fuzzing.cases import valid_feeds
from oracle import keeps_promises, random_feeds


@pytest.mark.posix
def test_random_graphs_keep_the_promises(root):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(root / "tests")]))
    command = [sys.executable, "-m", "fuzzing", "0", "70"]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    rules, verdicts = run.stdout.splitlines()[-2:]
    assert len(rules.split(",")) > 10
    assert int(re.search(r"precompute (\d+)", rules)[1]) > 5
    assert int(verdicts.split(",")[0].removeprefix("ok ")) > 60


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("1496", {"exact": True}),
        ("2448", {"exact": True}),
        ("2936", {}),
        ("3809", {}),
        ("9304", {}),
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
