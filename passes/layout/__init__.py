"""Reshapes and Transposes as permutations of elements, and `--max-rank`."""
