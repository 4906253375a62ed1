"""The order of the passes, from a model as it was read to one that is ready to be saved."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import ModelProto

from folding import limits
from folding.analysis.numbering import Policy
from folding.analysis.sweep import Sweep
from folding.errors import NotChanged, OnnxFoldError, Reason, listing, nearest
from folding.graph.committing import Style, commit, commit_functions
from folding.graph.functions import inlined
from folding.graph.indexing import Indexer
from folding.kernels.checks import SETTINGS, KernelSettings
from folding.ops.schemas import standard_op_types
from folding.storage.model import StoredModel
from folding.storage.text import text_format_of
from folding.storage.writing import Progress, lay_out
from passes import inference_guard, interface
from passes.cleanup import branches, merging, pruning, shape_sources
from passes.constants import frontier
from passes.options import Options
from passes.rules import driver
from passes.run import Run

FOLDING_PASSES = ("prune", "branches", "share", "fold")
# The other passes, each with the rules in it that can be skipped one by one.
REWRITING_PASSES: dict[str, tuple[str, ...]] = {
    "merge": ("repeat", "no_op"),
    **driver.rule_names(),
    "sources": (),
    "functions": (),
}
_MOST_ROUNDS = 32  # a bound for safety: every round but the last makes the graph simpler


def run_passes(
    model: StoredModel, options: Options, folding_only: bool = False, progress: Progress | None = None
) -> tuple[Run, bool]:
    """Optimize a model in place. The answer holds whether it changed: if not, its proto was not touched at all."""
    skipped = _skipped(options) | (_expanded(REWRITING_PASSES) if folding_only else frozenset())
    is_binary_file = model.path and not text_format_of(model.path)
    size = model.size if is_binary_file else lay_out(model, Path("model.onnx")).size
    model.size = model.size or size
    edits_nodes = options.inline_functions or options.input_value or options.inputs is not None
    counts = Indexer(model).index().node_counts if edits_nodes else {}
    reshaped = interface.apply_interface(model, options)
    if options.inline_functions and model.proto.functions:
        model.proto, reshaped = inlined(model.proto), True
    original = model.proto.SerializeToString()
    filtered = options.keep or options.skip_ops or options.only_ops is not None
    run, changed = _attempt(Indexer(model, options.guard if filtered else None), options, skipped, size, progress)
    if changed and (objection := inference_guard.new_objection(run, original)):
        refusal = NotChanged(Reason.RUNTIMES_DISAGREE, f"ONNX's shape inference would reject the result: {objection}")
        model.proto = ModelProto.FromString(original)
        run, changed = _attempt(Indexer(model, lambda *_: refusal), options, skipped, size, progress)
    run.module.node_counts = counts or run.module.node_counts
    if reshaped and not (changed or options.write_shapes):
        _commit(run)
    return run, interface.settle_inputs(model, options) or changed or reshaped


def _attempt(
    indexer: Indexer, options: Options, skipped: frozenset[str], size: int, progress: Progress | None
) -> tuple[Run, bool]:
    module = indexer.index()
    _check_op_types(options, set(module.node_counts))
    settings = KernelSettings(options.exact, max(limits.RESULT_BYTES, options.max_growth or 0), options.rank)
    policy = Policy(
        settings, options.fold_quantized, "branches" not in skipped, options.trust_shapes, options.distinct_dims
    )
    total = sum(module.node_counts.values())
    sweep = Sweep(indexer, policy, progress and (lambda visits: progress("folding", min(visits, total), total)))
    run = Run(options, sweep, size, skipped)
    token = SETTINGS.set(settings)
    try:
        with np.errstate(all="ignore"):
            _simplify(run)
    finally:
        SETTINGS.reset(token)

    changed = bool(run.editor.edits) or module.reordered
    if changed or options.write_shapes:
        before = b"" if changed else module.model.proto.SerializeToString()
        _commit(run)
        changed = changed or module.model.proto.SerializeToString() != before
    return run, changed


def _commit(run: Run) -> None:
    options = run.options
    fixed = bool(options.input_shape or options.dim or options.outputs or options.input_value)
    with run.timed("commit"):
        commit(run.module, Style(options.allows("Constant"), options.write_shapes, fixed))


def _simplify(run: Run) -> None:
    def step(name: str, function: Callable[[Run], object]) -> None:
        if name not in run.skipped or (name == "prune" and run.options.outputs):
            with run.timed(name):
                function(run)

    step("prune", pruning.prune)
    committed = 0  # edits that the protos of the functions have
    for _ in range(_MOST_ROUNDS):
        run.unsettled = False
        step("sweep", lambda run: run.sweep.run())
        step("branches", branches.inline_branches)
        step("share", pruning.share_constants)
        step("merge", merging.merge)
        step("fold", frontier.fold)
        folded = run.editor.edits
        while True:
            step("rules", driver.apply_rules)
            settled = run.editor.edits
            step("sources", shape_sources.shorten)
            if run.editor.edits == settled:
                break
        step("functions", pruning.drop_unused_functions)
        if run.module.functions and run.editor.edits != committed:  # a simpler body may tell more of its calls
            commit_functions(run.module, Style())
            run.unsettled, committed = True, run.editor.edits
        # A fold that was refused may be allowed now that a rule has removed the reader in its way.
        if not run.unsettled and (run.editor.edits == folded or not frontier.has_refusals(run)):
            break


def _expanded(passes: dict[str, tuple[str, ...]]) -> frozenset[str]:
    return frozenset(name for family, rules in passes.items() for name in (family, *rules))


def _skipped(options: Options) -> frozenset[str]:
    known = _expanded(REWRITING_PASSES) | set(FOLDING_PASSES)
    for name in options.skip_passes:
        if name not in known:
            passes = listing([*FOLDING_PASSES, *REWRITING_PASSES], most=20)
            raise OnnxFoldError(f'there is no pass or rule "{name}"{nearest(name, known)}; the passes are: {passes}')
    return _expanded({name: REWRITING_PASSES.get(name, ()) for name in options.skip_passes})


def _check_op_types(options: Options, present: set[str]) -> None:
    for op_type in (*(options.only_ops or ()), *options.skip_ops):
        if op_type not in present and op_type not in (known := standard_op_types() | present):
            raise OnnxFoldError(f'neither ONNX nor this model has an op "{op_type}"{nearest(op_type, known)}')
