"""Host kernels: pure NumPy, by op family. They never see the graph."""
