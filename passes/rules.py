"""All rules, in the order in which they are tried."""

from passes.engine.rule import rules_in
from passes.linear import chains, constants, gemm, padding, pointwise, sums
from passes.lowering import frameworks
from passes.peephole import (
    algebra,
    clamps,
    conversions,
    defaults,
    reshapes,
    sequences,
    slices,
    softmax,
    structure,
    targets,
)
from passes.pushdown import transposes
from passes.scatters import rules as scatters

# A node gets the first rule that pays. Modules are tried in this order, and the rules of each from the top down.
RULES = rules_in(
    frameworks,
    algebra,
    clamps,
    softmax,
    defaults,
    targets,
    reshapes,
    slices,
    scatters,
    structure,
    sequences,
    conversions,
    transposes,
    padding,
    sums,
    gemm,
    chains,
    pointwise,
    constants,
)
