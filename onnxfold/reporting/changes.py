"""What a run changed, grouped by what the changes did, in the words of the summary."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from passes.run import Run


class Kind(NamedTuple):
    phrase: str
    meaning: str
    rules: str  # the names of its passes and rules


KINDS = (
    Kind(
        "node(s) folded into constants",
        "Their results do not depend on the values of any input, so they are now stored as initializers.",
        "fold",
    ),
    Kind("unused node(s) removed", "Nothing reads their results.", "unused unused_function"),
    Kind("duplicate node(s) merged", "An earlier node already computes the same value.", "repeat"),
    Kind(
        "node(s) that did nothing removed",
        "Their result is their input, as with a Cast to the same type or a multiplication by 1.",
        "no_op times_one plus_zero constant_logic constant_where idempotent needless_clamp clamp_before_quantize "
        "requantized_weight inference_dropout resize_to_same_size scatter_of_nothing scatter_of_everything "
        "concat_of_split shift_before_softmax zero_bias default_state",
    ),
    Kind(
        "shape computation(s) simplified",
        "The nodes that compute a size or the target of a Reshape are replaced by fewer nodes, or by a constant.",
        "sources reshape_target expand_target expand_to_nothing slice_bounds resize_scales nonzero_of_ones sum_of_ones",
    ),
    Kind(
        "mask(s) or test(s) replaced by a known value",
        "Every element is known in advance, as in a mask of ones.",
        "known_fill",
    ),
    Kind(
        "chain(s) of Reshapes shortened",
        "Several Reshape, Squeeze and Unsqueeze nodes become one or cancel, also around a Transpose.",
        "reshape_chain reshapes_cancel reduce_keeps_axes transpose_between_reshapes",
    ),
    Kind(
        "Transpose(s) removed or merged",
        "Transposes cancel, become one, or move into a weight.",
        "transpose_chain transpose_of_ones unshuffle_before_conv transpose_after_split "
        "transposes_cancel transpose_into_weights transpose_into_gemm",
    ),
    Kind(
        "chain(s) of Slices or Concats shortened",
        "Several Slice or Concat nodes become one Slice, Split or Concat.",
        "slice_chain slice_of_concat slices_to_split concat_chain",
    ),
    Kind(
        "Cast(s) simplified",
        "Casts that change no value are removed, and a Cast of a table moves into the table.",
        "cast_chain cast_like cast_into_table threshold_in_float",
    ),
    Kind(
        "elementwise formula(s) simplified",
        "Several elementwise nodes are replaced by fewer, or by a form that more tools accept.",
        "clamp_chain where_not gelu_halves_first constants_in_a_row",
    ),
    Kind(
        "sequence op(s) replaced by tensor ops",
        "A sequence of known length becomes plain tensors.",
        "sequence_to_split sequence_to_gather split_of_known_count sequence_to_concat",
    ),
    Kind(
        "slice assignment(s) rewritten without scatters",
        "PyTorch exports `y[..., 0:2] = v` as a scatter. Slices and a Concat are faster, and more tools have them.",
        "scatter_to_concat scatter_chain",
    ),
    Kind(
        "Gather(s) replaced by Slices",
        "The indices are evenly spaced, so a Slice reads the same elements.",
        "gather_to_slice",
    ),
    Kind(
        "NaN guard(s) in attention made cheaper",
        "PyTorch tests every attention weight for NaN. A row of a Softmax is NaN as a whole, so one test for each row "
        "is enough.",
        "guard_after_product",
    ),
    Kind(
        "computation(s) reduced to the part that is read",
        "Only a part of a result is used, so the nodes before it now compute only that part.",
        "unread",
    ),
    Kind(
        "repeated tensor(s) no longer copied",
        "An Expand or Tile made copies of a tensor. The nodes after it now work on the tensor itself.",
        "repeats",
    ),
    Kind(
        "needless broadcast(s) removed",
        "An Expand or Unsqueeze stood before an op that broadcasts its inputs anyway.",
        "needless_expand",
    ),
    Kind(
        "scale(s) or shift(s) merged into weights",
        "A multiplication or addition by a constant is applied to the weights of the layer beside it.",
        "scale_into_weights bias_into_weights input_into_weights scale_into_batch_norm",
    ),
    Kind(
        "BatchNormalization(s) merged into weights",
        "A BatchNormalization only scales and shifts, so the layer before it can do that.",
        "batch_norm_into_weights",
    ),
    Kind(
        "Pad(s) merged into the next layer",
        "The Conv or pool after a Pad does the padding itself.",
        "pad_into_conv pad_into_pool pad_into_max_pool",
    ),
    Kind(
        "group(s) of linear layers merged",
        "Linear layers in a row or side by side, such as a layer and its LoRA adapter, become one layer.",
        "layers_in_a_row layers_side_by_side layers_joined",
    ),
    Kind(
        "layer(s) moved to a smaller tensor",
        "A 1x1 layer now runs before an enlargement or after an average, where it has less work.",
        "layer_before_resize layer_after_average layer_along_concat",
    ),
    Kind(
        "group(s) of MatMul and Add nodes replaced by Gemm",
        "A Gemm multiplies and adds in one node.",
        "matmul_add_to_gemm gemm_between_reshapes",
    ),
    Kind(
        "Einsum(s) or sum(s) of products replaced by MatMul",
        "Runtimes compute a MatMul much faster than these forms of the same product.",
        "einsum_with_weights einsum_of_values sum_of_products",
    ),
    Kind(
        "If(s) with a known condition replaced by one branch",
        "The condition is constant, so the other branch is removed.",
        "branch",
    ),
    Kind(
        "node(s) moved out of loops",
        "Their results are the same in every iteration, so they are computed once, before the loop.",
        "hoist",
    ),
    Kind(
        "loop(s) unrolled", "The number of iterations is small and known, so the body is repeated that often.", "unroll"
    ),
    Kind(
        "framework op(s) replaced by standard ops",
        "A Slice or scatter of GE, Caffe2, Paddle or OneFlow is written with standard ONNX ops.",
        "lower_slice lower_slice_gradient lower_dim_scatter",
    ),
    Kind(
        "formula(s) replaced by a single standard op",
        "Several nodes spelled out an op such as Gelu, and one of them is in --avoid-ops.",
        "as_standard_op",
    ),
    Kind(
        "node(s) rewritten for the new opset",
        "The op has another form at the new opset, or does not exist there.",
        "opset",
    ),
    Kind(
        "computation(s) rewritten on fewer axes",
        "Axes are merged, so that no value has more than --max-rank allows.",
        "ranks",
    ),
    Kind(
        "node(s) moved into the model that runs once", "They depend only on the inputs in --precompute.", "precompute"
    ),
    Kind(
        "weight(s) replaced by the Transpose of another",
        "The model stored a matrix twice, once transposed. Runtimes compute the Transpose when they load the model.",
        "tie_weights",
    ),
)
_LOWERED = Kind("node(s) replaced by other ops", "The op is in --avoid-ops, or the new opset does not have it.", "")
_KIND_OF = {rule: kind for kind in KINDS for rule in kind.rules.split()}


def kind_of(rule: str) -> Kind:
    """Give the kind of change that a pass or a rule makes. Those that are not listed are lowerings."""
    return _KIND_OF.get(rule, _LOWERED)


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
        groups.setdefault(kind_of(rule).phrase, Counter())[rule] = count

    def rank(phrase: str) -> tuple[int, int]:
        return sum(log.saved[rule] for rule in groups[phrase]), groups[phrase].total()

    ranked = ((phrase, groups[phrase]) for phrase in sorted(groups, key=rank, reverse=True))
    return [
        ChangeGroup(_counted(phrase, rules.total()), rules.total(), tuple(rule for rule, _ in rules.most_common()))
        for phrase, rules in ranked
    ]


def _counted(phrase: str, count: int) -> str:
    return f"{count:,} {phrase.replace('(s)', '' if count == 1 else 's')}"
