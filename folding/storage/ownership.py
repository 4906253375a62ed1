"""Which model a file belongs to, and so whether a save may replace it."""

import os
from contextlib import closing
from pathlib import Path

from folding.errors import OnnxFoldError
from folding.storage.files import same_file
from folding.storage.reading import read_model


def data_files_of(path: Path) -> set[Path]:
    """Give the data files that the model at this path reads. What is no whole model has none."""
    try:
        with closing(read_model(path)) as model:
            return model.data_files
    except OnnxFoldError:
        return set()


def belongs_only_to(data: Path, model: Path) -> bool:
    """Tell whether this model reads the data file, and no other model in its folder does, such as a copy of it."""

    def reads_it(path: Path) -> bool:
        return any(same_file(data, file) for file in data_files_of(path))

    others = (path for path in data.parent.iterdir() if path.suffix.lower() == ".onnx" and not same_file(path, model))
    return reads_it(model) and not any(map(reads_it, others))


def is_free_for(data: Path, model: Path) -> bool:
    """Tell whether a save over this model may write the data file without harm to any other."""
    return not os.path.lexists(data) or belongs_only_to(data, model)


def computed_outputs(path: Path) -> set[str]:
    """Name the outputs that the model at this path computes. What is no model has none."""
    try:
        with closing(read_model(path)) as model:
            graph = model.proto.graph
            return {info.name for info in graph.output} - {info.name for info in graph.input}
    except OnnxFoldError:
        return set()
