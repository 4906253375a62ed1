"""What `--precompute` has moved, and where it would pay."""

from collections import Counter
from dataclasses import dataclass
from shlex import quote

from folding.analysis.cost import ticks_of
from folding.analysis.dependence import CHANCE, input_bits, sources_of_nodes, steady_nodes
from folding.errors import listing, printable
from folding.graph.interface import describe, type_name
from passes.precompute.cut import choose_cut
from passes.precompute.splitting import Split, shares_of
from passes.run import Run

_MOST_INPUTS = 3  # in a hint. Nearly all of a decoder depends only on all inputs but its last cache.
_MOST_TRIED = _MOST_SHOWN = 8
_LEAST_SHARE, _GOOD_SHARE = 0.02, 0.2


@dataclass(frozen=True)
class Precomputed:
    """The model that runs once. Its times are estimates."""

    inputs: list[str]
    passed: list[str]  # its outputs, each as `float name[batch,64]`
    nodes: int
    shares: list[float]  # of the time of a run that has gone: the least and the most, by the sizes of dynamic axes
    pays_from: int  # the number of runs from which the pair is faster than one model

    def lines(self) -> list[str]:
        moved = f"{_percent(self.shares)} of the estimated time, which pays from run {self.pays_from} on; it passes:"
        rest = len(self.passed) - _MOST_SHOWN
        return [moved, *self.passed[:_MOST_SHOWN], *([f"and {rest} more"] if rest > 0 else [])]


def precomputed(split: Split) -> Precomputed:
    graph = split.once.proto.graph
    passed = [f"{type_name(info.type)} {describe(info)}" for info in split.passed]
    nodes = sum(node.op_type != "Constant" for node in graph.node)
    return Precomputed([info.name for info in graph.input], passed, nodes, sorted(split.shares), split.pays_from)


def explain_steady(run: Run) -> str:
    """Give a line for each small set of inputs on which alone a good share of the work depends."""
    bits = input_bits(run.module)
    if len(bits) < 2 or run.options.precompute:
        return ""
    sources, ticks = sources_of_nodes(run.module, doubting=True), Counter[int]()
    for node, own in sources.items():
        ticks[own] += ticks_of(node)
    fed = sum(bit for value, bit in bits.items() if value not in run.module.graph.stored)
    sets = [own for own in ticks if not own & CHANCE and 0 < own.bit_count() <= _MOST_INPUTS and fed & ~own]
    sets = [own for own in sets if ticks[own] >= _LEAST_SHARE * ticks.total()]
    lines: dict[int, str] = {}
    for chosen in sorted(sets, key=int.bit_count)[:_MOST_TRIED]:
        if any(not smaller & ~chosen for smaller in lines):
            continue
        inputs = [value for value, bit in bits.items() if bit & chosen]
        moved = choose_cut(run.module.graph, inputs, steady_nodes(sources, chosen))[1]
        shares = sorted(shares_of(run, inputs, moved))
        if shares[-1] >= _GOOD_SHARE:
            names, option = listing(f'"{v.name}"' for v in inputs), quote(",".join(v.name for v in inputs))
            found = f"{_percent(shares)} of the estimated time depends only on {names}"
            lines[chosen] = f"{found}. If that stays the same for many runs, --precompute {option} does this work once."
    return "\n".join(map(printable, lines.values()))


def _percent(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in shares))
