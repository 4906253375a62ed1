"""The measured time of one run of the model, before and after."""

from dataclasses import dataclass

from folding.errors import listing


@dataclass(frozen=True)
class Latency:
    """Medians over several turns in onnxruntime, in CPU time on one thread."""

    before_ms: float
    after_ms: float
    ratio: float  # of after to before, within each turn
    noise: float  # the ratios of half of the turns lie within so much of that
    shapes: dict[str, list[int]]  # of the inputs that both models were timed on

    def __str__(self) -> str:
        times = f"{self.before_ms:.4g} ms before, {self.after_ms:.4g} ms after"
        fed = listing([f"{name} {shape}" for name, shape in self.shapes.items()], 3)
        return f"{times}: {self.ratio:.2f} +/- {self.noise:.2f} of the time" + (f", on {fed}" if fed else "")
