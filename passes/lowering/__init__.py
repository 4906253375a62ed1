"""Ops spelled in other ops: those that the next tool lacks, and those of other frameworks."""
