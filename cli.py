"""The `onnxfold` command, for running from a checkout. Its code is in onnxfold/command/."""

from onnxfold.command.main import main, run

__all__ = ["main", "run"]

if __name__ == "__main__":
    run()
