"""Runs one model in onnxruntime, as a process of its own: a bad model can kill it. It imports nothing of onnxfold."""

import pickle
import sys
from pathlib import Path
from typing import Any


def main(job: Path) -> None:
    """The job names a model, sets of inputs, and how many of these must run. It is overwritten with the answers."""
    import onnxruntime

    path, feed_sets, enough = pickle.loads(job.read_bytes())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    onnxruntime.set_default_logger_severity(4)
    with job.open("wb", buffering=0) as out:  # one answer at a time, so that those before a crash survive
        try:
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            out.write(pickle.dumps(f"it does not load: {str(error).rpartition(' failed:')[2]}") * len(feed_sets))
            return
        names = [output.name for output in session.get_outputs()]
        for feeds in feed_sets:
            answer: dict[str, Any] | str
            try:
                answer = dict(zip(names, session.run(None, feeds)))
                enough -= 1
            except Exception as error:
                answer = str(error)
            out.write(pickle.dumps(answer))
            if not enough:
                return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
