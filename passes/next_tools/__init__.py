"""What runtimes and converters need of a result, beyond the right answers."""
