"""What can be known about a model, and the means to read, edit and write one. Not public."""
