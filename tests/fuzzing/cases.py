"""One seed, one model, held to the five promises.

Every fifth model is made of the patterns in `patterns`. The others are made around an op that `drawn` takes from
`onnx.defs`.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx

import oracle
from fuzzing.builder import Builder, info_of
from fuzzing.converting import check_converted
from fuzzing.drawn.models import drawn_model
from fuzzing.drawn.schemas import opsets, schemas_at, variety
from fuzzing.feeds import names_agree, varied
from fuzzing.forms import as_function, with_careless_names, with_inferred_shapes, with_stale_shapes
from fuzzing.patterns import all_patterns
from fuzzing.soundness import assert_sound
from fuzzing.specialising import check_specialised
from fuzzing.splitting import check_split
from fuzzing.verdicts import assert_same_answers, assert_same_by_default, run_original

_OPTIONS = [{}] * 6 + [{"exact": True}, {"trust_dim_names": True}, {"write_shapes": True}, {"skip_passes": ["merge"]}]
_OPTIONS += [{"keep": ["*3", "*7"]}, {"skip_ops": ["Reshape", "Add"]}, {"max_growth": 1 << 20}]
_OPTIONS += [{"max_rank": rank, "max_growth": 1 << 20} for rank in (2, 3)]


class Case(NamedTuple):
    seed: int
    name: str
    model: onnx.ModelProto
    options: dict
    trials: list
    tolerance: float


def random_case(seed):
    """A model made of patterns, sets of inputs of which it accepts the first at least, and options."""
    rng = np.random.default_rng(seed)
    b = Builder(rng, int(rng.choice([9, 11, 12, 13, 14, 15, 17, 18, 18, 21, 23])))
    sizes = {name: b.between(1, 4) for name in "nmk"}
    declared = [
        [b.choice(["n", "m", "k", "n", 1, 2, 3, 4]) for _ in range(b.between(1, 4))] for _ in range(b.between(1, 3))
    ]

    def draw(sizes):
        return [(rng.integers(-4, 5, [sizes.get(d, d) for d in dims]) / 2).astype(np.float32) for dims in declared]

    inputs = [b.define(sample) for sample in draw(sizes)]
    b.grow(all_patterns(), b.between(2, 9))
    results = [var for var in b.everything.values() if isinstance(var.sample, np.ndarray)]
    read = {name for node in b.nodes for name in node.input}
    computed = {name for node in b.nodes if node.op_type not in ("Constant", "Squeeze") for name in node.output}
    outputs = [var for var in results if var.name in computed and b.chance(0.05 if var.name in read else 0.9)]
    outputs = outputs or [b.add("Identity", inputs[0])]
    model = b.model(b.graph([info_of(*pair) for pair in zip(inputs, declared)], [info_of(var) for var in outputs]))
    if b.chance(0.15):
        model = as_function(model)
    others = [{name: b.choice([size, size, 0, 1, 2, 5]) for name, size in sizes.items()} for _ in range(6)]
    samples = [[var.sample for var in inputs], *map(draw, others)]
    return model, [{var.name: array for var, array in zip(inputs, arrays)} for arrays in samples], b.choice(_OPTIONS)


def valid_feeds(model, feed_sets):
    valid = []
    with suppress(*oracle.RUNTIME_ERRORS):
        session = oracle.session(oracle.with_checked_sizes(model))
        for feeds in feed_sets:
            with suppress(*oracle.RUNTIME_ERRORS):
                session.run(None, feeds)
                valid.append(feeds)
    return valid


def prepare(seed):
    """Draw the case of a seed and run the original. This uses nothing of onnxfold, and may raise `Rejected`."""
    rng = np.random.default_rng([seed, 1])
    if seed % 5 == 4:
        model, feed_sets, options = random_case(seed)
        name, ops = "patterns", sorted(set(oracle.op_types(model)) - {"body"})
        if ops and rng.random() < 0.1:
            options = _avoiding(options, str(rng.choice(ops)))
    else:
        model, sample, op, context = drawn_model(rng)
        name, feed_sets, options = f"{op} {context}", [sample], _OPTIONS[rng.integers(len(_OPTIONS))]
        if rng.random() < (0.9 if context == "applied" else 0.1):
            options = _avoiding(options, op)
        if rng.random() < 0.08 and model.opset_import[0].version >= 9:
            model = as_function(model)
    if rng.random() < (0.7 if {"Loop", "Scan", "If"} & set(oracle.op_types(model)) else 0.2):
        model = with_inferred_shapes(model, local_names=rng.random() < 0.5)
    elif rng.random() < 0.15:
        model = with_stale_shapes(model, feed_sets[0])
    if rng.random() < 0.25 and not options.get("trust_dim_names"):
        model = with_careless_names(model, rng)

    feed_sets = [*feed_sets, *varied(rng, model, feed_sets[0])]
    if seed % 3 and seed % 20 != 4:  # the last are those that `check_specialised` cuts
        model = oracle.in_large_model(model)
    if options.get("trust_dim_names"):
        feed_sets = [feeds for feeds in feed_sets if names_agree(model, feeds)]
    trials = run_original(rng, model, feed_sets)
    with suppress(*oracle.RUNTIME_ERRORS):  # if this ends the process, the original is at fault
        oracle.session(model, optimized=True)
    if _has_float16(model):
        options.pop("exact", None)  # onnxruntime skips roundings to float16 by a node's neighbours
        return Case(seed, name, model, options, trials, 1e-2)
    return Case(seed, name, model, options, trials, 0.0 if options.get("exact") else 1e-5)


def _avoiding(options, op):
    """Spelling an op out may add more bytes than the promise allows by default."""
    return options | {"avoid_ops": [op], "max_growth": 1 << 20} if op not in options.get("skip_ops", ()) else options


def _has_float16(model):
    text = onnx.printer.to_text(model)
    return "float16" in text or "to: int = 10" in text


def check(case):
    """Hold the case to the promises, and give the rules that fired."""
    model, clean = case.model, [trial.feeds for trial in case.trials if trial.spoiled is None]
    result = oracle.optimized(model, **case.options)
    if oracle.is_valid(model):
        onnx.checker.check_model(result.model, full_check=True)
    if not oracle.may_magnify(result):
        if case.seed % 5 in (0, 4):  # the promise of repeatable runs takes more runs, so most drawn ops go without
            oracle.keeps_promises(model, clean[:1], tolerance=case.tolerance, **case.options)
        assert_same_answers(case, result.model)
        if result.status == "SUCCESS":
            assert_same_by_default(case, result.model)
    agreeing = [feeds for feeds in clean if names_agree(model, feeds)]
    assert_sound(model, clean)
    if case.seed % 20 == 4:
        check_specialised(model, agreeing, np.random.default_rng(case.seed))
    is_split = case.seed % 10 in (3, 9) and check_split(case, np.random.default_rng(case.seed))
    done = {"precompute": is_split, "converted": check_converted(case, np.random.default_rng([case.seed, 2]))}
    return {remark.rule for remark in result.report.remarks if remark.rule} | {name for name in done if done[name]}


def warm_up():
    """Fill the caches and load what is imported late, so that each child process need not."""
    all_patterns()
    for opset in opsets():
        for schema in schemas_at(opset):
            variety(schema)
    oracle.optimized(
        oracle.parse("g (float[1] x) => (float[1] y) { c = Constant<value_float=1.0>() y = Mul(x, c) }"), opset=11
    )
