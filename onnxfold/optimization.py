"""One run, from a model and options to what the command, the check and the library show of it."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto, TypeProto

from folding.errors import OnnxFoldError, listing, nearest, printable, utf8_names
from folding.graph.indexing import count_nodes
from folding.storage.drafts import check_target, drafted, keep_all, write_files
from folding.storage.files import same_file
from folding.storage.model import StoredModel
from folding.storage.ownership import computed_outputs
from folding.storage.reading import adopt_model, read_model
from folding.storage.wire import size_of
from folding.storage.writing import FilePlan, Progress, plan_files
from onnxfold.checking.verdict import Verdict
from onnxfold.reporting.arithmetic import Arithmetic, estimate_arithmetic
from onnxfold.reporting.causes import named
from onnxfold.reporting.explain import explain_model, explain_node, ranked_causes
from onnxfold.reporting.latency import Latency
from onnxfold.reporting.report import Report, Status, refusals, success_remark, successes
from onnxfold.reporting.tracing import Causes
from passes.options import Options
from passes.stages import Blocked, run_passes

if TYPE_CHECKING:
    from onnxfold.reporting.precomputing import Precomputed

PathLike = str | os.PathLike[str]

logger = logging.getLogger("onnxfold")
logger.addHandler(logging.NullHandler())


class UnknownOption(OnnxFoldError, TypeError):
    """Also the error that Python itself raises for an unknown keyword."""


class Optimization:
    """A finished run, with all that the command, the check and the renderers need. Users see it as a `Result`."""

    @utf8_names()
    def __init__(
        self, model: StoredModel, options: Options, folding_only: bool = False, progress: Progress | None = None
    ) -> None:
        self.model, self.options = model, options
        self.original = model.copied()  # the copy shares the weights
        self.latency: Latency | str | None = None  # as `time` has measured it, or why that failed
        self.verdict: Verdict | None = None  # of the last check
        try:
            self.run, changed = run_passes(model, options, folding_only, progress)
        except Blocked as blocked:
            from onnxfold.reporting.blockers import error_for

            raise error_for(blocked) from None
        self.split = None
        if options.precompute:
            from passes.precompute.splitting import split

            self.split = split(self.run)
        self.once = self.split and self.split.once  # the model that runs once
        self.status = Status.SUCCESS if changed or self.split else Status.NOT_CHANGED
        self.plans: list[FilePlan] = []  # of the last save, one for each model
        logger.debug("%s: %s after %d changes", model.path or "model", self.status, len(self.run.log.changes))
        for warning in self.warnings:
            logger.warning("%s", printable(warning))

    def time(self, inputs: Any = None, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Time the original and the result, if the options ask for that. The arguments are those of a check."""
        if self.run.options.time:
            from onnxfold.checking.timing import measure

            self.latency = measure(self.original, self.models, self.run, inputs, shapes or {})
            if isinstance(self.latency, str):
                logger.warning("the time was not measured: %s", printable(self.latency))
            else:
                logger.info("%s", printable(str(self.latency)))

    @cached_property
    def causes(self) -> Causes:
        return Causes(self.run.module)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return estimate_arithmetic(self.run)

    @property
    def precomputed(self) -> "Precomputed | None":
        if self.split is None:
            return None
        from onnxfold.reporting.precomputing import precomputed

        return precomputed(self.split)

    @property
    def models(self) -> list[StoredModel]:
        """The result, after the model that runs once if there is one."""
        return [self.once, self.model] if self.once else [self.model]

    @property
    def written(self) -> list[Path]:
        return [path for plan in self.plans for path in plan.files][::-1]

    @property
    def size(self) -> int:
        """The bytes of all files as they were last saved, or else as they would be under the input's name."""
        plans = self.plans or [plan_files(model, self.model.path or Path("model.onnx")) for model in self.models]
        return sum(plan.size for plan in plans)

    def report(self) -> Report:
        module = self.run.module
        remarks = (*(success_remark(*change) for change in successes(self.run)), *refusals(self.run, self.causes))
        counts, sizes = (module.node_counts, count_nodes(module)), (self.model.size, self.size)
        causes = tuple(ranked_causes(self.causes))
        latency = self.latency if isinstance(self.latency, Latency) else None
        return Report(
            self.status, remarks, *counts, *sizes, causes, self.arithmetic, latency, self.precomputed, self.verdict
        )

    def explain(self, name: str | None = None) -> str:
        if name:
            return explain_node(self.run, self.causes, name)
        from onnxfold.reporting.names import explain_names
        from onnxfold.reporting.precomputing import explain_steady

        parts = explain_model(self.causes), explain_names(self.run, self.model), explain_steady(self.run)
        return "\n\n".join(filter(None, parts))

    @property
    def warnings(self) -> list[str]:
        """What is amiss with the result, although the run did what it could."""
        chosen = self.model.proto.graph.output if self.run.options.outputs else ()
        untyped = [f'"{info.name}"' for info in chosen if not _is_complete(info.type)]
        warnings = [*self.run.interface.warnings]
        if untyped:
            warnings += [
                f"the type or rank of the output {listing(untyped, 3)} is unknown, which ONNX's checker rejects"
            ]
        nodes = self.run.module.nodes() if self.run.options.avoid_ops else ()
        if left := Counter(node.operation.op_type for node in nodes if self.run.avoids(node)):
            warnings += [f"avoided ops are left: {listing(f'{op} {count:,}' for op, count in left.most_common())}"]
        return warnings + self._rank_warnings() + self._conversion_warnings()

    def _conversion_warnings(self) -> list[str]:
        log, warnings = self.run.log, []
        if log.magnified:
            kinds = listing(dict.fromkeys(node.operation.op_type for node in log.magnified), 4)
            reader = named(next(iter(log.magnified.values())))
            warnings += [f"the ops that replace {kinds} round differently, and {reader} could magnify that"]
        if log.lost_metadata:
            version, keys = self.model.proto.ir_version, listing(log.lost_metadata, 6)
            warnings += [
                f"IR version {version} has no metadata on nodes and values, so these keys were removed: {keys}"
            ]
        return warnings

    def _rank_warnings(self) -> list[str]:
        most, module = self.options.max_rank, self.run.module
        if most is None:
            return []
        values = {value: None for node in module.nodes() for value in (*node.inputs, *node.outputs) if value}
        left = [f'"{value.name}"' for value in values if self.run.has_too_many_axes(value)]
        unknown = [f'"{value.name}"' for value in values if value.fact.dtype and value.fact.shape is None]
        found = {f"values of more than {most} axes are left": left, "values of unknown rank may have more": unknown}
        return [f"{what}: {len(names):,}, such as {names[0]}" for what, names in found.items() if names]

    @utf8_names()
    def save(
        self,
        path: Path,
        external_data: bool = False,
        progress: Progress | None = None,
        accept: Callable[[Sequence[Path]], bool] | None = None,
    ) -> None:
        """Write the result. `accept` sees the very files before they get their names, and says whether to keep them."""
        model, paths = self.model, targets(path, self.original, self.options)
        plans = [plan_files(each, own, external_data, lossless=True) for each, own in zip(self.models, paths)]
        in_place = model.is_at(path)
        if (
            in_place
            and self.status is Status.NOT_CHANGED
            and not (external_data and self._moves_weights(plans[0], path))
        ):
            if accept:
                accept(paths)
            return
        if any(same_file(a, b) for plan in plans[:-1] for a in plan.files for b in plans[-1].files):
            raise OnnxFoldError(f"{paths[0]} and {path} need a file of the same name: choose another --precompute-to")
        with ExitStack() as stack:
            drafts = [stack.enter_context(drafted(plan, model, progress)) for plan in plans]
            if accept and not accept([draft.path for draft in drafts]):
                return
            if in_place:
                model.close()
            keep_all(drafts)
        if in_place and model.source:  # the weights that were in the old file are now only in the new ones
            self.model, self.once = read_model(path), self.once and read_model(paths[0])
            self.model.size = model.size
            self.model.data_files |= model.data_files
        self.plans = plans
        for overflow in self.overflows:
            logger.warning("%s", overflow)

    @property
    def overflows(self) -> list[str]:
        data = (next(iter(plan.files)) for plan in self.plans if plan.overflowed)
        return [f"the result is over 2 GB, so its weights are in {path}" for path in data]

    def _moves_weights(self, plan: FilePlan, path: Path) -> bool:
        """Tell whether the plan takes more out of the model file than the input's did."""
        return size_of(plan.files[path]) < size_of(plan_files(self.model, path).files[path])

    def save_report(self, path: Path) -> None:
        if path.suffix.lower() in (".html", ".htm"):
            from onnxfold.reporting.page import render_page

            text = render_page(self.report(), self.run)
        else:
            import json

            text = json.dumps(self.report().to_dict(), indent=1) + "\n"
        check_target(path, self.model)
        own = (self.model.path, *self.written)
        if any(same_file(path, file) for file in own if file):
            raise OnnxFoldError(f"the report would overwrite {path}, which is part of the model")
        write_files(FilePlan({path: [text.encode()]}))


def targets(path: Path, original: StoredModel, options: Options) -> list[Path]:
    """Give the path of each model that a save to this one writes, after checking that it may be written."""
    check_target(path, original)
    paths = [path]
    if options.precompute:
        given = options.precompute_to
        once = path.with_name(f"{path.stem}.once{path.suffix}") if given is None else as_path(given)
        check_target(once, original)
        if original.is_at(once) or same_file(once, path):
            raise OnnxFoldError(f"the model that runs once would overwrite {once}: choose another --precompute-to")
        paths.insert(0, once)
    inputs = {info.name for info in original.proto.graph.input}
    for target in paths:
        if not original.is_at(target) and (outputs := computed_outputs(target) & inputs):
            other = "OUT" if target is path else "--precompute-to"
            why = f'the model that is being optimized takes its output "{min(outputs)}"'
            raise OnnxFoldError(f"cannot write {target}: {why}, so it is still needed; choose another {other}")
    return paths


def _is_complete(kind: TypeProto) -> bool:
    if kind.HasField("tensor_type"):
        return bool(kind.tensor_type.elem_type) and kind.tensor_type.HasField("shape")
    return kind.WhichOneof("value") is not None


def as_path(given: object, other: str = "") -> Path:
    if not isinstance(given, str | os.PathLike):
        raise OnnxFoldError(f"expected a path{other}, not {type(given).__name__}")
    if "\0" in str(path := Path(given)):
        raise OnnxFoldError(f"{path}: a path cannot hold NUL")
    return path


def load(model: ModelProto | PathLike | StoredModel) -> StoredModel:
    if isinstance(model, StoredModel):
        return model
    return adopt_model(model) if isinstance(model, ModelProto) else read_model(as_path(model, " or an onnx.ModelProto"))


def load_with(model: ModelProto | PathLike, keywords: Mapping[str, Any]) -> StoredModel:
    """Load a model, and note the files that these keywords name, so that no save overwrites them."""
    loaded, values = load(model), keywords.get("input_value") or {}
    loaded.option_files |= {Path(value) for value in values.values() if isinstance(value, os.PathLike)}
    return loaded


def options_from(keywords: Mapping[str, Any], one_model: bool = False) -> Options:
    """Check the keywords. `one_model` is for callers that have no place for a second one."""
    if one_model and keywords.get("precompute"):
        raise OnnxFoldError("precompute makes two models, so only onnxfold.optimize and fold_constants take it")
    known = [field.name for field in fields(Options)]
    for name in keywords:
        if name not in known:
            raise UnknownOption(f'there is no option "{name}"{nearest(name, known)}')
    return Options(**keywords)
