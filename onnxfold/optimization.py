"""One run, from a model and options to what the command, the check and the library show of it."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from onnx import GraphProto, ModelProto

from folding.errors import OnnxFoldError, listing, nearest, printable, utf8_names
from folding.graph.indexing import count_nodes
from folding.graph.pairs import as_one
from folding.storage.drafts import check_target, drafted, keep_all, write_files
from folding.storage.files import same_file
from folding.storage.model import StoredModel
from folding.storage.ownership import computed_outputs
from folding.storage.reading import adopt_model, read_model
from folding.storage.wire import size_of
from folding.storage.writing import FilePlan, Progress, plan_files
from onnxfold.checking.sizes import KnownSizes, Shapes, dynamic_axes, key_of, usual_shapes
from onnxfold.checking.verdict import Verdict
from onnxfold.reporting.arithmetic import Arithmetic, estimate_arithmetic
from onnxfold.reporting.changes import grouped_changes
from onnxfold.reporting.explain import explain_model, explain_node, ranked_causes
from onnxfold.reporting.latency import Latency
from onnxfold.reporting.report import Report, Status, refusals, success_remark, successes
from onnxfold.reporting.suggestions import Suggestion, suggest
from onnxfold.reporting.tracing import Causes
from onnxfold.reporting.warnings import warnings_of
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

    inputs: Any = None  # the user's own, to check and to time on
    _test_shapes: Mapping[str, Sequence[int]] = MappingProxyType({})

    @utf8_names()
    def __init__(
        self, model: StoredModel, options: Options, folding_only: bool = False, progress: Progress | None = None
    ) -> None:
        self.model, self.options = model, options
        self.original = model.copied()  # the copy shares the weights
        self.latency: Latency | str | None = None  # as `time` has measured it, or why that failed
        self.verdict: Verdict | None = None  # of the last check
        _check_axis_names(model.proto.graph, options)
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

    def set_inputs(self, inputs: Any, shapes: Mapping[str, Sequence[int]]) -> None:
        """Take the user's inputs for the check, or the shapes of some, as those to time and to estimate on."""
        self.inputs, self._test_shapes = inputs, shapes

    def time(self) -> None:
        """Time the original and the result, if the options ask for that."""
        if self.options.time:
            from onnxfold.checking.timing import measure

            self.latency = measure(self.original, self.models, self.run, self.inputs, self.known_sizes)
            if isinstance(self.latency, str):
                logger.warning("the time was not measured: %s", printable(self.latency))
            else:
                logger.info("%s", printable(str(self.latency)))

    @cached_property
    def interface(self) -> GraphProto:
        """A graph with the inputs that the user feeds and the outputs that the user gets, also for a pair of models."""
        return as_one(self.models, self.original.proto.graph).graph

    @property
    def known_sizes(self) -> KnownSizes:
        inputs = (*self.run.module.graph.inputs, *self.run.first.module.graph.inputs)
        proved = {value.name: value.fact.shape for value in inputs if value.fact.shape is not None}
        return KnownSizes(self._test_shapes, self.options.check_dim, proved)

    @cached_property
    def assumed_shapes(self) -> Shapes:
        """The shapes of the inputs that the estimates are for: those that were timed or given, or else usual ones."""
        known = self.known_sizes
        if isinstance(self.latency, Latency):
            known = known._replace(shapes=self.latency.shapes)
        elif self.inputs is not None:
            from onnxfold.checking.inputs import elements_in, given_inputs, shapes_in

            with suppress(OnnxFoldError):  # after a cut they are the original's inputs, which only the check takes
                known = known._replace(
                    shapes=shapes_in(max(given_inputs(self.interface, self.inputs).sets, key=elements_in))
                )
        return usual_shapes(self.interface, known)

    @cached_property
    def causes(self) -> Causes:
        return Causes(self.run.module)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        shapes = self.assumed_shapes
        axes = (axis for axis in dynamic_axes(self.interface) if axis.axis < len(shapes[axis.input]))
        return estimate_arithmetic(self.run, shapes, {key_of(axis): shapes[axis.input][axis.axis] for axis in axes})

    @property
    def assumed_sizes(self) -> list[str]:
        """The sizes of the estimates, for people. An axis that an exporter has only numbered is given its place."""
        axes = (axis for axis in dynamic_axes(self.interface) if re.fullmatch(r"(s|unk__)\d+", axis.name))
        places = {axis.name: f" (axis {axis.axis} of {axis.input})" for axis in reversed(list(axes))}
        sizes = self.arithmetic.sizes.items()
        return [f"{name}={size}{places.get(name, '')}" for name, size in sizes if "+" not in name]

    @cached_property
    def suggestions(self) -> tuple[Suggestion, ...]:
        return tuple(suggest(self.run, self.interface, self.assumed_shapes, self.size, self.arithmetic.is_known))

    @property
    def precomputed(self) -> "Precomputed | None":
        if self.split is None:
            return None
        from onnxfold.reporting.precomputing import precomputed

        return precomputed(self.run, self.split, self.assumed_shapes)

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
            self.status,
            remarks,
            *counts,
            *sizes,
            causes,
            arithmetic=self.arithmetic,
            latency=latency,
            precomputed=self.precomputed,
            check=self.verdict,
            options=self.options.given(),
            changes=tuple(grouped_changes(self.run)),
            suggestions=self.suggestions,
            warnings=tuple(self.warnings),
        )

    def explain(self, name: str | None = None, with_suggestions: bool = True) -> str:
        if name:
            return explain_node(self.run, self.causes, name)
        from onnxfold.reporting.names import explain_names

        options = [printable(f"{each.option} {each.detail}.") for each in self.suggestions if with_suggestions]
        parts = explain_model(self.causes), explain_names(self.run, self.model), "\n".join(options)
        return "\n\n".join(filter(None, parts))

    @property
    def warnings(self) -> list[str]:
        return list(warnings_of(self.run, self.model.proto))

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
        check_target(path, self.model)
        if any(same_file(path, file) for file in (self.model.path, *self.written) if file):
            raise OnnxFoldError(f"the report would overwrite {path}, which is part of the model")
        name = self.model.path.name if self.model.path else "model"
        write_report(path, self.page(name) if is_page(path) else self.report().to_dict())

    def page(self, name: str) -> dict[str, Any]:
        """Give what the HTML report shows of this model."""
        from onnxfold.reporting.page import page_data

        data = page_data(name, self.report(), self.run, self.original.proto.graph, self.interface)
        return data | {"sizes": self.assumed_sizes}


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def write_report(path: Path, data: dict[str, Any]) -> None:
    import json

    from onnxfold.reporting.page import render_page

    text = render_page(data) if is_page(path) else json.dumps(data, indent=1) + "\n"
    write_files(FilePlan({path: [text.encode()]}))


def _check_axis_names(graph: GraphProto, options: Options) -> None:
    names = dict.fromkeys(map(key_of, dynamic_axes(graph))) if options.check_dim else {}
    for name, size in options.check_dim.items():
        if name not in names:
            hint = f"{nearest(name, names)}; the dynamic axes are: {listing(names)}"
            raise OnnxFoldError(f'--check-dim names the axis "{name}", which no input has{hint}')
        if options.dim.get(name, size) != size:
            raise OnnxFoldError(f'--dim fixes "{name}" at {options.dim[name]}, so --check-dim cannot make it {size}')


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
