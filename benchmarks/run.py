"""Run onnxfold beside its peers, each as a whole process, and write the table and the chart.

This process imports nothing large: a child's peak memory starts at that of its parent.
"""

import argparse
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

HERE = Path(__file__).parent
TOOLS = ("copy", "onnxfold", "onnxsim", "onnxslim", "onnxscript", "onnxruntime")
FLAGS = {
    "kokoro": ["--exact"],  # it amplifies any change in rounding
    "whisper_step": ["--precompute", "input1"],  # the encoder's states
    "encoder_opset13": ["--opset", "13"],
}
_ONLY_OURS = ("encoder_opset13",)  # the other tools have their row in `encoder_512`
_REPEATED_BELOW = 3  # seconds; a slower run is made once
_LARGE = 10**9  # bytes; the peers and onnxruntime need several times a model's size in memory


def command_for(tool: str, source: Path, target: Path) -> list[str | Path]:
    if tool in ("onnxfold", "onnxsim", "onnxslim"):
        flags = FLAGS.get(source.stem, []) if tool == "onnxfold" else []
        return [Path(sys.executable).with_name(tool), source, target, *flags]
    return [sys.executable, "-P", HERE / "tools.py", tool, source, target]


def timed(command: list[str | Path], limit: float) -> tuple[int, float, float, str]:
    """Exit code, seconds, peak megabytes and output."""

    def stop() -> None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    with tempfile.TemporaryFile("w+") as output:
        start = perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, process_group=0)
        watchdog = threading.Timer(limit, stop)
        watchdog.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = perf_counter() - start
        finally:
            watchdog.cancel()
            stop()
        output.seek(0)
        return status, seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output.read()


def measure(tool: str, source: Path, runs: int, limit: float, loads: bool) -> dict[str, Any]:
    samples: list[tuple[float, float]] = []
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "result.onnx")
        while len(samples) < runs and not (samples and samples[0][0] > _REPEATED_BELOW):
            for old in Path(scratch).iterdir():
                old.unlink()
            status, seconds, peak, _ = timed(command_for(tool, source, target), limit)
            if status or not target.exists():
                return {"failure": f"over {limit:.0f} s" if seconds >= limit else f"failed at {peak:,.0f} MB"}
            samples.append((seconds, peak))
        row = dict(zip(("seconds", "peak_mb"), map(statistics.median, zip(*samples))))
        python = ["env", f"PYTHONPATH={HERE.parent}", sys.executable, "-P"]  # examine.py imports from the checkout
        how = ["--no-run"] if not loads else ["--everywhere"] if tool == "onnxfold" else []
        examined = timed([*python, HERE / "examine.py", source, target, *how], 5 * limit)
        for line in examined[3].splitlines():
            row |= json.loads(line)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .onnx files; inputs may lie beside each, as NAME.npz")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--limit", type=float, default=40, help="seconds for one process; per GB above 1 GB")
    parser.add_argument("--memory", type=float, default=4, help="gigabytes that one process may allocate")
    parser.add_argument("--large", action="store_true", help="run the peers and onnxruntime on models over 1 GB too")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    folder = args.folder or Path("build/models")
    if not args.folder:
        subprocess.run([sys.executable, "-P", HERE / "subjects.py", folder], check=True)
    sources = sorted(folder.glob("*.onnx"))
    if not sources:
        parser.error(f"there is no .onnx file in {folder}")
    # Children inherit the limit. Without it, a tool that holds many copies of a large model takes the machine down.
    resource.setrlimit(resource.RLIMIT_DATA, (int(args.memory * 1e9),) * 2)
    args.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, dict[str, Any]]] = {}
    for source in sources:
        size = sum(file.stat().st_size for file in folder.glob(f"{source.name}*"))
        loads, limit = args.large or size < _LARGE, args.limit * max(size / _LARGE, 1)
        for tool in TOOLS if loads and source.stem not in _ONLY_OURS else TOOLS[:2]:
            row = results.setdefault(source.stem, {})[tool] = measure(tool, source, args.runs, limit, loads)
            print(source.stem, tool, json.dumps(row), flush=True)
        (args.out / "results.json").write_text(json.dumps(results, indent=1))
    subprocess.run([sys.executable, "-P", HERE / "render.py", args.out], check=True)


if __name__ == "__main__":
    main()
