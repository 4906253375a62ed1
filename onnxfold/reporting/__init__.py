"""What a run did and refused: as data, in words, and as a page."""
