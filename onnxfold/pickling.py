"""A run that can travel to another process.

The graph index cannot: it is linked too deeply, and it holds maps of files. So the two models travel with their
weights, and with the report. If the index is asked for there, the run is repeated, which gives the same again.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from folding.dtypes import NUMPY
from folding.errors import OnnxFoldError
from folding.graph.indexing import count_nodes
from folding.storage.model import Entry, StoredModel, tensors_of
from folding.storage.tensors import RawTensor
from folding.storage.wire import RAW_DATA
from onnxfold.optimization import Optimization, logger
from onnxfold.reporting.report import Report
from passes.options import Options
from passes.run import Run


class Picklable(Optimization):
    def __init__(self, model: StoredModel, options: Options, folding_only: bool = False) -> None:
        self.folding_only = folding_only
        super().__init__(model, options, folding_only)
        self.time()

    def __reduce__(self) -> tuple[Any, ...]:
        loaded: dict[object, RawTensor] = {}
        models, options = [_in_memory(model, loaded) for model in self.models], self.options
        try:
            given = _in_memory(self.original, loaded)
        except OnnxFoldError:  # it was saved over; a run on the result still tells why its nodes stay
            given = models[-1]
            options = options.for_result(count_nodes(self.run.module))
        return _Unpickled, (given, options, self.options, self.folding_only, models, self.report())


class _Unpickled(Picklable):
    def __init__(
        self,
        given: StoredModel,
        to_repeat: Options,
        options: Options,
        folding_only: bool,
        models: list[StoredModel],
        report: Report,
    ) -> None:
        self.original, self._to_repeat, self.options, self.folding_only = given, to_repeat, options, folding_only
        self.model, self.once = models[-1], models[0] if models[1:] else None
        self.status, self.plans, self._report = report.status, [], report
        self.verdict, self.suggestions = report.check, report.suggestions
        self.latency, self.arithmetic = report.latency, report.arithmetic

    @cached_property
    def run(self) -> Run:  # type: ignore[override]
        logger.info("the result came from another process, so the run is repeated to explain or check it")
        return Optimization(self.original.copied(), self._to_repeat, self.folding_only).run

    def report(self) -> Report:
        size = self.size if self.plans else self._report.bytes_after
        return replace(self._report, bytes_after=size, check=self.verdict)


def _in_memory(model: StoredModel, loaded: dict[object, RawTensor]) -> StoredModel:
    """Make a copy that needs no file. A weight that is in `loaded` already is not read again."""
    copy = StoredModel()
    copy.size, copy.path, copy.data_files = model.size, model.path, model.data_files
    copy.option_files = model.option_files
    copy.proto.CopyFrom(model.proto)
    for proto in tensors_of(copy.proto):
        entry = model.entry(proto.raw_data)
        if entry and entry.field == RAW_DATA and proto.data_type in NUMPY:
            key = (entry.payload, proto.data_type, tuple(proto.dims))
            if key not in loaded:
                loaded[key] = RawTensor(*key[1:], entry.payload.tobytes())
            proto.raw_data = copy.set_aside(Entry(loaded[key], *entry[1:]))
        elif entry:
            model.restore([proto])
    return copy
