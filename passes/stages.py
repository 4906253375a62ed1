"""The stages of a run, from a model as it was read to one that is ready to be saved."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from onnx import ModelProto

from folding import limits
from folding.analysis.numbering import SweepSettings
from folding.analysis.sweep import Sweep
from folding.errors import NotChanged, OnnxFoldError, Reason, nearest
from folding.graph import versions
from folding.graph.functions import inlined
from folding.graph.indexing import Guard, Indexer
from folding.graph.writing_back import Style, write_back
from folding.kernels.checks import SETTINGS, KernelSettings
from folding.ops import contrib
from folding.ops.schemas import standard_op_types
from folding.ops.traits import QUANTIZATION
from folding.storage.model import StoredModel
from folding.storage.text import text_format_of
from folding.storage.writing import Progress, plan_files
from passes import interface
from passes.next_tools import default_session, inference_guard, quirks
from passes.options import Options
from passes.pipeline import remark_unremoved, simplify, skipped_names, survey
from passes.run import Run

if TYPE_CHECKING:
    from passes.opsets.converting import Blocker

_MOST_RESTARTS = 2


class Blocked(Exception):
    """A model that cannot be converted to the opset that was asked for."""

    def __init__(self, run: Run, blockers: list[Blocker], nearest: int) -> None:
        self.run, self.blockers = run, blockers
        self.nearest = nearest  # the opset closest to the target that the model can be converted to


def run_passes(
    model: StoredModel, options: Options, folding_only: bool = False, progress: Progress | None = None
) -> tuple[Run, bool]:
    """Optimize a model in place. The answer holds whether it changed: if not, its proto was not touched at all."""
    skipped = skipped_names(options, folding_only)
    is_binary_file = model.path and not text_format_of(model.path)
    size = model.size if is_binary_file else plan_files(model, Path("model.onnx")).size
    model.size = model.size or size
    edits_nodes = (
        options.inline_functions
        or options.input_value
        or options.inputs is not None
        or options.opset
        or options.output_slice
    )
    counts = Indexer(model).index().node_counts if edits_nodes else {}
    applied = interface.apply_interface(model, options)
    reshaped = applied.changed
    if options.inline_functions and model.proto.functions:
        before = model.proto.SerializeToString()
        model.proto = inlined(model.proto)
        reshaped |= model.proto.SerializeToString() != before
    stages = _Stages(model, applied, size, progress, set(counts))
    if options.opset in (None, versions.opset_of(model.proto)):
        run = stages.optimize(options, skipped)
    else:
        run = stages.optimize_and_convert(options, skipped)
    changed = run.log.is_rewritten
    run.module.node_counts = counts or run.module.node_counts
    if not (changed or options.write_shapes) and (reshaped or (options.opset and model.proto.ir_version < 4)):
        _write_back(run)
        changed = True
    changed = interface.settle_inputs(model, options, applied) or changed or reshaped
    if options.opset:
        before = model.proto.SerializeToString()
        run.log.lost_metadata = versions.lower_ir_version(model.proto)
        changed = changed or model.proto.SerializeToString() != before
    return run, changed


@dataclass
class _Stages:
    """Each stage starts from the model's proto, and writes its result back into it."""

    model: StoredModel
    applied: interface.Interface
    size: int
    progress: Progress | None
    op_types: set[str]  # and the domains, that the model has had at any stage

    def optimize(self, options: Options, skipped: frozenset[str]) -> Run:
        run = self._optimize_once(options, skipped, None)
        for _ in range(_MOST_RESTARTS):
            if not (run.editor.edits and _knows_more_than_result(run)):
                break
            earlier, run = run, self._optimize_once(options, skipped, run.budget.left())
            run.follow(earlier)
        return run

    def _optimize_once(self, options: Options, skipped: frozenset[str], allowance: int | None) -> Run:
        original = self.model.proto.SerializeToString()
        filtered = options.keep or options.skip_ops or options.only_ops is not None

        def index(proto: ModelProto) -> Indexer:
            return self._index(proto, options.guard if filtered else None)

        def attempt(indexer: Indexer) -> Run:
            self.op_types.update(indexer.module.node_counts, indexer.module.graph.operations.opsets.keys() - {""})
            _check_op_types(options, self.op_types)
            with self._running(indexer, options, skipped) as run:
                run.budget.allowance = run.budget.allowance if allowance is None else allowance
                simplify(run)
                remark_unremoved(run)
            run.log.is_rewritten = bool(run.editor.edits) or run.module.reordered
            if run.log.is_rewritten or options.write_shapes or options.precompute or "Constant" in options.avoid_ops:
                before = b"" if run.log.is_rewritten else self.model.proto.SerializeToString()
                _write_back(run)
                run.log.is_rewritten = run.log.is_rewritten or self.model.proto.SerializeToString() != before
            return run

        return inference_guard.guarded(attempt(index(self.model.proto)), original, index, attempt)

    def optimize_and_convert(self, options: Options, skipped: frozenset[str]) -> Run:
        """Optimize at the model's own opset, so that inputs become constants. Then convert, and optimize again."""
        from passes.opsets import preparing

        assert options.opset
        self.model.proto = preparing.prepared(self.model, options.opset)
        source, original = versions.opset_of(self.model.proto), self.model.proto.SerializeToString()
        first = self.optimize(preparing.options_before(options, source), skipped)
        folded = self.model.proto.SerializeToString()
        middle, blockers = self._convert(folded, options, options.opset)
        if any(node and node.graph.root is not middle.module.graph for node, _ in blockers):
            self.model.proto = inlined(ModelProto.FromString(original))  # a call tells the types and the constants
            first = self.optimize(preparing.options_before(options, source), skipped)
            folded = self.model.proto.SerializeToString()
            middle, blockers = self._convert(folded, options, options.opset)
        if blockers:
            others = range(options.opset, source, 1 if options.opset < source else -1)[1:]
            nearest = next((opset for opset in others if not self._convert(folded, options, opset)[1]), source)
            raise Blocked(middle, blockers, nearest)
        last = self.optimize(options, skipped)
        middle.follow(first)
        last.follow(middle)
        return last

    def _convert(self, serialized: bytes, options: Options, opset: int) -> tuple[Run, list[Blocker]]:
        from passes.opsets.converting import Blocker, convert_nodes

        options, indexer = replace(options, avoid_ops=()), self._index(ModelProto.FromString(serialized))
        with self._running(indexer, options, skipped_names(options, False) | {"branches"}) as run:
            survey(run)
            with run.log.timed("opset"):
                blockers = convert_nodes(run, opset)
        if not blockers:
            versions.set_opset(self.model.proto, opset)
            _write_back(run)
            if objection := inference_guard.objection_after_conversion(run, serialized):
                detail = f"ONNX's shape inference would reject it: {objection}"
                blockers = [Blocker(None, NotChanged(Reason.UNSUPPORTED_OPSET, detail))]
        return run, blockers

    def _index(self, proto: ModelProto, guard: Guard | None = None) -> Indexer:
        self.model.proto = proto
        indexer = Indexer(self.model, guard)
        indexer.index()
        return indexer

    @contextmanager
    def _running(self, indexer: Indexer, options: Options, skipped: frozenset[str]) -> Iterator[Run]:
        settings = KernelSettings(options.exact, max(limits.RESULT_BYTES, options.max_growth or 0), options.rank)
        quantizers = QUANTIZATION if options.fold_quantized else QUANTIZATION.intersection(options.avoid_ops)
        trusted = options.trust_shapes, options.trust_dim_names, self.applied.same_axes
        total, progress = sum(indexer.module.node_counts.values()), self.progress
        sweep = Sweep(
            indexer,
            SweepSettings(settings, quantizers, "branches" not in skipped, *trusted),
            progress and (lambda visits: progress("folding", min(visits, total), total)),
        )
        token = SETTINGS.set(settings)
        try:
            with np.errstate(all="ignore"):
                yield Run(options, self.applied, sweep, self.size, skipped)
        finally:
            SETTINGS.reset(token)


def _knows_more_than_result(run: Run) -> bool:
    """Tell whether a second run might see the result otherwise, and so change it again.

    A run remembers that a dynamic axis must have a certain size, or be a product of other axes, even after the node
    that proved it has been removed. And `--write-shapes` writes sizes that only the nodes of the original could tell.
    The other way round, the Reshapes of `--max-rank` may prove sizes that the original did not, and a product may no
    longer need the nodes that were kept for it.
    """
    solved = run.sweep.facts.algebra.solved
    return (
        run.options.write_shapes
        or run.log.rewrites["ranks"] > 0
        or default_session.has_lost_product(run.module)
        or any(
            isinstance(size, int) or (atom.kind == "axis" and len(size.terms) == 1 and not size.atom)
            for atom, size in solved.items()
        )
    )


def _write_back(run: Run) -> None:
    options = run.options
    avoided = {change.node.operation.domain for change in run.log.changes if run.avoids(change.node)} - {""}
    fixed = bool(options.input_shape or options.dim or options.outputs or options.input_value or options.output_slice)
    with run.log.timed("write back"):
        as_nodes = quirks.wants_node_behind_outputs(options.avoid_ops)
        write_back(run.module, Style(options.allows("Constant"), options.write_shapes, fixed, as_nodes), avoided)


def _check_op_types(options: Options, present: set[str]) -> None:
    # A list of what the next tool lacks must also serve for a model from which a fused op has gone.
    fused = {op_type for ops in contrib.OPS.values() for op_type in ops} | {contrib.DOMAIN, "ai.onnx.ml"}
    avoided = (op_type for op_type in options.avoid_ops if op_type not in fused)
    for op_type in (*(options.only_ops or ()), *options.skip_ops, *avoided):
        if op_type not in present and op_type not in (known := standard_op_types() | present):
            raise OnnxFoldError(f'neither ONNX nor this model has an op "{op_type}"{nearest(op_type, known)}')
