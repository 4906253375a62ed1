"""Scatters and gathers whose indices are known. `writes.py` has a worked example."""
