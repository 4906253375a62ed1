"""From the facts of a node's inputs to those of its outputs, without evaluating it."""

from collections.abc import Sequence
from importlib import import_module

from folding import limits
from folding.dtypes import INT64_MAX
from folding.errors import NotChanged, refusal_from
from folding.kernels.registry import OWN_DOMAINS
from folding.ops.operations import Operation
from folding.shapes import delegated, elementwise, indexing, reshaping, sequences, spatial  # noqa: F401 (they register)
from folding.shapes.equalities import simplified
from folding.shapes.facts import Fact, FactTable
from folding.shapes.registry import SHAPE_RULES, ShapeOrFact, Site
from folding.shapes.values import VALUE_OPS, symbolic_values

# The modules that are imported only for a model that needs them, by domain or else by op type.
_RARE_RULES = {
    **dict.fromkeys(OWN_DOMAINS, "frameworks"),
    **dict.fromkeys(("com.microsoft", "com.microsoft.nchwc", "SimplifiedLayerNormalization"), "contrib"),
    "ai.onnx.ml": "classical",
}


def infer(
    operation: Operation, inputs: Sequence[Fact | None], facts: FactTable, certain: bool
) -> tuple[list[Fact], NotChanged | None]:
    """Give a fact for each output, and the reason if the shape rule gave up."""
    dtypes: Sequence[int] = (0,) * len(operation.outputs)
    try:
        dtypes = operation.output_dtypes(tuple([fact.dtype if fact else None for fact in inputs]))
        if module := _RARE_RULES.get(operation.domain or operation.op_type):
            import_module(f"{__package__}.{module}")
        rule = SHAPE_RULES.get(operation.kind)
        site = Site(operation, dtypes, facts, certain)
        answer = rule(site, *inputs) if rule else None
        answers = answer if isinstance(answer, list) else [answer]
        if facts.algebra.solved:  # so that what follows a proof gains by it at once, and not one layer in each sweep
            answers = [tuple(map(simplified, each)) if isinstance(each, tuple) else each for each in answers]
        answers += [None] * (len(dtypes) - len(answers))
        outputs = list(map(_fact, answers, dtypes))
    except Exception as error:
        return [Fact(dtype) for dtype in dtypes], refusal_from(error)
    if operation.kind in VALUE_OPS and outputs[0] is not inputs[0] and _has_symbols(operation, inputs):
        try:
            outputs = symbolic_values(site, inputs, outputs) or outputs
        except Exception as error:
            return outputs, refusal_from(error)
    return outputs, None


def _fact(answer: ShapeOrFact, dtype: int) -> Fact:
    fact = answer if isinstance(answer, Fact) else Fact(dtype, answer)
    for size in fact.shape or ():
        if type(size) is int and not 0 <= size <= INT64_MAX:
            return Fact(fact.dtype)
    return Fact(fact.dtype) if len(fact.shape or ()) > limits.RANK else fact


def _has_symbols(operation: Operation, inputs: Sequence[Fact | None]) -> bool:
    """Tell whether an input has symbolic elements, or is a constant vector that a Concat joins.

    A vector that is joined from constants and run-time values is worth tracking too: it may be a target shape.
    """
    for fact in inputs:
        if fact and (fact.symbols or (fact.tensor and operation.kind == "Concat" and len(fact.tensor.shape) == 1)):
            return True
    return False
