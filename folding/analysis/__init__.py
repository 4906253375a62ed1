"""The sweep, which gives each value of a graph its fact."""
