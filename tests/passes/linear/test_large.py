"""Products of large matrices: computed once and in float32, and checked by probes."""

import numpy as np
import pytest
from onnx import numpy_helper
from threadpoolctl import threadpool_limits

from oracle import keeps_promises, op_types, optimized, parse, reasons
from passes.linear import multiplying, weights

CHAIN = "p = MatMul(x, a) q = MatMul(p, b) y = MatMul(q, c)"


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(weights, "_LARGE", 1024)
    monkeypatch.setattr(multiplying, "_STRIP", 24)
    for module in ("folding.storage.tensors", "passes.linear.weights"):
        monkeypatch.setattr(f"{module}.BLOCK_BYTES", 4096)


def matrix(rows, columns, seed=0):
    return np.random.default_rng([rows, columns, seed]).standard_normal((rows, columns)) / np.sqrt(rows)


def model_of(body, dtype="float", **arrays):
    model = parse(f"g ({dtype}[n, 64] x) => ({dtype}[n, ?] y) {{ {body} }}")
    numpy_type = {"float": "f4", "float16": "f2", "double": "f8"}[dtype]
    model.graph.initializer.extend(numpy_helper.from_array(v.astype(numpy_type), name) for name, v in arrays.items())
    return model


def chain(dtype="float", **changed):
    return model_of(CHAIN, dtype, **{"a": matrix(64, 96), "b": matrix(96, 80), "c": matrix(80, 56)} | changed)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float", 1e-5), ("float16", 5e-3), ("double", 1e-12)])
def test_a_chain_becomes_one_matrix(dtype, tolerance):
    assert op_types(keeps_promises(chain(dtype), tolerance=tolerance).model) == ["MatMul"]


def test_scales_biases_transposes_and_adapters_go_along():
    body = """t = Transpose(a) m = Mul(x, s) p = MatMul(m, t) d = MatMul(m, u) e = MatMul(d, v) q = Add(p, e)
        r = Add(q, k) g = Gemm<transB=1, alpha=0.5>(r, b) y = Mul(g, z)"""
    scales = {name: 1 + matrix(size, 1).ravel() / 4 for name, size in {"s": 64, "k": 96, "z": 40}.items()}
    model = model_of(body, a=matrix(96, 64), b=matrix(40, 96), u=matrix(64, 2), v=matrix(2, 96), **scales)
    assert op_types(keeps_promises(model).model) == ["Gemm"]


def test_each_product_is_computed_once(monkeypatch):
    work, multiplied = [], weights.multiplied

    def counted(left, right, precision):
        work.append(left.size * right.shape[1])
        return multiplied(left, right, precision)

    result = optimized(chain(a=matrix(64, 64), b=matrix(64, 64, 1), c=matrix(64, 64, 2)))
    monkeypatch.setattr(weights, "multiplied", counted)
    monkeypatch.setattr(weights, "peaks", None)
    assert len(result._optimization.model.whole().graph.node) == 1
    assert sum(work) == 2 * 64**3


def test_the_bytes_do_not_depend_on_the_cores(monkeypatch):
    results = set()
    for cores in (1, 2, 7):
        monkeypatch.setattr("os.cpu_count", lambda cores=cores: cores)
        with threadpool_limits(cores):
            results.add(optimized(chain()).model.SerializeToString())
    assert len(results) == 1


def test_a_dead_channel_does_not_stop_the_merge():
    last = matrix(80, 56) * (np.arange(56) != 3)
    assert op_types(keeps_promises(chain(c=last)).model) == ["MatMul"]


@pytest.mark.parametrize(("dtype", "factor"), [("float16", 1e-3), ("float16", 3e3), ("float", 1e-22), ("float", 1e22)])
@pytest.mark.parametrize("axis", [0, 1])
def test_one_channel_that_would_leave_the_range_stops_the_merge(dtype, factor, axis):
    first, second = matrix(64, 96), matrix(96, 56)
    if axis:
        first, second[:, 5] = first * factor, second[:, 5] * factor
    else:
        first[5], second = first[5] * factor, second * factor
    result = optimized(model_of("p = MatMul(x, a) y = MatMul(p, b)", dtype, a=first, b=second))
    assert reasons(result) == {"MatMul": "precision"}


def test_a_product_that_leaves_float32_on_the_way_is_finished_in_float64():
    small = np.full((2, 3), 1e-30, "f4")
    np.testing.assert_allclose(multiplying.multiplied(small, small.T, np.float32), np.full((2, 2), 3e-60), rtol=1e-6)
    assert multiplying.multiplied(small, small.T * 1e30, np.float32).dtype == np.float32


def test_a_long_chain_of_residual_blocks_is_multiplied_out_once(monkeypatch):
    monkeypatch.setattr(weights, "_MOST_STEPS", 1000)  # so that all is left to the save
    work, multiplied = [], weights.multiplied

    def counted(left, right, precision):
        work.append(left.size * right.shape[1])
        return multiplied(left, right, precision)

    blocks = (f"p{i} = MatMul(h{i}, a{i}) q{i} = MatMul(p{i}, b{i}) h{i + 1} = Add(h{i}, q{i})" for i in range(8))
    arrays = {f"{name}{i}": matrix(64, 64, 2 * i + (name == "a")) / 2 for name in "ab" for i in range(8)}
    model = model_of(" ".join(blocks).replace("h0", "x").replace("h8", "y"), **arrays)
    assert op_types(keeps_promises(model).model) == ["MatMul"]
    result = optimized(model)
    monkeypatch.setattr(weights, "multiplied", counted)
    assert result.model.graph.initializer
    assert 0 < sum(work) <= 15 * 64**3
