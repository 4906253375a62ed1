"""Moving Expand, Tile and their kin down, so that work on copies of the same data is done once."""
