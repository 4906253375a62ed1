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
from onnxfold.optimization import Optimization
from onnxfold.reporting.report import Report
from passes.options import Options
from passes.run import Run
from passes.stages import run_passes


class Picklable(Optimization):
    def __init__(self, model: StoredModel, options: Options, folding_only: bool = False) -> None:
        self.given, self.options, self.folding_only = model.copied(), options, folding_only
        super().__init__(model, options, folding_only)
        self.time()

    def __reduce__(self) -> tuple[Any, ...]:
        loaded: dict[object, RawTensor] = {}
        model, options = _in_memory(self.model, loaded), self.options
        try:
            given = _in_memory(self.given, loaded)
        except OnnxFoldError:  # it was saved over; a run on the result still tells why its nodes stay
            given, options = model, options.for_result(count_nodes(self.run.module))
        return _Unpickled, (given, options, self.folding_only, model, self.report())


class _Unpickled(Picklable):
    def __init__(
        self, given: StoredModel, options: Options, folding_only: bool, model: StoredModel, report: Report
    ) -> None:
        self.given, self.options, self.folding_only = given, options, folding_only
        self.model, self.status, self.plan, self._report = model, report.status, None, report

    @cached_property
    def run(self) -> Run:  # type: ignore[override]
        return run_passes(self.given.copied(), self.options, self.folding_only)[0]

    def report(self) -> Report:
        return replace(self._report, bytes_after=self.size) if self.plan else self._report


def _in_memory(model: StoredModel, loaded: dict[object, RawTensor]) -> StoredModel:
    """Make a copy that needs no file. A weight that is in `loaded` already is not read again."""
    copy = StoredModel()
    copy.size, copy.path, copy.data_files = model.size, model.path, model.data_files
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
