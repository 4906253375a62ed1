"""Small rules, each of which looks at a node and its neighbours."""
