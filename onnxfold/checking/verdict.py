"""What a check found."""

from dataclasses import dataclass

from folding.errors import printable


@dataclass(frozen=True)
class Comparison:
    """One value of the two models, over all sets of inputs."""

    name: str
    ok: bool
    largest_difference: float | None  # None if the values could not be subtracted
    note: str = ""


@dataclass(frozen=True)
class Verdict:
    """True only if values were compared, and all of them agree."""

    ok: bool
    differs: bool  # neither this nor `ok` holds when nothing could be compared
    summary: str
    outputs: tuple[Comparison, ...] = ()
    first_divergence: str | None = None  # the name of the first value that differs
    near_ties: int = 0  # choices of TopK and similar ops that differ only because two values were nearly equal

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return f"{self.summary}\n{self.table()}" if self.outputs else self.summary

    def table(self) -> str:
        width = min(max(len("output"), *(len(row.name) for row in self.outputs)), 48)
        lines = [f"{'output':<{width}}  largest difference"]
        for row in self.outputs:
            size = "" if row.largest_difference is None else f"{row.largest_difference:.3g}"
            notes = ", ".join(filter(None, ("" if row.ok else "DIFFERS", row.note)))
            lines.append(printable(f"{row.name:<{width}}  {size:<10}{notes}".rstrip()))
        return "\n".join(lines)
