"""One run, from a model and options to what the command, the check and the library show of it."""

import logging
import os
from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx import ModelProto

from folding.errors import OnnxFoldError, nearest
from folding.graph.indexing import count_nodes
from folding.storage.model import StoredModel
from folding.storage.reading import adopt_model, read_model
from folding.storage.writing import Layout, Progress, check_target, lay_out, write_files
from onnxfold.reporting.causes import Causes
from onnxfold.reporting.explain import explain_model, explain_node, ranked_causes
from onnxfold.reporting.report import Report, Status, refusals, success_remark, successes
from passes.options import Options
from passes.stages import run_passes

PathLike = str | os.PathLike[str]

logger = logging.getLogger("onnxfold")
logger.addHandler(logging.NullHandler())


class UnknownOption(OnnxFoldError, TypeError):
    """Also the error that Python itself raises for an unknown keyword."""


class Optimization:
    """A finished run, with all that the command, the check and the renderers need. Users see it as a `Result`."""

    def __init__(
        self, model: StoredModel, options: Options, folding_only: bool = False, progress: Progress | None = None
    ) -> None:
        self.model = model
        self.run, changed = run_passes(model, options, folding_only, progress)
        self.status = Status.SUCCESS if changed else Status.NOT_CHANGED
        self.layout: Layout | None = None  # of the last save
        logger.debug("%s: %s after %d changes", model.path or "model", self.status, len(self.run.changes))

    @cached_property
    def causes(self) -> Causes:
        return Causes(self.run.module)

    @property
    def size(self) -> int:
        """As it was last saved, or else as it would be under the input's name."""
        return (self.layout or lay_out(self.model, self.model.path or Path("model.onnx"))).size

    def report(self) -> Report:
        module = self.run.module
        remarks = (*(success_remark(*change) for change in successes(self.run)), *refusals(self.run, self.causes))
        counts = module.node_counts, count_nodes(module)
        return Report(self.status, remarks, *counts, self.model.size, self.size, tuple(ranked_causes(self.causes)))

    def explain(self, name: str | None = None) -> str:
        return explain_node(self.run, self.causes, name) if name else explain_model(self.causes)

    def save(self, path: Path, external_data: bool = False, progress: Progress | None = None) -> None:
        check_target(path, self.model)
        layout = lay_out(self.model, path, external_data)
        write_files(layout.files, progress)
        self.layout = layout
        if layout.overflowed:
            logger.warning("the result is over 2 GB, so its weights are in %s", next(iter(layout.files)))

    def save_report(self, path: Path) -> None:
        if path.suffix.lower() in (".html", ".htm"):
            from onnxfold.reporting.page import render_page

            text = render_page(self.report(), self.run)
        else:
            import json

            text = json.dumps(self.report().to_dict(), indent=1) + "\n"
        check_target(path, self.model)
        own = (self.model.path, *(self.layout.files if self.layout else ()))
        if path.resolve() in [file.resolve() for file in own if file]:
            raise OnnxFoldError(f"the report would overwrite {path}, which is part of the model")
        write_files({path: [text.encode()]})


def as_path(given: object, other: str = "") -> Path:
    if not isinstance(given, str | os.PathLike):
        raise OnnxFoldError(f"expected a path{other}, not {type(given).__name__}")
    if "\0" in str(path := Path(given)):
        raise OnnxFoldError(f"{path}: a path cannot hold NUL")
    return path


def load(model: ModelProto | PathLike) -> StoredModel:
    return adopt_model(model) if isinstance(model, ModelProto) else read_model(as_path(model, " or an onnx.ModelProto"))


def options_from(keywords: Mapping[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    for name in keywords:
        if name not in known:
            raise UnknownOption(f'there is no option "{name}"{nearest(name, known)}')
    return Options(**keywords)
