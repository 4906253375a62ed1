"""Passes that remove unused nodes, duplicates, and Ifs whose condition is known."""
