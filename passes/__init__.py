"""Everything that decides to change a graph. Not public."""
