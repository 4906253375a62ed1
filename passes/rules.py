"""All rules, in the order in which they are tried."""

from passes.engine.rule import rules_in
from passes.linear import branches, chains, gemm, padding
from passes.lowering import frameworks
from passes.peephole import algebra, defaults, quantized, reshapes, sequences, slices, structure, targets
from passes.pushdown import transposes
from passes.scatters import rules as scatters

# A node gets the first rule that pays. Modules are tried in this order, and the rules of each from the top down.
RULES = rules_in(
    frameworks,
    algebra,
    defaults,
    targets,
    reshapes,
    slices,
    scatters,
    structure,
    sequences,
    quantized,
    transposes,
    padding,
    branches,
    gemm,
    chains,
)
