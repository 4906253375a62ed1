"""`--tie-weights`."""

import numpy as np
import pytest
from onnx import numpy_helper

from onnxfold import Status
from oracle import keeps_promises, op_types, optimized, parse


def tied(rows=300, spoiled=None):
    table = np.random.default_rng(0).standard_normal((rows, 128), "f")
    head = table.T.copy()
    if spoiled:
        head[spoiled] += 1
    model = parse(f"g (int64[n] ids) => (float[n,{rows}] y) {{ e = Gather(table, ids) y = MatMul(e, head) }}")
    model.graph.initializer.extend([numpy_helper.from_array(head, "head"), numpy_helper.from_array(table, "table")])
    return model


@pytest.mark.parametrize("options", [{}, {"max_growth": 10**7}])
@pytest.mark.parametrize("rows", [300, 128])
def test_the_table_is_kept_and_the_head_becomes_its_transpose(rows, options):
    result = keeps_promises(tied(rows), tie_weights=True, **options).model
    assert op_types(result) == ["Transpose", "Gather", "MatMul"]
    assert [tensor.name for tensor in result.graph.initializer] == ["table"]


def test_one_other_element_keeps_both():
    assert optimized(tied(spoiled=(0, 299)), tie_weights=True).status == Status.NOT_CHANGED


def test_it_is_only_suggested_by_default_with_the_bytes_that_it_saves():
    result = optimized(tied())
    assert result.status == Status.NOT_CHANGED
    assert "--tie-weights saves 153.6 kB (50% of the file)" in result.explain()
