"""Compute only what is read: Slices, and what works like one, move up the graph."""
