"""The measured time of one run of the model, before and after."""

from dataclasses import dataclass

from folding.errors import listing


@dataclass(frozen=True)
class Latency:
    """Medians over several turns in onnxruntime, in CPU time on one thread."""

    before_ms: float
    after_ms: float  # the time before, times the ratio
    ratio: float  # of after to before, within each turn
    noise: float  # the ratios of half of the turns lie within so much of that
    shapes: dict[str, list[int]]  # of the inputs that both models were timed on
    once_ms: float | None = None  # of the model that `precompute` has split off

    def __str__(self) -> str:
        times = f"{self.before_ms:.4g} ms before, {self.after_ms:.4g} ms after"
        fed = listing([f"{name} {shape}" for name, shape in self.shapes.items()], 3)
        text = f"{times}: {self.ratio:.2f} +/- {self.noise:.2f} of the time" + (f", on {fed}" if fed else "")
        if self.once_ms is None:
            return text
        saved = self.before_ms * (1 - self.ratio)
        pays = f"pays from run {int(self.once_ms / saved) + 1} on" if saved > 0 else "does not pay"
        return f"{text}; and {self.once_ms:.4g} ms once, which {pays}"
