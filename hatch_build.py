"""Builds a wheel that installs one name, so that a user's own `passes.py` cannot hide ours.

`folding/` and `passes/` go under `onnxfold/`, and every import of them gets that prefix.
"""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PLACES = {"onnxfold": "onnxfold", "folding": "onnxfold/folding", "passes": "onnxfold/passes"}
NESTED_IMPORT = re.compile(rb"(?m)^( *from )(?=(folding|passes)(\.\w+)* import )")


class Nest(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self.staging = TemporaryDirectory()
        for package, place in PLACES.items():
            folder = Path(self.root, package)
            for source in folder.rglob("*.py"):
                name = f"{place}/{source.relative_to(folder).as_posix()}"
                copy = Path(self.staging.name, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(NESTED_IMPORT.sub(rb"\1onnxfold.", source.read_bytes()))
                build_data["force_include"][str(copy)] = name
