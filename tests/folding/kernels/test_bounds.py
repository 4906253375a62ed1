"""The first index outside an axis, at either end, is refused, and the last one inside is not."""

import numpy as np
import pytest

from onnxfold import Reason
from oracle import assert_folds_like_runtime, folded, one_node

DATA = np.arange(3, dtype="f")
READERS = {
    "Gather": lambda index: [DATA, [index]],
    "GatherElements": lambda index: [DATA, [index]],
    "GatherND": lambda index: [DATA, [[index]]],
    "ScatterElements": lambda index: [DATA, [index], DATA[:1] + 9],
    "ScatterND": lambda index: [DATA, [[index]], DATA[:1] + 9],
}


@pytest.mark.parametrize("op_type", READERS)
@pytest.mark.parametrize(("inside", "outside"), [(-3, -4), (2, 3)])
def test_indices(op_type, inside, outside):
    assert_folds_like_runtime(one_node(op_type, READERS[op_type](inside)))
    assert folded(one_node(op_type, READERS[op_type](outside))) == Reason.OUT_OF_BOUNDS


def test_an_index_below_the_axis_beside_a_valid_one():
    assert folded(one_node("Gather", [DATA, [-4, 1]])) == Reason.OUT_OF_BOUNDS


@pytest.mark.parametrize(("inside", "outside"), [(0, -1), (2, 3)])
def test_an_update_of_a_cache(inside, outside):
    cache, update = np.zeros((1, 4, 1), "f"), np.ones((1, 2, 1), "f")
    assert_folds_like_runtime(one_node("TensorScatter", [cache, update, [inside]], opset=24))
    assert folded(one_node("TensorScatter", [cache, update, [outside]], opset=24)) == Reason.OUT_OF_BOUNDS
