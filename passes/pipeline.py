"""The passes, in the order in which each round runs them. Rounds are repeated until one edits nothing."""

from collections.abc import Callable, Container
from importlib import import_module
from typing import NamedTuple

from folding import limits
from folding.analysis.repeats import SOURCES
from folding.errors import NotChanged, OnnxFoldError, Reason, listing, nearest
from folding.graph.ir import computed_constants
from folding.graph.writing_back import Style, write_back_functions
from folding.ops.traits import QUANTIZATION
from passes.cleanup import branches, merging, pruning, shape_sources
from passes.constants import frontier, inexact, open_axes, tying
from passes.engine.driver import apply_rules
from passes.next_tools.default_session import keep_unfused_weights
from passes.next_tools.idioms import hold_idioms
from passes.options import Options
from passes.pushdown.unread import drop_unread
from passes.rules import RULES
from passes.run import Round, Run
from passes.scatters.rules import scatter_of_everything, scatter_to_concat


class Pass(NamedTuple):
    name: str
    function: Callable[[Run], None]


def _sweep(run: Run) -> None:
    if run.editor.edits:  # calls are looked into by way of the functions' protos
        write_back_functions(run.module, Style())
    run.round = Round()
    run.sweep.run()


def _on_demand(module: str, name: str, is_needed: Callable[[Run], object]) -> Callable[[Run], None]:
    """Give a function of a module in `passes` that does nothing, and is not even imported, unless a run needs it."""

    def function(run: Run) -> None:
        if is_needed(run):
            getattr(import_module(f"{__package__}.{module}"), name)(run)

    return function


def _has(kinds: Container[str]) -> Callable[[Run], bool]:
    return lambda run: any(node.kind in kinds for node in run.module.nodes())


def _avoids(run: Run) -> bool:
    return bool(run.options.avoid_ops)


_has_loops = _has(("Loop", "Scan"))
_offer_lowerings = _on_demand("lowering.removal", "offer_lowerings", _avoids)
remark_unremoved = _on_demand("lowering.removal", "remark_unremoved", _avoids)

PASSES = (
    Pass("sweep", _sweep),
    Pass("open_axes", open_axes.close_axes),
    Pass("last_bits", inexact.leave_to_runtime),
    Pass("branches", branches.inline_branches),
    Pass("idioms", hold_idioms),
    Pass("share", pruning.share_constants),
    Pass("merge", merging.merge),
    Pass("fold", frontier.fold),
    # Before the other rules, which would move the Transposes around a scatter to where they no longer cancel.
    Pass("indices", lambda run: apply_rules(run, [scatter_of_everything, scatter_to_concat])),
    Pass("rules", lambda run: apply_rules(run, RULES)),
    Pass("unread", drop_unread),
    Pass("repeats", _on_demand("repeats.rebuilding", "compute_once", _has(SOURCES))),
    Pass("rules", lambda run: apply_rules(run, RULES, run.round.rebuilt)),  # this often saves a whole round
    Pass("sources", shape_sources.shorten),
    Pass("functions", pruning.drop_unused_functions),
    Pass("hoist", _on_demand("loops.invariants", "hoist", _has_loops)),
    Pass("avoid", _on_demand("lowering.removal", "remove_avoided", _avoids)),
    Pass("ranks", _on_demand("layout.ranks", "lower_ranks", lambda run: run.options.max_rank is not None)),
    # This comes last, as its copies have no facts until the next sweep.
    Pass("unroll", _on_demand("loops.unrolling", "unroll", _has_loops)),
)

FOLDING_PASSES = ("prune", "last_bits", "branches", "share", "fold")  # those that `fold_constants` runs


def rewriting_passes() -> dict[str, tuple[str, ...]]:
    """Give the other names that `--skip-passes` takes, each with the rules in it."""
    from passes.lowering.removal import LOWERINGS

    return {
        **{name: () for name, _ in PASSES if name not in (*FOLDING_PASSES, "sweep", "open_axes", "rules")},
        "scale_limit": (),  # keeps uneven scales out of matrices
        "channels": (),  # lets `unread` cut the channels that pruning has left
        "avoid": tuple(rule.name for rule in LOWERINGS),
        "merge": ("repeat", "no_op"),
        **{rule.family: tuple(other.name for other in RULES if other.family == rule.family) for rule in RULES},
    }


def simplify(run: Run) -> None:
    _offer_lowerings(run)
    keeps_quantizers = not run.options.fold_quantized and QUANTIZATION.isdisjoint(run.options.avoid_ops)
    if keeps_quantizers and any(node.kind == "DequantizeLinear" for node in run.module.nodes()):
        keep_unfused_weights(run.module)
    if "prune" not in run.skipped or run.options.outputs:  # only once: each later edit removes what it leaves unread
        with run.log.timed("prune"):
            pruning.prune(run)
    for _ in range(limits.ROUNDS):
        before = run.editor.edits
        for name, function in PASSES:
            if name not in run.skipped:
                edits = run.editor.edits
                with run.log.timed(name):
                    function(run)
                if run.editor.edits != edits:
                    run.round.last_bits = None
        if run.editor.edits == before:
            if run.options.tie_weights:  # This comes last, since the other passes still change weights.
                tying.tie_weights(run)
            return
    _sweep(run)
    detail = f"the run stopped at its limit of {limits.ROUNDS} rounds; another run will continue from there"
    run.log.limit = NotChanged(Reason.TOO_MUCH_WORK, detail)
    for node in run.module.nodes():
        if computed_constants(node.outputs) or node in run.sweep.taken:
            node.refusal = run.log.limit


def survey(run: Run) -> None:
    """Give every value its fact and offer the lowerings, without any rewrite."""
    from passes.lowering.removal import offer_lowerings

    offer_lowerings(run)
    _sweep(run)
    if "last_bits" not in run.skipped:
        inexact.leave_to_runtime(run)


def skipped_names(options: Options, folding_only: bool) -> frozenset[str]:
    """Give the names of the passes and rules that must not run. An unknown name is an error."""
    if not (options.skip_passes or folding_only):
        return frozenset()
    families = rewriting_passes()
    rewriting = _expanded(families)
    known = rewriting | set(FOLDING_PASSES)
    for name in options.skip_passes:
        if name not in known:
            passes = listing([*FOLDING_PASSES, *families], most=30)
            raise OnnxFoldError(f'there is no pass or rule "{name}"{nearest(name, known)}; the passes are: {passes}')
    chosen = _expanded({name: families.get(name, ()) for name in options.skip_passes})
    return chosen | rewriting if folding_only else chosen


def _expanded(passes: dict[str, tuple[str, ...]]) -> frozenset[str]:
    return frozenset(name for family, rules in passes.items() for name in (family, *rules))
