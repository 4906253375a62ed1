"""What a run changed, grouped by what the changes did, in the words of the summary."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from passes.run import Run

# Each phrase, and the passes and rules that it stands for.
PHRASES = {
    "node(s) folded into constants": "fold",
    "unused node(s) removed": "unused unused_function",
    "duplicate node(s) merged": "repeat",
    "node(s) that did nothing removed": """no_op times_one plus_zero constant_logic constant_where
        idempotent needless_clamp clamp_before_quantize requantized_weight inference_dropout resize_to_same_size
        scatter_of_nothing scatter_of_everything concat_of_split shift_before_softmax zero_bias default_state""",
    "shape computation(s) simplified": """sources reshape_target expand_target slice_bounds resize_scales
        nonzero_of_ones sum_of_ones""",
    "mask(s) or test(s) with a known value replaced": "known_fill",
    "chain(s) of Reshapes shortened": "reshape_chain reshapes_cancel reduce_keeps_axes",
    "Transpose(s) removed or merged": """transpose_chain transpose_of_ones transpose_between_reshapes
        unshuffle_before_conv transpose_after_split transposes_cancel transpose_into_weights transpose_into_gemm""",
    "chain(s) of Slices or Concats shortened": """slice_chain slice_of_concat slices_to_split
        concat_chain""",
    "Cast(s) simplified": "cast_chain cast_like cast_into_table threshold_in_float",
    "elementwise formula(s) simplified": "clamp_chain where_not gelu_halves_first constants_in_a_row",
    "sequence op(s) replaced by tensor ops": """sequence_to_split sequence_to_gather split_of_known_count
        sequence_to_concat""",
    "slice assignment(s) rewritten without scatters": "scatter_to_concat scatter_chain",
    "Gather(s) replaced by Slices": "gather_to_slice",
    "NaN guard(s) in attention shortened": "guard_after_product",
    "computation(s) reduced to the part that is read": "unread",
    "repeated tensor(s) read once, without the copies": "repeats needless_expand",
    "scale(s) or shift(s) merged into weights": """scale_into_weights bias_into_weights input_into_weights
        scale_into_batch_norm""",
    "BatchNormalization(s) merged into weights": "batch_norm_into_weights",
    "Pad(s) merged into the next layer": "pad_into_conv pad_into_pool pad_into_max_pool",
    "group(s) of linear layers merged": "layers_in_a_row layers_side_by_side layers_joined",
    "layer(s) moved to a smaller tensor": "layer_before_resize layer_after_average layer_along_concat",
    "MatMul(s) with a bias replaced by Gemm": "matmul_add_to_gemm gemm_between_reshapes",
    "Einsum(s) or sum(s) of products replaced by MatMul": """einsum_with_weights einsum_of_values
        sum_of_products""",
    "If(s) with a known condition replaced by one branch": "branch",
    "node(s) moved out of loops": "hoist",
    "loop(s) unrolled": "unroll",
    "framework op(s) replaced by standard ops": "lower_slice lower_slice_gradient lower_dim_scatter",
    "formula(s) replaced by a single standard op": "as_standard_op",
    "node(s) rewritten for the new opset": "opset",
    "computation(s) rewritten on fewer axes": "ranks",
    "node(s) moved into the model that runs once": "precompute",
    "weight(s) replaced by the Transpose of another": "tie_weights",
}
_LOWERED = "avoided op(s) replaced by other ops"  # every other rule is a lowering
_PHRASE_OF = {rule: phrase for phrase, rules in PHRASES.items() for rule in rules.split()}


@dataclass(frozen=True)
class ChangeGroup:
    text: str  # such as "12 scales or shifts merged into weights"
    count: int
    rules: tuple[str, ...]  # the most frequent first


def grouped_changes(run: Run) -> list[ChangeGroup]:
    """List the groups, first those that save the most time by the cost model, and then the largest."""
    log = run.log
    by_node = {id(node.proto or node.template): rule for node, rule in log.changes if node.proto or node.template}
    groups: dict[str, Counter[str]] = {}
    for rule, count in (dict(Counter(by_node.values())) | dict(log.rewrites)).items():
        groups.setdefault(_PHRASE_OF.get(rule, _LOWERED), Counter())[rule] = count

    def rank(phrase: str) -> tuple[int, int]:
        return sum(log.saved[rule] for rule in groups[phrase]), groups[phrase].total()

    ranked = ((phrase, groups[phrase]) for phrase in sorted(groups, key=rank, reverse=True))
    return [
        ChangeGroup(_counted(phrase, rules.total()), rules.total(), tuple(rule for rule, _ in rules.most_common()))
        for phrase, rules in ranked
    ]


def _counted(phrase: str, count: int) -> str:
    return f"{count:,} {phrase.replace('(s)', '' if count == 1 else 's')}"
