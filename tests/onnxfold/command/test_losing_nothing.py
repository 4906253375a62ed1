"""No command line loses a file that cannot be made again, or leaves a pair of models that do not belong together."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxfold
from oracle import op_types, parse, run

pytestmark = pytest.mark.posix

LAYER = "g (float[n,32] x) => (float[n,32] y) <float k = {2}> { m = MatMul(x, w) s = Mul(m, k) y = Relu(s) }"
PLAIN = "g (float[n,32] x) => (float[n,32] y) { m = MatMul(x, w) y = Relu(m) }"
PAIR = """g (float[1,32] x, float[9,32] a, float[9,32] b) => (float[9,32] y) {
    p = MatMul(a, w) q = MatMul(b, v) r = Mul(x, w0) s = Mul(p, r) y = Mul(s, q) }"""


def save(path, text, seed=0, dtype="f", names="w"):
    model, rng = parse(text), np.random.default_rng(seed)
    for name in names.split():
        shape = (1, 32) if name == "w0" else (32, 32)
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape).astype(dtype), name))
    onnx.save(model, path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"text": LAYER}, {"text": PLAIN.replace("y", "hidden")}),
        ({"text": LAYER}, {"text": PLAIN, "seed": 1}),
        ({"text": LAYER}, {"text": PLAIN.replace(" w)", " v)"), "names": "v"}),
        ({"text": LAYER}, {"text": LAYER, "seed": 1}),
        ({"text": PLAIN}, {"text": PLAIN, "seed": 1}),
        ({"text": PLAIN}, {"text": PLAIN.replace("float", "float16"), "dtype": "f2"}),
    ],
    ids=["other outputs", "other weights", "other names", "a checkpoint", "an optimized checkpoint", "float16"],
)
@pytest.mark.parametrize("paths", [("decoder.onnx", "encoder.onnx"), ("text/model.onnx", "unet/model.onnx")])
def test_a_pattern_that_matches_two_models_overwrites_neither(first, second, paths, command, tmp_path):
    for path, how in zip(paths, (first, second)):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        save(path, **how)
    before = (tmp_path / paths[1]).read_bytes()
    ran = command(*paths)
    assert (ran.code, ran.err.count("\n"), (tmp_path / paths[1]).read_bytes()) == (2, 1, before)
    assert "is another model" in ran.err


def test_an_earlier_result_is_overwritten_without_a_flag(command):
    save("model.onnx", LAYER)
    for flags in ([], [], ["--exact"], ["--dim", "n=1"], ["--outputs", "m"], ["--inputs", "m"], []):
        assert command("model.onnx", "small.onnx", *flags).code == 0
    save("model.onnx", LAYER, seed=1)  # it was trained further
    assert command("model.onnx", "small.onnx", "--check").code == 0


def test_a_scratch_output_serves_several_models(command):
    for path in (save("a.onnx", LAYER), save("b.onnx", PLAIN, seed=1)):
        assert command(path, "out.onnx").code == 0


@pytest.mark.parametrize("words", ["m.onnx m.onnx --precompute b", "m.onnx m.once.onnx"])
def test_the_first_model_of_a_pair_stays_while_the_second_needs_it(words, command, tmp_path):
    save("m.onnx", PAIR, names="w v w0")
    assert command("m.onnx", "m.onnx", "--precompute", "a").code == 0
    before, ran = contents(tmp_path), command(*words.split())
    assert (ran.code, contents(tmp_path)) == (2, before)
    assert "still needed" in ran.err
    assert command("m.onnx", "m.onnx", "--precompute", "b", "--precompute-to", "b.onnx").code == 0


@pytest.mark.parametrize(
    "words",
    [
        "out.onnx --precompute a --precompute-to f.npz --check-inputs f.npz",
        "f.npz --check-inputs f.npz",
        "f.npy --input-value x=f.npy",
        "out.onnx --input-value x=f.npy --report f.npy",
        "f.npy --input-data-path x:f.npy",
    ],
)
def test_no_file_that_the_run_reads_is_an_output(words, command, tmp_path):
    save("m.onnx", PAIR, names="w v w0")
    np.save("f.npy", np.ones((1, 32), "f"))
    np.savez("f.npz", x=np.ones((1, 32)), a=np.ones((9, 32)), b=np.ones((9, 32)))
    before, ran = contents(tmp_path), command("m.onnx", *words.split())
    assert (ran.code, contents(tmp_path)) == (2, before)
    assert "this run reads that file" in ran.err


@pytest.mark.parametrize(
    "words",
    [
        ["--avoid-ops", "Einsum", "Relu"],
        ["--avoid-ops", "Einsum,", "Relu"],
        ["--avoid-ops", "Einsum Relu"],
        ["--skip-ops", "Add", "Mul"],
        ["--only-ops", "Add", "Mul"],
        ["--skip-passes", "fold", "merge"],
        ["--keep", "p", "q"],
        ["--precompute", "a", "b"],
        ["--input-value", "a=1", "b=2,"],
        ["--report", "r.json", "r.html"],
    ],
)
def test_a_list_may_be_typed_with_spaces(words, command, tmp_path):
    save("m.onnx", PAIR, names="w v w0")
    ran = command("m.onnx", *words)
    assert (ran.code, "wrote        nothing" in ran.out) == (0, True)
    assert command("m.onnx", *words, "out.onnx").code == 0
    assert op_types(onnx.load("out.onnx"))


def pairs():
    """Two splits of models that differ in all their weights, and what each pair gives."""
    results = [onnxfold.optimize(save(f"{seed}.onnx", PAIR, seed, names="w v w0"), precompute=["a"]) for seed in (0, 1)]
    return results, [answer_of(result.once, result.model) for result in results]


def answer_of(once, model):
    ones = np.ones((9, 32), "f")
    return run(model, {"x": ones[:1], "b": ones, "p": run(once, {"a": ones})[0]})[0].tolist()


def stopping_at(step, stop, monkeypatch):
    """Call `stop` in the place of one rename."""
    steps, replace = count(), os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: stop() if next(steps) == step else replace(*paths))


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("external", [False, True])
def test_a_failed_save_of_a_pair_puts_the_old_pair_back(error, external, monkeypatch, tmp_path):
    def fail():
        raise error

    (old, new), answers = pairs()
    old.save("out.onnx", external_data=external)
    before = contents(tmp_path)
    for step in range(8 if external else 4):
        with monkeypatch.context() as patched, pytest.raises((onnxfold.OnnxFoldError, KeyboardInterrupt)):
            stopping_at(step, fail, patched)
            new.save("out.onnx", external_data=external)
        assert contents(tmp_path) == before
    new.save("out.onnx", external_data=external)
    assert (contents(tmp_path).keys(), answer_of("out.once.onnx", "out.onnx")) == (before.keys(), answers[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the save is killed in a child process")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("step", range(8))
def test_a_killed_save_leaves_no_mixed_pair(step, monkeypatch):
    (old, new), answers = pairs()
    old.save("out.onnx", external_data=True)
    if not (child := os.fork()):
        stopping_at(step, lambda: os._exit(1), monkeypatch)
        new.save("out.onnx", external_data=True)
        os._exit(0)
    assert os.wait4(child, 0)[1]
    assert os.path.exists("out.onnx") == (step == 0)
    new.save("out.onnx", external_data=True)
    assert answer_of("out.once.onnx", "out.onnx") == answers[1]


def test_two_threads_that_save_to_one_name_leave_one_whole_pair():
    results, answers = pairs()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            list(pool.map(lambda result: result.save("out.onnx"), results))
            assert answer_of("out.once.onnx", "out.onnx") in answers
