"""The two models of a check, and how they are run on sets of inputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from folding.storage.model import StoredModel
from folding.storage.text import text_format_of
from onnxfold.checking.extremes import Kind
from onnxfold.checking.feeding import Feeding
from onnxfold.checking.runtime import Feeds, Mode, Session, chained, session, write_exposed


@dataclass
class Trial:
    """A set of inputs that the original accepts, and the values of both models by name."""

    kind: Kind
    feeds: Feeds
    want: dict[str, Any]
    got: dict[str, Any] = field(default_factory=dict)
    moved: int = 0  # near-ties at which the result chose otherwise; `want` then follows from the result's choices


@dataclass(frozen=True)
class Models:
    """The original and the result, in one kind of session."""

    feeding: Feeding  # it holds the original
    result: StoredModel
    once: StoredModel | None  # the model that runs before the result
    scratch: Path
    mode: Mode = Mode.PLAIN

    @contextmanager
    def session(self, model: StoredModel, names: Sequence[str]) -> Iterator[Session]:
        """Load a model so that it also gives the values of these names."""
        size = self.feeding.original.size
        with session(self._file(model, names, "model.onnx"), size, self.mode) as loaded:
            if model is self.result and self.once:
                with session(self._file(self.once, (), "once.onnx"), size, self.mode) as first:
                    yield chained(first, self.once.proto.graph, loaded)
            elif model is self.result:
                yield loaded
            else:
                yield Session(lambda request: self.feeding.read_parts(loaded.ask(request)))

    def _file(self, model: StoredModel, names: Sequence[str], copy: str) -> Path:
        """Give the model's own file if that gives the values with those names, and else a copy that does."""
        path = model.path
        has_names = set(names) <= {info.name for info in model.proto.graph.output}
        if path and has_names and not text_format_of(path) and not path.is_symlink() and path.name.isprintable():
            return path
        return write_exposed(model, names, self.scratch / copy)
