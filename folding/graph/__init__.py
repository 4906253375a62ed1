"""The index over the protos, and the only code that edits them."""
