"""A random graph split by `precompute` at some of its inputs, against the whole graph."""

import onnx

import oracle
from fuzzing.verdicts import Runner, assert_same_answers, assert_same_by_default
from onnxfold import OnnxFoldError


class PairRunner:
    def __init__(self, result, **how):
        self.once = result.once
        self.runners = Runner(self.once, **how), Runner(result.model, **how)

    def run(self, feeds):
        own = {info.name: feeds[info.name] for info in self.once.graph.input if info.name in feeds}
        passed = dict(zip((info.name for info in self.once.graph.output), self.runners[0].run(own)))
        return self.runners[1].run({name: feeds[name] for name in feeds.keys() - own.keys()} | passed)


def check_split(case, rng):
    """Hold the pair to the original's answers, and tell whether there was anything to split off."""
    names = [info.name for info in case.model.graph.input]
    chosen = [name for name in names if rng.random() < 0.5 and name != oracle.REST] or names[:1]
    try:
        result = oracle.optimized(case.model, **case.options, precompute=chosen)
    except OnnxFoldError as error:
        assert str(error).startswith("nothing can be precomputed")
        return False
    if result.once is None:  # the model has no inputs
        return False
    once, graph = result.once.graph, result.model.graph
    assert [info.name for info in once.input] == chosen
    assert [info.name for info in graph.input] == [n for n in names if n not in chosen] + [o.name for o in once.output]
    assert [info.name for info in graph.output] == [info.name for info in case.model.graph.output]
    assert result.report.nodes_after == len(oracle.op_types(result.model)) + (oracle.REST in names)
    for half in (result.once, result.model) if oracle.is_valid(case.model) else ():
        onnx.checker.check_model(half, full_check=True)
    assert_same_answers(case, result.model, PairRunner(result))
    assert_same_by_default(case, PairRunner(result, optimized=True))
    return True
