"""Each module here is found by the harness. One subject to a module."""
