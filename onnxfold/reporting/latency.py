"""The measured time of one run of the model, before and after."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Latency:
    """Medians over several turns in onnxruntime, in CPU time on one thread."""

    before_ms: float
    after_ms: float  # the time before, times the ratio
    ratio: float  # of after to before, within each turn
    noise: float  # the ratios of half of the turns lie within so much of that
    shapes: dict[str, list[int]]  # of the inputs that both models were timed on
    once_ms: float | None = None  # of the model that `precompute` has split off
    # The milliseconds of each op in one run, from onnxruntime's profiler. These are its ops, after its own fusions.
    ops_before: dict[str, float] = field(default_factory=dict)
    ops_after: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        times = f"{self.before_ms:.4g} ms before, {self.after_ms:.4g} ms after"
        text = f"{times}: {self.ratio:.2f} +/- {self.noise:.2f} of the original's time"
        if self.once_ms is None:
            return text
        saved = self.before_ms * (1 - self.ratio)
        worth = f"is saved again after {int(self.once_ms / saved) + 1:,} runs" if saved > 0 else "is not saved again"
        return f"{text}; the first model takes {self.once_ms:.4g} ms once, which {worth.replace(' 1 runs', ' one run')}"
