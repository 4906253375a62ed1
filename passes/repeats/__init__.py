"""Move Expand, Tile and similar ops down, so that work on a repeated tensor is done only once."""
