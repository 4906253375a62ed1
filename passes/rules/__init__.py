"""Small named rewrites, by subject."""

from passes.engine.rule import Rule
from passes.rules import (
    algebra,
    branches,
    defaults,
    gathers,
    gemm,
    layout,
    lowering,
    padding,
    quantized,
    scatters,
    sequences,
    slices,
    structure,
    targets,
    transposes,
    weights,
)

# Of the rules for one node the first that pays is applied: those of an earlier module, and there from the top down.
_ORDER = (
    lowering,
    algebra,
    defaults,
    targets,
    layout,
    slices,
    scatters,
    gathers,
    structure,
    sequences,
    quantized,
    transposes,
    padding,
    branches,
    gemm,
    weights,
)

RULES = tuple(item for module in _ORDER for item in vars(module).values() if isinstance(item, Rule))
