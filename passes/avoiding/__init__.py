"""`--avoid-ops`: spell the ops that the next tool lacks in others."""
