"""Random valid graphs, and the checks that hold the whole pipeline to its promises. `make fuzz` runs them at length."""
