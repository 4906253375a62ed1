"""What a node does, in the few forms that all rules read."""
