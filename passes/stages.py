"""The stages of a run, from a model as it was read to one that is ready to be saved."""

from pathlib import Path

import numpy as np
from onnx import ModelProto

from folding import limits
from folding.analysis.numbering import SweepSettings
from folding.analysis.sweep import Sweep
from folding.errors import OnnxFoldError, nearest
from folding.graph.functions import inlined
from folding.graph.indexing import Indexer
from folding.graph.writing_back import Style, write_back
from folding.kernels.checks import SETTINGS, KernelSettings
from folding.ops import contrib
from folding.ops.schemas import standard_op_types
from folding.ops.traits import QUANTIZATION
from folding.storage.model import StoredModel
from folding.storage.text import text_format_of
from folding.storage.writing import Progress, plan_files
from passes import interface
from passes.next_tools import inference_guard, quirks
from passes.options import Options
from passes.pipeline import remark_unremoved, simplify, skipped_names
from passes.run import Run


def run_passes(
    model: StoredModel, options: Options, folding_only: bool = False, progress: Progress | None = None
) -> tuple[Run, bool]:
    """Optimize a model in place. The answer holds whether it changed: if not, its proto was not touched at all."""
    skipped = skipped_names(options, folding_only)
    is_binary_file = model.path and not text_format_of(model.path)
    size = model.size if is_binary_file else plan_files(model, Path("model.onnx")).size
    model.size = model.size or size
    edits_nodes = options.inline_functions or options.input_value or options.inputs is not None
    counts = Indexer(model).index().node_counts if edits_nodes else {}
    applied = interface.apply_interface(model, options)
    reshaped = applied.changed
    if options.inline_functions and model.proto.functions:
        before = model.proto.SerializeToString()
        model.proto = inlined(model.proto)
        reshaped |= model.proto.SerializeToString() != before
    original = model.proto.SerializeToString()
    filtered = options.keep or options.skip_ops or options.only_ops is not None

    def index(proto: ModelProto) -> Indexer:
        model.proto = proto
        indexer = Indexer(model, options.guard if filtered else None)
        indexer.index()
        return indexer

    def attempt(indexer: Indexer) -> Run:
        return _attempt(indexer, options, applied, skipped, size, progress)

    run = inference_guard.guarded(attempt(index(model.proto)), original, index, attempt)
    changed = run.log.is_rewritten
    run.module.node_counts = counts or run.module.node_counts
    if reshaped and not (changed or options.write_shapes):
        _write_back(run)
    return run, interface.settle_inputs(model, options, applied) or changed or reshaped


def _attempt(
    indexer: Indexer,
    options: Options,
    applied: interface.Interface,
    skipped: frozenset[str],
    size: int,
    progress: Progress | None,
) -> Run:
    module = indexer.module
    _check_op_types(options, set(module.node_counts))
    settings = KernelSettings(options.exact, max(limits.RESULT_BYTES, options.max_growth or 0), options.rank)
    quantizers = QUANTIZATION if options.fold_quantized else QUANTIZATION.intersection(options.avoid_ops)
    sweep_settings = SweepSettings(
        settings,
        quantizers,
        "branches" not in skipped,
        options.trust_shapes,
        options.trust_dim_names,
        applied.same_axes,
    )
    total = sum(module.node_counts.values())
    sweep = Sweep(indexer, sweep_settings, progress and (lambda visits: progress("folding", min(visits, total), total)))
    run = Run(options, applied, sweep, size, skipped)
    token = SETTINGS.set(settings)
    try:
        with np.errstate(all="ignore"):
            simplify(run)
            remark_unremoved(run)
    finally:
        SETTINGS.reset(token)

    run.log.is_rewritten = bool(run.editor.edits) or module.reordered
    if run.log.is_rewritten or options.write_shapes or options.precompute or "Constant" in options.avoid_ops:
        before = b"" if run.log.is_rewritten else module.model.proto.SerializeToString()
        _write_back(run)
        run.log.is_rewritten = run.log.is_rewritten or module.model.proto.SerializeToString() != before
    return run


def _write_back(run: Run) -> None:
    options = run.options
    fixed = bool(options.input_shape or options.dim or options.outputs or options.input_value)
    with run.log.timed("write back"):
        as_nodes = quirks.wants_node_behind_outputs(options.avoid_ops)
        write_back(run.module, Style(options.allows("Constant"), options.write_shapes, fixed, as_nodes))


def _check_op_types(options: Options, present: set[str]) -> None:
    # A list of what the next tool lacks must also serve for a model from which a fused op has gone.
    fused = {op_type for ops in contrib.OPS.values() for op_type in ops}
    avoided = (op_type for op_type in options.avoid_ops if op_type not in fused)
    for op_type in (*(options.only_ops or ()), *options.skip_ops, *avoided):
        if op_type not in present and op_type not in (known := standard_op_types() | present):
            raise OnnxFoldError(f'neither ONNX nor this model has an op "{op_type}"{nearest(op_type, known)}')
