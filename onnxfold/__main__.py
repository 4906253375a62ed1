"""`python -m onnxfold`."""

from onnxfold.command.main import run

if __name__ == "__main__":
    run()
