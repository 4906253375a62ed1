"""Compare what this checkout and an earlier commit make of each model in some folders: a clean-up changes no byte.

    python benchmarks/same_bytes.py COMMIT FOLDER [FOLDER ...]

If a folder has a `cases.json` that gives a model `options`, both runs get them.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).parents[1]


def outcome(source: Path, model: Path) -> tuple[int, dict[str, bytes]]:
    """Run the command of one source tree on a model. Give its exit code, and the files that it wrote."""
    cases = model.with_name("cases.json")
    options = json.loads(cases.read_text()).get(model.stem, {}).get("options", []) if cases.exists() else []
    with TemporaryDirectory() as scratch:
        command: list[str | Path] = [sys.executable, source / "cli.py", model, Path(scratch, "out.onnx"), *options]
        code = subprocess.run(command, capture_output=True).returncode
        return code, {file.name: file.read_bytes() for file in Path(scratch).iterdir()}


def main(commit: str, *folders: str) -> int:
    models = [model for folder in folders for model in sorted(Path(folder).glob("*.onnx*")) if model.suffix != ".data"]
    with TemporaryDirectory() as earlier, ThreadPoolExecutor(os.cpu_count()) as pool:
        archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
        agrees = pool.map(lambda model: outcome(Path(earlier), model) == outcome(CHECKOUT, model), models)
        different = [model for model, same in zip(models, agrees) if not same]
    for model in different:
        print(f"differs: {model}")
    print(f"{len(models) - len(different)} of {len(models)} models give the same bytes as at {commit}")
    return 1 if different or not models else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
